import torch
from torch import Tensor
from torch.nn import functional

mse_loss, l1_loss, huber_loss = functional.mse_loss, functional.l1_loss, functional.huber_loss
nll_loss, cross_entropy = functional.nll_loss, functional.cross_entropy
binary_cross_entropy = functional.binary_cross_entropy
binary_cross_entropy_with_logits = functional.binary_cross_entropy_with_logits


def kl_div(x: Tensor, target: Tensor, reduction: str) -> Tensor:
    # functional.kl_div warns that a mean over all elements is not the divergence.
    return torch.kl_div(x, target, ["none", "mean", "sum"].index(reduction))
