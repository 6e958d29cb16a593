"""What a kernel did on one case: each pass ran, was refused, fell back or raised."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from opvet.backends.errors import Cause
from opvet.checking.cases.boxes import Box
from opvet.dtypes import Array, DType
from opvet.inputs.axes import Shape

WHOLE = -1
"""The key of a tensor's values, and of their answer."""


@dataclass
class HostTensor:
    """A tensor that the kernel gave back, copied from its device."""

    dtype: DType | None
    """None if it is not one of the backend's tensors, or has a type that opvet lacks."""
    type_name: str
    device: str = ""
    shape: Shape = ()
    pieces: Mapping[int, Array] = field(default_factory=dict)
    """Its values under WHOLE, unless they are too many to copy."""
    read: Callable[[Box], Array] | None = None
    """Fetches a box of those from where the kernel left them."""


@dataclass
class Ran:
    tensors: Mapping[int, HostTensor | None]
    """The results by position, or the gradients by input, where None means zeros."""


@dataclass
class Refused:
    """The kernel says that it does not take the dtype, or that it has no gradient."""

    error: Exception
    kernel: str | None = None
    """The framework's name for the kernel that it lacks, if it gave one."""


class FellBack(NamedTuple):
    """The framework would have run something other than the cell's mode, dtype or device."""

    reason: str
    lacks_kernel: bool = False
    """Whether that is a limit of the device, and not of the mode or of the check."""
    kernel: str | None = None
    always: bool = False
    """Whether it is the kernel's way, so that the cases which seemed to run count for nothing."""


@dataclass
class Raised:
    error: Exception
    cause: Cause = Cause.FAULT


Stopped = Refused | FellBack | Raised
Outcome = Ran | Stopped


class Write(NamedTuple):
    """A change to a buffer that the kernel should have left alone."""

    backward: bool
    position: int
    """Of an input, or UPSTREAM or RESULT."""
    outside: bool
    """Whether it lay around the tensor, and not among its elements."""


@dataclass
class KernelRun:
    forward: Outcome
    backward: Outcome | None = None
    """None if no gradient was asked for, or the results did not allow it."""
    writes: list[Write] = field(default_factory=list)
    plain: Ran | None = None
    """The results when no gradient is asked for, if a mode computes those apart."""

    @property
    def error(self) -> Exception | None:
        """What either pass raised or was refused with."""
        outcome = self.backward or self.forward
        return outcome.error if isinstance(outcome, Refused | Raised) else None
