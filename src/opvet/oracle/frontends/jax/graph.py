"""A jaxpr as a flat list of the steps that matter, and its evaluation on balls."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Literal

from opvet.dtypes import Array
from opvet.oracle.core.arithmetic import Arithmetic
from opvet.oracle.core.ball import SWEEP, Ball, lift
from opvet.oracle.frontends.jax import idioms
from opvet.oracle.frontends.jax.precision import CELL, arithmetic_of, held_as
from opvet.oracle.frontends.jax.table import FREE, REGISTERED, RULES, Rule, Step, Value
from opvet.oracle.frontends.numpy.traced import Traced, ball_of, cannot_follow
from opvet.oracle.reference import STEPS_PER_PRODUCT, Outline, convolution_cost
from opvet.oracle.rules.movement import broadcast, reshape

_CALLS = {"jit", "closed_call", "call", "core_call", "remat2", "composite", "custom_vmap_call"}
_WITH_DERIVATIVES = {"custom_jvp_call", "custom_vjp_call"}
_BODIES: dict[str, Callable[[Mapping[str, Any]], Sequence[Any]]] = {
    "scan": lambda params: [params["jaxpr"]],
    "cond": lambda params: params["branches"],
    "while": lambda params: [params["cond_jaxpr"], params["body_jaxpr"]],
    "custom_linear_solve": lambda params: [params["jaxprs"].solve],
    **{name: lambda params: [params["call_jaxpr"]] for name in _WITH_DERIVATIVES},
}
_JAX_FOLDER = str(Path(jax.__file__).parent)

OPERANDS: ContextVar[list[Array] | None] = ContextVar("operands", default=None)
"""If set, collects those of the steps that compute."""


class Graph:
    """Calls are inlined, and steps that no result needs are left out. It holds no state."""

    def __init__(
        self, closed: Any, numbers: Mapping[int, float] | None = None, outermost: bool = False
    ) -> None:
        """`numbers` replaces literals, by their ids."""
        self._numbers, self._all = numbers or {}, list[Step]()
        self.operators: set[str] = set()
        self.inputs = [Value(aval) for aval in closed.in_avals]
        self.outputs = self._inline(closed, self.inputs)
        self.steps, needed = list[Step](), set(self.outputs)
        for step in reversed(self._all):
            if not needed.isdisjoint(step.results):
                idioms.recognise(step, returned=outermost and step.results[0] in self.outputs)
                needed.update(step.operands)
                self.steps.append(step)
                self.operators.add(step.name.replace("-", "_"))
        self.steps.reverse()

    def _inline(self, called: Any, arguments: Sequence[Value]) -> list[Value]:
        closed = called if isinstance(called, ClosedJaxpr) else ClosedJaxpr(called, ())
        jaxpr = closed.jaxpr
        known = dict(zip(jaxpr.invars, arguments, strict=True))
        for variable, constant in zip(jaxpr.constvars, closed.consts, strict=True):
            known[variable] = Value(variable.aval, on_the_host(constant))

        def read(atom: Any) -> Value:
            if isinstance(atom, Literal):
                return Value(atom.aval, on_the_host(self._numbers.get(id(atom), atom.val)))
            return known[atom]

        for equation in jaxpr.eqns:
            results = self._add(equation, list(map(read, equation.invars)))
            known.update(zip(equation.outvars, results, strict=True))
        return list(map(read, jaxpr.outvars))

    def _add(self, equation: Any, operands: Sequence[Value]) -> Sequence[Value]:
        name, params = equation.primitive.name, equation.params
        called = params.get("jaxpr") or params.get("call_jaxpr") or params.get("call")
        rule: Rule | None = _UsersRule(REGISTERED[name], params) if name in REGISTERED else None
        if name in _CALLS | _WITH_DERIVATIVES:
            place = getattr(called, "jaxpr", called).debug_info.func_src_info or ""
            function, _, file = place.partition(" at ")
            self.operators.add(function)
            if place in REGISTERED:
                rule = _UsersRule(REGISTERED[place], {})
            elif file.startswith(_JAX_FOLDER):
                rule = RULES.get(f"jax.{function}")
            if rule:
                name, operands = function, operands[params.get("num_consts", 0) :]
            elif name in _CALLS:
                return self._inline(called, operands)
        if name in ("new_ref", "empty_ref"):
            cannot_follow("a mutable array of JAX's", "write x = x.at[...].set(...) instead")
        step = Step(name, equation, params, operands, rule or RULES.get(name))
        step.results = [Value(variable.aval, step=step) for variable in equation.outvars]
        if name in _BODIES:
            step.bodies = [Graph(body, self._numbers) for body in _BODIES[name](params)]
        elif any(value.is_key for value in (*operands, *step.results)):
            step.rule = None
        self._all.append(step)
        return step.results

    @functools.cached_property
    def has_rules_of_the_user(self) -> bool:
        inner = (body.has_rules_of_the_user for step in self.steps for body in step.bodies)
        return any(isinstance(step.rule, _UsersRule) for step in self.steps) or any(inner)

    @functools.cached_property
    def depth(self) -> float:
        """In steps, of which a matrix product counts as many."""
        return sum(map(_depth, self.steps))

    def outline(self) -> Outline:
        made, script = list[int](), list[tuple[Any, ...]]()
        for step in self.steps:
            made.append(sum(math.prod(value.shape) for value in step.results))
            # A step that only moves data may still bring in a number, as a mask's fill does.
            constants = (value.constant for value in step.operands if not value.shape)
            numbers = [each.tobytes() for each in constants if each is not None]
            if step.bodies or step.name not in FREE:
                # A scan's length is one of the sizes.
                params = (value for name, value in step.params.items() if name != "length")
                numbers += (value for value in params if isinstance(value, int | float))
            elif not any(value.dtype.inexact for value in step.operands if not value.shape):
                continue
            script.append((step.name, *numbers))
            script += (each for body in step.bodies for each in body.outline().script)
        return Outline(made, script)

    def __call__(self, inputs: Sequence[Ball], cell: Arithmetic | None = None) -> list[Ball]:
        """A graph that a step calls runs in the arithmetic of that step's."""
        token = CELL.set(cell or CELL.get())
        SWEEP.get().traits.operators |= self.operators
        pairs = zip(self.inputs, inputs, strict=True)
        known = {value: held_as(ball, value.dtype) for value, ball in pairs}

        def read(value: Value) -> Ball:
            if value not in known:
                known[value] = lift(value.constant, arithmetic_of(value.dtype))
            return known[value]

        try:
            for step in self.steps:
                results = _run(step, list(map(read, step.operands)))
                known.update(zip(step.results, results, strict=True))
            return list(map(read, self.outputs))
        finally:
            CELL.reset(token)


def _run(step: Step, operands: Sequence[Ball]) -> list[Ball]:
    # A mask counts too, since a kernel may apply one by multiplying.
    computes = step.name == "select_n" or not (step.name in FREE or step.bodies)
    if computes and (collected := OPERANDS.get()) is not None:
        collected += (each.value for each in operands if not each.discrete)
    results = step.rule(step, *operands) if step.rule else None
    if results is None:
        results = RULES["*"](step, *operands)
    assert results is not None

    def fitted(ball: Ball, value: Value) -> Ball:
        if value.is_key:
            return ball
        if ball.shape != value.shape:
            fits = ball.value.size == math.prod(value.shape)
            ball = (reshape if fits else broadcast)(ball, value.shape)
        return held_as(ball, value.dtype)

    return list(map(fitted, [results] if isinstance(results, Ball) else results, step.results))


def _depth(step: Step) -> float:
    if step.bodies:
        return float(sum(body.depth for body in step.bodies) * step.params.get("length", 1))
    if step.name == "conv_general_dilated":
        window = step.params["dimension_numbers"].rhs_spec[2:]
        x, weight = (operand.shape for operand in step.operands)
        stride = math.prod(step.params["lhs_dilation"]) / math.prod(step.params["window_strides"])
        return convolution_cost(math.prod(x) * math.prod(weight[a] for a in window) * stride)
    if "dot_general" in step.name:
        return STEPS_PER_PRODUCT
    return step.name not in FREE and any(value.dtype.inexact for value in step.results)


@dataclass
class _UsersRule:
    function: Callable[..., Any]
    params: Mapping[str, Any]

    def __call__(self, _: Step, *operands: Ball) -> list[Ball]:
        results = self.function(*map(Traced, operands), **self.params)
        return [ball_of(result, CELL.get()) for result in jax.tree.leaves(results)]


def on_the_host(value: Any) -> Array:
    """A JAX value as an array of one of NumPy's own types."""
    if isinstance(value, jax.Array) and Value(value).is_key:
        value = jax.random.key_data(value)
    values = np.asarray(value, getattr(value, "dtype", None))
    return values if values.dtype.isbuiltin == 1 else values.astype(Value(values).dtype.holder)
