"""https://github.com/lablup/mlxcel/issues/886
The fused MoE down projection rounds each expert's weighted output to bfloat16 before adding them
up, which leaves a large relative error where the experts nearly cancel.
"""

import torch
from _parts import by_expert, product, variants


def reference(hidden, w, scores, ids):
    outs = torch.einsum("tki,tkoi->tko", hidden.float(), w[ids].float())
    return (outs * scores.float().unsqueeze(-1)).sum(1).to(hidden.dtype)


def _kernel(bug, hidden, w, scores, ids):
    rows = hidden.flatten(0, 1)
    partials = rows.new_zeros(len(rows), w.shape[1], dtype=hidden.dtype if bug else torch.float32)
    for e, slots in by_expert(ids):
        y = product(rows[slots], w[e].T) * scores.flatten()[slots, None].float()
        partials[slots] = y.to(partials.dtype)
    return partials.view(*ids.shape, w.shape[1]).float().sum(1).to(hidden.dtype)


fixed, buggy = variants(_kernel)


def example():
    scores, ids = torch.randn(3, 8).softmax(-1).topk(4)
    hidden, w = torch.randn(3, 4, 48), torch.randn(8, 32, 48) / 7
    return hidden.bfloat16(), w.bfloat16(), scores.bfloat16(), ids


def witness():
    hidden, w, scores, ids = example()
    signs = torch.tensor([1.0, -1.0, 1.0, -1.0]).view(4, 1)
    hidden = (hidden[:, :1] * signs).bfloat16()
    return hidden, (w[:1] + 0.01 * w).bfloat16(), torch.full_like(scores, 0.25), ids


OPTIONS = {"dtypes": ["float32", "bfloat16"]}
