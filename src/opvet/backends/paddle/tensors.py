"""Moving values into and out of Paddle, whichever of its two modes the process is in."""

import functools
from typing import Any

import numpy as np
import paddle
from paddle.base import core

from opvet.backends.modes import Tensor
from opvet.dtypes import Array, DType


@functools.cache
def place_of(device: str) -> Any:
    return paddle.device._convert_to_place(device)


def name_of(place: Any) -> str:
    # A place prints as Place(cpu) or Place(npu:0).
    return str(place).removeprefix("Place(").removesuffix(")")


def upload(raw: Array, dtype: DType, device: str) -> Tensor:
    if not paddle.in_dynamic_mode():
        # Making a tensor would crash the process.
        with paddle.base.dygraph.guard():
            return upload(raw, dtype, device)
    # Paddle reads uint16 as the bits of bfloat16.
    bits = raw.view(np.uint16) if dtype.name == "bfloat16" else raw
    tensor = core.eager.Tensor(value=np.asarray(bits, order="C"), place=place_of(device))
    return tensor.view(getattr(paddle, dtype.name)) if dtype.name.startswith("float8") else tensor


def download(tensor: Tensor) -> Array:
    array: Array = tensor.numpy()
    return array.view(np.int16) if tensor.dtype == paddle.bfloat16 else array
