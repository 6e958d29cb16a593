"""What PyTorch's modes share: a job's two passes, and telling why one could not be built."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.metadata import entry_points

import torch
from torch import Tensor

from opvet.backends.errors import NoGradient
from opvet.backends.modes import Done, Job, NotRun


@functools.cache
def packages() -> tuple[str, ...]:
    """Those that decide what PyTorch traces: itself, and whatever is imported unasked."""
    plug_ins = {each.module.partition(".")[0] for each in entry_points(group="torch.backends")}
    return ("torch", "sitecustomize", "usercustomize", *sorted(plug_ins))


def leaves(inputs: Sequence[Tensor], wanted: Sequence[int]) -> list[Tensor]:
    return [each.detach().requires_grad_(i in wanted) for i, each in enumerate(inputs)]


def gradients(
    outputs: Sequence[Tensor],
    upstream: Mapping[int, Tensor],
    inputs: Sequence[Tensor],
    wanted: Sequence[int],
) -> list[Tensor | None] | None:
    if not wanted:
        return None
    roots = {i: outputs[i] for i in upstream if outputs[i].requires_grad}
    if not roots:
        raise NoGradient
    given = [upstream[i].to(root.dtype) for i, root in roots.items()]
    sources = [inputs[i] for i in wanted]
    return list(torch.autograd.grad(list(roots.values()), sources, given, allow_unused=True))


def spare(job: Job) -> Job:
    """The same job in other memory, for a trial run of a kernel that may write to its inputs."""

    def copy(tensor: Tensor) -> Tensor:
        buffer = (tensor if tensor._base is None else tensor._base).clone()
        return buffer.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    upstream = {position: copy(tensor) for position, tensor in job.upstream.items()}
    return replace(job, inputs=list(map(copy, job.inputs)), upstream=upstream)


def eagerly(job: Job) -> Done:
    job = spare(job)
    inputs = leaves(job.inputs, job.wanted)
    outputs = job.function(*inputs)
    return Done(outputs, gradients(outputs, job.upstream, inputs, job.wanted))


def untraceable(tracer: str, error: BaseException) -> NotRun:
    cause = next(iter(str(error).strip().splitlines()), type(error).__name__).split(". ")[0]
    return NotRun(f"{tracer} cannot trace the kernel: {cause[:200]}")
