"""What a backend declares for a GPU: its chip, and what the vendors' libraries do on it."""

import re

_CHIPS = {
    "a100": r"\b(A100|A800|A30|sm_80)\b",
    "h100": r"\b(G?H[12]00|H800|H20|sm_90)\b",
    "b200": r"\b(G?B[123]00|sm_10[03])\b",
    "mi300": r"\b(MI3(00|08|25)[AX]?|gfx942)\b",
}

_ATTENTION = frozenset({"attention", "masked_attention", "biased_attention"})
PRODUCTS = _ATTENTION | {"matmul", "bmm", "addmm", "flat_matmul", "linear", "einsum"}
CONVOLUTIONS = frozenset(
    {f"{kind}{rank}d" for kind in ("conv", "conv_transpose") for rank in (1, 2, 3)}
    | {"depthwise_conv2d", "depthwise_conv_transpose2d"}
)
_SCATTERED_SUMS = frozenset(
    {"scatter_add", "scatter_nd_add", "scatter_rows", "index_add", "index_put"}
)


def chip_named(description: str) -> list[str]:
    """The chip, if a card's name or architecture is one whose tensor cores have a model."""
    return [chip for chip, pattern in _CHIPS.items() if re.search(pattern, description)][:1]


def of_libraries(operator: str | None) -> list[str]:
    """What a framework's own kernel may do on any GPU, with no switch to prevent it."""
    declared = {
        # cuDNN and MIOpen choose an algorithm by their own heuristics.
        "winograd": operator in CONVOLUTIONS,
        "fast-exp": operator in _ATTENTION,
        "half-atomics": operator in _SCATTERED_SUMS,
    }
    return [name for name, holds in declared.items() if holds]
