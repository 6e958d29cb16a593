from typing import Any

from numpy import linalg

from opvet.backends.numpy.kernels import _like, _wide


def inv(a: Any) -> Any:
    return _like(linalg.inv(_wide(a)), a)


def det(a: Any) -> Any:
    return _like(linalg.det(_wide(a)), a)


def slogdet(a: Any) -> Any:
    return [_like(each, a) for each in linalg.slogdet(_wide(a))]


def solve(a: Any, b: Any) -> Any:
    return _like(linalg.solve(_wide(a), _wide(b)), a)
