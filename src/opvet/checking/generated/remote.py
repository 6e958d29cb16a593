"""A solution's process as a backend, so that the usual executor guards it from outside."""

import fcntl
import functools
import io
import math
import os
import pickle
import select
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np

from opvet.backends.errors import Cause, NoGradient
from opvet.backends.modes import Tensor
from opvet.backends.torch.backend import Torch
from opvet.checking.generated.stream import Stream
from opvet.dtypes import Array, DType, as_dtype
from opvet.processes.pool import Launch, Pool, WarmStart, describe

_pool = functools.cache(Pool[None])
"""It keeps an interpreter that has imported PyTorch and nothing of a user's, to fork from."""
_SEARCH_PATH = os.pathsep.join(sys.path)
"""As it is before any problem adds its folder."""
_PIPE = 1 << 20
_MOST_REUSED = 1 << 25
"""glibc hands larger blocks back to the system, which clears them."""
_MOST_PRINTED = 1 << 14
_BELIEVED = (Cause.OUTSIDE_AUTOGRAD, Cause.OUT_OF_MEMORY)
"""Neither lets a case go unjudged in a cell that passes."""


class ProcessEnded(BaseException):
    """The solution's process is gone. No stage may take that for an error of one case."""


class SolutionError(Exception):
    def __init__(self, text: str, cause: Cause) -> None:
        super().__init__(text)
        self.cause = cause

    # An error that reads like the reference's is excused, and a solution writes its own text.
    __repr__ = object.__repr__


class SolutionProcess:
    """Owns a process that runs `host.Host`, and ends it with all that it has started.

    Its replies are JSON, since a pickle could run the solution's code in the judge.
    """

    def __init__(self, builds: str, device: str) -> None:
        """Extensions are compiled in the folder `builds`."""
        self._folder = tempfile.TemporaryDirectory(prefix="opvet-")
        self._log, self._ended = Path(self._folder.name, "log"), False
        self._pipes = [self._pipe(name) for name in ("replies", "orders")]
        self._stream = Stream(self._pipes[0], self._pipes[1], self._wait)
        self.dropped: list[int] = []
        """The tensors that the process may free."""
        python, package = (sys.executable, "-P"), str(__package__)
        interpret = {"TRITON_INTERPRET": "1"} if device == "cpu" else {}
        launch = Launch(
            [*python, "-m", package, self._folder.name],
            os.getcwd(),
            {"PYTHONPATH": _SEARCH_PATH, **interpret},
            str(self._log),
            warm=WarmStart(python, os.devnull, ("torch", f"{package}.host")),
            # Many solutions give their extensions the same name.
            own_env={"TORCH_EXTENSIONS_DIR": builds},
        )
        _pool().start(None, launch)

    def _pipe(self, name: str) -> int:
        os.mkfifo(path := Path(self._folder.name, name))
        fd = os.open(path, os.O_RDWR | os.O_NONBLOCK)
        with suppress(PermissionError):
            fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, _PIPE)
        return fd

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        _pool().stop_all()
        while not self._ended:
            self._ended = bool(_pool().wait(1))
        for fd in self._pipes:
            os.close(fd)
        with suppress(OSError), self._log.open("rb") as log:
            log.seek(max(self._log.stat().st_size - _MOST_PRINTED, 0))
            sys.stderr.write(log.read().decode(errors="replace"))
        self._folder.cleanup()

    def _wait(self, fd: int, writing: bool) -> None:
        poll = select.poll()
        poll.register(fd, select.POLLOUT if writing else select.POLLIN)
        for _, ended in () if poll.poll(20) else _pool().wait(0):
            self._ended = True
            raise ProcessEnded(describe(ended)[1] or "exit code 0")

    def order(self, name: str, *arguments: Any, data: Array | None = None) -> Any:
        """Call a method of the host."""
        dropped, self.dropped = self.dropped, []
        pickler = _Pickler(message := io.BytesIO())
        pickler.dump((name, arguments, None if data is None else data.nbytes, dropped))
        self._stream.send(message.getvalue())
        if data is not None:
            self._stream.write(np.ascontiguousarray(data).reshape(-1).view(np.uint8).data)
        try:
            reply = msgspec.json.decode(self._stream.receive())
            if "value" in reply:
                return self._rebuilt(reply["value"])
            text, cause = str(reply["error"]), Cause[reply["cause"]]
        except (ValueError, TypeError, LookupError, RecursionError) as error:
            raise ProcessEnded("it wrote into opvet's pipe") from error
        raise SolutionError(text, cause) if text or name != "backward" else NoGradient

    def read(self, size: int) -> Array:
        return self._stream.read(size)

    def _rebuilt(self, value: Any) -> Any:
        match value:
            case {"tensor": [int(number), list(shape), str(dtype), str(device)]}:
                return Remote(self, number, tuple(map(int, shape)), dtype, device)
            case {"dict": dict(items)}:
                return {key: self._rebuilt(each) for key, each in items.items()}
            case {"other": str(name)}:
                return type(name, (), {})()
            case list():
                return list(map(self._rebuilt, value))
        return value


def _method(name: str) -> Callable[..., Any]:
    return lambda self, *arguments: self.process.order("method", name, self, *arguments)


class Remote:
    """Stands for a tensor in a solution's process."""

    def __init__(
        self, process: SolutionProcess, number: int, shape: tuple[int, ...], dtype: str, device: str
    ) -> None:
        self.process, self.number = process, number
        self.shape, self.dtype, self.device = shape, dtype.removeprefix("torch."), device

    def __del__(self) -> None:
        self.process.dropped.append(self.number)

    __getitem__, __add__, __mul__, detach = map(
        _method, ("__getitem__", "__add__", "__mul__", "detach")
    )


class _Pickler(pickle.Pickler):
    def persistent_id(self, value: Any) -> int | None:
        return value.number if isinstance(value, Remote) else None


class RemoteTorch(Torch):
    """PyTorch, with its tensors in the process of one solution."""

    def __init__(self, process: SolutionProcess) -> None:
        self._order, self._read = process.order, process.read

    def owns(self, value: Any) -> bool:
        return isinstance(value, Remote)

    def upload(self, raw: Array, dtype: DType, device: str) -> Tensor:
        return self._order("upload", dtype.name, raw.shape, device, data=raw)

    def download(self, tensor: Tensor) -> Array:
        self._order("download", tensor)
        dtype = as_dtype(tensor.dtype)
        raw = self._read(math.prod(tensor.shape) * dtype.itemsize)
        return raw.view(dtype.encode(np.zeros(0, dtype.holder)).dtype).reshape(tensor.shape)

    def view(self, *arguments: Any) -> Tensor:
        return self._order("method", "as_strided", *arguments)

    def overwrite(self, buffer: Tensor, source: Tensor) -> None:
        self._order("backend", "overwrite", buffer, source)

    def dirty(self, size: int, device: str) -> None:
        if device != "cpu" or size <= _MOST_REUSED:
            self._order("backend", "dirty", size, device)

    def computes_on_host(self, call: Callable[[], list[Tensor]]) -> bool:
        """A solution may compute where it likes, as it may just call PyTorch."""
        return False

    def track(self, tensor: Tensor) -> Tensor:
        return self._order("backend", "track", tensor)

    def backward(
        self,
        outputs: Sequence[Tensor],
        upstream: Sequence[Tensor],
        inputs: Sequence[Tensor],
        keep: bool = False,
    ) -> Sequence[Tensor | None]:
        gradients: list[Tensor | None] = self._order("backward", outputs, upstream, inputs, keep)
        return gradients

    def device_of(self, tensor: Tensor) -> str:
        return str(tensor.device)

    def classify(self, error: BaseException, own: bool, backward: bool = False) -> Cause:
        if not isinstance(error, SolutionError):
            return super().classify(error, own, backward)
        return error.cause if error.cause in _BELIEVED else Cause.FAULT

    def healthy(self, device: str) -> bool:
        """A device that the solution breaks is broken only in its own process."""
        return True

    def lacks(self, dtype: DType, device: str) -> str | None:  # type: ignore[override]
        return None
