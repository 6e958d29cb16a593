"""PyTorch's accelerators: which chip one is, the switches that bear on it, and its state."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch

from opvet.backends import chips

_FLAGS: Any = torch.backends


def _module(device: str) -> Any:
    """Such as torch.cuda. Each has only some of the usual functions."""
    return getattr(torch, torch.device(device).type, None)


@functools.cache
def name_of(device: str) -> str:
    """The card's name and architecture. Cached, since a broken device may no longer tell."""
    module, parts = _module(device), []
    # A build without CUDA asserts.
    with suppress(AttributeError, AssertionError, RuntimeError):
        parts.append(module.get_device_name(device))
        card = module.get_device_properties(device)
        arch = card.gcnArchName if torch.version.hip else f"sm_{card.major}{card.minor}"
        parts.append(f"({arch.partition(':')[0]})")
    return " ".join(parts)


def is_gpu(device: str) -> bool:
    """Whether CUDA's or ROCm's libraries serve it, so that their switches count."""
    return device.startswith("cuda") or bool(device != "cpu" and chips.chip_named(name_of(device)))


def switches() -> dict[str, Any]:
    matmul = _FLAGS.cuda.matmul
    return {
        "matmul.fp32_precision": matmul.fp32_precision,
        "conv.fp32_precision": _FLAGS.cudnn.conv.fp32_precision,
        "allow_fp16_reduced_precision_reduction": matmul.allow_fp16_reduced_precision_reduction,
        "allow_bf16_reduced_precision_reduction": matmul.allow_bf16_reduced_precision_reduction,
        "allow_fp16_accumulation": matmul.allow_fp16_accumulation,
    }


def arithmetic(operator: str | None, device: str) -> list[str]:
    """A user's kernel gets the chip alone, as it may not go through the libraries at all."""
    if not is_gpu(device):
        return []
    declared, on = [*chips.chip_named(name_of(device)), *chips.of_libraries(operator)], switches()
    family = "matmul" if operator in chips.PRODUCTS else "conv" * (operator in chips.CONVOLUTIONS)
    if family and on[f"{family}.fp32_precision"] == "tf32":
        declared.append("tf32")
    if family == "matmul" and any(value for name, value in on.items() if "reduction" in name):
        declared.append("half-partial-sums")
    return declared


def works(device: str) -> bool:
    try:
        return bool(torch.ones(1).to(device).cpu() == 1)
    except Exception:
        return False


@contextmanager
def current(device: str) -> Iterator[None]:
    """Triton launches on the current device, wherever its arguments are."""
    module, index = _module(device), torch.device(device).index
    if index is None or not (hasattr(module, "set_device") and hasattr(module, "current_device")):
        yield
        return
    before = module.current_device()
    module.set_device(index)
    try:
        yield
    finally:
        if works(device):
            module.set_device(before)


@contextmanager
def seeded(device: str, seed: int) -> Iterator[None]:
    module, place = _module(device), torch.device(device)
    host = torch.get_rng_state()
    own = module.get_rng_state(place) if hasattr(module, "get_rng_state") else None
    torch.default_generator.manual_seed(seed)
    # The first seeds only the current device, and MPS has no other.
    if sow := getattr(module, "manual_seed", None) or getattr(module, "manual_seed_all", None):
        sow(seed)
    try:
        yield
    finally:
        torch.set_rng_state(host)
        if own is not None and works(device):
            module.set_rng_state(own, place)
