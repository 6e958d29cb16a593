"""Looking at a program's tensors, without the kernels that are in question where possible."""

import math
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from opvet import backends, recording
from opvet.checking.execute.buffers import read
from opvet.checking.execute.outcome import WHOLE, HostTensor
from opvet.dtypes import Array, as_dtype
from opvet.errors import UsageError

FINITE, INFINITE, NAN = range(3)
_WATCHED = {torch.float32, torch.bfloat16, torch.float16, torch.float64}
_UNREAD = 77


def _keys() -> tuple[Any, Any]:
    return torch._C._dispatch_tls_local_include_set(), torch._C._dispatch_tls_local_exclude_set()


with ThreadPoolExecutor(1) as _pool:
    # A new thread has no autocast, no mode and no transform.
    _USUAL_KEYS = _pool.submit(_keys).result()


@contextmanager
def apart() -> Iterator[None]:
    """Leave the program's autocast, modes and transforms behind, and add nothing to its output."""
    # warnings.catch_warnings would make the program's own warnings appear again.
    filters, warnings.filters = warnings.filters, [("ignore", None, Warning, None, 0)]
    try:
        with (
            _disable_current_modes(),
            torch._C.DisableTorchFunction(),
            torch.inference_mode(False),
            torch._C._ForceDispatchKeyGuard(*_USUAL_KEYS),
            torch.no_grad(),
        ):
            yield
    finally:
        warnings.filters = filters


def unreadable(tensor: Tensor) -> str:
    """Why its values cannot be had, if so."""
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized:
        return "it takes or gives sparse, nested or quantised tensors"
    if tensor.is_meta or tensor._is_zerotensor():
        return "its tensors have no values"
    if tensor.is_cuda and torch.cuda.is_current_stream_capturing():
        return "it was captured in a CUDA graph"
    try:
        as_dtype(tensor.dtype)
    except UsageError:
        return f"opvet has no {tensor.dtype}"
    return ""


def on_host(tensor: Tensor) -> HostTensor:
    tensor = tensor.detach()
    if not (tensor.is_cpu or tensor.is_contiguous()):
        # One plain transfer, as the device's strided copy is a kernel like any other.
        span = 1 + sum(
            (n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True)
        )
        if span <= 16 * tensor.numel():
            tensor = (
                tensor.as_strided((span,), (1,)).cpu().as_strided(tensor.shape, tensor.stride())
            )
    return read(backends.load("torch"), tensor)


def values_of(tensor: Tensor) -> Array:
    return on_host(tensor).pieces[WHOLE]


def stand_in(tensor: Tensor) -> Array:
    """For a tensor that is only written, or only lends its shape. It takes no memory."""
    return np.broadcast_to(as_dtype(tensor.dtype).round(_UNREAD), tuple(tensor.shape))


def same(first: Array, second: Array) -> bool:
    return np.array_equal(first, second) or np.array_equal(first, second, equal_nan=True)


def finiteness(value: Any) -> int:
    """The worst that a tensor or a number holds."""
    if isinstance(value, float):
        return FINITE if math.isfinite(value) else NAN if math.isnan(value) else INFINITE
    if not isinstance(value, Tensor) or value.dtype not in _WATCHED:
        return FINITE
    if value.layout is not torch.strided or value.is_meta or value.is_nested:
        return FINITE
    # A sum is the quickest pass over a tensor, and is finite only if every element is.
    total = value.sum(dtype=torch.float32) if value.dtype is torch.float16 else value.sum()
    if math.isfinite(total.item()):
        return FINITE
    values = values_of(value)
    return FINITE if np.isfinite(values).all() else NAN if np.isnan(values).any() else INFINITE


def described(tensor: Tensor, values: Array | None = None) -> recording.Tensor:
    dense = tensor.layout is torch.strided and not tensor.is_nested
    shape = () if tensor.is_nested else tuple(tensor.shape)
    strides, offset = (
        (tensor.stride(), tensor.storage_offset()) if dense else ((0,) * len(shape), 0)
    )
    low = high = None
    if values is not None and values.size and values.dtype.kind in "fiu":
        if not np.isfinite(ends := [values.min(), values.max()]).all():
            ends = [
                f(finite) for f in (np.min, np.max) if (finite := values[np.isfinite(values)]).size
            ]
        low, high = [each.item() for each in ends] or (None, None)
    dtype = str(tensor.dtype).removeprefix("torch.")
    return recording.Tensor(shape, strides, dtype, str(tensor.device), low, high, int(offset))
