"""References written in JAX. Their jaxprs run on the oracle's rules, so nothing is compiled."""

# Importing these fills the table of rules.
from opvet.oracle.frontends.jax import (  # noqa: F401
    control,
    factorisations,
    indexing,
    movement,
    opaque,
    pointwise,
    products,
    reductions,
)
from opvet.oracle.frontends.jax.reference import JaxReference

__all__ = ["JaxReference"]
