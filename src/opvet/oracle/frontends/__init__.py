"""The languages in which a reference can be written.

To add one, put a subclass of `Reference` in a folder here, and a row in `LANGUAGES`.
"""

import pkgutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from opvet.oracle.reference import Reference


@dataclass(frozen=True)
class Language:
    name: str
    package: str
    """The library's top-level module, which is also the name of its backend."""
    path: str
    """Of the front end, which imports the library and is therefore loaded on demand."""

    @property
    def front_end(self) -> type[Reference]:
        found: type[Reference] = pkgutil.resolve_name(self.path)
        return found

    def defines(self, value: Any) -> bool:
        """Whether the value's class is, or derives from, one of the library's."""
        return any(k.__module__.partition(".")[0] == self.package for k in type(value).__mro__)


NUMPY = Language("NumPy", "numpy", "opvet.oracle.frontends.numpy:NumPyReference")
PYTORCH = Language("PyTorch", "torch", "opvet.oracle.frontends.aten:TorchReference")
LANGUAGES = (NUMPY, PYTORCH)


def candidates(function: Any, backend: str = "numpy") -> list[Language]:
    """The languages that a function may be written in, the likeliest first.

    A library's own object, such as a ufunc or a module, shows its language. A plain function may
    use any library that has been imported, and most likely that of the kernel's backend.
    """
    imported = [language for language in LANGUAGES if language.package in sys.modules]
    known = [language for language in imported if language.defines(function)]
    return known or sorted(imported, key=lambda language: language.package != backend)


def register(call: Any, rule: Callable[..., Any]) -> None:
    """Give the oracle a NumPy function to follow in place of a call.

    `call` is a NumPy function or ufunc, a PyTorch operator, or such an operator's name, as in
    "mylib::scale". The rule takes the same arguments, with arrays for tensors.
    """
    language = PYTORCH if isinstance(call, str) else candidates(call)[0]
    language.front_end.add_rule(call, rule)
