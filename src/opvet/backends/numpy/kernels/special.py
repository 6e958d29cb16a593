"""SciPy has no half types."""

from typing import Any

import numpy as np
from scipy import special

from opvet.backends.numpy.kernels import _like, _wide


def sinc(x: Any) -> Any:
    return _like(np.sinc(_wide(x)), x)


def erf(x: Any) -> Any:
    return _like(special.erf(_wide(x)), x)


def erfc(x: Any) -> Any:
    return _like(special.erfc(_wide(x)), x)


def erfcx(x: Any) -> Any:
    return _like(special.erfcx(_wide(x)), x)


def erfinv(x: Any) -> Any:
    return _like(special.erfinv(_wide(x)), x)


def ndtr(x: Any) -> Any:
    return _like(special.ndtr(_wide(x)), x)


def log_ndtr(x: Any) -> Any:
    return _like(special.log_ndtr(_wide(x)), x)


def ndtri(x: Any) -> Any:
    return _like(special.ndtri(_wide(x)), x)


def logit(x: Any) -> Any:
    return _like(special.logit(_wide(x)), x)


def lgamma(x: Any) -> Any:
    return _like(special.gammaln(_wide(x)), x)


def digamma(x: Any) -> Any:
    return _like(special.digamma(_wide(x)), x)


def i0(x: Any) -> Any:
    return _like(special.i0(_wide(x)), x)


def i0e(x: Any) -> Any:
    return _like(special.i0e(_wide(x)), x)


def i1(x: Any) -> Any:
    return _like(special.i1(_wide(x)), x)


def i1e(x: Any) -> Any:
    return _like(special.i1e(_wide(x)), x)


def entr(x: Any) -> Any:
    return _like(special.entr(_wide(x)), x)


def xlogy(x: Any, y: Any) -> Any:
    return _like(special.xlogy(_wide(x), _wide(y)), x)


def xlog1py(x: Any, y: Any) -> Any:
    return _like(special.xlog1py(_wide(x), _wide(y)), x)
