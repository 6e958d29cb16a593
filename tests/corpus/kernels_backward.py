"""PyTorch kernels whose forward pass is right and whose backward pass has one fault.

The kernels are model-written and model-labelled, without sight of the checker. The format and
conventions are those of kernels_open. There is no output-dtype kernel, because autograd casts
gradients, and no signed-zero one, because the sign of a zero gradient is not specified. The
stale-state kernels keep module state: reload between runs.
"""

import math

import kernels_open as k
import numpy as np
import torch
from kernels_open import BF16, F16, F32, F64, HALVES, I64, INF, NAN, _grad, _off, _ones, _ramp, _t
from registry import (
    Registry,
    as_rows,
    first_slice,
    on_gradient,
    positions,
    running_sum,
    running_total,
    stretched,
    to_numpy,
    toward_zero,
)

_REGISTRY = Registry()
FAULTY, SOUND, KIND, WITNESS = _REGISTRY.tables
_faulty = _REGISTRY.faulty


def _cumsum(x, axis, backward=None):
    def scan(rows):
        if backward is None:
            return rows.cumsum(-1)
        return k._Custom.apply(lambda v: v.cumsum(-1), lambda g, _: (backward(g),), rows)

    return k._along(scan, torch.atleast_1d(x), axis)


def _rowwise(forward, backward, x, axis):
    """Map along an axis, with `backward(grad, rows)` working along the last one."""
    return k._along(lambda r: k._Custom.apply(forward, lambda *a: (backward(*a),), r), x, axis)


def _reduction(forward, backward, x, axis, keepdims):
    """Reduce, with `backward(grad, rows)` given a gradient that broadcasts against the rows."""

    def reduce(rows):
        return k._Custom.apply(forward, lambda g, v: (backward(g[..., None], v),), rows)

    return k._reduce(reduce, x, axis, keepdims)


def _softmax(rows):
    return rows.softmax(-1)


def _log_softmax(rows):
    return rows.log_softmax(-1)


def _largest(rows):
    return rows.amax(-1)


def _per_row(parameter, x, total):
    """Repeat a parameter for each row of `x`; `total` reduces its (rows, width) gradient."""
    return stretched(k._up(parameter), x.shape, lambda g, _: total(as_rows(g)))


def _layer_norm_with(inverse_of, x, weight, bias, eps):
    """Normalise correctly, but let backward recompute 1 / deviation as `inverse_of(rows)`."""

    def backward(grad, rows, scale, _):
        inverse = inverse_of(rows)
        unit, scaled = k._centre(rows) * inverse, grad * scale
        slope = k._centre(scaled) - unit * (scaled * unit).mean(-1, keepdim=True)
        return slope * inverse, as_rows(grad * unit).sum(0), as_rows(grad).sum(0)

    inputs = k._up(x), k._up(weight), k._up(bias)
    return k._like(k._Custom.apply(lambda *a: k._layer_norm(*a, eps), backward, *inputs), x)


def _unlike(f, native, *inputs, upstream=None, rtol=1e-2, **attributes):
    """Tell whether the gradient in the first input differs from that of `native` in float64."""
    wide = None if upstream is None else upstream.double()
    want = _grad(native, *(t.detach().double() for t in inputs), upstream=wide, **attributes)
    got = _grad(f, *inputs, upstream=upstream, **attributes)
    return not (got - want).abs().max() <= rtol * want.abs().max()


def _native_layer_norm(x, weight, bias, eps=1e-5):
    return torch.nn.functional.layer_norm(x, weight.shape, weight, bias, eps)


# Strides and offsets


@_faulty("softmax", "strides", lambda f: _unlike(f, _softmax, _ones(2, 3), upstream=_ramp(3, 2).T))
def softmax_backward_dense_upstream(x, axis=-1):
    """Reads the upstream gradient as if it were contiguous."""
    return on_gradient(k._along(_softmax, x, axis), lambda g: k._misread(g, g.storage_offset()))


@_faulty("matmul", "strides", lambda f: _off(_grad(f, _ramp(2, 2).T, _ones(2), wrt=1), [3, 7]))
def matmul_backward_dense_saved_input(x, y):
    """Makes x contiguous for the forward pass but saves the original and reads that densely."""
    return k._patched(k._matmul(k._misread(x, x.storage_offset()), y), k._matmul(x, y))


@_faulty(
    "gelu",
    "strides",
    lambda f: _off(_grad(f, _ones(3) * 9, upstream=_ramp(3)[:1].expand(3)), [1] * 3),
)
def gelu_backward_expanded_upstream(x):
    """Handles permuted and sliced upstream gradients but not zero strides, which sum() makes."""

    def read(grad):
        return k._misread(grad, grad.storage_offset()) if 0 in grad.stride() else grad

    return on_gradient(k._pointwise(k._gelu_value, k._gelu_slope, x), read)


@_faulty(
    "reshape",
    "strides",
    lambda f: _off(_grad(f, _ones(3, 2).T, upstream=_ramp(6), shape=(6,)), _ramp(2, 3)),
)
def reshape_backward_keeps_input_strides(x, shape):
    """Copies the gradient linearly into a buffer with the strides of a permuted input."""

    def write(grad):
        return grad.contiguous().as_strided(x.shape, torch.empty_like(x).stride())

    return on_gradient(x, write).reshape(shape)


@_faulty("multiply", "offset", lambda f: _off(_grad(f, _ones(2), _ramp(4)[2:]), [3, 4]))
def multiply_backward_saved_base_pointer(x, y):
    """Saves the storage of a contiguous y without its offset."""
    saved = k._misread(y, 0) if y.is_contiguous() else y
    return k._like(k._patched(k._up(x) * k._up(saved), k._up(x) * k._up(y)), x)


@_faulty(
    "cumsum", "offset", lambda f: _off(_grad(f, _ones(2), upstream=_ramp(4)[2:], axis=0), [7, 4])
)
def cumsum_backward_upstream_offset(x, axis):
    """Ignores the offset of a contiguous upstream gradient, such as cat() hands back."""
    return on_gradient(_cumsum(x, axis), lambda g: k._misread(g, 0) if g.is_contiguous() else g)


# Tails and sizes


@_faulty(
    "layer_norm", "tail", lambda f: _off(_grad(f, _ones(40, 2), *_ones(2, 2), wrt=2), [40] * 2)
)
def layer_norm_backward_drops_last_rows(x, weight, bias, eps=1e-5):
    """Sums the bias gradient in tiles of 32 rows and loses a partial tile after the first."""

    def total(grad):
        return grad[: max(len(grad) // 32, 1) * 32].sum(0)

    return k._layer_norm(x, weight, _per_row(bias, x, total), eps)


@_faulty("tanh", "tail", lambda f: _off(_grad(f, _ones(19))[-1], 0.419974))
def tanh_backward_scalar_tail(x):
    """After vectors of 16, its scalar tail takes 1 - x^2 where 1 - out^2 is meant."""

    def slope(v):
        tail = (positions(v) >= v.numel() // 16 * 16) & (v.numel() > 16)
        return torch.where(tail, 1 - v * v, k._tanh_slope(v))

    return k._pointwise(torch.tanh, slope, x)


@_faulty("softmax", "tail", lambda f: bool(_grad(f, _ones(256)).sum() > 0.1))
def softmax_backward_empty_tail_mask(x, axis=-1):
    """Masks the last block of its dot product with n % 128 lanes: none at exact multiples."""

    def backward(grad, rows):
        out, n = _softmax(rows), rows.shape[-1]
        stop = n if n % 128 else n - 128
        return out * (grad - (grad * out)[..., :stop].sum(-1, keepdim=True))

    return _rowwise(_softmax, backward, x, axis)


@_faulty("rms_norm", "size", lambda f: _off(_grad(f, _ones(600, 1), _ones(1), wrt=1), [600]))
def rms_norm_backward_partials_overwritten(x, weight, eps=1e-6):
    """Has 512 slots for partial weight gradients; further rows overwrite earlier ones."""
    return k._like(k._rms_norm(x, _per_row(weight, x, lambda g: g[-512:].sum(0)), eps), x)


@_faulty("take", "size", lambda f: _off(_grad(f, _ones(1100), torch.arange(1100), axis=0)[-1], 1))
def take_backward_one_block(x, indices, axis):
    """Scatters with one block of 1024 threads, ignoring any further indices."""
    return k._take(x, indices, axis, lambda out, i, g: out.index_add(0, i[:1024], g[:1024]))


@_faulty("relu", "size", lambda f: _off(_grad(f, -_ones(20000))[-1], 0))
def relu_backward_mask_capacity(x):
    """Saves 2 KiB of mask bits; the gradient of elements past 16384 goes through unmasked."""

    def backward(grad, v):
        return (torch.where((v <= 0) & (positions(v) < 16384), 0, grad),)

    return k._Custom.apply(torch.relu, backward, x)


# Accumulators, overflow and cancellation


@_faulty(
    "add",
    "accumulator",
    lambda f: _off(_grad(f, _ones(512, dtype=BF16), _ones(1, dtype=BF16), wrt=1), [512]),
)
def add_backward_half_atomics(x, y):
    """Sums the gradient of a broadcast y with atomic adds in the half type."""

    def shrink(grad, shape):
        if x.dtype not in HALVES:
            return grad.sum_to_size(shape)
        full = (1,) * (grad.ndim - len(shape)) + tuple(shape)
        axes = tuple(a for a, n in enumerate(full) if n == 1)
        return k._reduce(lambda r: running_total(r, x.dtype), grad, axes, False).reshape(shape)

    return k._like(
        k._up(x) + stretched(k._up(y), torch.broadcast_shapes(x.shape, y.shape), shrink), x
    )


@_faulty(
    "take",
    "accumulator",
    lambda f: _off(_grad(f, _ones(1, dtype=BF16), _t([0] * 512, I64), axis=0), [512]),
)
def take_backward_half_atomics(x, indices, axis):
    """Adds the gradients of repeated indices in the half type, which stalls on a hot row."""

    def scatter(out, index, grad):
        total = to_numpy(out, x.dtype)
        with np.errstate(all="ignore"):
            np.add.at(total, index.numpy(), to_numpy(grad, x.dtype))
        return torch.from_numpy(total.astype(np.float32))

    return k._take(x, indices, axis, scatter if x.dtype in HALVES else None)


@_faulty("cumsum", "accumulator", lambda f: _off(_grad(f, _ones(4096, dtype=F16), axis=0)[0], 4096))
def cumsum_backward_float16_scan(x, axis):
    """Widens bfloat16 for the reverse scan but leaves float16 as it is."""
    return _cumsum(
        x, axis, (lambda g: running_sum(g.flip(-1), F16).flip(-1)) if x.dtype == F16 else None
    )


@_faulty("softplus", "overflow", lambda f: _off(_grad(f, _t([100.0])), [1]))
def softplus_backward_exponential_ratio(x):
    """Takes the slope as e^x / (1 + e^x), which is inf / inf for large inputs."""
    return k._pointwise(
        lambda v: v.relu() + (-v.abs()).exp().log1p(), lambda v: v.exp() / (1 + v.exp()), x
    )


@_faulty("divide", "overflow", lambda f: _off(_grad(f, _t(1e20), _t(1e20), wrt=1), -1e-20))
def divide_backward_squares_divisor(x, y):
    """Divides by y * y, which leaves the range long before x / y / y does."""
    return k._binary(torch.div, lambda g, a, b: (g / b, -g * (a / (b * b))), x, y)


@_faulty("logsumexp", "overflow", lambda f: _off(_grad(f, _t([100, 100])), [0.5, 0.5]))
def logsumexp_backward_unshifted(x, axis=None, keepdims=False):
    """Takes the slope as exp(x) / exp(out), without the shift of its forward pass."""

    def backward(grad, rows):
        return grad * (rows.exp() / k._logsumexp(rows)[..., None].exp())

    return _reduction(k._logsumexp, backward, x, axis, keepdims)


@_faulty(
    "layer_norm",
    "cancellation",
    lambda f: _unlike(f, _native_layer_norm, _ramp(4) + 40000, _t([1, 5, 2, 3]), _ones(4)),
)
def layer_norm_backward_one_pass(x, weight, bias, eps=1e-5):
    """Recomputes the variance in backward as E[x^2] - E[x]^2."""

    def inverse(rows):
        spread = rows.square().mean(-1, keepdim=True) - rows.mean(-1, keepdim=True).square()
        return torch.rsqrt(spread.clamp(min=0) + eps)

    return _layer_norm_with(inverse, x, weight, bias, eps)


@_faulty(
    "cumsum",
    "cancellation",
    lambda f: _off(_grad(f, _ones(3), upstream=_t([1e9, 1, 1]), axis=0), [1e9, 2, 1]),
)
def cumsum_backward_total_minus_prefix(x, axis):
    """Gets suffix sums as total - prefix, so large early gradients wipe out later ones."""

    def backward(grad):
        prefix = grad.cumsum(-1)
        return prefix[..., -1:] - prefix + grad

    return _cumsum(x, axis, backward)


# Special values and degenerate shapes


@_faulty("logsumexp", "non-finite", lambda f: _off(_grad(f, _t([0, -INF])), [1, 0]))
def logsumexp_backward_masked_entries(x, axis=None, keepdims=False):
    """Uses an exp whose range reduction gives NaN at -inf, so masked entries get NaN."""

    def backward(grad, rows):
        return grad * torch.where(rows == -INF, NAN, _softmax(rows))

    return _reduction(k._logsumexp, backward, x, axis, keepdims)


@_faulty(
    "log_softmax",
    "non-finite",
    lambda f: _off(_grad(f, _t([0, -INF]), upstream=_t([1, 0]))[1], 0),
)
def log_softmax_backward_clips_masks(x, axis=-1):
    """Replaces -inf in its saved output by -10, so masked logits receive gradient."""

    def backward(grad, rows):
        out = torch.where(rows == -INF, math.exp(-10), _softmax(rows))
        return grad - out * grad.sum(-1, keepdim=True)

    return _rowwise(_log_softmax, backward, x, axis)


@_faulty(
    "matmul", "non-finite", lambda f: _off(_grad(f, _ones(1), _ones(1), upstream=_t(NAN)), [NAN])
)
def matmul_backward_swallows_nan(x, y):
    """Zeroes non-finite upstream entries, hiding the overflow that a loss scaler looks for."""
    return on_gradient(k._matmul(x, y), lambda g: g.nan_to_num(0.0, 0.0, 0.0))


@_faulty("multiply", "degenerate", lambda f: _off(_grad(f, _ramp(3), _t(2.0), wrt=1), 6))
def multiply_backward_scalar_is_constant(x, y):
    """Takes a 0-d y beside a larger x for a constant, and gives it a zero gradient."""
    if y.ndim == 0 and x.ndim > 0:
        y = on_gradient(y, torch.zeros_like)
    return k._like(k._up(x) * k._up(y), x)


@_faulty("rms_norm", "degenerate", lambda f: _off(_grad(f, _ones(0, 2), _ones(2), wrt=1), [0, 0]))
def rms_norm_backward_empty_batch(x, weight, eps=1e-6):
    """Sums the weight gradient as mean * rows, which is NaN for an empty batch."""
    return k._like(k._rms_norm(x, _per_row(weight, x, lambda g: g.mean(0) * len(g)), eps), x)


@_faulty("softmax", "degenerate", lambda f: _off(_grad(f, _ones(2, 1)), [[0], [0]]))
def softmax_backward_unit_axis_is_identity(x, axis=-1):
    """Passes the gradient straight through an axis of length one, where it should be zero."""

    def normalise(rows):
        return k._patched(rows, _softmax(rows)) if rows.shape[-1] == 1 else _softmax(rows)

    return k._along(normalise, x, axis)


# Axes and broadcasting


@_faulty(
    "sum",
    "axis",
    lambda f: _off(_grad(f, _ones(2, 2), upstream=_ramp(2), axis=-1), [[1, 1], [2, 2]]),
)
def sum_backward_negative_axis(x, axis=None, keepdims=False):
    """Wraps a negative axis by the rank of the output, restoring it one place too early."""
    if keepdims or not isinstance(axis, int) or not -x.ndim < axis < 0:
        return k._reduce(lambda rows: rows.sum(-1), x, axis, keepdims)
    swapped = x.reshape(x.transpose(axis, axis - 1).shape)
    return k._like(k._patched(k._up(swapped).sum(axis - 1), k._up(x).sum(axis)), x)


@_faulty("mean", "axis", lambda f: _off(_grad(f, _ones(2, 2, 2), axis=(0, 1)), _ones(2, 2, 2) / 4))
def mean_backward_counts_first_axis(x, axis=None, keepdims=False):
    """Divides the gradient by the length of only the first of several axes."""

    def backward(grad, rows):
        several = isinstance(axis, tuple | list) and len(axis) > 1
        return (grad / (x.shape[axis[0]] if several else rows.shape[-1])).expand(rows.shape)

    return _reduction(lambda rows: k._real(rows).mean(-1), backward, x, axis, keepdims)


@_faulty("take", "axis", lambda f: _off(_grad(f, _ones(2), _t([-1], I64), axis=0), [0, 1]))
def take_backward_skips_negative_indices(x, indices, axis):
    """Treats negative indices as padding in backward, although forward wraps them."""
    kept = indices.reshape(-1) >= 0
    return k._take(x, indices, axis, lambda out, i, g: out.index_add(0, i[kept], g[kept]))


@_faulty("divide", "broadcast-gradient", lambda f: _off(_grad(f, _ones(4), _ones(1), wrt=1), [-4]))
def divide_backward_averages_divisor(x, y):
    """Averages the gradient of a one-element divisor where it should sum."""
    b = k._real(y)
    if y.numel() == 1:
        b = on_gradient(b, lambda g: g / max(x.numel(), 1))
    return k._like(k._real(x) / b, x)


@_faulty(
    "add",
    "broadcast-gradient",
    lambda f: _off(_grad(f, _ones(2, 2, 3), _ones(1, 2, 1), wrt=1), [[[6], [6]]]),
)
def add_backward_one_run_of_axes(x, y):
    """Sums y's gradient over the first run of broadcast axes only, as a channel bias shows."""

    def shrink(grad, shape):
        full, started = (1,) * (grad.ndim - len(shape)) + tuple(shape), False
        for a, n in enumerate(full):
            if n != grad.shape[a]:
                grad, started = grad.sum(a, keepdim=True), True
            elif started and n != 1:
                break
        return first_slice(grad, shape)

    return k._like(
        k._up(x) + stretched(k._up(y), torch.broadcast_shapes(x.shape, y.shape), shrink), x
    )


# Memory


@_faulty(
    "log_softmax",
    "mutation",
    lambda f: k._changes(_ones(4), lambda g: _grad(f, _ramp(4), upstream=g)),
)
def log_softmax_backward_in_place(x, axis=-1):
    """Along the last axis, builds its result in a contiguous upstream gradient."""

    def backward(grad, v):
        wide = k._up(grad)
        result = wide - _softmax(k._up(v)) * wide.sum(-1, keepdim=True)
        return (grad.contiguous().data.copy_(result),)

    if x.ndim == 0 or axis % x.ndim != x.ndim - 1:
        return k._along(_log_softmax, x, axis)
    return k._Custom.apply(lambda v: k._along(_log_softmax, v, -1), backward, x)


@_faulty("rms_norm", "mutation", lambda f: k._changes(_ramp(4), lambda x: _grad(f, x, _ones(4))))
def rms_norm_backward_reuses_input(x, weight, eps=1e-6):
    """Saves memory by writing the input's gradient over a contiguous input."""

    def overwrite(grad):
        x.contiguous().data.copy_(grad)
        return grad

    return k._like(k._rms_norm(on_gradient(x, overwrite), weight, eps), x)


def _backward_changes_output(f):
    x = _ramp(3).requires_grad_()
    return k._changes(f(x), lambda out: torch.autograd.grad(out, x, _ones(3) * 2))


@_faulty("exp", "mutation", _backward_changes_output)
def exp_backward_scales_output(x):
    """Multiplies the saved output by the upstream gradient in place; the caller still holds it."""
    out = k._like(k._real(x.detach()).exp(), x)

    def backward(grad, v):
        return (out.copy_(grad * k._real(v).exp()).clone(),)

    return k._Custom.apply(lambda _: out.data, backward, x)


@_faulty(
    "take", "uninitialised", lambda f: _off(_grad(f, _ones(3), _t([1], I64), axis=0), [0, 1, 0])
)
def take_backward_clears_up_to_last_index(x, indices, axis):
    """Zeroes the gradient only as far as the largest index."""

    def scatter(out, index, grad):
        stop = int(index.max()) + 1 if len(index) else 0
        out[stop:] = k._junk(out[stop:].shape, out.dtype)
        return out.index_add(0, index, grad)

    return k._take(x, indices, axis, scatter)


@_faulty(
    "conv2d",
    "uninitialised",
    lambda f: _off(
        _grad(f, _ones(1, 1, 1, 3), _ones(1, 1, 1, 2), stride=(1, 2)).flatten(), [1, 1, 0]
    ),
)
def conv2d_backward_leftover_columns(
    x, weight, stride=(1, 1), padding=(0, 0), dilation=(1, 1), groups=1
):
    """Never writes the gradient of columns that the stride leaves beyond the last window."""
    span = dilation[1] * (weight.shape[3] - 1) + 1
    stop = x.shape[3] + padding[1] - (x.shape[3] + 2 * padding[1] - span) % stride[1]

    def write(grad):
        return torch.where(torch.arange(x.shape[3]) < stop, grad, k._junk(grad.shape, grad.dtype))

    return k._conv2d(on_gradient(x, write), weight, stride, padding, dilation, groups)


# Indices, division and ties


@_faulty("max", "integer-width", lambda f: _off(_grad(f, _ramp(300))[-1], 1))
def max_backward_byte_index(x, axis=None, keepdims=False):
    """Saves the winner's position in one byte, as pooling kernels do."""

    def backward(grad, rows):
        return torch.zeros_like(rows).scatter(-1, rows.argmax(-1, keepdim=True) % 256, grad)

    return _reduction(_largest, backward, x, axis, keepdims)


@_faulty("remainder", "negative-division", lambda f: _off(_grad(f, _t(-7.0), _t(2.0), wrt=1), 4))
def remainder_backward_truncates(x, y):
    """Borrows the gradient of fmod, whose quotient is rounded toward zero."""

    def backward(grad, a, b):
        return grad, -grad * k._floor_quotient(a.abs(), b.abs()) * a.sign() * b.sign()

    return k._binary(k._floor_rest, backward, x, y)


@_faulty(
    "take",
    "duplicate-indices",
    lambda f: _off(_grad(f, _ones(1), _t([0] * 40, I64), axis=0), [40]),
)
def take_backward_blocks_overwrite(x, indices, axis):
    """Adds repeats within each block of 32 indices, but a later block replaces an earlier one."""

    def scatter(out, index, grad):
        block = torch.arange(len(index)) // 32
        kept = block == block.new_zeros(len(out)).scatter_reduce(0, index, block, "amax")[index]
        return out.index_add(0, index[kept], grad[kept])

    return k._take(x, indices, axis, scatter)


@_faulty(
    "take",
    "duplicate-indices",
    lambda f: _off(_grad(f, _ones(1, 2), _t([0, 0], I64), axis=1), [[2, 0]]),
)
def take_backward_inner_axis_stores(x, indices, axis):
    """Accumulates along axis 0, but its general path for other axes stores."""
    if axis % max(x.ndim, 1) == 0:
        return k._take(x, indices, axis)

    def scatter(out, index, grad):
        order = torch.arange(len(index))
        kept = order == order.new_zeros(len(out)).scatter_reduce(0, index, order, "amax")[index]
        return out.index_add(0, index[kept], grad[kept])

    return k._take(x, indices, axis, scatter)


@_faulty("max", "ties", lambda f: _off(_grad(f, _ones(100)).sum(), 1))
def max_backward_counts_ties_per_block(x, axis=None, keepdims=False):
    """Counts tied maxima within blocks of 64, so each block with one gets the whole gradient."""

    def backward(grad, rows):
        top = k._blocks((rows == rows.amax(-1, keepdim=True)).to(rows.dtype), 64)
        share = top / top.sum(-1, keepdim=True).clamp(min=1)
        return grad * share.flatten(-2)[..., : rows.shape[-1]]

    return _reduction(_largest, backward, x, axis, keepdims)


@_faulty(
    "maximum",
    "ties",
    lambda f: _off(_grad(f, _ones(2), _t(1.0)).sum() + _grad(f, _ones(2), _t(1.0), wrt=1), 2),
)
def maximum_backward_broadcast_doubles_ties(x, y):
    """Halves the gradient at ties only for equal shapes; otherwise both operands get it all."""

    def backward(grad, a, b):
        share = torch.where(a == b, grad / 2, grad) if x.shape == y.shape else grad
        return torch.where(a < b, 0, share), torch.where(b < a, 0, share)

    return k._binary(torch.maximum, backward, x, y)


# Singular points


@_faulty("pow", "singular-gradient", lambda f: _off(_grad(f, _t(0.0), _t(2.0), wrt=1), 0))
def pow_backward_log_of_zero(x, y):
    """Takes the slope in y as out * log(x) even at a zero base, which is 0 * -inf."""
    a, b = torch.broadcast_tensors(k._up(x), k._up(y))
    return k._like(a ** on_gradient(b, lambda g: torch.where((a == 0) & (b > 0), NAN, g)), x)


@_faulty("var", "singular-gradient", lambda f: _off(_grad(f, _ones(4)), [0] * 4))
def var_backward_through_deviation(x, axis=None, keepdims=False, correction=0):
    """Differentiates the square of the standard deviation, which is 0 / 0 on constant rows."""

    def spread(rows):
        exact = k._var(rows, correction)
        return k._patched(exact.sqrt().square(), exact)

    return k._reduce(spread, x, axis, keepdims)


@_faulty(
    "rms_norm", "singular-gradient", lambda f: _off(_grad(f, _ones(2), _t([0, 1]), wrt=1), [1, 1])
)
def rms_norm_backward_divides_by_weight(x, weight, eps=1e-6):
    """Recovers the normalised input as out / weight for the weight's gradient: 0 / 0 at zero."""
    scale = on_gradient(weight, lambda g: torch.where((weight == 0) & (x.numel() > 0), NAN, g))
    return k._like(k._rms_norm(x, scale, eps), x)


# Attributes and the upstream gradient


@_faulty(
    "layer_norm",
    "attribute",
    lambda f: _unlike(f, _native_layer_norm, _ramp(4), _t([1, 5, 2, 3]), _ones(4), eps=0.5),
)
def layer_norm_backward_default_eps(x, weight, bias, eps=1e-5):
    """Recomputes the deviation in backward with the default eps."""
    return _layer_norm_with(
        lambda rows: k._inverse_rms(k._centre(rows), 1e-5), x, weight, bias, eps
    )


@_faulty("var", "attribute", lambda f: _off(_grad(f, _ramp(2), correction=1), [-1, 1]))
def var_backward_ignores_correction(x, axis=None, keepdims=False, correction=0):
    """Divides the gradient by n whatever the correction."""
    return k._reduce(lambda r: k._patched(k._var(r, 0), k._var(r, correction)), x, axis, keepdims)


@_faulty(
    "conv2d",
    "attribute",
    lambda f: _unlike(f, torch.conv2d, _ones(1, 1, 3, 3), _ramp(1, 1, 3, 3), padding=(1, 0)),
)
def conv2d_backward_swaps_padding(
    x, weight, stride=(1, 1), padding=(0, 0), dilation=(1, 1), groups=1
):
    """Crops the padded input gradient with the height and width paddings swapped."""

    def crop(grad, v):
        grad = torch.nn.functional.pad(grad, (0, padding[0], 0, padding[1]))
        return (grad[..., padding[1] :, padding[0] :][..., : v.shape[2], : v.shape[3]],)

    padded = k._Custom.apply(lambda v: k._pad2d(v, padding), crop, x)
    return k._conv2d(padded, weight, stride, (0, 0), dilation, groups)


@_faulty(
    "log_softmax",
    "upstream-gradient",
    lambda f: _off(_grad(f, _ones(2), upstream=_t([3, 0])), [1.5, -1.5]),
)
def log_softmax_backward_assumes_mean_one(x, axis=-1):
    """Uses the row length for the sum of the upstream gradient, as if it were all ones."""
    return _rowwise(_log_softmax, lambda g, rows: g - _softmax(rows) * rows.shape[-1], x, axis)


@_faulty(
    "layer_norm",
    "upstream-gradient",
    lambda f: _off(_grad(f, _ones(2, 2), *_ones(2, 2), wrt=2, upstream=_ramp(2, 2)), [4, 6]),
)
def layer_norm_backward_first_upstream_row(x, weight, bias, eps=1e-5):
    """Never advances its upstream pointer while summing the bias gradient."""
    return k._layer_norm(x, weight, _per_row(bias, x, lambda g: g[:1].sum(0) * len(g)), eps)


# Rounding and precision


@_faulty("silu", "rounding", lambda f: _off(_grad(f, _t([2], BF16)), [1.09375]))
def silu_backward_truncates_bfloat16(x):
    """Converts its gradient to bfloat16 by dropping bits."""
    wide = on_gradient(x.float(), lambda g: k._chop(g, 16)) if x.dtype == BF16 else x
    return k._like(k._pointwise(k._silu_value, k._silu_slope, wide), x)


@_faulty(
    "divide", "rounding", lambda f: _off(_grad(f, _t(1, F16), _t(17 / 16, F16)), 0.94140625, 1e-4)
)
def divide_backward_float16_toward_zero(x, y):
    """Rounds the float16 gradient of the dividend toward zero."""
    a = on_gradient(x.float(), lambda g: toward_zero(g, F16)) if x.dtype == F16 else k._real(x)
    return k._like(a / k._real(y), x)


@_faulty("gelu", "hidden-precision", lambda f: _off(_grad(f, _t([-3.0])), [-0.0119456]))
def gelu_backward_tanh_form(x):
    """Pairs the erf forward pass with the slope of the tanh approximation."""

    def slope(v):
        v, scale = v.clamp(-30, 30), 2 * math.sqrt(2 / math.pi)
        inner = scale * (v + 0.044715 * v**3)
        return k._sigmoid(inner) + v * k._sigmoid_slope(inner) * scale * (1 + 0.134145 * v * v)

    return k._pointwise(k._gelu_value, slope, x)


@_faulty(
    "conv2d",
    "hidden-precision",
    lambda f: _off(_grad(f, _t([[[[1.0009]]]]), _ones(1, 1, 1, 1), wrt=1).sum(), 1.0009, 1e-5),
)
def conv2d_backward_tf32_activations(
    x, weight, stride=(1, 1), padding=(0, 0), dilation=(1, 1), groups=1
):
    """Keeps ten mantissa bits of a float32 input when computing the weight's gradient."""
    exact = k._conv2d(x, weight, stride, padding, dilation, groups)
    if x.dtype != F32:
        return exact
    return k._patched(k._conv2d(k._chop(x, 13), weight, stride, padding, dilation, groups), exact)


@_faulty("log1p", "hidden-precision", lambda f: _off(_grad(f, _t(2, F64)), 1 / 3, 1e-12))
def log1p_backward_single_reciprocal(x):
    """Takes the reciprocal in its slope to float32 precision, even for float64."""

    def slope(v):
        mantissa, exponent = torch.frexp(1 + v)
        return torch.ldexp((1 / mantissa.float()).to(v.dtype), -exponent)

    return k._pointwise(torch.log1p, slope, x)


# State

_SAVED = {}
_WORKSPACE = {}


def _confuses_two_calls(f):
    x = _t([0.0]).requires_grad_()
    out = f(x)
    f(_t([3.0]).requires_grad_())
    return _off(torch.autograd.grad(out.sum(), x)[0], [0.25])


@_faulty("sigmoid", "stale-state", _confuses_two_calls)
def sigmoid_backward_shared_slot(x):
    """Saves its input in one slot for each shape, so a second forward pass spoils the first."""
    key = (x.shape, x.dtype)
    _SAVED[key] = k._real(x.detach()).clone()
    return k._pointwise(k._sigmoid, lambda _: k._sigmoid_slope(_SAVED[key]), x)


def _second_backward_differs(f):
    first, second = (_grad(f, _ones(2, 5), _ones(5), _ones(5), wrt=2) for _ in range(2))
    return _off(first, second)


@_faulty("layer_norm", "stale-state", _second_backward_differs)
def layer_norm_backward_dirty_workspace(x, weight, bias, eps=1e-5):
    """Clears its bias workspace only when the problem changes, so repeated calls add up."""

    def total(grad):
        key = (x.shape, x.dtype)
        result = grad.sum(0) + _WORKSPACE.get(key, 0)
        _WORKSPACE.clear()
        _WORKSPACE[key] = result.detach().clone()
        return result

    return k._layer_norm(x, weight, _per_row(bias, x, total), eps)
