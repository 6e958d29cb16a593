"""Thin adapters over frameworks, each imported only when it is used."""

import functools
import importlib

from opvet.backends.base import Backend
from opvet.errors import UsageError, require_known

NAMES = ("numpy", "torch")

__all__ = ["NAMES", "Backend", "load"]


@functools.cache
def load(name: str) -> Backend:
    require_known("backend", name, NAMES)
    try:
        backend: Backend = importlib.import_module(f"{__name__}.{name}").BACKEND
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        raise UsageError(
            f"the {name} backend needs the {name} package", f"pip install {name}"
        ) from error
    return backend
