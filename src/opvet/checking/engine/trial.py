"""Running and judging single cases, and finding out why one fails."""

from dataclasses import dataclass, replace

import numpy as np

from opvet.checking.cases.planner import Case, Problem
from opvet.checking.compare import randomness
from opvet.checking.compare.expected import (
    ComparisonRules,
    Expected,
    ExpectedCache,
    before_the_mask,
)
from opvet.checking.compare.findings import Finding, Kind, describe_call, exception_finding
from opvet.checking.compare.judge import Judge
from opvet.checking.engine.shrink import Fit, shrink
from opvet.checking.execute.eager import EagerExecutor
from opvet.checking.execute.modes import ModeExecutor
from opvet.checking.execute.observation import Executor, KernelRun, is_refusal
from opvet.checking.workers import heartbeat
from opvet.ops import Operator
from opvet.oracle import CannotFollow

# These say what is wrong whatever brought it about.
_SELF_EXPLANATORY = {Kind.MUTATION, Kind.STRAY_WRITE, Kind.RANDOMNESS, Kind.ROUNDING, Kind.MISSING}
_TRIES_IF_COMPILED = 3
_CAUSES = {Kind.LAYOUT, Kind.STALE_STATE}


class OutsideReference(Exception):
    """The reference itself raises on this problem, so there is nothing to compare with."""

    def __init__(self, cause: Exception) -> None:
        self.cause = cause


class Poisoned(Exception):
    """The device stopped working during a case."""

    def __init__(self, case: Case, finding: Finding) -> None:
        self.case, self.finding = case, finding


@dataclass
class Outcome:
    findings: list[Finding]
    observation: KernelRun


class CaseRunner:
    def __init__(
        self,
        operator: Operator,
        rules: ComparisonRules,
        runner: Executor,
        judge: Judge,
        cache: ExpectedCache | None = None,
    ) -> None:
        self._operator, self._rules, self._runner = operator, rules, runner
        self.judge, self._cache = judge, cache
        self._last: tuple[Problem, Expected] | None = None
        self._plain: tuple[Case, list[Finding]] | None = None
        self._confirmed: set[str] = set()

    def expect(self, problem: Problem) -> Expected:
        if self._last is None or self._last[0] is not problem:
            try:
                self._last = problem, self._work_out(problem)
            except CannotFollow:
                raise
            except Exception as error:
                raise OutsideReference(error) from error
        return self._last[1]

    def _work_out(self, problem: Problem) -> Expected:
        if self._operator.chance:
            return before_the_mask(self._rules, problem)
        if self._cache:
            return self._cache.expect(self._operator, self._rules, problem)
        return Expected(self._rules, problem)

    def run(self, case: Case, counted: bool = False, shrinking: bool = False) -> Outcome:
        """Only `counted` runs add to the cell's evidence; the others explain a failure."""
        if heartbeat.watched:
            scenario = f"; {case.scenario}" if case.scenario else ""
            heartbeat.note_case(describe_call(case, self.judge.names) + scenario, counted)
        expected = self.expect(case.problem)
        seen = self._runner.observe(case, expected)
        if seen.not_run:
            return Outcome([], seen)
        if (seen.error or seen.backward_error) and not self._runner.own:
            self._excuse_what_the_reference_raises(case, expected, seen)
        judge = self.judge if counted else self.judge.aside(shrinking)
        findings = []
        if self._operator.chance and len(seen.outputs) == 1:
            keep = seen.outputs[0].values != 0
            if keep.shape == case.problem.inputs[0].shape:
                findings = self._mask_findings(case, keep)
                expected = Expected(self._rules, case.problem, keep=keep)
        findings += judge.findings(case, expected, seen)
        if seen.plain and not (findings or self._operator.chance):
            findings = judge.aside().findings(case, expected, KernelRun(seen.plain))
            for finding in findings:
                finding.summary += "; only when no gradient is asked for"
        if seen.backward_error and not self._runner.has_no_gradient(seen.backward_error):
            findings.append(exception_finding(seen.backward_error, backward=True))
        error = seen.error or seen.backward_error
        if error and not self._runner.backend.healthy(self._runner.device):
            finding = exception_finding(error, backward=not seen.error)
            finding.summary += "; the device no longer works"
            raise Poisoned(case, finding)
        runner, names = self._runner, {finding.name for finding in findings}
        if names and isinstance(runner, ModeExecutor):
            # Each confirmation costs a compilation, so the search confirms each kind only once.
            if not (counted and names <= self._confirmed) and runner.isolate(case, expected):
                return self.run(case)
            self._confirmed |= names
        if not (case.layouts or case.scenario or shrinking):
            self._plain = case, findings
        return Outcome(findings, seen)

    def _excuse_what_the_reference_raises(
        self, case: Case, expected: Expected, seen: KernelRun
    ) -> None:
        """It may `view` a strided input, trip an assertion, or overwrite what autograd saved."""
        function, backend = expected.reference.in_torch, self._runner.backend
        if not (function and backend.name == "torch" and backend.healthy(self._runner.device)):
            return
        runner = EagerExecutor(
            backend, self._runner.device, lambda given, _: function(*given), False
        )
        theirs = runner.observe(case, expected)
        if seen.error and str(seen.error) == str(theirs.error) and not is_refusal(seen.error):
            raise OutsideReference(seen.error)
        if (
            (error := seen.backward_error)
            and str(error)
            and str(error) == str(theirs.backward_error)
        ):
            seen.backward_error, self.judge.backward.reference_error = None, error

    def _mask_findings(self, case: Case, keep: np.ndarray) -> list[Finding]:
        assert self._operator.chance
        odds = self._operator.chance(**case.problem.form.attributes)
        again = self._runner.observe(
            Case(case.problem, config=case.config, variant=case.variant), self.expect(case.problem)
        )
        findings = randomness.mask_findings(keep, odds, self._rules.dtype)
        for output in again.outputs[:1]:
            findings += randomness.repeat_findings(keep, output.values != 0, odds)
        # A user's kernel may draw from a generator that the framework's seed does not reach.
        if case.measured and self._runner.own and self._runner.backend.seeds:
            findings += randomness.seed_findings(self._seeded_mask(case), self._seeded_mask(case))
        return findings

    def _seeded_mask(self, case: Case) -> list[np.ndarray]:
        with self._runner.backend.checking(self._runner.device, case.problem.seed):
            seen = self._runner.observe(case, self.expect(case.problem))
        return [output.values != 0 for output in seen.outputs]

    def diagnose(self, case: Case, findings: list[Finding]) -> list[tuple[Case, Finding]]:
        """Blame the layout or the other calls where the case passes without them."""
        clear = [(case, finding) for finding in findings if finding.kind in _SELF_EXPLANATORY]
        open_ = [finding for finding in findings if finding.kind not in _SELF_EXPLANATORY]
        if not open_ or not (case.layouts or case.scenario):
            return clear + [(case, finding) for finding in open_]
        plain = Case(case.problem, only=case.only, config=case.config, variant=case.variant)
        plainly = self._plainly(plain)
        remaining = [f for f in plainly if f.kind not in _SELF_EXPLANATORY]
        explained = clear + [(plain, finding) for finding in remaining]
        for finding in open_:
            if not any(other.backward <= finding.backward for other in plainly):
                cause = Kind.STALE_STATE if case.scenario else Kind.LAYOUT
                return [*explained, (case, replace(finding, kind=cause))]
        return explained

    def _plainly(self, case: Case) -> list[Finding]:
        last, findings = self._plain or (None, [])
        if last and _same_call(last, case):
            return findings
        return self.run(case).findings

    def minimise(self, case: Case, finding: Finding, fit: Fit) -> tuple[Case, Finding]:
        if finding.kind in (Kind.RANDOMNESS, Kind.ROUNDING, Kind.MISSING) or self._operator.chance:
            return case, finding

        def retry(candidate: Case) -> Finding | None:
            try:
                found = self.run(candidate, shrinking=True).findings
            except OutsideReference:
                return None
            for other in found:
                symptom = finding.kind in _CAUSES and other.kind not in _SELF_EXPLANATORY
                same = symptom or other.kind is finding.kind
                if other.kind is Kind.EXCEPTION:
                    same = same and other.summary[:12] == finding.summary[:12]
                if same and other.backward == finding.backward and other.clarity >= finding.clarity:
                    return replace(other, kind=finding.kind)
            return None

        costly = isinstance(self._runner, ModeExecutor) and self._runner.mode.edges is not None
        smaller, found = shrink(case, finding, retry, fit, _TRIES_IF_COMPILED if costly else None)
        if smaller is case and not self.run(case).findings:
            cause = "the same call passed when repeated, so look for a race or stale memory"
            return case, replace(finding, kind=Kind.UNSTABLE, summary=f"{finding.summary}; {cause}")
        return smaller, found


def _same_call(first: Case, second: Case) -> bool:
    return vars(first) | {"measured": second.measured} == vars(second)
