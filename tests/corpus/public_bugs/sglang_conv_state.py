"""https://github.com/sgl-project/sglang/issues/38622
When the state holds more history than the filter needs, the causal convolution's update step
works on the oldest entries of the state in place of the newest.
"""

import torch
import torch.nn.functional as F
from _parts import variants


def reference(x, state, weight):
    assert state.shape[-1] >= weight.shape[-1] - 1
    joined = torch.cat([state, x], -1)
    y = F.conv1d(joined.float(), weight.float().unsqueeze(1), groups=len(weight))
    return F.silu(y[..., y.shape[-1] - x.shape[-1] :]).to(x.dtype), joined[..., x.shape[-1] :]


def _kernel(bug, x, state, weight):
    steps, history = x.shape[-1], weight.shape[-1] - 1
    assert state.shape[-1] >= history
    used = history if bug else state.shape[-1]
    line = torch.cat([state[..., :used], x], -1)
    acc = x.new_zeros(x.shape, dtype=torch.float32)
    for tap in range(history + 1):
        start = used - history + tap
        acc += line[..., start : start + steps].float() * weight[:, tap, None].float()
    return F.silu(acc).to(x.dtype), torch.cat([line[..., steps:], state[..., used:]], -1)


fixed, buggy = variants(_kernel)


def example(history=3):
    return torch.randn(2, 32, 1), torch.randn(2, 32, history), torch.randn(32, 4)


def witness():
    return example(8)


OPTIONS = {"dtypes": ["float32", "bfloat16"]}
