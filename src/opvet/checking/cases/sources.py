"""Which cases a cell gets. A case source is a function of the cell and a seed that yields cases."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from opvet.backends.base import DirectBackend
from opvet.checking.cases.case import Abridged, Case, make_problem
from opvet.checking.cases.huge import huge
from opvet.checking.cases.layers import real_layer
from opvet.checking.cases.planner import Planner
from opvet.checking.context import CellContext

CaseSource = Callable[[CellContext, int], Iterator[Case]]


def sources_for(context: CellContext) -> list[CaseSource]:
    """The first may run again with further seeds. The others run only if it finds nothing."""
    if context.is_probe:
        return [dtype_probe]
    if context.target.layer:
        return [real_layer]
    return [generated, huge] if context.target.options.huge else [generated]


def cases_from(source: CaseSource, context: CellContext, seed: int) -> Iterator[Case]:
    """Each of a source's cases, in every configuration of the kernel and variant of the mode."""
    mode, configs = context.mode, context.target.options.configs or [{}]
    ways = list(
        itertools.product(configs, mode.variants if mode and not context.is_probe else [""])
    )
    for case in source(context, seed) if context.case_set.typical else ():
        for config, variant in ways:
            if mode and variant in mode.backward_only and not case.wanted:
                continue
            if mode and variant in mode.several_inputs_only and len(case.problem.inputs) < 2:
                continue
            yield replace(case, config=config, variant=variant) if config or variant else case


def generated(context: CellContext, seed: int) -> Iterator[Case]:
    """The covering plan of shapes, values, layouts and sequences of calls."""
    target, dtype, mode, options = (
        context.target,
        context.dtype,
        context.mode,
        context.target.options,
    )
    direct = target.backend if isinstance(target.backend, DirectBackend) else None
    thorough = target.is_user_kernel or options.exhaustive or (mode and mode.cheap)
    return Planner(
        target.operator,
        context.case_set,
        dtype,
        seed,
        leading=target.is_thorough_in(dtype),
        neighbour=target.neighbour(dtype),
        contiguous=options.domain.contiguous,
        reverses=bool(direct and direct.reverses),
        gradients=target.checks_gradients,
        direct=mode is None,
        strided=direct is not None,
        edges=mode.edges if mode and not options.exhaustive else None,
        brief=not (thorough or dtype is target.leading_dtype),
    ).cases()


def dtype_probe(context: CellContext, seed: int) -> Iterator[Case]:
    """One call on ones, shaped as for another dtype. It shows only if the kernel takes this one."""
    case_set, dtype = context.case_set, context.dtype
    plan, rng = replace(case_set.plans[0], upstream=None), np.random.default_rng(seed)
    usual = make_problem(case_set.typical[0], plan, context.rules.dtype, rng)
    tensors = usual.spec.tensors
    inputs = [
        values if tensor.dtype else np.ones(values.shape, dtype.holder)
        for tensor, values in zip(tensors, usual.inputs, strict=True)
    ]
    problem = replace(usual, inputs=inputs, dtypes=[tensor.dtype or dtype for tensor in tensors])
    yield Case(problem, abridged=Abridged(f"on ones in {dtype}", usual))
