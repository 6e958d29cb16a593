"""Keeping a reference's steps on the CPU, wherever its own tensors are.

The accelerator's kernels may be the ones in question, and one invalid index there breaks it
for the whole process.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from opvet.oracle.frontends.aten.arguments import each


def on_cpu(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value if value.is_cpu else value.cpu()
    return torch.device("cpu") if isinstance(value, torch.device) else value


def converted(convert: Callable[[Any], Any], args: Any, kwargs: Any) -> tuple[Any, dict[str, Any]]:
    return each(convert, args), each(convert, kwargs)


def call(func: Any, args: Any, kwargs: Any, device: str) -> Any:
    """Call an operator on the CPU's tensors. Only one that the CPU lacks goes to the device."""
    try:
        # Under a dispatch mode, the steps inside a kernel would ignore lazy conjugation.
        with torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.Conjugate, False):
            return func(*args, **kwargs)
    except NotImplementedError as error:
        if device == "cpu" or "'CPU' backend" not in str(error):
            raise
    copies: list[tuple[Tensor, Tensor]] = []

    def there(value: Any) -> Any:
        if not isinstance(value, Tensor):
            return torch.device(device) if isinstance(value, torch.device) else value
        copies.append((value, value.to(device)))
        return copies[-1][1]

    moved, options = converted(there, args, kwargs)
    result = func(*moved, **options)
    for original, copy in copies if func._schema.is_mutable else ():
        original.detach().copy_(copy)
    return each(on_cpu, result)


class HostCopies:
    """A copy on the CPU of each storage that a reference holds on a device, such as a weight's."""

    def __init__(self) -> None:
        self._copies: dict[tuple[int, torch.dtype], tuple[Tensor, Tensor]] = {}

    def __call__(self, value: Any) -> Any:
        if not isinstance(value, Tensor) or value.is_cpu or value.layout is not torch.strided:
            return on_cpu(value)
        storage = value.untyped_storage()
        if (key := (storage._cdata, value.dtype)) not in self._copies:
            whole = value.detach().as_strided((storage.nbytes() // value.element_size(),), (1,), 0)
            # The original is kept so that its address is not used again.
            self._copies[key] = value, whole.cpu()
        return self._copies[key][1].as_strided(value.shape, value.stride(), value.storage_offset())
