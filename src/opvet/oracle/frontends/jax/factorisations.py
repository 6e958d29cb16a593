"""JAX's factorisations. With other options, JAX runs them, and its own answer is demanded."""

from opvet.oracle.core.ball import Ball
from opvet.oracle.frontends.jax.table import Step, rule
from opvet.oracle.rules.factorisations import factorise

rule("cholesky")(lambda _, x: factorise("cholesky", x))


@rule("qr")
def _qr(step: Step, x: Ball) -> list[Ball] | None:
    if step.params["pivoting"]:
        return None
    return factorise("qr", x, full=step.params["full_matrices"])


@rule("svd")
def _svd(step: Step, x: Ball) -> list[Ball] | None:
    if step.params["subset_by_index"]:
        return None
    full = step.params["full_matrices"] and step.params["compute_uv"]
    left, values, right = factorise("svd", x, full=full)
    return [values, left, right][: len(step.results)]


@rule("eigh")
def _eigh(step: Step, x: Ball) -> list[Ball] | None:
    if step.params["subset_by_index"]:
        return None
    return factorise("eigh", x, upper=not step.params["lower"])[::-1]


@rule("jax._lu")
def _lu(step: Step, x: Ball) -> list[Ball] | None:
    return factorise("lu", x) if len(step.results) == 3 else None
