"""Judging one call of a PyTorch operator, as a model made it or as a recording holds it."""
