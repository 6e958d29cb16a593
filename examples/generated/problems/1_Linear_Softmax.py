"""A problem in KernelBench's format."""

import torch
from torch import nn

batch_size, features, classes = 16, 200, 100


class Model(nn.Module):
    def __init__(self, features, classes):
        super().__init__()
        self.linear = nn.Linear(features, classes)

    def forward(self, x):
        return self.linear(x).softmax(-1)


def get_inputs():
    return [torch.rand(batch_size, features)]


def get_init_inputs():
    return [features, classes]
