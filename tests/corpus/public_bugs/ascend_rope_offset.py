"""https://github.com/vllm-project/vllm-ascend/pull/15688
The rotary kernel looks for the sines at half the padded width of a cache row, which is the wrong
place unless the rotary width is a power of two.
"""

import torch
import torch.nn.functional as F
from _parts import power_of_two, variants


def reference(x, cache, positions):
    width = cache.shape[-1]
    cos, sin = cache[positions].float().unsqueeze(1).chunk(2, -1)
    a, b = x[..., :width].float().chunk(2, -1)
    turned = torch.cat([a * cos - b * sin, b * cos + a * sin], -1).to(x.dtype)
    return torch.cat([turned, x[..., width:]], -1)


def _kernel(bug, x, cache, positions):
    width = cache.shape[-1]
    half, padded = width // 2, power_of_two(width)
    memory = F.pad(cache.flatten(), (0, padded)).float()
    at = positions.long().view(-1, 1, 1) * width + torch.arange(half)
    cos, sin = memory[at], memory[at + (padded // 2 if bug else half)]
    a, b, out = x[..., :half].float(), x[..., half:width].float(), x.clone()
    out[..., :half] = (a * cos - b * sin).to(x.dtype)
    out[..., half:width] = (a * sin + b * cos).to(x.dtype)
    return out


fixed, buggy = variants(_kernel)


def example(width=64):
    angles = torch.arange(50).unsqueeze(1) * 10000 ** -(torch.arange(0, width, 2) / width)
    cache = torch.cat([angles.cos(), angles.sin()], -1)
    return torch.randn(10, 4, width), cache, torch.randint(50, (10,))


def witness():
    return example(96)


OPTIONS = {"dtypes": ["float32", "bfloat16"]}
