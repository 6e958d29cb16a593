"""Tensors on their way to a kernel and back, in buffers that show any stray write."""

import math
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opvet.backends.base import Backend, DirectBackend
from opvet.checking.cases.boxes import Box, blocks, view
from opvet.checking.cases.case import UPSTREAM, Case, Problem, Scenario
from opvet.checking.cases.layouts import Layout, place
from opvet.checking.execute.outcome import WHOLE, HostTensor
from opvet.dtypes import Array, DType
from opvet.errors import UsageError
from opvet.inputs.axes import Shape

_CHUNK = 1 << 20
"""How many elements of a large buffer are compared at once."""


class ResultSpec(NamedTuple):
    """What an executor must know of one result. It never sees the right values."""

    shape: Shape
    dtypes: Sequence[DType]
    """The types that it may have, the usual one first."""
    upstream: Array | None
    """Its gradient, if the backward pass is to run and it has one."""

    @property
    def size(self) -> int:
        """In bytes."""
        return math.prod(self.shape) * self.dtypes[0].itemsize


class Operand(NamedTuple):
    """A tensor to be made: its values, their layout, and the junk that lies around them."""

    values: Array
    dtype: DType
    layout: Layout
    junk: float
    repeats: int = 1
    alignment: int | None = None


def input_operands(case: Case, problem: Problem) -> list[Operand]:
    """The inputs of the case's own problem, or of its scenario's other one."""
    problem = case.other if case.other and case.scenario is Scenario.POISONED else problem
    parts = enumerate(zip(problem.inputs, problem.dtypes, problem.spec.tensors, strict=True))
    return [
        _operand(case, i, values, dtype, _junk(problem, dtype, bool(tensor.dtype)))
        for i, (values, dtype, tensor) in parts
    ]


def upstream_operands(case: Case, results: Sequence[ResultSpec]) -> dict[int, Operand]:
    """The upstream gradients, by output."""
    return {
        i: _operand(case, UPSTREAM, values, dtypes[0], _junk(case.problem, dtypes[0], False))
        for i, (_, dtypes, values) in enumerate(results)
        if values is not None
    }


def _operand(case: Case, position: int, values: Array, dtype: DType, junk: float) -> Operand:
    return Operand(
        values, dtype, case.layout(position), junk, case.repeats(position), case.alignment
    )


def _junk(problem: Problem, dtype: DType, is_index: bool) -> float:
    """NaN survives a multiplication by zero, and a number survives a maximum."""
    if dtype.inexact:
        return np.nan if problem.seed % 2 else 77.0
    # A misread index should give a wrong value, and not a crash.
    return 0 if is_index else 77


class GuardedTensor:
    """One tensor in its own buffer on the device, with a copy to compare that buffer with."""

    def __init__(self, backend: DirectBackend, device: str, operand: Operand) -> None:
        values, dtype, layout, junk, self._repeats, alignment = operand
        self._backend, shape = backend, values.shape
        self._shape, self._placement = shape, place(values, layout, alignment)
        self._raw, self._told = self._placement.fill(values, dtype, junk), (False, False)
        if self._repeats > 1:
            # The host holds one block. One more than the tensor has serves as the guard.
            self._raw, shape = self._raw[: values.size], (len(values) * self._repeats, *shape[1:])
        self._buffer = backend.upload(self._raw, dtype, device)
        if self._repeats > 1:
            self._buffer = backend.tile(self._buffer, self._repeats + 1)
        strides, offset = self._placement.strides, self._placement.offset
        self.tensor = backend.view(self._buffer, shape, strides, offset)

    def take_values_of(self, other: "GuardedTensor") -> None:
        self._backend.overwrite(self._buffer, other._buffer)
        self._raw = other._raw

    def changes(self) -> tuple[bool, bool]:
        """Whether its own elements, and the memory around them, changed since last asked."""
        if self._repeats > 1:
            # The host cannot copy so large a buffer, so only its first change is told.
            (own, around), end = self._told, self._repeats
            self._told = own or self._changed(0, end), around or self._changed(end, end + 1)
            return self._told[0] != own, self._told[1] != around
        now = self._backend.download(self._buffer)
        starts = range(0, len(now), _CHUNK)
        if all(
            now[i : i + _CHUNK].tobytes() == self._raw[i : i + _CHUNK].tobytes() for i in starts
        ):
            return False, False
        before, self._raw = self._raw, now.copy()
        changed = before.view(f"V{now.itemsize}") != self._raw.view(f"V{now.itemsize}")
        inside = self._placement.window(changed, self._shape)
        own = bool(inside.any())
        inside[...] = False
        return own, bool(changed.any())

    def _changed(self, first: int, stop: int) -> bool:
        """Whether any of these blocks of a tiled buffer differs from the host's."""
        size, block = self._raw.size, self._raw.view(np.uint8)
        step = max(_CHUNK // size, 1)
        chunks = (
            self._backend.download(self._buffer[start * size : min(start + step, stop) * size])
            for start in range(first, stop, step)
        )
        return any((each.view(np.uint8).reshape(-1, block.size) != block).any() for each in chunks)


def read(backend: Backend, tensor: Any, left: bool = False) -> HostTensor:
    """Copy a tensor to the host. One that is `left` is copied only box by box, when asked for."""
    if not backend.owns(tensor):
        return HostTensor(None, f"a {type(tensor).__name__}")
    device = backend.device_of(tensor)
    try:
        dtype = backend.dtype_of(tensor)
    except UsageError:
        return HostTensor(None, str(tensor.dtype), device)
    if not left:
        whole = np.array(dtype.decode(backend.download(tensor)))
        return HostTensor(dtype, dtype.name, device, whole.shape, {WHOLE: whole})
    # On the CPU this copies nothing, and some frameworks would compile each slice.
    raw = (
        backend.download(tensor)
        if device == "cpu" or not isinstance(backend, DirectBackend)
        else None
    )

    def values(box: Box) -> Array:
        return dtype.decode(backend.download(tensor[box]) if raw is None else view(raw, box))

    return HostTensor(dtype, dtype.name, device, tuple(tensor.shape), {}, values)


def checksum(tensor: HostTensor) -> int:
    total = 0
    for box in blocks(tensor.shape, _CHUNK) if tensor.read else ():
        assert tensor.read
        total = zlib.crc32(np.ascontiguousarray(tensor.read(box)).data, total)
    return zlib.crc32(b"".join(each.tobytes() for each in tensor.pieces.values()), total)
