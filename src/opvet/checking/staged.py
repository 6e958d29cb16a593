"""Putting a case to a kernel through one of a backend's modes."""

from collections.abc import Iterable
from dataclasses import replace

from opvet.backends.base import Backend, DirectBackend, NoGradient
from opvet.backends.modes import Done, Job, Mode, NotRun, Tensor
from opvet.checking.cases import UPSTREAM, Case
from opvet.checking.expectation import Expectation
from opvet.checking.layouts import PLAIN
from opvet.checking.observation import Kernel, Observation, Placed, Runner, junk_for, read
from opvet.dtypes import Array, DType


class StagedRunner(Runner):
    def __init__(
        self, backend: Backend, device: str, kernel: Kernel, mode: Mode, own: bool
    ) -> None:
        super().__init__(backend, device, kernel, own)
        self.mode = mode

    def prepare(self, cases: Iterable[tuple[Case, Expectation]]) -> None:
        def distinct() -> list[Job]:
            return list(
                {job.signature: job for job in (self._job(*pair) for pair in cases)}.values()
            )

        self.mode.prepare(distinct)

    def isolate(self, case: Case, expectation: Expectation) -> bool:
        """Have the case compiled alone, as neighbours in a graph may change its code."""
        return self.mode.isolate(self._job(case, expectation))

    def observe(self, case: Case, expectation: Expectation) -> Observation:
        seen = Observation()
        try:
            done = self._run(self._job(case, expectation), seen)
            seen.outputs = [read(self.backend, output) for output in done.outputs]
            seen.plain = [read(self.backend, output) for output in done.plain or ()]
            if done.gradients is not None:
                parts = (
                    None if each is None else read(self.backend, each) for each in done.gradients
                )
                seen.gradients = dict(zip(case.wanted, parts, strict=True))
            self.ran.update(done.ran)
        except NotRun as reason:
            seen.not_run = str(reason)
        except Exception as error:
            seen.error = error
        return seen

    def _run(self, job: Job, seen: Observation) -> Done:
        try:
            return self.mode.run(job)
        except Exception as error:
            if not job.wanted:
                raise
            # If the forward pass works alone, the trouble lies in the backward one.
            seen.backward_error = NoGradient(str(error)) if isinstance(error, NotRun) else error
            return self.mode.run(replace(job, wanted=(), upstream={}, signature=(job.signature,)))

    def _job(self, case: Case, expectation: Expectation) -> Job:
        problem = case.problem
        wanted = case.wanted if expectation.differentiable else ()

        def tensor(values: Array, dtype: DType, position: int, index: bool = False) -> Tensor:
            backend, layout = self.backend, case.layout(position)
            if layout == PLAIN or not isinstance(backend, DirectBackend):
                return backend.upload(dtype.encode(values), dtype, self.device)
            return Placed(
                backend, self.device, values, dtype, layout, junk_for(problem, dtype, index)
            ).tensor

        parts = enumerate(zip(problem.inputs, problem.dtypes, problem.form.slots, strict=True))
        inputs = [tensor(values, dtype, i, bool(slot.dtype)) for i, (values, dtype, slot) in parts]
        gradients = zip(expectation.upstream, expectation.dtypes, strict=True) if wanted else ()
        upstream = {
            position: tensor(values, dtypes[0], UPSTREAM)
            for position, (values, dtypes) in enumerate(gradients)
            if values is not None
        }
        signature = (
            *(
                (values.shape, dtype)
                for values, dtype in zip(problem.inputs, problem.dtypes, strict=True)
            ),
            repr((problem.form.attributes, case.config, case.layouts)),
            (wanted, tuple(upstream), case.variant),
        )

        def function(*tensors: Tensor) -> list[Tensor]:
            return self.outputs(case, problem, tensors)

        results = expectation.dtypes
        return Job(function, inputs, wanted, upstream, case.variant, signature, self.own, results)
