"""Arithmetic with error bounds: one reference gives values, tolerances and gradients."""

# Importing these fills the tables of rules.
from opvet.oracle import functions, numpy_math, numpy_shapes, selection, steps  # noqa: F401
from opvet.oracle.arithmetic import PROPERTIES, Arithmetic, arithmetic_for
from opvet.oracle.ball import CannotFollow, NoRadius
from opvet.oracle.bounds import Bounds, Demands
from opvet.oracle.conventions import below_maximum, optional, shifted, special, stop_gradient
from opvet.oracle.evaluation import (
    Estimate,
    Evaluation,
    Gradients,
    Program,
    as_outputs,
    numpy_program,
)
from opvet.oracle.reference import NumPyReference, Reference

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
