"""https://github.com/vllm-project/vllm/issues/49290
The multimodal rotary kernel always pairs each channel with the one half a head away, even for
models that rotate neighbouring channels.
"""

import torch
from _parts import variants


def _sections(half):
    """How many frequencies follow the time, height and width positions."""
    side = 3 * half // 8
    return [half - 2 * side, side, side]


def reference(x, cos, sin, neox=True):
    sections = _sections(cos.shape[-1])
    cos, sin = (
        torch.cat([part[i] for i, part in enumerate(t.float().split(sections, -1))], -1)
        for t in (cos, sin)
    )
    cos, sin, z = cos.unsqueeze(1), sin.unsqueeze(1), x.float()
    a, b = z.chunk(2, -1) if neox else (z[..., 0::2], z[..., 1::2])
    turned = [a * cos - b * sin, b * cos + a * sin]
    return (torch.cat(turned, -1) if neox else torch.stack(turned, -1).flatten(-2)).to(x.dtype)


def _kernel(bug, x, cos, sin, neox=True):
    half = x.shape[-1] // 2
    lane = torch.arange(half)
    axis = torch.arange(3).repeat_interleave(torch.tensor(_sections(half)))
    c, s = (t[axis, :, lane].T.float().unsqueeze(1) for t in (cos, sin))
    first, second = (lane, lane + half) if neox or bug else (2 * lane, 2 * lane + 1)
    a, b, out = x[..., first].float(), x[..., second].float(), x.new_zeros(x.shape)
    out[..., first] = (a * c - b * s).to(x.dtype)
    out[..., second] = (a * s + b * c).to(x.dtype)
    return out


fixed, buggy = variants(_kernel)


def example():
    angles = torch.randint(100, (3, 10, 1)) * 10000 ** -(torch.arange(16) / 16)
    return torch.randn(10, 4, 32), angles.cos(), angles.sin()


def witness():
    return *example(), False


OPTIONS = {"dtypes": ["float32", "bfloat16"], "attributes": {"neox": [True, False]}}
