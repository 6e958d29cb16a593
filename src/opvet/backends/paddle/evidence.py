"""Which kernels Paddle ran, and whether they were the ones that a cell is about."""

import os
import re
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import paddle
from paddle.base import core

from opvet.backends.modes import NoKernel, NotRun, Tensor

BOOKKEEPING = frozenset(
    """data feed fetch shadow_feed shadow_feed_tensors shadow_output full
    fill_constant full_int_array assign_value assign_value_ shape shape64 memcpy memcpy_d2h
    memcpy_h2d onednn_to_paddle_layout""".split()  # noqa: SIM905
)
_WRAPPING = BOOKKEEPING | frozenset(
    """assign cast expand flatten full_like fill_any_like reshape squeeze transpose
    unsqueeze""".split()  # noqa: SIM905
)
_HALVES = ("float16", "bfloat16")
_NO_KERNEL = (
    # From the executor, two from the dispatcher, and one from the static graph's builder.
    re.compile(r"(?P<dtype>)op \[pd_op\.(?P<name>\w+)\] kernel output args \(0\)"),
    re.compile(r"key \(.*, (?P<dtype>\w+)\) of kernel `(?P<name>\w+)` is not registered"),
    re.compile(r"(?P<dtype>)The kernel `(?P<name>\w+)` is not registered"),
    re.compile(r"Check data type error for op: (?P<name>\w+),.*?\.dtype: (?P<dtype>\w+)"),
    # Two from the legacy executor.
    re.compile(r"(?P<dtype>)no kernels which are registered in the (?P<name>\w+) operator"),
    re.compile(r"Operator \((?P<name>\w+)\) does not have kernel for .*?\[(?P<dtype>[\w:]+)\]"),
    # From operators and kernels that look at the place themselves.
    re.compile(r"(?P<name>)(?P<dtype>b?float16) can only be used on [\w/ ]+ place"),
    re.compile(r"(?P<name>)(?:CPU does not support|on CPU with) (?P<dtype>(?i:bfloat16))"),
)
_LOWERED = re.compile(r'kernel_key:<backend:([^|]+)\|[^|]*\|dtype:([^>]+)>,kernel_name:"(\w+)"')


class Unregistered(NoKernel):
    dtype = ""
    """The dtype that has no kernel, if Paddle's error names it."""


class Kernel(NamedTuple):
    name: str
    dtype: str
    backend: str = ""

    def __str__(self) -> str:
        return f"{self.name}[{', '.join(filter(None, [self.backend, self.dtype]))}]"


def dtype_name(value: Any) -> str:
    return str(value.dtype).rpartition(".")[2].lower()


def essential(names: Collection[str]) -> set[str]:
    """Leave out the reshapes and casts around an operator, unless they are all that there is."""
    real = {name for name in names if name.removesuffix("_grad") not in _WRAPPING}
    return real or set(names) - BOOKKEEPING


def missing_kernel(error: BaseException, device: str) -> Unregistered | None:
    for pattern in _NO_KERNEL:
        if found := pattern.search(str(error)):
            kernel = f"{found['dtype'].lower()} {found['name']}".strip()
            reason = Unregistered(
                f"Paddle has no {kernel} kernel on {device}", found["name"] or None
            )
            reason.dtype = found["dtype"]
            return reason
    return None


def demand_dtype(kernels: Collection[Kernel], inputs: Sequence[Tensor]) -> None:
    """Some functions cast a half type away, and so run the float32 kernel under another name."""
    halves = [name for name in map(dtype_name, inputs) if name in _HALVES]
    work = [kernel for kernel in kernels if kernel.name not in _WRAPPING]
    dtypes = {kernel.dtype for kernel in work}
    if halves and "float32" in dtypes and dtypes.isdisjoint(halves):
        names = ", ".join(sorted({kernel.name for kernel in work}))
        raise NoKernel(f"Paddle casts {halves[0]} away and runs {names} in float32")


def demand_device(kernels: Collection[Kernel], device: str) -> None:
    """The executor moves an operator to the CPU whatever FLAGS_enable_api_kernel_fallback says."""
    on_host = {k.name for k in kernels if k.backend in ("CPU", "ONEDNN")} - BOOKKEEPING
    if on_host and device != "cpu":
        names = ", ".join(sorted(on_host))
        raise NoKernel(f"Paddle falls back from {device} to the CPU for {names}")


@contextmanager
def flags(**values: Any) -> Iterator[None]:
    named = {f"FLAGS_{name}": value for name, value in values.items()}
    before = paddle.get_flags(list(named))
    paddle.set_flags(named)
    try:
        yield
    finally:
        paddle.set_flags(before)


def dispatched(call: Callable[[], list[Tensor]]) -> tuple[list[Tensor], list[Kernel]]:
    """Make an eager call, with FLAGS_low_precision_op_list on, and list the kernels that it ran."""
    core.clear_low_precision_op_list()
    outputs = call()
    return outputs, [
        Kernel(name, dtype)
        for name, counts in core.get_low_precision_op_list().items()
        for dtype, count in zip((*_HALVES, "float32", "other"), counts.split(","), strict=True)
        if count != "0"
    ]


def lowered(first_run: Callable[[], object]) -> list[Kernel]:
    """Run a program for the first time, and list the kernels that the executor chose.

    Only its printed listing has them, and that is written from C++, beside its start-up log.
    """
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        with ExitStack() as stack:
            stack.enter_context(flags(print_ir=True))
            for number, stream in ((1, sys.stdout), (2, sys.stderr)):
                stream.flush()
                stack.callback(os.close, saved := os.dup(number))
                stack.callback(os.dup2, saved, number)
                os.dup2(log.fileno(), number)
            first_run()
        log.seek(0)
        listing = log.read().rpartition("IR after lowering")[2]
    kernels = [Kernel(name, dtype, backend) for backend, dtype, name in _LOWERED.findall(listing)]
    if not kernels:
        raise NotRun("Paddle's executor did not list its kernels, so what ran is not known")
    return kernels + [Kernel("jit_kernel", "", "CINN")] * ("cinn_runtime.jit_kernel" in listing)
