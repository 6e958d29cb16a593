"""Following the results of PyTorch's sorts and factorisations to those of the reference."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from opvet.dtypes import Array
from opvet.oracle.core.freedom import POSITIONS, FreeStep, adjoint, hermitian
from opvet.oracle.core.noise import Traits
from opvet.oracle.frontends.aten.arguments import leaves
from opvet.oracle.frontends.aten.indexing import by_name
from opvet.oracle.frontends.aten.steps import SORTS, Profile
from opvet.oracle.frontends.aten.twins import is_real

_SORTS = {*SORTS, "median", "nanmedian"}
_FACTORISATIONS = {
    "linalg_qr": ("qr", 2),
    "_linalg_svd": ("svd", 3),
    "_linalg_eigh": ("eigh", 2),
    "linalg_eig": ("eig", 2),
    "_linalg_eigvals": ("eig", 1),
    "linalg_cholesky_ex": ("cholesky", 1),
    "cholesky": ("cholesky", 1),
    "linalg_lu": ("lu", 3),
    "linalg_lu_factor_ex": ("packed lu", 2),
}
"""The kind of each operator, and how many of its results are factors."""
_COPIES = {"clone", "_to_copy", "flip", "conj_physical"}


class Origins:
    """Keeps serial numbers by storage, laid out as its elements are, so that views need no code."""

    def __init__(self, values: Callable[[Tensor], Array]) -> None:
        self._values = values
        self._serials: weakref.WeakKeyDictionary[Any, tuple[Tensor, int]]
        self._serials = weakref.WeakKeyDictionary()

    def of(self, tensors: Sequence[Tensor]) -> dict[int, Array]:
        found = {position: self._get(tensor) for position, tensor in enumerate(tensors)}
        return {position: each.numpy() for position, each in found.items() if each is not None}

    def follow(
        self, func: Any, profile: Profile, args: Any, kwargs: Any, result: Any, traits: Traits
    ) -> None:
        name = profile.name
        if profile.written:
            for tensor in leaves(result, Tensor) if self._serials else ():
                self._serials.pop(tensor.untyped_storage(), None)
        elif name in _COPIES:
            serials = self._get(args[0])
            if serials is not None and is_real(args[0]) == is_real(result):
                self._put(result, serials.flip(args[1]) if name == "flip" else serials)
        elif name in _SORTS and isinstance(result, tuple) and args[0].ndim:
            given, operand = by_name(func, args, kwargs), self._values(args[0])
            axis, positions = given.get("dim", -1), result[1].numpy()
            positions = (
                positions if positions.ndim == operand.ndim else np.expand_dims(positions, axis)
            )
            step = FreeStep(POSITIONS, operand, [positions], axis, given.get("sorted", True))
            self._put(result[1], torch.from_numpy(traits.free(step)[0]).reshape(result[1].shape))
        elif name in _FACTORISATIONS:
            self._factorised(*_FACTORISATIONS[name], by_name(func, args, kwargs), result, traits)

    def _factorised(
        self, kind: str, count: int, given: dict[str, Any], result: Any, traits: Traits
    ) -> None:
        factors, operand = leaves(result, Tensor)[:count], self._values(next(iter(given.values())))
        if not given.get("pivot", True):
            return
        upper = given.get("upper") or given.get("UPLO", "L").upper() == "U"
        operand = hermitian(operand, upper) if kind in ("eigh", "cholesky") else operand
        values = list(map(self._values, factors))
        if kind == "cholesky" and upper:
            factors, values = [factors[0].mT], [adjoint(values[0])]
        for factor, serials in zip(
            factors, traits.free(FreeStep(kind, operand, values)), strict=True
        ):
            self._put(factor, torch.from_numpy(serials))

    def _get(self, tensor: Tensor) -> Tensor | None:
        if not self._serials or tensor.layout is not torch.strided:
            return None
        whole, size = self._serials.get(tensor.untyped_storage(), (None, 0))
        if whole is None or size != tensor.element_size():
            return None
        return whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def _put(self, tensor: Tensor, serials: Tensor) -> None:
        storage, size = tensor.untyped_storage(), tensor.element_size()
        whole = torch.zeros(storage.nbytes() // size, dtype=torch.int64)
        whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).copy_(serials)
        self._serials[storage] = whole, size
