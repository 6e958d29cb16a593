"""Calling a kernel eagerly in guarded buffers, and watching everything that it does."""

import re
from collections.abc import Sequence
from typing import Any

from opvet.backends.base import DirectBackend, NoGradient
from opvet.backends.modes import NotRun, Tensor
from opvet.checking.cases.planner import UPSTREAM, Case, Problem, Scenario
from opvet.checking.compare.expected import Expected
from opvet.checking.compare.findings import describe_error
from opvet.checking.execute.observation import (
    Executor,
    GuardedTensor,
    HostTensor,
    KernelRun,
    input_operands,
    read,
    upstream_operands,
)


class EagerExecutor(Executor):
    backend: DirectBackend

    def observe(self, case: Case, expected: Expected) -> KernelRun:
        wanted = case.wanted if expected.differentiable else ()
        observation = self._observe(case, expected, wanted)
        if wanted and observation.error and re.search("requires? grad", str(observation.error)):
            # The kernel works outside autograd, and objects to inputs that need a gradient.
            cause, observation = observation.error, self._observe(case, expected, ())
            observation.backward_error = NoGradient(describe_error(cause))
        return observation

    def _observe(self, case: Case, expected: Expected, wanted: Sequence[int]) -> KernelRun:
        seen = KernelRun()
        upstream = self._upstream(case, expected) if wanted else {}
        other = case.other or case.problem
        inputs = self._inputs(case, other if case.scenario is Scenario.REFILLED else case.problem)
        self._track(inputs, wanted)
        if case.scenario is Scenario.REFILLED:
            self._aside(case, other, inputs, wanted, expected)
            for mine, fresh in zip(inputs, self._inputs(case, case.problem), strict=True):
                mine.take_values_of(fresh)
        elif case.scenario is Scenario.AFTER_OTHER_DTYPE:
            self._aside(case, other, None, wanted, expected)

        for output, dtypes in zip(expected.outputs, expected.dtypes, strict=True):
            self.backend.dirty(output.value.size * dtypes[0].itemsize, self.device)
        try:
            outputs = self._forward(case, case.problem, inputs)
            seen.outputs = list(map(self._read, outputs))
        except NotRun as reason:
            return KernelRun(not_run=str(reason))
        except Exception as error:
            seen.error = error
            return seen
        self._watch(seen, False, case, dict(enumerate(inputs)))

        if case.scenario is Scenario.INTERLEAVED:
            self._aside(case, other, None, wanted, expected)
            seen.outputs = list(map(self._read, outputs))
        if wanted and can_go_back(seen.outputs, expected):
            try:
                gradients = self._backward(case, outputs, inputs, upstream, wanted)
                if case.scenario is Scenario.INTERLEAVED:
                    self._aside(case, other, None, wanted, expected)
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

    def _inputs(self, case: Case, problem: Problem) -> list[GuardedTensor]:
        return [
            GuardedTensor(self.backend, self.device, each) for each in input_operands(case, problem)
        ]

    def _upstream(self, case: Case, expected: Expected) -> dict[int, GuardedTensor]:
        operands = upstream_operands(case, expected)
        return {i: GuardedTensor(self.backend, self.device, each) for i, each in operands.items()}

    def _track(self, inputs: Sequence[GuardedTensor], wanted: Sequence[int]) -> None:
        for position in wanted:
            inputs[position].tensor = self.backend.track(inputs[position].tensor)

    def _forward(
        self, case: Case, problem: Problem, inputs: Sequence[GuardedTensor]
    ) -> list[Tensor]:
        tensors = [placed.tensor for placed in inputs]
        return self.backend.watch(
            lambda: self.outputs(case, problem, tensors), tensors, self.own, self.ran
        )

    def _backward(
        self,
        case: Case,
        outputs: Sequence[Tensor],
        inputs: Sequence[GuardedTensor],
        upstream: dict[int, GuardedTensor],
        wanted: Sequence[int],
    ) -> Sequence[Tensor | None]:
        roots, leaves = [outputs[i] for i in upstream], [inputs[i].tensor for i in wanted]
        given = [placed.tensor for placed in upstream.values()]
        if case.scenario is not Scenario.SECOND_BACKWARD:
            return self.backend.backward(roots, given, leaves)
        try:
            first = self.backend.backward(roots, [each * 2 for each in given], leaves, keep=True)
        except Exception:
            # A compiled gradient that reuses its saved tensors' memory refuses to keep them.
            return self.backend.backward(roots, given, leaves)
        try:
            return self.backend.backward(roots, given, leaves)
        except Exception:
            # Refusing aloud is fine: the fault to find is a wrong answer. Halving is exact.
            return [None if each is None else each / 2 for each in first]

    def _aside(
        self,
        case: Case,
        problem: Problem,
        inputs: list[GuardedTensor] | None,
        wanted: Sequence[int],
        expected: Expected,
    ) -> None:
        """Make one of a scenario's other calls. Other cases judge its result and its errors."""
        try:
            if inputs is None:
                inputs = self._inputs(case, problem)
                self._track(inputs, wanted)
            outputs = self._forward(case, problem, inputs)
            if wanted:
                roots = [
                    o for o, g in zip(outputs, expected.upstream, strict=True) if g is not None
                ]
                given = [root.detach() * 0 + 3 for root in roots]
                self.backend.backward(roots, given, [inputs[i].tensor for i in wanted])
        except Exception:
            return

    def _read(self, tensor: Any) -> HostTensor:
        return read(self.backend, tensor)

    def _watch(
        self, seen: KernelRun, backward: bool, case: Case, tensors: dict[int, GuardedTensor]
    ) -> None:
        for position, placed in tensors.items():
            own, around = placed.changes()
            if own and (position == UPSTREAM or not case.problem.form.slots[position].written):
                seen.writes.append((backward, position, False))
            if around:
                seen.writes.append((backward, position, True))


def can_go_back(outputs: Sequence[HostTensor], expected: Expected) -> bool:
    return len(outputs) == len(expected.outputs) and all(
        seen.dtype in dtypes and seen.values.shape == want.value.shape
        for seen, want, dtypes in zip(outputs, expected.outputs, expected.dtypes, strict=True)
    )
