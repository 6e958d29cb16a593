"""Special functions, named as in scipy.special but for lgamma and digamma."""

from typing import Any

import numpy as np

from opvet.inputs.specs import Family
from opvet.ops.binary import broadcasting
from opvet.ops.operator import operator
from opvet.ops.unary import POSITIVE, pointwise, within
from opvet.oracle import special


def _as_in_scipy(name: str, family: Family = pointwise, known_as: str | None = None) -> None:
    def reference(x: Any) -> Any:
        return special(known_as or name, x)

    operator(family, name=name)(reference)


for _name in ("erf", "erfc", "erfcx", "ndtr", "log_ndtr", "i0", "i0e", "i1", "i1e"):
    _as_in_scipy(_name)
_as_in_scipy("erfinv", within(-1, 1))
_as_in_scipy("ndtri", within(0, 1))
_as_in_scipy("logit", within(0, 1))
_as_in_scipy("entr", POSITIVE)
_as_in_scipy("lgamma", known_as="gammaln")
_as_in_scipy("digamma", known_as="psi")


@operator(pointwise)
def sinc(x: Any) -> Any:
    angle = np.pi * np.where(x == 0, 1, x)
    return np.where(x == 0, 1, np.sin(angle) / angle)


@operator(broadcasting)
def xlogy(x: Any, y: Any) -> Any:
    return np.where((x == 0) & ~np.isnan(y), 0, x * np.log(y))


@operator(broadcasting)
def xlog1py(x: Any, y: Any) -> Any:
    return np.where((x == 0) & ~np.isnan(y), 0, x * np.log1p(y))
