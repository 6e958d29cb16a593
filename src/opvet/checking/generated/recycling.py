"""Giving a freed input's address to the next input of its size, as a GPU's allocator does."""

import weakref
from collections import defaultdict

import torch

from opvet.dtypes import Array

_MOST_KEPT = 1 << 25
"""In bytes. A larger block is mapped and unmapped, so it mostly gets the same address anyway."""


class RecycledMemory:
    """With malloc it would be chance whether a cache that goes by addresses is found out."""

    def __init__(self) -> None:
        self._blocks: dict[int, list[Array]] = defaultdict(list)
        self._lent = weakref.WeakValueDictionary[int, Array]()

    def copy_of(self, raw: Array) -> Array:
        """The block is in use for as long as anything holds the copy."""
        blocks = self._blocks[raw.size] if raw.size <= _MOST_KEPT else []
        block = next((each for each in blocks if id(each) not in self._lent), None)
        if block is None:
            # PyTorch's memory is aligned as a kernel may expect.
            blocks.append(block := torch.empty(raw.size, dtype=torch.uint8).numpy())
        self._lent[id(block)] = copy = block[:]
        copy[:] = raw
        return copy
