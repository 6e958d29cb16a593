"""Following a function call by call, where its Python needs values that a jaxpr does not have."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, set_current_trace

from opvet.dtypes import Array
from opvet.oracle.core.arithmetic import Arithmetic
from opvet.oracle.core.ball import SWEEP, Ball, NoRadius, OtherLanguage, lift
from opvet.oracle.frontends.jax.control import decided
from opvet.oracle.frontends.jax.graph import Graph, on_the_host


class Known(jax.core.Tracer):  # type: ignore[type-arg]
    """An array that holds a ball, and shows its values to Python."""

    __slots__ = ("ball",)

    def __init__(self, trace: "Stepwise", aval: Any, ball: Ball) -> None:
        super().__init__(trace, aval)
        self.ball = ball

    def to_concrete_value(self) -> Any:
        # JAX asks this of reals too, in passing.
        return decided(self.ball) if self.ball.discrete else None

    def __array__(self, dtype: Any = None, context: None = None, copy: Any = None) -> Array:
        if not self.ball.discrete:
            raise OtherLanguage(
                "the oracle cannot follow a JAX array into NumPy, which drops the error bounds",
                "write the reference in JAX alone, or in NumPy alone",
            )
        return np.array(decided(self.ball), dtype)

    def tolist(self) -> Any:
        if not (self.ball.discrete or SWEEP.get().noise):
            raise NoRadius("a Python number has no radius")
        return decided(self.ball).astype(self.dtype if self.ball.discrete else float).tolist()

    def item(self, *index: Any) -> Any:
        return np.asarray(self.tolist()).item(*index)

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __bool__(self) -> bool:
        return bool(self.item())


class Stepwise(jax.core.Trace):
    """Makes a small graph of each call as it comes, and runs that at once."""

    def __init__(self, cell: Arithmetic) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._cell = cell

    def run(
        self, function: Callable[..., list[Any]], avals: Sequence[Any], inputs: Sequence[Ball]
    ) -> list[Known]:
        with set_current_trace(self):  # type: ignore[no-untyped-call]
            arguments = [Known(self, *pair) for pair in zip(avals, inputs, strict=True)]
            return list(map(self.stage_value, function(*arguments)))

    def stage_value(self, val: Any) -> Known:
        if isinstance(val, Known):
            return val
        aval = jax.typeof(val)
        if isinstance(val, int | float):
            val = np.asarray(val, aval.dtype)
        return Known(self, aval, lift(on_the_host(val), self._cell))

    def process_primitive(self, primitive: Any, tracers: Any, params: Any, /) -> Any:
        operands = list(map(self.stage_value, tracers))
        if primitive.name == "jit":
            # Nearly every call of jax.numpy is one of these, and JAX keeps their jaxprs.
            return self._results(graph_of(params["jaxpr"]), operands)
        results = self._bind(primitive, operands, params)
        return results if primitive.multiple_results else results[0]

    def process_call(self, primitive: Any, f: Any, tracers: Any, params: Any, /) -> Any:
        return self._bind(primitive, tracers, {**params, "subfuns": (f,)})

    def process_custom_jvp_call(
        self, primitive: Any, fun: Any, jvp: Any, tracers: Any, /, **params: Any
    ) -> Any:
        return self._bind(primitive, tracers, {**params, "subfuns": (fun, jvp)})

    def process_custom_vjp_call(
        self, primitive: Any, fun: Any, fwd: Any, bwd: Any, tracers: Any, /, **params: Any
    ) -> Any:
        return self._bind(primitive, tracers, {**params, "subfuns": (fun, fwd, bwd)})

    def _bind(self, primitive: Any, tracers: Sequence[Any], params: Any) -> list[Known]:
        operands = list(map(self.stage_value, tracers))
        trace = jax.make_jaxpr(lambda *given: primitive.bind(*given, **params))
        closed = trace(*(each.aval for each in operands))
        # What the call closes over may be known arrays too.
        inputs = [*closed.jaxpr.constvars, *closed.jaxpr.invars]
        opened = ClosedJaxpr(closed.jaxpr.replace(constvars=[], invars=inputs), ())
        return self._results(Graph(opened), [*map(self.stage_value, closed.consts), *operands])

    def _results(self, graph: Graph, operands: Sequence[Known]) -> list[Known]:
        with jax.core.eval_context():
            balls = graph([each.ball for each in operands], self._cell)
        return [Known(self, v.aval, ball) for v, ball in zip(graph.outputs, balls, strict=True)]


graph_of = functools.lru_cache(1024)(Graph)
