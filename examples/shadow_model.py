"""A small language model, trained on a PyTorch that has one faulty kernel.

opvet shadow examples/shadow_model.py            # names the kernel
opvet shadow examples/shadow_model.py --sound    # passes
"""

import sys

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.up, self.act, self.down = nn.Linear(width, 96), nn.SiLU(), nn.Linear(96, width)

    def forward(self, x):
        return x + self.down(self.act(self.up(self.norm(x))))


def silu_backward(gradient, x):
    """The planted fault: a cheap sigmoid that is good to three digits."""
    sigmoid = x.sigmoid().half().float()
    return gradient * sigmoid * (1 + x * (1 - sigmoid))


if "--sound" not in sys.argv:
    kernels = torch.library.Library("aten", "IMPL")
    kernels.impl("silu_backward", silu_backward, "CPU")

if __name__ == "__main__":
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(50, 32), Block(32), Block(32), nn.Linear(32, 50))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    tokens = torch.randint(50, (24,))
    for step in range(3):
        loss = nn.functional.cross_entropy(model(tokens), tokens.roll(-1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"step {step + 1}: loss {loss.item():.4f}")
