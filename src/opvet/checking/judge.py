"""Comparing what the kernel did with the right answer."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from opvet.checking.cases import UPSTREAM, Case
from opvet.checking.expectation import Budget, Expectation
from opvet.checking.findings import Finding, Kind, exception_finding, number, wrong_elements
from opvet.checking.loose import Miss, far_off, leaning
from opvet.checking.observation import Observation, Seen
from opvet.dtypes import Array, DType
from opvet.ops.values import is_finite
from opvet.oracle import Bounds, Estimate


@dataclass
class Tally:
    """What has been judged in one direction, forward or backward."""

    cases: int = 0
    judged: int = 0
    undecided: int = 0
    ulp: float | None = None
    loose: bool = False
    """Whether any result needed the loose budget."""
    misses: dict[int, list[Miss]] = field(default_factory=lambda: defaultdict(list))
    """Those results, by tensor."""


@dataclass
class Judge:
    names: Sequence[str]
    """Of the inputs."""
    device: str | None
    """Where the results must be, if that matters."""
    forward: Tally = field(default_factory=Tally)
    backward: Tally = field(default_factory=Tally)

    def findings(self, case: Case, expectation: Expectation, seen: Observation) -> list[Finding]:
        if seen.error:
            return [exception_finding(seen.error)]
        findings = list(self._outputs(case, expectation, seen.outputs))
        # A gradient that is computed from a wrong result has the same cause.
        if seen.gradients is not None and not findings:
            findings += self.gradients(case, expectation, seen.gradients)
        if seen.overwrote_result and not seen.writes:
            test = "np.array_equal(array(results[0]), array(forward(inputs)[0]), equal_nan=True)"
            findings.append(
                Finding(Kind.MUTATION, True, "the kernel overwrote its result", test, -1)
            )
        return findings + [self._write(*write) for write in seen.writes]

    def _outputs(
        self, case: Case, expectation: Expectation, outputs: Sequence[Seen]
    ) -> Iterator[Finding]:
        expected = expectation.outputs
        if len(outputs) != len(expected):
            summary = f"got {len(outputs)} results, want {len(expected)}"
            yield Finding(Kind.SHAPE, False, summary, f"len(results) == {len(expected)}", -1)
            return
        self.forward.cases += 1
        for position, seen in enumerate(outputs):
            subject = f"result {position}" if len(outputs) > 1 else "the result"
            shape, dtypes = expected[position].value.shape, expectation.dtypes[position]
            if mismatch := self._mismatch(seen, shape, dtypes, subject):
                yield Finding(mismatch[0], False, *mismatch[1:], position)
            elif dtype := seen.dtype:

                def bounds(
                    budget: Budget, position: int = position, dtype: DType = dtype
                ) -> Bounds:
                    return budget.output(position, dtype)

                yield from self._values(
                    case, expectation, bounds, seen.values, subject, False, position
                )

    def _mismatch(
        self, seen: Seen, shape: tuple[int, ...], dtypes: Sequence[DType], subject: str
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
        self, case: Case, expectation: Expectation, gradients: dict[int, Seen | None]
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
            spoiled = not (expectation.standard.specified or is_finite(case.problem.upstream))
            if spoiled and not np.isfinite(values[position]).all():
                # How far NaN spreads through a user's formula depends on its algebra.
                continue

            def bounds(budget: Budget, position: int = position) -> Bounds:
                return budget.gradients[0][position]

            findings += self._values(
                case, expectation, bounds, values[position], subject, True, position
            )
        if (
            not findings
            and len(values) == len(case.problem.differentiable)
            and expectation.tight.gradients[1]
        ):
            budget = (
                expectation.loose if expectation.standard.has_loose_budget else expectation.tight
            )
            findings += _ties(case, budget.gradients[1], values)
        return findings

    def _values(
        self,
        case: Case,
        expectation: Expectation,
        bounds_in: Callable[[Budget], Bounds],
        got: Array,
        subject: str,
        backward: bool,
        position: int,
    ) -> list[Finding]:
        tally = self.backward if backward else self.forward
        tight = bounds = bounds_in(expectation.tight)
        wrong = tight.violations(got)
        if wrong is not None and expectation.standard.has_loose_budget:
            missed, bounds = wrong, bounds_in(expectation.loose)
            wrong = bounds.violations(got)
            if wrong is None and (closer := far_off(got, tight, expectation, bounds_in)):
                bounds, wrong = closer, closer.violations(got)
            if wrong is None:
                tally.loose = True
                if got.dtype.kind == "f" and (errors := tight.signed_errors(got)).size:
                    example = wrong_elements(got, tight, missed, subject, backward, position)[0]
                    tally.misses[position].append(Miss(case, example, errors))
        tally.judged += bounds.judged
        tally.undecided += got.size - bounds.judged
        if wrong is not None:
            return wrong_elements(got, bounds, wrong, subject, backward, position)
        if case.measured and tight.dtype.inexact and (ulp := tight.worst_ulp(got)) is not None:
            tally.ulp = max(tally.ulp or 0, ulp)
        return []

    def _write(self, backward: bool, position: int, outside: bool) -> Finding:
        name = "the upstream gradient" if position == UPSTREAM else self.names[position]
        if outside:
            summary = f"the kernel wrote to memory beside {name}"
            return Finding(Kind.STRAY_WRITE, backward, summary, "untouched()", -1)
        return Finding(Kind.MUTATION, backward, f"the kernel overwrote {name}", "untouched()", -1)

    def rounding_findings(self) -> Iterator[tuple[Case, Finding, int]]:
        for tally in (self.forward, self.backward):
            yield from filter(None, map(leaning, tally.misses.values()))


def _ties(
    case: Case, even: Sequence[Estimate | None] | None, got: dict[int, Array]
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
        wrong = np.flatnonzero(np.abs(have - want) > allowed)
    for worst in wrong[:1]:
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
