"""The compiled mode: `torch.compile`, through Dynamo, AOTAutograd and Inductor."""

import functools
import os
import re
import shutil
import types
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch._dynamo.exc import FailOnRecompileLimitHit
from torch._functorch import config as functorch_config
from torch._inductor.codegen.common import get_scheduling_for_device, init_backend_registration
from torch._inductor.exc import InductorError, InvalidCxxCompiler, TritonMissing
from torch._inductor.graph import GraphLowering
from torch._inductor.runtime.cache_dir_utils import cache_dir, default_cache_dir
from torch._inductor.utils import fresh_cache

from opvet.backends import cache
from opvet.backends.modes import Built, Done, Job, Mode, NotRun
from opvet.backends.torch.calls import eagerly, gradients, leaves, packages, spare, untraceable
from opvet.backends.torch.cpp import in_one_library, until_a_kernel_is_needed

# Inductor fuses only loops that share data, unless one of these is on.
_APART = {"aggressive_fusion": False, "combo_kernels": False}
_GENERATED, _HANDED_OFF = "generated: ", "eager: "
_KERNEL = re.compile(r"^\w+ = async_compile\.(\w+?)(?:_pybinding)?\(", re.M)
_HAND_OFF = re.compile(
    r"^ +(?:\w+ = )?(?:extern_kernels\.(\w+)|(?:torch\.ops\.|(?=aten\.))(\w+\.\w+)[\w.]*)\(", re.M
)


class Compiled(Mode):
    edges = 8
    needs_most_cases = True

    def __init__(self, device: str) -> None:
        super().__init__(device)
        _keep_compilations()
        self._ahead: dict[Hashable, _Batch] = {}
        # Triton links NVIDIA's libdevice in the form that flushes.
        if device.startswith("cuda") and not torch.version.hip:
            self.arithmetic = ("flush-subnormals",)

    def build(self, job: Job) -> Built:
        init_backend_registration()
        if get_scheduling_for_device(kind := torch.device(self.device).type) is None:
            raise NotRun(f"Inductor has no code generator for {kind}")
        try:
            return self._build(job)
        except Exception as error:
            if cache_dir() not in str(error):
                raise
        # The error names a file in Inductor's cache, which may have been damaged.
        with fresh_cache():
            return self._build(job)

    def _build(self, job: Job) -> Built:
        batch = _Batch([job], {})
        try:
            batch.compile()
        except Exception as error:
            # An error that needs no compiler is the kernel's own.
            eagerly(job)
            cause = getattr(error, "inner_exception", error)
            if isinstance(cause, InvalidCxxCompiler | TritonMissing):
                raise NotRun(f"Inductor has no compiler: {str(cause).splitlines()[0]}") from error
            if isinstance(error, InductorError) or (job.own and cause is not error):
                # Its first line would only name the compiler.
                raise RuntimeError(f"torch.compile failed: {cause!r}") from error
            if batch.sources or isinstance(error, NotRun):
                raise
            raise untraceable("Dynamo", cause) from error
        return functools.partial(batch.run, 0)

    def build_together(self, jobs: Sequence[Job]) -> Mapping[Hashable, Built]:
        if not (batch := self._batch(jobs)):
            return {}
        with in_one_library():
            batch.compile()
        return {job.signature: functools.partial(batch.run, i) for i, job in enumerate(batch.jobs)}

    def trace_ahead(self, jobs: Sequence[Job]) -> None:
        if batch := self._batch(jobs):
            with in_one_library(), until_a_kernel_is_needed():
                batch.compile()
            self._ahead[tuple(job.signature for job in jobs)] = batch

    def _batch(self, jobs: Sequence[Job]) -> "_Batch | None":
        if traced := self._ahead.pop(tuple(job.signature for job in jobs), None):
            return traced
        jobs = list(filter(_runs_eagerly, jobs))
        return _Batch(jobs, _APART) if len(jobs) > 1 else None

    def remarks(self, ran: Collection[str]) -> list[str]:
        remarks = []
        if not any(each.startswith(_GENERATED) for each in ran):
            remarks.append("Inductor generated no kernel")
        if names := [
            each.removeprefix(_HANDED_OFF) for each in ran if each.startswith(_HANDED_OFF)
        ]:
            remarks.append(f"handed to eager kernels: {', '.join(sorted(names))}")
        return remarks


def _keep_compilations() -> None:
    """Move Inductor's cache to where its key also covers the processor, compiler and headers."""
    compiler = filter(None, [shutil.which(os.environ.get("CXX", "g++"))])
    if cache_dir() == default_cache_dir() and (
        folder := cache.folder("inductor", packages(), *compiler)
    ):
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder)


def _runs_eagerly(job: Job) -> bool:
    try:
        eagerly(job)
    except Exception:
        return False
    return True


class _Batch:
    """One graph for several signatures, each with its own inputs."""

    def __init__(self, jobs: Sequence[Job], options: dict[str, Any]) -> None:
        self.jobs = list(map(spare, jobs))
        self.sources: list[str] = []
        self._ran: set[str] = set()
        functions = [job.function for job in jobs]

        def forward(inputs: list[list[Tensor]]) -> tuple[bool, list[list[Tensor]]]:
            outputs = [function(*each) for function, each in zip(functions, inputs, strict=True)]
            return torch.compiler.is_dynamo_compiling(), outputs

        self._forward = torch.compile(
            _with_new_code(forward), fullgraph=True, dynamic=False, options=options or None
        )

    def compile(self) -> None:
        """Run both passes once, as the backward one is compiled when it is first needed."""
        number = next((i for i, job in enumerate(self.jobs) if job.wanted), 0)
        # AOTAutograd's cache knows a custom operator by name, and would miss a new derivative.
        unkept = {} if self.jobs[number].own else {"enable_autograd_cache": False}
        with (
            mock.patch.object(GraphLowering, "save_output_code", self.sources.append),
            functorch_config.patch(unkept),
        ):
            self.run(number, spare(self.jobs[number]))
        if not self.sources:
            raise NotRun("torch.compile gave Inductor no graph")
        for source in self.sources:
            self._ran.add("inductor graph")
            self._ran.update(_GENERATED + language for language in _KERNEL.findall(source))
            for extern, operator in _HAND_OFF.findall(source.rpartition("def call(")[2]):
                self._ran.add(_HANDED_OFF + (operator or f"aten.{extern}"))

    def run(self, number: int, job: Job) -> Done:
        """Run the whole graph, with the job's tensors in the place of its signature."""
        jobs = [job if i == number else other for i, other in enumerate(self.jobs)]
        inputs = [leaves(each.inputs, each.wanted) for each in jobs]
        try:
            compiled, outputs = self._forward(inputs)
        except FailOnRecompileLimitHit as error:
            raise NotRun("Dynamo reached its limit on compiling the kernel again") from error
        if not compiled:
            raise NotRun("torch.compile ran the kernel eagerly")
        results = gradients(outputs[number], job.upstream, inputs[number], job.wanted)
        return Done(outputs[number], results, self._ran)


def _with_new_code(function: Any) -> Callable[..., Any]:
    """Dynamo compiles one code object only a few times. Resetting it would lift that limit too,
    but would discard everything that the caller has compiled."""
    return types.FunctionType(
        function.__code__.replace(), dict(function.__globals__), closure=function.__closure__
    )
