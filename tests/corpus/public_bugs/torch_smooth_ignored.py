"""https://github.com/pytorch/pytorch/issues/73205
With label smoothing, the uniform part of the cross-entropy also counts the rows whose target is
the ignored index.
"""

import torch
import torch.nn.functional as F
from _parts import log_probabilities, trainable, variants


def reference(logits, target, smoothing=0.0):
    return F.cross_entropy(logits.float(), target, ignore_index=-100, label_smoothing=smoothing)


class Loss(torch.autograd.Function):
    @staticmethod
    def forward(ctx, bug, logits, target, smoothing):
        logp, kept = log_probabilities(logits.float()), (target != -100).unsqueeze(1)
        label = target.long().unsqueeze(1).masked_fill(~kept, 0)
        p = logp.exp()
        hard = p.scatter_add(1, label, -torch.ones_like(p[:, :1]))
        loss = (1 - smoothing) * torch.where(kept, -logp.gather(1, label), 0.0).sum() / kept.sum()
        grad = torch.where(kept, hard * (1 - smoothing) / kept.sum(), 0.0)
        if smoothing > 0:
            rows = torch.ones_like(kept) if bug else kept
            share = smoothing / rows.sum()
            loss += share * torch.where(rows, -logp.mean(1, keepdim=True), 0.0).sum()
            grad += torch.where(rows, share * (p - 1 / p.shape[1]), 0.0)
        ctx.dtype = logits.dtype
        ctx.save_for_backward(grad)
        return loss

    @staticmethod
    def backward(ctx, dloss):
        return None, (ctx.saved_tensors[0] * dloss).to(ctx.dtype), None, None


def _kernel(bug, logits, target, smoothing=0.0):
    return Loss.apply(bug, logits, target, smoothing)


fixed, buggy = variants(_kernel, trains=True)


def example():
    target = torch.randint(40, (16,))
    target[-3:] = -100
    return trainable(16, 40), target


def witness():
    return *example(), 0.2


OPTIONS = {"dtypes": ["float32", "bfloat16"], "attributes": {"smoothing": [0.0, 0.1]}}
