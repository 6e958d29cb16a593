"""Trying a reference on the CPU, where no invalid input can break a device."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from opvet.checking.cases.case import Problem, make_problem
from opvet.checking.compare.expected import ComparisonRules
from opvet.checking.compare.large.examples import in_miniature, takes_if_large
from opvet.checking.declare.references import Prepare
from opvet.dtypes import FLOAT32, Array, DType
from opvet.inputs.specs import CallSpec, ValuePlan
from opvet.oracle import CannotFollow, Reference, arithmetic_for
from opvet.oracle.core.noise import Noise
from opvet.oracle.sampled import Run

PLAIN = ValuePlan("positive", upstream=None)
NORMAL = ValuePlan("normal", upstream=None)


def precise() -> Noise:
    return Noise(arithmetic_for(FLOAT32))


@dataclass(frozen=True)
class Probe:
    """Every method gives None where the reference raises."""

    prepare: Prepare
    dtype: DType

    def problem(self, spec: CallSpec, plan: ValuePlan = NORMAL) -> Problem:
        return make_problem(spec, plan, self.dtype, np.random.default_rng(0))

    def reference(self, problem: Problem) -> Reference:
        return self.prepare(problem, problem.spec.attributes)

    def run(self, problem: Problem | CallSpec, backward: bool = False) -> Run | None:
        try:
            if isinstance(problem, CallSpec):
                if problem.shortfall():
                    return None
                problem = self.problem(problem, PLAIN)
            reference = self.reference(replace(problem, upstream="uniform" if backward else None))
            run = reference.imitate(problem.inputs, None, precise())
            if any(run.differentiable):
                ones = [np.ones_like(values) for values in run.tensors.values()]
                run = reference.imitate(problem.inputs, ones, precise())
        except CannotFollow:
            raise
        except Exception:
            return None
        run.forward.made += (values.size for values in problem.inputs)
        return run

    def accepts(self, spec: CallSpec) -> bool:
        taken = None if spec.shortfall() else takes_if_large(self._rules, spec)
        return self.run(spec) is not None if taken is None else taken

    def small(self, example: CallSpec) -> CallSpec:
        return in_miniature(self._rules, example)

    @property
    def _rules(self) -> ComparisonRules:
        return ComparisonRules(self.prepare, self.dtype)

    def results(self, problem: Problem, changes: Mapping[int, Array | float]) -> Array | None:
        return joined(self.changed(problem, changes))

    def changed(self, problem: Problem, changes: Mapping[int, Array | float]) -> Run | None:
        """Run it with other values in some inputs."""
        inputs = [
            np.broadcast_to(changes[i], values.shape).astype(values.dtype)
            if i in changes
            else values
            for i, values in enumerate(problem.inputs)
        ]
        return self.run(replace(problem, inputs=inputs))

    def runs_natively(self, problem: Problem) -> bool:
        """Whether its framework takes these types together. A precise run widens them all."""
        with suppress(Exception):
            self.reference(problem).natively(problem.inputs, None)
            return True
        return False


def joined(run: Run | None) -> Array | None:
    """All results in one flat array."""
    return np.concatenate([[], *(each.ravel() for each in run.tensors.values())]) if run else None


def same(first: Array | None, second: Array | None) -> bool:
    if first is None or second is None:
        return False
    return np.array_equal(first, second, equal_nan=True)
