"""https://github.com/linkedin/Liger-Kernel/pull/1413
On one GPU generation the fused MoE's input gradient loses one of two products that share an
accumulator (modelled as losing the up projection's). The output and weight gradients are right.
"""

import torch
import torch.nn.functional as F
from _parts import by_expert, product, trainable, variants


def reference(x, w_gate, w_up, w_down, scores, ids):
    out = torch.zeros_like(x.float())
    for e in range(len(w_gate)):
        token, choice = torch.where(ids == e)
        rows = x[token].float()
        hidden = F.silu(rows @ w_gate[e].float().T) * (rows @ w_up[e].float().T)
        y = hidden @ w_down[e].float().T
        out = out.index_add(0, token, y * scores[token, choice, None].float())
    return out.to(x.dtype)


class Experts(torch.autograd.Function):
    @staticmethod
    def forward(ctx, bug, x, w_gate, w_up, w_down, scores, ids):
        ctx.bug = bug
        ctx.save_for_backward(x, w_gate, w_up, w_down, scores, ids)
        out = x.new_zeros(x.shape, dtype=torch.float32)
        for e, slots in by_expert(ids):
            token = slots // ids.shape[1]
            hidden = F.silu(product(x[token], w_gate[e].T)) * product(x[token], w_up[e].T)
            y = product(hidden, w_down[e].T)
            out.index_add_(0, token, y * scores.flatten()[slots, None].float())
        return out.to(x.dtype)

    @staticmethod
    def backward(ctx, dy):
        *inputs, ids = ctx.saved_tensors
        x, w_gate, w_up, w_down, scores = inputs
        grads = [t.new_zeros(t.shape, dtype=torch.float32) for t in inputs]
        dx, dw_gate, dw_up, dw_down, dscores = grads
        for e, slots in by_expert(ids):
            token, score = slots // ids.shape[1], scores.flatten()[slots, None].float()
            gate, up = product(x[token], w_gate[e].T), product(x[token], w_up[e].T)
            sigmoid, active = gate.sigmoid(), F.silu(gate)
            back = product(dy[token], w_down[e])
            dscores.view(-1)[slots] = (back * active * up).sum(1)
            dw_down[e] = product(dy[token].T, active * up * score)
            dgate = back * score * up * (sigmoid + active * (1 - sigmoid))
            dup = back * score * active
            dw_gate[e], dw_up[e] = product(dgate.T, x[token]), product(dup.T, x[token])
            acc = product(dgate, w_gate[e])
            if not ctx.bug:
                acc += product(dup, w_up[e])
            dx.index_add_(0, token, acc)
        return None, *(g.to(t.dtype) for g, t in zip(grads, inputs, strict=False)), None


def _kernel(bug, x, w_gate, w_up, w_down, scores, ids):
    return Experts.apply(bug, x, w_gate, w_up, w_down, scores, ids)


fixed, buggy = variants(_kernel, trains=True)


def example():
    scores, ids = torch.randn(12, 4).softmax(-1).topk(2)
    weights = [trainable(4, *shape, scale=0.2) for shape in ((24, 32), (24, 32), (32, 24))]
    return trainable(12, 32), *weights, scores.requires_grad_(), ids


witness = example

OPTIONS = {"dtypes": ["float32", "bfloat16"]}
