"""A float64 twin behind each storage of real numbers.

The reference sees tensors of the types that it asked for, so its casts, branches and views work
as they do alone, while every step really runs on the twins.
"""

import weakref
from dataclasses import dataclass, replace
from typing import Any, TypeGuard

import torch
from torch import Tensor


def is_real(value: Any) -> TypeGuard[Tensor]:
    """Whether it is a tensor of floats, or of complex pairs of them."""
    if not isinstance(value, Tensor) or value.dtype is torch.float4_e2m1fn_x2:
        return False
    return value.is_floating_point() or value.is_complex()


def wide_type(dtype: torch.dtype) -> torch.dtype:
    return torch.complex128 if dtype.is_complex else torch.float64


@dataclass
class _Twin:
    values: Tensor
    """Has the storage's elements in the same places."""
    dtype: torch.dtype
    nbytes: int
    """The type and the size of the storage, when the twin was made."""
    varies: bool = False
    """Whether the values depend on the real inputs."""
    outside: bool = False
    """Whether the storage was there before the run, and must be the same for the next."""


class Twins:
    """The twins of one run. Each lives as long as its storage."""

    def __init__(self, unwritten: "Twins | None" = None) -> None:
        """The twins of tensors from outside, such as weights, are shared through `unwritten`."""
        self._twins: weakref.WeakKeyDictionary[Any, _Twin] = weakref.WeakKeyDictionary()
        self._shared = (unwritten or self)._twins

    def show(self, wide: Tensor, dtype: torch.dtype, varies: bool) -> Tensor:
        """Make the tensor that the reference sees for these values."""
        shown = wide.to(dtype, copy=True)
        if wide.layout is torch.strided:
            if wide.stride() != shown.stride() or wide.storage_offset() or wide.is_conj():
                wide = torch.empty_like(shown, dtype=wide.dtype).copy_(wide)
            storage = shown.untyped_storage()
            self._twins[storage] = _Twin(wide, dtype, storage.nbytes(), varies)
        return shown

    def unwritten(self, tensor: Tensor) -> Tensor:
        """Leave its twin until it is first used, as C++ may fill it through a pointer."""
        self._twins[tensor.untyped_storage()] = _Twin(torch.empty(0), tensor.dtype, nbytes=-1)
        return tensor

    def _twin(self, tensor: Tensor) -> _Twin:
        storage = tensor.untyped_storage()
        twin = self._twins.get(storage) or self._shared.get(storage)
        if twin is None or twin.nbytes != storage.nbytes():
            # A parameter, a constant, or bits that the reference has put together itself.
            whole = tensor.new_empty(0).set_(storage).cpu().to(wide_type(tensor.dtype), copy=True)
            twin = _Twin(whole, tensor.dtype, storage.nbytes(), outside=twin is None)
            (self._shared if twin.outside else self._twins)[storage] = twin
        return twin

    def prepare_to_write(self, tensor: Tensor) -> None:
        twin, storage = self._twin(tensor), tensor.untyped_storage()
        if storage not in self._twins:
            self._twins[storage] = replace(twin, values=twin.values.clone())

    def varies(self, tensor: Tensor) -> bool:
        return tensor.layout is not torch.strided or self._twin(tensor).varies

    def wide(self, tensor: Tensor) -> Tensor:
        """The precise values behind a real tensor. Writing to them writes to the twin."""
        twin = self._twin(tensor) if tensor.layout is torch.strided else None
        if twin is None or twin.dtype.to_real() is not tensor.dtype.to_real():
            return tensor.detach().cpu().to(wide_type(tensor.dtype))
        base = twin.values
        if twin.dtype is not tensor.dtype:
            base = base.new_empty(0, dtype=wide_type(tensor.dtype)).set_(base.untyped_storage())
        wide = base.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
        wide = wide.conj() if tensor.is_conj() else wide
        return wide._neg_view() if tensor.is_neg() else wide

    def write(self, tensor: Tensor, wide: Tensor, varies: bool) -> None:
        if tensor.shape != wide.shape:
            tensor.resize_(wide.shape)
        twin = self._twin(tensor)
        self.wide(tensor).copy_(wide)
        twin.varies |= varies
        if not twin.outside:
            tensor.copy_(wide)

    def forget(self, tensor: Tensor) -> None:
        """Its bits were written as integers, so the reference's own values are all there is."""
        for twins in (self._twins, self._shared):
            twins.pop(tensor.untyped_storage(), None)
