"""A reference as both error models need it, whatever its language."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from opvet.dtypes import Array, DType
from opvet.oracle import second_order
from opvet.oracle.core.ball import NoRadius
from opvet.oracle.core.noise import Noise
from opvet.oracle.evaluation import Evaluation, Program, as_outputs
from opvet.oracle.sampled.run import Part, Run, Upstream

STEPS_PER_PRODUCT = 100
"""Towards the depth of a reference, a matrix product counts as so many other steps."""


def convolution_cost(elements: float) -> float:
    """In steps. Its rule unfolds every window, into this many elements."""
    return STEPS_PER_PRODUCT * (1 + elements / 10_000)


class Outline(NamedTuple):
    """What a reference does with inputs of some shapes."""

    made: list[int]
    """How many elements each step makes."""
    script: list[tuple[Any, ...]]
    """The name and the plain numbers of each step, but for views and copies."""


@dataclass(eq=False)
class Reference(ABC):
    """A formula with its attributes, for inputs of one problem's shapes and types.

    Each front end subclasses it. `program` serves the radius, and `imitate` the sampled model.
    Neither changes the arrays that it is given, so one reference serves every run of a problem.
    """

    function: Callable[..., Any]
    """Takes the tensors alone."""
    dtypes: Sequence[DType]
    differentiable: Sequence[int]
    """The positions of the inputs that need a gradient."""
    written: Sequence[int]
    """The positions of the inputs that it may write, which become further outputs."""
    device: str
    float8: Collection[int] = ()
    """The positions of the inputs that a kernel may multiply as float8."""
    shared: dict[str, Any] = field(default_factory=dict)
    """What a front end keeps for all pieces of one large problem, such as widened weights."""

    runs_without_rules = False
    """Whether `imitate` works where `program` does not."""

    @property
    def in_torch(self) -> Callable[..., Any] | None:
        """The function, if it takes PyTorch's tensors."""
        return None

    @staticmethod
    @abstractmethod
    def add_rule(call: Any, rule: Callable[..., Any]) -> None:
        """From now on, follow a NumPy function in place of one of this language's calls."""

    @abstractmethod
    def program(self, inputs: Sequence[Array], most_products: float) -> Program:
        """The steps that it takes on these inputs, for working out radii.

        Raises NoRadius if a step has no rule, or if there are more matrix products than that.
        """

    def imitate(self, inputs: Sequence[Array], upstream: Upstream | None, noise: Noise) -> Run:
        """Run it once for the sampled model: by default, through the rules of its program."""
        wanted = [position in self.differentiable for position in range(len(inputs))]
        program = self.program(inputs, np.inf)
        evaluation = Evaluation(program, inputs, noise.arithmetic, wanted, noise, self.float8)
        found = {Part(False, i): each.value for i, each in enumerate(evaluation.outputs)}
        declared = [each.declared for each in evaluation.outputs]
        run = Run(found, declared, evaluation.differentiable, evaluation.traits)
        run.origins = evaluation.origins
        # The rules keep no account of their decisions.
        run.forward.decisions = None
        if upstream is not None:
            gradients, run.backward = evaluation.imitated_gradients(upstream)
            found |= {Part(True, i): each.value for i, each in enumerate(gradients) if each}
        return run

    def outline(self, inputs: Sequence[Array]) -> Outline | None:
        """Run it on the shapes alone, which costs nothing. None if it needs their values."""
        return None

    def untraced(self, inputs: Sequence[Array]) -> list[Array] | None:
        """Its results, if it can be called on the arrays as they are."""
        return None

    def differentiated(self) -> "Reference":
        """The reference whose results are this one's gradients, of `second_order.loss`."""
        return ByDifferences(
            self.function, self.dtypes, self.differentiable, (), self.device, inner=self
        )

    def unread(self, inputs: Sequence[Array], noise: Noise) -> dict[int, Array]:
        """By input, marks the reals that no step computes with, if the front end can tell."""
        # Changes far below any type's precision give each element a value that no other has.
        rng, marked = np.random.default_rng(0), dict(enumerate(inputs))
        reals = [i for i, values in marked.items() if values.dtype.kind == "f"]
        marked |= {i: np.asarray(inputs[i] + rng.uniform(0, 1e-5, inputs[i].shape)) for i in reals}
        if not (used := self.values_used(list(marked.values()), noise)):
            return {}
        read = np.concatenate([each.real.ravel() for each in used])
        masks = {i: np.isin(marked[i], read, invert=True) for i in reals}
        return {i: mask for i, mask in masks.items() if mask.any()}

    def values_used(self, inputs: Sequence[Array], noise: Noise) -> list[Array]:
        """One run's results, and the operands of its steps, except those that only pick or copy."""
        return []

    def natively(self, inputs: Sequence[Array], upstream: Upstream | None) -> Run | None:
        """What its own framework returns in its own types, if that framework defines it."""
        return None


@dataclass(eq=False)
class ByDifferences(Reference):
    """Second derivatives for a language whose gradients cannot be differentiated."""

    inner: Reference = field(kw_only=True)
    runs_without_rules = True

    @staticmethod
    def add_rule(call: Any, rule: Callable[..., Any]) -> None:
        raise NotImplementedError

    def differentiated(self) -> Reference:
        return self

    def program(self, inputs: Sequence[Array], most_products: float) -> Program:
        raise NoRadius("second derivatives have no radius")

    def imitate(self, inputs: Sequence[Array], upstream: Upstream | None, noise: Noise) -> Run:
        def losses(*tensors: Any) -> list[Any]:
            return list(map(second_order.loss, as_outputs(self.function(*tensors))))

        imitator = replace(self.inner, function=losses, written=()).imitate
        dtypes = [self.dtypes[position] for position in self.differentiable]
        return second_order.by_differences(
            imitator, inputs, self.differentiable, dtypes, upstream, noise
        )
