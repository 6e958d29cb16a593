"""Telling that a kernel's result was worked out on the host, and only copied to the device."""

import sys
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

_SOURCES = {torch.ops.aten._to_copy.default: 0, torch.ops.aten.copy_.default: 1}


class _Transfers(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.downloads = False
        self.uploaded: list[Tensor] = []
        """The host's tensors that went to the device after reals had come from it."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if func in _SOURCES and (source := args[_SOURCES[func]]).is_cpu != result.is_cpu:
            self.downloads |= result.is_cpu and source.is_floating_point()
            self.uploaded += [source] * (self.downloads and source.is_cpu)
        return result


def returns_an_upload(call: Callable[[], list[Tensor]]) -> bool:
    """Values decide, since Triton may overwrite an uploaded tensor where no mode sees it."""
    # Under a mode, Dynamo may give up on a function for good.
    eagerly = "torch._dynamo" in sys.modules and torch.compiler.set_stance("force_eager")
    with eagerly or nullcontext(), _Transfers() as transfers:
        result = call()[0].detach()
    if not transfers.uploaded or result.is_cpu:
        return False
    # Equal values may be a buffer that the kernel had no need to write.
    if (values := result.cpu().flatten()).eq(values[0]).all():
        return False
    return any(
        torch.equal(each.detach().flatten().to(values.dtype), values) for each in transfers.uploaded
    )
