"""https://github.com/unslothai/unsloth/pull/10616
The cross-entropy kernel fills its spare lanes with -inf before soft capping, which lifts them to
minus the cap. They then take probability from a vocabulary whose logits are all very low.
"""

import torch
import torch.nn.functional as F
from _parts import INF, ceil_div, log_probabilities, power_of_two, trainable, variants

MAX_BLOCK = 65536


def reference(logits, target, softcap=30.0):
    z = logits.float()
    if softcap > 0:
        z = softcap * torch.tanh(z / softcap)
    return F.cross_entropy(z, target, ignore_index=-100, reduction="none")


class Loss(torch.autograd.Function):
    @staticmethod
    def forward(ctx, bug, logits, target, softcap):
        vocab = logits.shape[1]
        block = min(power_of_two(vocab), MAX_BLOCK)
        z = F.pad(logits.float(), (0, ceil_div(vocab, block) * block - vocab), value=-INF)
        slope = 1.0
        if softcap > 0:
            bent = (z / softcap).tanh()
            z, slope = softcap * bent, 1 - bent[:, :vocab].square()
            if not bug:
                z[:, vocab:] = -INF
        logp, kept = log_probabilities(z)[:, :vocab], (target != -100).unsqueeze(1)
        label = target.long().unsqueeze(1).masked_fill(~kept, 0)
        grad = logp.exp().scatter_add(1, label, -torch.ones_like(logp[:, :1])) * slope
        ctx.dtype = logits.dtype
        ctx.save_for_backward(grad, kept)
        return torch.where(kept, -logp.gather(1, label), 0.0).squeeze(1).clone()

    @staticmethod
    def backward(ctx, dloss):
        grad, kept = ctx.saved_tensors
        return None, torch.where(kept, grad * dloss.unsqueeze(1), 0.0).to(ctx.dtype), None, None


def _kernel(bug, logits, target, softcap=30.0):
    return Loss.apply(bug, logits, target, softcap)


fixed, buggy = variants(_kernel, trains=True)


def example():
    target = torch.randint(300, (12,))
    target[:2] = -100
    return trainable(12, 300), target


def witness():
    logits, target = example()
    return (logits.detach() - 100).requires_grad_(), target


OPTIONS = {"dtypes": ["float32", "bfloat16"], "attributes": {"softcap": [0.0, 30.0]}}
