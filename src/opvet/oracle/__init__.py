"""Arithmetic with error bounds: one reference gives values, tolerances and gradients.

A front end (`frontends/`) turns a user's function into a `Reference`. Its `Program` runs on
`Ball`s (`core/`), whose `rules/` carry a value, an error bound and a vector-Jacobian product
through each step. An `Evaluation` does that for one set of inputs, and `Bounds` holds a kernel's
tensor to the outcome. Where a bound says little, `sampled/` compares with noisy runs instead.
"""

from opvet.oracle.conventions import below_maximum, optional, shifted, special, stop_gradient
from opvet.oracle.core.arithmetic import Arithmetic, arithmetic_for
from opvet.oracle.core.ball import CannotFollow, NoRadius
from opvet.oracle.core.bounds import Bounds, Demands
from opvet.oracle.core.properties import PROPERTIES
from opvet.oracle.evaluation import Estimate, Evaluation, Gradients, Program, as_outputs
from opvet.oracle.reference import Reference

# Importing these fills the table of elementwise rules.
from opvet.oracle.rules import functions, selection, steps  # noqa: F401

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
    "Program",
    "Reference",
    "arithmetic_for",
    "as_outputs",
    "below_maximum",
    "optional",
    "shifted",
    "special",
    "stop_gradient",
]
