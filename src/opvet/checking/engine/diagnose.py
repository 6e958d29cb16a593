"""Finding out why a case fails, and the smallest case that fails in the same way."""

from contextlib import suppress
from dataclasses import replace

from opvet.checking.cases.case import Case, Role, Scenario, drawn_again
from opvet.checking.compare.findings import SELF_EXPLANATORY, UNSHRINKABLE, Finding, Kind
from opvet.checking.engine.runner import CaseRunner, OutsideReference
from opvet.checking.engine.shrink import shrink

_CAUSES = {Kind.LAYOUT, Kind.STALE_STATE, Kind.STRAY_READ}
_BLAMED = {None: Kind.LAYOUT, Scenario.POISONED: Kind.STRAY_READ}
_TRIES_IF_COMPILED = 3


class Diagnosis:
    """Runs variations of failing cases. None of those runs counts as evidence."""

    def __init__(self, runner: CaseRunner) -> None:
        self._runner, self._context = runner, runner.context
        self._plain: tuple[Case, list[Finding]] | None = None
        """The latest case with no layout and no scenario, and what it showed."""

    def causes(self, case: Case, findings: list[Finding]) -> list[tuple[Case, Finding]]:
        """Blame the layout or the other calls where the case passes without them."""
        if case.abridged or not (case.layouts or case.scenario):
            self._plain = case, findings
            return [(case, finding) for finding in findings]
        explained = [(case, each) for each in findings if each.kind in SELF_EXPLANATORY]
        if not (unexplained := [each for each in findings if each.kind not in SELF_EXPLANATORY]):
            return explained
        plain = Case(case.problem, only=case.only, config=case.config, variant=case.variant)
        if not (self._plain and _same_call(self._plain[0], plain)):
            self._plain = plain, self._runner.run(plain)[1]
        plainly = self._plain[1]
        explained += [(plain, each) for each in plainly if each.kind not in SELF_EXPLANATORY]
        for finding in unexplained:
            if not any(other.backward <= finding.backward for other in plainly):
                cause = _BLAMED.get(case.scenario, Kind.STALE_STATE)
                return [*explained, (case, replace(finding, kind=cause))]
        return explained

    def shows_on_ordinary_values(self, case: Case, finding: Finding) -> bool:
        """Hard shapes mostly come with hard values, so try the shape alone."""
        problem, usual = case.problem, self._context.case_set.plans[0]
        if not replace(case, problem=replace(problem, role=Role.ORDINARY)).is_ordinary:
            return False
        if self._runner.is_large(case):
            return False
        if self._context.target.operator.repair and not self._context.dtype.inexact:
            return False
        case = replace(case, problem=drawn_again(problem, problem.spec, usual, Role.ORDINARY))
        with suppress(OutsideReference):
            return any(each.name == finding.name for each in self._runner.run(case)[1])
        return False

    def smallest(self, case: Case, finding: Finding) -> tuple[Case, Finding]:
        context = self._context
        if finding.kind in UNSHRINKABLE or case.abridged or context.target.operator.chance:
            return case, finding
        if self._runner.is_large(case):
            # Its finding says where it lies, and the smaller cases have had their turn.
            return case, finding

        def retry(candidate: Case) -> Finding | None:
            try:
                _, found = self._runner.run(candidate, shrinking=True)
            except OutsideReference:
                return None
            for other in found:
                symptom = finding.kind in _CAUSES and other.kind not in SELF_EXPLANATORY
                same = symptom or other.kind is finding.kind
                if other.kind is Kind.EXCEPTION:
                    same = same and other.error_type is finding.error_type
                if same and other.backward == finding.backward and other.clarity >= finding.clarity:
                    return replace(other, kind=finding.kind)
            return None

        tries = _TRIES_IF_COMPILED if context.compiles else None
        smaller, found = shrink(case, finding, retry, context.restriction.resized, tries)
        if smaller is case and not self._runner.run(case)[1]:
            cause = "the same call passed when repeated, so look for a race or stale memory"
            return case, replace(finding, kind=Kind.UNSTABLE, summary=f"{finding.summary}; {cause}")
        return smaller, found


def _same_call(first: Case, second: Case) -> bool:
    return vars(first) | {"measured": second.measured} == vars(second)
