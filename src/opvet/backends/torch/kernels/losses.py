"""Loss functions."""

import torch
from torch import Tensor
from torch.nn import functional


def mse_loss(x: Tensor, target: Tensor, reduction: str) -> Tensor:
    return functional.mse_loss(x, target, reduction=reduction)


def l1_loss(x: Tensor, target: Tensor, reduction: str) -> Tensor:
    return functional.l1_loss(x, target, reduction=reduction)


def binary_cross_entropy(x: Tensor, target: Tensor, reduction: str) -> Tensor:
    return functional.binary_cross_entropy(x, target, reduction=reduction)


def binary_cross_entropy_with_logits(x: Tensor, target: Tensor, reduction: str) -> Tensor:
    return functional.binary_cross_entropy_with_logits(x, target, reduction=reduction)


def kl_div(x: Tensor, target: Tensor, reduction: str) -> Tensor:
    # functional.kl_div warns that a mean over all elements is not the divergence.
    return torch.kl_div(x, target, ["none", "mean", "sum"].index(reduction))


def huber_loss(x: Tensor, target: Tensor, delta: float, reduction: str) -> Tensor:
    return functional.huber_loss(x, target, reduction, delta)


def nll_loss(
    x: Tensor, target: Tensor, weight: Tensor, ignore_index: int, reduction: str
) -> Tensor:
    return functional.nll_loss(x, target, weight, ignore_index=ignore_index, reduction=reduction)


def cross_entropy(
    x: Tensor, target: Tensor, ignore_index: int, label_smoothing: float, reduction: str
) -> Tensor:
    return functional.cross_entropy(
        x, target, ignore_index=ignore_index, label_smoothing=label_smoothing, reduction=reduction
    )
