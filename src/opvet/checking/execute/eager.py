"""Calling a kernel eagerly in guarded buffers, and watching everything that it does."""

import re
from collections.abc import Sequence
from typing import Any

from opvet.backends.base import DirectBackend, NoGradient
from opvet.backends.modes import NotRun, Tensor
from opvet.checking.cases.planner import UPSTREAM, Case, Problem, Scenario
from opvet.checking.compare.expected import Expectation
from opvet.checking.compare.findings import describe_error
from opvet.checking.execute.observation import (
    Observation,
    Placed,
    Runner,
    Seen,
    input_operands,
    read,
    upstream_operands,
)


class DirectRunner(Runner):
    backend: DirectBackend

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
        except NotRun as reason:
            return Observation(not_run=str(reason))
        except Exception as error:
            seen.error = error
            return seen
        self._watch(seen, False, case, dict(enumerate(inputs)))

        if case.scenario is Scenario.INTERLEAVED:
            self._aside(case, other, None, wanted, expectation)
            seen.outputs = list(map(self._read, outputs))
        if wanted and can_go_back(seen.outputs, expectation):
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

    def _inputs(self, case: Case, problem: Problem) -> list[Placed]:
        return [Placed(self.backend, self.device, each) for each in input_operands(case, problem)]

    def _upstream(self, case: Case, expectation: Expectation) -> dict[int, Placed]:
        operands = upstream_operands(case, expectation)
        return {i: Placed(self.backend, self.device, each) for i, each in operands.items()}

    def _track(self, inputs: Sequence[Placed], wanted: Sequence[int]) -> None:
        for position in wanted:
            inputs[position].tensor = self.backend.track(inputs[position].tensor)

    def _forward(self, case: Case, problem: Problem, inputs: Sequence[Placed]) -> list[Tensor]:
        tensors = [placed.tensor for placed in inputs]
        return self.backend.watch(
            lambda: self.outputs(case, problem, tensors), tensors, self.own, self.ran
        )

    def _backward(
        self,
        case: Case,
        outputs: Sequence[Tensor],
        inputs: Sequence[Placed],
        upstream: dict[int, Placed],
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
        inputs: list[Placed] | None,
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
        self, seen: Observation, backward: bool, case: Case, tensors: dict[int, Placed]
    ) -> None:
        for position, placed in tensors.items():
            own, around = placed.changes()
            if own and (position == UPSTREAM or not case.problem.form.slots[position].written):
                seen.writes.append((backward, position, False))
            if around:
                seen.writes.append((backward, position, True))


def can_go_back(outputs: Sequence[Seen], expectation: Expectation) -> bool:
    return len(outputs) == len(expectation.outputs) and all(
        seen.dtype in dtypes and seen.values.shape == expected.value.shape
        for seen, expected, dtypes in zip(
            outputs, expectation.outputs, expectation.dtypes, strict=True
        )
    )
