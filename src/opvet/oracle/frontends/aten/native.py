"""Running a PyTorch reference as PyTorch does, but on the CPU."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from opvet.dtypes import Array, DType
from opvet.oracle.core.noise import Traits
from opvet.oracle.frontends.aten.recorder import QuickMode
from opvet.oracle.frontends.aten.twins import is_real, wide_type


def each(function: Callable[[Any], Any], value: Any) -> Any:
    """Map an operator's arguments or results, several times faster than a general tree map."""
    if isinstance(value, list | tuple):
        mapped = [each(function, item) for item in value]
        return mapped if isinstance(value, list) else tuple(mapped)
    return function(value)


def on_cpu(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value if value.is_cpu else value.cpu()
    return torch.device("cpu") if isinstance(value, torch.device) else value


class OnTheCpu(QuickMode):  # type: ignore[no-untyped-call]
    """Keeps every step off the accelerator, whose kernels may be the ones in question."""

    def __init__(self) -> None:
        super().__init__()
        self.traits = Traits()

    def turn_back(self, traits: Traits) -> None:
        """The steps from here on are those of the backward pass."""
        self.traits = traits

    @contextmanager
    def running(self) -> Iterator[None]:
        with self:
            yield

    def tensor(self, values: Array, dtype: DType) -> Tensor:
        return torch.from_numpy(np.array(values)).to(getattr(torch, dtype.name))

    def values(self, tensor: Tensor) -> Array:
        tensor = tensor.detach().to_dense()
        return (tensor.to(wide_type(tensor.dtype)) if is_real(tensor) else tensor).numpy(force=True)

    def varies(self, tensor: Tensor) -> bool:
        """Whether a tensor is known to hold reals that depend on the inputs."""
        return False

    def returned(self, results: Sequence[Tensor]) -> None:
        """Take note of the reference's results."""

    def call(self, func: Any, args: Any, kwargs: Any, convert: Callable[[Any], Any]) -> Any:
        return func(*each(convert, args), **{k: each(convert, v) for k, v in kwargs.items()})

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.call(func, args, kwargs or {}, on_cpu)
