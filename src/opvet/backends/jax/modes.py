"""A kernel and its gradient, run call by call, as a jaxpr, or as one XLA program."""

import re
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, jaxpr_as_fun

from opvet.backends import cache
from opvet.backends.errors import NoGradient
from opvet.backends.jax import devices
from opvet.backends.jax.devices import SETTINGS
from opvet.backends.modes import Built, Done, Job, Mode, NotRun, Tensor

Results = tuple[list[Tensor], list[Tensor] | None, list[Tensor] | None]
"""The outputs, the gradients, and the outputs of a call that asks for no gradient."""
Program = Callable[[Sequence[Tensor], dict[int, Tensor]], Results]
"""Takes the inputs and the upstream gradients."""

_wait: Callable[[Results], Results] = jax.block_until_ready

_MOST_SHAPES_KEPT = 100
_WIDE = {"float64", "complex128", "int64", "uint64"}
_CALLBACKS = {"pure_callback", "io_callback"}
_NEEDS_VALUES = (
    jax.errors.ConcretizationTypeError,
    jax.errors.NonConcreteBooleanIndexError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)
_NO_RULE = re.compile(
    r"(differentiation|transpose) rule .*not implemented|differentiation does not work"
    r"|not support (JVP|transpose|reverse-mode)|cannot be differentiated|linearization failed",
    re.I,
)


class _JaxMode(Mode):
    # Even a single call is compiled, for each shape that it meets.
    edges = 3
    _shapes_met = 0

    def __init__(self, device: str) -> None:
        super().__init__(device)
        _keep_compilations()
        # JAX keeps thousands of programs, which come to gigabytes over the catalogue.
        if _JaxMode._shapes_met > _MOST_SHAPES_KEPT:
            jax.clear_caches()  # type: ignore[no-untyped-call]
            _JaxMode._shapes_met = 0

    def run(self, job: Job) -> Done:
        _JaxMode._shapes_met += job.signature not in self._built
        with _widths(job):
            try:
                return super().run(job)
            except Exception as error:
                if job.wanted and (isinstance(error, _NEEDS_VALUES) or _NO_RULE.search(str(error))):
                    raise NoGradient(_first_sentence(error)) from error
                raise

    def _inspect(self, jaxpr: ClosedJaxpr, own: bool) -> set[str]:
        """Name the primitives, unless one of them takes the work away from the device."""
        equations = list(_equations(jaxpr.jaxpr))
        names = {equation.primitive.name for equation in equations}
        place = devices.find(self.device)
        if names & _CALLBACKS and place.platform != "cpu":
            self._disqualify(f"the kernel calls back to the host from {self.device}")
        others = {device for each in equations for device in _destinations(each)} - {place}
        # Of JAX's own kernels only the transfers move anything, and that is their purpose.
        if others and not own:
            self._disqualify(f"the kernel moves its work to {min(map(devices.name_of, others))}")
        return names

    def _disqualify(self, reason: str) -> NoReturn:
        self.disqualified = reason
        raise NotRun(reason)


class Eager(_JaxMode):
    def build(self, job: Job) -> Built:
        program = _program(job)
        ran: set[str] = set()

        def call(job: Job) -> Done:
            results = _wait(program(*_arguments(job)))
            # The trace is only evidence. It comes second, so that no cache is filled with tracers.
            if not ran:
                ran.update(self._evidence(program, job))
            return _done(results, ran)

        return call

    def _evidence(self, program: Program, job: Job) -> set[str]:
        try:
            jaxpr = jax.make_jaxpr(program)(*_arguments(job))
        except Exception:
            return {"Python that cannot be traced"}
        return self._inspect(jaxpr, job.own)


class _Traced(_JaxMode):
    def build(self, job: Job) -> Built:
        program = _program(job)
        try:
            traced = jax.jit(program).trace(*_arguments(job))
        except Exception as error:
            # A kernel that fails on real arrays too is at fault, and that error says why.
            _wait(program(*_arguments(job)))
            raise NotRun(f"the kernel cannot be traced: {_first_sentence(error)}") from error
        staged, ran = self._stage(traced, self._inspect(traced.jaxpr, job.own))
        return lambda job: _done(_wait(staged(*_arguments(job))), ran)

    @abstractmethod
    def _stage(self, traced: Any, primitives: set[str]) -> tuple[Program, set[str]]:
        """Make a trace ready to run, and say what will."""


class Graph(_Traced):
    def _stage(self, traced: Any, primitives: set[str]) -> tuple[Program, set[str]]:
        evaluate, structure = jaxpr_as_fun(traced.jaxpr), jax.tree.structure(traced.out_info)

        def staged(*arguments: Any) -> Any:
            leaves = evaluate(*jax.tree.leaves(arguments))
            # A constant comes back as the jaxpr holds it, which is not as an array.
            return jax.tree.unflatten(structure, map(jnp.asarray, leaves))

        return staged, primitives


class Compiled(_Traced):
    def build(self, job: Job) -> Built:
        if SETTINGS.jax_disable_jit:
            raise NotRun("jit is disabled, by JAX_DISABLE_JIT or jax.disable_jit")
        if SETTINGS.read("jax_disable_most_optimizations"):
            raise NotRun("XLA does not optimise, as jax_disable_most_optimizations is set")
        return super().build(job)

    def _inspect(self, jaxpr: ClosedJaxpr, own: bool) -> set[str]:
        # One program has one device, so jit drops a transfer or refuses it.
        return super()._inspect(jaxpr, own=False)

    def _stage(self, traced: Any, primitives: set[str]) -> tuple[Program, set[str]]:
        if primitives & _CALLBACKS:
            raise NotRun("the kernel calls back into Python, which XLA does not compile")
        executable = traced.lower().compile()
        return executable, primitives | _instructions(executable.as_text() or "")


def _keep_compilations() -> None:
    """Turn on JAX's persistent cache, which finds an executable by its program and options."""
    if SETTINGS.jax_compilation_cache_dir is None and (
        folder := cache.folder("xla", ("jax", "jaxlib"))
    ):
        SETTINGS.update("jax_compilation_cache_dir", str(folder))
        SETTINGS.update("jax_persistent_cache_min_compile_time_secs", 0)
        SETTINGS.update("jax_persistent_cache_min_entry_size_bytes", -1)


def _widths(job: Job) -> AbstractContextManager[Any]:
    """Turn x64 on only where a case needs it, as it also changes how constants are promoted."""
    wide = any(tensor.dtype.name in _WIDE for tensor in job.inputs) or any(
        {dtype.name for dtype in allowed} <= _WIDE for allowed in job.results
    )
    return jax.enable_x64(True) if wide else nullcontext()


def _arguments(job: Job) -> tuple[list[Tensor], dict[int, Tensor]]:
    return list(job.inputs), dict(job.upstream)


def _program(job: Job) -> Program:
    function, wanted, own = job.function, job.wanted, job.own

    def spare(inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        # A user's kernel may donate its inputs, which are needed again.
        return inputs if own else list(map(_copy, inputs))

    def program(inputs: Sequence[Tensor], upstream: dict[int, Tensor]) -> Results:
        if not wanted:
            return function(*spare(inputs)), None, None
        given = spare(inputs)

        def of_wanted(*chosen: Tensor) -> tuple[dict[int, Tensor], list[Tensor]]:
            arguments = dict(enumerate(given)) | dict(zip(wanted, chosen, strict=True))
            outputs = function(*arguments.values())
            return {i: out for i, out in enumerate(outputs) if _fits(out, upstream.get(i))}, outputs

        roots, pull_back, outputs = jax.vjp(of_wanted, *(given[i] for i in wanted), has_aux=True)
        if len(roots) < len(upstream):
            # The outputs are not what was expected, which is the finding.
            return outputs, None, None
        gradients = pull_back({i: _conjugate(upstream[i]).astype(roots[i].dtype) for i in roots})
        # A custom derivative brings its own forward pass, so the plain one is other code.
        plain = None if own else function(*spare(inputs))
        return outputs, list(map(_conjugate, gradients)), plain

    return program


def _conjugate(tensor: Tensor) -> Tensor:
    """JAX's complex gradients are the conjugates of the oracle's and PyTorch's."""
    # On a real array the call would do nothing, at the cost of a compilation.
    return tensor.conj() if jnp.iscomplexobj(tensor) else tensor


def _copy(tensor: Tensor) -> Tensor:
    traced = isinstance(tensor, jax.core.Tracer)
    return tensor if traced else jax.device_put(tensor, tensor.sharding, may_alias=False)


def _fits(output: Any, upstream: Tensor | None) -> bool:
    return (
        upstream is not None
        and isinstance(output, jax.Array)
        and jnp.issubdtype(output.dtype, jnp.inexact)
        and output.shape == upstream.shape
    )


def _done(results: Results, ran: set[str]) -> Done:
    outputs, gradients, plain = results
    same = plain is None or list(map(_bits, plain)) == list(map(_bits, outputs))
    return Done(outputs, gradients, ran, plain=None if same else plain)


def _bits(tensor: Tensor) -> tuple[Any, ...]:
    array = np.asarray(tensor)
    return array.dtype, array.shape, array.tobytes()


def _equations(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    for equation in jaxpr.eqns:
        yield equation
        for inner in jax.tree.leaves(equation.params):
            if isinstance(inner, Jaxpr | ClosedJaxpr):
                yield from _equations(inner.jaxpr if isinstance(inner, ClosedJaxpr) else inner)


def _destinations(equation: JaxprEqn) -> Iterator[Any]:
    for target in equation.params["devices"] if equation.primitive.name == "device_put" else ():
        if isinstance(target, jax.sharding.Sharding):
            yield from target.device_set
        elif isinstance(target, jax.Device):
            yield target


def _instructions(program: str) -> set[str]:
    """What optimised HLO holds: its kinds of instruction, and the libraries that it hands to."""
    kinds = set(re.findall(r"[\]})] ([a-z][a-z\d-]*)\(", program)) - {"parameter", "constant"}
    calls = re.findall(r'custom_call_target="([^"]+)"', program)
    return {f"xla:{name}" for name in (*kinds, *calls)}


def _first_sentence(error: Exception) -> str:
    return re.split(r"\n|\. ", str(error).strip())[0] or type(error).__name__
