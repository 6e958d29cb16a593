"""What the checker needs from a framework."""

import functools
import importlib
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from opvet.backends.errors import Cause, NoGradient, usual_cause
from opvet.backends.modes import Mode, Tensor
from opvet.dtypes import DTYPES, Array, DType, as_dtype


class Backend(ABC):
    """One framework: its devices, its tensors, its modes and the meaning of its errors.

    It judges nothing. Tensors cross to and from the checker as encoded NumPy arrays.
    """

    name: str
    version: str
    modes: Mapping[str, Callable[[str], Mode] | str | None]
    """The default first. Each is made from a device. A string says why a mode is absent, and
    None that the checker makes the calls itself, which takes a `DirectBackend`."""
    differentiates = False
    second_order_modes: Sequence[str] = ()
    """The modes in which a gradient has a gradient."""
    modes_traced_ahead: Sequence[str] = ()
    """Those that compile faster on a CPU if all of an operator's dtypes are traced first."""
    seeds = False
    """Whether `checking` seeds the framework's own random kernels, so that they must repeat."""
    kernels: str | None = None
    """A module or package whose public functions are named after catalogue operators."""

    @abstractmethod
    def device(self, name: str) -> str:
        """Give a device's full name, or raise a UsageError if it cannot be used."""

    @functools.cached_property
    def table(self) -> dict[str, Callable[..., Any]]:
        """The framework's own kernels, by operator. Other packages may add to it."""
        if not self.kernels:
            return {}
        package = importlib.import_module(self.kernels)
        parts = pkgutil.iter_modules(getattr(package, "__path__", []), f"{self.kernels}.")
        modules = [package, *(importlib.import_module(part.name) for part in parts)]
        return {
            name: value
            for module in modules
            for name, value in vars(module).items()
            if callable(value) and not name.startswith("_")
        }

    def arithmetic(self, operator: str | None, device: str) -> tuple[str, ...]:
        """The named properties that the framework declares. The operator is None for a user's."""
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
    def dtype_object(self, dtype: DType) -> Any: ...

    def dtype_of(self, tensor: Tensor) -> DType:
        return as_dtype(tensor.dtype)

    def strides_of(self, tensor: Tensor) -> tuple[int, ...] | None:
        """In elements, if the tensor is not contiguous and `view` can make one like it."""
        return None

    def device_of(self, tensor: Tensor) -> str:
        return "cpu"

    def classify(self, error: BaseException, own: bool, backward: bool = False) -> Cause:
        """Say what an error from one pass means. `own` is for the framework's own kernels."""
        return usual_cause(error, own, backward)

    def missing_kernel(self, error: BaseException) -> str | None:
        """The framework's name for the kernel that a refusal is about, if the error has it."""
        return None

    def healthy(self, device: str) -> bool:
        """Whether the device still works after an error."""
        return True

    @functools.cache  # noqa: B019 - a backend lives as long as its process
    def lacks(self, dtype: DType, device: str) -> str | None:
        """Why the device can hold no tensor of this type, if so: MPS has no float64."""
        try:
            self.upload(dtype.encode(np.zeros(1, dtype.holder)), dtype, device)
        except Exception as error:
            if self.classify(error, own=True) is Cause.REFUSAL and self.healthy(device):
                return f"{device} cannot hold {dtype}"
        return None

    def gradients(
        self,
        function: Callable[..., list[Tensor]],
        inputs: Sequence[Tensor],
        wanted: Sequence[int],
        upstream: Callable[[int, Tensor], Tensor],
    ) -> list[Tensor]:
        """Call a function and give its gradients, in such a way that they have gradients too.

        `upstream` makes the gradient of a result from its position and itself.
        """
        raise NoGradient

    def checking(self, device: str, seed: int) -> AbstractContextManager[Any]:
        """Seed the framework and allow gradients, and put everything back afterwards."""
        return nullcontext()


class DirectBackend(Backend):
    """A framework with mutable, strided tensors, so that layouts and writes can be probed."""

    reverses = False
    """Whether its tensors may have negative strides."""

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

    def dirty(self, size: int, device: str) -> None:
        """Fill and free this many bytes, so that an output left unwritten holds no zeros."""
        self.upload(np.full(size, 0x7B, np.uint8), DTYPES["uint8"], device)

    def watch(
        self, call: Callable[[], list[Tensor]], inputs: Sequence[Tensor], own: bool, ran: set[str]
    ) -> list[Tensor]:
        """Make an eager call, and add what it ran to `ran`. Raise NotRun for a fallback."""
        return call()

    def computes_on_host(self, call: Callable[[], list[Tensor]]) -> bool:
        """Whether a user's kernel only copies its result to the accelerator. May make the call."""
        return False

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
