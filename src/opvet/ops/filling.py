"""Tensors that are filled from a number, a range or a list of positions.

A new tensor takes its dtype and its device from `like`, whose values do not matter.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opvet.dtypes import INT64, DType
from opvet.inputs.axes import Shape
from opvet.inputs.plans import LONG, forward
from opvet.inputs.specs import CallSpec, CaseSet, TensorSpec, aligned, in_every_dtype, named
from opvet.ops.operator import ANY, ORDERED, operator
from opvet.ops.placement import creating, fill_values, holding
from opvet.oracle.composites import either

_ANY_VALUES = [forward("normal"), forward("special")]
_NORMAL = _ANY_VALUES[:1]


def fillings(dtype: DType) -> CaseSet:
    usual, *others = fill_values(dtype)
    return CaseSet(
        # A fill that multiplies by zero keeps the NaN that was there.
        plans=_ANY_VALUES,
        typical=[aligned((9, 37), fill_value=usual)],
        edges=[aligned((), fill_value=usual), *(aligned((67,), fill_value=v) for v in others[-2:])],
        long=[aligned((LONG,), fill_value=usual)],
    )


@operator(fillings, ANY, differentiable=False)
def full_like(x: Any, *, fill_value: Any) -> Any:
    return np.full_like(x, fill_value)


operator(fillings, ANY, name="fill", differentiable=False)(full_like)


@operator(
    in_every_dtype(
        _NORMAL,
        aligned((9, 2), shape=(37,), fill_value=1),
        aligned((3,), shape=(2, 5), fill_value=0),
        long=aligned((LONG,), shape=(), fill_value=1),
    ),
    ANY,
    differentiable=False,
)
def full_batch(like: Any, *, shape: Shape, fill_value: Any) -> Any:
    """For each row of `like`, a tensor of this shape."""
    return np.full_like(like, fill_value, shape=(len(like), *shape))


@operator(
    in_every_dtype(
        [*_ANY_VALUES, forward("wide")],
        aligned((), shape=(9, 37)),
        aligned((), shape=()),
        long=aligned((), shape=(LONG,)),
    ),
    ANY,
    signed_zeros=True,
    differentiable=False,
)
def full_from_tensor(value: Any, *, shape: Shape) -> Any:
    return np.broadcast_to(value, shape)


def _literals(dtype: DType) -> list[dict[str, Any]]:
    counted = [
        [bool(n % 3) if dtype.kind == "b" else n + row for n in range(37)] for row in (0, 50)
    ]
    return [{"values": counted}, {"values": fill_values(dtype)}]


@operator(creating(_literals), ANY, differentiable=False)
def asarray(like: Any, *, values: Sequence[Any]) -> Any:
    return holding(like, np.array(values))


def ranges(dtype: DType) -> CaseSet:
    def spec(*limits: float) -> CallSpec:
        return CallSpec(tuple(TensorSpec((), (), fixed=np.array(each)) for each in limits))

    edges = [spec(5, 6, 3), *[spec(90, -3, -4)] * (dtype.kind != "u")]
    return CaseSet(_NORMAL, [spec(2, 120, 1)], edges + [spec(-4, 4, 0.125)] * dtype.inexact)


@operator(ranges, ORDERED, differentiable=False)
def arange_from_tensors(start: Any, stop: Any, step: Any) -> Any:
    count = np.asarray(np.ceil((stop - start) / step).astype(np.int64)).item()
    return (start + step * np.arange(count)).astype(start.dtype)


def _spacings(dtype: DType) -> list[dict[str, Any]]:
    choices = [(-2.0, 7.0, 100), (5.0, 0.5, 8), (3.0, 9.0, 1), (0.0, 1.0, LONG)]
    return [dict(zip(("start", "stop", "num"), each, strict=True)) for each in choices]


@operator(creating(_spacings), differentiable=False)
def linspace(like: Any, *, start: float, stop: float, num: int) -> Any:
    step = np.full_like(like, stop - start, shape=()) / max(num - 1, 1)
    counts = np.arange(num)
    # Kernels count up from the start, or down from the stop.
    return either(start + step * counts, stop - step * (max(num - 1, 1) - counts))


def _counts(shape: Shape, most: int, **attributes: int) -> CallSpec:
    return aligned(shape, **attributes).with_tensors({0: {"low": 0, "high": most}})


@operator(
    in_every_dtype(
        [forward("wide")],
        _counts((37,), 18, classes=19),
        _counts((2, 3, 4), 2, classes=4),
        _counts((), 0, classes=1),
        long=_counts((3,), 100, classes=LONG),
    ),
    "i",
    differentiable=False,
)
def one_hot(indices: Any, *, classes: int) -> Any:
    """The result is float32."""
    return (indices[..., None] == np.arange(classes)).astype(np.float32)


@operator(
    in_every_dtype(
        [forward("wide")],
        _counts((37,), 19, length=19),
        _counts((2, 3), 9, length=4),
        long=_counts((3,), 100, length=LONG),
    ),
    "i",
    differentiable=False,
)
def sequence_mask(lengths: Any, *, length: int) -> Any:
    return np.arange(length) < lengths[..., None]


@operator(
    in_every_dtype(_NORMAL, aligned((9, 37)), aligned(()), aligned((3, 0))),
    ANY,
    differentiable=False,
)
def numel(x: Any) -> Any:
    return np.full_like(x, x.size, np.int64, shape=())


def _guesses(rows: int, count: int, classes: int) -> CallSpec:
    options: dict[str, Any] = {"dtype": INT64, "low": 0, "high": classes - 1}
    guesses = named((rows, count), "rows k", **options)
    return CallSpec(
        (named((rows, count), "rows k"), guesses, named((rows, 1), "rows _", **options))
    )


@operator(
    in_every_dtype(
        [forward("normal"), forward("tied")],
        _guesses(37, 3, 5),
        _guesses(5, 1, 2),
        long=_guesses(LONG, 5, 9),
    ),
    differentiable=False,
)
def accuracy(scores: Any, guesses: Any, labels: Any) -> Any:
    """From the results of topk: the share of the rows that hold their label, in float32."""
    right = np.sum(np.any(guesses == labels, 1))
    return (right / len(labels)).astype(np.float32)
