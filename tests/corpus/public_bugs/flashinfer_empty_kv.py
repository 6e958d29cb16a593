"""https://github.com/flashinfer-ai/flashinfer/pull/3779
In ragged prefill, a request that has queries but no keys does not get the output 0 and the
log-sum-exp -inf (modelled as keeping what the buffers held before).
"""

import itertools

import torch
from _parts import INF, attend, variants

STALE = 0.75  # stands for the earlier contents of a reused buffer


def _requests(q_offsets, kv_offsets):
    bounds = (itertools.pairwise(t.tolist()) for t in (q_offsets, kv_offsets))
    return [(slice(*rows), slice(*keys)) for rows, keys in zip(*bounds, strict=False)]


def reference(q, k, v, q_offsets, kv_offsets):
    outs, lses = [], []
    for rows, keys in _requests(q_offsets, kv_offsets):
        s = torch.einsum("qhd,khd->qhk", q[rows].float(), k[keys].float()) * q.shape[-1] ** -0.5
        outs.append(torch.einsum("qhk,khd->qhd", s.softmax(-1), v[keys].float()))
        lses.append(s.logsumexp(-1))
    return torch.cat(outs).to(q.dtype), torch.cat(lses)


def _kernel(bug, q, k, v, q_offsets, kv_offsets):
    out = q.new_full((*q.shape[:2], v.shape[-1]), STALE)
    lse = q.new_full(q.shape[:2], STALE, dtype=torch.float32)
    for rows, keys in _requests(q_offsets, kv_offsets):
        if keys.stop > keys.start:
            y, logs = attend(*(t.transpose(0, 1) for t in (q[rows], k[keys], v[keys])))
            out[rows], lse[rows] = y.transpose(0, 1).to(q.dtype), logs.T
        elif not bug:
            out[rows], lse[rows] = 0.0, -INF
    served = slice(int(q_offsets[0]), int(q_offsets[-1]))
    return out[served], lse[served]


fixed, buggy = variants(_kernel)


def example(kv_offsets=(0, 70, 95, 140)):
    q, k, v = (torch.randn(n, 4, 32).bfloat16() for n in (30, 140, 140))
    return q, k, v, torch.tensor([0, 8, 21, 30]).int(), torch.tensor(kv_offsets).int()


def witness():
    return example((0, 70, 70, 140))


OPTIONS = {"dtypes": ["float16", "bfloat16"]}
