"""Reductions and scans."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opvet.dtypes import DType
from opvet.inputs.axes import Shape
from opvet.inputs.plans import (
    EVEN,
    HARD_ROWS,
    LONG,
    LONG_COLUMNS,
    LONG_ROWS,
    MANY,
    NON_FINITE_UPSTREAM,
    VAST,
    each,
    for_rows,
    forward,
)
from opvet.inputs.specs import CallSpec, CaseSet, Family, ValuePlan, aligned
from opvet.ops.operator import ANY, INEXACT, NUMBERS, ORDERED, REAL, operator
from opvet.ops.unary import with_attributes

Axes = int | tuple[int, ...] | None

_ONE_AXIS: list[tuple[Shape, int]] = [
    ((1,), 0),
    ((3, 1), -1),
    ((0, 3), -1),
    *(((3, 3, 3), axis) for axis in (0, 1, 2, -2, -3)),
    ((2, 5, 1, 3), 1),
    ((2, 3, 4), -1),
    ((3, 2), -1),
    ((5, 64), -1),
    ((2, 256), -1),
    ((129,), -1),
]
_NOTHING: list[tuple[Shape, int]] = [((0,), -1), ((3, 0), -1), ((0, 3), 0)]
_SEVERAL_AXES: list[tuple[Shape, Axes]] = [
    ((), None),
    ((3, 5), None),
    ((2, 3, 4), None),
    *(((3, 3, 3), axes) for axes in ((0, 2), (1, 0), (-1, 0), (-2, -1))),
    ((2, 3, 4), (2, 0)),
    ((2, 3, 4), (1,)),
    ((2, 3, 2, 3), (3, 0, -3)),
]


def along(shape: Shape, axis: Axes, **attributes: Any) -> CallSpec:
    return aligned(shape, along=axis, axis=axis, **attributes)


def rows(dtype: DType, plans: Sequence[ValuePlan] = (), long: ValuePlan = LONG_ROWS) -> CaseSet:
    """For operators that work along one axis."""
    return CaseSet(
        plans=plans or for_rows(),
        typical=[along((25, 37), -1), along((5, 19, 5), 1)],
        edges=[along(*edge) for edge in _ONE_AXIS + _NOTHING],
        long=[
            along((4, LONG), -1).using(long),
            along((MANY, 2), 0).using(LONG_COLUMNS),
            along((8, 300), -1).using(forward("spoiled rows")),
        ],
        vast=[
            along((1, EVEN), -1).using(ValuePlan("spiked", upstream="positive")),
            along((1, VAST), -1).using(forward("spiked")),
            along((VAST, 2), -1).using(ValuePlan("normal")),
        ],
        edge_plans=each("normal", "negative", "tied", "varied"),
    )


def logit_rows(dtype: DType) -> CaseSet:
    plans = [*for_rows(hard=f"{HARD_ROWS}, large negative, sweep"), ValuePlan("masked, lowest")]
    return rows(
        dtype, plans, ValuePlan("positive, spiked, masked early, tied", upstream="positive")
    )


def over_axes(case_set: CaseSet, whole: ValuePlan = LONG_COLUMNS, **attributes: Any) -> CaseSet:
    """Add several axes, `keepdims` and further attributes, whose choices take turns."""

    def extend(specs: Sequence[CallSpec], turn: int = 1) -> list[CallSpec]:
        def chosen(number: int) -> dict[str, Any]:
            extra = {name: each[number * turn % len(each)] for name, each in attributes.items()}
            return {"keepdims": bool(number * turn % 2), **extra}

        return [replace(f, attributes={**f.attributes, **chosen(i)}) for i, f in enumerate(specs)]

    several = [along(*edge) for edge in _SEVERAL_AXES for _ in range(2)]
    return CaseSet(
        case_set.plans,
        extend(case_set.typical),
        extend([*case_set.edges, *several, along((0, 3), None)]),
        extend([*case_set.long, along((37, 131), None).using(whole)], 0),
        extend(case_set.vast, 0),
        case_set.edge_plans,
    )


def reducing(dtype: DType) -> CaseSet:
    return over_axes(rows(dtype))


def reducing_logits(dtype: DType) -> CaseSet:
    return over_axes(logit_rows(dtype))


def reducing_something(dtype: DType) -> CaseSet:
    """For a reduction that has no value for an empty row."""
    case_set = reducing_logits(dtype)

    def has_elements(spec: CallSpec) -> bool:
        return all(spec.tensors[0].shape[axis] for axis in spec.tensors[0].along)

    return replace(case_set, edges=list(filter(has_elements, case_set.edges)))


def reducing_with_correction(dtype: DType) -> CaseSet:
    case_set = over_axes(rows(dtype), correction=(0, 1, 1))
    more = [along((3, n), -1, keepdims=False, correction=c) for n, c in ((5, 2), (5, 0.5), (1, 1))]
    return replace(case_set, edges=[*case_set.edges, *more])


def _filled(case_set: CaseSet, plan: ValuePlan) -> CaseSet:
    """Give the long specs values of their own. The vast ones are too slow to scan in steps."""
    long = [spec.using(plan) for spec in case_set.long if spec.plan and spec.plan.upstream]
    return replace(case_set, long=long, vast=[case_set.vast[1].using(forward(plan.first))])


def factor_rows(dtype: DType) -> CaseSet:
    """Rows whose partial products stay in range, in whatever order they are taken."""
    plans = [*each("factors", "factors and zeros"), forward("spoiled factors"), NON_FINITE_UPSTREAM]
    case_set = replace(rows(dtype, plans), edge_plans=plans[:2])
    return _filled(case_set, plans[0])


def reducing_factors(dtype: DType) -> CaseSet:
    return over_axes(factor_rows(dtype), whole=ValuePlan("factors"))


def reducing_truths(dtype: DType) -> CaseSet:
    """Rows in which one element decides the answer."""
    deciding = forward("one zero, one nonzero, nonzero, zeros")
    plans = [deciding, forward("normal, tied, tiny, wide, sparse"), forward("special")]
    case_set = replace(rows(dtype, plans), edge_plans=[deciding, forward("one nonzero")])
    long = [along((12, LONG), -1).using(deciding), along((MANY, 4), 0).using(deciding)]
    vast = [along((2, VAST), -1).using(deciding), along((VAST, 2), -1).using(deciding)]
    return over_axes(replace(case_set, long=long, vast=vast), whole=deciding)


def reducing_with_order(dtype: DType) -> CaseSet:
    case_set = reducing_something(dtype)
    return with_attributes(case_set, *({"ord": order} for order in (2, 1, np.inf, 3, -np.inf)))


def scanning_logits(dtype: DType) -> CaseSet:
    return _filled(
        logit_rows(dtype), ValuePlan("positive, spiked, tied, normal", upstream="positive")
    )


def differences(dtype: DType) -> CaseSet:
    case_set = with_attributes(rows(dtype), {"n": 1}, {"n": 2})
    return replace(case_set, edges=[*case_set.edges, along((3, 9), -1, n=3)])


def _reduction(name: str, function: Any, family: Family, kinds: str, **options: Any) -> None:
    @operator(family, kinds, name=name, **options)
    def reference(x: Any, *, axis: Axes = None, keepdims: bool = False) -> Any:
        return function(x, axis, keepdims=keepdims)


_reduction("sum", np.sum, reducing, ANY)
_reduction("mean", np.mean, reducing, INEXACT)
_reduction("prod", np.prod, reducing_factors, NUMBERS)
_reduction("max", np.max, reducing_something, ORDERED + "b")
_reduction("min", np.min, reducing_something, ORDERED + "b")
_reduction("logsumexp", np.logaddexp.reduce, reducing_logits, REAL)
for _name in ("all", "any", "count_nonzero"):
    _reduction(_name, getattr(np, _name), reducing_truths, ANY, differentiable=False)


@operator(reducing_with_correction, INEXACT)
def var(x: Any, *, axis: Axes = None, keepdims: bool = False, correction: float = 0) -> Any:
    return np.var(x, axis, keepdims=keepdims, correction=correction)


@operator(rows, ANY)
def cumsum(x: Any, *, axis: int) -> Any:
    return np.cumsum(x, axis)


@operator(reducing_with_correction, INEXACT)
def std(x: Any, *, axis: Axes = None, keepdims: bool = False, correction: float = 0) -> Any:
    return np.std(x, axis, keepdims=keepdims, correction=correction)


@operator(reducing)
def nansum(x: Any, *, axis: Axes = None, keepdims: bool = False) -> Any:
    return np.sum(np.where(np.isnan(x), 0, x), axis, keepdims=keepdims)


@operator(reducing_with_order, INEXACT)
def vector_norm(x: Any, *, axis: Any = None, keepdims: bool = False, ord: float = 2) -> Any:
    return np.linalg.vector_norm(x, axis=axis, keepdims=keepdims, ord=ord)


@operator(factor_rows, NUMBERS)
def cumprod(x: Any, *, axis: int) -> Any:
    return np.cumprod(x, axis)


@operator(scanning_logits, ORDERED)
def cummax(x: Any, *, axis: int) -> Any:
    return np.maximum.accumulate(x, axis)


@operator(scanning_logits, ORDERED)
def cummin(x: Any, *, axis: int) -> Any:
    return np.minimum.accumulate(x, axis)


@operator(scanning_logits)
def logcumsumexp(x: Any, *, axis: int) -> Any:
    return np.logaddexp.accumulate(x, axis)


@operator(differences, NUMBERS)
def diff(x: Any, *, axis: int = -1, n: int = 1) -> Any:
    return np.diff(x, n, axis)
