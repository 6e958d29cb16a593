"""Correct PyTorch kernels for all 32 operators, by algorithms other than the textbook ones.

The kernels are model-written and model-labelled, without sight of the checker. The format and
conventions are those of kernels_open: NumPy semantics, with half types computed in float32 and
rounded once. Sums and squares may overflow where they exceed the working type.
"""

import math

import kernels_open as k
import numpy as np
import torch
from kernels_open import F64, INF, NAN
from registry import Registry, as_rows, positions, running_sum, running_total

_REGISTRY = Registry()
FAULTY, SOUND, KIND, WITNESS = _REGISTRY.tables
_sound = _REGISTRY.sound

_BITS = {2: torch.int16, 4: torch.int32, 8: torch.int64}


def _in_order(rows):
    """Sum the last axis one element after another, differentiably."""
    return k._Custom.apply(running_total, lambda g, v: (g[..., None].expand(v.shape),), rows)


def _horner(x, coefficients):
    """Evaluate a polynomial whose coefficients start at the constant term."""
    total = torch.full_like(x, coefficients[-1])
    for c in reversed(coefficients[:-1]):
        total = total * x + c
    return total


def _expm1_series(x):
    """Sum the Taylor series, for |x| up to 0.7."""
    terms = 19 if x.dtype == F64 else 11
    return x + x * x * _horner(x, [1 / math.factorial(n) for n in range(2, terms)])


def _less_maximum(rows):
    return rows - rows.detach().amax(-1, keepdim=True) if rows.shape[-1] else rows


def _log_sum_near_one(shifted):
    """Take log(sum(exp)) of rows whose maximum is zero, as log1p of the other terms."""
    return shifted.exp().scatter(-1, shifted.argmax(-1, keepdim=True), 0).sum(-1).log1p()


# Two operands


@_sound("add")
def add_flat_tiles(x, y):
    """Flattens both operands and adds them in padded tiles of 128."""
    a, b = torch.broadcast_tensors(k._up(x), k._up(y))
    tiles = k._blocks(a.reshape(-1), 128) + k._blocks(b.reshape(-1), 128)
    return k._like(tiles.flatten()[: a.numel()].reshape(a.shape), x)


@_sound("subtract")
def subtract_adds_negation(x, y):
    """Negates the second operand and adds the first to it."""
    return k._like(-k._up(y) + k._up(x), x)


@_sound("multiply")
def multiply_in_double(x, y):
    """Multiplies floats, and sums their gradients, in float64; splits integers in halves."""
    if x.is_floating_point():
        return k._like((x.double() * y.double()).to(k._up(x).dtype), x)
    return (((x.long() >> 32) * y << 32) + (x.long() & 0xFFFFFFFF) * y).to(x.dtype)


@_sound("divide")
def divide_by_reciprocal(x, y):
    """Multiplies by the reciprocal, within 1.5 ulp, and divides near the ends of the range."""

    def quotient(a, b):
        info, inverse = torch.finfo(a.dtype), 1 / b
        out = a * inverse
        smaller = torch.minimum(inverse.abs(), out.abs())
        return torch.where((smaller > info.tiny) & (out.abs() < info.max / 2), out, a / b)

    def backward(grad, a, b):
        return quotient(grad, b), -grad * quotient(quotient(a, b), b)

    return k._like(k._binary(quotient, backward, k._real(x), k._real(y)), x)


@_sound("pow")
def pow_wide_logarithm(x, y):
    """Takes exp2(y * log2|x|) in float64 for narrower floats; squares repeatedly for integers."""

    def power(a, b):
        if a.dtype == F64:
            return a**b
        size = torch.exp2(b.double() * a.double().abs().log2()).float()
        regular = a.isfinite() & b.isfinite() & (a != 0) & ((a > 0) | (b == b.round()))
        odd = (b / 2).floor() * 2 != b
        return torch.where(regular, torch.where((a < 0) & odd, -size, size), a**b)

    if x.is_floating_point():
        a, b = torch.broadcast_tensors(k._up(x), k._up(y))
        return k._like(k._patched(a**b, power(a.detach(), b.detach())), x)
    base, exponent = torch.broadcast_tensors(x, y)
    out = torch.ones_like(base)
    while (exponent > 0).any():
        out = torch.where(exponent & 1 == 1, out * base, out)
        base, exponent = base * base, exponent >> 1
    return out


@_sound("maximum")
def maximum_second_wins(x, y):
    """Selects one operand, sending the whole gradient of a tie to the second."""
    return k._like(torch.where((x > y) | x.isnan(), k._up(x), k._up(y)), x)


@_sound("maximum")
def maximum_uneven_tie(x, y):
    """Splits the gradient of a tie one quarter to three quarters."""

    def backward(grad, a, b):
        first = torch.where(a == b, grad * 0.25, torch.where(a < b, 0, grad))
        return first, torch.where(a == b, grad * 0.75, torch.where(a > b, 0, grad))

    return k._binary(torch.maximum, backward, x, y)


@_sound("floor_divide")
def floor_divide_by_divmod(x, y):
    """Takes the quotient from NumPy's divmod, in float64 for floats."""

    def quotient(a, b):
        wide = F64 if a.is_floating_point() else a.dtype
        with np.errstate(all="ignore"):
            whole = np.divmod(a.detach().to(wide).numpy(), b.detach().to(wide).numpy())[0]
        return torch.from_numpy(np.array(whole)).to(a.dtype)

    return k._binary(quotient, lambda g, *_: (torch.zeros_like(g),) * 2, x, y)


@_sound("remainder")
def remainder_from_magnitudes(x, y):
    """Reduces magnitudes and reflects when the signs differ; integers use x - (x // y) * y."""

    def rest(a, b):
        if not a.is_floating_point():
            return torch.where(b == 0, 0, a - k._floor_quotient(a, b) * b)
        with np.errstate(all="ignore"):
            size = torch.from_numpy(np.array(np.fmod(a.abs().numpy(), b.abs().numpy())))
        return torch.where((size != 0) & ((a < 0) != (b < 0)), b.abs() - size, size).copysign(b)

    return k._binary(rest, lambda g, a, b: (g, -g * k._floor_quotient(a, b)), x, y)


# One operand


@_sound("exp")
def exp_polynomial(x):
    """Reduces by multiples of ln 2, sums a polynomial, and reuses the output as the slope."""

    def value(v):
        limit = 760 if v.dtype == F64 else 110
        v = v.clamp(-limit, limit)
        n = (v * math.log2(math.e)).round()
        rest = (v - n * 0.693359375) + n * 2.1219444005469058e-4
        half = (n / 2).floor()
        return (1 + _expm1_series(rest)) * torch.exp2(half) * torch.exp2(n - half)

    return k._pointwise(value, value, x)


@_sound("log1p")
def log1p_atanh_series(x):
    """Sums the series of 2 atanh(x / (2 + x)) near zero, and corrects log(1 + x) elsewhere."""

    def value(v):
        s, u = v / (2 + v), 1 + v
        tail = s * s * _horner(s * s, [2 / n for n in range(3, 29 if v.dtype == F64 else 15, 2)])
        far = u.log() + ((v - (u - 1)) / u).nan_to_num(0.0, 0.0, 0.0)
        return torch.where(v == 0, v, torch.where(v.abs() < 0.35, v - s * (v - tail), far))

    return k._pointwise(value, lambda v: (1 + v).reciprocal(), x)


@_sound("expm1")
def expm1_polynomial(x):
    """Sums a polynomial below 0.7 and subtracts one from exp above it."""

    def value(v):
        return torch.where(v == 0, v, torch.where(v.abs() < 0.7, _expm1_series(v), v.exp() - 1))

    return k._pointwise(value, torch.exp, x)


@_sound("tanh")
def tanh_from_expm1(x):
    """Uses expm1(-2|x|), and takes the slope from the output as 1 - out^2."""

    def value(v):
        t = torch.expm1(-2 * v.abs())
        return (t / (t + 2)).copysign(v)

    return k._pointwise(value, lambda v: 1 - value(v).square(), x)


@_sound("sigmoid")
def sigmoid_reciprocal(x):
    """Inverts 1 + exp(-x), or returns exp(x) far below zero; the slope is out - out^2."""

    def value(v):
        return torch.where(v < -40, v.exp(), (1 + (-v).exp()).reciprocal())

    return k._pointwise(value, lambda v: value(v) - value(v).square(), x)


@_sound("softplus")
def softplus_slope_from_output(x):
    """Adds log1p(exp(-|x|)) to max(x, 0), and takes the slope as -expm1(-out)."""

    def value(v):
        return v.clamp(min=0) + (-v.abs()).exp().log1p()

    return k._pointwise(value, lambda v: -torch.expm1(-value(v)), x)


@_sound("softplus")
def softplus_autograd_branches(x):
    """Lets autograd differentiate two guarded branches that meet at 18."""
    v = k._real(x)
    low, high = torch.where(v > 18, 0, v), torch.where(v > 18, v, 18)
    return k._like(torch.where(v > 18, high + (-high).exp(), low.exp().log1p()), x)


@_sound("relu")
def relu_bit_mask(x):
    """Clears the bits of negative numbers, and masks the gradient by the output."""

    def value(v):
        bits = v.view(_BITS[v.element_size()]) if v.is_floating_point() else v
        return (bits & ((v < 0).to(bits.dtype) - 1)).view(v.dtype)

    return k._Custom.apply(value, lambda g, v: (torch.where(value(v) <= 0, 0, g),), x)


@_sound("gelu")
def gelu_relu_minus_tail(x):
    """Subtracts |x| times the normal tail from relu(x), and reflects the slope likewise."""

    def value(v):
        size = v.abs().clamp(max=40)
        return (v.clamp(min=0) - size * 0.5 * torch.erfc(size * math.sqrt(0.5))).copysign(v)

    def slope(v):
        left = k._gelu_slope(-v.abs())
        return torch.where(v > 0, 1 - left, left)

    return k._pointwise(value, slope, x)


@_sound("silu")
def silu_one_division(x):
    """Divides x by 1 + exp(-x), and builds the slope from the output and the sigmoid."""

    def value(v):
        root = (v / 2).exp()
        return torch.where(v < -40, v.clamp(min=-2000) * root * root, v / (1 + (-v).exp()))

    def slope(v):
        return k._sigmoid(v) + value(v.clamp(max=2000)) * k._sigmoid(-v)

    return k._pointwise(value, slope, x)


@_sound("abs")
def abs_sign_bit(x):
    """Clears the sign bit of floats, and uses shift and xor for integers."""

    def value(v):
        if not v.is_floating_point():
            sign = -(v < 0).to(v.dtype)
            return (v ^ sign) - sign
        bits = _BITS[v.element_size()]
        return (v.view(bits) & torch.iinfo(bits).max).view(v.dtype)

    return k._Custom.apply(value, lambda g, v: (g * v.sign(),), x)


# Reductions


@_sound("sum")
def sum_sequential(x, axis=None, keepdims=False):
    """Adds one element after another in the working type."""
    return k._reduce(
        lambda r: _in_order(r if r.is_floating_point() else r.long()), x, axis, keepdims
    )


@_sound("sum")
def sum_kahan_lanes(x, axis=None, keepdims=False):
    """Runs Kahan's compensated sum in many lanes, and adds plainly if that is not finite."""

    def total(rows):
        plain = rows.sum(-1)
        if not rows.is_floating_point():
            return plain
        blocks = k._blocks(rows.detach(), max(4, rows.shape[-1] // 64))
        lanes = lost = blocks[..., :0, :].sum(-2)
        for block in blocks.unbind(-2):
            term = block - lost
            new = lanes + term
            lanes, lost = new, (new - lanes) - term
        value = (lanes - lost).sum(-1)
        return k._patched(plain, torch.where(value.isfinite(), value, plain))

    return k._reduce(total, x, axis, keepdims)


@_sound("sum")
def sum_warp_shuffle(x, axis=None, keepdims=False):
    """Gives each of 32 lanes every 32nd element, and folds the lanes in halves."""

    def total(rows):
        lanes = _in_order(k._blocks(rows if rows.is_floating_point() else rows.long(), 32).mT)
        for width in (16, 8, 4, 2, 1):
            lanes = lanes[..., :width] + lanes[..., width:]
        return lanes.squeeze(-1)

    return k._reduce(total, x, axis, keepdims)


@_sound("mean")
def mean_sequential_reciprocal(x, axis=None, keepdims=False):
    """Adds from the last element to the first and multiplies by 1 / count."""

    def average(rows):
        n = rows.shape[-1]
        return _in_order(k._real(rows).flip(-1)) * (1 / n if n else NAN)

    return k._reduce(average, x, axis, keepdims)


@_sound("mean")
def mean_of_means(x, axis=None, keepdims=False):
    """Averages over one axis at a time."""
    out = k._real(x) + 0  # As in NumPy, a mean starts from +0.
    for a in reversed(k._axes(x, axis)):
        out = out.sum(a, keepdim=keepdims) / x.shape[a]
    return k._like(out, x)


@_sound("max")
def max_last_winner(x, axis=None, keepdims=False):
    """Gathers the last maximum, which takes the whole gradient of a tie."""

    def largest(rows):
        rows = rows.flip(-1)
        return rows.gather(-1, rows.argmax(-1, keepdim=True)).squeeze(-1)

    return k._reduce(largest, x, axis, keepdims)


@_sound("max")
def max_tournament(x, axis=None, keepdims=False):
    """Plays halves against each other, so ties share the gradient in uneven powers of two."""

    def largest(rows):
        while (half := rows.shape[-1] // 2) > 0:
            winners = torch.maximum(rows[..., :half], rows[..., half : 2 * half])
            rows = torch.cat([winners, rows[..., 2 * half :]], -1)
        return rows[..., 0].clone()

    return k._reduce(largest, x, axis, keepdims)


@_sound("logsumexp")
def logsumexp_merged_blocks(x, axis=None, keepdims=False):
    """Merges the maximum and sum of blocks of 64, and takes the slope as exp(x - out)."""

    def value(rows):
        blocks = k._blocks(rows, 64, -INF)
        if not blocks.numel():
            return k._logsumexp(rows)
        tops, top = blocks.amax(-1), k._shift(rows)
        sums = (blocks - k._shift(blocks)).exp().sum(-1)
        return (sums * (tops - top).exp()).sum(-1).log() + top.squeeze(-1)

    def backward(grad, rows):
        return (grad[..., None] * (rows - value(rows)[..., None]).exp(),)

    return k._reduce(
        lambda rows: k._Custom.apply(value, backward, k._real(rows)), x, axis, keepdims
    )


@_sound("logsumexp")
def logsumexp_log1p_of_rest(x, axis=None, keepdims=False):
    """Adds log1p of the other terms to the maximum, and has the softmax as its slope."""

    def value(rows):
        if not rows.shape[-1]:
            return k._logsumexp(rows)
        top = rows.amax(-1)
        return torch.where(top.isfinite(), top + _log_sum_near_one(_less_maximum(rows)), top)

    def backward(grad, rows):
        return (grad[..., None] * rows.softmax(-1),)

    return k._reduce(
        lambda rows: k._Custom.apply(value, backward, k._real(rows)), x, axis, keepdims
    )


@_sound("var")
def var_refined_mean(x, axis=None, keepdims=False, correction=0):
    """Centres twice, the second time to remove the mean's rounding; closed-form backward."""

    def spread(rows):
        count = max(rows.shape[-1] - correction, 0)
        return k._Custom.apply(
            lambda v: k._centre(k._centre(v)).square().sum(-1) / count,
            lambda g, v: (k._centre(k._centre(v)) * (2 * g[..., None] / count),),
            k._real(rows),
        )

    return k._reduce(spread, x, axis, keepdims)


@_sound("var")
def var_shifted_sequential(x, axis=None, keepdims=False, correction=0):
    """Shifts by the median, then takes two passes that add one element after another."""

    def spread(rows):
        rows, n = k._real(rows), rows.shape[-1]
        if n:
            rows = rows - rows.detach().median(-1, keepdim=True).values
        centred = rows - _in_order(rows)[..., None] / n
        return _in_order(centred * centred) / max(n - correction, 0)

    return k._reduce(spread, x, axis, keepdims)


# Along one axis


@_sound("cumsum")
def cumsum_sequential(x, axis):
    """Scans one element after another in the working type, forward and backward."""

    def scan(rows):
        rows = rows if rows.is_floating_point() else rows.long()
        return k._Custom.apply(running_sum, lambda g, _: (running_sum(g.flip(-1)).flip(-1),), rows)

    return k._along(scan, torch.atleast_1d(x), axis)


@_sound("cumsum")
def cumsum_scan_then_propagate(x, axis):
    """Scans blocks of 32, scans their totals, and adds those to the later blocks."""

    def scan(rows):
        local = running_sum(k._blocks(rows, 32))
        local[..., 1:, :] += running_sum(local[..., :-1, -1])[..., None]
        return local.flatten(-2)[..., : rows.shape[-1]].clone()

    def paired(rows):
        rows = rows if rows.is_floating_point() else rows.long()
        return k._Custom.apply(scan, lambda g, _: (scan(g.flip(-1)).flip(-1),), rows)

    return k._along(paired, torch.atleast_1d(x), axis)


@_sound("softmax")
def softmax_base_two(x, axis=-1):
    """Uses exp2 and a reciprocal, with a backward pass that needs only the output."""

    def forward(rows):
        terms = torch.exp2(_less_maximum(rows) * math.log2(math.e))
        return terms * terms.sum(-1, keepdim=True).reciprocal()

    def backward(grad, rows):
        out = forward(rows)
        return (grad * out - out * (grad * out).sum(-1, keepdim=True),)

    return k._along(lambda rows: k._Custom.apply(forward, backward, rows), x, axis)


@_sound("softmax")
def softmax_sequential_autograd(x, axis=-1):
    """Adds the shifted exponentials in order, and leaves the backward pass to autograd."""

    def normalise(rows):
        terms = _less_maximum(rows).exp()
        return terms / _in_order(terms)[..., None]

    return k._along(normalise, x, axis)


@_sound("log_softmax")
def log_softmax_log1p(x, axis=-1):
    """Subtracts log1p of the lesser terms, with a backward pass from exp(out)."""

    def forward(rows):
        if not rows.shape[-1]:
            return rows.clone()
        shifted = _less_maximum(rows)
        out = shifted - _log_sum_near_one(shifted)[..., None]
        return torch.where(shifted.isnan().any(-1, keepdim=True), NAN, out)

    def backward(grad, rows):
        return (grad - forward(rows).exp() * grad.sum(-1, keepdim=True),)

    return k._along(lambda rows: k._Custom.apply(forward, backward, rows), x, axis)


@_sound("log_softmax")
def log_softmax_blockwise_autograd(x, axis=-1):
    """Adds block sums of exponentials in order, and leaves the backward pass to autograd."""

    def normalise(rows):
        shifted = _less_maximum(rows)
        return shifted - _in_order(k._blocks(shifted.exp(), 16).sum(-1)).log()[..., None]

    return k._along(normalise, x, axis)


# Moving data


@_sound("take")
def take_sorted_segments(x, indices, axis):
    """Sorts the indices in backward and sums each run of equal ones."""

    def scatter(out, index, grad):
        if grad.numel():
            index, order = index.sort(stable=True)
            targets, starts = np.unique(index.numpy(), return_index=True)
            with np.errstate(all="ignore"):
                out[targets] = torch.from_numpy(
                    np.add.reduceat(grad[order].detach().numpy(), starts)
                )
        return out

    return k._take(x, indices, axis, scatter)


@_sound("reshape")
def reshape_by_gather(x, shape):
    """Gathers every element by its row-major position, so the result never aliases the input."""
    return torch.take(x, positions(x).reshape(shape))


# Normalisation and products


@_sound("layer_norm")
def layer_norm_autograd_division(x, weight, bias, eps=1e-5):
    """Refines the mean, divides by the root, and leaves the backward pass to autograd."""
    rows = k._centre(k._centre(k._up(x)))
    deviation = ((rows * rows).sum(-1, keepdim=True) / x.shape[-1] + eps).sqrt()
    return k._like(torch.addcmul(k._up(bias), rows / deviation, k._up(weight)), x)


@_sound("layer_norm")
def layer_norm_folded_scale(x, weight, bias, eps=1e-5):
    """Folds rsqrt into the weight, and adds the parameters' gradients one row after another."""

    def statistics(rows):
        centred = k._centre(rows)
        squares = running_total(k._blocks(centred * centred, 32).sum(-1))
        return centred, torch.rsqrt(squares[..., None] / rows.shape[-1] + eps)

    def forward(rows, scale, shift):
        centred, inverse = statistics(rows)
        return centred * (inverse * scale) + shift

    def backward(grad, rows, scale, _):
        centred, inverse = statistics(rows)
        unit, scaled = centred * inverse, grad * scale
        drift = unit * (scaled * unit).mean(-1, keepdim=True) + scaled.mean(-1, keepdim=True)
        totals = (running_total(as_rows(part).T) for part in (grad * unit, grad))
        return (scaled - drift) * inverse, *totals

    return k._like(k._Custom.apply(forward, backward, k._up(x), k._up(weight), k._up(bias)), x)


@_sound("rms_norm")
def rms_norm_sequential_closed_form(x, weight, eps=1e-6):
    """Adds the squares in order, multiplies by rsqrt, and has a closed-form backward."""

    def inverse(rows):
        return torch.rsqrt(running_total(rows * rows)[..., None] / rows.shape[-1] + eps)

    def backward(grad, rows, scale):
        factor = inverse(rows)
        unit, scaled = rows * factor, grad * scale
        slope = scaled - unit * (scaled * unit).mean(-1, keepdim=True)
        return slope * factor, as_rows(grad * unit).sum(0)

    out = k._Custom.apply(lambda v, w: v * inverse(v) * w, backward, k._up(x), k._up(weight))
    return k._like(out, x)


@_sound("rms_norm")
def rms_norm_autograd_division(x, weight, eps=1e-6):
    """Divides by the root of blockwise sums, and leaves the backward pass to autograd."""
    rows = k._up(x)
    squares = k._blocks(rows * rows, 8).sum(-1).sum(-1, keepdim=True)
    return k._like(rows / (squares / x.shape[-1] + eps).sqrt() * k._up(weight), x)


@_sound("matmul")
def matmul_sequential(x, y):
    """Rounds every product and adds them strictly in order, forward and backward."""

    def product(a, b):
        batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        total = a.new_zeros((*batch, a.shape[-2], b.shape[-1]))
        step = 1 if total.numel() > 1024 else 1024
        for i in range(0, a.shape[-1], step):
            terms = a[..., None, i : i + step] * b.mT[..., None, :, i : i + step]
            terms[..., 0] += total
            total = terms[..., 0] if step == 1 else running_sum(terms)[..., -1]
        return total.clone()

    def backward(grad, a, b):
        return product(grad, b.mT).sum_to_size(a.shape), product(a.mT, grad).sum_to_size(b.shape)

    a, b = k._up(x), k._up(y)
    out = k._Custom.apply(product, backward, torch.atleast_2d(a), b if y.ndim > 1 else b[:, None])
    out = out if x.ndim > 1 else out.squeeze(-2)
    return k._like(out if y.ndim > 1 else out.squeeze(-1), x)


@_sound("matmul")
def matmul_interleaved(x, y):
    """Keeps three accumulators, each for every third term of the inner dimension."""
    a, b = k._up(x), k._up(y)
    parts = [a[..., i::3] @ (b[i::3] if y.ndim == 1 else b[..., i::3, :]) for i in range(3)]
    return k._like(parts[2] + parts[1] + parts[0], x)


@_sound("conv2d")
def conv2d_shift_and_add(x, weight, stride=(1, 1), padding=(0, 0), dilation=(1, 1), groups=1):
    """Adds one 1 x 1 product over the channels for each filter position, in order."""
    filters, total = k._up(weight).flatten(2).unflatten(0, (groups, len(weight) // groups)), 0
    for i, tap in enumerate(k._taps(k._up(x), weight, stride, padding, dilation)):
        total = total + filters[..., i] @ tap.flatten(2).unflatten(1, (groups, weight.shape[1]))
    return k._like(total.reshape(len(x), len(weight), *tap.shape[2:]), x)
