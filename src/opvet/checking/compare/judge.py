"""Comparing what the kernel did with the right answer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from opvet.checking.cases.planner import UPSTREAM, Case, Role
from opvet.checking.compare.assessment import Assessment, Assessor
from opvet.checking.compare.expected import Expected
from opvet.checking.compare.findings import Finding, Kind, exception_finding, number, wrong_elements
from opvet.checking.compare.tally import Miss, Tally
from opvet.checking.execute.observation import HostTensor, KernelRun
from opvet.dtypes import Array, DType
from opvet.inputs.patterns import is_finite
from opvet.oracle import Estimate
from opvet.oracle.sampled import Part

_MOST_MEASURED = 3


@dataclass
class Judge:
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

    def findings(self, case: Case, expected: Expected, seen: KernelRun) -> list[Finding]:
        if seen.error:
            return [exception_finding(seen.error)]
        findings = list(self._outputs(case, expected, seen.outputs))
        # A gradient that is computed from a wrong result has the same cause.
        if seen.gradients is not None and not findings:
            findings += self.gradients(case, expected, seen.gradients)
        if seen.overwrote_result and not seen.writes:
            test = "np.array_equal(array(results[0]), array(forward(inputs)[0]), equal_nan=True)"
            findings.append(
                Finding(Kind.MUTATION, True, "the kernel overwrote its result", test, -1)
            )
        return findings + [self.write(*write) for write in seen.writes]

    def _outputs(
        self, case: Case, expected: Expected, outputs: Sequence[HostTensor]
    ) -> Iterator[Finding]:
        wanted = expected.outputs
        if len(outputs) != len(wanted):
            summary = f"got {len(outputs)} results, want {len(wanted)}"
            yield Finding(Kind.SHAPE, False, summary, f"len(results) == {len(wanted)}", -1)
            return
        self.forward.cases += 1
        for position, seen in enumerate(outputs):
            subject = f"result {position}" if len(outputs) > 1 else "the result"
            shape, dtypes = wanted[position].value.shape, expected.dtypes[position]
            if mismatch := self._mismatch(seen, shape, dtypes, subject):
                yield Finding(mismatch[0], False, *mismatch[1:], position)
            elif dtype := seen.dtype:
                part = Part(False, position)
                yield from self._values(case, expected, part, seen.values, dtype, subject)

    def _mismatch(
        self, seen: HostTensor, shape: tuple[int, ...], dtypes: Sequence[DType], subject: str
    ) -> tuple[Kind, str, str] | None:
        if seen.dtype not in dtypes:
            summary = f"{subject} is {seen.type_name}, want {dtypes[0]}"
            return Kind.OUTPUT_DTYPE, summary, f"str(tensor.dtype).split('.')[-1] == '{dtypes[0]}'"
        if seen.values.shape != shape:
            summary = f"{subject} has shape {seen.values.shape}, want {shape}"
            return Kind.SHAPE, summary, f"got.shape == {shape}"
        if self.device and seen.device != self.device:
            summary = f"{subject} is on {seen.device}, want {self.device}"
            return Kind.DEVICE, summary, f"str(tensor.device) == {self.device!r}"
        return None

    def gradients(
        self, case: Case, expected: Expected, gradients: dict[int, HostTensor | None]
    ) -> list[Finding]:
        self.backward.cases += 1
        findings: list[Finding] = []
        values = {}
        for position, seen in gradients.items():
            given = case.problem.inputs[position]
            values[position] = np.zeros_like(given) if seen is None else seen.values
            subject = f"the gradient of {self.names[position]}"
            dtypes = [case.problem.dtypes[position]]
            if seen and (mismatch := self._mismatch(seen, given.shape, dtypes, subject)):
                return [Finding(mismatch[0], True, *mismatch[1:], position)]
            spoiled = not (expected.rules.from_catalogue or is_finite(case.problem.upstream))
            if spoiled and not np.isfinite(values[position]).all():
                # How far NaN spreads through a user's formula depends on its algebra.
                continue
            part = Part(True, position)
            findings += self._values(case, expected, part, values[position], dtypes[0], subject)
        if not expected.has_radius and (error := expected.precise.backward_error):
            self.backward.reference_error = error
        if (
            not findings
            and len(values) == len(case.problem.differentiable)
            and expected.tight.gradients.evenly_split
        ):
            budget = expected.loose if expected.rules.has_loose_budget else expected.tight
            findings += _ties(case, expected, budget.gradients.evenly_split, values)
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
        tally, problem = self.backward if part.backward else self.forward, case.problem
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

    def write(self, backward: bool, position: int, outside: bool) -> Finding:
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


def _ties(
    case: Case,
    expected: Expected,
    even: Sequence[Estimate | None] | None,
    got: dict[int, Array],
) -> Iterator[Finding]:
    """Any split of a gradient between equal inputs is right, but the shares must add up."""
    estimates = [estimate for position in got if even and (estimate := even[position])]
    if not estimates or estimates[0].value.dtype.kind == "c":
        return
    dtype = case.problem.dtypes[next(iter(got))]
    inputs = np.concatenate([case.problem.inputs[position].ravel() for position in got])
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
