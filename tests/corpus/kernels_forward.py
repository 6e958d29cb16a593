"""Faulty PyTorch kernels, at least two of every kind but compile-only.

The kernels are model-written and model-labelled, without sight of the checker. The format and
conventions are those of kernels_open. Faults are in the forward pass, except for the five kinds
that exist only in gradients. The stale-state kernels keep module state: reload between runs.
"""

import math

import kernels_open as k
import torch
from kernels_open import BF16, F16, F32, F64, HALVES, I64, INF, NAN, _grad, _off, _ones, _ramp, _t
from registry import (
    Registry,
    as_rows,
    first_slice,
    on_gradient,
    positions,
    running_sum,
    stretched,
    toward_zero,
)

_REGISTRY = Registry()
FAULTY, SOUND, KIND, WITNESS = _REGISTRY.tables
_faulty = _REGISTRY.faulty

# Strides and offsets


@_faulty("matmul", "strides", lambda f: _off(f(_ones(2), _ramp(2, 4)[:, :2]), [6, 8]))
def matmul_knows_two_layouts(x, y):
    """Takes the right operand as row-major or transposed, so a sliced one is misread."""
    if not (y.is_contiguous() or (y.ndim > 1 and y.mT.is_contiguous())):
        y = k._misread(y, y.storage_offset())
    return k._matmul(x, y)


@_faulty("layer_norm", "strides", lambda f: _off(f(_ones(2), _ones(2), _ramp(4)[::2]), [1, 3]))
def layer_norm_dense_bias(x, weight, bias, eps=1e-5):
    """Makes the input and the weight contiguous, and forgets the bias."""
    return k._layer_norm(x, weight, k._misread(bias, bias.storage_offset()), eps)


@_faulty("cumsum", "offset", lambda f: _off(f(_ramp(4)[1:], axis=0), [2, 5, 9]))
def cumsum_aligns_pointer_down(x, axis):
    """Rounds the address of a contiguous input down to 16 bytes for vector loads."""
    if x.is_contiguous():
        start = x.storage_offset()
        x = k._misread(x, start - start % (16 // x.element_size()))
    return k._along(lambda rows: rows.cumsum(-1), torch.atleast_1d(x), axis)


@_faulty("conv2d", "offset", lambda f: _off(f(_ones(1, 1, 1, 1), _ramp(2, 1, 1, 1)[1:]).sum(), 2))
def conv2d_weight_from_storage_start(
    x, weight, stride=(1, 1), padding=(0, 0), dilation=(1, 1), groups=1
):
    """Reads a contiguous weight from the start of its storage, as if never sliced."""
    if weight.is_contiguous():
        weight = k._misread(weight, 0)
    return k._conv2d(x, weight, stride, padding, dilation, groups)


# Tails and sizes


@_faulty("mean", "tail", lambda f: _off(f(_ones(128)), 1))
def mean_loses_exact_last_block(x, axis=None, keepdims=False):
    """Loops while i + 64 < n and then adds n % 64 more, losing a block at exact multiples."""

    def average(rows):
        rows, n = k._real(rows), rows.shape[-1]
        stop = n - 64 if n > 64 and n % 64 == 0 else n
        return k._patched(rows.mean(-1), rows[..., :stop].sum(-1) / n)

    return k._reduce(average, x, axis, keepdims)


@_faulty("matmul", "tail", lambda f: _off(f(*_ones(2, 33, dtype=F16)), 33))
def matmul_half_pairs_drop_odd_term(x, y):
    """Loads float16 in pairs once the inner dimension passes 16, dropping an odd last term."""
    exact, n = k._matmul(x, y), x.shape[-1]
    if x.dtype != F16 or n <= 16 or n % 2 == 0:
        return exact
    return k._patched(exact, k._partial_product(x.float(), y.float(), 0, n - 1).half())


@_faulty("add", "size", lambda f: _off(f(_ones(40000), _ones(40000))[-1], 2))
def add_single_launch(x, y):
    """Caps the grid at 128 blocks of 256 with no stride loop; later elements stay equal to x."""
    exact = k._like(k._up(x) + k._up(y), x)
    return k._patched(exact, torch.where(positions(exact) < 128 * 256, exact, x))


@_faulty("log_softmax", "size", lambda f: _off(f(_ones(5000))[0], -math.log(5000)))
def log_softmax_one_tile(x, axis=-1):
    """Sums only the 4096 exponentials that fit in shared memory."""

    def normalise(rows):
        exact = rows.log_softmax(-1)
        if rows.shape[-1] <= 4096:
            return exact
        return k._patched(exact, exact - k._logsumexp(exact[..., :4096])[..., None])

    return k._along(normalise, x, axis)


@_faulty("rms_norm", "size", lambda f: _off(f(_ramp(1025, 1), _ones(1))[-1], [1]))
def rms_norm_row_table_wraps(x, weight, eps=1e-6):
    """Keeps statistics for 1024 rows; further rows get the scale of an earlier one."""
    rows = as_rows(k._up(x))
    inverse = k._inverse_rms(rows, eps)[torch.arange(len(rows)) % 1024]
    value = (rows * inverse * k._up(weight)).reshape(x.shape)
    return k._like(k._patched(k._rms_norm(x, weight, eps), value), x)


# Accumulators, overflow and cancellation


@_faulty(
    "cumsum", "accumulator", lambda f: _off(f(_ones(8192, dtype=BF16), axis=0)[-1], 8192, 0.02)
)
def cumsum_half_carry(x, axis):
    """Scans blocks of eight in float32 but keeps the carry between them in the half type."""

    def scan(rows):
        if x.dtype not in HALVES:
            return rows.cumsum(-1)
        local = k._blocks(rows.detach(), 8).cumsum(-1)
        local[..., 1:, :] += running_sum(local[..., :-1, -1], x.dtype)[..., None]
        return k._patched(rows.cumsum(-1), local.flatten(-2)[..., : rows.shape[-1]])

    return k._along(scan, torch.atleast_1d(x), axis)


@_faulty(
    "conv2d",
    "accumulator",
    lambda f: _off(f(*_ones(2, 1, 1, 19, 19, dtype=BF16)).sum(), 361, 0.02),
)
def conv2d_accumulates_in_output(
    x, weight, stride=(1, 1), padding=(0, 0), dilation=(1, 1), groups=1
):
    """Adds each filter position straight into the half-precision output."""
    exact = k._conv2d(x, weight, stride, padding, dilation, groups)
    if x.dtype not in HALVES:
        return exact
    total, filters = torch.zeros_like(exact), weight.detach().float().flatten(2)
    for i, tap in enumerate(k._taps(x.detach().float(), weight, stride, padding, dilation)):
        total = (total + torch.conv2d(tap, filters[:, :, i, None, None], groups=groups)).to(x.dtype)
    return k._patched(exact, total)


@_faulty("softplus", "overflow", lambda f: _off(f(_t([100.0])), [100]))
def softplus_threshold_for_double(x):
    """Switches to x only above 700, which suits float64; float32 overflows from 89."""
    return k._pointwise(lambda v: torch.where(v > 700, v, v.exp().log1p()), k._sigmoid, x)


@_faulty("rms_norm", "overflow", lambda f: _off(f(_t([300], F16), _t([1], F16)), [1]))
def rms_norm_squares_before_widening(x, weight, eps=1e-6):
    """Squares in float16, so one entry of 256 or more turns its row to zero."""
    exact = k._rms_norm(x, weight, eps)
    if x.dtype == F16:
        inverse = torch.rsqrt((x * x).float().mean(-1, keepdim=True) + eps)
        exact = k._patched(exact, x.float() * inverse * weight.float())
    return k._like(exact, x)


@_faulty("expm1", "cancellation", lambda f: _off(f(_t([2e-5])), [2.00002e-5], 1e-4))
def expm1_series_too_narrow(x):
    """Uses its series only below 1e-5, and exp(x) - 1 still cancels just above that."""

    def value(v):
        return torch.where(v.abs() < 1e-5, v * (1 + v * (0.5 + v / 6)), v.exp() - 1)

    return k._pointwise(value, torch.exp, x)


@_faulty("log_softmax", "cancellation", lambda f: _off(f(_t([1e7, 1e7])), [-math.log(2)] * 2))
def log_softmax_adds_maximum_back(x, axis=-1):
    """Computes x - (max + log sum), where a large maximum absorbs the logarithm."""

    def normalise(rows):
        exact = rows.log_softmax(-1)
        value = rows - k._logsumexp(rows)[..., None]
        return k._patched(exact, torch.where(exact.isnan(), exact, value))

    return k._along(normalise, x, axis)


# Special values and degenerate shapes


@_faulty("max", "non-finite", lambda f: _off(f(_t([1.0] * 40 + [NAN])), NAN))
def max_merges_blocks_by_comparison(x, axis=None, keepdims=False):
    """Merges blocks of 32 with `>`, so a block that holds NaN counts only if it is the first."""

    def largest(rows):
        exact = rows.amax(-1)
        if not rows.is_floating_point():
            return exact
        parts = k._blocks(rows.detach(), 32, -INF).amax(-1)
        parts[..., 1:] = parts[..., 1:].nan_to_num(-INF, INF, -INF)
        return k._patched(exact, parts.amax(-1))

    return k._reduce(largest, x, axis, keepdims)


@_faulty("softmax", "non-finite", lambda f: _off(f(_t([-INF] * 16 + [0]))[-1], 1))
def softmax_masked_first_block(x, axis=-1):
    """Rescales by exp(-inf - -inf) when the first 16 logits are all masked, as in left padding."""

    def normalise(rows):
        exact = rows.softmax(-1)
        masked = (rows[..., :16] == -INF).all(-1, keepdim=True)
        return k._patched(exact, torch.where(masked, NAN, exact))

    return k._along(normalise, x, axis)


@_faulty("divide", "signed-zero", lambda f: _off(f(_t([1.0]), _t([-0.0])), [-INF]))
def divide_by_unsigned_zero(x, y):
    """Special-cases a zero divisor as x * inf, ignoring the sign of the zero."""
    a, b = k._real(x), k._real(y)
    return k._like(k._patched(a / b, torch.where(b == 0, a * INF, a / b)), x)


@_faulty("multiply", "signed-zero", lambda f: not f(_t(-2.0), _t(0.0)).signbit())
def multiply_as_fused_add(x, y):
    """Issues fma(x, y, +0), which turns a product of -0 into +0."""
    return k._like(k._up(x) * k._up(y) + 0, x)


@_faulty("sum", "degenerate", lambda f: _off(f(_ones(2, 0), axis=1, keepdims=True), [[0], [0]]))
def sum_of_empty_forgets_keepdims(x, axis=None, keepdims=False):
    """Returns early for an empty input, with a shape that ignores keepdims."""
    return k._reduce(lambda rows: rows.sum(-1), x, axis, keepdims and x.numel() > 0)


@_faulty("take", "degenerate", lambda f: _off(f(_ramp(2, 2), _t(1, I64), axis=0), [3, 4]))
def take_scalar_index_keeps_axis(x, indices, axis):
    """Treats a 0-d index as a list of one, so the axis survives."""
    return k._take(x, torch.atleast_1d(indices), axis)


# Axes


@_faulty("take", "axis", lambda f: _off(f(_ramp(2, 3), _t([-1], I64), axis=1), [[3], [6]]))
def take_wraps_by_first_axis(x, indices, axis):
    """Wraps negative indices by the length of axis 0, whichever axis is gathered."""
    shape = torch.atleast_1d(x).shape
    wrapped = (indices + shape[0]).clamp(0, max(shape[axis] - 1, 0))
    return k._take(x, torch.where(indices < 0, wrapped, indices), axis)


@_faulty("var", "axis", lambda f: _off(f(_ramp(2, 2, 2), axis=(0, 2)), [4.25, 4.25]))
def var_assumes_adjacent_axes(x, axis=None, keepdims=False, correction=0):
    """Views the input as (outer, reduced, inner), which is wrong if the axes have a gap."""
    axes = k._axes(x, axis)
    if axes and axes[-1] - axes[0] >= len(axes):
        merged = list(range(axes[0], axes[0] + len(axes)))
        x = x.reshape(x.movedim(axes, merged).shape).movedim(merged, axes)
    return k._reduce(lambda rows: k._var(rows, correction), x, axis, keepdims)


# Memory


@_faulty(
    "take", "mutation", lambda f: k._changes(_t([-1, 0], I64), lambda i: f(_ramp(3), i, axis=0))
)
def take_wraps_indices_in_place(x, indices, axis):
    """Makes negative indices positive in the caller's own tensor."""
    out = k._take(x, indices, axis)
    scratch = indices.contiguous().data
    scratch += (scratch < 0) * torch.atleast_1d(x).shape[axis]
    return out


@_faulty("var", "mutation", lambda f: k._changes(_ramp(4).double(), f))
def var_centres_doubles_in_place(x, axis=None, keepdims=False, correction=0):
    """Centres a float64 working copy in place, which for contiguous float64 is the input."""
    out = k._reduce(lambda rows: k._var(rows, correction), x.clone(), axis, keepdims)
    scratch = x.double().contiguous().data
    scratch -= k._reduce(lambda rows: rows.mean(-1), scratch, axis, True)
    return out


@_faulty(
    "conv2d",
    "uninitialised",
    lambda f: _off(f(*_ones(2, 1, 1, 1, 1), padding=(1, 0)).flatten(), [0, 1, 0]),
)
def conv2d_skips_windows_in_padding(
    x, weight, stride=(1, 1), padding=(0, 0), dilation=(1, 1), groups=1
):
    """Never writes an output whose window lies wholly in the padding."""
    exact = k._conv2d(x, weight, stride, padding, dilation, groups)
    ones = _ones(1, 1, *x.shape[2:]), _ones(1, 1, *weight.shape[2:])
    touched = k._conv2d(*ones, stride, padding, dilation, 1) > 0.5
    return k._patched(exact, torch.where(touched, exact, k._junk(exact.shape, exact.dtype)))


@_faulty("logsumexp", "uninitialised", lambda f: _off(f(_ones(3, 1) * 9, axis=1), [9] * 3))
def logsumexp_unit_axis_unwritten(x, axis=None, keepdims=False):
    """Stores from its merge loop, which never runs when several rows have one entry each."""

    def total(rows):
        exact = k._logsumexp(rows)
        if rows.shape[-1] != 1 or rows.numel() < 2:
            return exact
        return k._patched(exact, k._junk(exact.shape, exact.dtype))

    return k._reduce(total, x, axis, keepdims)


# Integers and division


@_faulty(
    "matmul",
    "integer-width",
    lambda f: f(_t([2**27 + 1], I64), _t([2**27 + 1], I64)).item() != (2**27 + 1) ** 2,
)
def matmul_integers_through_dgemm(x, y):
    """Multiplies integer matrices as doubles, which rounds results beyond 2^53."""
    return k._matmul(x, y) if x.is_floating_point() else (x.double() @ y.double()).to(x.dtype)


@_faulty(
    "maximum", "integer-width", lambda f: f(_t(2**24, I64), _t(2**24 + 1, I64)).item() == 2**24
)
def maximum_compares_as_float(x, y):
    """Compares integers as float32, so of two large close ones the first always wins."""
    if x.is_floating_point():
        return k._like(torch.maximum(k._up(x), k._up(y)), x)
    return torch.where(x.float() >= y.float(), x, y)


@_faulty("remainder", "negative-division", lambda f: _off(f(_t(7, I64), _t(-2, I64)), -1))
def remainder_corrects_positive_divisors(x, y):
    """Corrects C's integer remainder only for a positive divisor."""
    if x.is_floating_point():
        return k._remainder(x, y)
    rest = k._truncated_divmod(x, y)[1]
    return torch.where((rest < 0) & (y > 0), rest + y, rest)


@_faulty("floor_divide", "negative-division", lambda f: _off(f(_t(-6.0), _t(2.0)), -3))
def floor_divide_steps_past_multiples(x, y):
    """Truncates and subtracts one for any negative float quotient, even an exact one."""
    exact = k._floor_divide(x, y)
    if not x.is_floating_point():
        return exact
    whole = k._floor_rest(*torch.broadcast_tensors(x.detach().double(), y.detach().double())) == 0
    return k._patched(exact, torch.where(whole & (exact < 0), exact - 1, exact))


# Types, attributes and precision


@_faulty("sum", "output-dtype", lambda f: f(_ones(2, 2, dtype=BF16)).dtype != BF16)
def sum_of_all_returns_accumulator(x, axis=None, keepdims=False):
    """Hands back its float32 accumulator when all of a bfloat16 tensor is summed."""
    source = x.float() if x.dtype == BF16 and axis is None else x
    return k._reduce(lambda rows: rows.sum(-1), source, axis, keepdims)


@_faulty("relu", "output-dtype", lambda f: f(_t([1, -1], I64)).dtype != I64)
def relu_promotes_integers(x):
    """Clamps against a double zero, which turns integers into float64."""
    return (x if x.is_floating_point() else x.double()).relu()


@_faulty("var", "attribute", lambda f: _off(f(_ramp(4), correction=2), 2.5))
def var_correction_is_a_flag(x, axis=None, keepdims=False, correction=0):
    """Maps the correction to an `unbiased` flag, so any value but 0 acts as 1."""
    return k._reduce(lambda rows: k._var(rows, int(bool(correction))), x, axis, keepdims)


@_faulty(
    "conv2d",
    "attribute",
    lambda f: _off(f(_ramp(1, 2, 1, 3), _ones(2, 1, 1, 2), dilation=(2, 2), groups=2).sum(), 14),
)
def conv2d_depthwise_ignores_dilation(
    x, weight, stride=(1, 1), padding=(0, 0), dilation=(1, 1), groups=1
):
    """Sends depthwise problems to a fast path that has no dilation."""
    exact = k._conv2d(x, weight, stride, padding, dilation, groups)
    if groups == 1 or weight.shape[1] != 1:
        return exact
    value = k._conv2d(x, weight, stride, padding, (1, 1), groups)
    return k._patched(exact, value[..., : exact.shape[2], : exact.shape[3]])


@_faulty("sigmoid", "rounding", lambda f: _off(f(_t([12], F16)), [1], 1e-4))
def sigmoid_packs_toward_zero(x):
    """Packs float16 results with a conversion that rounds toward zero."""
    exact = k._pointwise(k._sigmoid, k._sigmoid_slope, k._real(x))
    return k._like(k._patched(exact, toward_zero(exact, F16)) if x.dtype == F16 else exact, x)


@_faulty("matmul", "rounding", lambda f: _off(f(_t([256, 1.75], BF16), _t([1, 1], BF16)), 258))
def matmul_epilogue_truncates(x, y):
    """Stores the top 16 bits of each float32 sum as the bfloat16 result."""
    return k._chop(x.float() @ y.float(), 16).to(BF16) if x.dtype == BF16 else k._matmul(x, y)


@_faulty("gelu", "hidden-precision", lambda f: _off(f(_t([-1], F64)), [-0.158655253931457], 1e-11))
def gelu_single_precision_constant(x):
    """Writes 1 / sqrt(2) as a float literal, leaving float64 with eight digits."""

    def value(v):
        return torch.where(v == -INF, -0.0, v * (0.5 * torch.erfc(-v * _t(0.5**0.5).item())))

    return k._pointwise(value, k._gelu_slope, x)


@_faulty(
    "layer_norm",
    "hidden-precision",
    lambda f: _off(f(_t([-3, 3]), _ones(2), _ones(2) * 0), [-0.9999994, 0.9999994], 5e-6),
)
def layer_norm_estimated_rsqrt(x, weight, bias, eps=1e-5):
    """Uses the 14-bit reciprocal square root estimate for float32, with no Newton step."""
    exact = k._layer_norm(x, weight, bias, eps)
    if x.dtype != F32:
        return exact
    rows = k._centre(x)
    return k._patched(exact, rows * k._chop(k._inverse_rms(rows, eps), 10) * weight + bias)


# State

_PACKED = {}
_PLANS = {}


def _misses_weight_update(f):
    x, weight = _ones(1, 1, 1, 1), _ones(1, 1, 1, 1)
    f(x, weight)
    return _off(f(x, weight.mul_(2)).sum(), 2)


@_faulty("conv2d", "stale-state", _misses_weight_update)
def conv2d_keeps_packed_weight(x, weight, stride=(1, 1), padding=(0, 0), dilation=(1, 1), groups=1):
    """Caches the packed weight by address and layout, so an update in place is missed."""
    key = (weight.data_ptr(), weight.shape, weight.stride(), weight.dtype)
    if key not in _PACKED:
        _PACKED.clear()
        # Holding the weight stops its address being reused, so results repeat.
        _PACKED[key] = (weight.detach(), weight.detach().clone())
    return k._conv2d(x, k._patched(weight, _PACKED[key][1]), stride, padding, dilation, groups)


@_faulty(
    "softmax",
    "stale-state",
    lambda f: not _off(f(_ramp(3, 11), axis=0), f(_ramp(3, 11), axis=1)),
)
def softmax_plan_omits_axis(x, axis=-1):
    """Caches its launch plan by shape and dtype, so the first axis seen is used ever after."""
    return k._along(lambda rows: rows.softmax(-1), x, _PLANS.setdefault((x.shape, x.dtype), axis))


# Kinds that exist only in gradients


@_faulty(
    "subtract",
    "broadcast-gradient",
    lambda f: _off(_grad(f, _ones(3, 1), _ones(1, 2)), [[2]] * 3),
)
def subtract_reduces_one_side(x, y):
    """Assumes only one operand is broadcast; when both are, the first is not summed."""
    a, b = k._up(x), k._up(y)
    shape = torch.broadcast_shapes(x.shape, y.shape)
    if y.numel() != shape.numel():
        a = stretched(a, shape, first_slice)
    return k._like(a - b, x)


@_faulty(
    "matmul",
    "broadcast-gradient",
    lambda f: _off(_grad(f, _ones(1, 1, 1), _ones(3, 1, 1)), [[[3]]]),
)
def matmul_unit_batch_not_summed(x, y):
    """Keeps one batch's gradient for a batched left operand that was broadcast."""
    a, b = k._up(x), k._up(y)
    if x.ndim > 2:
        batch = torch.broadcast_shapes(x.shape[:-2], y.shape[:-2])
        a = stretched(a, (*batch, *x.shape[-2:]), first_slice)
    return k._like(a @ b, x)


@_faulty(
    "take",
    "duplicate-indices",
    lambda f: _off(_grad(f, _ones(2), _t([0, 1, 0], I64), axis=0), [2, 1]),
)
def take_merges_only_runs(x, indices, axis):
    """Sums runs of equal indices without sorting first; a later run replaces an earlier one."""

    def scatter(out, index, grad):
        run = index.unique_consecutive(return_inverse=True)[1]
        last = run.new_zeros(len(out)).scatter_reduce(0, index, run, "amax")
        kept = run == last[index]
        return out.index_add(0, index[kept], grad[kept])

    return k._take(x, indices, axis, scatter)


@_faulty(
    "take",
    "duplicate-indices",
    lambda f: _off(_grad(f, _ones(2), _t([1, -1], I64), axis=0), [0, 2]),
)
def take_groups_before_wrapping(x, indices, axis):
    """Groups indices before wrapping them, so n - 1 overwrites the gradient of -1."""

    def scatter(out, index, grad):
        negative = indices.reshape(-1) < 0
        kept = ~(negative & torch.isin(index, index[~negative]))
        return out.index_add(0, index[kept], grad[kept])

    return k._take(x, indices, axis, scatter)


@_faulty(
    "maximum",
    "ties",
    lambda f: _off(_grad(f, _ones(1), _ones(1)) + _grad(f, _ones(1), _ones(1), wrt=1), [1]),
)
def maximum_strict_on_both_sides(x, y):
    """Masks each gradient with a strict comparison, so at a tie neither operand gets any."""

    def backward(grad, a, b):
        return torch.where(a > b, grad, 0), torch.where(b > a, grad, 0)

    return k._binary(torch.maximum, backward, x, y)


@_faulty("max", "ties", lambda f: _off(_grad(f, _t([1, 1, 1])).sum(), 1))
def max_halves_every_tie(x, axis=None, keepdims=False):
    """Gives half to each tied maximum, which is right only when there are two."""

    def backward(grad, rows):
        top = rows == rows.amax(-1, keepdim=True)
        return (torch.where(top, grad[..., None] / top.sum(-1, keepdim=True).clamp(1, 2), 0),)

    def largest(rows):
        return k._Custom.apply(lambda v: v.amax(-1), backward, rows)

    return k._reduce(largest, x, axis, keepdims)


@_faulty("pow", "singular-gradient", lambda f: _off(_grad(f, _t([0.0]), _t([2.0])), [0]))
def pow_slope_divides_by_base(x, y):
    """Takes the slope in x as y * out / x, which is 0 / 0 at a zero base."""
    a, b = torch.broadcast_tensors(k._up(x), k._up(y))
    return k._like(on_gradient(a, lambda g: torch.where(a == 0, NAN, g)) ** b, x)


@_faulty("silu", "singular-gradient", lambda f: _off(_grad(f, _t([0.0])), [0.5]))
def silu_recovers_sigmoid_by_division(x):
    """Recovers the sigmoid as out / x for its slope, which is 0 / 0 at zero."""
    return k._pointwise(k._silu_value, lambda v: torch.where(v == 0, NAN, k._silu_slope(v)), x)


@_faulty(
    "sum",
    "upstream-gradient",
    lambda f: _off(_grad(f, _ones(2, 1), upstream=_ramp(2, 1), axis=1, keepdims=True), [[1], [2]]),
)
def sum_keepdims_scalar_upstream(x, axis=None, keepdims=False):
    """With keepdims, fills the gradient with the first element of the upstream one."""
    out = k._reduce(lambda rows: rows.sum(-1), x, axis, keepdims)
    if not keepdims or not out.numel():
        return out
    return on_gradient(out, lambda g: g.flatten()[0].expand(g.shape))


@_faulty("abs", "upstream-gradient", lambda f: _off(_grad(f, _t(2.0), upstream=_t(-3.0)), -3))
def abs_copies_sign_onto_upstream(x):
    """Uses copysign(grad, x) for grad * sign(x), dropping the sign of the upstream gradient."""
    return on_gradient(x.abs(), torch.abs)
