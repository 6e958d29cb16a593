from typing import Any

from paddle import Tensor
from paddle.nn import functional

from opvet.backends import modes

mse_loss, l1_loss, kl_div = functional.mse_loss, functional.l1_loss, functional.kl_div
binary_cross_entropy, nll_loss = functional.binary_cross_entropy, functional.nll_loss
binary_cross_entropy_with_logits = functional.binary_cross_entropy_with_logits
huber_loss = functional.smooth_l1_loss


def cross_entropy(
    x: Tensor, target: Tensor, ignore_index: int, label_smoothing: float, reduction: Any
) -> Tensor:
    if label_smoothing:
        raise modes.NotRun("Paddle can ignore no target once labels are smoothed")
    if ignore_index < 0 and reduction == "mean":
        raise modes.NotRun("Paddle's mean counts a target that is ignored by a negative index")
    logits = x.moveaxis(1, -1) if x.ndim > 2 else x
    return functional.cross_entropy(logits, target, None, ignore_index, reduction)
