"""The catalogue in NumPy and SciPy. Standalone scripts quote these functions.

Half types are widened to float32 around every sum, as NumPy's manual advises, and around
the operators that NumPy has no single function for.
"""

import functools
import math
from typing import Any

import numpy as np
from scipy import special

add, subtract, multiply, divide, pow = np.add, np.subtract, np.multiply, np.divide, np.power
maximum, floor_divide, remainder = np.maximum, np.floor_divide, np.remainder
exp, log1p, expm1, tanh, abs = np.exp, np.log1p, np.expm1, np.tanh, np.abs
max, take, reshape = np.max, np.take, np.reshape


def _wide(x: Any) -> Any:
    return x.astype(np.float32) if x.dtype.name in ("float16", "bfloat16") else x


def _like(out: Any, x: Any) -> Any:
    return out.astype(x.dtype) if x.dtype.name in ("float16", "bfloat16") else out


def sigmoid(x: Any) -> Any:
    if np.iscomplexobj(x):
        raise TypeError("SciPy's expit does not support complex values")
    return _like(special.expit(_wide(x)), x)


def softplus(x: Any) -> Any:
    return _like(np.logaddexp(_wide(x), 0), x)


def relu(x: Any) -> Any:
    return np.maximum(x, np.zeros_like(x))


def gelu(x: Any) -> Any:
    return _like(_wide(x) * special.ndtr(_wide(x)), x)


def silu(x: Any) -> Any:
    return _like(_wide(x) * special.expit(_wide(x)), x)


def add_n(*xs: Any) -> Any:
    return _like(functools.reduce(np.add, map(_wide, xs)), xs[0])


def sum(x: Any, **attributes: Any) -> Any:
    return _like(np.sum(_wide(x), **attributes), x)


def mean(x: Any, **attributes: Any) -> Any:
    return _like(np.mean(_wide(x), **attributes), x)


def var(x: Any, **attributes: Any) -> Any:
    return _like(np.var(_wide(x), **attributes), x)


def cumsum(x: Any, axis: int) -> Any:
    return _like(np.cumsum(_wide(x), axis), x)


def logsumexp(x: Any, axis: Any, keepdims: bool) -> Any:
    top = np.max(_wide(x), axis, keepdims=True, initial=-np.inf)
    top = np.where(np.isfinite(top), top, 0)
    out = np.log(np.sum(np.exp(_wide(x) - top), axis, keepdims=keepdims))
    return _like(out + top.reshape(out.shape), x)


def softmax(x: Any, axis: int) -> Any:
    return _like(special.softmax(_wide(x), axis), x) if x.size else x


def log_softmax(x: Any, axis: int) -> Any:
    logits = _wide(x) - np.max(_wide(x), axis, keepdims=True, initial=-np.inf)
    return _like(logits - np.log(np.sum(np.exp(logits), axis, keepdims=True)), x)


def rms_norm(x: Any, weight: Any, eps: float) -> Any:
    scale = 1 / np.sqrt(np.mean(np.square(_wide(x)), -1, keepdims=True) + eps)
    return _like(_wide(x) * scale * _wide(weight), x)


def layer_norm(x: Any, weight: Any, bias: Any, eps: float) -> Any:
    centred = _wide(x) - np.mean(_wide(x), -1, keepdims=True)
    return _like(rms_norm(centred, weight, eps) + _wide(bias), x)


def matmul(x: Any, y: Any) -> Any:
    return _like(np.matmul(_wide(x), _wide(y)), x)


def conv2d(x: Any, weight: Any, stride: Any, padding: Any, dilation: Any, groups: int) -> Any:
    padded = np.pad(_wide(x), [(0, 0), (0, 0), (padding[0],) * 2, (padding[1],) * 2])
    span = tuple(d * (size - 1) + 1 for d, size in zip(dilation, weight.shape[2:], strict=True))
    windows = np.lib.stride_tricks.sliding_window_view(padded, span, (2, 3))
    windows = windows[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]
    parts = map(
        np.tensordot,
        np.split(windows, groups, 1),
        np.split(_wide(weight), groups),
        [((1, 4, 5), (1, 2, 3))] * groups,
    )
    return _like(np.moveaxis(np.concatenate(list(parts), -1), -1, 1), x)


def flatten(x: Any, start_axis: int, stop_axis: int) -> Any:
    x = np.atleast_1d(x)
    before, after = x.shape[: start_axis % x.ndim], x.shape[stop_axis % x.ndim + 1 :]
    return x.reshape(*before, math.prod(x.shape[len(before) : x.ndim - len(after)]), *after)


def pad(x: Any, pad_width: Any, mode: Any, constant_values: float) -> Any:
    options = {"constant_values": constant_values} if mode == "constant" else {}
    return np.pad(x, pad_width, mode, **options)


def cast(x: Any, dtype: Any) -> Any:
    return x.astype(dtype)


def dropout(x: Any, p: float) -> Any:
    keep = np.random.random(x.shape) >= p
    return _like(np.where(keep, _wide(x) / (1 - p), 0), x)
