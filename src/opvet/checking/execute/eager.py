"""Calling a kernel pass by pass, with other calls in between where a scenario asks for them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from opvet.backends.base import DirectBackend
from opvet.backends.errors import Cause, NoGradient
from opvet.backends.modes import Tensor
from opvet.checking.cases.case import LARGE, RESULT, UPSTREAM, Case, Problem, Scenario
from opvet.checking.compare.findings import describe_error
from opvet.checking.execute.buffers import (
    GuardedTensor,
    ResultSpec,
    checksum,
    input_operands,
    upstream_operands,
)
from opvet.checking.execute.executor import (
    Executor,
    are_as_specified,
    contained,
    wanted_gradients,
    writes_to,
)
from opvet.checking.execute.outcome import FellBack, KernelRun, Raised, Ran, Write

_FEWEST_TELLING = 16


class EagerExecutor(Executor):
    _on_host: bool | None = None
    """Whether a user's kernel leaves the accelerator idle. None until a case has shown it."""

    @property
    def _backend(self) -> DirectBackend:
        backend = self._target.backend
        assert isinstance(backend, DirectBackend)
        return backend

    def run(self, case: Case, results: Sequence[ResultSpec]) -> KernelRun:
        wanted = wanted_gradients(case, results)
        run = self._run(case, results, wanted)
        changed = [i for i in wanted if case.problem.spec.tensors[i].overwritten]
        if changed and _is_outside_autograd(run):
            # Autograd forbids writing to a leaf, so hand over results of a step.
            run = self._run(case, results, wanted, copied=changed)
        if wanted and _is_outside_autograd(run):
            cause, run = run.error, self._run(case, results, ())
            if cause and isinstance(run.forward, Ran):
                run.backward = self._stopped(case, NoGradient(describe_error(cause)), True)
        if self._on_host is None and isinstance(run.forward, Ran):
            self._on_host = self._computes_on_host(case)
        if self._on_host and isinstance(run.forward, Ran):
            reason = "the kernel computes on the host and copies its result back"
            return KernelRun(FellBack(reason, lacks_kernel=True, always=True))
        return run

    def _computes_on_host(self, case: Case) -> bool | None:
        """One more call, since watching a kernel may change what PyTorch runs for it."""
        if self._own or self._device == "cpu":
            return False
        if not _FEWEST_TELLING <= case.problem.elements <= LARGE:
            return None
        with suppress(Exception):
            inputs = [each.tensor for each in self._inputs(case, case.problem, ())]
            function = self._function(case, case.problem)
            return self._backend.computes_on_host(lambda: contained(lambda: function(*inputs)))
        return False

    def _run(
        self,
        case: Case,
        results: Sequence[ResultSpec],
        wanted: Sequence[int],
        copied: Sequence[int] = (),
    ) -> KernelRun:
        other = case.other or case.problem
        try:
            inputs = self._inputs_after_earlier_calls(case, results, wanted)
            for result in () if case.repeats(UPSTREAM) > 1 else results:
                self._backend.dirty(result.size, self._device)
            outputs = self._forward(case, case.problem, inputs, copied)
            forward = self._read(case, outputs)
            run = KernelRun(forward, writes=writes_to(case, enumerate(inputs), False))
            if case.scenario is Scenario.INTERLEAVED:
                self._aside(case, other, None, wanted, results)
                run.forward = forward = self._read(case, outputs)
        except Exception as error:
            return KernelRun(self._stopped(case, error, False))
        if not (wanted and are_as_specified(forward, results)):
            return run
        before = _bits(forward)
        try:
            operands = upstream_operands(case, results).items()
            upstream = {i: GuardedTensor(self._backend, self._device, each) for i, each in operands}
            try:
                gradients = contained(
                    lambda: self._backward(case, outputs, inputs, upstream, wanted)
                )
            finally:
                buffers = [*enumerate(inputs), *((UPSTREAM, each) for each in upstream.values())]
                run.writes += writes_to(case, buffers, True)
            if case.scenario is Scenario.INTERLEAVED:
                self._aside(case, other, None, wanted, results)
            by_input = dict(zip(wanted, gradients, strict=True))
            run.backward = self._read(case, by_input)
            if not case.scenario and _bits(self._read(case, outputs)) != before:
                run.writes.append(Write(True, RESULT, False))
        except Exception as error:
            run.backward = self._stopped(case, error, True)
        return run

    def _inputs_after_earlier_calls(
        self, case: Case, results: Sequence[ResultSpec], wanted: Sequence[int]
    ) -> list[GuardedTensor]:
        other = case.other or case.problem
        refilled = case.scenario is Scenario.REFILLED
        inputs = self._inputs(case, other if refilled else case.problem, wanted)
        if refilled:
            self._aside(case, other, inputs, wanted, results)
            for mine, fresh in zip(inputs, self._inputs(case, case.problem, ()), strict=True):
                mine.take_values_of(fresh)
        elif case.scenario is Scenario.AFTER_OTHER_DTYPE:
            self._aside(case, other, None, wanted, results)
        return inputs

    def _inputs(self, case: Case, problem: Problem, wanted: Sequence[int]) -> list[GuardedTensor]:
        backend = self._backend
        inputs = [GuardedTensor(backend, self._device, o) for o in input_operands(case, problem)]
        for position in wanted:
            inputs[position].tensor = backend.track(inputs[position].tensor)
        return inputs

    def _forward(
        self,
        case: Case,
        problem: Problem,
        inputs: Sequence[GuardedTensor],
        copied: Sequence[int] = (),
    ) -> dict[int, Tensor]:
        tensors = [each.tensor * 1 if i in copied else each.tensor for i, each in enumerate(inputs)]
        function = self._function(case, problem)
        outputs = self._backend.watch(
            lambda: contained(lambda: function(*tensors)), tensors, self._own, self.ran
        )
        return dict(enumerate(outputs))

    def _backward(
        self,
        case: Case,
        outputs: Mapping[int, Tensor],
        inputs: Sequence[GuardedTensor],
        upstream: Mapping[int, GuardedTensor],
        wanted: Sequence[int],
    ) -> Sequence[Tensor | None]:
        roots, leaves = [outputs[i] for i in upstream], [inputs[i].tensor for i in wanted]
        given, backward = [each.tensor for each in upstream.values()], self._backend.backward
        if case.scenario is not Scenario.SECOND_BACKWARD:
            return backward(roots, given, leaves)
        try:
            first = backward(roots, [each * 2 for each in given], leaves, keep=True)
        except Exception:
            # A compiled gradient that reuses its saved tensors' memory refuses to keep them.
            return backward(roots, given, leaves)
        try:
            return backward(roots, given, leaves)
        except Exception:
            # Refusing aloud is fine: the fault to find is a wrong answer. Halving is exact.
            return [None if each is None else each / 2 for each in first]

    def _aside(
        self,
        case: Case,
        problem: Problem,
        inputs: Sequence[GuardedTensor] | None,
        wanted: Sequence[int],
        results: Sequence[ResultSpec],
    ) -> None:
        """Make one of a scenario's other calls. Other cases judge its result and its errors."""
        with suppress(Exception):
            inputs = inputs or self._inputs(case, problem, wanted)
            outputs = self._forward(case, problem, inputs)
            if wanted:
                roots = [outputs[i] for i, each in enumerate(results) if each.upstream is not None]
                given = [root.detach() * 0 + 3 for root in roots]
                self._backend.backward(roots, given, [inputs[i].tensor for i in wanted])


def _is_outside_autograd(run: KernelRun) -> bool:
    return isinstance(run.forward, Raised) and run.forward.cause is Cause.OUTSIDE_AUTOGRAD


def _bits(ran: Ran) -> list[int]:
    return [checksum(tensor) for tensor in ran.tensors.values() if tensor]
