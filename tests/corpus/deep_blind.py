"""Deep references with sound and faulty kernels, written without sight of the checker.

Model-written and model-labelled. An entry is (reference, example, sound kernels, faulty kernels).
A fault that holds a sum in half precision does so in bfloat16 whatever the inputs' type.
"""

import math
from functools import partial

import torch
import torch.nn.functional as F

half = torch.bfloat16
LOG2E = 1.4426950408889634


def draw(*shape, scale=1.0):
    return torch.randn(*shape) * scale


def linear(*shape):
    """A weight whose last axis is the one summed over."""
    return draw(*shape, scale=shape[-1] ** -0.5)


def gain(n):
    return 1 + draw(n, scale=0.1)


def wide(x):
    """At least float32."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def fused(f, **options):
    """Float32 inside, and one rounding."""
    return lambda *xs: f(*(x.float() for x in xs), **options).to(xs[0].dtype)


def stored(x, dtype):
    """A float32 value after a trip through memory in `dtype`."""
    return x.to(dtype).float()


def dot(a, b, dtype):
    """A tensor core: operands in `dtype`, accumulator in float32."""
    return stored(a, dtype) @ stored(b, dtype)


# Attention


def distance(q, k):
    """How far each key lies behind each query; the last of both coincide, or else the first."""
    n, m = q.shape[-2], k.shape[-2]
    return torch.arange(n)[:, None] + max(m - n, 0) - torch.arange(m)


def online(q, k, v, edit, block=32):
    """Online softmax over blocks of keys. `edit` biases and masks a tile of float32 scores."""
    behind, top, total, acc = distance(q, k), torch.tensor(-1e30), 0, 0
    rows = q.float()
    for i in range(0, k.shape[-2], block):
        s = rows @ k[..., i : i + block, :].float().mT * q.shape[-1] ** -0.5
        s = edit(s, behind[:, i : i + block]) * LOG2E
        new = torch.maximum(top, s.detach().amax(-1, True))
        p, shrink = torch.exp2(s - new), torch.exp2(top - new)
        total = total * shrink + p.sum(-1, True)
        acc, top = acc * shrink + dot(p, v[..., i : i + block, :], q.dtype), new
    return (acc / total).to(q.dtype)


def causal(s, behind, ahead=0):
    return s.masked_fill(behind < -ahead, -math.inf)


def angles(x):
    n, pairs = x.shape[-2], x.shape[-1] // 2
    kind = wide(x).dtype
    return torch.arange(n, dtype=kind)[:, None] * 10000 ** (
        -torch.arange(pairs, dtype=kind) / max(pairs, 1)
    )


def rope(x):
    theta, n = angles(x), x.shape[-1] // 2
    cos, sin, a, b = theta.cos().to(x.dtype), theta.sin().to(x.dtype), x[..., :n], x[..., n : 2 * n]
    return torch.cat([a * cos - b * sin, b * cos + a * sin, x[..., 2 * n :]], -1)


def rope_complex(x, held=torch.float32):
    theta, n, y = stored(angles(x), held), x.shape[-1] // 2, x.float()
    z = torch.complex(y[..., :n], y[..., n : 2 * n]) * torch.polar(torch.ones_like(theta), theta)
    return torch.cat([z.real, z.imag, y[..., 2 * n :]], -1).to(x.dtype)


def shared_heads(q, k):
    return torch.arange(len(q)) * len(k) // len(q)


def gqa(q, k, v):
    head = shared_heads(q, k)
    s = rope(q) @ rope(k)[head].mT / math.sqrt(q.shape[-1])
    return wide(causal(s, distance(q, k))).softmax(-1).to(q.dtype) @ v[head]


def gqa_flash(q, k, v, ahead=0, held=torch.float32):
    head = shared_heads(q, k)
    return online(
        rope_complex(q, held), rope_complex(k, held)[head], v[head], partial(causal, ahead=ahead)
    )


def gqa_sdpa(q, k, v):
    head = shared_heads(q, k)
    return F.scaled_dot_product_attention(
        rope(q)[None], rope(k)[None, head], v[None, head], distance(q, k) >= 0
    )[0]


def alibi(s, behind, window=24, first=1):
    slopes = 2 ** (-8 * (torch.arange(len(s), dtype=wide(s).dtype) + first) / len(s))
    s = s - (slopes[:, None, None] * behind).to(s.dtype)
    return s.masked_fill((behind < 0) | (behind >= window), -math.inf)


def sliding(q, k, v):
    return alibi(q @ k.mT * q.shape[-1] ** -0.5, distance(q, k)).softmax(-1) @ v


def sliding_flash(q, k, v, **options):
    return online(q, k, v, partial(alibi, **options), 16)


def capped(q, k, v):
    s = 20 * torch.tanh(q @ k.mT * q.shape[-1] ** -0.5 / 20)
    return torch.where(distance(q, k) >= 0, s, torch.finfo(s.dtype).min).softmax(-1) @ v


def capped_flash(q, k, v, through=False):
    def edit(s, behind):
        c = 20 * torch.tanh(s * 0.05)
        return causal(s + (c - s).detach() if through else c, behind)

    return online(q, k, v, edit)


def capped_fixed_max(q, k, v):
    """The cap bounds the scores, so no running maximum is needed."""
    s = 20 * torch.tanh(q.float() @ k.float().mT * (0.05 * q.shape[-1] ** -0.5))
    p = causal(s, distance(q, k)).exp()
    return (dot(p, v, q.dtype) / p.sum(-1, True)).to(q.dtype)


def causal_attention(q, k, v):
    return causal(q @ k.mT / math.sqrt(q.shape[-1]), distance(q, k)).softmax(-1) @ v


class Flash(torch.autograd.Function):
    """FlashAttention 2: saves the rounded output and a logsumexp, and recomputes the rest."""

    @staticmethod
    def forward(ctx, q, k, v, block, bug):
        behind, top, total, acc = distance(q, k), torch.tensor(-1e30), 0, 0
        for i in range(0, k.shape[-2], block):
            at = slice(i, i + block)
            s = causal(q.float() @ k[..., at, :].float().mT * q.shape[-1] ** -0.5, behind[:, at])
            new = torch.maximum(top, s.amax(-1, True))
            p, shrink = (s - new).exp(), (top - new).exp()
            total, acc, top = (
                total * shrink + p.sum(-1, True),
                acc * shrink + dot(p, v[..., at, :], q.dtype),
                new,
            )
        out = (acc / total).to(q.dtype)
        ctx.save_for_backward(q, k, v, out, top + total.log())
        ctx.block, ctx.bug = block, bug
        return out

    @staticmethod
    def backward(ctx, do):
        q, k, v, out, lse = ctx.saved_tensors
        t, scale, behind, m = q.dtype, q.shape[-1] ** -0.5, distance(q, k), k.shape[-2]
        delta = (do.float() * out.float()).sum(-1, True) * (ctx.bug != "delta")
        dq, dk, dv = (torch.zeros(x.shape) for x in (q, k, v))
        for i in range(0, m - m % ctx.block if ctx.bug == "tail" else m, ctx.block):
            at = slice(i, i + ctx.block)
            p = (causal(dot(q, k[..., at, :].mT, t) * scale, behind[:, at]) - lse).exp()
            ds = p * (dot(do, v[..., at, :].mT, t) - delta)
            dv[..., at, :], dk[..., at, :] = dot(p.mT, do, t), dot(ds.mT, q, t) * scale
            dq += dot(ds, k[..., at, :], t) * scale
        return dq.to(t), dk.to(t), dv.to(t), None, None


def flash(q, k, v, block=32, bug=None):
    return Flash.apply(q, k, v, block, bug)


def decode(q, k, v, sink):
    s = torch.einsum("hgd,hnd->hgn", wide(q), wide(k)) / math.sqrt(q.shape[-1])
    p = torch.cat([s, wide(sink)[..., None]], -1).softmax(-1)[..., :-1]
    return torch.einsum("hgn,hnd->hgd", p.to(v.dtype), v)


def split_kv(q, k, v, sink, size=256, partials_rounded=False, bug=None):
    rows, outs, logs = q.float(), [], []
    for ks, vs in zip(k.split(size, 1), v.split(size, 1), strict=False):
        if bug == "tail" and outs and ks.shape[1] < size:
            break
        s = rows @ ks.float().mT * q.shape[-1] ** -0.5
        top = s.detach().amax(-1, True)
        p = (s - top).exp()
        out = dot(p, vs, q.dtype) / p.sum(-1, True)
        outs.append(stored(out, q.dtype) if partials_rounded else out)
        logs.append(top + p.sum(-1, True).log())
    logs = torch.stack([*logs, sink.float()[..., None]])
    share = (logs * math.log(2) if bug == "base" else logs).softmax(0)[:-1]
    return (share * torch.stack(outs)).sum(0).to(q.dtype)


# Recurrences


def linear_attention(q, k, v):
    q, k, state, norm, out = F.elu(q) + 1, F.elu(k) + 1, 0, 0, []
    for qt, kt, vt in zip(q.unbind(1), k.unbind(1), v.unbind(1), strict=False):
        state, norm = state + kt[:, :, None] * vt[:, None], norm + kt
        out.append((qt[:, :, None] * state).sum(1) / ((qt * norm).sum(-1, True) + 1e-6))
    return torch.stack(out, 1)


def linear_chunks(q, k, v, size=32, diagonal=0, carry=True):
    t, out = q.dtype, []
    q, k = stored(F.elu(q.float()) + 1, t), stored(F.elu(k.float()) + 1, t)
    state, norm = torch.zeros(len(q), k.shape[-1], v.shape[-1]), torch.zeros(len(q), k.shape[-1], 1)
    for qs, ks, vs in zip(*(x.split(size, 1) for x in (q, k, v)), strict=False):
        a = (qs @ ks.mT).tril(diagonal)
        out.append((dot(a, vs, t) + dot(qs, state, t)) / (a.sum(-1, True) + qs @ norm + 1e-6))
        state, norm = state + dot(ks.mT, vs, t), norm + ks.sum(1)[..., None]
        if not carry:
            state, norm = state.detach(), norm.detach()
    return torch.cat(out, 1).to(t)


def mamba2(x, dt, a_log, b, c, skip):
    t = x.dtype
    x, dt, a_log, b, c, skip = map(wide, (x, dt, a_log, b, c, skip))
    dt, state, out = F.softplus(dt), 0, []
    for xt, step, bt, ct in zip(x.unbind(1), dt.unbind(1), b, c, strict=False):
        state = (
            state * torch.exp(-a_log.exp() * step)[:, None, None]
            + (xt * step[:, None])[..., None] * bt
        )
        out.append(state @ ct)
    return (torch.stack(out, 1) + skip[:, None, None] * x).to(t)


def ssd(x, dt, a_log, b, c, skip, size=32, operands_rounded=True, bug=None):
    dtype, t, out = x.dtype, x.dtype if operands_rounded else torch.float32, []
    x, a, b, c = x.float(), -a_log.float().exp(), b.float(), c.float()
    dt, state = F.softplus(dt.float()), torch.zeros(len(x), b.shape[-1], x.shape[-1])
    for xs, ds, bs, cs in zip(
        x.split(size, 1), dt.split(size, 1), b.split(size), c.split(size), strict=False
    ):
        steps, behind = a[:, None] * ds, distance(xs, xs)
        logs, decay = (
            steps.cumsum(1),
            causal((steps[..., None] * (behind > 0)).cumsum(1), behind).exp(),
        )
        out.append(
            dot(dot(cs, bs.T, t) * decay * ds[:, None], xs, t)
            + dot(cs, state, t) * logs.exp()[..., None]
        )
        kept = {None: logs[:, -1, None, None].exp(), "forgets": 0, "no decay": 1}[bug]
        state = state * kept + dot((bs * (decay[:, -1] * ds)[..., None]).mT, xs, t)
    return (torch.cat(out, 1) + skip.float()[:, None, None] * x).to(dtype)


def mamba2_example():
    a_log = (1 + 7 * torch.rand(4)).log()
    return draw(4, 112, 16), draw(4, 112) - 4, a_log, draw(112, 16), draw(112, 16), gain(4)


def selective(u, dt, a_log, b, c, z):
    dt, a, state, out = F.softplus(dt), -a_log.exp(), 0, []
    for ut, step, bt, ct in zip(u, dt, b, c, strict=False):
        state = torch.exp(step[:, None] * a) * state + (step * ut)[:, None] * bt
        out.append(state @ ct)
    return (torch.stack(out) + u) * F.silu(z)


def doubling(a, h, reach=math.inf):
    """Hillis and Steele's scan of h[t] += a[t] * h[t - 1]; also the running products of a."""
    step = 1
    while step < min(len(a), reach):
        h = torch.cat([h[:step], h[step:] + a[step:] * h[:-step]])
        a, step = torch.cat([a[:step], a[step:] * a[:-step]]), 2 * step
    return a, h


def selective_parallel(u, dt, a_log, b, c, z, size=1024, reach=math.inf, carry=1):
    dt, state, out = F.softplus(dt), 0, []
    decay, fed = (
        torch.exp2(dt[..., None] * (-LOG2E * a_log.exp())),
        (dt * u)[..., None] * b[:, None],
    )
    for a, h in zip(decay.split(size), fed.split(size), strict=False):
        a, h = doubling(a, h, reach)
        out.append(h + a * state)
        state = out[-1][-1] * carry
    return ((torch.cat(out) * c[:, None]).sum(-1) + u) * z * z.sigmoid()


def selective_example():
    a_log = torch.arange(1.0, 9).log().repeat(24, 1)
    return draw(100, 24), draw(100, 24) - 3.5, a_log, draw(100, 8), draw(100, 8), draw(100, 24)


def rwkv(k, v, decay, bonus):
    t = k.dtype
    k, v, w, bonus = wide(k), wide(v), -wide(decay).exp(), wide(bonus)
    num, den, top, out = 0, 0, torch.full_like(w, -1e30), []
    for kt, vt in zip(k, v, strict=False):
        m = torch.maximum(top, bonus + kt)
        old, new = (top - m).exp(), (bonus + kt - m).exp()
        out.append((old * num + new * vt) / (old * den + new))
        m = torch.maximum(top + w, kt)
        old, new = (top + w - m).exp(), (kt - m).exp()
        num, den, top = old * num + new * vt, old * den + new, m
    return torch.stack(out).to(t)


def rwkv_softmax(k, v, decay, bonus, lag=1):
    behind = distance(k, k)[..., None]
    s = k + torch.where(behind == 0, bonus, -(behind - lag) * decay.exp())
    return (causal(s, behind).softmax(1) * v).sum(1)


def rwkv_mean(k, v, decay, bonus, held=torch.float32):
    """The state is a weighted mean and the logarithm of its weight."""
    w, mean, mass, out = decay.exp(), torch.zeros_like(v[0]), torch.full_like(k[0], -1e30), []
    for kt, vt in zip(k, v, strict=False):
        out.append(torch.lerp(mean, vt, torch.sigmoid(bonus + kt - mass)))
        mean = stored(torch.lerp(mean, vt, torch.sigmoid(kt - (mass - w))), held)
        mass = stored(torch.logaddexp(mass - w, kt), held)
    return torch.stack(out)


def lstm(x, wi, wh, bias):
    h = c = x.new_zeros(x.shape[1], wh.shape[-1])
    out = []
    for xt in x:
        i, f, g, o = xt @ wi.mT + h @ wh.mT + bias[:, None]
        c = torch.sigmoid(f + 1) * c + torch.sigmoid(i) * torch.tanh(g)
        h = torch.sigmoid(o) * torch.tanh(c)
        out.append(h)
    return torch.stack(out)


class Cell(torch.autograd.Function):
    """The pointwise half of an LSTM step, with its activations saved in the inputs' type."""

    @staticmethod
    def forward(ctx, gates, c, dtype, carry):
        i, f, g, o = (
            gates[0].sigmoid(),
            (gates[1] + 1).sigmoid(),
            gates[2].tanh(),
            gates[3].sigmoid(),
        )
        new = f * c + i * g
        ctx.save_for_backward(torch.stack([i, f, g, o]).to(dtype), c, new)
        ctx.carry = carry
        return (o * new.tanh()).to(dtype), new

    @staticmethod
    def backward(ctx, dh, dc):
        gates, c, new = ctx.saved_tensors
        (i, f, g, o), squashed, dh = gates.float(), new.tanh(), dh.float()
        dc = dc * ctx.carry + dh * o * (1 - squashed**2)
        parts = (
            dc * g * i * (1 - i),
            dc * c * f * (1 - f),
            dc * i * (1 - g * g),
            dh * squashed * o * (1 - o),
        )
        return torch.stack(parts), dc * f, None, None


def lstm_fused(x, wi, wh, bias, carry=1):
    h = c = torch.zeros(x.shape[1], wh.shape[-1])
    wh, out = wh.float().mT, []
    for fed in torch.einsum("tbd,ghd->tgbh", x.float(), wi.float()) + bias.float()[:, None]:
        h, c = Cell.apply(fed + h.float() @ wh, c, x.dtype, carry)
        out.append(h)
    return torch.stack(out)


def lstm_builtin(x, wi, wh, bias, forget=1.0):
    zero = x.new_zeros(1, x.shape[1], wh.shape[-1])
    extra = x.new_tensor([0, forget, 0, 0]).repeat_interleave(wh.shape[-1])
    weights = [wi.flatten(0, 1), wh.flatten(0, 1), bias.flatten(), extra]
    return torch.lstm(x, (zero, zero), weights, True, 1, 0.0, True, False, False)[0]


def gru(x, h, wi, wh, bias):
    out = x.new_empty(len(x), *h.shape)
    for t in range(len(x)):
        a, b = x[t] @ wi.mT, h @ wh.mT + bias[:, None]
        r, z = torch.sigmoid(a[0] + b[0]), torch.sigmoid(a[1] + b[1])
        out[t] = h = (1 - z) * torch.tanh(a[2] + r * b[2]) + z * h
    return out


def gru_persistent(x, h, wi, wh, bias, bug=None):
    t, h, wh, bias, out = x.dtype, h.float(), wh.float().mT, bias.float()[:, None], []
    for step, a in enumerate(stored(torch.einsum("tbd,ghd->tgbh", x.float(), wi.float()), t)):
        h = h.detach() if bug == "truncated" and step and step % 16 == 0 else h
        b = stored(h, t) @ wh
        r, z = torch.sigmoid(a[:2] + b[:2] + bias[:2])
        n = torch.tanh(a[2] + (r * b[2] + bias[2] if bug == "bias" else r * (b[2] + bias[2])))
        h = n + z * (h - n)
        out.append(h)
    return torch.stack(out).to(t)


# Layers of language models


def rms(x, g):
    """As Hugging Face writes it, with a plain .float()."""
    h = x.float()
    return g * (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def llama(x, g1, wqkv, wo, g2, gate, up, down):
    for n in range(len(g1)):
        q, k, v = rms(x, g1[n]) @ wqkv[n].mT
        s = causal(rope(q) @ rope(k).mT / math.sqrt(q.shape[-1]), distance(q, k))
        x = x + torch.einsum(
            "hte,dhe->td", s.softmax(-1, dtype=torch.float32).to(x.dtype) @ v, wo[n]
        )
        h = rms(x, g2[n])
        x = x + F.linear(F.silu(F.linear(h, gate[n])) * F.linear(h, up[n]), down[n])
    return x


def llama_fused(x, g1, wqkv, wo, g2, gate, up, down, bug=None):
    t, x = x.dtype, x.float()

    def norm(x, g):
        scale = (x * x).mean(-1, True).add(1e-6).rsqrt()
        return x * (scale.detach() if bug == "norm" else scale) * g.float()

    for n in range(len(g1)):
        q, k, v = dot(norm(x, g1[n]), wqkv[n].mT, t).to(t)
        mixed = flash(rope_complex(q), k if bug == "rope" else rope_complex(k), v, 16)
        x = x + dot(mixed.transpose(0, 1).flatten(1), wo[n].flatten(1).T, t)
        a, b = dot(norm(x, g2[n]), torch.cat([gate[n], up[n]]).T, t).chunk(2, -1)
        x = x + dot(a * a.sigmoid() * b, down[n].T, t)
    return x.to(t)


def llama_example():
    def gains():
        return torch.stack([gain(64), gain(64)])

    attend = linear(2, 3, 4, 16, 64), draw(2, 64, 4, 16, scale=1 / 16)
    return (
        draw(40, 64),
        gains(),
        *attend,
        gains(),
        linear(2, 176, 64),
        linear(2, 176, 64),
        linear(2, 64, 176) / 2,
    )


def labels(x, w):
    return (torch.arange(len(x)) * 7919 + 13) % len(w)


def linear_loss(x, w):
    logits = wide(F.linear(x, w))
    return F.cross_entropy(logits, labels(x, w), reduction="none", label_smoothing=0.1).to(x.dtype)


class LinearLoss(torch.autograd.Function):
    """Never holds all the logits: blocks of the vocabulary, recomputed for the gradients."""

    @staticmethod
    def forward(ctx, x, w, bug):
        y, lse, mean = labels(x, w), torch.full((len(x),), -math.inf), 0
        for i, ws in enumerate(w.split(256)):
            s = x.float() @ ws.float().T
            mean = mean + s.sum(-1) / len(w)
            if not (bug == "tail" and i and len(ws) < 256):
                lse = torch.logaddexp(lse, s.logsumexp(-1))
        ctx.save_for_backward(x, w, lse)
        ctx.bug = bug
        return (lse - 0.9 * (x.float() * w[y].float()).sum(-1) - 0.1 * mean).to(x.dtype)

    @staticmethod
    def backward(ctx, dy):
        x, w, lse = ctx.saved_tensors
        t, y, dx, dw, smooth = x.dtype, labels(x, w), 0, [], 0.0 if ctx.bug == "smoothing" else 0.1
        for i, ws in enumerate(w.split(256)):
            hit = y[:, None] == 256 * i + torch.arange(len(ws))
            ds = (
                (dot(x, ws.T, t) - lse[:, None]).exp() - (1 - smooth) * hit - smooth / len(w)
            ) * dy.float()[:, None]
            dx = dx + dot(ds, ws, t)
            dw.append(dot(ds.T, x, t))
        return dx.to(t), torch.cat(dw).to(t), None


def linear_loss_blocks(x, w, bug=None):
    return LinearLoss.apply(x, w, bug)


def linear_loss_rows(x, w):
    t, wf, out = x.dtype, w.float(), []
    for xs, y in zip(x.split(16), labels(x, w).split(16), strict=False):
        s = stored(xs.float() @ wf.T, t)
        out.append(s.logsumexp(-1) - 0.9 * s.gather(1, y[:, None])[:, 0] - 0.1 * s.mean(-1))
    return torch.cat(out).to(t)


def lora(x, w, a, b):
    return F.linear(x, w) + F.linear(F.linear(x, a), b) * (16 / len(a))


def lora_merged(x, w, a, b):
    return F.linear(x, (w.float() + b.float() @ a.float() * (16 / len(a))).to(x.dtype))


class Lora(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w, a, b, bug):
        t = x.dtype
        low = dot(x, a.T, t).to(t)
        ctx.save_for_backward(x, w, a, b, low)
        ctx.bug = bug
        return (dot(x, w.T, t) + dot(low, b.T, t) * (16 / len(a))).to(t)

    @staticmethod
    def backward(ctx, dy):
        x, w, a, b, low = ctx.saved_tensors
        t, scale = x.dtype, 16 / len(a)
        dlow = dot(dy, b, t) * scale
        dx = dot(dy, w, t) + (0 if ctx.bug == "dx" else dot(dlow, a, t))
        db = dot(dy.T, low, t) * (1 if ctx.bug == "scale" else scale)
        return dx.to(t), dot(dy.T, x, t).to(t), dot(dlow.T, x, t).to(t), db.to(t), None


def lora_fused(x, w, a, b, bug=None):
    return Lora.apply(x, w, a, b, bug)


def moe(x, router, gate, up, down):
    share, chosen = F.linear(wide(x), wide(router)).softmax(-1).topk(min(2, len(router)))
    share, out = (share / share.sum(-1, True)).to(x.dtype), torch.zeros_like(x)
    for e in range(len(router)):
        token, slot = torch.where(chosen == e)
        h = F.silu(F.linear(x[token], gate[e])) * F.linear(x[token], up[e])
        out.index_add_(0, token, F.linear(h, down[e]) * share[token, slot, None])
    return out


def moe_sorted(x, router, gate, up, down, capacity=None, learns=True):
    t, k, x = x.dtype, min(2, len(router)), x.float()
    top, chosen = (x @ router.float().T).topk(k)
    order, out = chosen.flatten().argsort(stable=True), []
    for e, xs in enumerate(
        x[order // k].split(chosen.flatten().bincount(minlength=len(router)).tolist())
    ):
        y = dot(F.silu(dot(xs, gate[e].T, t)) * dot(xs, up[e].T, t), down[e].T, t)
        out.append(
            y * (torch.arange(len(y)) < capacity * len(order) / len(router))[:, None]
            if capacity
            else y
        )
    share = top.softmax(-1)
    share = share if learns else share.detach() + 0 * share
    return (
        (stored(torch.cat(out), t)[order.argsort()].unflatten(0, (-1, k)) * share[..., None])
        .sum(1)
        .to(t)
    )


def moe_dense(x, router, gate, up, down):
    logits = x.float() @ router.float().T
    top, chosen = logits.topk(min(2, len(router)))
    share = torch.zeros_like(logits).scatter(1, chosen, top.softmax(-1))
    y = (F.silu(x @ gate.mT) * (x @ up.mT)) @ down.mT
    return (y.float() * share.T[..., None]).sum(0).to(x.dtype)


class AddNorm(torch.autograd.Function):
    """A reference with a backward of its own: layer norm of a sum."""

    @staticmethod
    def forward(ctx, x, residual, g, b):
        h = wide(x) + wide(residual)
        scale = (h.var(-1, correction=0, keepdim=True) + 1e-5).rsqrt()
        unit = (h - h.mean(-1, True)) * scale
        ctx.save_for_backward(unit, scale, g)
        return (unit * g + b).to(x.dtype)

    @staticmethod
    def backward(ctx, dy):
        unit, scale, g = ctx.saved_tensors
        t, dy = dy.dtype, wide(dy)
        du = dy * g
        dx = (scale * (du - du.mean(-1, True) - unit * (du * unit).mean(-1, True))).to(t)
        return dx, dx, (dy * unit).sum(0).to(t), dy.sum(0).to(t)


def add_norm(x, residual, g, b):
    return AddNorm.apply(x, residual, g, b)


class AddNormTiles(torch.autograd.Function):
    """Saves the rounded, normalised sum, and adds up the weights' gradients in blocks."""

    @staticmethod
    def forward(ctx, x, residual, g, b, held, centred):
        h = x.float() + residual.float()
        mean = h.mean(-1, True)
        scale = ((h - mean).square().mean(-1, True) + 1e-5).rsqrt()
        ctx.save_for_backward(((h - mean) * scale).to(x.dtype), scale, g)
        ctx.held, ctx.centred = held, centred
        return ((h - mean) * scale * g + b).to(x.dtype)

    @staticmethod
    def backward(ctx, dy):
        h, scale, g = ctx.saved_tensors
        t, dy, unit = h.dtype, dy.float(), h.float()
        du, total = dy * g, 0
        dx = (
            (du - (unit * (du * unit).mean(-1, True) + du.mean(-1, True) * ctx.centred)) * scale
        ).to(t)
        for tile in torch.stack([dy * unit, dy]).split(32 if ctx.held == torch.float32 else 2, 1):
            total = stored(total + tile.sum(1), ctx.held)
        return dx, dx, total[0].to(t), total[1].to(t), None, None


def add_norm_tiles(x, residual, g, b, held=torch.float32, centred=True):
    return AddNormTiles.apply(x, residual, g, b, held, centred)


def add_norm_eager(x, residual, g, b):
    return F.layer_norm(x + residual, g.shape, g, b)


# Convolutions


def im2col(x, w, mode="constant"):
    columns = F.unfold(F.pad(x.float(), (1, 1, 1, 1), mode), 3)
    return (w.float().flatten(1) @ columns).unflatten(-1, x.shape[-2:]).to(x.dtype)


def conv_net(x, w1, g1, b1, w2, g2, b2):
    for w, g, b in (w1, g1, b1), (w2, g2, b2):
        x = F.conv2d(x, w, padding=1)
        var, mean = torch.var_mean(wide(x), (0, 2, 3), correction=0, keepdim=True)
        x = ((x - mean) * torch.rsqrt(var + 1e-5) * g[:, None, None] + b[:, None, None]).to(x.dtype)
        x = F.max_pool2d(x.relu_(), 2, ceil_mode=True)
    return x


def conv_net_fused(x, w1, g1, b1, w2, g2, b2, mode="constant", over=(0, 2, 3)):
    """An implicit GEMM, then one pass that normalises, pools and rectifies."""
    for w, g, b in (w1, g1, b1), (w2, g2, b2):
        y = im2col(x, w, mode).float()
        y = y - y.mean(over, True)
        scale = g.float()[:, None, None] * (y.square().mean(over, True) + 1e-5).rsqrt()
        x = F.max_pool2d(y * scale + b.float()[:, None, None], 2, ceil_mode=True).relu().to(x.dtype)
    return x


def conv_net_example():
    def layer(i, o):
        return (draw(o, i, 3, 3, scale=(2 / 9 / i) ** 0.5), gain(o), draw(o, scale=0.1))

    return draw(4, 3, 20, 20), *layer(3, 16), *layer(16, 24)


WINOGRAD = {
    2: (
        [[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]],
        [[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]],
        [[1, 1, 1, 0], [0, 1, -1, -1]],
    ),
    # Points 0, 1, -1, 1/2, -2: several times more accurate than 0, 1, -1, 2, -2.
    4: (
        [
            [1, -1.5, -2, 1.5, 1, 0],
            [0, -1, 0.5, 2.5, 1, 0],
            [0, 1, -2.5, 0.5, 1, 0],
            [0, -2, -1, 2, 1, 0],
            [0, 0.5, -1, -0.5, 1, 0],
            [0, 1, -1.5, -2, 1.5, 1],
        ],
        [
            [1, 0, 0],
            [1 / 3, 1 / 3, 1 / 3],
            [-1 / 3, 1 / 3, -1 / 3],
            [-16 / 15, -8 / 15, -4 / 15],
            [1 / 15, -2 / 15, 4 / 15],
            [0, 0, 1],
        ],
        [
            [1, 1, 1, 1, 1, 0],
            [0, 1, -1, 0.5, -2, 0],
            [0, 1, 1, 0.25, 4, 0],
            [0, 1, -1, 0.125, -8, 1],
        ],
    ),
}


def conv(x, w, b):
    return F.conv2d(x, w, b, padding=1)


def conv_gemm(x, w, b):
    return im2col(x, w) + b[:, None, None]


def winograd(x, w, b, m=2, bug=None):
    bt, g, at = (torch.tensor(rows, dtype=torch.float32) for rows in WINOGRAD[m])
    g, (height, width) = stored(g, half) if bug == "constants" else g, x.shape[-2:]
    tiles = (
        F.pad(x, (1, 1 + -width % m, 1, 1 + -height % m)).unfold(2, m + 2, m).unfold(3, m + 2, m)
    )
    y = at @ torch.einsum("ncijab,ocab->noijab", bt @ tiles @ bt.T, g @ w @ g.T) @ at.T
    if bug == "tail":
        y = y * (torch.arange(y.shape[3]) < width // m)[:, None, None]
    return y.transpose(3, 4).flatten(4).flatten(2, 3)[..., :height, :width] + b[:, None, None]


def fourier(x, real, imaginary, w):
    """A layer of a Fourier neural operator."""
    n = x.shape[-1]
    modes = min(real.shape[-1], n // 2 + 1)
    mix = torch.complex(wide(real), wide(imaginary))[..., :modes]
    y = torch.fft.irfft(torch.einsum("bim,iom->bom", torch.fft.rfft(wide(x))[..., :modes], mix), n)
    return F.gelu(y.to(x.dtype) + w @ x)


def fourier_matmul(x, real, imaginary, w, operands_rounded=True, bug=None):
    """So few modes are kept that a truncated DFT on tensor cores beats an FFT."""
    t, n = x.dtype if operands_rounded else torch.float32, x.shape[-1]
    k = torch.arange(min(real.shape[-1], n // 2 + 1))
    phase = (torch.arange(n)[:, None] * k % n).double() * (2 * math.pi / n)
    cos, sin = phase.cos().float(), phase.sin().float()
    a, b, c, d = (
        dot(x, cos, t),
        -dot(x, sin, t),
        real.float()[..., : len(k)],
        imaginary.float()[..., : len(k)],
    )
    mix = partial(torch.einsum, "bim,iom->bom")
    count = torch.where((2 * k % n == 0) & (bug != "mean"), 1.0, 2.0) / n
    count = count * (k < len(k) - 1) if bug == "mode" else count
    y = dot((mix(a, c) - mix(b, d)) * count, cos.T, t) - dot(
        (mix(a, d) + mix(b, c)) * count, sin.T, t
    )
    return F.gelu(y + dot(w, x, t)).to(x.dtype)


# Optimisers


def adam(p, m, root, grads):
    """Steps 11 and on of AdamW, in place; the state holds the root of the second moment."""
    p, v = p.clone(), root * root
    for step, g in enumerate(grads, 11):
        m = (m * 0.9).add_(g, alpha=0.1)
        v = (v * 0.95).addcmul_(g, g, value=0.05)
        p.mul_(1 - 3e-3 * 0.1).sub_(
            m / ((v / (1 - 0.95**step)).sqrt() + 1e-8), alpha=3e-3 / (1 - 0.9**step)
        )
    return p


def adam_fused(p, m, root, grads, state_rounded=False, bug=None):
    t = p.dtype if state_rounded else torch.float32
    master, m, v = p.float(), m.float(), root.float() ** 2
    for step, g in enumerate(grads.float(), 11):
        m, v = torch.lerp(m, g, 0.1), torch.lerp(v, g * g, 0.05)
        first, second = 1 if bug == "bias" else 1 - 0.9**step, 1 - 0.95**step
        below = (v / second + 1e-8).sqrt() if bug == "epsilon" else v.sqrt() * second**-0.5 + 1e-8
        master = master - 3e-3 * (m / first / below + 0.1 * master)
        m, v = stored(m, t), stored(v, t)
    return master.to(p.dtype)


def adam_example():
    size = 10 ** torch.linspace(-4.5, -1.5, 48)[:, None]
    root = (0.5 + torch.rand(48, 64) / 2) * size
    return draw(48, 64, scale=0.02), draw(48, 64, scale=0.2) * size, root, draw(6, 48, 64) * size


def root_eigh(a):
    values, vectors = torch.linalg.eigh(a)
    return vectors * values**-0.25 @ vectors.T


def root_newton(a, steps=40):
    """The coupled Newton iteration for an inverse fourth root, until it has converged."""
    eye, z = torch.eye(len(a)), 2.5 / a.detach().norm()
    x, m = eye * z**0.25, a * z
    for _ in range(steps):
        last = (m - eye).abs().max().item() < 1e-4
        step = 1.25 * eye - 0.25 * m
        x, m = x @ step, torch.linalg.matrix_power(step, 4) @ m
        if last:
            break
    return x


def shampoo(p, grads, root=root_eigh, every=1):
    """The damping is graded so that no two eigenvalues coincide, where eigh has no gradient."""
    t, p, grads = p.dtype, wide(p), wide(grads)
    left, right = (torch.linspace(0.01, 0.02, n, dtype=p.dtype).diag() for n in p.shape)
    for step, g in enumerate(grads):
        left, right = left + g @ g.T, right + g.T @ g
        if step % every == 0:
            a, b = root(left), root(right)
        p = p - 0.05 * a @ g @ b
    return p.to(t)


def clipped(p, grads):
    """Momentum, clipped by a global norm that is read on the host and has no gradient."""
    p, velocity = p.clone(), torch.zeros_like(p)
    for g in grads:
        norm = torch.linalg.vector_norm(wide(g)).item()
        if norm > 1:
            g = g / norm
        velocity.mul_(0.9).add_(g)
        p -= 0.5 * velocity
    return p


def clipped_closed(p, grads, bug=None):
    squares = grads.detach().flatten(1).square()
    blocks = [block.sum(1) for block in squares.split(1024, 1)]
    norm = sum(blocks[: max(squares.shape[1] // 1024, 1)] if bug == "tail" else blocks).sqrt()
    reach = (1 - 0.9 ** torch.arange(len(grads), 0, -1).double()) * 5
    return p - torch.tensordot(
        reach.float() / norm.clamp(min=1e-6 if bug == "always" else 1), grads, 1
    )


def clipped_example():
    return draw(56, 64, scale=0.02), draw(5, 56, 64) * torch.tensor([0.1, 0.03, 0.005, 0.05, 0.01])[
        :, None, None
    ]


# Others


def crf(emissions, transitions):
    """The filtering distributions of a linear-chain CRF, as logarithms."""
    out = [emissions[0].log_softmax(-1)]
    for e in emissions[1:]:
        out.append((torch.logsumexp(out[-1][..., None] + transitions, -2) + e).log_softmax(-1))
    return torch.stack(out)


def crf_matmul(emissions, transitions, restart=0, transposed=False):
    """Sums of exponentials as a matrix product; the state is normalised, so it stays in range."""
    top = transitions.detach().amax(0)
    moves, out = (transitions - top).exp(), []
    for t, e in enumerate(emissions):
        if t and not (restart and t % restart == 0):
            e = (
                e
                + top
                + (out[-1].exp() @ (moves.T if transposed else moves)).clamp(min=1e-37).log()
            )
        out.append(e - e.logsumexp(-1, True))
    return torch.stack(out)


def pooled(x, w, score):
    """Attention pooling of projected rows, whose sizes span four decades over the sequences."""
    h = F.silu(F.linear(x, w))
    return ((h @ score).softmax(-1)[..., None] * h).sum(1)


def pooled_stream(x, w, score, size=64, floor=0.0, held=torch.float32):
    t, w, score, top, total, acc = x.dtype, w.float(), score.float(), torch.tensor(-1e30), 0, 0
    for xs in x.float().split(size, 1):
        h = stored(F.silu((xs * (xs.abs().amax(-1, True) >= floor)) @ w.T), t)
        s = h @ score
        new = torch.maximum(top, s.detach().amax(-1, True))
        p, shrink = (s - new).exp(), (top - new).exp()
        total = stored(total * shrink + p.sum(-1, True), held)
        acc, top = stored(acc * shrink + (p[:, None] @ h)[:, 0], held), new
    return (acc / total).to(t)


def pooled_example():
    return draw(5, 600, 32) * 10 ** -torch.arange(5.0)[:, None, None], linear(40, 32), linear(40)


def three(*shape, scale=1.0):
    return lambda: (draw(*shape, scale=scale), draw(*shape, scale=scale), draw(*shape))


SET = {
    "gqa rope": (
        gqa,
        lambda: (draw(8, 80, 32), draw(2, 80, 32), draw(2, 80, 32)),
        [gqa_flash, gqa_sdpa, fused(gqa)],
        [partial(gqa_flash, ahead=1), partial(gqa_flash, held=half)],
    ),
    "sliding alibi": (
        sliding,
        three(4, 100, 32),
        [sliding_flash, sliding],
        [partial(sliding_flash, window=25), partial(sliding_flash, first=0)],
    ),
    "soft cap": (
        capped,
        three(2, 96, 64, scale=2),
        [capped_flash, capped_fixed_max, capped],
        [partial(capped_flash, through=True), partial(online, edit=causal)],
    ),
    "flash backward": (
        causal_attention,
        three(2, 2, 120, 64),
        [flash, partial(flash, block=128), causal_attention],
        [partial(flash, bug="delta"), partial(flash, bug="tail")],
    ),
    "split kv": (
        decode,
        lambda: (draw(2, 4, 64), draw(2, 1100, 64), draw(2, 1100, 64), draw(2, 4) + 3),
        [split_kv, partial(split_kv, size=128, partials_rounded=True), decode],
        [partial(split_kv, bug="tail"), partial(split_kv, bug="base")],
    ),
    "linear attention": (
        linear_attention,
        three(2, 112, 16),
        [linear_chunks, partial(linear_chunks, size=16), fused(linear_attention)],
        [partial(linear_chunks, diagonal=1), partial(linear_chunks, carry=False)],
    ),
    "mamba2": (
        mamba2,
        mamba2_example,
        [ssd, partial(ssd, size=16, operands_rounded=False)],
        [partial(ssd, bug="forgets"), partial(ssd, bug="no decay")],
    ),
    "selective scan": (
        selective,
        selective_example,
        [fused(selective_parallel), fused(selective_parallel, size=32), selective],
        [fused(selective_parallel, reach=32), fused(selective_parallel, size=64, carry=0)],
    ),
    "rwkv": (
        rwkv,
        lambda: (draw(96, 24), draw(96, 24), torch.linspace(-5, 1, 24), draw(24, scale=0.5)),
        [fused(rwkv_softmax), fused(rwkv_mean)],
        [fused(rwkv_softmax, lag=0), fused(rwkv_mean, held=half)],
    ),
    "lstm": (
        lstm,
        lambda: (draw(48, 4, 24), linear(4, 32, 24), linear(4, 32, 32), draw(4, 32, scale=0.1)),
        [lstm_fused, fused(lstm_builtin), lstm],
        [partial(lstm_fused, carry=0), fused(lstm_builtin, forget=0.0)],
    ),
    "gru": (
        gru,
        lambda: (
            draw(40, 4, 24),
            draw(4, 32, scale=0.5),
            linear(3, 32, 24),
            linear(3, 32, 32),
            draw(3, 32, scale=0.1),
        ),
        [gru_persistent, fused(gru), gru],
        [partial(gru_persistent, bug="bias"), partial(gru_persistent, bug="truncated")],
    ),
    "llama": (
        llama,
        llama_example,
        [llama_fused, fused(llama), llama],
        [partial(llama_fused, bug="norm"), partial(llama_fused, bug="rope")],
    ),
    "linear cross entropy": (
        linear_loss,
        lambda: (draw(56, 64), linear(1200, 64) * 2),
        [linear_loss_blocks, linear_loss_rows],
        [partial(linear_loss_blocks, bug="tail"), partial(linear_loss_blocks, bug="smoothing")],
    ),
    "lora": (
        lora,
        lambda: (
            draw(72, 256),
            draw(192, 256, scale=0.02),
            linear(8, 256),
            draw(192, 8, scale=0.005),
        ),
        [lora_fused, lora_merged, lora],
        [partial(lora_fused, bug="dx"), partial(lora_fused, bug="scale")],
    ),
    "routed experts": (
        moe,
        lambda: (
            draw(64, 48),
            linear(8, 48),
            linear(8, 64, 48),
            linear(8, 64, 48),
            linear(8, 48, 64),
        ),
        [moe_sorted, moe_dense, moe],
        [partial(moe_sorted, capacity=1.0), partial(moe_sorted, learns=False)],
    ),
    "add norm function": (
        add_norm,
        lambda: (draw(768, 96), draw(768, 96, scale=2) + 0.5, gain(96), draw(96, scale=0.1)),
        [add_norm_tiles, fused(add_norm_eager)],
        [partial(add_norm_tiles, held=half), partial(add_norm_tiles, centred=False)],
    ),
    "conv net": (
        conv_net,
        conv_net_example,
        [conv_net_fused, fused(conv_net), conv_net],
        [partial(conv_net_fused, mode="replicate"), partial(conv_net_fused, over=(2, 3))],
    ),
    "winograd": (
        conv,
        lambda: (draw(2, 32, 14, 14), draw(24, 32, 3, 3, scale=1 / 12), draw(24, scale=0.1)),
        [fused(winograd), fused(winograd, m=4), fused(conv_gemm)],
        [fused(winograd, m=4, bug="tail"), fused(winograd, m=4, bug="constants")],
    ),
    "fourier layer": (
        fourier,
        lambda: (
            draw(3, 16, 120),
            draw(16, 16, 12, scale=0.2),
            draw(16, 16, 12, scale=0.2),
            linear(16, 16),
        ),
        [fourier_matmul, partial(fourier_matmul, operands_rounded=False), fused(fourier)],
        [partial(fourier_matmul, bug="mean"), partial(fourier_matmul, bug="mode")],
    ),
    "adamw steps": (
        adam,
        adam_example,
        [adam_fused, partial(adam_fused, state_rounded=True), adam],
        [partial(adam_fused, bug="bias"), partial(adam_fused, bug="epsilon")],
    ),
    "shampoo steps": (
        shampoo,
        lambda: (draw(16, 24, scale=0.02), draw(3, 16, 24, scale=0.05)),
        [partial(shampoo, root=root_newton), shampoo],
        [partial(shampoo, root=partial(root_newton, steps=3)), partial(shampoo, every=2)],
    ),
    "clipped momentum": (
        clipped,
        clipped_example,
        [fused(clipped_closed), fused(clipped), clipped],
        [fused(clipped_closed, bug="tail"), fused(clipped_closed, bug="always")],
    ),
    "crf": (
        crf,
        lambda: (draw(64, 4, 12, scale=2), draw(12, 12)),
        [fused(crf_matmul), fused(crf), crf],
        [fused(crf_matmul, restart=32), fused(crf_matmul, transposed=True)],
    ),
    "attention pooling": (
        pooled,
        pooled_example,
        [pooled_stream, fused(pooled), pooled],
        [partial(pooled_stream, floor=1e-3), partial(pooled_stream, size=2, held=half)],
    ),
}
