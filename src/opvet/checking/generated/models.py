"""What the judge does to `Model` and the solution's process to `ModelNew`, in the same way."""

import ast
import random
import sys
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

WEIGHTS_SEED = 42
"""KernelBench's, which some solutions set again themselves."""
UNIFORM = (torch.rand, torch.rand_like)
NORMAL = (torch.randn, torch.randn_like)


def new_module(name: str) -> ModuleType:
    sys.modules[name] = module = ModuleType(name)
    return module


def run_file(path: Path, module: ModuleType, constants: Mapping[str, Any]) -> None:
    """Wherever the file's top level assigns one of the constants, that gets the given value."""
    module.__file__ = str(path := path.absolute())
    # Last, so that a file beside it cannot stand in for a library.
    sys.path += [str(path.parent)] * (str(path.parent) not in sys.path)
    tree = ast.parse(path.read_bytes(), path)
    statements, tree.body = tree.body, []
    for statement in statements:
        tree.body.append(statement)
        for name in assigned_by(statement) & constants.keys():
            tree.body += ast.parse(f"{name} = {constants[name]!r}").body
    exec(compile(tree, path, "exec"), vars(module))


def assigned_by(statement: ast.stmt) -> set[str]:
    nodes = ast.walk(statement) if isinstance(statement, ast.Assign | ast.AnnAssign) else ()
    return {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}


def seeded(seed: int, function: Callable[..., Any], *arguments: Any) -> Any:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
    with torch.no_grad():
        return function(*arguments)


def weights_of(model: nn.Module) -> dict[str, Tensor]:
    return dict(model.named_parameters()) | dict(model.named_buffers())


def checksum(tensor: Tensor) -> int:
    return zlib.crc32(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().data)


def restorer(model: nn.Module) -> Callable[[], None]:
    """Give a function that puts back the model's buffers and attributes as they are now."""

    def copied(held: Mapping[str, Any]) -> dict[str, Any]:
        return {name: v.clone() if isinstance(v, Tensor) else v for name, v in held.items()}

    places = [held for part in model.modules() for held in (vars(part), part._buffers)]
    saved = list(map(copied, places))

    def restore() -> None:
        for held, values in zip(places, saved, strict=True):
            held.update(copied(values))

    return restore


class SameDraws(TorchFunctionMode):
    """Makes `torch.rand` and `torch.randn` give the same values in each call, on any device."""

    def __init__(self) -> None:
        self._rng = np.random.default_rng(WEIGHTS_SEED)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func not in (*UNIFORM, *NORMAL):
            return func(*args, **kwargs)
        kwargs.pop("generator", None)
        like = (torch.zeros_like if "like" in func.__name__ else torch.zeros)(*args, **kwargs)
        draw = self._rng.random if func in UNIFORM else self._rng.standard_normal
        return torch.from_numpy(draw(like.shape, np.float32)).to(like.device, like.dtype)
