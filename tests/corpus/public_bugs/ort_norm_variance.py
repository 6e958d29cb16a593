"""https://github.com/microsoft/onnxruntime/issues/28463
Layer normalisation returns NaN for rows with a large mean and a small spread (modelled as taking
the variance as the mean square less the squared mean, in float32).
"""

import torch
import torch.nn.functional as F
from _parts import standardise, variants


def reference(x, w, b, eps=1e-5):
    return F.layer_norm(x, x.shape[-1:], w, b, eps)


def _kernel(bug, x, w, b, eps=1e-5):
    z = x.float()
    if bug:
        mean = z.mean(-1, keepdim=True)
        normed = (z - mean) / (z.square().mean(-1, keepdim=True) - mean * mean + eps).sqrt()
    else:
        normed = standardise(z, eps)
    return (normed * w.float() + b.float()).to(x.dtype)


fixed, buggy = variants(_kernel)


def example():
    return torch.randn(8, 96), torch.randn(96), torch.randn(96)


def witness():
    x, w, b = example()
    return x + 40000, w, b


OPTIONS = {"dtypes": ["float32", "float16"]}
