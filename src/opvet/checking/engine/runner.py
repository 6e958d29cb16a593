"""One case through the pipeline: the reference's answer, the kernel's run, and their comparison."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from weakref import WeakSet

from opvet.backends.errors import Cause, NoGradient
from opvet.checking.cases.case import LARGE, RESULT, UPSTREAM, Case, NoCase, Problem
from opvet.checking.compare.answer import Answer, findings_of, sliced_if_large
from opvet.checking.compare.expected import Expected, ExpectedCache
from opvet.checking.compare.findings import Finding, describe_call, exception_finding
from opvet.checking.compare.judge import Judge
from opvet.checking.compare.large.sliced import Sliced
from opvet.checking.context import CellContext
from opvet.checking.declare.arguments import Arrangement
from opvet.checking.engine.cached import EarlierResults
from opvet.checking.engine.large import note_failures
from opvet.checking.engine.likely_cause import Failures
from opvet.checking.execute.buffers import ResultSpec
from opvet.checking.execute.eager import EagerExecutor
from opvet.checking.execute.modes import ModeExecutor
from opvet.checking.execute.outcome import WHOLE, FellBack, KernelRun
from opvet.checking.workers import heartbeat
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
        self._latest: dict[Problem, Answer] = {}
        self._sliced = WeakSet[Problem]()
        """The problems that were too large to judge whole."""
        self.confirmed: set[str] = set()
        """The kinds of finding that are known to show in a case that is compiled alone."""
        self._broke_in_batch = False
        self._earlier = EarlierResults()
        self.failures = Failures(context.rules, self.judge)

    def expect(self, case: Case) -> tuple[list[ResultSpec], dict[int, Expected]]:
        """What the executor needs to know of the results, and what the judge does."""
        answer = self._answer(case)
        if isinstance(answer, Sliced) or (case.abridged and case.abridged.like):
            return answer.results, {}
        return answer.results, {WHOLE: answer}

    def is_large(self, case: Case) -> bool:
        return case.problem.elements > LARGE or case.problem in self._sliced

    def _answer(self, case: Case) -> Answer:
        """Cases that share a problem follow each other, so only the latest answer is kept."""
        problem = (case.abridged and case.abridged.like) or case.problem
        if problem not in self._latest:
            self._latest = {}
            try:
                self._latest = {problem: self._work_out(problem, case.repeats(UPSTREAM))}
            except (CannotFollow, NoCase):
                raise
            except Exception as error:
                raise OutsideReference(error) from error
        return self._latest[problem]

    def _work_out(self, problem: Problem, repeats: int) -> Answer:
        target, rules = self.context.target, self.context.rules
        operator = target.operator
        name = operator.name if target.from_catalogue else None
        if sliced := sliced_if_large(rules, problem, name, repeats):
            self._sliced.add(problem)
            return sliced
        if self._cache:
            return self._cache.expect(operator, rules, problem)
        return Expected(rules, problem)

    def _with_results(self, cases: Iterable[Case]) -> Iterator[tuple[Case, list[ResultSpec]]]:
        for case in cases:
            with suppress(OutsideReference):
                yield case, self.expect(case)[0]

    def trace_ahead(self, cases: Iterable[Case]) -> None:
        assert isinstance(self.executor, ModeExecutor)
        self.executor.trace_ahead(self._with_results(cases))

    def prepare(self, cases: Iterable[Case]) -> None:
        self.executor.prepare(self._with_results(cases))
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
        sliced = answer if isinstance(answer := self._answer(case), Sliced) else None
        context = self.context
        run = self.executor.run(replace(case, sliced=True) if sliced else case, results)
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
        if unexplained and context.target.is_user_kernel and answers and not case.abridged:
            self._excuse_what_the_reference_raises(case, answers[WHOLE], run)
        judge = self.judge if counted else self.judge.aside(shrinking)
        findings = self._compare(judge, case, results, answers, run)
        for finding in findings:
            finding.order = case.problem.order
        if context.target.is_user_kernel and answers:
            self._earlier.compare(run, findings)
        if names := {finding.name for finding in findings}:
            # Each confirmation costs a compilation, so the search confirms each kind only once.
            if not (counted and names <= self.confirmed) and self.executor.isolate(case, results):
                return self.run(case)
            self.confirmed |= names
            if sliced:
                note_failures(self.failures, sliced, context.device)
            elif not (shrinking or self._is_random(answers)):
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
        context, backend = self.context, self.context.target.backend

        def again(seeded: bool) -> KernelRun | None:
            if not seeded:
                return self.executor.run(case, results)
            # A user's kernel may draw from a generator that the framework's seed does not reach.
            if context.target.is_user_kernel or not backend.seeds:
                return None
            with backend.checking(context.device, case.problem.seed):
                return self.executor.run(case, results)

        if case.abridged and case.abridged.like:
            return judge.findings(case, results, {}, run)
        findings = findings_of(judge, case, answer := self._answer(case), run, again)
        if run.plain and not (findings or self._is_random(answers)):
            findings = findings_of(judge.aside(), case, answer, KernelRun(run.plain))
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

    def _is_random(self, answers: Mapping[int, Expected]) -> bool:
        return bool(self.context.rules.chance) or any(each.is_random for each in answers.values())
