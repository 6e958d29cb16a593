"""A torch.library operator: a weighted lookup, as in an embedding layer.

The faulty version stores each row's gradient where it should add it, which is right until an
index occurs twice.
"""

import torch
from torch import Tensor

import opvet


def lookup(table, indices, scale):
    return table[indices] * scale[:, None]


def define(name, accumulate):
    @torch.library.custom_op(f"example::{name}", mutates_args=())
    def operator(table: Tensor, indices: Tensor, scale: Tensor) -> Tensor:
        return table.index_select(0, indices) * scale.unsqueeze(1)

    def save(ctx, inputs, output):
        ctx.save_for_backward(*inputs)

    def backward(ctx, grad):
        table, indices, scale = ctx.saved_tensors
        wide = grad.to(torch.promote_types(grad.dtype, torch.float32))
        dtable = wide.new_zeros(table.shape).index_put(
            (indices,), wide * scale[:, None], accumulate
        )
        return dtable.to(table.dtype), None, (wide * table[indices]).sum(1).to(scale.dtype)

    operator.register_autograd(backward, setup_context=save)
    return operator


inputs = {"table": "rows n", "indices": opvet.Input("batch", index="rows"), "scale": "batch"}
opvet.Check(lookup, define("faulty", accumulate=False), inputs=inputs, name="faulty")
opvet.Check(lookup, define("fixed", accumulate=True), inputs=inputs, name="fixed")
