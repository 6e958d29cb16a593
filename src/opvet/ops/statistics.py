"""Products, norms, tests over rows, and the scans other than a sum."""

from dataclasses import replace
from typing import Any

import numpy as np

from opvet.dtypes import DType
from opvet.inputs.recipes import LONG, MANY, SPOILED_UPSTREAM, VAST, each, forward
from opvet.inputs.specs import Recipe, Samples
from opvet.ops.elementary import with_attributes
from opvet.ops.operator import ANY, INEXACT, NUMBERS, ORDERED, operator
from opvet.ops.reductions import (
    Axes,
    along,
    logit_rows,
    over_axes,
    reducing,
    reducing_something,
    reducing_with_correction,
    rows,
)


def _filled(samples: Samples, recipe: Recipe) -> Samples:
    """Give the long forms values of their own. The vast ones are too slow to scan in steps."""
    long = [form.using(recipe) for form in samples.long if form.recipe and form.recipe.upstream]
    return replace(samples, long=long, vast=[samples.vast[1].using(forward(recipe.first))])


def factor_rows(dtype: DType) -> Samples:
    """Rows whose partial products stay in range, in whatever order they are taken."""
    recipes = [*each("factors", "factors and zeros"), forward("spoiled factors"), SPOILED_UPSTREAM]
    samples = replace(rows(dtype, recipes), edge_recipes=recipes[:2])
    return _filled(samples, recipes[0])


def reducing_factors(dtype: DType) -> Samples:
    return over_axes(factor_rows(dtype), whole=Recipe("factors"))


def reducing_truths(dtype: DType) -> Samples:
    """Rows in which one element decides the answer."""
    deciding = forward("one zero, one nonzero, nonzero, zeros")
    recipes = [deciding, forward("normal, tied, tiny, wide, sparse"), forward("special")]
    samples = replace(rows(dtype, recipes), edge_recipes=[deciding, forward("one nonzero")])
    long = [along((12, LONG), -1).using(deciding), along((MANY, 4), 0).using(deciding)]
    vast = [along((2, VAST), -1).using(deciding), along((VAST, 2), -1).using(deciding)]
    return over_axes(replace(samples, long=long, vast=vast), whole=deciding)


def reducing_with_order(dtype: DType) -> Samples:
    samples = reducing_something(dtype)
    return with_attributes(samples, *({"ord": order} for order in (2, 1, np.inf, 3, -np.inf)))


def scanning_logits(dtype: DType) -> Samples:
    return _filled(logit_rows(dtype), Recipe("positive, spiked, tied, normal", upstream="positive"))


def differences(dtype: DType) -> Samples:
    samples = with_attributes(rows(dtype), {"n": 1}, {"n": 2})
    return replace(samples, edges=[*samples.edges, along((3, 9), -1, n=3)])


@operator(reducing_something, ORDERED + "b", name="min")
def smallest(x: Any, *, axis: Axes = None, keepdims: bool = False) -> Any:
    return np.min(x, axis, keepdims=keepdims)


@operator(reducing_factors, NUMBERS)
def prod(x: Any, *, axis: Axes = None, keepdims: bool = False) -> Any:
    return np.prod(x, axis, keepdims=keepdims)


@operator(reducing_with_correction, INEXACT)
def std(x: Any, *, axis: Axes = None, keepdims: bool = False, correction: float = 0) -> Any:
    return np.std(x, axis, keepdims=keepdims, correction=correction)


@operator(reducing)
def nansum(x: Any, *, axis: Axes = None, keepdims: bool = False) -> Any:
    return np.sum(np.where(np.isnan(x), 0, x), axis, keepdims=keepdims)


@operator(reducing_with_order, INEXACT)
def vector_norm(x: Any, *, axis: Any = None, keepdims: bool = False, ord: float = 2) -> Any:
    return np.linalg.vector_norm(x, axis=axis, keepdims=keepdims, ord=ord)


@operator(reducing_truths, ANY, name="all", differentiable=False)
def all_true(x: Any, *, axis: Axes = None, keepdims: bool = False) -> Any:
    return np.all(x, axis, keepdims=keepdims)


@operator(reducing_truths, ANY, name="any", differentiable=False)
def any_true(x: Any, *, axis: Axes = None, keepdims: bool = False) -> Any:
    return np.any(x, axis, keepdims=keepdims)


@operator(reducing_truths, ANY, differentiable=False)
def count_nonzero(x: Any, *, axis: Axes = None, keepdims: bool = False) -> Any:
    return np.count_nonzero(x, axis, keepdims=keepdims)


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
