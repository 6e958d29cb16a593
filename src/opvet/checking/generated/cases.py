"""The cases of a problem: its own sizes throughout, with several kinds of values."""

import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from torch import Tensor

from opvet.backends.torch.backend import BACKEND
from opvet.checking.cases.case import Case, Problem, Role, Scenario
from opvet.checking.context import CellContext
from opvet.checking.generated.problem import Draw, ReferenceModel
from opvet.checking.generated.stream import allocate, is_vast
from opvet.checking.generated.values import LARGE, NEGATIVE, OWN, SIGNED, SMALL, SPIKED, Values
from opvet.checking.workers import heartbeat
from opvet.dtypes import Array, DType
from opvet.inputs.specs import CallSpec, CaseSet, TensorSpec, ValuePlan

_KINDS = (OWN, SIGNED, LARGE, NEGATIVE, SPIKED)
_ORDINARY = (OWN, SIGNED, SMALL)
_SCENARIOS = {1: Scenario.REFILLED, 3: Scenario.INTERLEAVED}
_FURTHER = (SIGNED, SMALL, SIGNED, SIGNED) * 8
"""A maximum or a clamp hides a wrong element in most draws, so a small problem gets more."""
_FURTHER_UP_TO = 1 << 20
"""Elements of inputs and weights, over all the cases."""
_CALLS = 256
"""More than the warm-up and the trials of a usual timing loop."""
_CHEAP = 1 << 22
_LONG_SUM = 1 << 12
"""Without spikes, a sum of more terms can lose a few of them unseen."""


@dataclass
class Cases:
    """A case source. It notes what it has drawn, for the result to tell."""

    reference: ReferenceModel
    passed: Mapping[str, Tensor]
    """The parameters that follow the arguments, so that their gradients are judged."""
    kinds: Sequence[Values] = _KINDS + _FURTHER
    samples: list[Array] = field(default_factory=list)
    """Some of the model's results on each case."""
    refused: dict[str, None] = field(default_factory=dict)
    """The kinds of values that no input may take."""
    release: Callable[[], object] = lambda: None
    """Frees what the solution's process still holds of the cases so far."""

    def family(self, dtype: DType) -> CaseSet:
        return CaseSet([ValuePlan("normal")], [CallSpec(())])

    def __call__(self, context: CellContext, seed: int) -> Iterator[Case]:
        elements, weights = 0, sum(each.numel() for each in self.reference.model.parameters())
        for number, values in enumerate(self.kinds):
            if number >= len(_KINDS) and number * (elements + weights) > _FURTHER_UP_TO:
                return
            if values is SPIKED and elements > _CHEAP and self.reference.reduction < _LONG_SUM:
                continue
            if elements + weights > _CHEAP:
                # The slices of an earlier case refer to each other, its inputs and wide weights.
                gc.collect()
                self.release()
            heartbeat.note("while its inputs were drawn")
            case = self._case(context, values, (seed * len(_KINDS + _FURTHER) + number) % 2**32)
            elements = case.problem.elements
            scenario = _SCENARIOS.get(number)
            size = sum(each.nbytes for each in case.problem.inputs)
            # That would hold two calls' inputs and results at once.
            if scenario and not (scenario is Scenario.INTERLEAVED and is_vast(size)):
                case = replace(case, scenario=scenario, other=_other(case.problem))
            if scenario is Scenario.REFILLED:
                case = replace(case, config={**case.config, "earlier_calls": _CALLS})
            yield case
            del case

    def _case(self, context: CellContext, values: Values, seed: int) -> Case:
        if not (found := self.reference.draw(values, seed)):
            self.refused[values.name] = None
            return self._case(context, OWN, seed)
        drawn, sample = found
        self.samples.append(sample)
        problem = self._problem(drawn, seed, context.target.checks_gradients)
        tensors = enumerate(drawn.tensors.values())
        return Case(
            replace(problem, role=Role.ORDINARY if values in _ORDINARY else Role.HARD),
            {i: strides for i, tensor in tensors if (strides := BACKEND.strides_of(tensor))},
            config={"values": values.name},
            measured=values is OWN,
        )

    def _problem(self, drawn: Draw, seed: int, gradients: bool) -> Problem:
        def arrays(draw: Draw) -> list[Array]:
            tensors = [*draw.tensors.values(), *self.passed.values()]
            return list(map(_values, tensors))

        def make_ordinary(*_: object) -> tuple[list[Array], Mapping[str, object]]:
            again = self.reference.own(seed)
            return arrays(again), again.arrangement.numbers

        inputs = arrays(drawn)
        dtypes = list(map(BACKEND.dtype_of, [*drawn.tensors.values(), *self.passed.values()]))
        overwritten = [*self.reference.overwritten, *[False] * len(self.passed)]
        tensors = tuple(
            TensorSpec(each.shape, (None,) * each.ndim, dtype=dtype, overwritten=changes)
            for each, dtype, changes in zip(inputs, dtypes, overwritten, strict=True)
        )
        spec = CallSpec(
            tensors, drawn.arrangement.numbers, maker=make_ordinary, large=True, requested=True
        )
        return Problem(spec, inputs, dtypes, "normal" if gradients else None, seed)


def _values(tensor: Tensor) -> Array:
    values = BACKEND.dtype_of(tensor).decode(BACKEND.download(tensor.contiguous()))
    if not is_vast(values.nbytes):
        return values
    kept = allocate(values.nbytes).view(values.dtype).reshape(values.shape)
    kept[...] = values
    return kept


def _other(problem: Problem) -> Problem:
    """Other reals in the same shapes, which take no memory.

    They begin as the problem's own do, so a cache whose key is a few elements mistakes them.
    """

    def first_slice_throughout(values: Array) -> Array:
        if values.dtype.kind not in "fc" or not values.size:
            return values
        if values.size == 1:
            return np.asarray(values * 2)
        first = values[(slice(None),) * int(np.argmax(values.shape)) + (slice(1),)]
        return np.broadcast_to(first, values.shape)

    return replace(problem, inputs=list(map(first_slice_throughout, problem.inputs)))
