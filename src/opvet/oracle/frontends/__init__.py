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
    array: str
    """The class of its arrays."""
    protocol: str
    """The method by which the library's functions let in an array of another class."""

    @property
    def front_end(self) -> type[Reference]:
        found: type[Reference] = pkgutil.resolve_name(self.path)
        return found

    def defines(self, value: Any) -> bool:
        """Whether the value's class is, or derives from, one of the library's."""
        homes = {kind.__module__.partition(".")[0] for kind in type(value).__mro__}
        return not homes.isdisjoint({self.package, f"{self.package}lib"})

    def arrays_have(self, attribute: str) -> bool:
        return hasattr(pkgutil.resolve_name(self.array), attribute)


NUMPY = Language(
    "NumPy",
    "numpy",
    "opvet.oracle.frontends.numpy:NumPyReference",
    "numpy:ndarray",
    "__array_function__",
)
PYTORCH = Language(
    "PyTorch",
    "torch",
    "opvet.oracle.frontends.aten:TorchReference",
    "torch:Tensor",
    "__torch_function__",
)
JAX = Language(
    "JAX", "jax", "opvet.oracle.frontends.jax:JaxReference", "jax:Array", "__jax_array__"
)
LANGUAGES = (NUMPY, PYTORCH, JAX)


def imported() -> list[Language]:
    """No function can be written in any other."""
    return [language for language in LANGUAGES if language.package in sys.modules]


def register(call: Any, rule: Callable[..., Any]) -> None:
    """Give the oracle a NumPy function to follow in place of a call.

    `call` is a NumPy function or ufunc; a PyTorch operator or its name, as in "mylib::scale"; or a
    JAX primitive, or function under jit, custom_vjp or custom_jvp. The rule takes the same
    arguments, with arrays for tensors. For a JAX function it takes only those that are traced.
    """
    owner = next((language for language in LANGUAGES if language.defines(call)), NUMPY)
    (PYTORCH if isinstance(call, str) else owner).front_end.add_rule(call, rule)
