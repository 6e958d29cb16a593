from typing import Any

import numpy as np

from opvet.backends.numpy.kernels import _like, _wide

max = np.max
min, all, any, count_nonzero, diff = np.min, np.all, np.any, np.count_nonzero, np.diff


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


def prod(x: Any, **attributes: Any) -> Any:
    return _like(np.prod(_wide(x), **attributes), x)


def std(x: Any, **attributes: Any) -> Any:
    return _like(np.std(_wide(x), **attributes), x)


def nansum(x: Any, **attributes: Any) -> Any:
    return _like(np.nansum(_wide(x), **attributes), x)


def vector_norm(x: Any, **attributes: Any) -> Any:
    return _like(np.linalg.vector_norm(_wide(x), **attributes), x)


def cumprod(x: Any, axis: int) -> Any:
    return _like(np.cumprod(_wide(x), axis), x)


def cummax(x: Any, axis: int) -> Any:
    return np.maximum.accumulate(x, axis)


def cummin(x: Any, axis: int) -> Any:
    return np.minimum.accumulate(x, axis)


def logcumsumexp(x: Any, axis: int) -> Any:
    return _like(np.logaddexp.accumulate(_wide(x), axis), x)
