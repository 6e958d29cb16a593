"""A case with offsets past 2^31: a small problem, repeated along an axis whose rows stand alone."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from opvet.checking.cases.case import (
    UPSTREAM,
    Abridged,
    Case,
    Excerpt,
    NoCase,
    Problem,
    Role,
    make_problem,
)
from opvet.checking.compare.expected import Expected
from opvet.checking.context import CellContext
from opvet.inputs.specs import CallSpec, ValuePlan
from opvet.oracle.sampled import Part

LIMIT = 2**31


def huge(context: CellContext, seed: int) -> Iterator[Case]:
    rng, case_set, target = np.random.default_rng(seed), context.case_set, context.target
    plan = ValuePlan("normal", upstream="normal" if target.checks_gradients else None)
    for spec in () if target.operator.chance else (*case_set.long, *case_set.typical):
        problem = replace(make_problem(spec, plan, context.dtype, rng), role=Role.ORDINARY)
        # If the period divided 2^31, a wrapped offset would read the right values.
        if LIMIT % problem.inputs[0].size and (tiled := _repeatable(context, problem)):
            yield _repeated(context, problem, tiled)
            return
    raise NoCase("the huge case was not run: no leading axis has independent rows")


def _repeatable(context: CellContext, problem: Problem) -> list[int]:
    """List the inputs to repeat, if repeating them just repeats the results."""
    spec: CallSpec = problem.spec
    lead = spec.tensors[0].axes[0] if spec.tensors[0].axes else None
    if not lead or any(
        lead in tensor.axes[1:] or tensor.index == lead.name for tensor in spec.tensors
    ):
        return []
    if 0 in spec.tensors[0].along:
        # A mean over repeated rows repeats too, but without the bound of so long a sum.
        return []
    tiled = [position for position, tensor in enumerate(spec.tensors) if tensor.axes[:1] == (lead,)]
    inputs = [np.concatenate([v, v]) if i in tiled else v for i, v in enumerate(problem.inputs)]
    once, twice = (
        Expected(context.rules, replace(problem, inputs=each, upstream=None)).outputs
        for each in (problem.inputs, inputs)
    )
    repeats = all(
        a.value.ndim
        and b.value.shape == (2 * len(a.value), *a.value.shape[1:])
        and np.allclose(np.concatenate([a.value] * 2), b.value, equal_nan=True)
        for a, b in zip(once, twice, strict=True)
    )
    return tiled if repeats and not any(tensor.written for tensor in spec.tensors) else []


def _repeated(context: CellContext, problem: Problem, tiled: list[int]) -> Case:
    # The gradient of an input that all rows share is a sum that the small problem does not give.
    tensors = [
        replace(s, gradient=s.gradient and i in tiled) for i, s in enumerate(problem.spec.tensors)
    ]
    problem = replace(problem, spec=replace(problem.spec, tensors=tuple(tensors)))
    period = problem.inputs[0].size
    repeats = LIMIT // period + 2
    shapes = [each.value.shape for each in Expected(context.rules, problem).outputs]
    rows = {Part(False, position): shape[0] for position, shape in enumerate(shapes)}
    rows |= {Part(True, position): len(problem.inputs[position]) for position in tiled}
    excerpts = [
        Excerpt(
            f"in the block at offset {block * period:,}",
            problem,
            {part: [slice(n * block, n * (block + 1))] for part, n in rows.items()},
        )
        for block in (0, repeats - 2, repeats - 1)
    ]
    size = f"{repeats * period:,} elements"
    whole = [(first * repeats, *rest) for first, *rest in shapes]
    tiled = [*tiled, UPSTREAM]
    abridged = Abridged(
        f"with {size}", problem, whole, excerpts, f"one case has {size}", tiled, repeats
    )
    return Case(problem, measured=True, abridged=abridged)
