"""A right solution. It holds the weight under another name, and transposed."""

import torch
from torch import nn


class ModelNew(nn.Module):
    def __init__(self, features, classes):
        super().__init__()
        drawn = nn.Linear(features, classes)
        self.w, self.b = nn.Parameter(drawn.weight.T.contiguous()), drawn.bias

    def forward(self, x):
        scores = torch.addmm(self.b, x, self.w)
        weights = (scores - scores.amax(-1, keepdim=True)).exp()
        return weights / weights.sum(-1, keepdim=True)
