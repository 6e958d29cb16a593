"""Elementwise functions of tensors that broadcast."""

from dataclasses import replace
from typing import Any

import numpy as np

from opvet.dtypes import Array, DType
from opvet.inputs.axes import Shape
from opvet.inputs.plans import LONG, LONG_COLUMNS, MANY, NON_FINITE_UPSTREAM, VAST, each, forward
from opvet.inputs.specs import CallSpec, CaseSet, ValuePlan, aligned
from opvet.ops.operator import ANY, INEXACT, NUMBERS, ORDERED, REAL, operator, ufuncs

_EQUAL: list[Shape] = [(), (1,), (0,), (64,), (257,)]
_UNEQUAL: list[tuple[Shape, Shape]] = [
    ((5, 7), ()),
    ((5, 7), (1,)),
    ((5, 7), (7,)),
    ((4, 4), (4, 1)),
    ((3, 4, 5), (3, 1, 5)),
    ((2, 3, 2, 5), (3, 1, 1)),
    ((0, 3), (1, 3)),
]
_MUTUAL: list[tuple[Shape, Shape]] = [((5, 1), (1, 7)), ((2, 1, 4), (3, 1)), ((1, 1), ())]


def _against(scalar: float) -> CallSpec:
    """Kernels have shortcuts for a scalar operand, such as a square root for a power of 0.5."""
    spec = aligned((70,), ())
    tensors = spec.tensors[0], replace(spec.tensors[1], fixed=np.array(scalar))
    return CallSpec(tensors, plan=forward("special"))


def broadcasting(dtype: DType) -> CaseSet:
    pairs = [*((s, s) for s in _EQUAL), *_UNEQUAL, *(p[::-1] for p in _UNEQUAL), *_MUTUAL]
    scalars = (0.5, 2, 3, -1, -0.0) if dtype.kind == "f" else ()
    return CaseSet(
        plans=[
            *each("normal", "landmarks", "wide, varied, varied, whole, tied, offset"),
            ValuePlan("varied positive, normal, near one", "normal, whole, large"),
            forward("special"),
            NON_FINITE_UPSTREAM,
        ],
        # Room for every pair of special values.
        typical=[aligned((23, 37), (23, 37))],
        edges=[*(aligned(*pair) for pair in pairs), *map(_against, scalars)],
        long=[
            aligned((LONG,), (LONG,)).using(ValuePlan("varied positive", "normal")),
            aligned((MANY, 2), (2,)).using(LONG_COLUMNS),
            aligned((2, 1), (2, MANY)).using(LONG_COLUMNS),
        ],
        vast=[aligned((VAST,), (VAST,)).using(ValuePlan("positive", "normal"))],
        edge_plans=[*each("normal", "varied", "tied"), ValuePlan("positive", "normal")],
    )


def divisible(x: Array, y: Array) -> tuple[Array, Array]:
    """Avoid the two integer divisions that C leaves undefined, and that trap on some chips."""
    lowest = np.iinfo(x.dtype).min
    return np.where(x == lowest, x + (lowest < 0), x).astype(x.dtype), y + (y == 0)


def _natural_exponent(x: Array, y: Array) -> tuple[Array, Array]:
    return x, y % 40


def several(dtype: DType) -> CaseSet:
    def spec(count: int, *shape: int) -> CallSpec:
        return aligned(*[shape] * count)

    return CaseSet(
        plans=[*each("normal", "varied, huge, whole"), forward("special"), NON_FINITE_UPSTREAM],
        typical=[spec(3, 9, 37)],
        edges=[spec(1, 5), spec(2), spec(2, 0, 3), spec(4, 64), spec(5, 2, 3, 4), spec(9, 3)],
        long=[spec(3, LONG).using(ValuePlan("normal")), spec(70, 5).using(LONG_COLUMNS)],
        vast=[spec(2, VAST).using(ValuePlan("normal"))],
    )


@operator(several, NUMBERS)
def add_n(*xs: Any) -> Any:
    return np.sum(np.stack(xs), 0).astype(xs[0].dtype)


ufuncs("add multiply", broadcasting, ANY, signed_zeros=True)
ufuncs("subtract", broadcasting, NUMBERS, signed_zeros=True)
ufuncs("divide", broadcasting, INEXACT, signed_zeros=True)
ufuncs("pow", broadcasting, NUMBERS, signed_zeros=True, repair=_natural_exponent)
ufuncs(
    "floor_divide", broadcasting, ORDERED, signed_zeros=True, differentiable=False, repair=divisible
)
ufuncs("remainder", broadcasting, ORDERED, repair=divisible)
ufuncs("atan2 hypot copysign", broadcasting, REAL, signed_zeros=True)
ufuncs("logaddexp", broadcasting, REAL)
ufuncs("nextafter", broadcasting, REAL, signed_zeros=True, differentiable=False)
ufuncs("heaviside", broadcasting, REAL, differentiable=False)
ufuncs("maximum minimum fmax fmin", broadcasting, ORDERED + "b")
ufuncs("fmod", broadcasting, ORDERED, signed_zeros=True, repair=divisible)
