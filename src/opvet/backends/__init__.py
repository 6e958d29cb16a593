"""Thin adapters over frameworks, each imported only when it is used."""

import functools
from importlib.metadata import EntryPoint, entry_points

from opvet.backends.base import Backend
from opvet.errors import UsageError, require_known

__all__ = ["Backend", "load", "names"]


@functools.cache
def _registered() -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group="opvet.backends")}


def names() -> list[str]:
    return sorted(_registered())


@functools.cache
def load(name: str) -> Backend:
    entry = _registered()[require_known("backend", name, names())]
    try:
        backend = entry.load()
    except ModuleNotFoundError as error:
        package = str(error.name).partition(".")[0]
        wanted = _PACKAGES.get(name, package)
        raise UsageError(f"the {name} backend needs {package}", f"pip install {wanted}") from error
    # A subclass that kept its parent's name would have its results filed as the parent's.
    if not isinstance(backend, Backend) or getattr(backend, "name", None) != name:
        raise UsageError(
            f'the entry point "{name} = {entry.value}" is not a backend of that name',
            f'point it at an instance of opvet.backends.Backend whose name is "{name}"',
        )
    return backend


_PACKAGES = {"paddle": "paddlepaddle", "onnx": "onnx onnxruntime"}
