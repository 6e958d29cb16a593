"""NumPy, which needs no framework and has no gradients."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from opvet.backends.base import DirectBackend
from opvet.dtypes import Array, DType
from opvet.errors import require_known


class NumPy(DirectBackend):
    name = "numpy"
    modes = {"eager": None}
    kernels = "opvet.backends.numpy.kernels"
    version = np.__version__
    reverses = True

    def device(self, name: str) -> str:
        return require_known("numpy device", name, ["cpu"])

    def owns(self, value: Any) -> bool:
        return isinstance(value, np.ndarray | np.generic)

    def upload(self, raw: Array, dtype: DType, device: str) -> Array:
        # NumPy aligns to 16 bytes, and a domain may ask for the 64 that other frameworks give.
        spare = np.empty(raw.nbytes + 64, np.uint8)
        start = -spare.__array_interface__["data"][0] % 64
        copy = spare[start : start + raw.nbytes].view(raw.dtype).reshape(raw.shape)
        copy[...] = raw
        return np.asarray(copy.view(self.dtype_object(dtype)))

    def download(self, tensor: Any) -> Array:
        array = np.asarray(tensor)
        # The types of ml_dtypes travel as their bits.
        return array.view(f"i{array.itemsize}") if array.dtype.isbuiltin == 2 else array

    def view(
        self, buffer: Array, shape: Sequence[int], strides: Sequence[int], offset: int
    ) -> Array:
        steps = [stride * buffer.itemsize for stride in strides]
        return np.ndarray(
            shape, buffer.dtype, buffer.view(np.uint8), offset * buffer.itemsize, steps
        )

    def overwrite(self, buffer: Array, source: Array) -> None:
        buffer[...] = source

    def tile(self, block: Array, repeats: int) -> Array:
        return np.tile(block, (repeats,) + (1,) * (block.ndim - 1))

    def strides_of(self, tensor: Array) -> tuple[int, ...] | None:
        usual = tensor.flags.c_contiguous or min(tensor.strides) < 0
        return None if usual else tuple(step // tensor.itemsize for step in tensor.strides)

    def dtype_object(self, dtype: DType) -> Any:
        return _extended(dtype.name) if dtype.packed else dtype.holder

    @contextmanager
    def checking(self, device: str, seed: int) -> Iterator[None]:
        state = np.random.get_state()
        np.random.seed(seed % 2**32)
        try:
            with np.errstate(all="ignore"):
                yield
        finally:
            np.random.set_state(state)


@functools.cache
def _extended(name: str) -> Any:
    import ml_dtypes

    return np.dtype(getattr(ml_dtypes, name))


BACKEND = NumPy()
