"""The loop over a cell's cases, and what it gathers."""

import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from opvet.backends.errors import Cause, NoGradient
from opvet.checking.cases.case import Case, NoCase, Role
from opvet.checking.cases.sources import CaseSource, cases_from, second_order, sources_for
from opvet.checking.compare.findings import (
    Finding,
    Kind,
    describe_error,
    exception_finding,
    no_second_derivative,
)
from opvet.checking.compare.judge import Judge
from opvet.checking.engine.diagnose import Diagnosis
from opvet.checking.engine.hints import CaseFacts
from opvet.checking.engine.likely_cause import LikelyCause
from opvet.checking.engine.multiples import narrow_to_multiples
from opvet.checking.engine.runner import CaseRunner, DeviceBroken, OutsideReference
from opvet.checking.execute.outcome import WHOLE, FellBack, KernelRun, Outcome, Raised, Ran, Refused
from opvet.checking.workers import heartbeat

_LARGE = 20_000


@dataclass
class Group:
    """The failing cases that show one kind of finding, and the best example among them."""

    case: Case
    finding: Finding
    count: int = 0
    size: dict[str, float] = field(default_factory=dict)
    """The largest in any of the cases. The example is chosen for being small, not bad."""
    ordinary: bool = False
    """Whether it shows on ordinary values and layouts, and not only at extremes."""
    mapped: tuple[Case, Finding] | None = None
    """The case in which the pattern of wrong elements is best seen."""


@dataclass
class PassOutcomes:
    """How the forward or the backward passes ended, other than in a finding."""

    works: bool = False
    """Empty inputs do not count, as a kernel often returns before it looks at their dtype."""
    refusals: list[tuple[Case, Refused]] = field(default_factory=list)
    fallbacks: list[FellBack] = field(default_factory=list)

    def add(self, case: Case, outcome: Outcome | None) -> None:
        match outcome:
            case Ran():
                self.works |= not case.problem.empty
            case Refused():
                # One large case shows a refusal as well as all of them, which would fill memory.
                large = (each.problem.elements > _LARGE for each, _ in self.refusals)
                if case.problem.elements <= _LARGE or not any(large):
                    self.refusals.append((case, outcome))
            case FellBack():
                self.fallbacks.append(outcome)


@dataclass
class CellFindings:
    """All that a cell's cases have shown. Only `CellSearch` writes to it."""

    judge: Judge
    ran: Collection[str]
    """What the framework was seen to run."""
    seed: int
    """The last one tried."""
    left_out: set[str]
    runs: int = 0
    groups: dict[str, Group] = field(default_factory=dict)
    forward: PassOutcomes = field(default_factory=PassOutcomes)
    backward: PassOutcomes = field(default_factory=PassOutcomes)
    reference_error: Exception | None = None
    reference_errors: int = 0
    notes: dict[str, None] = field(default_factory=dict)
    stopped: str = ""
    """Why a cell that has failed skipped the rest of its cases."""
    repeats_earlier: bool = False
    """Whether that was because another dtype has shown the same."""
    unshrunk: bool = False
    """Whether a baseline accepts all its findings, which were thus left as large as they came."""
    unfinished: str = ""
    """What was asked for and could not be run."""
    device_broke: bool = False
    likely_cause: LikelyCause | None = None
    history: list[CaseFacts] = field(default_factory=list)
    """Of each case that a user's kernel was judged on."""

    @property
    def refusal(self) -> Refused | None:
        """Why the kernel does not take the dtype at all."""
        total = self.forward.refusals and not (self.forward.works or self.device_broke)
        return self.forward.refusals[0][1] if total else None


class CellSearch:
    """Runs a cell's cases, and folds their outcomes into its `CellFindings`.

    Afterwards each kind of finding has one example, which is as small as could be found.
    """

    def __init__(
        self,
        runner: CaseRunner,
        earlier_findings: Mapping[str, str] | None,
        skip_shrinking: Collection[str],
    ) -> None:
        """See `Cell.run` and `Cell.skip_shrinking`."""
        self._runner, self._earlier, self._diagnosis = runner, earlier_findings, Diagnosis(runner)
        self._context, self._target = context, target = runner.context, runner.context.target
        self._skip_shrinking = skip_shrinking if context.mode else ()
        runner.confirmed.update(self._skip_shrinking)
        self._may_narrow = bool(target.guess)
        left_out = {"strided inputs"} if target.options.domain.contiguous else set()
        self._found = CellFindings(runner.judge, runner.executor.ran, target.options.seed, left_out)

    def run(self) -> CellFindings:
        found = self._found
        first, *costly = sources_for(self._context)
        try:
            self._search(self._rounds(first))
            self._conclude()
            for source in costly:
                possible = found.backward.works or source is not second_order
                if found.forward.works and possible and not found.groups:
                    self._search(self._cases(source))
                    self._conclude()
        except NoCase as reason:
            found.unfinished = str(reason)
        except DeviceBroken as broken:
            found.groups.pop(broken.finding.name, None)
            found.runs, found.device_broke = found.runs + 1, True
            self._add(broken.case, broken.finding)
        if any(name not in self._skip_shrinking for name in found.groups):
            found.likely_cause = self._runner.failures.likely_cause(found.groups)
        return found

    def _cases(self, source: CaseSource) -> Iterator[Case]:
        context, seed = self._context, self._found.seed
        self._runner.prepare(cases_from(source, context, seed))
        for case in cases_from(source, context, seed):
            yield from [case] * self._target.options.repeat

    def _rounds(self, source: CaseSource) -> Iterator[Case]:
        found, context, target = self._found, self._context, self._target
        deadline = time.perf_counter() + target.options.seconds
        found.left_out |= set() if target.layer else context.left_out
        while True:
            yield from self._cases(source)
            if found.groups or not found.judge.forward.cases or time.perf_counter() >= deadline:
                return
            # A later round is the first round of a later seed, so one command reproduces it.
            found.seed += 1
            heartbeat.begin(str(context.id), target.reproduce(str(context.id), found.seed))

    def _search(self, cases: Iterator[Case]) -> None:
        found = self._found
        for case in cases:
            if found.groups and self._has_enough(case):
                return
            try:
                run, findings = self._runner.run(case, counted=True)
            except OutsideReference as error:
                found.reference_error = found.reference_error or error.cause
                found.reference_errors += 1
                continue
            if self._may_narrow and isinstance(run.forward, Raised) and _is_made_up_size(case):
                self._may_narrow = False
                if found.forward.works:
                    narrow_to_multiples(self._runner, case)
            if not self._is_excused(case, run, findings):
                self._fold(case, run, findings)

    def _has_enough(self, case: Case) -> bool:
        found, earlier = self._found, self._earlier
        if case.abridged or earlier is None:
            return bool(case.abridged)
        if not earlier and all(group.finding.error_type for group in found.groups.values()):
            # The hint must know all the limits that the kernel has, or it takes several tries.
            return False
        if all(kind in earlier for kind in found.groups):
            dtype = earlier[next(iter(found.groups))]
            found.repeats_earlier = True
            found.stopped = f"stopped here, as {dtype} fails the same way"
        elif any(group.finding.kind is Kind.RANDOMNESS for group in found.groups.values()):
            found.stopped = "stopped here, as each further case would take many calls"
        elif case.problem.elements > _LARGE or case.problem.spec.large:
            left = "other" if self._target.source else "largest"
            found.stopped = f"the {left} cases will run once these pass"
        return bool(found.stopped)

    def _is_excused(self, case: Case, run: KernelRun, findings: list[Finding]) -> bool:
        """Whether the case ended in a way that says nothing about the kernel."""
        found, hard = self._found, case.problem.role is Role.HARD
        if any(finding.kind is not Kind.EXCEPTION for finding in findings):
            return False
        match run.backward or run.forward:
            case Raised(_, Cause.ILL_CONDITIONED) if hard:
                # Cholesky raises on a matrix that rounding has made indefinite, where LU goes on.
                found.left_out.add("extreme values that a factorisation refuses")
            case Raised(error, Cause.OUT_OF_MEMORY) if case.abridged:
                found.unfinished = f"a large case was not run: {describe_error(error)}"
            case Raised() if case.problem.spec.guessed and found.forward.works and not run.backward:
                found.left_out.add("other broadcasts than the example's, which it refuses")
            case Raised(error) if self._context.is_probe:
                found.unfinished = f"the kernel raises {describe_error(error)}"
            case Refused() if (casts := case.problem.float8_casts) and not run.backward:
                found.left_out.update(f"casts to {dtype}, which it refuses" for dtype in casts)
                found.runs += 1
            case _:
                return False
        return True

    def _fold(self, case: Case, run: KernelRun, findings: list[Finding]) -> None:
        found = self._found
        if case.problem.order == 2 and isinstance(refused := run.backward or run.forward, Refused):
            found.runs += 1
            if not self._is_constant(case):
                self._add(case, no_second_derivative(_cause_of(refused)))
            return
        found.forward.add(case, run.forward)
        found.backward.add(case, None if case.problem.empty else run.backward)
        found.runs += not isinstance(run.forward, FellBack)
        if isinstance(run.forward, FellBack | Refused):
            return
        if case.abridged and case.abridged.note:
            found.notes[case.abridged.note] = None
        counted = set()
        # A case counts once for each kind, however many of its tensors show that.
        for cause, finding in self._diagnosis.causes(case, findings):
            self._add(cause, finding, count=finding.name not in counted)
            counted.add(finding.name)
        if self._target.is_user_kernel and not case.abridged:
            found.history.append(CaseFacts.of(case, run.writes, counted))

    def _add(self, case: Case, finding: Finding, count: int = 1) -> None:
        groups = self._found.groups
        if finding.name not in groups:
            heartbeat.found(finding.name, finding.summary)
        group = groups.setdefault(finding.name, Group(case, finding))
        group.count += count
        group.ordinary |= case.is_ordinary
        group.size |= {name: max(v, group.size.get(name, 0)) for name, v in finding.size.items()}
        if _awkwardness(case, finding) < _awkwardness(group.case, group.finding):
            group.case, group.finding = case, finding
        if not group.mapped or _legibility(case, finding) > _legibility(*group.mapped):
            group.mapped = case, finding

    def _conclude(self) -> None:
        """Add what only the cases together show, and shrink the examples."""
        found = self._found
        if found.refusal:
            return
        # A kernel that takes the dtype may not refuse some of the valid inputs.
        for case, refused in found.forward.refusals:
            for cause, finding in self._diagnosis.causes(case, [exception_finding(refused.error)]):
                self._add(cause, finding)
        works = found.backward.works
        for case, refused in found.backward.refusals:
            if not self._is_constant(case) if works else self._target.demands_gradients:
                self._add(case, Finding(Kind.MISSING, True, no_gradient(refused), "True", -1))
        found.unshrunk = found.groups.keys() <= set(self._skip_shrinking)
        for name, group in found.groups.items():
            if name not in self._skip_shrinking:
                group.ordinary = group.ordinary or self._diagnosis.shows_on_ordinary_values(
                    group.case, group.finding
                )
                group.case, group.finding = self._diagnosis.smallest(group.case, group.finding)
                if self._target.is_user_kernel and not group.case.abridged:
                    # No hint may suggest a domain that holds this example.
                    found.history.append(CaseFacts.of(group.case, (), {name}))
        for case, finding, count in found.judge.truncations():
            if finding.name not in found.groups:
                self._add(case, finding, count)

    def _is_constant(self, case: Case) -> bool:
        """Whether the gradients are all zero, as of one element's variance, so none is needed."""
        if not (expected := self._runner.expect(case)[1].get(WHOLE)):
            return False
        estimates = expected.tight.gradients.estimates
        return not any((each := estimates[i]) and each.value.any() for i in case.wanted)


def _is_made_up_size(case: Case) -> bool:
    return not (case.layouts or case.scenario or case.problem.empty or case.problem.spec.guessed)


def _cause_of(refused: Refused) -> str:
    error = refused.error
    return str(error) and (str(error) if isinstance(error, NoGradient) else describe_error(error))


def no_gradient(refused: Refused) -> str:
    cause = _cause_of(refused)
    return "the kernel has no gradient" + f" ({cause})" * bool(cause)


def _legibility(case: Case, finding: Finding) -> tuple[bool, int]:
    """Extreme values make a pattern of their own, so an ordinary case is best unless it is tiny."""
    detail = finding.elements.detail if finding.elements else 0
    return case.is_ordinary and detail >= 64, detail


def _awkwardness(case: Case, finding: Finding) -> tuple[float, bool, bool, int]:
    return (
        -finding.clarity,
        case.problem.empty,
        bool(case.scenario or case.layouts),
        case.problem.elements,
    )
