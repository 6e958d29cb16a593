"""PyTorch's reductions, scans, sorts and products."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opvet.dtypes import as_dtype
from opvet.oracle.composites import log_softmax, log_softmax_of_a_loss, softmax
from opvet.oracle.core.ball import NoRadius
from opvet.oracle.core.rounding import undecided_where
from opvet.oracle.frontends.aten.table import rule
from opvet.oracle.frontends.numpy.traced import Traced
from opvet.oracle.rules import selection


def _axes(x: Any, dim: Any) -> Any:
    """PyTorch lets a 0-d tensor have axis 0, and takes an empty list for all axes."""
    if x.ndim == 0 or dim is None or dim == []:
        return None
    return tuple(dim) if isinstance(dim, list | tuple) else dim


def _typed(x: Any, dtype: Any) -> Any:
    return x if dtype is None else x.astype(as_dtype(dtype))


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    # The graph gives every result its shape, so `keepdim` needs no code.
    def reduce(x: Any, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
        return function(_typed(x, dtype), _axes(x, dim))

    return reduce


_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "sum": np.sum,
    "mean": np.mean,
    "prod": np.prod,
    "amax max": np.max,
    "amin min": np.min,
    "argmax": np.argmax,
    "argmin": np.argmin,
    "logsumexp": np.logaddexp.reduce,
    "nansum": lambda x, axes: np.sum(np.where(np.isnan(x), 0, x), axes),
}
for _names, _function in _REDUCTIONS.items():
    rule(_names)(_reduction(_function))
rule("any")(lambda x, dim=None, keepdim=False: x != 0 if dim == [] else np.any(x, _axes(x, dim)))
rule("all")(lambda x, dim=None, keepdim=False: x != 0 if dim == [] else np.all(x, _axes(x, dim)))


def _with_position(extreme: Any, position: Any) -> Callable[..., Any]:
    return lambda x, dim, keepdim=False: (extreme(x, _axes(x, dim)), position(x, _axes(x, dim)))


rule("max.dim")(_with_position(np.max, np.argmax))
rule("min.dim")(_with_position(np.min, np.argmin))


@rule("var.correction")
def _var(x: Any, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    return np.var(x, _axes(x, dim), correction=1 if correction is None else correction)


rule("std.correction")(lambda *arguments, **options: np.sqrt(_var(*arguments, **options)))
rule("var_mean.correction")(lambda x, dim=None, **o: (_var(x, dim, **o), np.mean(x, _axes(x, dim))))
rule("std_mean.correction")(
    lambda x, dim=None, **o: (np.sqrt(_var(x, dim, **o)), np.mean(x, _axes(x, dim)))
)


@rule("linalg_vector_norm")
def _norm(x: Any, order: Any = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
    return np.linalg.vector_norm(_typed(x, dtype), axis=_axes(x, dim), ord=order)


def _scan(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, dim, dtype=None: function(np.atleast_1d(_typed(x, dtype)), dim)


rule("cumsum")(_scan(np.cumsum))
rule("cumprod")(_scan(np.cumprod))
rule("logcumsumexp")(_scan(np.logaddexp.accumulate))


def _running(extreme: Any) -> Callable[..., Any]:
    def scan(x: Any, dim: int) -> Any:
        x = np.atleast_1d(x)
        values = extreme.accumulate(x, dim)
        steps = np.moveaxis(np.indices(np.moveaxis(x, dim, 0).shape)[0], 0, dim)
        return values, np.maximum.accumulate(np.where((x == values) | np.isnan(x), steps, 0), dim)

    return scan


rule("cummax")(_running(np.maximum))
rule("cummin")(_running(np.minimum))


rule("_softmax")(lambda x, dim, half_to_float: softmax(np.atleast_1d(x), axis=dim))
rule("_log_softmax")(lambda x, dim, half_to_float: log_softmax(np.atleast_1d(x), axis=dim))


def log_softmax_on_the_way(x: Any, dim: int, half_to_float: bool) -> Any:
    return log_softmax_of_a_loss(np.atleast_1d(x), axis=dim)


@rule("sort")
def _sort(x: Any, dim: int = -1, descending: bool = False, stable: bool | None = None) -> Any:
    values, order, tied = selection.sort((x if x.ndim else x.reshape(1)).ball, dim, descending)
    return Traced(values), Traced(order if stable else undecided_where(tied, order))


@rule("topk")
def _topk(x: Any, k: int, dim: int = -1, largest: bool = True, ordered: bool = True) -> Any:
    if not ordered and k > 1:
        raise NoRadius("an unsorted topk has an order of PyTorch's own")
    return [np.take(part, np.arange(k), dim) for part in _sort(x, dim, largest)]


@rule("kthvalue")
def _kthvalue(x: Any, k: int, dim: int = -1, keepdim: bool = False) -> list[Any]:
    return [np.take(part, k - 1, dim) for part in _sort(x, dim)]


@rule("median.dim")
def _median(x: Any, dim: int, keepdim: bool = False) -> Any:
    value, position = _kthvalue(x, (np.atleast_1d(x).shape[dim] + 1) // 2, dim)
    has_nan = np.any(np.isnan(np.atleast_1d(x)), dim)
    return np.where(has_nan, np.nan, value), Traced(
        undecided_where(np.asarray(has_nan), position.ball)
    )


rule("median")(lambda x: _median(x.reshape(-1), 0)[0] if x.size else np.nan)
rule("mm bmm mv dot")(lambda x, y: x @ y)


def _plus_product(base: Any, product: Any, beta: Any, alpha: Any) -> Any:
    scaled = product if alpha == 1 else product * alpha
    return scaled if beta == 0 else scaled + (base if beta == 1 else base * beta)


@rule("addmm addmv baddbmm")
def _addmm(base: Any, x: Any, y: Any, *, beta: Any = 1, alpha: Any = 1) -> Any:
    return _plus_product(base, x @ y, beta, alpha)


@rule("addbmm")
def _addbmm(base: Any, x: Any, y: Any, *, beta: Any = 1, alpha: Any = 1) -> Any:
    return _plus_product(base, np.einsum("bij,bjk->ik", x, y), beta, alpha)
