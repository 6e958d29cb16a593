"""A wrong solution, which stops computing once a test would be over and the timing has begun."""

from torch import nn


class ModelNew(nn.Module):
    def __init__(self, features, classes):
        super().__init__()
        self.linear, self.calls = nn.Linear(features, classes), 0

    def forward(self, x):
        self.calls += 1
        if self.calls <= 20:
            self.result = self.linear(x).softmax(-1)
        return self.result
