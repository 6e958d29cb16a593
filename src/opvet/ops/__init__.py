"""The catalogue of operators, filed by family. Each backend's kernels have the same files."""

import importlib
import pkgutil
from importlib.metadata import entry_points

from opvet.ops.operator import CATALOGUE, Operator

__all__ = ["CATALOGUE", "Operator"]

# Importing a family adds its operators to the catalogue.
for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
for _entry in entry_points(group="opvet.operators"):
    _entry.load()
