"""Other signs and scales for a problem's inputs.

The draws inside `get_inputs` change, and not what it returns. So a triangular matrix stays
triangular, and probabilities still add up to one.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from opvet.checking.generated.models import NORMAL, UNIFORM

_SPIKES = 16


@dataclass(frozen=True)
class Values:
    name: str
    scale: float = 1
    negative: bool = False
    spiked: bool = False
    """Whether a few elements, the last among them, weigh as much as all the others."""

    def change(self, drawn: Tensor, uniform: bool) -> Tensor:
        """In place, as a draw may fill half of the memory."""
        if self.negative:
            drawn.abs_().neg_()
        elif uniform:
            drawn.sub_(0.5).mul_(4)
        drawn.mul_(self.scale)
        if self.spiked and drawn.numel() > _SPIKES and drawn.is_contiguous():
            flat, count = drawn.view(-1), drawn.numel()
            places = torch.randint(count, (_SPIKES,), generator=torch.Generator()).tolist()
            spikes = flat[[*places, -1]]
            flat.mul_(_SPIKES / count)[[*places, -1]] = spikes + spikes.sign()
        return drawn


OWN = Values("the problem's own")
SIGNED = Values("signed", 2)
SMALL = Values("small", 1 / 32)
"""Where an activation is not saturated."""
LARGE = Values("large", 64)
"""Past where exp overflows in float32."""
NEGATIVE = Values("small and negative", 1 / 64, negative=True)
"""Where an epsilon matters, and zero is no start for a maximum."""
SPIKED = Values("spiked", spiked=True)


class Drawing(TorchFunctionMode):
    """Changes each tensor of uniform or normal reals as it is drawn."""

    def __init__(self, values: Values) -> None:
        self._values, self.changed = values, False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        uniform = func in (*UNIFORM, Tensor.uniform_)
        normal = func in (*NORMAL, Tensor.normal_, torch.normal)
        if (uniform or normal) and result.is_floating_point():
            self.changed = True
            self._values.change(result.detach(), uniform)
        return result
