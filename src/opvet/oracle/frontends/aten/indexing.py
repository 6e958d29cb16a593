"""PyTorch's primitives that create, move or scatter elements."""

import itertools
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from opvet.dtypes import Array, DType, as_dtype
from opvet.oracle.composites import embedding
from opvet.oracle.core.arithmetic import LIBRARY_COST, Arithmetic
from opvet.oracle.core.ball import Ball, NoRadius, in_doubt, lift, radius_or_zero, some
from opvet.oracle.core.rounding import undecided_where, widened
from opvet.oracle.frontends.aten.arguments import each_of, leaves
from opvet.oracle.frontends.aten.table import rule
from opvet.oracle.frontends.numpy.traced import Traced
from opvet.oracle.rules.movement import move, positions

MOVERS = re.compile(
    r"cat|stack|_?(unsafe_)?index|index_(select|copy|fill|put)|gather|take|put|flip|roll|rot90"
    r"|repeat|tri[lu]|masked_(select|scatter)|(slice_|select_|diagonal_)?scatter|diag_embed"
    r"|block_diag|(constant_pad_nd|re(flection|plication)_pad\dd)|(pixel_(un)?|channel_)shuffle"
    r"|im2col|_?upsample_nearest(_exact)?\dd|max_unpool\dd"
)
_INDEX_ARGUMENTS = {"index", "indices", "mask"}


def by_name(func: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    names = (argument.name for argument in func._schema.arguments)
    return dict(zip(names, args, strict=False)) | dict(kwargs)


def only_moves(func: Any, args: Any, kwargs: Any) -> bool:
    name = func._schema.name.removeprefix("aten::")
    return bool(MOVERS.fullmatch(name)) and not accumulates(func, args, kwargs)


def accumulates(func: Any, args: Any, kwargs: Any) -> bool:
    """Whether this call asks an operator that scatters to add as it goes."""
    given = by_name(func, args, kwargs)
    return bool(given.get("accumulate") or given.get("reduce"))


def ignores_values(func: Any) -> bool:
    return bool(re.fullmatch(r"aten::(new_\w+|\w+_like|zero)", func._schema.name))


def factory(func: Any, values: Array, dtype: DType) -> Callable[[], Callable[[Arithmetic], Ball]]:
    """Make the rule for a primitive whose result does not depend on any tensor's values."""

    def make(arithmetic: Arithmetic) -> Ball:
        if "empty" in func.name():
            return undecided_where(True, lift(np.zeros_like(values), arithmetic))
        ball = lift(values, arithmetic)
        if not dtype.inexact or not some(values != np.rint(values)):
            return ball
        # Ranges and windows are computed from their ends.
        return widened(ball, ball.size.max() * LIBRARY_COST * np.float64(dtype.unit))

    return lambda: make


def _indices(tree: Any) -> Any:
    return each_of(Traced, lambda index: torch.from_numpy(np.array(index)), tree)


def _in_doubt(tree: Any) -> bool:
    return in_doubt([leaf.ball for leaf in leaves(tree) if isinstance(leaf, Traced)])


def move_with(func: Any, *args: Any, **kwargs: Any) -> Traced:
    """Let PyTorch itself move the elements' serial numbers, to see where each one goes."""
    given = by_name(func, args, kwargs)
    first = next(leaf for leaf in leaves(args) if isinstance(leaf, Traced))
    # Number 0 is what the primitive fills with by itself.
    sources = [first.lift(first.ball.value.dtype.type(0))]

    def number(source: Any) -> Any:
        start = sum(ball.value.size for ball in sources)
        sources.append(first.lift(source))
        numbers = torch.from_numpy(np.asarray(positions(sources[-1].shape) + start, float))
        return numbers if isinstance(source, Traced) else start

    for name, value in given.items():
        if name in _INDEX_ARGUMENTS:
            given[name] = _indices(value)
        else:
            given[name] = number(value) if name == "value" else each_of(Traced, number, value)
    ordered = list(given.values())
    origins = func(*ordered[: len(args)], **{name: given[name] for name in kwargs}).long().numpy()
    out = move(lambda *parts: np.concatenate([p.reshape(-1) for p in parts])[origins], *sources)
    indices = [
        value for name, value in by_name(func, args, kwargs).items() if name in _INDEX_ARGUMENTS
    ]
    return Traced(undecided_where(_in_doubt(indices) and _doubtful_reads(func, args, out), out))


def _doubtful_reads(func: Any, args: Any, out: Ball) -> Any:
    """An index in doubt spoils only the elements that it reads, as in a codebook's search."""
    if func is torch.ops.aten.gather.default:
        return radius_or_zero(args[2].ball.carried, args[2].ball) != 0
    if func is torch.ops.aten.index.Tensor and len(args[1]) == 1 and args[1][0].dtype != bool:
        doubt = args[1][0].ball.carried != 0
        return doubt.reshape(doubt.shape + (1,) * (out.ndim - doubt.ndim))
    return True


def locates(func: Any) -> bool:
    return func._schema.name in ("aten::nonzero", "aten::searchsorted", "aten::bucketize")


def run_exactly(func: Any, *args: Any, **kwargs: Any) -> list[Traced]:
    """Integer results are exact, so PyTorch's own serve, where no operand's error changes them."""
    first = next(leaf for leaf in leaves((args, kwargs)) if isinstance(leaf, Traced))

    def run(direction: int) -> list[Array]:
        turn = itertools.cycle([direction, -direction])

        def tensor(operand: Traced) -> torch.Tensor:
            ball = operand.ball
            if ball.discrete:
                return torch.from_numpy(np.array(ball.value))
            moved = ball.value + next(turn) * radius_or_zero(ball.carried, ball)
            return torch.from_numpy(np.array(moved if direction else ball.value, float))

        arguments, options = each_of(Traced, tensor, (args, kwargs))
        options.pop("device", None)
        return [out.numpy() for out in leaves(func(*arguments, **options))]

    results = run(0)
    doubts: list[Any] = [_in_doubt((args, kwargs))] * len(results)
    if doubts[0] and not first.ball.discrete:
        doubts = [
            (low != result) | (high != result) if low.shape == result.shape == high.shape else True
            for low, result, high in zip(run(-1), results, run(1), strict=True)
        ]
    return [Traced(undecided_where(d, first.lift(r))) for d, r in zip(doubts, results, strict=True)]


@rule("clone alias_copy detach_copy lift_fresh_copy prims::clone")
def _clone(x: Any, **_: Any) -> Any:
    return x


@rule("_to_copy prims::convert_element_type")
def _convert(x: Any, dtype: Any = None, **_: Any) -> Any:
    return x if dtype is None else x.astype(as_dtype(dtype))


@rule("copy")
def _copy(target: Any, source: Any, non_blocking: bool = False) -> Any:
    source = source if isinstance(source, Traced) else np.full_like(target, source)
    same = source.ball.discrete and target.ball.discrete
    return source if same or source.dtype == target.dtype else source.astype(target.dtype)


rule("full new_full")(lambda *arguments, **_: arguments[-1])
rule("full_like fill")(lambda x, value, **_: value)
rule("scalar_tensor")(lambda value, **_: value)


@rule("embedding")
def _embedding(table: Any, indices: Any, padding_idx: int = -1, *options: bool) -> Any:
    if options[:1] == (True,):
        raise NoRadius("the oracle has no rule for aten::embedding with scale_grad_by_freq")
    if np.any(np.asarray(indices) < 0):
        raise IndexError("an embedding's index is negative")
    return embedding(table, indices, padding_index=None if padding_idx < 0 else padding_idx)


def _add_at(x: Any, targets: Any, terms: Any) -> Any:
    out = x.reshape(-1).copy()
    np.add.at(out, np.asarray(targets), terms)
    return out


def _numbers(x: Any) -> torch.Tensor:
    return torch.from_numpy(positions(x.shape))


@rule("index_put _unsafe_index_put")
def _index_put(x: Any, indices: Any, values: Any, accumulate: bool = False) -> Any:
    if not accumulate:
        return move_with(torch.ops.aten.index_put.default, x, indices, values)
    out = _add_at(x, torch.ops.aten.index(_numbers(x), _indices(indices)).numpy(), values)
    return Traced(undecided_where(_in_doubt(indices), out.ball))


@rule("scatter_add")
def _scatter_add(x: Any, dim: int, index: Any, source: Any) -> Any:
    x, index, source = map(np.atleast_1d, (x, index, source))
    if index.size == 0:
        return x
    targets = _numbers(x).gather(dim, _indices(index)).numpy()
    out = _add_at(x, targets, source[tuple(map(slice, index.shape))])
    return Traced(undecided_where(_in_doubt(index), out.ball))
