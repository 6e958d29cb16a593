"""A Triton RMSNorm with a backward pass. With no GPU it runs in Triton's interpreter.

The faulty version averages over the padded block in its backward pass. That is right whenever
n is a power of two, as it is in most hand-written tests.
"""

import os

import torch

import opvet

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
if DEVICE == "cpu":
    os.environ["TRITON_INTERPRET"] = "1"

import triton  # noqa: E402
import triton.language as tl  # noqa: E402


@triton.jit
def forward_kernel(x_ptr, weight_ptr, out_ptr, n, eps, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    offsets, inside = tl.program_id(0).to(tl.int64) * n + columns, columns < n
    x = tl.load(x_ptr + offsets, inside, 0).to(tl.float32)
    weight = tl.load(weight_ptr + columns, inside, 0).to(tl.float32)
    tl.store(out_ptr + offsets, x / tl.sqrt(tl.sum(x * x) / n + eps) * weight, inside)


@triton.jit
def backward_kernel(
    x_ptr, weight_ptr, grad_ptr, dx_ptr, dweight_ptr, n, eps, count, BLOCK: tl.constexpr
):
    columns = tl.arange(0, BLOCK)
    offsets, inside = tl.program_id(0).to(tl.int64) * n + columns, columns < n
    x = tl.load(x_ptr + offsets, inside, 0).to(tl.float32)
    grad = tl.load(grad_ptr + offsets, inside, 0).to(tl.float32)
    scaled = grad * tl.load(weight_ptr + columns, inside, 0).to(tl.float32)
    rms = tl.sqrt(tl.sum(x * x) / n + eps)
    unit = x / rms
    tl.store(dx_ptr + offsets, (scaled - unit * (tl.sum(scaled * unit) / count)) / rms, inside)
    tl.store(dweight_ptr + offsets, grad * unit, inside)


class RMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, eps, padded):
        x, weight = x.contiguous(), weight.contiguous()
        ctx.save_for_backward(x, weight)
        n = x.shape[-1]
        ctx.eps, ctx.padded, ctx.block = eps, padded, triton.next_power_of_2(n)
        out = torch.empty_like(x)
        forward_kernel[(x.numel() // n,)](x, weight, out, n, eps, BLOCK=ctx.block)
        return out

    @staticmethod
    def backward(ctx, grad):
        x, weight = ctx.saved_tensors
        n = x.shape[-1]
        count = ctx.block if ctx.padded else n
        dx, dweight = torch.empty_like(x), torch.empty_like(x, dtype=torch.float32)
        backward_kernel[(x.numel() // n,)](
            x, weight, grad.contiguous(), dx, dweight, n, ctx.eps, count, BLOCK=ctx.block
        )
        return dx, dweight.view(-1, n).sum(0).to(weight.dtype), None, None


def faulty(x, weight, eps):
    return RMSNorm.apply(x, weight, eps, True)


def fixed(x, weight, eps):
    return RMSNorm.apply(x, weight, eps, False)


# The interpreter takes a millisecond a row, so it gets few of them.
rows = 4 if DEVICE == "cpu" else 2**20
domain = opvet.Domain(max_size={0: rows, -1: 32768}, ranks=(1, 2))
for kernel in (faulty, fixed):
    opvet.Check(
        "rms_norm",
        kernel,
        backend="torch",
        devices=DEVICE,
        dtypes=["float32", "float16"],
        domain=domain,
    )
