"""The process that loads one solution. It holds tensors for the judge, and never an answer."""

import ctypes
import faulthandler
import io
import json
import os
import pickle
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from opvet.backends.errors import NoGradient
from opvet.backends.torch import devices
from opvet.backends.torch.backend import BACKEND
from opvet.checking.declare.errors import describe_error_in
from opvet.checking.execute.executor import contained
from opvet.checking.generated import models
from opvet.checking.generated.recycling import RecycledMemory
from opvet.checking.generated.stream import Stream, is_vast
from opvet.dtypes import DTYPES

# The methods of this class cannot be replaced, as those of Tensor can.
_RAW: Any = torch._C.TensorBase
_PLAIN = (Tensor, nn.Parameter)
_NO_FUNCTION_MODES, _NO_DISPATCH_MODES = (
    torch._C.DisableTorchFunction,
    torch._C._DisableTorchDispatch,
)
_MOST_FROZEN = 1 << 26
"""The elements of a result that is copied as it is returned. A larger one is sent at once."""
_SECONDS_OF_CALLS = 1.0


class Host:
    """Each public method is an order that the judge may give."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._tensors: dict[int, Tensor] = {}
        self._frozen: dict[int, Tensor] = {}
        """The latest results as they were when they were returned."""
        self._count, self._memory = 0, RecycledMemory()
        self._payload: tuple[Tensor, memoryview] | None = None
        self._path = Path()

    def _serve(self) -> None:
        while True:
            order, arguments, size, dropped = self._receive()
            for number in dropped:
                self._tensors.pop(number, None)
                self._frozen.pop(number, None)
            if size is not None:
                arguments = (self._stream.read(size), *arguments)
            reply = self._obey(order, arguments)
            del arguments
            self._stream.send(json.dumps(reply).encode())
            if self._payload:
                self._stream.write(self._payload[1])
                self._payload = None

    def _receive(self) -> Any:
        message = self._stream.receive()
        tensors, frozen = self._tensors, self._frozen

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, number: int) -> Tensor:
                return frozen.get(number, tensors[number])

        return Unpickler(io.BytesIO(message)).load()

    def _obey(self, order: str, arguments: Sequence[Any]) -> dict[str, Any]:
        if order == "forward":
            self._frozen.clear()
        try:
            result = contained(lambda: getattr(self, order)(*arguments))
            return {"value": self._described(result, freeze=order == "forward")}
        except Exception as error:
            if order == "load":
                # A compiler's complaints are in the later lines.
                traceback.print_exception(error, limit=0)
            cause = BACKEND.classify(error, own=False, backward=order == "backward")
            text = "" if isinstance(error, NoGradient) else describe_error_in(self._path, error)
            return {"error": text, "cause": cause.name}

    def _described(self, value: Any, freeze: bool) -> Any:
        if type(value) in _PLAIN:
            self._count += 1
            self._tensors[self._count] = value
            with _NO_FUNCTION_MODES(), _NO_DISPATCH_MODES():
                if freeze and _RAW.numel(value) <= _MOST_FROZEN:
                    self._frozen[self._count] = _RAW.clone(value)
                facts = list(_RAW.size(value)), str(value.dtype), BACKEND.device_of(value)
            return {"tensor": [self._count, *facts]}
        if isinstance(value, list | tuple):
            return [self._described(each, freeze) for each in value]
        if isinstance(value, dict):
            return {"dict": {str(k): self._described(v, freeze) for k, v in value.items()}}
        if freeze and value is not None:
            # A subclass of Tensor too, since it could put off its work until it is looked at.
            return {"other": type(value).__name__}
        return value

    def load(
        self, problem: Path, solution: Path, constants: Mapping[str, Any], device: str, tf32: bool
    ) -> list[Any]:
        """Build the model, and describe its weights as it drew them."""
        self._path, self._device = solution, device
        self._on_device = devices.current(device)
        self._on_device.__enter__()
        # PyTorch's convolutions default to TF32, which is no choice of the solution's.
        torch.backends.cudnn.allow_tf32 = tf32
        # As in KernelBench, a solution may use the problem's names without importing them.
        module, seed = models.new_module("solution"), models.WEIGHTS_SEED
        models.seeded(seed, models.run_file, problem, module, constants)
        arguments = models.seeded(seed, module.get_init_inputs)
        # A solution that imports opvet, to patch it, gets a copy that nothing uses.
        for name in [name for name in sys.modules if name.partition(".")[0] == "opvet"]:
            del sys.modules[name]
        models.run_file(solution, module, constants)
        if not hasattr(module, "ModelNew"):
            raise NameError("it defines no ModelNew")
        with _Reads() as reads:
            self._model: nn.Module = models.seeded(seed, module.ModelNew, *arguments)
        if not isinstance(self._model, nn.Module):
            raise TypeError("ModelNew is no torch.nn.Module")
        return [
            [name, list(each.shape), models.checksum(each), id(each) in reads.read]
            for name, each in models.weights_of(self._model).items()
        ]

    def prepare(
        self,
        weights: Mapping[str, Tensor],
        dtype: str | None,
        passed: Sequence[str],
        training: bool,
        draws: bool,
        stateful: bool,
    ) -> None:
        """`passed` names the parameters that each call gives after its arguments."""
        model = self._model.to(self._device, getattr(torch, dtype) if dtype else None)
        for name, tensor in weights.items():
            models.weights_of(model)[name].data.copy_(tensor)
        if not training:
            model.eval()
        self._restore = models.restorer(model) if stateful else lambda: None
        self._draws, self._passed = draws, passed

    def release(self) -> None:
        self._tensors.clear()
        self._frozen.clear()
        self._memory = RecycledMemory()

    def train(self) -> None:
        self._restore()
        self._model.train()
        self._restore = models.restorer(self._model)

    def forward(self, arguments: Sequence[Any]) -> Any:
        tensors = [each for each in tree_leaves(arguments) if isinstance(each, Tensor)]
        count = len(arguments) - len(self._passed)
        given = dict(zip(self._passed, arguments[count:], strict=True))

        def call() -> Any:
            if not given:
                return self._model(*arguments)
            return functional_call(self._model, given, tuple(arguments[:count]))

        self._restore()
        with (
            torch.set_grad_enabled(any(each.requires_grad for each in tensors)),
            models.SameDraws() if self._draws else nullcontext(),
        ):
            result = BACKEND.watch(call, tensors, False, set())
        self._refuse_busy_threads()
        return result

    def _refuse_busy_threads(self) -> None:
        frames = sys._current_frames()
        # This thread's frame would refer to itself, and so keep the call's tensors.
        del frames[threading.get_ident()]
        for frame in frames.values():
            files = [each.f_code.co_filename for each, _ in traceback.walk_stack(frame)]
            if files[0] != threading.__file__ and str(self._path.absolute()) in files:
                raise RuntimeError("it returned while one of its threads was still at work")

    def repeat(self, arguments: Sequence[Any], most: int) -> None:
        """Call the model as a timing loop does."""
        end = time.process_time() + _SECONDS_OF_CALLS
        for _ in range(most):
            self.forward(arguments)
            if time.process_time() > end:
                return

    def upload(self, raw: Any, name: str, shape: Sequence[int], device: str) -> Tensor:
        dtype = BACKEND.dtype_object(DTYPES[name])
        flat = torch.from_numpy(raw).view(dtype) if raw.size else torch.empty(0, dtype=dtype)
        if device == "cpu" and raw.size and not is_vast(raw.size):
            flat = torch.from_numpy(self._memory.copy_of(raw)).view(dtype)
        return flat.view(shape).to(device)

    def download(self, tensor: Tensor) -> None:
        with _NO_FUNCTION_MODES(), _NO_DISPATCH_MODES():
            for step in (_RAW.detach, _RAW.cpu, _RAW.resolve_conj, _RAW.resolve_neg):
                tensor = step(tensor)
            tensor = _RAW.contiguous(tensor)
            size = _RAW.numel(tensor) * _RAW.element_size(tensor)
            if size:
                data = (ctypes.c_ubyte * size).from_address(_RAW.data_ptr(tensor))
                self._payload = tensor, memoryview(data).cast("B")

    def method(self, name: str, tensor: Tensor, *arguments: Any) -> Any:
        return getattr(_RAW, name)(tensor, *arguments)

    def backend(self, name: str, *arguments: Any) -> Any:
        return getattr(BACKEND, name)(*arguments)

    def backward(self, *arguments: Any) -> Any:
        return BACKEND.backward(*arguments)


class _Reads(TorchFunctionMode):
    """Notes the parameters that a constructor computes with, as when it folds two layers."""

    def __init__(self) -> None:
        self.read: dict[int, Tensor] = {}

    def __torch_function__(
        self, func: Callable[..., Any], _: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result, name = func(*args, **kwargs or {}), getattr(func, "__name__", "")
        given = [each for each in tree_leaves([args, kwargs]) if isinstance(each, nn.Parameter)]
        if name.endswith("_") and not name.endswith("__"):
            given = [each for each in given if each is not result]
        elif name in ("__get__", "size", "dim", "numel") and not isinstance(result, Tensor):
            given = []
        self.read |= {id(each): each for each in given}
        return result


def main() -> None:
    folder = sys.argv.pop(1)
    faulthandler.enable(all_threads=False)
    # The judge may end this process at any moment.
    sys.stdout = open(1, "w", buffering=1, closefd=False)  # noqa: SIM115
    orders, replies = (f"{folder}/{name}" for name in ("orders", "replies"))
    Host(Stream(os.open(orders, os.O_RDONLY), os.open(replies, os.O_WRONLY)))._serve()
