"""A case with offsets past 2^31: a small problem, repeated along an axis whose rows stand alone."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from opvet.checking.cases.case import UPSTREAM, Abridged, Case, NoCase, Role, make_problem
from opvet.checking.compare.large.cuts import CutFinder
from opvet.checking.compare.large.probing import Miniature, PlainRunner
from opvet.checking.context import CellContext
from opvet.inputs.specs import ValuePlan

LIMIT = 2**31


def huge(context: CellContext, seed: int) -> Iterator[Case]:
    rng, case_set, target = np.random.default_rng(seed), context.case_set, context.target
    plan = ValuePlan("normal", upstream="normal" if target.checks_gradients else None)
    for spec in () if target.operator.chance else (*case_set.long, *case_set.typical):
        problem = make_problem(spec, plan, context.dtype, rng, Role.ORDINARY)
        # If the period divided 2^31, a wrapped offset would read the right values.
        if problem.written or problem.empty or not LIMIT % (period := problem.inputs[0].size):
            continue
        miniature = Miniature(problem, PlainRunner(context.rules, None, quick=False))
        if cut := CutFinder(miniature, ()).leading():
            tiled = [part.position for part in cut.axes if part.backward]
            # What all rows share would have a gradient of equal terms, whose errors add up.
            shared = {i: {"gradient": False} for i in range(len(spec.tensors)) if i not in tiled}
            problem = replace(problem, spec=problem.spec.with_tensors(shared))
            repeats = LIMIT // period + 2
            size = f"{repeats * period:,} elements"
            abridged = Abridged(
                f"with {size}", None, f"one case has {size}", [*tiled, UPSTREAM], repeats
            )
            yield Case(problem, measured=True, abridged=abridged)
            return
    raise NoCase("the huge case was not run: no leading axis has independent rows")
