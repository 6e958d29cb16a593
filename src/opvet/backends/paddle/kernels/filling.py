import math
from typing import Any

import paddle
from paddle import Tensor, _C_ops
from paddle.base import framework
from paddle.nn import functional

from opvet.backends import modes

full_like, numel = paddle.full_like, paddle.numel


def fill(x: Tensor, fill_value: Any) -> Any:
    if math.isnan(fill_value):
        raise modes.NotRun("Paddle's fill refuses NaN")
    return _C_ops.fill(x, fill_value)


def full_batch(like: Tensor, shape: Any, fill_value: Any) -> Any:
    place = framework._current_expected_place_()
    return _C_ops.full_batch_size_like(like, [-1, *shape], like.dtype, fill_value, 0, 0, place)


def full_from_tensor(value: Tensor, shape: Any) -> Any:
    return _C_ops.full_with_tensor(value, list(shape), value.dtype)


def asarray(like: Tensor, values: Any) -> Any:
    rows = values if isinstance(values[0], list) else [values]
    shape = [len(rows), len(rows[0])] if rows is values else [len(values)]
    flat, place = [each for row in rows for each in row], framework._current_expected_place_()
    return _C_ops.assign_value_(paddle.empty(shape, like.dtype), shape, like.dtype, flat, place)


def arange_from_tensors(start: Tensor, stop: Tensor, step: Tensor) -> Tensor:
    return paddle.arange(start, stop, step, start.dtype)


def linspace(like: Tensor, start: float, stop: float, num: int) -> Tensor:
    return paddle.linspace(start, stop, num, like.dtype)


def one_hot(indices: Tensor, classes: int) -> Tensor:
    return functional.one_hot(indices, classes)


def sequence_mask(lengths: Tensor, length: int) -> Tensor:
    return functional.sequence_mask(lengths, length, "bool")


def accuracy(scores: Tensor, guesses: Tensor, labels: Tensor) -> Any:
    return _C_ops.accuracy(scores, guesses, labels)[0]
