"""Comparing what the kernel did with the right answer."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from opvet.checking.cases.case import RESULT, UPSTREAM, Case, Role
from opvet.checking.compare.assessment import Assessment, Assessor
from opvet.checking.compare.expected import Expected
from opvet.checking.compare.findings import Finding, Kind, exception_finding, number, wrong_elements
from opvet.checking.compare.tally import Miss, Tally
from opvet.checking.execute.buffers import ResultSpec
from opvet.checking.execute.outcome import HostTensor, KernelRun, Raised, Ran, Write
from opvet.dtypes import Array, DType
from opvet.inputs.axes import Shape
from opvet.inputs.patterns import is_finite
from opvet.oracle import Estimate
from opvet.oracle.sampled import Part

_MOST_MEASURED = 3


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
    _expected: Expected | None = None
    _passed: dict[Part, tuple[Array, Assessment]] = field(default_factory=dict)

    def aside(self, shrinking: bool = False) -> "Judge":
        """A judge for runs that must not count as evidence."""
        return Judge(self.names, self.device, self.own, shrinking=shrinking)

    def findings(
        self,
        case: Case,
        results: Sequence[ResultSpec],
        answers: Mapping[int, Expected],
        run: KernelRun,
    ) -> list[Finding]:
        """`answers` has the WHOLE case's, or else each excerpt's by its number."""
        if not isinstance(run.forward, Ran):
            return [exception_finding(run.error)] if run.error else []
        findings = list(self._outputs(case, results, answers, run.forward)) if answers else []
        if isinstance(run.backward, Ran) and not findings:
            findings += self._gradients(case, answers, run.backward)
        # A result that changes with an input is mostly that input itself.
        findings += map(self._write, [w for w in run.writes if w.position != RESULT] or run.writes)
        if isinstance(run.backward, Raised):
            findings.append(exception_finding(run.backward.error, backward=True))
        return findings

    def _outputs(
        self, case: Case, results: Sequence[ResultSpec], answers: Mapping[int, Expected], ran: Ran
    ) -> Iterator[Finding]:
        if len(ran.tensors) != len(results):
            summary = f"got {len(ran.tensors)} results, want {len(results)}"
            yield Finding(Kind.SHAPE, False, summary, f"len(results) == {len(results)}", -1)
            return
        self.forward.cases += 1
        for position, got in ran.tensors.items():
            subject = f"result {position}" if len(results) > 1 else "the result"
            part, (shape, dtypes, _) = Part(False, position), results[position]
            assert got
            if mismatch := self._mismatch(got, shape, dtypes, subject, part):
                yield mismatch
                continue
            assert got.dtype
            for piece, values in got.pieces.items():
                found = self._values(case, answers[piece], part, values, got.dtype, subject)
                yield from _located(found, case, piece)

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

    def _gradients(self, case: Case, answers: Mapping[int, Expected], ran: Ran) -> list[Finding]:
        self.backward.cases += 1
        subjects = {position: f"the gradient of {self.names[position]}" for position in ran.tensors}
        for position, got in ran.tensors.items():
            wanted = case.shape(position), [case.problem.dtypes[position]], subjects[position]
            if got and (mismatch := self._mismatch(got, *wanted, Part(True, position))):
                return [mismatch]
        findings = []
        for piece, expected in answers.items():
            if expected.problem.differentiable:
                values = {
                    i: got.pieces[piece] if got else np.zeros_like(expected.problem.inputs[i])
                    for i, got in ran.tensors.items()
                }
                found = self._gradient_values(case, expected, values, subjects)
                findings += _located(found, case, piece)
        return findings

    def _gradient_values(
        self, case: Case, expected: Expected, got: dict[int, Array], subjects: Mapping[int, str]
    ) -> list[Finding]:
        findings, problem, rules = [], expected.problem, expected.rules
        for position, values in got.items():
            # How far NaN spreads through a user's formula depends on its algebra.
            spreads = expected.has_stray_infinities or not is_finite(problem.upstream)
            if rules.from_catalogue or not spreads or np.isfinite(values).all():
                part, dtype = Part(True, position), problem.dtypes[position]
                findings += self._values(case, expected, part, values, dtype, subjects[position])
        if not expected.has_radius and (error := expected.precise.backward_error):
            self.backward.reference_error = error
        complete = len(got) == len(problem.differentiable)
        if complete and not findings and expected.tight.gradients.evenly_split:
            budget = expected.loose if rules.has_loose_budget else expected.tight
            findings += _ties(expected, budget.gradients.evenly_split, got)
        return findings

    def _values(
        self,
        case: Case,
        expected: Expected,
        part: Part,
        got: Array,
        dtype: DType,
        subject: str,
    ) -> list[Finding]:
        tally, problem = self.backward if part.backward else self.forward, expected.problem
        sharpness = tally.sharpness[subject]
        measured = sharpness.resolutions
        enough = len(measured) >= (1 if expected.rules.from_catalogue else _MOST_MEASURED)
        due = problem.role is Role.GIVEN or (problem.role is Role.ORDINARY and not enough)
        measure = self.measures and due and problem.seed not in measured
        assessor = Assessor(
            expected, part, got, dtype, subject, self.own, sharpness.failed or self.shrinking
        )
        assessment = self._assess(assessor, measure)
        sharpness.add(problem, assessment)
        tally.judged += assessment.judged
        tally.undecided += got.size - assessment.judged
        if assessment.findings:
            wrong = any(finding.kind is Kind.VALUE for finding in assessment.findings)
            sharpness.failed |= wrong and not (case.layouts or case.scenario)
            return assessment.findings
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
        for subject, sharpness in (self.forward.sharpness | self.backward.sharpness).items():
            if where := sharpness.blindness:
                places.setdefault(where, []).append(subject)
        if not places:
            return None
        where, (first, *others) = next(iter(places.items()))
        count = len(others) + sum(map(len, list(places.values())[1:]))
        return f"zeros would pass for {first} {where}" + f", and for {count} more" * bool(count)


def _located(findings: list[Finding], case: Case, piece: int) -> list[Finding]:
    where = case.abridged.excerpts[piece].where if case.abridged else ""
    return [replace(each, where=where) for each in findings]


def _ties(
    expected: Expected,
    even: Sequence[Estimate | None] | None,
    got: dict[int, Array],
) -> Iterator[Finding]:
    """Any split of a gradient between equal inputs is right, but the shares must add up."""
    estimates = [estimate for position in got if even and (estimate := even[position])]
    if not estimates or estimates[0].value.dtype.kind == "c":
        return
    dtype = expected.problem.dtypes[next(iter(got))]
    inputs = np.concatenate([expected.problem.inputs[position].ravel() for position in got])
    levels, group = np.unique(inputs, return_inverse=True)

    def pooled(parts: Sequence[Array]) -> Array:
        return np.bincount(group, np.concatenate([p.ravel().astype(float) for p in parts]))

    with np.errstate(all="ignore"):
        have, want = pooled(list(got.values())), pooled([e.value for e in estimates])
        sizes = pooled([np.abs(p) for p in got.values()]) + pooled(
            [np.abs(e.value) for e in estimates]
        )
        radii = pooled([e.value * 0 if e.radius is None else e.radius for e in estimates])
        counts = np.bincount(group)
        allowed = radii + sizes * (4 * dtype.unit + counts * 2.0**-53) + counts * dtype.smallest
        wrong = np.abs(have - want) > allowed
        if wrong.any() and expected.native:
            # The reference's own framework may break a tie with its padding, say, in another way.
            theirs = pooled([expected.native[Part(True, position)] for position in got])
            wrong &= np.abs(have - theirs) > allowed
    for worst in np.flatnonzero(wrong)[:1]:
        level = levels[worst]
        summary = (
            f"the gradients of the {counts[worst]} elements equal to {number(level, dtype)} add up"
            f" to {number(have[worst], dtype)}, want {number(want[worst], dtype)}"
        )
        pool = (
            f"sum(array(g)[array(x) == {float(level)!r}].sum() for x, g in zip(leaves, gradients))"
        )
        test = f"abs({pool} - {float(want[worst])!r}) <= {float(allowed[worst])!r}"
        numbers = {"got": have[worst], "want": want[worst], "allowed": allowed[worst]}
        yield Finding(Kind.TIES, True, summary, test, -1, {k: float(v) for k, v in numbers.items()})
