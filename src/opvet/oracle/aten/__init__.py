"""References written in PyTorch: traced to primitives, then evaluated by the same oracle."""

# Importing these fills the table of rules.
from opvet.oracle.aten import indexing, layers, pointwise, reductions  # noqa: F401
from opvet.oracle.aten.recorder import trace

__all__ = ["trace"]
