"""Comparing what the kernel did with the right answer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from opvet.checking.cases.case import RESULT, UPSTREAM, Case, Role
from opvet.checking.compare.assessment import Assessment, Assessor
from opvet.checking.compare.criteria import Trial, choices, criteria_for, stochastic
from opvet.checking.compare.expected import Expected
from opvet.checking.compare.findings import (
    Finding,
    Kind,
    exception_finding,
    no_second_derivative,
    wrong_elements,
)
from opvet.checking.compare.tally import Miss, Sharpness, Tally
from opvet.checking.compare.ties import tie_findings
from opvet.checking.execute.buffers import ResultSpec
from opvet.checking.execute.outcome import HostTensor, KernelRun, Raised, Ran, Write
from opvet.dtypes import Array, DType
from opvet.inputs.axes import Shape
from opvet.inputs.patterns import is_finite
from opvet.oracle.sampled import Part

_MOST_MEASURED = 3

Rerun = Callable[[bool], KernelRun | None]
"""Runs the case again, and if asked, after seeding the framework. None if that has no seed."""


@dataclass
class Judge:
    """Turns a kernel's run into findings, and keeps the tally of what it has judged.

    A gradient is judged only where the results were right, since it would have the same cause.
    """

    names: Sequence[str]
    """Of the inputs."""
    device: str | None
    """Where the results must be, if that matters."""
    own: bool = False
    """Whether the kernel is a framework's own."""
    measures: bool = False
    """Whether to work out resolutions that no verdict needs."""
    shrinking: bool = False
    """Whether the kernel is known to be wrong, and a smaller case that shows it is sought."""
    forward: Tally = field(default_factory=Tally)
    backward: Tally = field(default_factory=Tally)
    second: Tally = field(default_factory=Tally)
    """Of the second derivatives."""
    notes: dict[str, None] = field(default_factory=dict)
    """What the criteria have to say."""
    _expected: Expected | None = None
    _passed: dict[Part, tuple[Array, Assessment]] = field(default_factory=dict)

    def aside(self, shrinking: bool = False) -> "Judge":
        """A judge for runs that must not count as evidence."""
        return Judge(self.names, self.device, self.own, shrinking=shrinking, notes=self.notes)

    def findings(
        self,
        case: Case,
        results: Sequence[ResultSpec],
        answers: Mapping[int, Expected],
        run: KernelRun,
        again: Rerun | None = None,
    ) -> list[Finding]:
        """`answers` has the case's under WHOLE, or is empty if the kernel was only to be called."""
        if not isinstance(run.forward, Ran):
            return [exception_finding(run.error)] if run.error else []
        findings = self._tensors(case, results, answers, run, again) if answers else []
        # A result that changes with an input is mostly that input itself.
        findings += map(self._write, [w for w in run.writes if w.position != RESULT] or run.writes)
        if isinstance(run.backward, Raised):
            findings.append(exception_finding(run.backward.error, backward=True))
        return findings

    def _tensors(
        self,
        case: Case,
        results: Sequence[ResultSpec],
        answers: Mapping[int, Expected],
        run: KernelRun,
        again: Rerun | None,
    ) -> list[Finding]:
        assert isinstance(run.forward, Ran)
        if len(run.forward.tensors) != len(results):
            summary = f"got {len(run.forward.tensors)} results, want {len(results)}"
            return [Finding(Kind.SHAPE, False, summary, f"len(results) == {len(results)}", -1)]
        subjects, dtypes, mismatches = {}, {}, {}
        for part, got in _by_part(run).items():
            subjects[part] = subject = self.subject(case, part, len(results))
            if part.backward:
                shape, allowed = case.shape(part.position), [case.problem.dtypes[part.position]]
            else:
                shape, (*allowed,), _ = results[part.position]
            if got and (mismatch := self._mismatch(got, shape, allowed, subject, part)):
                mismatches[part] = mismatch
            else:
                dtypes[part] = (got and got.dtype) or allowed[0]
        trials = [
            self._trial(expected, piece, run, dtypes, subjects, again)
            for piece, expected in answers.items()
        ]
        findings = [each for part, each in mismatches.items() if not part.backward]
        self.forward.cases += 1
        for trial in trials:
            criteria = criteria_for(trial.expected)
            if not (criteria and findings):
                for criterion in criteria:
                    criterion(trial)
                parts = [part for part in trial.got if not part.backward]
                found = (each for part in parts for each in self._values(case, trial, part))
                findings += [*trial.findings, *found]
        if findings or not isinstance(run.backward, Ran):
            return findings
        self.backward.cases += 1
        if case.problem.order == 2 and not any(run.backward.tensors.values()):
            return [no_second_derivative("")]
        for trial in trials if not mismatches else ():
            findings += self._gradients(case, trial)
        return list(mismatches.values())[:1] or findings

    def subject(self, case: Case, part: Part, results: int) -> str:
        if case.problem.order == 2:
            name = self.names[part.position if part.backward else case.wanted[part.position]]
            return f"the {'second derivative' if part.backward else 'gradient'} of {name}"
        if part.backward:
            return f"the gradient of {self.names[part.position]}"
        return f"result {part.position}" if results > 1 else "the result"

    def _trial(
        self,
        expected: Expected,
        piece: int,
        run: KernelRun,
        dtypes: Mapping[Part, DType],
        subjects: Mapping[Part, str],
        again: Rerun | None,
    ) -> Trial:
        problem = expected.problem

        def values(run: KernelRun) -> dict[Part, Array]:
            return {
                part: got.pieces[piece] if got else np.zeros_like(problem.inputs[part.position])
                for part, got in _by_part(run).items()
                if part in dtypes
                and (problem.differentiable or not part.backward)
                and (not got or piece in got.pieces)
            }

        def redraw(seeded: bool = False) -> dict[Part, Array] | None:
            drawn = values(other) if again and (other := again(seeded)) else {}
            shapes = ({part: each.shape for part, each in side.items()} for side in (drawn, got))
            return drawn if next(shapes) == next(shapes) else None

        got = values(run)
        measure = self._is_due(
            expected, self.forward.sharpness.get(subjects.get(Part(False, 0), ""))
        )
        kept = {part: dtypes[part] for part in got}
        return Trial(expected, got, kept, subjects, again and redraw, measure, self.notes)

    def _is_due(self, expected: Expected, sharpness: Sharpness | None) -> bool:
        """Whether this problem is one of the few on which a tensor's resolution is measured."""
        problem, measured = expected.problem, sharpness.measured if sharpness else ()
        enough = len(measured) >= (1 if expected.rules.from_catalogue else _MOST_MEASURED)
        due = problem.role is Role.GIVEN or (problem.role is Role.ORDINARY and not enough)
        return self.measures and due and problem.seed not in measured

    def _mismatch(
        self, got: HostTensor, shape: Shape, dtypes: Sequence[DType], subject: str, part: Part
    ) -> Finding | None:
        if got.dtype not in dtypes:
            kind, text = Kind.OUTPUT_DTYPE, f"is {got.type_name}, want {dtypes[0]}"
            test = f"str(tensor.dtype).split('.')[-1] == '{dtypes[0]}'"
        elif got.shape != shape:
            kind, text = Kind.SHAPE, f"has shape {got.shape}, want {shape}"
            test = f"got.shape == {shape}"
        elif self.device and got.device != self.device:
            kind, text = Kind.DEVICE, f"is on {got.device}, want {self.device}"
            test = f"str(tensor.device) == {self.device!r}"
        else:
            return None
        return Finding(kind, part.backward, f"{subject} {text}", test, part.position)

    def _gradients(self, case: Case, trial: Trial) -> list[Finding]:
        expected, findings = trial.expected, []
        problem, rules = expected.problem, expected.rules
        got = {part.position: values for part, values in trial.got.items() if part.backward}
        # How far NaN spreads through a user's formula depends on its algebra.
        spreads = expected.has_stray_infinities or not is_finite(problem.upstream)
        for position, values in got.items():
            if rules.from_catalogue or not spreads or np.isfinite(values).all():
                findings += self._values(case, trial, Part(True, position))
        if not got or any(part.backward for part in trial.settled):
            return findings
        if not expected.has_radius and (error := expected.precise.backward_error):
            (self.second if problem.order == 2 else self.backward).reference_error = error
        complete = len(got) == len(problem.differentiable)
        if complete and not findings and expected.tight.gradients.evenly_split:
            budget = expected.loose if rules.has_loose_budget else expected.tight
            findings += tie_findings(expected, budget.gradients.evenly_split, got)
        return findings

    def _tally(self, case: Case, part: Part) -> Tally:
        if case.problem.order == 2:
            return self.second if part.backward else Tally()
        return self.backward if part.backward else self.forward

    def _values(self, case: Case, trial: Trial, part: Part) -> list[Finding]:
        expected, got, dtype = trial.expected, trial.got[part], trial.dtypes[part]
        tally, problem, subject = self._tally(case, part), expected.problem, trial.subjects[part]
        sharpness = tally.sharpness[subject]
        assessor = Assessor(
            expected, part, got, dtype, subject, self.own, sharpness.failed or self.shrinking
        )
        if (measure := self._is_due(expected, sharpness)) and part in trial.settled:
            sharpness.tried.add(problem.seed)
        assessment = trial.settled.get(part) or self._assess(assessor, measure)
        if assessment.findings and not (self.own or part in trial.settled):
            assessment = stochastic.reconsider(trial, part, assessment)
            if assessment.findings and trial.expected.has_free_steps:
                assessment = choices.reconsider(trial, assessor, assessment)
            trial.settled |= {} if assessment.findings else {part: assessment}
        if part in trial.defined and not assessment.findings:
            assessment = Assessment(judged=got.size, resolution=0)
        sharpness.add(problem, assessment)
        tally.judged += assessment.judged
        tally.undecided += got.size - assessment.judged
        if assessment.findings:
            wrong = any(finding.kind is Kind.VALUE for finding in assessment.findings)
            sharpness.failed |= wrong and not (case.layouts or case.scenario)
            return assessment.findings
        if part in trial.settled:
            return []
        tally.in_norm |= assessment.in_norm
        tight = assessor.tight
        if (missed := assessment.missed_tight) is not None:
            tally.loose = True
            if got.dtype.kind == "f" and (errors := tight.signed_errors(got)).size:
                example = wrong_elements(got, tight, missed, subject, part)[0]
                tally.misses[part.position].append(Miss(case, example, errors))
        if case.measured and dtype.inexact and (ulp := tight.worst_ulp(got)) is not None:
            tally.ulp = max(tally.ulp or 0, ulp)
        return []

    def _assess(self, assessor: Assessor, measure: bool) -> Assessment:
        """Cases that differ only in layout mostly give the same bits, and need no second look."""
        if assessor.expected is not self._expected:
            self._expected, self._passed = assessor.expected, {}
        got, assessment = self._passed.get(assessor.part, (None, None))
        if assessment and got is not None and got.tobytes() == assessor.got.tobytes():
            return assessment
        assessment = assessor.assess(measure)
        if not assessment.findings:
            self._passed[assessor.part] = assessor.got, assessment
        return assessment

    def _write(self, write: Write) -> Finding:
        backward, position, outside = write
        if position == RESULT:
            test = "np.array_equal(array(results[0]), array(forward(inputs)[0]), equal_nan=True)"
            return Finding(Kind.MUTATION, True, "the kernel overwrote its result", test, -1)
        name = "the upstream gradient" if position == UPSTREAM else self.names[position]
        if outside:
            summary = f"the kernel wrote to memory beside {name}"
            return Finding(Kind.STRAY_WRITE, backward, summary, "untouched()", -1)
        return Finding(Kind.MUTATION, backward, f"the kernel overwrote {name}", "untouched()", -1)

    def truncations(self) -> list[tuple[Case, Finding, int]]:
        return self.forward.truncations() + self.backward.truncations()

    def blindness(self) -> str | None:
        """Which tensors could not be told from zeros, and where, if that forbids a pass."""
        places: dict[str, list[str]] = {}
        for subject, sharpness in (
            self.forward.sharpness | self.backward.sharpness | self.second.sharpness
        ).items():
            if where := sharpness.blindness:
                places.setdefault(where, []).append(subject)
        if not places:
            return None
        where, (first, *others) = next(iter(places.items()))
        count = len(others) + sum(map(len, list(places.values())[1:]))
        return f"zeros would pass for {first} {where}" + f", and for {count} more" * bool(count)


def _by_part(run: KernelRun) -> dict[Part, HostTensor | None]:
    passes = enumerate((run.forward, run.backward))
    return {
        Part(bool(backward), position): got
        for backward, outcome in passes
        if isinstance(outcome, Ran)
        for position, got in outcome.tensors.items()
    }
