"""A JAX function, on the inputs of one problem, for both error models."""

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive

from opvet.dtypes import FLOAT32, Array, DType, as_dtype
from opvet.errors import UsageError
from opvet.oracle import second_order
from opvet.oracle.core.ball import SWEEP, Ball, NoRadius
from opvet.oracle.core.noise import Noise
from opvet.oracle.evaluation import Program, as_outputs
from opvet.oracle.frontends.jax.derivatives import NoDerivative
from opvet.oracle.frontends.jax.graph import OPERANDS, Graph, on_the_host
from opvet.oracle.frontends.jax.opaque import on_the_cpu, x64_if
from opvet.oracle.frontends.jax.precision import unrounded
from opvet.oracle.frontends.jax.stepwise import Stepwise, graph_of
from opvet.oracle.frontends.jax.table import REGISTERED
from opvet.oracle.frontends.typed import returned_as
from opvet.oracle.reference import STEPS_PER_PRODUCT, Outline, Reference
from opvet.oracle.sampled.run import Part, Run, Upstream

Signature = tuple[tuple[tuple[int, ...], DType], ...]


class JaxReference(Reference):
    """Traces the function once for each signature. Both models run that graph on the rules."""

    runs_without_rules = True

    @staticmethod
    def add_rule(call: Any, rule: Callable[..., Any]) -> None:
        if isinstance(call, Primitive):
            REGISTERED[call.name] = rule
        elif code := getattr(function := inspect.unwrap(call), "__code__", None):
            # A jaxpr names the function that it was traced from in this way.
            REGISTERED[f"{function.__name__} at {code.co_filename}:{code.co_firstlineno}"] = rule
        else:
            raise UsageError(
                f"{call!r} leaves no call in a jaxpr",
                "register a primitive, or a function under jax.jit, custom_vjp or custom_jvp",
            )
        graph_of.cache_clear()

    @contextmanager
    def _settings(self) -> Iterator[None]:
        """As the backend does for the kernel, turn x64 on only where the inputs need it."""
        wide = any(dtype.real.itemsize == 8 for dtype in self.dtypes)
        with (
            x64_if(wide),
            jax.default_device(jax.local_devices(backend="cpu")[0]),
            jax.debug_nans(False),
            jax.debug_infs(False),
        ):
            yield

    def _traced(self, inputs: Sequence[Array]) -> "_Traced":
        signature = tuple(zip((values.shape for values in inputs), self.dtypes, strict=True))
        return _traced(self.function, signature)

    def differentiated(self) -> Reference:
        gradients = _gradients_of(self.function, tuple(self.differentiable))
        return _Gradients(gradients, self.dtypes, self.differentiable, (), self.device)

    def program(self, inputs: Sequence[Array], most_products: float) -> Program:
        traced = self._traced(inputs)
        with self._settings():
            graph = traced.graph
        if (graph.depth if graph else 1) > most_products * STEPS_PER_PRODUCT:
            raise NoRadius("the reference is deep")

        def program(inputs: Sequence[Ball]) -> list[Ball]:
            cell = inputs[0].arithmetic
            with self._settings():
                if graph:
                    balls, avals = graph(inputs, cell), [value.aval for value in graph.outputs]
                else:
                    known = Stepwise(cell).run(traced.listed, traced.avals(), inputs)
                    balls, avals = [each.ball for each in known], [each.aval for each in known]
            results = map(returned_as, balls, (as_dtype(aval.dtype) for aval in avals))
            # A JAX array cannot be written.
            return [*results, *(inputs[position] for position in self.written)]

        return program

    def outline(self, inputs: Sequence[Array]) -> Outline | None:
        with self._settings():
            graph = self._traced(inputs).graph
        return graph.outline() if graph else None

    def imitate(self, inputs: Sequence[Array], upstream: Upstream | None, noise: Noise) -> Run:
        try:
            return super().imitate(inputs, upstream, noise)
        except NoDerivative as error:
            noise.backward, cause = False, error.__cause__
            run = super().imitate(inputs, None, noise)
            run.tensors |= {Part(True, i): inputs[i] * np.nan for i in self.differentiable}
            run.backward_error = cause if isinstance(cause, Exception) else error
            return run

    def values_used(self, inputs: Sequence[Array], noise: Noise) -> list[Array]:
        token = OPERANDS.set(operands := list[Array]())
        try:
            results = self.imitate(inputs, None, noise).tensors.values()
        finally:
            OPERANDS.reset(token)
        return [*operands, *results]

    def natively(self, inputs: Sequence[Array], upstream: Upstream | None) -> Run | None:
        traced = self._traced(inputs)
        wanted = tuple(self.differentiable if upstream else ())
        with self._settings():
            if traced.graph and traced.graph.has_rules_of_the_user:
                # The call behind such a rule may be the one in question.
                return None
            arrays = [
                on_the_cpu(v, jnp.dtype(d.name)) for v, d in zip(inputs, self.dtypes, strict=True)
            ]
            seeds = {i: np.conj(v) for i, v in enumerate(upstream or ()) if v is not None}
            run = traced.compiled if traced.graph else traced.both_passes
            results, gradients = run(wanted, arrays, seeds)
        results += [arrays[position] for position in self.written]
        found = {Part(False, i): on_the_host(result) for i, result in enumerate(results)}
        # JAX's complex gradients are the conjugates of the oracle's.
        found |= {Part(True, i): np.conj(on_the_host(each)) for i, each in gradients.items()}
        declared = [as_dtype(result.dtype) for result in results]
        return Run(found, declared, [dtype.differentiable for dtype in declared])


class _Gradients(JaxReference):
    def differentiated(self) -> Reference:
        return self

    def program(self, inputs: Sequence[Array], most_products: float) -> Program:
        program = super().program(inputs, most_products)

        def only_with_noise(inputs: Sequence[Ball]) -> Sequence[Ball]:
            if not SWEEP.get().noise:
                raise NoRadius("second derivatives have no radius")
            return program(inputs)

        return only_with_noise


def differentiable_gradients(
    function: Callable[..., Any],
    inputs: Sequence[Any],
    wanted: Sequence[int],
    upstream: Callable[[int, Any], Any],
) -> list[Any]:
    def of_wanted(*chosen: Any) -> dict[int, Any]:
        given = dict(enumerate(inputs)) | dict(zip(wanted, chosen, strict=True))
        results = enumerate(as_outputs(function(*given.values())))
        return {i: each for i, each in results if as_dtype(each.dtype).differentiable}

    roots, pull_back = jax.vjp(of_wanted, *(inputs[i] for i in wanted))
    return list(pull_back({i: upstream(i, each).astype(each.dtype) for i, each in roots.items()}))


@functools.lru_cache(8)
def _gradients_of(function: Callable[..., Any], wanted: Sequence[int]) -> Callable[..., Any]:
    def upstream(position: int, result: Any) -> Any:
        weights = second_order.weights(position, result.shape).astype(result.dtype)
        return weights * second_order.slope(result)

    return lambda *inputs: differentiable_gradients(function, inputs, wanted, upstream)


class _Traced:
    """One function with one signature. Cases that differ only in their values share it."""

    def __init__(self, function: Callable[..., Any], signature: Signature) -> None:
        self._function, self._signature = function, signature
        self.compiled = jax.jit(self.both_passes, static_argnums=0)

    def listed(self, *arrays: Any) -> list[Any]:
        return as_outputs(self._function(*arrays))

    def avals(self, widened: bool = False) -> list[Any]:
        return [
            jax.core.ShapedArray(shape, jnp.dtype((FLOAT32 if widened and t.half else t).name))
            for shape, t in self._signature
        ]

    def _jaxpr(self, widened: bool = False) -> Any:
        return jax.make_jaxpr(self.listed)(*self.avals(widened))

    @functools.cached_property
    def graph(self) -> Graph | None:
        """None if the function's Python needs its arrays' values."""
        try:
            closed = self._jaxpr()
        except (TypeError, IndexError):
            # JAX refuses a tracer with these. If the cause is another, it will be raised again.
            return None
        numbers = unrounded(closed.jaxpr, lambda: self._jaxpr(widened=True).jaxpr)
        return Graph(closed, numbers, outermost=True)

    def both_passes(
        self, wanted: Sequence[int], arrays: Sequence[Any], seeds: dict[int, Any]
    ) -> tuple[list[Any], dict[int, Any]]:
        def forward(chosen: dict[int, Any]) -> tuple[dict[int, Any], list[Any]]:
            results = self.listed(*(dict(enumerate(arrays)) | chosen).values())
            return {i: results[i] for i in seeds}, list(map(jnp.asarray, results))

        if not wanted:
            return forward({})[1], {}
        roots, pull_back, results = jax.vjp(forward, {i: arrays[i] for i in wanted}, has_aux=True)
        return results, pull_back({i: jnp.asarray(seeds[i], roots[i].dtype) for i in roots})[0]


_traced = functools.lru_cache(64)(_Traced)
