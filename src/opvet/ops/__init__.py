"""The catalogue of operators, filed by family."""

# Importing a family adds its operators to the catalogue.
from opvet.ops import binary, linear, movement, normalisation, reductions, unary  # noqa: F401
from opvet.ops.operator import CATALOGUE, Operator

__all__ = ["CATALOGUE", "Operator"]
