"""A reference as both error models need it, and the front end for NumPy functions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opvet.dtypes import Array
from opvet.oracle.core.noise import Noise
from opvet.oracle.evaluation import Evaluation, Program, numpy_program
from opvet.oracle.sampled.run import Part, Run, Upstream


class Reference(ABC):
    """A formula with its attributes, for inputs of one problem's shapes and types."""

    runs_without_rules = False
    """Whether `imitate` works where `program` does not."""

    in_torch: Callable[..., Any] | None = None
    """The function itself, if it takes PyTorch's tensors."""

    def __init__(self, differentiable: Sequence[int]) -> None:
        self.differentiable = differentiable
        """The positions of the inputs that need a gradient."""

    @abstractmethod
    def program(self, inputs: Sequence[Array], most_products: float) -> Program:
        """The steps that it takes on these inputs, for working out radii.

        Raises NoRadius if a step has no rule, or if there are more matrix products than that.
        """

    def imitate(self, inputs: Sequence[Array], upstream: Upstream | None, noise: Noise) -> Run:
        """Run it once for the sampled model: by default, through the rules of its program."""
        wanted = [position in self.differentiable for position in range(len(inputs))]
        program = self.program(inputs, np.inf)
        evaluation = Evaluation(program, inputs, noise.arithmetic, wanted, noise)
        found = {Part(False, i): each.value for i, each in enumerate(evaluation.outputs)}
        declared = [each.declared for each in evaluation.outputs]
        run = Run(found, declared, evaluation.differentiable, evaluation.traits)
        # The rules keep no account of their decisions.
        run.forward.decisions = None
        if upstream is not None:
            gradients, run.backward = evaluation.imitated_gradients(upstream)
            found |= {Part(True, i): each.value for i, each in enumerate(gradients) if each}
        return run

    def natively(self, inputs: Sequence[Array], upstream: Upstream | None) -> Run | None:
        """What its own framework returns in its own types, if that framework defines it."""
        return None


class NumPyReference(Reference):
    def __init__(
        self,
        function: Callable[..., Any],
        attributes: dict[str, Any],
        differentiable: Sequence[int],
        written: Sequence[int],
    ) -> None:
        super().__init__(differentiable)
        self._program = numpy_program(function, attributes, written)

    def program(self, inputs: Sequence[Array], most_products: float) -> Program:
        return self._program
