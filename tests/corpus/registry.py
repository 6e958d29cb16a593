"""Registration, and the few helpers that the model-written corpus files share."""

import functools

import kernels_open as k
import ml_dtypes
import numpy as np
import torch


class Registry:
    """The four tables of one corpus file, in the format of kernels_open."""

    def __init__(self):
        self.tables = {}, {}, {}, {}

    def faulty(self, op, kind, witness):
        """Register a kernel; `witness(kernel)` returns True on showing its fault."""
        faulty, _, kinds, witnesses = self.tables

        def register(kernel):
            faulty[kernel.__name__] = (op, kernel)
            kinds[kernel.__name__] = kind
            witnesses[kernel.__name__] = functools.partial(witness, kernel)
            return kernel

        return register

    def sound(self, op):
        def register(kernel):
            self.tables[1][kernel.__name__] = (op, kernel)
            return kernel

        return register


def on_gradient(x, alter):
    """Copy `x`, passing the gradient that comes back through `alter`."""
    return k._Custom.apply(torch.clone, lambda g, _: (alter(g),), x)


def stretched(x, shape, shrink):
    """Broadcast `x`, leaving `shrink(grad, x.shape)` to reduce the gradient."""
    return k._Custom.apply(lambda v: v.expand(shape).clone(), lambda g, v: (shrink(g, v.shape),), x)


def first_slice(grad, shape):
    """Reduce a gradient to `shape` by keeping the first entry of each broadcast axis."""
    full = (1,) * (grad.ndim - len(shape)) + tuple(shape)
    return grad[tuple(slice(n) for n in full)].sum_to_size(shape)


def as_rows(x):
    """Merge all axes but the last."""
    return x.reshape(x.shape[:-1].numel(), x.shape[-1])


def positions(x):
    """Number the elements of `x` in row-major order."""
    return torch.arange(x.numel()).reshape(x.shape)


def to_numpy(x, dtype=None):
    """Convert to an array, rounding to `dtype` if that is a half type."""
    half = {k.F16: np.float16, k.BF16: ml_dtypes.bfloat16}.get(dtype)
    array = x.detach().numpy()
    with np.errstate(all="ignore"):
        return array.astype(half or array.dtype)


def running_sum(rows, dtype=None):
    """Scan the last axis strictly in order, in the type of `rows` or in the half type `dtype`."""
    array = to_numpy(rows, dtype)
    with np.errstate(all="ignore"):
        sums = np.cumsum(array, -1, array.dtype)
    return torch.from_numpy(sums.astype(np.float32) if dtype in k.HALVES else sums)


def running_total(rows, dtype=None):
    """Sum the last axis strictly in order, starting from zero. Not differentiable."""
    return running_sum(torch.nn.functional.pad(rows, (1, 0)), dtype)[..., -1].clone()


def toward_zero(x, dtype):
    """Round float32 values toward zero to those of a half type. Not differentiable."""
    near = x.detach().to(dtype)
    inward = torch.nextafter(near, torch.zeros_like(near))
    return torch.where(near.float().abs() > x.abs(), inward, near).float()
