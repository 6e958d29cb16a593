"""Elementwise functions of one tensor: roots, logarithms, trigonometry, rounding and signs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opvet.dtypes import DType
from opvet.inputs.recipes import LONG, SPOILED_UPSTREAM, VAST, each, forward
from opvet.inputs.specs import Family, Form, Recipe, Samples, aligned
from opvet.ops.operator import INEXACT, NUMBERS, ORDERED, REAL, operator, ufuncs
from opvet.oracle import special

SHAPES = [(), (1,), (0,), (3, 0, 2), (1, 1), (7,), (64,), (4, 1, 3), (2, 3, 2, 1, 3), (257,)]


def pointwise(dtype: DType) -> Samples:
    values = each("normal", "sweep, large, wide, tiny, landmarks", "masked")
    specials = [aligned(shape).using(forward("special")) for shape in ((7,), (15, 32))]
    return Samples(
        recipes=[*values, forward("special"), SPOILED_UPSTREAM],
        typical=[aligned((25, 37)), aligned((2, 3, 5, 7))],
        edges=[*map(aligned, SHAPES), *specials],
        long=[
            aligned((LONG,)).using(Recipe("sweep")),
            *[aligned((2**16 + 3,)).using(forward("every half"))] * dtype.half,
        ],
        vast=[aligned((VAST,)).using(Recipe("normal"))],
    )


@operator(pointwise, INEXACT, signed_zeros=True)
def exp(x: Any) -> Any:
    return np.exp(x)


@operator(pointwise, INEXACT, signed_zeros=True)
def log1p(x: Any) -> Any:
    return np.log1p(x)


@operator(pointwise, INEXACT, signed_zeros=True)
def expm1(x: Any) -> Any:
    return np.expm1(x)


@operator(pointwise, INEXACT, signed_zeros=True)
def tanh(x: Any) -> Any:
    return np.tanh(x)


@operator(pointwise, NUMBERS, name="abs", signed_zeros=True)
def absolute(x: Any) -> Any:
    return np.abs(x)


def within(low: float | None, high: float | None = None) -> Family:
    """For a function with a limited real domain, which only the special values then leave."""

    def inside(forms: Sequence[Form]) -> list[Form]:
        return [
            form
            if form.recipe and not form.recipe.upstream
            else replace(form, slots=(replace(form.slots[0], low=low, high=high),))
            for form in forms
        ]

    def family(dtype: DType) -> Samples:
        samples = pointwise(dtype)
        if dtype.kind == "c":
            return samples
        return Samples(
            recipes=[*samples.recipes, Recipe("near one, small")],
            typical=inside(samples.typical),
            edges=[*inside(samples.edges), aligned((4, 37)).using(forward("normal, wide"))],
            long=inside(samples.long),
            vast=inside(samples.vast),
        )

    return family


def near_jumps(dtype: DType) -> Samples:
    samples = pointwise(dtype)
    return replace(samples, recipes=[*samples.recipes, forward("near halves")])


def with_attributes(samples: Samples, *choices: dict[str, Any]) -> Samples:
    """Give the forms these attributes in turn, and try each choice on special values too."""

    def turns(forms: Sequence[Form]) -> list[Form]:
        return [
            replace(form, attributes={**form.attributes, **choices[number % len(choices)]})
            for number, form in enumerate(forms)
        ]

    hard = replace(samples.typical[0], recipe=forward("special, normal, whole"))
    return replace(
        samples,
        typical=turns(samples.typical),
        edges=[*turns(samples.edges), *turns([hard] * len(choices))],
        long=turns(samples.long),
        vast=turns(samples.vast),
    )


POSITIVE = within(0)

ufuncs("sin cos tan sinh cosh asinh atan exp2 reciprocal", pointwise, INEXACT, signed_zeros=True)
ufuncs("sqrt log log2 log10", POSITIVE, INEXACT, signed_zeros=True)
ufuncs("asin acos atanh", within(-1, 1), INEXACT, signed_zeros=True)
ufuncs("acosh", within(1), INEXACT, signed_zeros=True)
ufuncs("cbrt deg2rad rad2deg", pointwise, REAL, signed_zeros=True)
ufuncs("negative positive square conj", pointwise, NUMBERS, signed_zeros=True)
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


def limits(dtype: DType) -> Samples:
    low, high = (-0.5, 1.5) if dtype.inexact else (-2 if dtype.kind == "i" else 1, 5)
    pairs = [(low, high), (0, 6), (low, None), (None, high), (high, high)]
    return with_attributes(pointwise(dtype), *({"min": a, "max": b} for a, b in pairs))


@operator(limits, ORDERED)
def clip(x: Any, *, min: float | None = None, max: float | None = None) -> Any:
    return np.clip(x, min, max)


def replacements(dtype: DType) -> Samples:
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
