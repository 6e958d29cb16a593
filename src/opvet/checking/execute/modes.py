"""Putting a case to a kernel through one of a backend's modes."""

from collections.abc import Callable, Iterable

from opvet.backends.base import DirectBackend
from opvet.backends.modes import Done, Job, Mode, NotRun, Tensor
from opvet.checking.cases.planner import UPSTREAM, Case
from opvet.checking.compare.expected import Expected
from opvet.checking.compare.findings import describe_error
from opvet.checking.declare.references import interleave
from opvet.checking.declare.target import Target
from opvet.checking.execute.eager import can_go_back
from opvet.checking.execute.observation import (
    Executor,
    GuardedTensor,
    KernelRun,
    Operand,
    input_operands,
    read,
    upstream_operands,
)
from opvet.oracle import as_outputs

_TENSOR = object()


class ModeExecutor(Executor):
    def __init__(self, target: Target, device: str, mode: Mode) -> None:
        super().__init__(target.backend, device, target.call_kernel, not target.label)
        self._target, self.mode = target, mode

    def prepare(self, cases: Iterable[tuple[Case, Expected]]) -> None:
        def distinct() -> list[Job]:
            jobs = (self._job(*pair)[0] for pair in cases)
            return list({job.signature: job for job in jobs}.values())

        self.mode.prepare(distinct)

    def isolate(self, case: Case, expected: Expected) -> bool:
        """Have the case compiled alone, as neighbours in a graph may change its code."""
        return self.mode.isolate(self._job(case, expected)[0])

    def model(self, case: Case, expected: Expected) -> bytes | None:
        return self.mode.model(self._job(case, expected)[0])

    def remarks(self) -> list[str]:
        return self.mode.remarks(self.ran)

    def observe(self, case: Case, expected: Expected) -> KernelRun:
        seen = self._observe(case, expected, backward=True)
        if case.variant in self.mode.backward_only and seen.gradients is None:
            if not seen.error:
                return KernelRun(not_run=seen.not_run or "the case has no gradient")
            if self.has_no_gradient(seen.error):
                cause = describe_error(seen.error)
                return KernelRun(not_run=f"there is no {case.variant} ({cause})")
        if not (seen.error or seen.not_run) or not (case.wanted and expected.differentiable):
            return seen
        # If the forward pass works alone, the trouble lies in the backward one.
        forward = self._observe(case, expected, backward=False)
        if can_go_back(forward.outputs, expected):
            forward.backward_error, forward.backward_not_run = seen.error, seen.not_run
        return forward

    def _observe(self, case: Case, expected: Expected, backward: bool) -> KernelRun:
        try:
            job, buffers = self._job(case, expected, backward)
            seen = self._read(job, done := self.mode.run(job))
        except NotRun as reason:
            return KernelRun(not_run=str(reason))
        except Exception as error:
            return KernelRun(error=error)
        self.ran.update(done.ran)
        for position, placed in buffers:
            own, around = placed.changes()
            # One call makes both passes, so only the upstream gradient shows which one wrote.
            upstream = position == UPSTREAM
            if own and (upstream or not case.problem.form.slots[position].written):
                seen.writes.append((upstream, position, False))
            if around:
                seen.writes.append((upstream, position, True))
        return seen

    def _read(self, job: Job, done: Done) -> KernelRun:
        seen = KernelRun([read(self.backend, output) for output in done.outputs])
        seen.plain = [read(self.backend, output) for output in done.plain or ()]
        if job.wanted and done.gradients is not None:
            parts = (None if each is None else read(self.backend, each) for each in done.gradients)
            seen.gradients = dict(zip(job.wanted, parts, strict=True))
        return seen

    def _job(
        self, case: Case, expected: Expected, backward: bool = True
    ) -> tuple[Job, list[tuple[int, GuardedTensor]]]:
        """Give the job, and the buffers that can be watched for writes."""
        problem, backend = case.problem, self.backend
        wanted = case.wanted if backward and expected.differentiable else ()
        buffers = []

        def tensor(position: int, operand: Operand) -> Tensor:
            if not isinstance(backend, DirectBackend):
                values, dtype, *_ = operand
                return backend.upload(dtype.encode(values), dtype, self.device)
            buffers.append((position, placed := GuardedTensor(backend, self.device, operand)))
            return placed.tensor

        operands = input_operands(case, problem)
        inputs = [tensor(position, operand) for position, operand in enumerate(operands)]
        gradients = upstream_operands(case, expected) if wanted else {}
        upstream = {position: tensor(UPSTREAM, each) for position, each in gradients.items()}
        signature = (
            *((operand.values.shape, operand.dtype) for operand in operands),
            repr((problem.form.attributes, case.config, case.layouts)),
            (wanted, tuple(upstream), case.variant),
        )
        function, results = self._function(case), expected.dtypes
        job = Job(function, inputs, wanted, upstream, case.variant, signature, self.own, results)
        return job, buffers

    def _function(self, case: Case) -> Callable[..., list[Tensor]]:
        """Arrange the call beforehand, so that a tracer of Python meets little but the kernel."""
        form, kernel = case.problem.form, self._target.kernel
        assert kernel
        positional, keywords = self._target.arguments(
            [_TENSOR] * len(form.slots), self.native({**form.attributes, **case.config})
        )
        constants = {i: each for i, each in enumerate(positional) if each is not _TENSOR}
        written = [position for position, slot in enumerate(form.slots) if slot.written]

        def function(*tensors: Tensor) -> list[Tensor]:
            returned = as_outputs(kernel(*interleave(tensors, constants), **keywords))
            filled = [tensors[position] for position in written]
            return [out for out in returned if not any(out is t for t in filled)] + filled

        return function
