"""Paddle's static graph: as it is traced, decomposed, and compiled by CINN."""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any
from unittest import mock

import paddle
from paddle.autograd import ir_backward
from paddle.base import core, framework

from opvet.backends.errors import NoGradient
from opvet.backends.modes import Built, Done, Job, Mode, NotRun, Tensor
from opvet.backends.paddle import evidence, tensors
from opvet.backends.paddle.evidence import Kernel
from opvet.dtypes import as_dtype

GRADIENT, WHOLE = "composite gradient", "whole operator"
# The composite gradient of put_along_axis has six operators for each index.
_MOST_OPERATORS = 3000


class WrongInference(Exception):
    """The graph's builder worked out another shape or dtype than the result has."""


class Untraceable(NotRun):
    """A user's function runs eagerly, and not in a graph."""


@contextmanager
def primitives(forward: bool, backward: bool) -> Iterator[None]:
    """Set Paddle's process-wide switches for decomposition, and put them back."""
    before = core._is_fwd_prim_enabled(), core._is_bwd_prim_enabled()
    core._set_prim_forward_enabled(forward)
    core._set_prim_backward_enabled(backward)
    try:
        yield
    finally:
        core._set_prim_forward_enabled(before[0])
        core._set_prim_backward_enabled(before[1])


class Trace:
    """A job's function as a PIR program, which the steps below change in place."""

    def __init__(self, job: Job) -> None:
        self.job, self.program = job, paddle.static.Program()
        self.gradients: list[Any] = []
        with self._editing():
            self.inputs = [self._data(f"x{i}", tensor) for i, tensor in enumerate(job.inputs)]
            for position in job.wanted:
                self.inputs[position].stop_gradient = False
            self.outputs = job.function(*self.inputs)
        if not all(isinstance(output, paddle.pir.Value) for output in self.outputs):
            raise Untraceable("the kernel computes a result outside the graph")

    @contextmanager
    def _editing(self, forward: bool = False, backward: bool = False) -> Iterator[None]:
        with (
            framework._dygraph_guard(None),
            paddle.static.program_guard(self.program, paddle.static.Program()),
            primitives(forward, backward),
        ):
            yield

    def _data(self, name: str, like: Tensor) -> Any:
        return paddle.static.data(name, like.shape, like.dtype)

    def _operators(self) -> Iterator[tuple[str, Any]]:
        for op in self.program.global_block().ops:
            dialect, _, name = op.name().partition(".")
            if dialect != "builtin":
                yield name, op

    def names(self) -> set[str]:
        return {name for name, _ in self._operators()}

    def tracked(self) -> set[str]:
        """The operators that a gradient passes through, unlike those that work out a shape."""
        return {
            name
            for name, op in self._operators()
            if any(value.initialized() and not value.stop_gradient for value in op.results())
        }

    def kernels(self) -> list[Kernel]:
        return [
            Kernel(name, evidence.dtype_name(value))
            for name, op in self._operators()
            for value in op.operands_source()
            if value.initialized() and value.is_dense_tensor_type()
        ]

    def decompose(self) -> None:
        with self._editing(forward=True):
            self.outputs = paddle.decomposition.decompose(self.program, self.outputs)

    def differentiate(self, composite: bool) -> None:
        job = self.job
        if not job.wanted:
            return
        for position, given in job.upstream.items():
            _demand_fit(self.outputs[position], given)
        roots = {i: self.outputs[i] for i in job.upstream if not self.outputs[i].stop_gradient}
        if not roots:
            raise NoGradient
        with self._editing(backward=composite):
            # Sizes that the graph leaves open stay open: masked_select's rule relies on that.
            upstream = [self._data(f"g{i}", root) for i, root in roots.items()]
            leaves = [self.inputs[position] for position in job.wanted]
            found = ir_backward.grad(list(roots.values()), leaves, upstream, allow_unused=True)
        self.gradients = found or [None] * len(leaves)


def _demand_fit(value: Any, upstream: Tensor) -> None:
    """Paddle may crash on an upstream gradient that does not fit its value."""
    inferred, right = ((evidence.dtype_name(v), list(v.shape)) for v in (value, upstream))
    sizes = zip(value.shape, upstream.shape, strict=False)
    fits = value.ndim == upstream.ndim and all(size in (-1, other) for size, other in sizes)
    if not fits or inferred[0] != right[0]:
        raise WrongInference(f"the graph takes a result of {right} for one of {inferred}")


class Graph(Mode):
    """The function traced into static PIR, and run by the executor."""

    def build(self, job: Job) -> Built:
        try:
            # Paddle formats the whole Python stack for each operator, a fifth of a cell's time.
            with mock.patch.object(sys, "tracebacklimit", 1, create=True):
                return self._build(job)
        except Exception as error:
            if (job.own or self.device != "cpu") and (
                reason := evidence.missing_kernel(error, self.device)
            ):
                raise reason from error
            raise

    def _build(self, job: Job) -> Built:
        trace = _traced(job)
        if job.own:
            evidence.demand_dtype(trace.kernels(), job.inputs)
        if any("float8" in evidence.dtype_name(output) for output in trace.outputs):
            raise NotRun("Paddle's executor cannot fetch a float8 result")
        ran = self._transform(trace)
        if (count := trace.program.num_ops()) > _MOST_OPERATORS:
            raise NotRun(f"the graph is unrolled into {count} operators, which would take minutes")
        execute, first = _Execution(trace, self.device), []
        with self._lowering():
            kernels = evidence.lowered(lambda: first.append(execute(job)))
        evidence.demand_device(kernels, self.device)
        self._vet(job, kernels)
        ran += [str(kernel) for kernel in kernels if kernel.name not in evidence.BOOKKEEPING]
        # The job that it is built for comes first, and a second run would lower the program again.
        return lambda job: Done(*(first.pop() if first else execute(job)), ran)

    def _transform(self, trace: Trace) -> list[str]:
        """Add the backward pass and rewrite the program. Give the evidence of that."""
        trace.differentiate(composite=False)
        return []

    def _lowering(self) -> AbstractContextManager[None]:
        return evidence.flags(use_cinn=False) if paddle.is_compiled_with_cinn() else nullcontext()

    def _vet(self, job: Job, kernels: Sequence[Kernel]) -> None:
        """Raise NotRun unless these are the kernels that the mode is about."""
        if job.own:
            evidence.demand_dtype(kernels, job.inputs)


class Decomposed(Graph):
    """Paddle has two sets of rules, and they give different graphs."""

    variants = (GRADIENT, WHOLE)
    backward_only = (GRADIENT,)

    def _transform(self, trace: Trace) -> list[str]:
        variant, forward = trace.job.variant, trace.names()
        if variant == GRADIENT and not trace.job.wanted:
            # Asked for only to learn which pass raised.
            return []
        if variant == WHOLE:
            before = evidence.essential(forward)
            trace.decompose()
            gone = before - trace.names()
        else:
            forward = evidence.essential(trace.tracked()) or forward
            plain = Trace(trace.job)
            plain.differentiate(composite=False)
            before = {f"{name}_grad" for name in evidence.essential(forward)} & plain.names()
        if variant == GRADIENT or gone:
            trace.differentiate(composite=True)
            gone = before - trace.names()
        if not gone:
            names = ", ".join(sorted(evidence.essential(forward))) or "an empty graph"
            raise NotRun(f"Paddle has no rule for the {variant} of {names}")
        return [f"{variant}: {'decomposed' if n in gone else 'kept'} {n}" for n in sorted(before)]

    def _vet(self, job: Job, kernels: Sequence[Kernel]) -> None:
        """A rule may widen a half type: that is the arithmetic which is being judged."""


class Compiled(Graph):
    """Decomposed and then compiled by CINN, as `paddle.jit.to_static` does it."""

    edges = 4

    def _transform(self, trace: Trace) -> list[str]:
        trace.decompose()
        trace.differentiate(composite=True)
        return []

    def _lowering(self) -> AbstractContextManager[None]:
        return evidence.flags(use_cinn=True) if paddle.is_compiled_with_cinn() else nullcontext()

    def _vet(self, job: Job, kernels: Sequence[Kernel]) -> None:
        if not any(kernel.backend == "CINN" for kernel in kernels):
            raise NotRun("CINN generated no kernel, and left the work to the eager ones")


def _traced(job: Job) -> Trace:
    try:
        return Trace(job)
    except NotRun:
        raise
    except Exception as error:
        if job.own:
            raise
        # A kernel that raises eagerly too has a fault, which tracing must not excuse.
        job.function(*job.inputs)
        cause = str(error).strip().partition("\n")[0].partition(" (at /")[0]
        reason = f"the kernel cannot be traced: {type(error).__name__}: {cause}"
        raise Untraceable(reason) from error


class _Execution:
    def __init__(self, trace: Trace, device: str) -> None:
        self._trace, self._device, self._place = trace, device, tensors.place_of(device)
        self._executor, self._scope = paddle.static.Executor(self._place), core.Scope()
        self._fetched = [*trace.outputs, *(each for each in trace.gradients if each is not None)]

    def __call__(self, job: Job) -> tuple[list[Tensor], list[Tensor | None] | None]:
        given = {f"x{i}": tensor for i, tensor in enumerate(job.inputs)}
        given |= {f"g{i}": tensor for i, tensor in job.upstream.items()}
        # What is fed does not keep its tensor alive.
        copies = {name: self._dense(tensor) for name, tensor in given.items()}
        feed = {name: copy.get_tensor() for name, copy in copies.items()}
        # Otherwise every executor starts a pool of threads.
        with framework._dygraph_guard(None), evidence.flags(enable_pir_in_executor_trace_run=True):
            try:
                fetched = self._executor.run(
                    self._trace.program, feed, self._fetched, scope=self._scope, return_numpy=False
                )
            except Exception as error:
                # The cause comes after the Python stack that added the operator.
                if cause := re.search(r"(?s)^In user code:.*?\n\n {4}(\w+Error: .*)", str(error)):
                    error.args = (cause[1],)
                raise
        # Fetching copies to the CPU. Where the work was done is read from the kernels.
        results = iter([core.eager.Tensor(each, self._place) for each in fetched])
        outputs = [next(results) for _ in self._trace.outputs]
        gradients = [None if each is None else next(results) for each in self._trace.gradients]
        return outputs, gradients if job.wanted else None

    def _dense(self, tensor: Tensor) -> Tensor:
        """A program has no strides, and may write to what it is fed."""
        return tensors.upload(tensors.download(tensor), as_dtype(tensor.dtype), self._device)
