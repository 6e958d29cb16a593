"""Which of a run's tensors hold whole numbers in any kernel, however it rounds."""

import re
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from opvet.oracle.frontends.aten.arguments import leaves
from opvet.oracle.frontends.aten.twins import is_real

_MAKERS = re.compile("round|floor|ceil|trunc")
_KEEPERS = re.compile("add|r?sub|mul|neg|abs|clamp(_min|_max)?|m(ax|in)imum|clone|_to_copy|where")


class Wholes:
    """Noise takes `round(x) + zero` just below a whole number, where a cast would lose a code."""

    def __init__(self) -> None:
        self._storages: weakref.WeakSet[Any] = weakref.WeakSet()

    def __contains__(self, tensor: Tensor) -> bool:
        return tensor.layout is torch.strided and tensor.untyped_storage() in self._storages

    def follow(self, name: str, given: Sequence[Any], result: Any) -> None:
        whole = _MAKERS.fullmatch(name) and len(given) == 1
        if not whole and self._storages and _KEEPERS.fullmatch(name):
            whole = any(is_real(x) and x in self for x in given) and all(map(self._is_whole, given))
        for tensor in filter(is_real, leaves(result)) if whole or self._storages else ():
            if tensor.layout is torch.strided:
                change = self._storages.add if whole else self._storages.discard
                change(tensor.untyped_storage())

    def _is_whole(self, operand: Any) -> bool:
        if is_real(operand):
            return operand in self or (not operand.is_complex() and not operand.frac().any())
        return not isinstance(operand, float) or operand.is_integer()
