"""Between a call's real arguments and those that a recording holds."""

import math
import re
import zipfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from opvet import files
from opvet.backends.torch.dispatcher import operator_named
from opvet.checking.calls.operators import facts_of
from opvet.checking.calls.template import Template
from opvet.checking.declare.arguments import TensorAt
from opvet.dtypes import Array, as_dtype
from opvet.errors import UsageError
from opvet.oracle.frontends.aten.arguments import leaves
from opvet.recording import Argument, Call, Constant, Single, Tensor

_ENUMS: dict[Any, Any] = {
    torch.dtype: "dtype",
    torch.layout: "layout",
    torch.memory_format: "memory_format",
}


class CannotReplay(Exception):
    """Says why this PyTorch cannot make the recorded call."""


def arguments(named: Mapping[str, Any], tensors: Iterable[Tensor]) -> dict[str, Argument]:
    """`tensors` describes those among the arguments, in order."""
    pending = iter(tensors)

    def single(value: Any) -> Single:
        if isinstance(value, torch.Tensor):
            return next(pending)
        if type(value) in _ENUMS:
            return Constant(_ENUMS[type(value)], str(value).removeprefix("torch."))
        if isinstance(value, torch.device):
            return Constant("device", str(value))
        if isinstance(value, complex) or (isinstance(value, float) and not math.isfinite(value)):
            return Constant("complex" if isinstance(value, complex) else "float", str(value))
        if value is None or type(value) in (bool, int, float, str):
            return value  # type: ignore[no-any-return]
        # A list of lists of tensors is one object, so the later tensors must skip its own.
        for _ in leaves(value, torch.Tensor):
            next(pending)
        return Constant("object", type(value).__name__)

    return {
        name: list(map(single, value)) if isinstance(value, list | tuple) else single(value)
        for name, value in named.items()
    }


def _overload(call: Call) -> Any:
    # A recording must not be a way to read files.
    safe = call.operator.startswith("aten::") and call.operator != "aten::from_file"
    return operator_named(call.name) if safe else None


def computes(call: Call) -> bool:
    empty = call.results and all(0 in each.shape for each in call.results)
    known = _overload(call)
    return not empty and call.device != "meta" and (not known or facts_of(known).computes)


def template_of(call: Call, device: str, dtypes: Mapping[str, str]) -> Template:
    """The call on another device, with these dtypes in place of the recorded ones."""
    if not (func := _overload(call)):
        raise CannotReplay("it is not one of this PyTorch's own operators")
    names = [each.name for each in func._schema.arguments]
    if set(names) != call.arguments.keys():
        raise CannotReplay("its arguments are not those that this PyTorch gives it")
    labels: list[str] = []
    on_host: set[int] = set()

    def single(label: str, value: Single) -> Any:
        if isinstance(value, Tensor):
            # A number may come as a 0-d tensor on the CPU.
            on_host.update([len(labels)] * (value.device != call.device and device != "cpu"))
            labels.append(label)
            return TensorAt(len(labels) - 1)
        if not isinstance(value, Constant):
            return value
        if value.kind == "device":
            return torch.device("cpu" if value.text == "cpu" != call.device else device)
        return _constant(value, dtypes)

    given = {
        name: [single(f"{name}[{i}]", each) for i, each in enumerate(value)]
        if isinstance(value := call.arguments[name], list)
        else single(name, value)
        for name in names
    }
    if not labels and "device" in given:
        dtype = dtypes.get(call.dtype, call.dtype)
        given |= {"device": torch.device(device), "dtype": getattr(torch, as_dtype(dtype).name)}
    return Template(func, given, labels, device, frozenset(on_host))


def _constant(value: Constant, dtypes: Mapping[str, str]) -> Any:
    if value.kind in ("float", "complex"):
        try:
            return (float if value.kind == "float" else complex)(value.text)
        except ValueError:
            raise CannotReplay(f"{value.text!r} is not a number") from None
    text = dtypes.get(value.text, value.text)
    found = vars(torch).get(text) if re.fullmatch(r"\w+", text) else None
    if _ENUMS.get(type(found)) != value.kind:
        raise CannotReplay(f"one of its arguments is a {value.text}")
    return found


def write_values(path: Path, call: Call, inputs: Sequence[Array]) -> None:
    pairs = enumerate(zip(call.tensors(), inputs, strict=True))
    arrays: Any = {str(i): as_dtype(tensor.dtype).encode(np.array(v)) for i, (tensor, v) in pairs}
    with files.writing(path) as stream:
        np.savez(stream, **arrays)


def read_values(path: Path, call: Call) -> list[Array]:
    """Each array is checked against the call before it is read, so a bad file takes no memory."""
    inputs = []
    try:
        with files.cannot("read", path), zipfile.ZipFile(path) as archive:
            for number, tensor in enumerate(call.tensors()):
                dtype, member = as_dtype(tensor.dtype), archive.getinfo(f"{number}.npy")
                kind = dtype.encode(np.zeros(1, dtype.holder)).dtype
                with archive.open(member) as stream:
                    np.lib.format.read_magic(stream)
                    shape, columns_first, found = np.lib.format.read_array_header_1_0(stream)
                    if (shape, found) != (tensor.shape, kind):
                        raise ValueError(f"tensor {number} is not {tensor.dtype}{[*tensor.shape]}")
                    raw = np.frombuffer(stream.read(math.prod(shape) * kind.itemsize), kind)
                raw = raw.reshape(shape, order="F" if columns_first else "C")
                inputs.append(np.array(dtype.decode(raw), order="C"))
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, EOFError, RuntimeError) as error:
        raise UsageError(
            f"{path}: not the values of {call.name}: {error}", "record again"
        ) from error
    return inputs
