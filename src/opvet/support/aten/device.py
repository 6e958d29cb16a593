"""Which of a PyTorch device's kernels a call would reach, and which of those it lacks."""

import warnings
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import torch

from opvet.backends.torch.dispatcher import CHOOSING, Follower, functional_form
from opvet.support.chips import Kernels, places
from opvet.support.conditions import describe
from opvet.support.model import ANY

# No device works without these. They are often registered apart, and they compute nothing.
BASICS = frozenset(
    {"empty.memory_format", "empty_strided", "as_strided", "view", "_reshape_alias", "resize_"}
    | {"copy_", "_copy_from", "_copy_from_and_resize", "_local_scalar_dense"}
)
# These devices trace, and turn views, in-place and out= calls into ones that make a new tensor.
_FUNCTIONAL = ("xla", "lazy")
# Every other device is asked for convolution_overrideable.
_CONVOLUTIONS = {
    "cpu": ("_slow_conv2d_forward",),
    "cuda": ("cudnn_convolution", "miopen_convolution", "_slow_conv2d_forward"),
    "mps": ("_mps_convolution",),
}


class Reach(NamedTuple):
    """Where some calls end."""

    kernels: list[str]
    """Those that the device has."""
    lacks: list[str]
    assumed: list[str]
    """The basics that its sources do not show."""
    chosen: list[str]
    """Kernels of the device, of which PyTorch will choose one when it sees the call."""
    error: str
    """Why the calls could not be followed to their end."""


class Device:
    def __init__(self, name: str, kernels: Kernels) -> None:
        self.name, self.kernels = name, kernels

    def kernel_for(self, operator: str) -> str | None:
        if operator not in self.kernels.table and self.name in _FUNCTIONAL:
            operator = functional_form(operator)
        return operator if operator in self.kernels.table else None

    def places(self, kernels: list[str]) -> list[str]:
        return places(c for kernel in kernels for c in self.kernels.table.claims(kernel, ANY))

    def condition(self, kernel: str) -> str:
        """What must hold of a build for it to have the kernel."""
        claims = self.kernels.table.claims(kernel, ANY)
        return describe(claims[0].when) if all(claim.when for claim in claims) else ""

    def follow(self, calls: Callable[[], object]) -> Reach:
        follower, error = Follower(self.name, self._stops), ""
        try:
            with warnings.catch_warnings(action="ignore"), torch.inference_mode(), follower:
                calls()
        except Exception as cause:
            error = str(cause).strip().partition("\n")[0] or type(cause).__name__
        served = {name: self.kernel_for(name) for name in follower.reached}
        absent = [name for name, kernel in served.items() if not kernel]
        return Reach(
            list(dict.fromkeys(filter(None, served.values()))),
            [name for name in absent if name not in BASICS and not self._libraries.get(name)],
            # PyTorch's own devices copy without registering a kernel for it.
            [name for name in absent if name in BASICS and name != "copy_"],
            [kernel for name in absent for kernel in self._libraries.get(name, ())],
            error,
        )

    def _stops(self, operator: str) -> bool:
        served = self.kernel_for(operator) or self._libraries.get(operator)
        return bool(served) or operator in self.kernels.fallbacks or operator in BASICS

    @cached_property
    def _libraries(self) -> dict[str, list[str]]:
        """For each composite that looks at the device, the kernels that it chooses among."""
        fused = [name for name in self.kernels.table if name.startswith("_scaled_dot_product_")]
        convolving = [name for name in _CONVOLUTIONS.get(self.name, ()) if self.kernel_for(name)]
        return {name: fused if "attention" in name else convolving for name in CHOOSING}
