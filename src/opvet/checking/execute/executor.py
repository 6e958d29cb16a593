"""What all ways of calling a kernel share: the call, its guards and the meaning of its errors."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from opvet.backends.errors import Cause, NoGradient
from opvet.backends.modes import NoKernel, NotRun, Tensor
from opvet.checking.cases.case import UPSTREAM, Case, Problem
from opvet.checking.context import CellContext
from opvet.checking.declare.arguments import TensorAt, filled
from opvet.checking.execute.buffers import GuardedTensor, ResultSpec, read
from opvet.checking.execute.outcome import FellBack, KernelRun, Raised, Ran, Refused, Stopped, Write
from opvet.dtypes import DType
from opvet.oracle import second_order
from opvet.oracle.evaluation import results_and_written

T = TypeVar("T")


class Executor(ABC):
    """Puts one cell's cases to its kernel. Nothing else in the checker calls a kernel.

    Whatever the kernel does short of ending the process, `run` returns: an error, an exit or a
    fork becomes an outcome, and any change to an input's buffer becomes a `Write`.
    """

    def __init__(self, context: CellContext) -> None:
        self._context, self._target = context, context.target
        self._device, self._own = context.device, not context.target.is_user_kernel
        self.ran: set[str] = set()
        """What the framework was seen to run."""

    @abstractmethod
    def run(self, case: Case, results: Sequence[ResultSpec]) -> KernelRun: ...

    def prepare(self, cases: Iterable[tuple[Case, Sequence[ResultSpec]]]) -> None:
        """Look at the cases to come, if several can be compiled at once."""
        return

    def isolate(self, case: Case, results: Sequence[ResultSpec]) -> bool:
        """Have the case compiled alone, as neighbours may change its code. Tell if it was not."""
        return False

    def model(self, case: Case, results: Sequence[ResultSpec]) -> bytes | None:
        """The file that a standalone script loads, where the kernel is not Python."""
        return None

    def _function(self, case: Case, problem: Problem) -> Callable[..., list[Tensor]]:
        """The kernel as a function of tensors, which lists its results and then what it may write.

        The call is arranged beforehand, so that a tracer of Python meets little but the kernel.
        """
        spec, kernel, backend = problem.spec, self._target.kernel, self._target.backend
        assert kernel
        attributes = {
            name: backend.dtype_object(value) if isinstance(value, DType) else value
            for name, value in {**spec.attributes, **case.config}.items()
        }
        places = list(map(TensorAt, range(len(spec.tensors))))
        positional, keywords = self._target.arguments(places, attributes)
        written, in_order = problem.written, self._target.key_orders.applied

        def function(*tensors: Tensor) -> list[Tensor]:
            returned = in_order(kernel(*filled(positional, tensors), **keywords))
            return results_and_written(returned, [tensors[position] for position in written])

        def upstream(position: int, result: Tensor) -> Tensor:
            dtype = backend.dtype_of(result)
            weights = dtype.encode(dtype.round(second_order.weights(position, tuple(result.shape))))
            return backend.upload(weights, dtype, self._device) * second_order.slope(result)

        if problem.order == 2:
            return lambda *tensors: backend.gradients(
                function, tensors, problem.differentiable, upstream
            )
        return function

    def _stopped(self, case: Case, error: Exception, backward: bool) -> Stopped:
        if isinstance(error, NoKernel):
            return FellBack(str(error), True, error.kernel)
        if isinstance(error, NotRun):
            return FellBack(str(error))
        backend = self._target.backend
        # Few frameworks have the float8 types on every device, so any kernel may refuse those.
        optional = bool(case.problem.float8_casts) and not backward
        named = (each for each in case.problem.spec.attributes.values() if isinstance(each, DType))
        for dtype in () if optional else (*case.problem.dtypes, *named):
            if reason := backend.lacks(dtype, self._device):
                return FellBack(reason, lacks_kernel=True)
        cause = backend.classify(error, self._own or optional, backward)
        may_refuse = backward or optional or not self._target.promises(self._context.dtype)
        if cause is Cause.REFUSAL and may_refuse:
            if str(error) or isinstance(error, NoGradient):
                # Refusals are kept, and a traceback would keep all of the case's tensors with it.
                error.__traceback__ = error.__context__ = None
            return Refused(error, backend.missing_kernel(error))
        return Raised(error, cause)

    def _read(self, case: Case, tensors: Mapping[int, Tensor | None]) -> Ran:
        backend = self._target.backend
        return Ran(
            {i: t if t is None else read(backend, t, case.sliced) for i, t in tensors.items()}
        )


def contained(step: Callable[[], T]) -> T:
    """Run a step that calls a kernel, which may exit or fork."""
    process = os.getpid()
    try:
        return step()
    except SystemExit as error:
        if os.getpid() != process:
            os._exit(error.code if isinstance(error.code, int) else int(error.code is not None))
        raise RuntimeError(f"the kernel called sys.exit({error.code!r})") from error
    finally:
        # A child that the kernel forked must not go on to run the other cases too.
        if os.getpid() != process:
            os._exit(0)


def wanted_gradients(case: Case, results: Sequence[ResultSpec]) -> tuple[int, ...]:
    return case.wanted if any(result.upstream is not None for result in results) else ()


def are_as_specified(ran: Ran, results: Sequence[ResultSpec]) -> bool:
    """Whether the results have the number, types and shapes that a backward pass needs."""
    return len(ran.tensors) == len(results) and all(
        got and got.dtype in want.dtypes and got.shape == want.shape
        for got, want in zip(ran.tensors.values(), results, strict=True)
    )


def writes_to(
    case: Case, buffers: Iterable[tuple[int, GuardedTensor]], backward: bool
) -> list[Write]:
    writes, tensors = [], case.problem.spec.tensors
    for position, buffer in buffers:
        inside, outside = buffer.changes()
        # Only the backward pass sees the upstream gradient.
        late = backward or position == UPSTREAM
        if inside and (position == UPSTREAM or not tensors[position].may_change):
            writes.append(Write(late, position, False))
        if outside:
            writes.append(Write(late, position, True))
    return writes
