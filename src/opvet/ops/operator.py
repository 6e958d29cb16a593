"""An operator is a record and a readable reference. It knows no backend."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from opvet.dtypes import Array, DType
from opvet.inputs.specs import Family

Reference = TypeVar("Reference", bound=Callable[..., Any])

CATALOGUE: dict[str, "Operator"] = {}

# The kinds of dtype, in NumPy's letters, that an operator has a form for.
REAL = "f"
INEXACT = "fc"
ORDERED = "fiu"
NUMBERS = "fciu"
ANY = "fciub"


@dataclass(frozen=True, eq=False)
class Operator:
    name: str
    reference: Callable[..., Any]
    family: Family
    kinds: str = REAL
    signed_zeros: bool = False
    """Whether IEEE 754 or the Array API fixes the sign of a zero result."""
    differentiable: bool = True
    repair: Callable[..., Sequence[Array]] | None = None
    """Moves integer inputs to where the operator is defined."""
    chance: Callable[..., float] | None = None
    """For dropout and the like: gives the probability of keeping an element, from the attributes.

    Its reference takes the mask that the kernel drew, as `keep`.
    """

    def has_form(self, dtype: DType) -> bool:
        return dtype.kind in self.kinds

    @cached_property
    def signature(self) -> inspect.Signature:
        parameters = inspect.signature(self.reference).parameters.values()
        shown = [p.replace(annotation=p.empty) for p in parameters if p.name != "keep"]
        return inspect.Signature(shown)


def operator(
    family: Family, kinds: str = REAL, *, name: str | None = None, **options: Any
) -> Callable[[Reference], Reference]:
    """Add the decorated reference to the catalogue."""

    def register(reference: Reference) -> Reference:
        title = name or reference.__name__
        CATALOGUE[title] = Operator(title, reference, family, kinds, **options)
        return reference

    return register


def ufuncs(names: str, family: Family, kinds: str = REAL, **options: Any) -> None:
    """Add operators whose references are the oracle's rules for the ufuncs of the same names."""

    def reference(ufunc: np.ufunc) -> Callable[..., Any]:
        return (lambda x: ufunc(x)) if ufunc.nin == 1 else (lambda x, y: ufunc(x, y))

    for name in names.split():
        operator(family, kinds, name=name, **options)(reference(getattr(np, name)))
