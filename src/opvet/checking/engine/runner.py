"""One case through the pipeline: the reference's answer, the kernel's run, and their comparison."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from opvet.backends.errors import Cause, NoGradient
from opvet.checking.cases.case import RESULT, UPSTREAM, Case, Problem
from opvet.checking.compare import randomness
from opvet.checking.compare.expected import Expected, ExpectedCache
from opvet.checking.compare.findings import Finding, describe_call, exception_finding
from opvet.checking.compare.judge import Judge
from opvet.checking.context import CellContext
from opvet.checking.declare.arguments import Arrangement
from opvet.checking.engine.likely_cause import Failures
from opvet.checking.execute.buffers import ResultSpec
from opvet.checking.execute.eager import EagerExecutor
from opvet.checking.execute.modes import ModeExecutor
from opvet.checking.execute.outcome import WHOLE, FellBack, KernelRun, Ran
from opvet.checking.workers import heartbeat
from opvet.dtypes import Array
from opvet.oracle import CannotFollow


class OutsideReference(Exception):
    """The reference itself raises on this problem, so there is nothing to compare with."""

    def __init__(self, cause: Exception) -> None:
        self.cause = cause


class DeviceBroken(Exception):
    """The device stopped working during a case."""

    def __init__(self, case: Case, finding: Finding) -> None:
        self.case, self.finding = case, finding


class CaseRunner:
    """Owns a cell's executor and judge. Every case from every source goes through `run`."""

    def __init__(self, context: CellContext, cache: ExpectedCache | None) -> None:
        self.context, target, mode = context, context.target, context.mode
        self.executor = ModeExecutor(context, mode) if mode else EagerExecutor(context)
        own = not target.is_user_kernel
        self.judge = Judge(target.input_names, context.device, own, measures=True)
        # A mode may see all cases before it runs any, so their answers must be kept.
        self._cache = cache or (ExpectedCache() if mode and not target.options.seconds else None)
        self._latest: dict[Problem, Expected] = {}
        self._confirmed: set[str] = set()
        self._broke_in_batch = False
        self.failures = Failures(context.rules, self.judge)

    def expect(self, case: Case) -> tuple[list[ResultSpec], dict[int, Expected]]:
        """What the executor needs to know of the results, and what the judge does."""
        if not (large := case.abridged):
            (expected,) = self._answers([case.problem])
            return expected.results, {WHOLE: expected}
        like, *answers = self._answers([large.like, *(each.problem for each in large.excerpts)])
        upstream = case.problem.given_upstream or [each.upstream for each in like.results]
        shapes = large.shapes or [each.shape for each in like.results]
        return list(map(ResultSpec, shapes, like.dtypes, upstream)), dict(enumerate(answers))

    def _answers(self, problems: Sequence[Problem]) -> list[Expected]:
        """Cases that share a problem follow each other, so only the latest answers are kept."""
        self._latest = {each: self._latest[each] for each in problems if each in self._latest}
        for problem in problems:
            try:
                self._latest[problem] = self._latest.get(problem) or self._work_out(problem)
            except CannotFollow:
                raise
            except Exception as error:
                raise OutsideReference(error) from error
        return [self._latest[problem] for problem in problems]

    def _work_out(self, problem: Problem) -> Expected:
        operator, rules = self.context.target.operator, self.context.rules
        if operator.chance:
            # Until the kernel has drawn its mask, the answer is right in shapes and types alone.
            return Expected(rules, problem, keep=np.True_)
        if self._cache:
            return self._cache.expect(operator, rules, problem)
        return Expected(rules, problem)

    def prepare(self, cases: Iterable[Case]) -> None:
        def with_results() -> Iterator[tuple[Case, list[ResultSpec]]]:
            for case in cases:
                with suppress(OutsideReference):
                    yield case, self.expect(case)[0]

        self.executor.prepare(with_results())
        context = self.context
        self._broke_in_batch = context.compiles and not context.target.backend.healthy(
            context.device
        )

    def run(
        self, case: Case, counted: bool = False, shrinking: bool = False
    ) -> tuple[KernelRun, list[Finding]]:
        """Only `counted` runs add to the cell's evidence; the others explain a failure."""
        if heartbeat.watched:
            scenario = f"; {case.scenario}" if case.scenario else ""
            heartbeat.note_case(describe_call(case, self.judge.names) + scenario, counted)
        results, answers = self.expect(case)
        run, context = self.executor.run(case, results), self.context
        if run.error and not context.target.backend.healthy(context.device):
            finding = exception_finding(run.error, backward=run.backward is not None)
            finding.summary += "; the device no longer works"
            if self._broke_in_batch:
                finding.summary += ", since this case or another that was compiled with it"
            raise DeviceBroken(case, finding)
        if isinstance(run.forward, FellBack):
            return run, []
        overwrites = context.target.options.overwrites
        allowed = [{"upstream": UPSTREAM, "result": RESULT}.get(name) for name in overwrites]
        run.writes = [each for each in run.writes if each.outside or each.position not in allowed]
        unexplained = run.error and not isinstance(run.error, NoGradient)
        if unexplained and context.target.is_user_kernel and not case.abridged:
            self._excuse_what_the_reference_raises(case, answers[WHOLE], run)
        judge = self.judge if counted else self.judge.aside(shrinking)
        findings = self._compare(judge, case, results, answers, run)
        if names := {finding.name for finding in findings}:
            # Each confirmation costs a compilation, so the search confirms each kind only once.
            if not (counted and names <= self._confirmed) and self.executor.isolate(case, results):
                return self.run(case)
            self._confirmed |= names
            if not (shrinking or context.target.operator.chance):
                self.failures.add(case, results, answers, run, findings)
        return run, findings

    def _compare(
        self,
        judge: Judge,
        case: Case,
        results: Sequence[ResultSpec],
        answers: Mapping[int, Expected],
        run: KernelRun,
    ) -> list[Finding]:
        chance = self.context.target.operator.chance
        if chance and (keep := _mask(run)) is not None and keep.shape == case.shape(0):
            drawn = {WHOLE: Expected(self.context.rules, case.problem, keep=keep)}
            findings = self._mask_findings(case, keep, chance(**case.problem.spec.attributes))
            return findings + judge.findings(case, results, drawn, run)
        findings = judge.findings(case, results, answers, run)
        if run.plain and not (findings or chance):
            findings = judge.aside().findings(case, results, answers, KernelRun(run.plain))
            for finding in findings:
                finding.summary += "; only when no gradient is asked for"
        return findings

    def _excuse_what_the_reference_raises(
        self, case: Case, expected: Expected, run: KernelRun
    ) -> None:
        """It may `view` a strided input, trip an assertion, or overwrite what autograd saved."""
        function, target = expected.reference.in_torch, self.context.target
        if not (function and target.backend.name == "torch"):
            return
        reference = replace(
            target, kernel=lambda *tensors, **_: function(*tensors), arrangement=Arrangement()
        )
        theirs = EagerExecutor(replace(self.context, target=reference)).run(case, expected.results)
        error, backward = run.error, run.backward is not None
        if not error or repr(error) != repr(theirs.error):
            return
        if backward and str(error):
            run.backward, self.judge.backward.reference_error = None, error
        elif not backward and target.backend.classify(error, own=True) is not Cause.REFUSAL:
            raise OutsideReference(error)

    def _mask_findings(self, case: Case, keep: Array, odds: float) -> list[Finding]:
        context, results = self.context, self.expect(case)[0]
        backend, plain = (
            context.target.backend,
            Case(case.problem, config=case.config, variant=case.variant),
        )

        def seeded() -> Array | None:
            with backend.checking(context.device, case.problem.seed):
                return _mask(self.executor.run(case, results))

        findings = randomness.mask_findings(keep, odds, context.dtype)
        findings += randomness.repeat_findings(keep, _mask(self.executor.run(plain, results)), odds)
        # A user's kernel may draw from a generator that the framework's seed does not reach.
        if case.measured and backend.seeds and not context.target.is_user_kernel:
            findings += randomness.seed_findings(seeded(), seeded())
        return findings


def _mask(run: KernelRun) -> Array | None:
    """Which elements a random kernel kept."""
    tensors = list(run.forward.tensors.values()) if isinstance(run.forward, Ran) else []
    values = tensors[0].pieces.get(WHOLE) if len(tensors) == 1 and tensors[0] else None
    return None if values is None else np.asarray(values != 0)
