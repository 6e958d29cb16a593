"""References written in NumPy, which run on arrays that carry error bounds."""

# Importing these fills the tables of rules.
from opvet.oracle.frontends.numpy import factorisations, fourier, math, shapes, solves  # noqa: F401
from opvet.oracle.frontends.numpy.reference import NumPyReference, numpy_program

__all__ = ["NumPyReference", "numpy_program"]
