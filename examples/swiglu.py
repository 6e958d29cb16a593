"""The README's example: a fused SwiGLU whose backward pass reads its gradient as dense."""

import torch

import opvet


def swiglu(gate, up):
    return torch.nn.functional.silu(gate) * up


class FusedSwiGLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx, gate, up):
        ctx.save_for_backward(gate, up)
        return swiglu(gate.double(), up.double()).to(gate.dtype)

    @staticmethod
    def backward(ctx, grad):
        gate, up = (tensor.double() for tensor in ctx.saved_tensors)
        # The bug: this is what a raw pointer sees. grad.contiguous() is the cure.
        dense = grad.as_strided(grad.shape, torch.empty(grad.shape).stride())
        sigmoid = gate.sigmoid()
        slope = sigmoid * (1 + gate * (1 - sigmoid))
        return (dense * up * slope).to(grad.dtype), (dense * gate * sigmoid).to(grad.dtype)


opvet.Check(swiglu, FusedSwiGLU.apply, example=(torch.randn(8, 64), torch.randn(8, 64)))
