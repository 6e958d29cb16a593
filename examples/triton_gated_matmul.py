"""A sound Triton kernel for silu(x @ gate) * (x @ up). With no GPU it runs in the interpreter.

On a GPU, tl.sigmoid takes a fast exponential, which needs no declaration. tl.dot takes float32 as
TF32, which does: without `arithmetic=` the check fails there, and says to add it.
"""

import os

import torch

import opvet

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
if DEVICE == "cpu":
    os.environ["TRITON_INTERPRET"] = "1"

import triton  # noqa: E402
import triton.language as tl  # noqa: E402


@triton.jit(do_not_specialize=["m", "n", "k"])
def gated_kernel(x_ptr, gate_ptr, up_ptr, out_ptr, m, n, k, TILE: tl.constexpr):
    rows = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1).to(tl.int64) * TILE + tl.arange(0, TILE)[None, :]
    gate, up = tl.zeros((TILE, TILE), tl.float32), tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, TILE):
        steps = start + tl.arange(0, TILE)
        x = tl.load(x_ptr + rows * k + steps[None, :], (rows < m) & (steps[None, :] < k), 0)
        places, inside = steps[:, None] * n + columns, (steps[:, None] < k) & (columns < n)
        gate = tl.dot(x, tl.load(gate_ptr + places, inside, 0), gate)
        up = tl.dot(x, tl.load(up_ptr + places, inside, 0), up)
    tl.store(out_ptr + rows * n + columns, gate * tl.sigmoid(gate) * up, (rows < m) & (columns < n))


def fused(x, gate, up):
    (m, k), n = x.shape, gate.shape[1]
    out, tiles = x.new_empty(m, n), (triton.cdiv(m, 32), triton.cdiv(n, 32))
    gated_kernel[tiles](x.contiguous(), gate.contiguous(), up.contiguous(), out, m, n, k, TILE=32)
    return out


def gated(x, gate, up):
    return (torch.nn.functional.silu(x.float() @ gate.float()) * (x.float() @ up.float())).to(
        x.dtype
    )


opvet.Check(
    gated,
    fused,
    inputs={"x": "m k", "gate": "k n", "up": "k n"},
    backend="torch",
    devices=DEVICE,
    dtypes=["float32", "float16"],
    gradients=False,
    arithmetic=["tf32"],
    domain=opvet.Domain(max_size=48 if DEVICE == "cpu" else 32768),
)
