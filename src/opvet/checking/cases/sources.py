"""Which cases a cell gets. A case source is a function of the cell and a seed that yields cases."""

import functools
import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from opvet.backends.base import DirectBackend
from opvet.checking.cases.case import (
    Abridged,
    Case,
    Problem,
    Role,
    Scenario,
    make_problem,
    require_room_for,
)
from opvet.checking.cases.huge import huge
from opvet.checking.cases.layers import real_layer
from opvet.checking.cases.planner import Planner
from opvet.checking.context import CellContext
from opvet.checking.infer.probe import Probe, precise
from opvet.dtypes import Array
from opvet.inputs.patterns import is_finite
from opvet.inputs.specs import ValuePlan

_MOST_FOR_SECOND_ORDER = 20_000

CaseSource = Callable[[CellContext, int], Iterator[Case]]


def sources_for(context: CellContext) -> list[CaseSource]:
    """The first may run again with further seeds. The others run only if it finds nothing."""
    if context.target.source:
        return [context.target.source]
    if context.is_probe:
        return [dtype_probe]
    if context.target.layer:
        return [real_layer]
    options = context.target.options
    return [generated, *[second_order] * (options.order == 2), *[huge] * options.huge]


def cases_from(source: CaseSource, context: CellContext, seed: int) -> Iterator[Case]:
    """Each of a source's cases, in every configuration of the kernel and variant of the mode."""
    mode, configs = context.mode, context.target.options.configs or [{}]
    ways = list(
        itertools.product(configs, mode.variants if mode and not context.is_probe else [""])
    )
    alignment = context.target.options.domain.aligned
    for case in source(context, seed) if context.case_set.typical else ():
        case = replace(case, alignment=alignment) if alignment and case.layouts else case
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
    thorough = target.is_user_kernel or options.exhaustive
    for spec in context.case_set.long:
        require_room_for(spec, dtype)
    cases = Planner(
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
        costly=context.runs_costly_cases
        or bool(options.shapes and target.is_thorough_in(dtype) and not target.is_user_kernel),
        single_backward=options.single_backward,
        example_strides=target.example_strides,
    ).cases()
    # The example comes first, and the large cases last, as a failing cell skips those.
    yield from itertools.islice(cases, 1)
    if not (target.from_catalogue or options.domain.finite):
        yield from _poisoned(context, seed)
    yield from cases


def second_order(context: CellContext, seed: int) -> Iterator[Case]:
    """The small cases with moderate values once more, for the gradient of their gradient."""
    for case in generated(context, seed):
        problem = case.problem
        plain = not (case.scenario or case.only is not None or problem.empty or problem.spec.large)
        if plain and problem.differentiable and is_finite(problem.upstream):
            sizes = (np.abs(problem.inputs[i]).max() for i in problem.differentiable)
            moderate = problem.elements <= _MOST_FOR_SECOND_ORDER and all(
                1e-4 < n < 30 for n in sizes
            )
            if moderate or problem.role is Role.GIVEN:
                yield replace(case, problem=_at_second_order(problem), measured=False)


@functools.lru_cache(1)
def _at_second_order(problem: Problem) -> Problem:
    """Cases that share a problem share its answer."""
    return replace(problem, order=2)


def _poisoned(context: CellContext, seed: int) -> Iterator[Case]:
    """NaN wherever the reference never looks, as in the unused pages of a cache."""
    rng, probe = np.random.default_rng(seed), Probe(context.target.prepare, context.dtype)
    plan = ValuePlan("normal", upstream="normal" if context.target.checks_gradients else None)
    for spec in [
        *context.case_set.typical[:1],
        *context.case_set.crossed[:1],
        *context.case_set.typical[1:],
    ]:
        problem = make_problem(spec, plan, context.dtype, rng)
        unread = {}
        with suppress(Exception):
            unread = probe.reference(problem).unread(problem.inputs, precise())
        # A kernel may use the copy in a repeated row.
        unread = {i: m for i, m in unread.items() if not (spec.tensors[i].structure or _is_idle(m))}
        if not unread:
            return
        inputs = [
            np.where(unread[i], np.nan, v).astype(v.dtype) if i in unread else v
            for i, v in enumerate(problem.inputs)
        ]
        yield Case(problem, scenario=Scenario.POISONED, other=replace(problem, inputs=inputs))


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


def _is_idle(unread: Array) -> bool:
    """A kernel may compute with a tensor that the reference ignores, or a scan's first gate."""
    ends = (np.moveaxis(unread, axis, 0)[end] for axis in range(unread.ndim) for end in (0, -1))
    return bool(unread.all() or any(each.all() and each.size == unread.sum() for each in ends))
