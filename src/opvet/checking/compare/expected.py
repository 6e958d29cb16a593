"""The right answer to a problem, forward and backward."""

import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from opvet.checking.cases.case import Problem, Role, draw
from opvet.checking.execute.buffers import ResultSpec
from opvet.dtypes import ALL_FLOAT8S, BOOL, DTYPES, FLOAT32, FLOAT64, INT64, Array, DType, as_dtype
from opvet.inputs.axes import Shape
from opvet.inputs.patterns import is_finite
from opvet.inputs.specs import TensorSpec
from opvet.oracle import (
    Bounds,
    CannotFollow,
    Demands,
    Estimate,
    Evaluation,
    Gradients,
    NoRadius,
    Reference,
    arithmetic_for,
)
from opvet.oracle.core.arithmetic import Arithmetic
from opvet.oracle.core.freedom import POSITIONS
from opvet.oracle.core.noise import Noise, Traits
from opvet.oracle.core.properties import CHIPS
from opvet.oracle.sampled import Imitations, Part, Run
from opvet.oracle.sampled.imitations import MOST_RUNS

# Past a few matrix products, a radius is worth its cost only for what it knows of NaN.
_MOST_PRODUCTS = 4
_MOST_PRODUCTS_WITH_SPECIAL_VALUES = 24
_FEWEST_FLOAT8 = 16
"""So many values do not all fit a float8 type by chance."""
_FEW_ELEMENTS = 1000
_FEWEST_RECURRING = 150


@dataclass(frozen=True)
class ComparisonRules:
    """What a cell's results are held to."""

    prepare: Callable[[Problem, Mapping[str, Any]], Reference]
    """Gives the reference for a problem and its attributes."""
    dtype: DType
    properties: Sequence[str] = ()
    from_catalogue: bool = False
    """Whether a specification stands behind the reference's NaN, infinities and integer types.
    In a user's formula they are mostly accidents of the algebra."""
    signed_zeros: bool = False
    strict: bool = False
    """Whether half types are held to the tight budget: float32 inside, and one rounding."""
    most_runs: int = MOST_RUNS
    """Of the sampled model, before a kernel fails."""
    chance: Callable[..., float] | None = None
    """See `Operator.chance`."""
    judge_by: Callable[..., Any] | str | None = None
    """A user's function of the results that all right answers agree on, or a block format."""
    unseeded: bool = False
    """Whether the reference draws random numbers from a generator that opvet cannot seed."""

    @property
    def has_loose_budget(self) -> bool:
        return self.dtype.half and not self.strict

    @property
    def has_chip(self) -> bool:
        return any(name in CHIPS for name in self.properties)

    def arithmetic(self, loose: bool) -> Arithmetic:
        return arithmetic_for(self.dtype, self.properties, loose, self.from_catalogue)


class Budget:
    """The bounds that one arithmetic gives to each result and gradient."""

    def __init__(
        self,
        expected: "Expected",
        outputs: Sequence[Estimate],
        differentiable: Sequence[bool],
        pull_back: Callable[[Sequence[Array | None]], Gradients],
    ) -> None:
        self._expected = weakref.proxy(expected)
        self.estimates, self.differentiable = outputs, differentiable
        self._pull_back = pull_back if expected.problem.differentiable else None
        self._bounds: dict[tuple[Part, DType], Bounds] = {}

    def bounds(self, part: Part, dtype: DType) -> Bounds:
        if (part, dtype) not in self._bounds:
            if part.backward:
                estimate = self.gradients.estimates[part.position]
                assert estimate
                bounds = Bounds(self._judgeable(estimate), dtype, _GRADIENT_DEMANDS)
            else:
                bounds = Bounds(self.estimates[part.position], dtype, self._expected.demands)
            self._bounds[part, dtype] = bounds
        return self._bounds[part, dtype]

    @cached_property
    def gradients(self) -> Gradients:
        assert self._pull_back
        # The intermediates take far more memory than the answer, so let them go.
        gradients, self._pull_back = self._pull_back(self._expected.upstream), None
        return gradients

    def _judgeable(self, estimate: Estimate) -> Estimate:
        """Keep the part of a gradient on which all valid formulas agree."""
        finite = np.isfinite(estimate.value)
        radius = np.zeros(finite.shape) if estimate.radius is None else estimate.radius
        if not is_finite(self._expected.problem.upstream):
            # A mask may be applied by selecting or by multiplying, so only this much is certain:
            # what was spoiled stays spoiled.
            spoiled = ~finite & np.isfinite(radius)
            return Estimate(np.where(spoiled, np.inf, 0), np.where(spoiled, 0, np.inf))
        if finite.all():
            return estimate
        return Estimate(estimate.value, np.where(finite, radius, np.inf))


_GRADIENT_DEMANDS = Demands(nan=False, infinities=False)


class Expected:
    """All that is known of one problem's answer. Each part is worked out when first needed.

    A reference that is deep, or has a step with no rule, has no radius. Its `tight` budget then
    holds the precise values and decides nothing, which leaves everything to the imitations.
    """

    def __init__(self, rules: ComparisonRules, problem: Problem, **observed: Any) -> None:
        self.rules, self.problem = rules, problem
        # Until the kernel has drawn its mask, the answer is right in shapes and types alone.
        observed = observed or ({"keep": np.True_} if rules.chance else {})
        self.reference = rules.prepare(problem, {**problem.spec.attributes, **observed})
        if problem.order == 2:
            self.reference = self.reference.differentiated()
        self.reference.float8 = _float8_inputs(problem) if rules.has_chip else ()
        self._imitations: dict[tuple[bool, bool], Imitations] = {}
        self._forward: Run | None = None
        self._pulls_back = True
        self.has_radius, self._traits = True, Traits()
        try:
            self.tight = self._budget(loose=False)
        except Exception as error:
            hopeless = isinstance(error, CannotFollow) and not isinstance(error, NoRadius)
            if hopeless or not self.reference.runs_without_rules:
                raise
            self.has_radius, self.tight = False, self._without_radius()
        self.outputs = self.tight.estimates
        self.dtypes = [self._dtypes_for(output) for output in self.outputs]
        """For each output, the types that it may have, the usual one first."""
        self.differentiable = any(self.tight.differentiable)

    def under(self, properties: Iterable[str], most_runs: int, backward: bool) -> "Expected":
        """The same answer with these properties too. What they cannot change is shared.

        Without `backward`, it serves the results alone.
        """
        rules = replace(
            self.rules,
            prepare=lambda *_: self.reference,
            properties=sorted({*self.rules.properties, *properties}),
            most_runs=most_runs,
        )
        other, known = Expected(rules, self.problem), vars(self)
        vars(other).update({n: known[n] for n in ("upstream", "precise", "native") if n in known})
        other._pulls_back = backward
        return other

    def _budget(self, loose: bool) -> Budget:
        inputs, wanted = self.problem.inputs, self.problem.differentiable
        most = np.inf
        if self.reference.runs_without_rules and not self.rules.strict:
            most = _MOST_PRODUCTS if self.has_finite_inputs else _MOST_PRODUCTS_WITH_SPECIAL_VALUES
            most *= not (self.problem.spec.large and self.problem.elements > _FEW_ELEMENTS)
        evaluation = Evaluation(
            self.reference.program(inputs, most),
            inputs,
            self.rules.arithmetic(loose),
            [position in wanted for position in range(len(inputs))],
            float8=self.reference.float8,
        )
        self._traits = evaluation.traits
        return Budget(self, evaluation.outputs, evaluation.differentiable, evaluation.gradients)

    def _without_radius(self) -> Budget:
        noise = Noise(self.rules.arithmetic(loose=False))
        self._forward = run = self.reference.imitate(self.problem.inputs, None, noise)
        me, self._traits = weakref.proxy(self), run.forward

        def undecided(values: Array, declared: DType | None = None) -> Estimate:
            return Estimate(values, np.broadcast_to(np.inf, values.shape), declared)

        def pull_back(_: object) -> Gradients:
            found = me.precise.tensors
            parts = (Part(True, position) for position in range(len(me.problem.inputs)))
            return Gradients([undecided(found[p]) if p in found else None for p in parts])

        outputs = list(map(undecided, run.tensors.values(), run.declared))
        return Budget(self, outputs, run.differentiable, pull_back)

    @cached_property
    def loose(self) -> Budget:
        return self._budget(loose=True)

    @cached_property
    def has_finite_inputs(self) -> bool:
        return all(np.isfinite(values).all() for values in self.problem.inputs)

    @property
    def _pulled_back(self) -> list[Array | None] | None:
        wanted = self._pulls_back and self.problem.differentiable and self.differentiable
        return self.upstream if wanted else None

    @cached_property
    def precise(self) -> Run:
        """The reference's own steps in a wider type."""
        if self._forward and not self._pulled_back:
            return self._forward
        noise = Noise(self.rules.arithmetic(self.rules.has_loose_budget))
        return self.reference.imitate(self.problem.inputs, self._pulled_back, noise)

    @cached_property
    def forward_run(self) -> Run:
        """The precise results alone."""
        noise = Noise(self.rules.arithmetic(loose=False))
        return self._forward or self.reference.imitate(self.problem.inputs, None, noise)

    @property
    def is_random(self) -> bool:
        return self.rules.unseeded or self._traits.random

    @property
    def has_free_steps(self) -> bool:
        """Whether a result may be a sort's positions, or a factorisation's factors."""
        kinds = {step.kind for step in self._traits.free_steps}
        integers = any(each.value.dtype.kind in "iu" for each in self.outputs)
        return bool(kinds if integers else kinds - {POSITIONS})

    def imitations(self, loose: bool = True, backward: bool = True) -> Imitations:
        """Without `backward` they serve the results alone, at about a third of the cost."""
        upstream = self._pulled_back if backward else None
        key = loose and self.rules.has_loose_budget, upstream is not None
        if key not in self._imitations:
            precise = self.precise
            tensors = {p: each for p, each in precise.tensors.items() if key[1] or not p.backward}
            self._imitations[key] = Imitations(
                self.reference.imitate,
                self.problem.inputs,
                upstream,
                self.rules.arithmetic(key[0]),
                replace(precise, tensors=tensors),
                self.rules.most_runs,
            )
        return self._imitations[key]

    @cached_property
    def native(self) -> Mapping[Part, Array]:
        """What the reference's own framework gives in the cell's types, if it has a say."""
        try:
            run = self.reference.natively(self.problem.inputs, self._pulled_back)
        except Exception:
            # The CPU lacks one of its kernels in this type.
            return {}
        return run.tensors if run else {}

    @cached_property
    def is_gated_recurrence(self) -> bool:
        """Whether the reference takes many steps, with exponentials that are no softmax's."""
        traits = (self._forward or self.precise).forward
        softmax = any("max" in name for name in traits.operators)
        return traits.steps >= _FEWEST_RECURRING and "exp" in traits.operators and not softmax

    def is_special(self, part: Part) -> bool:
        """Whether the problem has NaN, infinities, kinks or ties, on which frameworks differ."""
        if not (
            self.has_finite_inputs and all(np.isfinite(each.value).all() for each in self.outputs)
        ):
            return True
        spoiled = not is_finite(self.problem.upstream)
        return part.backward and (spoiled or self.tight.gradients.at_a_kink)

    @cached_property
    def demands(self) -> Demands:
        rules = self.rules
        if self.problem.order == 2:
            return _GRADIENT_DEMANDS
        if rules.from_catalogue:
            return Demands(rules.signed_zeros)
        nan = any(
            np.isnan(values).any() for values in self.problem.inputs if not self.has_finite_inputs
        )
        finite_or_nan = not any(
            np.isinf(v).any() for v in self.problem.inputs if not self.has_finite_inputs
        )
        spreads = nan or self.has_stray_infinities
        return Demands(rules.signed_zeros, nan and finite_or_nan, False, contained=not spreads)

    @cached_property
    def has_stray_infinities(self) -> bool:
        """Whether an input has infinities that are no mask. In another algorithm they make NaN."""
        pairs = zip(self.problem.inputs, self.problem.spec.tensors, strict=True)
        return not (self.has_finite_inputs or self.rules.from_catalogue) and any(
            (values == np.inf if tensor.maskable else np.isinf(values)).any()
            for values, tensor in pairs
        )

    @cached_property
    def upstream(self) -> list[Array | None]:
        shapes = [output.value.shape for output in self.outputs]
        return upstream_for(self.problem, shapes, self.dtypes, self.tight.differentiable)

    @cached_property
    def results(self) -> list[ResultSpec]:
        shapes = [output.value.shape for output in self.outputs]
        return list(map(ResultSpec, shapes, self.dtypes, self._pulled_back or [None] * len(shapes)))

    def _dtypes_for(self, output: Estimate) -> tuple[DType, ...]:
        cell, kind = self.rules.dtype, output.value.dtype.kind
        # NumPy code casts to float64 for accuracy, without meaning that a kernel should.
        if output.declared and (self.rules.from_catalogue or output.declared.real is not FLOAT64):
            return (output.declared,)
        if kind == "b":
            return (BOOL,)
        if kind in "iu":
            natural = as_dtype(output.value.dtype)
            if self.rules.from_catalogue:
                # Sums of unsigned integers are uint64 in NumPy and int64 in the frameworks.
                return (natural, INT64) if natural.name == "uint64" else (natural,)
            return (natural, *(dtype for dtype in DTYPES.values() if dtype.kind in "iu"))
        if kind == "c":
            usual = DTYPES["complex128" if cell.real is FLOAT64 else "complex64"]
            return (usual, *filter(None, [output.declared]))
        if not cell.inexact:
            return FLOAT32, FLOAT64
        return (cell.real, *filter(None, [output.declared]))


def upstream_for(
    problem: Problem,
    shapes: Sequence[Shape],
    dtypes: Sequence[Sequence[DType]],
    differentiable: Sequence[bool],
) -> list[Array | None]:
    """A random gradient for each output that has one. A constant one would hide faults."""
    if problem.given_upstream:
        return list(problem.given_upstream)
    rng, pattern = np.random.default_rng(problem.seed), problem.upstream or ""

    def drawn(shape: Shape, dtype: DType) -> Array:
        if pattern == "uniform":
            return np.full(shape, 1.5, dtype.holder)
        tensor = TensorSpec(shape, (None,) * len(shape))
        return draw("nonzero" if pattern == "normal" else pattern, tensor, dtype, rng)

    parts = zip(shapes, dtypes, differentiable, strict=True)
    return [drawn(shape, types[0]) if has else None for shape, types, has in parts]


def _float8_inputs(problem: Problem) -> list[int]:
    """Those of such a type, and a user's own that were widened from one."""

    def widened(values: Array) -> bool:
        telling = values.size >= _FEWEST_FLOAT8 and (np.rint(values) != values).any()
        return bool(telling) and any(np.array_equal(t.round(values), values) for t in ALL_FLOAT8S)

    return [
        position
        for position, (values, dtype) in enumerate(zip(problem.inputs, problem.dtypes, strict=True))
        if dtype in ALL_FLOAT8S
        or (problem.role is Role.GIVEN and dtype.kind == "f" and widened(values))
    ]


class ExpectedCache:
    """The answers for one operator and dtype, kept while its backends and modes take turns."""

    def __init__(self) -> None:
        self._subject: Hashable = None
        self._known: dict[Hashable, Expected] = {}

    def expect(self, operator: Hashable, rules: ComparisonRules, problem: Problem) -> Expected:
        if self._subject != (operator, rules.dtype):
            self._subject, self._known = (operator, rules.dtype), {}
        key = (
            (*rules.properties, rules.strict, rules.signed_zeros),
            (problem.seed, problem.upstream, problem.order, repr(problem.spec.attributes)),
            *((values.shape, values.tobytes()) for values in problem.inputs),
        )
        if key not in self._known:
            self._known[key] = Expected(rules, problem)
        return self._known[key]
