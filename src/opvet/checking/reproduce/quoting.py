"""Code that defines a kernel in a standalone script."""

import inspect
import re
import sys
from abc import ABC, abstractmethod
from pathlib import Path
from types import ModuleType
from typing import Any

from opvet.checking.declare.target import Target


class Quoted(ABC):
    """A kernel that knows its own code."""

    @abstractmethod
    def source(self) -> str:
        """Give the code that defines `kernel`."""


def kernel_source(target: Target) -> str:
    """Give the code that defines `kernel`."""
    kernel: Any = target.kernel
    if isinstance(kernel, Quoted):
        return kernel.source()
    if target.label is not None:
        return _imported_by_path(kernel, target.label)
    if _is_ours(kernel):
        return f"{_with_helpers(kernel)}\n\n\nkernel = {kernel.__name__}"
    return _imported_by_name(kernel, f"{target.backend.kernels}")


def _is_ours(value: Any) -> bool:
    return inspect.isfunction(value) and value.__module__.startswith("opvet.")


def _import(module: ModuleType, alias: str) -> str:
    package, _, leaf = module.__name__.rpartition(".")
    if leaf != alias:
        return f"import {module.__name__} as {alias}"
    return f"from {package} import {leaf}" if package else f"import {leaf}"


def _imported_by_name(kernel: Any, table: str) -> str:
    """Name a framework's function as the table does. Its own module is often a private one."""
    parts = [module for name, module in list(sys.modules.items()) if name.startswith(table)]
    found = [
        (name != kernel.__name__, f"{_import(module, alias)}\n\nkernel = {alias}.{name}")
        for part in parts
        for alias, module in vars(part).items()
        if inspect.ismodule(module) and not module.__name__.startswith("opvet.")
        for name, value in vars(module).items()
        if value is kernel
    ]
    return min(found)[1] if found else _imported_by_path(kernel, kernel.__name__)


def _imported_by_path(kernel: Any, label: str) -> str:
    owner = getattr(kernel, "__self__", None)
    holder = owner if isinstance(owner, type) else kernel
    module, name = inspect.getmodule(holder), getattr(holder, "__name__", "")
    if module and getattr(module, name, None) is holder and getattr(module, "__file__", None):
        file = Path(module.__file__ or "")
        dotted = (
            file.stem
            if module.__name__ == "__main__" or not module.__package__
            else module.__name__
        )
        folder = str(file.parents[dotted.count(".") + (file.stem == "__init__")])
        attribute = "" if holder is kernel else f".{kernel.__name__}"
        return (
            f"import importlib\nimport sys\n\nsys.path.insert(0, {folder!r})\n"
            f"kernel = importlib.import_module({dotted!r}).{name}{attribute}"
        )
    message = f"define kernel here: {label} cannot be imported by name"
    return f"def kernel(*tensors, **attributes):\n    raise NotImplementedError({message!r})"


def _with_helpers(function: Any) -> str:
    """Quote a function after the imports and the functions of its module that it uses."""
    imports: set[str] = set()
    sources: dict[Any, str] = {}

    def quote(used: Any) -> None:
        sources[used] = source = inspect.getsource(used).rstrip()
        for name in sorted(set(re.findall(r"(?<![.\w])\w+", source))):
            value = used.__globals__.get(name)
            if inspect.ismodule(value) and not value.__name__.startswith("opvet."):
                imports.add(_import(value, name))
            elif _is_ours(value) and value not in sources:
                quote(value)

    quote(function)
    return "\n\n\n".join(filter(None, ["\n".join(sorted(imports)), *sources.values()]))
