"""JAX's own functions that leave no call in a jaxpr, found again so that their conventions hold."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from opvet.oracle import composites
from opvet.oracle.conventions import special
from opvet.oracle.core.ball import Ball
from opvet.oracle.frontends.jax.table import Step, Value
from opvet.oracle.frontends.numpy.traced import Traced


class _Idiom(NamedTuple):
    function: str
    """Part of the name of the function of JAX's that makes these steps."""
    path: str
    """The primitives from the result back to the argument, each with the operand to follow."""
    formula: Callable[..., Any]


_IDIOMS = (
    _Idiom("softmax", "div:1 reduce_sum:0 exp:0 sub:0", composites.softmax),
    _Idiom("log_softmax", "sub:1 log:0 reduce_sum:0 exp:0 sub:0", composites.log_softmax),
    _Idiom("logsumexp", "add:0 log:0 abs:0 reduce_sum:0 exp:0 sub:0", np.logaddexp.reduce),
    _Idiom("gelu", "mul:1 erfc:0 mul:0 neg:0", composites.gelu),
    _Idiom("_ndtr", "mul:1 select_n:0 lt:0 abs:0 mul:0", functools.partial(special, "ndtr")),
)
_IN_PASSING = {"broadcast_in_dim", "convert_element_type", "squeeze", "reshape"}


def recognise(step: Step, returned: bool) -> None:
    """If the step ends one of these functions, make it stand for the whole."""
    for name, path, formula in _IDIOMS:
        if path.startswith(f"{step.name}:") and (found := _follow(step, path)):
            if not _is_within(step, name):
                continue
            argument, axes = found
            if name == "log_softmax" and not returned:
                formula = composites.log_softmax_of_a_loss
            if len(axes) > 1 and name != "logsumexp":
                return
            options = {"axis": axes if len(axes) > 1 else axes[0]} if axes else {}
            step.name, step.operands = name, [argument]
            step.rule = functools.partial(_apply, functools.partial(formula, **options))
            return


def _apply(formula: Callable[[Traced], Traced], _: Step, x: Ball) -> Ball:
    return formula(Traced(x)).ball


def _follow(last: Step, path: str) -> tuple[Value, tuple[int, ...]] | None:
    """The argument at the end of the path, and the axes of the sum on the way."""
    value, axes = last.results[0], ()
    for name, _, position in (each.partition(":") for each in path.split()):
        while value.step and value.step.name in _IN_PASSING:
            value = value.step.operands[0]
        if not value.step or value.step.name != name:
            return None
        if name == "reduce_sum" and not (axes := value.step.params["axes"]):
            return None
        value = value.step.operands[int(position)]
    return (value, axes) if value.dtype.kind == "f" else None


def _is_within(step: Step, function: str) -> bool:
    """A user's own steps may look the same, and yet broadcast along other axes."""
    traceback = step.equation.source_info.traceback
    frames = traceback.frames if traceback else ()
    return any(function in each.function_name and "/jax/_src/" in each.file_name for each in frames)
