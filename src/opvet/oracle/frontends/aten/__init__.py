"""References written in PyTorch: traced for the radius, and run with noise for the samples."""

# Importing these fills the table of rules.
from opvet.oracle.frontends.aten import indexing, layers, pointwise, reductions  # noqa: F401
from opvet.oracle.frontends.aten.reference import TorchReference

__all__ = ["TorchReference"]
