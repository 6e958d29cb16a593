"""The convolutions of a PyTorch module, found by following shapes with no arithmetic.

They are the passes of one training step, with no gradient for a frozen weight or for the network's
input. Autocast is not followed, so its precision must be given.
"""

import contextlib
import importlib
import re
import runpy
import sys
from pathlib import Path
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from opvet.convolution import Axes
from opvet.errors import UsageError, suggest
from opvet.recording import Tensor
from opvet.tuning import calls
from opvet.tuning.problem import Problem

_INPUT = re.compile(r"(\d+(?:x\d+)*)(?::(\w+))?")


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.problems: list[Problem] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func.overloadpacket in (torch.ops.aten.convolution, torch.ops.aten._convolution):
            self.problems += _problems(*args[:9])
        return result


def trace(source: str, name: str, inputs: str, folder: Path) -> list[Problem]:
    """List the passes that one training step of `name` would make.

    `source` is a file or an importable module, and `inputs` is like "8x3x224x224,8:int64".
    """
    place = f"{source}:{name}"
    shapes = [_input(place, text) for text in inputs.split(",")]
    path = folder / source
    search = str((path.parent if source.endswith(".py") else folder).absolute())
    sys.path.insert(0, search)
    try:
        # Standard output is for the results.
        with contextlib.redirect_stdout(sys.stderr):
            if source.endswith(".py"):
                names = runpy.run_path(str(path))
            else:
                names = vars(importlib.import_module(source))
            if name not in names:
                raise UsageError(f'{source}: defines no "{name}"; {suggest(name, names)}')
            module = names[name] if isinstance(names[name], torch.nn.Module) else names[name]()
            if not isinstance(module, torch.nn.Module):
                raise UsageError(f"{place}: gives a {type(module).__name__}, not a torch.nn.Module")
            return _follow(module, shapes)
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        raise UsageError(f"{place}: cannot trace: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(search)


def _input(place: str, text: str) -> tuple[Axes, torch.dtype | None]:
    match = _INPUT.fullmatch(text)
    dtype = getattr(torch, match[2], None) if match and match[2] else None
    if not match or (match[2] and not isinstance(dtype, torch.dtype)):
        raise UsageError(f'{place}: bad input "{text}"', "write 8x3x224x224, or 8x77:int64")
    return tuple(map(int, match[1].split("x"))), dtype


def _follow(
    module: torch.nn.Module, shapes: list[tuple[Axes, torch.dtype | None]]
) -> list[Problem]:
    like = next((p for p in module.parameters() if p.is_floating_point()), torch.empty(0))
    with FakeTensorMode(allow_non_fake_inputs=True), _Recorder() as recorder:
        module(*(torch.empty(s, dtype=t or like.dtype, device=like.device) for s, t in shapes))
    problems: list[Problem] = recorder.problems
    return problems


def _problems(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: object,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
) -> list[Problem]:
    learns = torch.is_grad_enabled()
    needed = "F" + "B" * (learns and x.requires_grad) + "W" * (learns and weight.requires_grad)
    window = stride, padding, dilation, transposed, output_padding, groups
    return calls.problems(needed, _described(x), _described(weight), *window)


def _described(tensor: torch.Tensor) -> Tensor:
    dtype = str(tensor.dtype).removeprefix("torch.")
    return Tensor(tuple(tensor.shape), tensor.stride(), dtype, str(tensor.device))
