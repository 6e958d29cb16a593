"""Arithmetic with error bounds: one reference gives values, tolerances and gradients."""

# Importing these fills the tables of rules.
from opvet.oracle.conventions import below_maximum, optional, shifted, special, stop_gradient
from opvet.oracle.core.arithmetic import PROPERTIES, Arithmetic, arithmetic_for
from opvet.oracle.core.ball import CannotFollow, NoRadius
from opvet.oracle.core.bounds import Bounds, Demands
from opvet.oracle.evaluation import (
    Estimate,
    Evaluation,
    Gradients,
    Program,
    as_outputs,
    numpy_program,
)
from opvet.oracle.frontends.numpy import (
    math,  # noqa: F401
    shapes,  # noqa: F401
)
from opvet.oracle.reference import NumPyReference, Reference
from opvet.oracle.rules import (
    functions,  # noqa: F401
    selection,  # noqa: F401
    steps,  # noqa: F401
)

__all__ = [
    "PROPERTIES",
    "Arithmetic",
    "Bounds",
    "CannotFollow",
    "Demands",
    "Estimate",
    "Evaluation",
    "Gradients",
    "NoRadius",
    "NumPyReference",
    "Program",
    "Reference",
    "arithmetic_for",
    "as_outputs",
    "below_maximum",
    "numpy_program",
    "optional",
    "shifted",
    "special",
    "stop_gradient",
]
