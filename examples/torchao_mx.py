import torch
from torchao.prototype.mx_formats.mx_tensor import MXTensor, to_mx

import opvet

options = {"dtypes": ["bfloat16", "float32"], "domain": opvet.Domain(contiguous=True)}
example = (torch.randn(4, 64), torch.float4_e2m1fn_x2, 32)
opvet.Check(
    to_mx, lambda *a: ((mx := MXTensor.to_mx(*a)).scale, mx.qdata), example=example, **options
)
