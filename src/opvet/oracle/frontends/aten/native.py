"""Running a PyTorch reference as PyTorch does, but on the CPU."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from opvet.dtypes import FLOAT4_PAIRS, Array, DType
from opvet.oracle.core.noise import Traits
from opvet.oracle.frontends.aten import host
from opvet.oracle.frontends.aten.recorder import QuickMode
from opvet.oracle.frontends.aten.twins import is_real, wide_type


class OnTheCpu(QuickMode):  # type: ignore[no-untyped-call]
    """Keeps every step off the accelerator, whose kernels may be the ones in question."""

    def __init__(self, device: str = "cpu") -> None:
        super().__init__()
        self.traits, self._device = Traits(), device

    def turn_back(self, traits: Traits) -> None:
        """The steps from here on are those of the backward pass."""
        self.traits = traits

    @contextmanager
    def running(self) -> Iterator[None]:
        with self:
            yield

    def tensor(self, values: Array, dtype: DType) -> Tensor:
        tensor, declared = torch.from_numpy(np.array(values)), getattr(torch, dtype.name)
        return tensor.view(declared) if dtype is FLOAT4_PAIRS else tensor.to(declared)

    def holds_float8(self, tensor: Tensor) -> None:
        """Take note of an input that a kernel may multiply as float8."""

    def values(self, tensor: Tensor) -> Array:
        tensor = tensor.detach().to_dense()
        tensor = tensor.view(torch.uint8) if tensor.dtype is torch.float4_e2m1fn_x2 else tensor
        return (tensor.to(wide_type(tensor.dtype)) if is_real(tensor) else tensor).numpy(force=True)

    def varies(self, tensor: Tensor) -> bool:
        """Whether a tensor is known to hold reals that depend on the inputs."""
        return False

    def returned(self, results: Sequence[Tensor]) -> dict[int, Array]:
        """Take note of the reference's results, and give their `Run.origins`."""
        return {}

    def call(self, func: Any, args: Any, kwargs: Any, convert: Callable[[Any], Any]) -> Any:
        return host.call(func, *host.converted(convert, args, kwargs), self._device)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.call(func, args, kwargs or {}, host.on_cpu)
