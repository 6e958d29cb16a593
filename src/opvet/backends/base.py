"""What the checker needs from a framework."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from opvet.dtypes import DTYPES, Array, DType

Tensor = Any


class NoGradient(Exception):
    """The kernel has no backward pass."""


class Backend(ABC):
    name: str
    version: str
    modes: tuple[str, ...] = ("eager",)
    differentiates = False
    reverses = False
    """Whether its tensors may have negative strides."""

    @abstractmethod
    def device(self, name: str) -> str:
        """Give a device's full name, or raise a UsageError if it cannot be used."""

    @abstractmethod
    def kernel(self, operator: str) -> Callable[..., Any] | None:
        """The framework's own kernel for a catalogue operator."""

    def arithmetic(self, operator: str, device: str) -> tuple[str, ...]:
        """The named properties that the framework declares for its own kernel."""
        return ()

    def evidence(self, device: str) -> dict[str, Any]:
        return {}

    @abstractmethod
    def owns(self, value: Any) -> bool:
        """Whether the value is one of this framework's tensors."""

    @abstractmethod
    def upload(self, raw: Array, dtype: DType, device: str) -> Tensor:
        """Copy encoded values into a new tensor."""

    @abstractmethod
    def download(self, tensor: Tensor) -> Array:
        """Give a tensor's encoded values, perhaps without copying them."""

    @abstractmethod
    def view(
        self, buffer: Tensor, shape: Sequence[int], strides: Sequence[int], offset: int
    ) -> Tensor:
        """Look into a flat buffer. Strides and offset count elements."""

    @abstractmethod
    def overwrite(self, buffer: Tensor, source: Tensor) -> None: ...

    @abstractmethod
    def tile(self, block: Tensor, repeats: int) -> Tensor:
        """Repeat a tensor along its first axis."""

    @abstractmethod
    def dtype_object(self, dtype: DType) -> Any: ...

    def device_of(self, tensor: Tensor) -> str:
        return "cpu"

    def dirty(self, size: int, device: str) -> None:
        """Fill and free this many bytes, so that an output left unwritten holds no zeros."""
        self.upload(np.full(size, 0x7B, np.uint8), DTYPES["uint8"], device)

    def healthy(self, device: str) -> bool:
        """Whether the device still works after an error."""
        return True

    def checking(self, device: str, seed: int) -> AbstractContextManager[Any]:
        """Seed the framework and allow gradients, and put everything back afterwards."""
        return nullcontext()

    def track(self, tensor: Tensor) -> Tensor:
        """Mark an input as one that needs a gradient."""
        raise NoGradient

    def backward(
        self,
        outputs: Sequence[Tensor],
        upstream: Sequence[Tensor],
        inputs: Sequence[Tensor],
        keep: bool = False,
    ) -> Sequence[Tensor | None]:
        """Give each input's gradient. With `keep`, the same outputs can be used again."""
        raise NoGradient
