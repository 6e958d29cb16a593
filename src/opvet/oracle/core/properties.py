"""The named ways in which a platform's arithmetic may differ from IEEE 754's."""

from collections.abc import Collection
from typing import NamedTuple

from opvet.dtypes import FLOAT32, FLOAT64, DType

FAST_EXP = "fast-exp"
FLUSH = "flush-subnormals"
HALF_ATOMICS = "half-atomics"
HALF_PARTIAL_SUMS = "half-partial-sums"
TF32 = "tf32"
WINOGRAD = "winograd"


class TensorCore(NamedTuple):
    """One step of a matrix unit: it aligns a block of exact products and the running total to the
    largest exponent among them, cuts off their low bits, and adds."""

    block: int
    term_bits: int
    """The fraction bits that each term keeps."""
    total_bits: int
    """The fraction bits that the new total is cut to."""

    @property
    def term_loss(self) -> float:
        """The most that one term loses, relative to the running total."""
        return 2.0**-self.term_bits

    @property
    def total_loss(self) -> float:
        """The same for the total's own cut, shared among a block's terms."""
        return 2.0**-self.total_bits / self.block

    @property
    def short(self) -> bool:
        """Whether the total has fewer bits than a float32."""
        return self.total_bits < 23


class Chip(NamedTuple):
    half: TensorCore
    tf32: TensorCore
    float8: TensorCore


# From microsoft/MMA-Sim. MI300 aligns the products among themselves, cuts their sum at 31 bits
# and rounds the total to nearest, so its terms lose next to nothing to a large total.
CHIPS = {
    "mi300": Chip(TensorCore(8, 53, 31), TensorCore(4, 53, 31), TensorCore(16, 53, 31)),
    "b200": Chip(TensorCore(16, 25, 23), TensorCore(8, 25, 23), TensorCore(32, 25, 23)),
    "h100": Chip(TensorCore(16, 25, 23), TensorCore(8, 25, 23), TensorCore(32, 13, 13)),
    "a100": Chip(TensorCore(8, 24, 23), TensorCore(4, 24, 23), TensorCore(8, 24, 23)),
}

PROPERTIES = {
    FAST_EXP: "an exponential taken as a product and exp2",
    FLUSH: "subnormals flushed to zero",
    **dict.fromkeys(CHIPS, "tensor cores that truncate"),
    WINOGRAD: "Winograd's convolution",
    TF32: "TF32 products",
    HALF_PARTIAL_SUMS: "a product's partial sums stored in the half type (split-K)",
    HALF_ATOMICS: "atomic additions in the half type",
}
"""What a backend or a user may declare, each with its meaning. The narrower ones come first."""


def bears_on(name: str, dtype: DType) -> bool:
    """Whether the property changes anything for a kernel that computes in this type."""
    if name in (HALF_ATOMICS, HALF_PARTIAL_SUMS):
        return dtype.half
    if name == TF32:
        return dtype.real is FLOAT32
    return dtype.inexact and (name in (FLUSH, WINOGRAD) or dtype.real is not FLOAT64)


def tensor_core(properties: Collection[str], half: bool, float8: bool) -> TensorCore | None:
    """The least accurate unit that the declared chips have for such operands."""
    chips = [chip for name, chip in CHIPS.items() if name in properties]
    cores = [chip.half if half else chip.tf32 for chip in chips]
    # A kernel may widen float8 operands first.
    cores += [chip.float8 for chip in chips if float8]
    return max(cores, key=lambda core: core.term_loss + core.total_loss, default=None)
