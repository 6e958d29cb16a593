"""Elementwise functions of one tensor: roots, logarithms, trigonometry, rounding and signs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opvet.dtypes import DType
from opvet.inputs.plans import LONG, NON_FINITE_UPSTREAM, VAST, each, forward
from opvet.inputs.specs import CallSpec, CaseSet, Family, ValuePlan, aligned
from opvet.ops.operator import INEXACT, NUMBERS, ORDERED, REAL, operator, ufuncs
from opvet.oracle import special

SHAPES = [(), (1,), (0,), (3, 0, 2), (1, 1), (7,), (64,), (4, 1, 3), (2, 3, 2, 1, 3), (257,)]


def pointwise(dtype: DType) -> CaseSet:
    values = each("normal", "sweep, large, wide, tiny, landmarks", "masked")
    specials = [aligned(shape).using(forward("special")) for shape in ((7,), (15, 32))]
    return CaseSet(
        plans=[*values, forward("special"), NON_FINITE_UPSTREAM],
        typical=[aligned((25, 37)), aligned((2, 3, 5, 7))],
        edges=[*map(aligned, SHAPES), *specials],
        long=[
            aligned((LONG,)).using(ValuePlan("sweep")),
            *[aligned((2**16 + 3,)).using(forward("every half"))] * dtype.half,
        ],
        vast=[aligned((VAST,)).using(ValuePlan("normal"))],
    )


def within(low: float | None, high: float | None = None) -> Family:
    """For a function with a limited real domain, which only the special values then leave."""

    def inside(specs: Sequence[CallSpec]) -> list[CallSpec]:
        return [
            spec
            if spec.plan and not spec.plan.upstream
            else replace(spec, tensors=(replace(spec.tensors[0], low=low, high=high),))
            for spec in specs
        ]

    def family(dtype: DType) -> CaseSet:
        case_set = pointwise(dtype)
        if dtype.kind == "c":
            return case_set
        return CaseSet(
            plans=[*case_set.plans, ValuePlan("near one, small")],
            typical=inside(case_set.typical),
            edges=[*inside(case_set.edges), aligned((4, 37)).using(forward("normal, wide"))],
            long=inside(case_set.long),
            vast=inside(case_set.vast),
        )

    return family


def near_jumps(dtype: DType) -> CaseSet:
    case_set = pointwise(dtype)
    return replace(case_set, plans=[*case_set.plans, forward("near halves")])


def with_attributes(case_set: CaseSet, *choices: dict[str, Any]) -> CaseSet:
    """Give the specs these attributes in turn, and try each choice on special values too."""

    def turns(specs: Sequence[CallSpec]) -> list[CallSpec]:
        return [
            replace(spec, attributes={**spec.attributes, **choices[number % len(choices)]})
            for number, spec in enumerate(specs)
        ]

    hard = replace(case_set.typical[0], plan=forward("special, normal, whole"))
    return replace(
        case_set,
        typical=turns(case_set.typical),
        edges=[*turns(case_set.edges), *turns([hard] * len(choices))],
        long=turns(case_set.long),
        vast=turns(case_set.vast),
    )


POSITIVE = within(0)

ufuncs("exp expm1 log1p tanh", pointwise, INEXACT, signed_zeros=True)
ufuncs("sin cos tan sinh cosh asinh atan exp2 reciprocal", pointwise, INEXACT, signed_zeros=True)
ufuncs("sqrt log log2 log10", POSITIVE, INEXACT, signed_zeros=True)
ufuncs("asin acos atanh", within(-1, 1), INEXACT, signed_zeros=True)
ufuncs("acosh", within(1), INEXACT, signed_zeros=True)
ufuncs("cbrt deg2rad rad2deg", pointwise, REAL, signed_zeros=True)
ufuncs("abs negative positive square conj", pointwise, NUMBERS, signed_zeros=True)
ufuncs("floor ceil trunc", near_jumps, ORDERED, signed_zeros=True, differentiable=False)
ufuncs("sign", pointwise, NUMBERS, differentiable=False)


@operator(near_jumps, ORDERED, name="round", signed_zeros=True, differentiable=False)
def round_to_even(x: Any) -> Any:
    return np.rint(x)


@operator(POSITIVE, INEXACT, signed_zeros=True)
def rsqrt(x: Any) -> Any:
    return special("rsqrt", x)


@operator(pointwise, INEXACT, signed_zeros=True)
def real(x: Any) -> Any:
    return np.real(x)


@operator(pointwise, "c", signed_zeros=True)
def imag(x: Any) -> Any:
    return np.imag(x)


def limits(dtype: DType) -> CaseSet:
    low, high = (-0.5, 1.5) if dtype.inexact else (-2 if dtype.kind == "i" else 1, 5)
    pairs = [(low, high), (0, 6), (low, None), (None, high), (high, high)]
    return with_attributes(pointwise(dtype), *({"min": a, "max": b} for a, b in pairs))


@operator(limits, ORDERED)
def clip(x: Any, *, min: float | None = None, max: float | None = None) -> Any:
    return np.clip(x, min, max)


def replacements(dtype: DType) -> CaseSet:
    return with_attributes(
        pointwise(dtype),
        {"nan": 0.0, "posinf": None, "neginf": None},
        {"nan": 1.5, "posinf": 7.0, "neginf": -3.0},
    )


@operator(replacements, signed_zeros=True)
def nan_to_num(
    x: Any, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Any:
    return np.nan_to_num(x, nan=nan, posinf=posinf, neginf=neginf)
