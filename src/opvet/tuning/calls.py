"""What PyTorch asks of MIOpen for a call of its convolution, traced or recorded."""

import os
from collections.abc import Sequence
from pathlib import Path

import msgspec

from opvet.convolution import Axes, Convolution
from opvet.errors import UsageError
from opvet.recording import INDEX, Call, Tensor
from opvet.tuning.problem import CHANNELS_FIRST, CHANNELS_LAST, PRECISIONS, Problem

_FORWARD = ("aten::convolution", "aten::_convolution")
_BACKWARD = "aten::convolution_backward"


class _Arguments(msgspec.Struct):
    input: Tensor
    weight: Tensor
    stride: list[int]
    padding: list[int]
    dilation: list[int]
    transposed: bool
    output_padding: list[int]
    groups: int
    output_mask: tuple[bool, bool, bool] | None = None
    """In the backward pass, whether the input, the weight and the bias need a gradient."""


def recorded(call: Call, folder: Path) -> list[Problem]:
    if call.operator not in (*_FORWARD, _BACKWARD):
        return []
    try:
        given = msgspec.convert(call.arguments, _Arguments)
        x, weight, _ = given.output_mask or (True, True, True)
        passes = "B" * x + "W" * weight if call.operator == _BACKWARD else "F"
        # An empty batch returns before any library is asked.
        found = (
            problems(passes, *msgspec.structs.astuple(given)[:8]) if all(given.input.shape) else []
        )
    except ValueError as error:
        raise UsageError(f"{folder / INDEX}: a call of {call.name}: {error}") from error
    for problem in found:
        problem.source = " ".join(filter(None, [call.source or str(folder), call.module]))
    return found


def problems(
    passes: str,
    x: Tensor,
    weight: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> list[Problem]:
    """`passes` has keys of PASSES. An impossible layer raises ValueError."""
    rank = len(x.shape) - 2
    if rank < 1 or len(weight.shape) != len(x.shape):
        raise ValueError("the input and the weight need the same 3 to 5 axes")

    def axes(values: Sequence[int], unit: int) -> Axes:
        # One value may stand for all axes, and PyTorch runs 1-D as 2-D with a height of 1.
        return (unit,) * (rank == 1) + tuple(values) * (rank if len(values) == 1 else 1)

    layer = Convolution(
        x.shape[0],
        x.shape[1],
        weight.shape[1] * groups if transposed else weight.shape[0],
        axes(x.shape[2:], 1),
        axes(weight.shape[2:], 1),
        axes(padding, 0),
        axes(stride, 1),
        axes(dilation, 1),
        groups,
        axes(output_padding, 0) if transposed else (),
    )
    suggested = os.environ.get("PYTORCH_MIOPEN_SUGGEST_NHWC") == "1"
    channels_last = suggested and any(map(_is_channels_last, (x, weight)))
    layouts = (CHANNELS_LAST if channels_last else CHANNELS_FIRST)[len(layer.size)]
    types = PRECISIONS.get(x.dtype, ("FP64", "FP64", "FP64"))
    return [
        Problem(layer, direction, types, layouts, layer.output_size, from_pytorch=True)
        for direction in passes
    ]


def _is_channels_last(tensor: Tensor) -> bool:
    """Whether the strides grow from the channels over the spatial axes to the batch.

    PyTorch takes a tensor that could be either for channels first.
    """
    shape, strides = tensor.shape, tensor.strides
    least = strides[1]
    if len(shape) < 4 or not least:
        return False
    for axis in (1, *range(len(shape) - 1, 1, -1), 0):
        if strides[axis] < least or (axis == 0 and least == strides[1]):
            return False
        least = strides[axis] * shape[axis]
    return True
