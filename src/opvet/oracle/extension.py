"""Teaching the oracle a call that it has no rule for."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opvet.oracle.core.ball import PRIMITIVES
from opvet.oracle.frontends.numpy.traced import FUNCTIONS, Traced, ball_of


def register(call: Any, rule: Callable[..., Any]) -> None:
    """Give the oracle a NumPy function to follow in place of a call.

    `call` is a NumPy function or ufunc, a PyTorch operator, or such an operator's name, as in
    "mylib::scale". The rule takes the same arguments, with arrays for tensors.
    """
    if isinstance(call, np.ufunc):
        PRIMITIVES[call.__name__] = lambda *balls: ball_of(
            rule(*map(Traced, balls)), balls[0].arithmetic
        )
    elif isinstance(call, str) or type(call).__module__.startswith("torch"):
        from opvet.oracle.frontends.aten import table

        names = ("_qualified_op_name", "_qualname", "_name")
        name = next((getattr(call, each) for each in names if hasattr(call, each)), call)
        table.REGISTERED.add(table.rule(name)(rule))
    else:
        FUNCTIONS[call] = rule
