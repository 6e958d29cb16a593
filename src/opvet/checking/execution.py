"""Putting a case to the kernel, and watching everything that it does."""

import re
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opvet.backends.base import Backend, NoGradient, Tensor
from opvet.checking.cases import UPSTREAM, Case, Problem, Scenario
from opvet.checking.expectation import Expectation
from opvet.checking.findings import describe_error
from opvet.checking.layouts import place
from opvet.dtypes import Array, DType, as_dtype
from opvet.errors import UsageError
from opvet.oracle import as_outputs

_REFUSAL = re.compile(
    r"implemented|support|dtype|\btypes?\b|half|double|float|complex|\b(u?int|fp|bf)\d+|bool", re.I
)
# Two tensors inside the kernel that disagree are its own mistake.
_MISMATCH = re.compile(r"expected scalar type|same (d?type|scalar type)|should be the same", re.I)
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


@dataclass
class Seen:
    """A tensor that the kernel gave back."""

    values: Array
    dtype: DType | None
    """None if it is not one of the backend's tensors, or has a type that opvet lacks."""
    type_name: str
    device: str


def read(backend: Backend, tensor: Any) -> Seen:
    if not backend.owns(tensor):
        return Seen(np.empty(0), None, f"a {type(tensor).__name__}", "")
    device = backend.device_of(tensor)
    try:
        dtype = as_dtype(tensor.dtype)
    except UsageError:
        return Seen(np.empty(0), None, str(tensor.dtype), device)
    return Seen(np.array(dtype.decode(backend.download(tensor))), dtype, dtype.name, device)


@dataclass
class Observation:
    outputs: list[Seen] = field(default_factory=list)
    gradients: dict[int, Seen | None] | None = None
    error: Exception | None = None
    backward_error: Exception | None = None
    writes: list[tuple[bool, int, bool]] = field(default_factory=list)
    """For each buffer that changed: in the backward pass?, its position, outside the tensor?"""
    overwrote_result: bool = False


def junk_for(problem: Problem, dtype: DType, slot_is_index: bool) -> float:
    """NaN survives a multiplication by zero, and a number survives a maximum."""
    if dtype.inexact:
        return np.nan if problem.seed % 2 else 77.0
    # A misread index should give a wrong value, and not a crash.
    return 0 if slot_is_index else 77


class _Placed:
    """One tensor in its own buffer on the device."""

    def __init__(
        self, runner: "Runner", values: Array, dtype: DType, layout: str, junk: float
    ) -> None:
        self._backend, self.shape = runner.backend, values.shape
        self.placement = place(values, layout)
        self.raw = self.placement.fill(values, dtype, junk)
        self.buffer = self._backend.upload(self.raw, dtype, runner.device)
        self.tensor = self._backend.view(
            self.buffer, values.shape, self.placement.strides, self.placement.offset
        )

    def take_values_of(self, other: "_Placed") -> None:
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


@dataclass
class Runner:
    backend: Backend
    device: str
    kernel: Callable[[Sequence[Tensor], dict[str, Any]], Any]

    def observe(self, case: Case, expectation: Expectation) -> Observation:
        wanted = case.wanted if expectation.differentiable else ()
        observation = self._observe(case, expectation, wanted)
        if wanted and observation.error and re.search("requires? grad", str(observation.error)):
            # The kernel works outside autograd, and objects to inputs that need a gradient.
            cause, observation = observation.error, self._observe(case, expectation, ())
            observation.backward_error = NoGradient(describe_error(cause))
        return observation

    def _observe(self, case: Case, expectation: Expectation, wanted: Sequence[int]) -> Observation:
        seen = Observation()
        upstream = self._upstream(case, expectation) if wanted else {}
        other = case.other or case.problem
        inputs = self._inputs(case, other if case.scenario is Scenario.REFILLED else case.problem)
        self._track(inputs, wanted)
        if case.scenario is Scenario.REFILLED:
            self._aside(case, other, inputs, wanted, expectation)
            for mine, fresh in zip(inputs, self._inputs(case, case.problem), strict=True):
                mine.take_values_of(fresh)
        elif case.scenario is Scenario.AFTER_OTHER_DTYPE:
            self._aside(case, other, None, wanted, expectation)

        for output, dtypes in zip(expectation.outputs, expectation.dtypes, strict=True):
            self.backend.dirty(output.value.size * dtypes[0].itemsize, self.device)
        try:
            outputs = self._forward(case, case.problem, inputs)
            seen.outputs = list(map(self._read, outputs))
        except Exception as error:
            seen.error = error
            return seen
        self._watch(seen, False, case, dict(enumerate(inputs)))

        if case.scenario is Scenario.INTERLEAVED:
            self._aside(case, other, None, wanted, expectation)
            seen.outputs = list(map(self._read, outputs))
        if wanted and _can_go_back(seen.outputs, expectation):
            try:
                gradients = self._backward(case, outputs, inputs, upstream, wanted)
                if case.scenario is Scenario.INTERLEAVED:
                    self._aside(case, other, None, wanted, expectation)
                parts = (None if each is None else self._read(each) for each in gradients)
                seen.gradients = dict(zip(wanted, parts, strict=True))
                seen.overwrote_result = not case.scenario and any(
                    self._read(output).values.tobytes() != before.values.tobytes()
                    for output, before in zip(outputs, seen.outputs, strict=True)
                )
            except Exception as error:
                seen.backward_error = error
            self._watch(seen, True, case, dict(enumerate(inputs)))
            for placed in upstream.values():
                self._watch(seen, True, case, {UPSTREAM: placed})
        return seen

    def _inputs(self, case: Case, problem: Problem) -> list[_Placed]:
        parts = enumerate(zip(problem.inputs, problem.dtypes, problem.form.slots, strict=True))
        return [
            _Placed(self, values, dtype, case.layout(i), junk_for(problem, dtype, bool(slot.dtype)))
            for i, (values, dtype, slot) in parts
        ]

    def _upstream(self, case: Case, expectation: Expectation) -> dict[int, _Placed]:
        layout = case.layout(UPSTREAM)
        parts = enumerate(zip(expectation.upstream, expectation.dtypes, strict=True))
        return {
            i: _Placed(self, values, dtypes[0], layout, junk_for(case.problem, dtypes[0], False))
            for i, (values, dtypes) in parts
            if values is not None
        }

    def _track(self, inputs: Sequence[_Placed], wanted: Sequence[int]) -> None:
        for position in wanted:
            inputs[position].tensor = self.backend.track(inputs[position].tensor)

    def call(self, tensors: Sequence[Tensor], attributes: Mapping[str, Any]) -> Any:
        native = {
            name: self.backend.dtype_object(value) if isinstance(value, DType) else value
            for name, value in attributes.items()
        }
        return self.kernel(tensors, native)

    def _forward(self, case: Case, problem: Problem, inputs: Sequence[_Placed]) -> list[Tensor]:
        tensors = [placed.tensor for placed in inputs]
        returned = as_outputs(self.call(tensors, {**problem.form.attributes, **case.config}))
        written = [t for t, slot in zip(tensors, problem.form.slots, strict=True) if slot.written]
        return [out for out in returned if not any(out is t for t in written)] + written

    def _backward(
        self,
        case: Case,
        outputs: Sequence[Tensor],
        inputs: Sequence[_Placed],
        upstream: dict[int, _Placed],
        wanted: Sequence[int],
    ) -> Sequence[Tensor | None]:
        roots, leaves = [outputs[i] for i in upstream], [inputs[i].tensor for i in wanted]
        given = [placed.tensor for placed in upstream.values()]
        if case.scenario is not Scenario.SECOND_BACKWARD:
            return self.backend.backward(roots, given, leaves)
        first = self.backend.backward(roots, [each * 2 for each in given], leaves, keep=True)
        try:
            return self.backend.backward(roots, given, leaves)
        except Exception:
            # Refusing aloud is fine: the fault to find is a wrong answer. Halving is exact.
            return [None if each is None else each / 2 for each in first]

    def _aside(
        self,
        case: Case,
        problem: Problem,
        inputs: list[_Placed] | None,
        wanted: Sequence[int],
        expectation: Expectation,
    ) -> None:
        """Make one of a scenario's other calls. Other cases judge its result and its errors."""
        try:
            if inputs is None:
                inputs = self._inputs(case, problem)
                self._track(inputs, wanted)
            outputs = self._forward(case, problem, inputs)
            if wanted:
                roots = [
                    o for o, g in zip(outputs, expectation.upstream, strict=True) if g is not None
                ]
                given = [root.detach() * 0 + 3 for root in roots]
                self.backend.backward(roots, given, [inputs[i].tensor for i in wanted])
        except Exception:
            return

    def _read(self, tensor: Any) -> Seen:
        return read(self.backend, tensor)

    def _watch(
        self, seen: Observation, backward: bool, case: Case, tensors: dict[int, _Placed]
    ) -> None:
        for position, placed in tensors.items():
            own, around = placed.changes()
            if own and (position == UPSTREAM or not case.problem.form.slots[position].written):
                seen.writes.append((backward, position, False))
            if around:
                seen.writes.append((backward, position, True))


def _can_go_back(outputs: Sequence[Seen], expectation: Expectation) -> bool:
    return len(outputs) == len(expectation.outputs) and all(
        seen.dtype in dtypes and seen.values.shape == expected.value.shape
        for seen, expected, dtypes in zip(
            outputs, expectation.outputs, expectation.dtypes, strict=True
        )
    )
