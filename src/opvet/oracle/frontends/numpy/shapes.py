"""Rules for the NumPy functions that only arrange, select or create elements."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from opvet.dtypes import as_dtype
from opvet.oracle.core.ball import Ball, inexact
from opvet.oracle.core.rounding import undecided_where
from opvet.oracle.frontends.numpy.traced import FUNCTIONS, Traced, balls_of, cannot_follow
from opvet.oracle.rules import movement, selection
from opvet.oracle.rules.basic import cast, imaginary, real


def implements(*functions: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(rule: Callable[..., Any]) -> Callable[..., Any]:
        FUNCTIONS.update(dict.fromkeys(functions, rule))
        return rule

    return register


def _plain(given: Any) -> Any:
    return np.asarray(given) if isinstance(given, Traced) else given


def _mover(function: Any) -> Callable[..., Any]:
    def rule(x: Any, *arguments: Any, **options: Any) -> Any:
        others = [a for a in (*arguments, *options.values()) if isinstance(a, Traced)]
        source = x if isinstance(x, Traced) else Traced(others[0].lift(x))
        arguments = tuple(map(_plain, arguments))
        options = {name: _plain(value) for name, value in options.items()}
        out = source.derive(
            lambda ball: movement.move(lambda v: function(v, *arguments, **options), ball)
        )
        for index in others:
            if (doubt := index.ball.carried) is not None:
                # Doubt about one index affects only its own result, where those correspond.
                mask = doubt != 0 if function is np.take_along_axis else np.any(doubt)
                out = Traced(undecided_where(mask, out.ball))
        return out

    return rule


def _joiner(function: Any) -> Callable[..., Any]:
    def rule(arrays: Any, *arguments: Any, **options: Any) -> Traced:
        def join(*parts: Any) -> Any:
            return function(parts, *arguments, **options)

        return Traced(movement.move(join, *balls_of(*arrays)))

    return rule


def _splitter(function: Any) -> Callable[..., Any]:
    def rule(x: Traced, *arguments: Any, **options: Any) -> list[Traced]:
        pieces = function(movement.positions(x.shape), *arguments, **options)
        return [Traced(movement.gather(x.ball, piece)) for piece in pieces]

    return rule


def _reshaper(function: Any) -> Callable[..., Any]:
    def rule(x: Traced, *arguments: Any, **options: Any) -> Traced:
        if options.get("order", "C") != "C":
            return _mover(function)(x, *arguments, **options)  # type: ignore[no-any-return]
        shape = function(x.ball.value, *arguments, **options).shape
        return x.derive(lambda ball: movement.reshape(ball, shape))

    return rule


def _transposer(function: Any) -> Callable[..., Any]:
    def rule(x: Traced, *arguments: Any, **options: Any) -> Traced:
        # In an array whose axes are as long as their numbers, the shape shows where each went.
        axes = function(np.empty(range(x.ndim)), *arguments, **options).shape
        return x.derive(lambda ball: movement.transpose(ball, axes))

    return rule


def _filler(function: Any) -> Callable[..., Any]:
    """For functions that put zeros around the elements."""

    def rule(x: Traced, *arguments: Any, **options: Any) -> Traced:
        numbers = function(movement.positions(x.shape) + 1, *arguments, **options)
        zero = Ball(x.ball.value.dtype.type(0), x.ball.arithmetic)
        return Traced(movement.move(lambda v, fill: np.append(fill, v)[numbers], x.ball, zero))

    return rule


def _query(function: Any) -> Callable[..., Any]:
    return lambda x, *arguments: function(x.ball.value, *arguments)


for _make, _names in (
    (_mover, "take take_along_axis flip fliplr flipud roll rot90 repeat tile diagonal delete"),
    (_joiner, "concatenate stack vstack hstack dstack column_stack"),
    (_splitter, "split array_split hsplit vsplit unstack"),
    (_reshaper, "reshape ravel squeeze expand_dims atleast_1d atleast_2d atleast_3d"),
    (_transposer, "transpose swapaxes moveaxis matrix_transpose"),
    (_filler, "tril triu diag diagflat"),
    (_query, "shape ndim size iscomplexobj isrealobj"),
):
    FUNCTIONS.update({getattr(np, name): _make(getattr(np, name)) for name in _names.split()})
FUNCTIONS[sliding_window_view] = _mover(sliding_window_view)
FUNCTIONS[np.copy] = Traced.copy
FUNCTIONS[np.astype] = Traced.astype
FUNCTIONS[np.real] = lambda x: Traced(real(x.ball))
FUNCTIONS[np.imag] = lambda x: Traced(imaginary(x.ball))
FUNCTIONS[np.result_type] = lambda *given: np.result_type(*(getattr(g, "dtype", g) for g in given))


@implements(np.broadcast_to)
def _broadcast_to(x: Traced, shape: Any) -> Traced:
    return Traced(movement.broadcast(x.ball, np.broadcast_shapes(shape)))


@implements(np.broadcast_arrays)
def _broadcast_arrays(*arrays: Any) -> tuple[Traced, ...]:
    balls = balls_of(*arrays)
    shape = np.broadcast_shapes(*(ball.shape for ball in balls))
    return tuple(Traced(movement.broadcast(ball, shape)) for ball in balls)


@implements(np.pad)
def _pad(x: Traced, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Traced:
    if mode in ("edge", "reflect", "symmetric", "wrap"):
        return _mover(np.pad)(x, pad_width, mode)  # type: ignore[no-any-return]
    if mode != "constant" or np.ndim(constant_values):
        cannot_follow(f"np.pad with mode={mode!r} and these constant_values")
    source, fill = balls_of(x, constant_values)
    if source.discrete:
        fill = cast(fill, as_dtype(source.value.dtype))

    def pad(values: Any, edge: Any) -> Any:
        return np.pad(values, pad_width, constant_values=edge)

    return Traced(movement.move(pad, source, fill))


@implements(np.full_like)
def _full_like(x: Traced, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Traced:
    fill = x.lift(fill_value)
    if dtype is not None or x.ball.discrete or x.ball.complex:
        fill = cast(fill, as_dtype(x.dtype if dtype is None else dtype))
    else:
        fill = inexact(fill)
    shape = x.shape if shape is None else np.broadcast_shapes(shape)
    return Traced(movement.move(lambda value: np.full(shape, value), fill))


FUNCTIONS[np.zeros_like] = lambda x, dtype=None, shape=None: _full_like(x, 0, dtype, shape=shape)
FUNCTIONS[np.ones_like] = lambda x, dtype=None, shape=None: _full_like(x, 1, dtype, shape=shape)
FUNCTIONS[np.empty_like] = FUNCTIONS[np.zeros_like]


@implements(np.where)
def _where(condition: Any, x: Any, y: Any) -> Traced:
    tracer = next(a for a in (condition, x, y) if isinstance(a, Traced))
    branches = balls_of(x, y) if Traced in (type(x), type(y)) else map(tracer.lift, (x, y))
    return Traced(selection.where(tracer.lift(condition), *branches))


@implements(np.clip)
def _clip(x: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = a_min if min is None else min, a_max if max is None else max
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


@implements(np.nan_to_num)
def _nan_to_num(x: Traced, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    largest = x.ball.arithmetic.stored.largest
    out = np.where(np.isnan(x), nan, x)
    out = np.where(x == np.inf, largest if posinf is None else posinf, out)
    return np.where(x == -np.inf, -largest if neginf is None else neginf, out)


@implements(np.sort)
def _sort(x: Traced, axis: int = -1, kind: Any = None, stable: Any = None) -> Traced:
    return Traced(selection.sort(x.ball, axis)[0])


@implements(np.argsort)
def _argsort(x: Traced, axis: int = -1, kind: Any = None, stable: Any = None) -> Traced:
    _, order, tied = selection.sort(x.ball, axis)
    return Traced(order if stable or kind == "stable" else undecided_where(tied, order))


@implements("add.at")
def _add_at(x: Traced, index: Any, terms: Any) -> None:
    numbers = movement.positions(x.shape)
    targets = Traced(Ball(numbers, x.ball.arithmetic))[index].ball.value
    updates = movement.broadcast(x.lift(terms), targets.shape)
    joined = movement.move(np.append, x.ball, updates)
    x.write(..., movement.scatter_add(joined, np.append(numbers, targets), x.shape))


@implements(np.put_along_axis)
def _put_along_axis(x: Traced, indices: Any, values: Any, axis: int) -> None:
    targets = np.take_along_axis(movement.positions(x.shape), _plain(indices), axis)
    x.write(np.unravel_index(targets, x.shape), x.lift(values))
