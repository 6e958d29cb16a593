"""Imitating the declared hardware in PyTorch's products and sums."""

import functools
import re
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from opvet.dtypes import Array
from opvet.oracle.core import hardware
from opvet.oracle.core.noise import Noise
from opvet.oracle.core.properties import CHIPS
from opvet.oracle.frontends.aten.steps import Kind, Profile

_ATOMIC = re.compile(r"sum|index_add|scatter_add|scatter_reduce|_?index_put\w*|put")
_LONGEST_AS_IEEE = 64
"""Up to here a float32 total loses less by truncation than every sum's noise allows."""

Rerun = Callable[[Callable[[Tensor], Tensor]], Sequence[Tensor]]
"""Runs a step again with a function of each real operand, and lists its real results."""


class Hardware:
    """One run's record of which tensors come from float8, and the errors that follow."""

    def __init__(self, noise: Noise) -> None:
        self._noise = noise
        self._has_chip = not noise.arithmetic.properties.isdisjoint(CHIPS)
        self._factors: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

    def mark(self, tensor: Tensor, factors: int = 1) -> None:
        if self._has_chip and tensor.layout is torch.strided:
            self._factors[tensor.untyped_storage()] = factors

    def _float8_factors(self, profile: Profile, reals: Sequence[Tensor]) -> int:
        """As `Ball.float8_factors`, for the terms or the elements that a step computes."""
        if not self._has_chip:
            return 0
        dense = {id(x): x for x in reals if x.layout is torch.strided}.values()
        counts = [x.dtype.itemsize == 1 or self._factors.get(x.untyped_storage(), 0) for x in dense]
        multiplies = profile.kind is Kind.PRODUCT or profile.name == "mul"
        return min(sum(counts), 2) if multiplies else max(counts, default=0)

    def follow(self, profile: Profile, reals: Sequence[Tensor], results: Sequence[Tensor]) -> None:
        """Note which of a step's results still hold float8 values, perhaps scaled."""
        if profile.kind not in (Kind.PRODUCT, Kind.SUM) and (
            factors := self._float8_factors(profile, reals)
        ):
            for result in results:
                self.mark(result, factors)

    def disturb(
        self,
        profile: Profile,
        reals: Sequence[Tensor],
        results: Sequence[Tensor],
        terms: int,
        rerun: Rerun,
    ) -> None:
        """Add the hardware's errors to the precise results of a step that sums, in place."""
        noise, arithmetic = self._noise, self._noise.arithmetic
        product, float8 = profile.kind is Kind.PRODUCT, self._float8_factors(profile, reals) > 1
        core = hardware.core_for(arithmetic, float8)
        if core and not (core.short and (product or profile.name == "sum")):
            core = core if product and terms > _LONGEST_AS_IEEE else None
        parts = hardware.parts_of(terms, arithmetic) if product and noise.gain else 0
        atomic = hardware.has_half_atomics(arithmetic) and _ATOMIC.fullmatch(profile.name)
        plain = all(x.layout is torch.strided and not x.is_complex() for x in (*reals, *results))
        if not (plain and (core or parts or (atomic and noise.gain))):
            return
        powers = functools.cache(lambda power: rerun(lambda x: x.abs() ** power))
        for position, result in enumerate(results):

            def summed(power: int, position: int = position) -> Array:
                return np.abs(_array(powers(power)[position]))

            values = hardware.imitate_product(noise, _array(result), summed, terms, core, parts)
            if atomic:
                values = hardware.imitate_atomics(noise, values, summed(2), summed(0))
            result.copy_(torch.from_numpy(np.asarray(values)))


def _array(tensor: Tensor) -> Array:
    return tensor.numpy(force=True)
