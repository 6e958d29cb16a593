"""What a kernel did on one case, however it was run."""

import os
import re
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from opvet.backends.base import Backend, DirectBackend, NoGradient
from opvet.backends.modes import Tensor
from opvet.checking.cases.layouts import place
from opvet.checking.cases.planner import UPSTREAM, Case, Problem
from opvet.checking.compare.expected import Expected
from opvet.dtypes import Array, DType
from opvet.errors import UsageError
from opvet.oracle import as_outputs

_TYPES = r"dtype|\btypes?\b|half|double|float|complex|\b(u?int|fp|bf)\d+|bool"
_REFUSAL = re.compile(rf"implemented|support|{_TYPES}", re.I)
_TYPE = re.compile(rf"{_TYPES}|'(Long|Int|Short|Char|Byte)'", re.I)
_STATEMENT = re.compile(
    r"implemented|support|\b(only|must|expect\w*|requires?|needs?|(invalid|wrong) d?type)\b", re.I
)
# Two tensors inside the kernel that disagree are its own mistake.
_MISMATCH = re.compile(r"expected scalar type|same (d?type|scalar type)|should be the same", re.I)
_NO_BACKWARD = re.compile(r"derivative for .* not implemented|no autograd formula")
_REFUSING = (RuntimeError, TypeError, ValueError, AssertionError, KeyError)


def is_refusal(error: BaseException) -> bool:
    """Whether an error says that a dtype is not supported, and is not just a fault."""
    if isinstance(error, NotImplementedError | NoGradient):
        return True
    text = str(error)
    if isinstance(error, AssertionError):
        text += traceback.extract_tb(error.__traceback__)[-1].line or ""
    accident = _MISMATCH.search(text) or re.search(r"argument|NoneType|operand type", text)
    return isinstance(error, _REFUSING) and bool(_REFUSAL.search(text)) and not accident


def declines_the_type(error: BaseException) -> bool:
    """Whether a user's kernel says that it does not take a type, and does not merely name one,
    as the error of a failed launch may."""
    if not is_refusal(error) or isinstance(error, NotImplementedError | NoGradient):
        return is_refusal(error)
    text = str(error)
    if isinstance(error, AssertionError):
        # An assertion on a type is a statement in itself.
        text += f" only {traceback.extract_tb(error.__traceback__)[-1].line or ''}"
    prose = re.sub(r"\w<[^ ][^>]*>", " ", text)
    # A table of kernels by type has no entry for this one.
    stated = isinstance(error, KeyError) or _STATEMENT.search(prose)
    return bool(stated and _TYPE.search(prose))


def lacks_backward(error: BaseException) -> bool:
    """Whether an error says that there is no backward pass, and is not a fault inside one."""
    text = str(error)
    said = isinstance(error, NotImplementedError) and (not text or "backward" in text.lower())
    return said or isinstance(error, NoGradient) or bool(_NO_BACKWARD.search(text))


@dataclass
class HostTensor:
    """A tensor that the kernel gave back."""

    values: Array
    dtype: DType | None
    """None if it is not one of the backend's tensors, or has a type that opvet lacks."""
    type_name: str
    device: str


def read(backend: Backend, tensor: Any) -> HostTensor:
    if not backend.owns(tensor):
        return HostTensor(np.empty(0), None, f"a {type(tensor).__name__}", "")
    device = backend.device_of(tensor)
    try:
        dtype = backend.dtype_of(tensor)
    except UsageError:
        return HostTensor(np.empty(0), None, str(tensor.dtype), device)
    return HostTensor(np.array(dtype.decode(backend.download(tensor))), dtype, dtype.name, device)


@dataclass
class KernelRun:
    outputs: list[HostTensor] = field(default_factory=list)
    gradients: dict[int, HostTensor | None] | None = None
    error: Exception | None = None
    backward_error: Exception | None = None
    writes: list[tuple[bool, int, bool]] = field(default_factory=list)
    """For each buffer that changed: in the backward pass?, its position, outside the tensor?"""
    overwrote_result: bool = False
    plain: list[HostTensor] = field(default_factory=list)
    """The outputs when no gradient is asked for, if they are others."""
    not_run: str = ""
    """What the framework would have run in place of the cell's mode, dtype or device."""
    backward_not_run: str = ""
    """The same, where it concerns the backward pass alone."""


class Operand(NamedTuple):
    """A tensor to be made: its values, their layout, and the junk that lies around them."""

    values: Array
    dtype: DType
    layout: str
    junk: float


def input_operands(case: Case, problem: Problem) -> list[Operand]:
    """The inputs of the case's own problem, or of its scenario's other one."""
    parts = enumerate(zip(problem.inputs, problem.dtypes, problem.form.slots, strict=True))
    return [
        Operand(values, dtype, case.layout(i), _junk(problem, dtype, bool(slot.dtype)))
        for i, (values, dtype, slot) in parts
    ]


def upstream_operands(case: Case, expected: Expected) -> dict[int, Operand]:
    """The upstream gradients, by output."""
    parts = enumerate(zip(expected.upstream, expected.dtypes, strict=True))
    return {
        i: Operand(values, dtypes[0], case.layout(UPSTREAM), _junk(case.problem, dtypes[0], False))
        for i, (values, dtypes) in parts
        if values is not None
    }


def _junk(problem: Problem, dtype: DType, slot_is_index: bool) -> float:
    """NaN survives a multiplication by zero, and a number survives a maximum."""
    if dtype.inexact:
        return np.nan if problem.seed % 2 else 77.0
    # A misread index should give a wrong value, and not a crash.
    return 0 if slot_is_index else 77


class GuardedTensor:
    """One tensor in its own buffer on the device."""

    def __init__(self, backend: DirectBackend, device: str, operand: Operand) -> None:
        values, dtype, layout, junk = operand
        self._backend, self.shape = backend, values.shape
        self.placement = place(values, layout)
        self.raw = self.placement.fill(values, dtype, junk)
        self.buffer = self._backend.upload(self.raw, dtype, device)
        self.tensor = self._backend.view(
            self.buffer, values.shape, self.placement.strides, self.placement.offset
        )

    def take_values_of(self, other: "GuardedTensor") -> None:
        self._backend.overwrite(self.buffer, other.buffer)
        self.raw = other.raw

    def changes(self) -> tuple[bool, bool]:
        """Whether its own elements, and the memory around them, changed since last asked."""
        now = self._backend.download(self.buffer)
        if now.tobytes() == self.raw.tobytes():
            return False, False
        before, self.raw = self.raw, now.copy()
        changed = (before.view(np.uint8) != self.raw.view(np.uint8)).reshape(len(now), -1).any(1)
        inside = self.placement.window(changed, self.shape)
        own = bool(inside.any())
        inside[...] = False
        return own, bool(changed.any())


Kernel = Callable[[Sequence[Tensor], dict[str, Any]], Any]


class Executor(ABC):
    """Puts cases to a kernel."""

    def __init__(self, backend: Backend, device: str, kernel: Kernel, own: bool) -> None:
        self.backend, self.device, self._kernel = backend, device, kernel
        self.own = own
        """Whether the kernel is the framework's own."""
        self.ran: set[str] = set()
        """What the framework was seen to run."""

    @abstractmethod
    def observe(self, case: Case, expected: Expected) -> KernelRun: ...

    def has_no_gradient(self, error: Exception) -> bool:
        # A framework may have a gradient in fewer dtypes than the operator itself.
        return lacks_backward(error) or (self.own and is_refusal(error))

    def remarks(self) -> list[str]:
        """What a pass must say about what ran."""
        return []

    def native(self, attributes: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: self.backend.dtype_object(value) if isinstance(value, DType) else value
            for name, value in attributes.items()
        }

    def call(self, tensors: Sequence[Tensor], attributes: Mapping[str, Any]) -> Any:
        process = os.getpid()
        try:
            return self._kernel(tensors, self.native(attributes))
        except SystemExit as error:
            if os.getpid() != process:
                os._exit(error.code if isinstance(error.code, int) else int(error.code is not None))
            raise RuntimeError(f"the kernel called sys.exit({error.code!r})") from error
        finally:
            # A child that the kernel forked must not go on to run the other cases too.
            if os.getpid() != process:
                os._exit(0)

    def outputs(self, case: Case, problem: Problem, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Call the kernel, and list what it returned and then the inputs that it may write."""
        returned = as_outputs(self.call(tensors, {**problem.form.attributes, **case.config}))
        written = [t for t, slot in zip(tensors, problem.form.slots, strict=True) if slot.written]
        return [out for out in returned if not any(out is t for t in written)] + written
