"""A NumPy function, for both error models."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opvet.dtypes import Array
from opvet.oracle.core.ball import PRIMITIVES, Ball
from opvet.oracle.evaluation import Program, results_and_written
from opvet.oracle.frontends.numpy.traced import FUNCTIONS, Traced, ball_of
from opvet.oracle.reference import Reference


class NumPyReference(Reference):
    """Calls the function anew on `Traced` arrays for each evaluation, so it records nothing."""

    @staticmethod
    def add_rule(call: Any, rule: Callable[..., Any]) -> None:
        if isinstance(call, np.ufunc):
            PRIMITIVES[call.__name__] = lambda *balls: ball_of(
                rule(*map(Traced, balls)), balls[0].arithmetic
            )
        else:
            FUNCTIONS[call] = rule

    def program(self, inputs: Sequence[Array], most_products: float) -> Program:
        return numpy_program(self.function, self.written)

    @np.errstate(all="ignore")
    def untraced(self, inputs: Sequence[Array]) -> list[Array]:
        arguments = [values.copy() for values in inputs]
        results = self.function(*arguments)
        written = [arguments[i] for i in self.written]
        return list(map(np.asarray, results_and_written(results, written)))


def numpy_program(function: Callable[..., Any], written: Sequence[int] = ()) -> Program:
    """Wrap a NumPy function. The inputs at the `written` positions become further outputs."""

    def program(inputs: Sequence[Ball]) -> list[Ball]:
        arguments = [Traced(ball) for ball in inputs]
        results = results_and_written(function(*arguments), [arguments[i] for i in written])
        return [ball_of(result, inputs[0].arithmetic) for result in results]

    return program
