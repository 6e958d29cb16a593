"""https://github.com/vllm-project/vllm/pull/47188
Split decoding shares out only the sliding window, but the merge assumes that the whole context was
shared out. With many splits it merges some that were never written (modelled as zeros).
"""

import torch
import torch.nn.functional as F
from _parts import INF, attend, ceil_div, power_of_two, variants


def reference(q, k, v, window=64):
    k, v = k[:, :, -window:].float(), v[:, :, -window:].float()
    p = (torch.einsum("bhd,bhsd->bhs", q.float(), k) * q.shape[-1] ** -0.5).softmax(-1)
    return torch.einsum("bhs,bhsd->bhd", p, v).to(q.dtype)


def _kernel(bug, q, k, v, window=64):
    context = k.shape[2]
    if context == 0:
        return q.new_zeros(*q.shape[:2], v.shape[-1])
    splits, seen = min(power_of_two(context // 512), 256), min(context, window)
    share = ceil_div(seen, splits)
    k, v = (
        F.pad(t[:, :, -seen:], (0, 0, 0, splits * share - seen)).unflatten(2, (splits, share))
        for t in (k, v)
    )
    beyond = torch.arange(splits * share).view(splits, 1, share) >= seen
    queries = q[:, :, None, None].expand(-1, -1, splits, 1, -1)
    outs, lses = attend(queries, k, v, lambda s, part: s.masked_fill(beyond[..., part], -INF))
    written = ceil_div(seen, share)
    outs[:, :, written:], lses[:, :, written:] = 0.0, 0.0
    merged = ceil_div(context, ceil_div(context, splits)) if bug else written
    weights = lses[:, :, :merged].softmax(2)
    return (outs[:, :, :merged, 0] * weights).sum(2).to(q.dtype)


fixed, buggy = variants(_kernel)


def example(batch=2, context=200):
    k, v = (torch.randn(batch, 4, context, 32).half() for _ in range(2))
    return torch.randn(batch, 4, 32).half(), k, v


def witness():
    return *example(1, 16384), 16


OPTIONS = {"dtypes": ["float16", "bfloat16"], "attributes": {"window": [16, 64]}}
