"""Putting a case to a kernel through a tracer or a compiler, which makes both passes at once."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from opvet.backends.base import DirectBackend
from opvet.backends.modes import Job, Mode, Tensor
from opvet.checking.cases.case import UPSTREAM, Case
from opvet.checking.compare.findings import describe_error
from opvet.checking.context import CellContext
from opvet.checking.execute.buffers import (
    GuardedTensor,
    Operand,
    ResultSpec,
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
from opvet.checking.execute.outcome import FellBack, KernelRun, Ran, Refused


class ModeExecutor(Executor):
    def __init__(self, context: CellContext, mode: Mode) -> None:
        super().__init__(context)
        self._mode = mode

    def prepare(self, cases: Iterable[tuple[Case, Sequence[ResultSpec]]]) -> None:
        self._mode.prepare(lambda: self._distinct_jobs(cases))

    def trace_ahead(self, cases: Iterable[tuple[Case, Sequence[ResultSpec]]]) -> None:
        self._mode.trace_ahead(self._distinct_jobs(cases))

    def _distinct_jobs(self, cases: Iterable[tuple[Case, Sequence[ResultSpec]]]) -> list[Job]:
        jobs = (self._job(*pair)[0] for pair in cases)
        return list({job.signature: job for job in jobs}.values())

    def isolate(self, case: Case, results: Sequence[ResultSpec]) -> bool:
        return self._mode.isolate(self._job(case, results)[0])

    def model(self, case: Case, results: Sequence[ResultSpec]) -> bytes | None:
        if type(self._mode).model is Mode.model:
            # Making the job would upload its tensors, perhaps to a device that has broken.
            return None
        return self._mode.model(self._job(case, results)[0])

    def run(self, case: Case, results: Sequence[ResultSpec]) -> KernelRun:
        only_for_gradients = case.variant in self._mode.backward_only
        try:
            run = self._run(case, results, backward=True)
        except Exception as error:
            backward = self._stopped(case, error, True)
            if only_for_gradients and isinstance(backward, Refused):
                backward = FellBack(f"there is no {case.variant} ({describe_error(error)})")
            if only_for_gradients and isinstance(backward, FellBack):
                return KernelRun(backward)
            if not wanted_gradients(case, results):
                return KernelRun(self._stopped(case, error, False))
        else:
            useless = only_for_gradients and run.backward is None
            return KernelRun(FellBack("the case has no gradient")) if useless else run
        # If the forward pass works alone, the trouble lies in the backward one.
        try:
            run = self._run(case, results, backward=False)
        except Exception as error:
            return KernelRun(self._stopped(case, error, False))
        if isinstance(run.forward, Ran) and are_as_specified(run.forward, results):
            run.backward = backward
        return run

    def _run(self, case: Case, results: Sequence[ResultSpec], backward: bool) -> KernelRun:
        job, buffers = self._job(case, results, backward)
        done = contained(lambda: self._mode.run(job))
        run = KernelRun(self._read(case, dict(enumerate(done.outputs))))
        if done.plain:
            run.plain = self._read(case, dict(enumerate(done.plain)))
        if job.wanted and done.gradients is not None:
            gradients = dict(zip(job.wanted, done.gradients, strict=True))
            run.backward = self._read(case, gradients)
        self.ran.update(done.ran)
        run.writes = writes_to(case, buffers, backward=False)
        return run

    def _job(
        self, case: Case, results: Sequence[ResultSpec], backward: bool = True
    ) -> tuple[Job, list[tuple[int, GuardedTensor]]]:
        """Give the job, and the buffers that can be watched for writes."""
        problem, backend = case.problem, self._target.backend
        wanted = wanted_gradients(case, results) if backward else ()
        buffers = []

        def tensor(position: int, operand: Operand) -> Tensor:
            if not isinstance(backend, DirectBackend):
                values, dtype, *_ = operand
                return backend.upload(dtype.encode(values), dtype, self._device)
            buffers.append((position, guarded := GuardedTensor(backend, self._device, operand)))
            return guarded.tensor

        operands = input_operands(case, problem)
        inputs = [tensor(position, operand) for position, operand in enumerate(operands)]
        gradients = upstream_operands(case, results) if wanted else {}
        upstream = {position: tensor(UPSTREAM, each) for position, each in gradients.items()}
        signature = (
            *((operand.values.shape, operand.dtype) for operand in operands),
            repr((problem.spec.attributes, case.config, case.layouts)),
            (wanted, tuple(upstream), case.variant, problem.order),
        )
        function, dtypes = self._function(case, problem), [each.dtypes for each in results]
        job = Job(function, inputs, wanted, upstream, case.variant, signature, self._own, dtypes)
        return replace(job, operator=self._target.name if self._own else None), buffers
