"""The gradients of inputs that are exactly equal."""

from collections.abc import Iterator, Sequence

import numpy as np

from opvet.checking.compare.expected import Expected
from opvet.checking.compare.findings import Finding, Kind, number
from opvet.dtypes import Array
from opvet.oracle import Estimate
from opvet.oracle.sampled import Part


def tie_findings(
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
