"""https://github.com/microsoft/onnxruntime/issues/20623
The oneDNN layer normalisation changes its input, so a later operator that reads the same tensor
goes wrong (modelled as normalising a dense input in its own buffer).
"""

import torch
import torch.nn.functional as F
from _parts import standardise, variants


def reference(x, w, b, eps=1e-5):
    return F.layer_norm(x, x.shape[-1:], w, b, eps)


def _kernel(bug, x, w, b, eps=1e-5):
    y = torch.addcmul(b.float(), standardise(x.float(), eps), w.float()).to(x.dtype)
    if bug and x.is_contiguous():
        x.data.copy_(y)
    return y


fixed, buggy = variants(_kernel)


def example():
    return torch.randn(2, 6, 48), torch.randn(48), torch.randn(48)


witness = example  # shows in x after the call

OPTIONS = {"dtypes": ["float32"]}
