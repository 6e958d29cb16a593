"""Rules that judging a single call adds to the oracle's, or puts in their place."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from opvet.dtypes import Array, as_dtype
from opvet.oracle.core.rounding import undecided_where
from opvet.oracle.frontends.aten import indexing
from opvet.oracle.frontends.aten.table import RULES
from opvet.oracle.frontends.numpy.traced import Traced
from opvet.oracle.rules.movement import positions


@contextmanager
def own_rules() -> Iterator[None]:
    """Elsewhere the oracle lets the CPU's kernels move elements and fill tensors."""
    usual = {name: RULES[name] for name in OWN_RULES.keys() & RULES.keys()}
    RULES.update(OWN_RULES)
    try:
        yield
    finally:
        for name in OWN_RULES:
            RULES.pop(name, None)
        RULES.update(usual)


def _index(indices: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(slice(None) if each is None else np.asarray(each) for each in indices)


def _along(x: Any, dim: int, index: Any) -> Array:
    """The flat positions that `gather` reads and `scatter` writes."""
    index = np.atleast_1d(np.asarray(index))
    places: list[Any] = list(np.indices(index.shape, sparse=True))
    places[dim] = index
    return np.asarray(np.ravel_multi_index(tuple(places), x.shape or (1,)))


def _put(x: Any, targets: Array, values: Any) -> Traced:
    """Where several values go to one place, any of them may win."""
    out = x.reshape(-1).copy()
    out[targets] = values
    if not isinstance(values, Traced) or values.size == 1:
        return Traced(out.ball)
    contested = np.zeros(x.size, bool)
    contested[targets[out.ball.value[targets] != values.ball.value]] = True
    return Traced(undecided_where(contested, out.ball))


def _scatter(x: Any, dim: int, index: Any, source: Any) -> Traced:
    if isinstance(source, Traced):
        source = np.atleast_1d(source)[tuple(map(slice, np.atleast_1d(index).shape))]
    return _put(x, _along(x, dim, index), source)


def _index_put(x: Any, indices: Any, values: Any, accumulate: bool = False) -> Any:
    targets = np.asarray(positions(x.shape)[_index(indices)])
    if values.ndim > targets.ndim:
        values = values.reshape(values.shape[values.ndim - targets.ndim :])
    if not accumulate:
        return _put(x, targets, values)
    out = x.reshape(-1).copy()
    np.add.at(out, targets, values)
    return out


def _slice_scatter(
    x: Any, source: Any, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Any:
    out = x.copy()
    out[(*[slice(None)] * (dim % x.ndim), slice(start, end, step))] = source
    return out


def _select_scatter(x: Any, source: Any, dim: int, index: int) -> Any:
    index %= x.shape[dim]
    return _slice_scatter(x, np.expand_dims(source, dim), dim, index, index + 1)


def _pad(x: Any, pad: Sequence[int], value: float = 0) -> Any:
    ends = [*[(0, 0)] * (x.ndim - len(pad) // 2), *zip(pad[-2::-2], pad[::-2], strict=True)]
    x = x[tuple(slice(max(-before, 0), min(after, 0) or None) for before, after in ends)]
    return np.pad(x, np.maximum(ends, 0), constant_values=value) if ends else x


def _cat(tensors: Sequence[Any], dim: int = 0) -> Any:
    parts = [each for each in tensors if each.size]
    return np.concatenate(parts, dim) if parts else 0


def _arange(*ends: Any, **options: Any) -> Any:
    # Each element of a range of reals is computed from the start, so it has an error of its own.
    if all(float(each).is_integer() for each in ends):
        return np.arange(*map(int, ends))
    values = np.arange(*ends, dtype=float)
    dtype = as_dtype(options.get("dtype") or torch.get_default_dtype())
    return indexing.factory(torch.ops.aten.arange.default, values, dtype)()


def _power(x: Any, exponent: Any) -> Any:
    """Kernels take these powers in two steps, and may round in between."""
    if isinstance(exponent, Traced) or x.ball.discrete or exponent not in (-0.5, -2, 3):
        return np.power(x, exponent)
    return 1 / np.sqrt(x) if exponent == -0.5 else 1 / (x * x) if exponent == -2 else x * x * x


def _index_copy(x: Any, dim: int, index: Any, source: Any) -> Traced:
    targets = np.take(np.atleast_1d(positions(x.shape)), np.atleast_1d(np.asarray(index)), dim)
    return _put(x, targets, source.reshape(targets.shape))


def _max_pool(usual: Callable[..., Any], *arguments: Any) -> list[Any]:
    """Of several NaN in a window, an index may point at any."""
    values, places = usual(*arguments)
    spoiled = np.isnan(values.ball.value).reshape(places.shape)
    return [values, Traced(undecided_where(spoiled, values.lift(places)))]


def _open_at_nan(usual: Callable[..., Any], position: int, *arguments: Any) -> Traced:
    """For operators that compare, and so give a number for NaN, and not the same one everywhere."""
    out, spoiled = usual(*arguments), np.isnan(arguments[position].ball.value)
    return Traced(undecided_where(np.broadcast_to(spoiled, out.shape), out.ball))


def _hardtanh_backward(gradient: Any, x: Any, low: float, high: float) -> Any:
    return np.where((x <= low) | (x >= high), 0, gradient)


_STEPS = ("sign", "sgn", "heaviside")
_POOLS = ("max_pool2d_with_indices", "max_pool3d_with_indices")
_NAMED: dict[str, Callable[..., Any]] = {
    "zero zeros zeros_like new_zeros": lambda *_, **__: 0,
    "ones ones_like new_ones": lambda *_, **__: 1,
    "arange": _arange,
    "pow.Tensor_Scalar": _power,
    "rsqrt": lambda x: _power(x + 0.0 if x.ball.discrete else x, -0.5),
    "index_copy": _index_copy,
    **{name: functools.partial(_max_pool, RULES[f"aten::{name}"]) for name in _POOLS},
    **{name: functools.partial(_open_at_nan, RULES[f"aten::{name}"], 0) for name in _STEPS},
    "hardtanh_backward": functools.partial(_open_at_nan, _hardtanh_backward, 1),
    "cat": _cat,
    "stack": lambda tensors, dim=0: np.stack(tensors, dim),
    "index _unsafe_index": lambda x, indices: x[_index(indices)],
    "index_select": lambda x, dim, index: np.take(np.atleast_1d(x), index, dim),
    "gather": lambda x, dim, index, **_: x.reshape(-1)[_along(x, dim, index)],
    "scatter.src scatter.value": _scatter,
    "index_put _unsafe_index_put": _index_put,
    "slice_scatter": _slice_scatter,
    "select_scatter": _select_scatter,
    "constant_pad_nd": _pad,
    "tril": np.tril,
    "triu": np.triu,
    "flip": lambda x, dims: np.flip(np.atleast_1d(x), tuple(dims)),
    "roll": lambda x, shifts, dims=(): np.roll(x, tuple(shifts), tuple(dims) or None),
    "repeat": lambda x, repeats: np.tile(x, tuple(repeats)),
}
OWN_RULES = {f"aten::{name}": rule for names, rule in _NAMED.items() for name in names.split()}
