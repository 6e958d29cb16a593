"""The right answer to a problem, forward and backward."""

import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from opvet.checking.cases import Problem
from opvet.dtypes import BOOL, DTYPES, FLOAT32, FLOAT64, INT64, Array, DType, as_dtype
from opvet.ops.forms import Slot
from opvet.ops.values import generate, is_finite
from opvet.oracle import Bounds, Demands, Estimate, Evaluation, Program, arithmetic_for


@dataclass(frozen=True)
class Standard:
    """What a cell's results are held to."""

    prepare: Callable[[Problem, Mapping[str, Any]], Program]
    """Gives the reference for a problem and its attributes."""
    dtype: DType
    properties: Sequence[str] = ()
    specified: bool = False
    """Whether a specification stands behind the reference's NaN, infinities and integer types.
    In a user's formula they are mostly accidents of the algebra."""
    signed_zeros: bool = False
    strict: bool = False
    """Whether half types are held to the tight budget: float32 inside, and one rounding."""

    @property
    def has_loose_budget(self) -> bool:
        return self.dtype.half and not self.strict


class Budget:
    """The bounds that one arithmetic gives."""

    def __init__(self, expectation: "Expectation", loose: bool, jitter: int = 0) -> None:
        self._expectation = weakref.proxy(expectation)
        problem, standard = expectation.problem, expectation.standard
        arithmetic = arithmetic_for(standard.dtype, standard.properties, loose, standard.specified)
        evaluation = Evaluation(
            expectation.program,
            problem.inputs,
            replace(arithmetic, jitter=jitter) if jitter else arithmetic,
            [position in problem.differentiable for position in range(len(problem.inputs))],
        )
        self.estimates, self.differentiable = evaluation.outputs, evaluation.differentiable
        self._pull_back = evaluation.gradients if problem.differentiable else None
        self._outputs: dict[tuple[int, DType], Bounds] = {}

    def output(self, position: int, dtype: DType) -> Bounds:
        if (position, dtype) not in self._outputs:
            estimate = self.estimates[position]
            self._outputs[position, dtype] = Bounds(estimate, dtype, self._expectation.demands)
        return self._outputs[position, dtype]

    @cached_property
    def gradients(self) -> tuple[dict[int, Bounds], list[Estimate | None] | None]:
        """Bounds by input, and the evenly split gradients if inputs were tied."""
        problem = self._expectation.problem
        assert self._pull_back
        # The intermediates take far more memory than the answer, so let them go.
        gradients, self._pull_back = self._pull_back(self._expectation.upstream), None
        bounds = {
            position: Bounds(self._judgeable(estimate), problem.dtypes[position], _GRADIENT_DEMANDS)
            for position, estimate in enumerate(gradients.estimates)
            if estimate
        }
        return bounds, gradients.evenly_split

    def _judgeable(self, estimate: Estimate) -> Estimate:
        """Keep the part of a gradient on which all valid formulas agree."""
        finite = np.isfinite(estimate.value)
        radius = np.zeros(finite.shape) if estimate.radius is None else estimate.radius
        if not is_finite(self._expectation.problem.upstream):
            # A mask may be applied by selecting or by multiplying, so only this much is certain:
            # what was spoiled stays spoiled.
            spoiled = ~finite & np.isfinite(radius)
            return Estimate(np.where(spoiled, np.inf, 0), np.where(spoiled, 0, np.inf))
        if finite.all():
            return estimate
        return Estimate(estimate.value, np.where(finite, radius, np.inf))


_GRADIENT_DEMANDS = Demands(nan=False, infinities=False)


class Expectation:
    def __init__(self, standard: Standard, problem: Problem, **observed: Any) -> None:
        self.standard, self.problem = standard, problem
        self.program = standard.prepare(problem, {**problem.form.attributes, **observed})
        self.tight = Budget(self, loose=False)
        self.outputs = self.tight.estimates
        self.dtypes = [self._dtypes_for(output) for output in self.outputs]
        """For each output, the types that it may have, the usual one first."""
        self.differentiable = any(self.tight.differentiable)

    @cached_property
    def loose(self) -> Budget:
        return Budget(self, loose=True)

    @cached_property
    def imitations(self) -> list[Budget]:
        """Runs with made-up rounding errors, which cancel in long sums as real ones do."""
        return [Budget(self, loose=True, jitter=seed) for seed in range(1, 5)]

    @cached_property
    def demands(self) -> Demands:
        standard = self.standard
        if standard.specified:
            return Demands(standard.signed_zeros)
        reals = [values for values in self.problem.inputs if values.dtype.kind == "f"]
        spread = any(np.isnan(v).any() for v in reals) and not any(np.isinf(v).any() for v in reals)
        return Demands(standard.signed_zeros, nan=spread, infinities=False, contained=not spread)

    @cached_property
    def upstream(self) -> list[Array | None]:
        """A random gradient for each output that has one. A constant one would hide faults."""
        rng = np.random.default_rng(self.problem.seed)

        def draw(shape: tuple[int, ...], dtype: DType) -> Array:
            pattern = self.problem.upstream or ""
            if pattern == "uniform":
                return np.full(shape, 1.5, dtype.holder)
            slot = Slot(shape, (None,) * len(shape))
            return generate("nonzero" if pattern == "normal" else pattern, slot, dtype, rng)

        parts = zip(self.outputs, self.dtypes, self.tight.differentiable, strict=True)
        return [draw(o.value.shape, dtypes[0]) if has else None for o, dtypes, has in parts]

    def _dtypes_for(self, output: Estimate) -> tuple[DType, ...]:
        cell, kind = self.standard.dtype, output.value.dtype.kind
        # NumPy code casts to float64 for accuracy, without meaning that a kernel should.
        if output.declared and (self.standard.specified or output.declared.real is not FLOAT64):
            return (output.declared,)
        if kind == "b":
            return (BOOL,)
        if kind in "iu":
            natural = as_dtype(output.value.dtype)
            if self.standard.specified:
                # Sums of unsigned integers are uint64 in NumPy and int64 in the frameworks.
                return (natural, INT64) if natural.name == "uint64" else (natural,)
            return (natural, *(dtype for dtype in DTYPES.values() if dtype.kind in "iu"))
        if kind == "c":
            usual = DTYPES["complex128" if cell.real is FLOAT64 else "complex64"]
            return (usual, *filter(None, [output.declared]))
        if not cell.inexact:
            return FLOAT32, FLOAT64
        return (cell.real, *filter(None, [output.declared]))


def before_the_mask(standard: Standard, problem: Problem) -> Expectation:
    """A random operator's answer while its draw is unknown: right in shapes and types."""
    return Expectation(standard, problem, keep=np.True_)


class Answers:
    """The answers for one operator and dtype, kept while its backends and modes take turns."""

    def __init__(self) -> None:
        self._subject: Hashable = None
        self._known: dict[Hashable, Expectation] = {}

    def expect(self, operator: Hashable, standard: Standard, problem: Problem) -> Expectation:
        if self._subject != (operator, standard.dtype):
            self._subject, self._known = (operator, standard.dtype), {}
        key = (
            (*standard.properties, standard.strict, standard.signed_zeros),
            (problem.seed, problem.upstream, repr(problem.form.attributes)),
            *((values.shape, values.tobytes()) for values in problem.inputs),
        )
        if key not in self._known:
            self._known[key] = Expectation(standard, problem)
        return self._known[key]
