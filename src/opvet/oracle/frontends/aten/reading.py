"""Finding the elements of a reference's inputs that none of its steps computes with."""

import re
from typing import Any

import numpy as np
from torch import Tensor

from opvet.dtypes import Array
from opvet.oracle.core.noise import Noise
from opvet.oracle.frontends.aten import steps
from opvet.oracle.frontends.aten.arguments import leaves
from opvet.oracle.frontends.aten.imitation import Imitation, Notes
from opvet.oracle.frontends.aten.steps import Kind
from opvet.oracle.frontends.aten.twins import is_real

# Masks are not among these: a kernel may apply one by multiplying.
_PASSING_ON = re.compile(
    r"clone|_to_copy|copy|cat|stack|index|index_select|gather|embedding|repeat"
)


class Reading(Imitation):  # type: ignore[no-untyped-call]
    """A precise run that keeps the operands of every step, except those that only pick or copy."""

    def __init__(self, noise: Noise, device: str) -> None:
        super().__init__(noise, Notes(), device)
        self.operands: list[Array] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        profile = steps.profile_of(func)
        passes_on = profile.kind in (Kind.VIEW, Kind.COMPOSITE, Kind.FACTORY)
        if not (passes_on or _PASSING_ON.fullmatch(profile.name)):
            reals = filter(is_real, leaves((args, kwargs), Tensor))
            self.operands += (np.array(self.values(each).real).ravel() for each in reals)
        return super().__torch_dispatch__(func, types, args, kwargs)
