"""Which step, pass, module and line a call belongs to.

Modules are found on Python's stack. Hooks would change what PyTorch runs and what Dynamo compiles.
"""

import functools
import os
import re
import sys
import sysconfig
import weakref
from collections import Counter
from types import FrameType
from typing import Any

import torch
from torch import nn

from opvet.checking.calls.ledger import Where
from opvet.recording import Pass

Place = tuple[str, str]
"""A module's path and a source line."""

_CALL = nn.Module._call_impl.__code__
_LIBRARIES = (*(os.path.dirname(p) + os.sep for p in (torch.__file__, os.path.dirname(__file__))),)
_NODES = 1 << 16
"""How many of autograd's latest nodes keep their places."""

_next_node = torch._C._autograd._get_sequence_nr
_graph_task = torch._C._current_graph_task_id


@functools.cache
def _shown(file: str) -> str:
    """How to name a source file, or nothing if it is PyTorch's, Triton's, Python's or ours."""
    standard = file.startswith(sysconfig.get_path("stdlib")) and "-packages" not in file
    if (
        standard
        or re.search(r"-packages/triton/|/torchinductor_", file)
        or file.startswith((*_LIBRARIES, "<frozen"))
    ):
        return ""
    return file.removeprefix(os.getcwd() + os.sep)


class Places:
    def __init__(self) -> None:
        self.step = 1
        self._steps: Counter[int] = Counter()
        self._optimising = False
        self._paths: dict[int, tuple[weakref.ref[nn.Module], str]] = {}
        self._known: dict[tuple[str, str, int], Place] = {}
        self._nodes: list[Place] = [("", "")] * _NODES
        self._latest_node = _next_node()

    def before_step(self, *_: Any) -> None:
        if not torch.compiler.is_compiling():
            self._optimising = True

    def after_step(self, optimizer: Any, *_: Any) -> None:
        if not torch.compiler.is_compiling():
            self._optimising = False
            self._steps[id(optimizer)] += 1
            self.step = max(self.step, self._steps[id(optimizer)] + 1)

    def pass_(self) -> Pass:
        if _graph_task() != -1:
            return "backward"
        # An optimiser may call a closure, which runs the model.
        return "optimizer" if self._optimising and not torch.is_grad_enabled() else "forward"

    def note_node(self) -> None:
        """If autograd has just made a node, keep its place for the backward pass."""
        if (number := _next_node()) != self._latest_node:
            self._latest_node, self._nodes[(number - 1) % _NODES] = number, self._here()

    def where(self, order: int) -> Where:
        module, source = self._here()
        if node := torch._C._current_autograd_node():
            if hasattr(node, "variable"):
                module = self._owner(node.variable)
            elif not module and node._sequence_nr() >= self._latest_node - _NODES:
                module, line = self._nodes[node._sequence_nr() % _NODES]
                source = line or source
        return Where(self.step, self.pass_(), module, source, order)

    def _owner(self, parameter: torch.Tensor) -> str:
        for reference, path in list(self._paths.values()):
            module = reference()
            if module is not None and any(p is parameter for p in module._parameters.values()):
                return path
        return ""

    def _here(self) -> Place:
        frame: FrameType | None = sys._getframe(2)
        path, file, line = "", "", 0
        while frame and not (path and file):
            code = frame.f_code
            if code is _CALL:
                path = path or self._path(frame)
            elif not file and (file := _shown(code.co_filename)):
                line = frame.f_lineno
            frame = frame.f_back
        if (key := (path, file, line)) not in self._known:
            self._known[key] = path, f"{file}:{line}" * bool(file)
        return self._known[key]

    def _path(self, frame: FrameType) -> str:
        """Modules are named from the outermost one that holds them, and that one by its class."""
        module = frame.f_locals["self"]
        if not ((known := self._paths.get(id(module))) and known[0]() is module):
            callers: list[nn.Module] = []
            outer: FrameType | None = frame
            while outer:
                callers += [outer.f_locals["self"]] if outer.f_code is _CALL else []
                outer = outer.f_back
            self._paths = {key: each for key, each in self._paths.items() if each[0]() is not None}
            for root in reversed(callers):
                for path, part in root.named_modules() if id(root) not in self._paths else ():
                    self._paths[id(part)] = weakref.ref(part), path or type(root).__name__
        return self._paths[id(module)][1]
