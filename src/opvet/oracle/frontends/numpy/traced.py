"""The array that a NumPy reference runs on, unaware that it carries error bounds."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from opvet.dtypes import Array, as_dtype
from opvet.oracle.core.arithmetic import Arithmetic
from opvet.oracle.core.ball import PRIMITIVES, SWEEP, Ball, CannotFollow, in_doubt, lift, some
from opvet.oracle.core.rounding import undecided_where
from opvet.oracle.rules.basic import cast
from opvet.oracle.rules.bits import bit_cast
from opvet.oracle.rules.movement import assign, move, positions
from opvet.oracle.rules.sums import matmul

FUNCTIONS: dict[Any, Callable[..., Any]] = {}
"""Rules for NumPy functions and for ufunc methods, the latter keyed as "add.reduce"."""

_METHODS = (
    "all any argmax argmin argsort clip conj conjugate cumprod cumsum diagonal dot max mean min"
    " prod ravel repeat round squeeze std sum swapaxes take trace var"
)


def cannot_follow(call: str, hint: str | None = None) -> NoReturn:
    raise CannotFollow(
        f"the oracle cannot follow {call}",
        hint or "write it with other NumPy calls, or give it a rule with opvet.register",
    )


class Traced(NDArrayOperatorsMixin):
    """A mutable name for a ball. Writes reach the array that it is a view of, as in NumPy."""

    __slots__ = ("_ball", "_base", "_seen", "_view")

    _seen: Ball
    _view: Callable[[Ball], Ball]

    def __init__(self, ball: Ball) -> None:
        self._ball = ball
        self._base: Traced | None = None

    @property
    def ball(self) -> Ball:
        if self._base is not None and self._base.ball is not self._seen:
            self._seen = self._base.ball
            self._ball = self._view(self._seen)
        return self._ball

    def derive(self, view: Callable[[Ball], Ball]) -> Traced:
        """Apply a movement, whose result is a view if NumPy's is."""
        source = self.ball
        out = Traced(view(source))
        if np.may_share_memory(out._ball.value, source.value):
            out._base, out._seen = self, source
            out._view = view
        return out

    def write(self, index: Any, update: Ball) -> None:
        if self.ball.discrete:
            update = cast(update, as_dtype(self.ball.value.dtype))
        if self._base is None:
            whole = index is ... and update.shape == self.shape
            self._ball = update if whole else assign(self.ball, index, update)
            return
        numbers = self._view(Ball(positions(self._base.shape), update.arithmetic)).value[index]
        shape = self._base.shape
        self._base.write(np.unravel_index(numbers, shape) if shape else ..., update)

    def lift(self, other: Any) -> Ball:
        return ball_of(other, self._ball.arithmetic)

    shape = property(lambda self: self.ball.shape)
    ndim = property(lambda self: self.ball.ndim)
    size = property(lambda self: self.ball.value.size)
    T = property(np.transpose)
    mT = property(lambda self: np.swapaxes(self, -1, -2))
    real = property(np.real)
    imag = property(np.imag)

    @property
    def dtype(self) -> Any:
        ball = self.ball
        if ball.discrete and not (ball.declared and ball.declared.packed):
            return ball.value.dtype
        dtype = ball.declared or ball.arithmetic.stored
        if dtype.packed:
            import ml_dtypes

            return np.dtype(getattr(ml_dtypes, dtype.name))
        return np.result_type(dtype.holder, np.complex64) if ball.complex else dtype.real.holder

    def astype(self, dtype: Any, copy: bool = True) -> Traced:
        if dtype in (np.longdouble, np.clongdouble):
            return self.copy()
        return Traced(cast(self.ball, as_dtype(dtype)))

    def view(self, dtype: Any) -> Traced:
        return Traced(bit_cast(self.ball, as_dtype(self.dtype), as_dtype(dtype)))

    def copy(self, order: str = "C") -> Traced:
        return Traced(self.ball)

    def flatten(self) -> Traced:
        return self.reshape(-1).copy()

    def reshape(self, *shape: Any) -> Traced:
        out: Traced = FUNCTIONS[np.reshape](self, shape[0] if len(shape) == 1 else shape)
        return out

    def transpose(self, *axes: Any) -> Traced:
        out: Traced = FUNCTIONS[np.transpose](self, axes[0] if len(axes) == 1 else axes or None)
        return out

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS.split():
            return lambda *arguments, **options: getattr(np, name)(self, *arguments, **options)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"an array has no attribute {name!r}")
        cannot_follow(f"ndarray.{name}")

    def __getitem__(self, index: Any) -> Traced:
        plain, doubtful = _plain_index(index)
        out = self.derive(lambda ball: move(lambda values: values[plain], ball))
        return Traced(undecided_where(True, out.ball)) if doubtful else out

    def __setitem__(self, index: Any, update: Any) -> None:
        plain, doubtful = _plain_index(index)
        self.write(plain, self.lift(update))
        if doubtful:
            self.write(..., undecided_where(True, self.ball))

    def __len__(self) -> int:
        return len(self.ball.value)

    def __iter__(self) -> Iterator[Traced]:
        return (self[i] for i in range(len(self)))

    def __repr__(self) -> str:
        return f"Traced({self.ball.value!r})"

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        if not self.ball.discrete:
            cannot_follow(
                "np.asarray, np.array, or a write into a plain array, which drop the error bounds",
                "use the argument as it is, np.stack for a list, and np.zeros_like for a buffer",
            )
        return np.array(self.ball.value, dtype)

    def __bool__(self) -> bool:
        return bool(self._certain())

    def __index__(self) -> int:
        return int(self._certain())

    def item(self) -> Any:
        return self._certain().item()

    __int__ = __index__

    def __float__(self) -> float:
        return float(self._certain())

    def _certain(self) -> Array:
        if not self.ball.discrete:
            cannot_follow(
                "float(), item() or a math function, which drop the error bound",
                "keep the value as an array, and use NumPy's function",
            )
        if self.ball.carried is not None and some(self.ball.carried):
            raise ArithmeticError("the reference branches on a value that rounding may change")
        return self.ball.value

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        name = ufunc.__name__
        SWEEP.get().traits.operators.add(name)
        if method != "__call__":
            rule = FUNCTIONS.get(f"{name}.{method}") or cannot_follow(f"np.{name}.{method}")
            return follow(f"np.{name}.{method}", rule, inputs, options)
        primitive = matmul if name == "matmul" else PRIMITIVES.get(name) or cannot_follow(name)
        result = primitive(*_operands(inputs, self._ball.arithmetic))
        if not options:
            return Traced(result)
        if (dtype := options.pop("dtype", None)) is not None:
            result = cast(result, as_dtype(dtype))
        (out,) = options.pop("out", (None,))
        if options:
            cannot_follow(f"np.{name} with {next(iter(options))}=")
        if not isinstance(out, Traced):
            # `buffer += x` rebinds the name, so a plain buffer need not be written.
            return Traced(result) if out is None or out is inputs[0] else self.__array__()
        out.write(..., result)
        return out

    def __array_function__(
        self, function: Any, types: Any, arguments: Any, options: dict[str, Any]
    ) -> Any:
        name = f"{function.__module__.replace('numpy', 'np')}.{function.__name__}"
        return follow(name, FUNCTIONS.get(function) or cannot_follow(name), arguments, options)


def follow(name: str, rule: Callable[..., Any], arguments: Any, options: dict[str, Any]) -> Any:
    SWEEP.get().traits.operators.add(name.rpartition(".")[2])
    try:
        return rule(*arguments, **options)
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next is None:
            cannot_follow(f"{name} with these arguments ({str(error).partition('() ')[2]})")
        raise


def ball_of(given: Any, arithmetic: Arithmetic) -> Ball:
    if isinstance(given, Traced):
        return given.ball
    if isinstance(given, list | tuple) and any(isinstance(item, Traced) for item in given):
        return move(lambda *rows: np.stack(rows), *(ball_of(item, arithmetic) for item in given))
    return lift(given, arithmetic)


def balls_of(*given: Any) -> list[Ball]:
    """Lift the arguments of a call, of which at least one is traced."""
    return _operands(given, next(a for a in given if isinstance(a, Traced)).ball.arithmetic)


def _operands(given: Sequence[Any], arithmetic: Arithmetic) -> list[Ball]:
    # A Python integer takes the type of an integer array, as it does in NumPy.
    narrow = [a.ball.value.dtype for a in given if isinstance(a, Traced) and a.ball.discrete]
    return [
        ball_of(np.result_type(*narrow, a).type(a) if narrow and type(a) is int else a, arithmetic)
        for a in given
    ]


def _plain_index(index: Any) -> tuple[Any, bool]:
    """Unwrap an index, and tell whether rounding may have changed any of it."""
    parts = index if isinstance(index, tuple) else (index,)
    plain = tuple(np.asarray(part) if isinstance(part, Traced) else part for part in parts)
    return plain, in_doubt([part.ball for part in parts if isinstance(part, Traced)])
