"""PyTorch, on any device that it names."""

import pkgutil
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import _engine_run_backward

from opvet.backends.base import DirectBackend
from opvet.backends.errors import Cause, NoGradient
from opvet.backends.modes import Mode, NotRun
from opvet.backends.torch import devices
from opvet.dtypes import ALL_FLOAT8S, E8M0, Array, DType
from opvet.errors import UsageError


def _lazily(name: str) -> Callable[[str], Mode]:
    """Importing the tracers takes longer than many eager checks."""
    return lambda device: pkgutil.resolve_name(f"{__package__}.{name}")(device)


_PACKED = {torch.bfloat16: torch.int16, torch.float4_e2m1fn_x2: torch.uint8}
_PACKED |= {getattr(torch, each.name): torch.int8 for each in (*ALL_FLOAT8S, E8M0)}

# A user's kernel may call torch.compile, which runs plain Python instead after eight kinds of
# input, or after a compiler's error if those are suppressed.
_KEEP_COMPILING = {
    "recompile_limit": 2**30,
    "accumulated_recompile_limit": 2**30,
    "fail_on_recompile_limit_hit": True,
    "suppress_errors": False,
}

_NO_BACKWARD = re.compile(r"derivative for .* not implemented|no autograd formula")


class Torch(DirectBackend):
    name = "torch"
    modes = {
        "eager": None,
        "graph": _lazily("traced:Graph"),
        "decomposed": _lazily("traced:Decomposed"),
        "compiled": _lazily("compiled:Compiled"),
    }
    kernels = "opvet.backends.torch.kernels"
    version = str(torch.__version__)
    differentiates = seeds = True
    second_order_modes = ("eager",)
    modes_traced_ahead = ("compiled",)

    def device(self, name: str) -> str:
        try:
            probe = torch.empty(1, device=name)
            probe.cpu()
        except Exception as error:
            cause = str(error).strip().splitlines()[0].split(". ")[0]
            raise UsageError(f'torch cannot use the device "{name}": {cause}') from error
        return str(probe.device)

    def arithmetic(self, operator: str | None, device: str) -> tuple[str, ...]:
        return tuple(devices.arithmetic(operator, device))

    def evidence(self, device: str) -> dict[str, Any]:
        if device == "cpu":
            return {"processor": torch.backends.cpu.get_cpu_capability()}
        processor = {"processor": name} if (name := devices.name_of(device)) else {}
        return processor | ({"switches": devices.switches()} if devices.is_gpu(device) else {})

    def owns(self, value: Any) -> bool:
        return isinstance(value, Tensor)

    def upload(self, raw: Array, dtype: DType, device: str) -> Tensor:
        tensor = torch.from_numpy(raw)
        tensor = tensor.view(self.dtype_object(dtype)) if dtype.packed else tensor
        return tensor.clone() if device == "cpu" else tensor.to(device, copy=True)

    def download(self, tensor: Tensor) -> Array:
        if bits := _PACKED.get(tensor.dtype):
            tensor = tensor.detach().cpu().resolve_neg().view(bits)
        return tensor.numpy(force=True)

    def view(
        self, buffer: Tensor, shape: Sequence[int], strides: Sequence[int], offset: int
    ) -> Tensor:
        return buffer.as_strided(shape, strides, offset)

    def overwrite(self, buffer: Tensor, source: Tensor) -> None:
        buffer.detach().copy_(source)

    @property
    def threads(self) -> int:
        return torch.get_num_threads()

    def tile(self, block: Tensor, repeats: int) -> Tensor:
        return block.repeat(repeats, *[1] * (block.ndim - 1))

    def dtype_object(self, dtype: DType) -> Any:
        return getattr(torch, dtype.name)

    def strides_of(self, tensor: Tensor) -> tuple[int, ...] | None:
        return (
            None
            if tensor.layout is not torch.strided or tensor.is_contiguous()
            else tensor.stride()
        )

    def device_of(self, tensor: Tensor) -> str:
        return "cpu" if tensor.is_cpu else str(tensor.device)

    def classify(self, error: BaseException, own: bool, backward: bool = False) -> Cause:
        if isinstance(error, torch.linalg.LinAlgError):  # type: ignore[attr-defined]
            return Cause.ILL_CONDITIONED
        if backward and _NO_BACKWARD.search(str(error)):
            return Cause.REFUSAL
        unimplemented = isinstance(error, NotImplementedError) and "backward" in str(error)
        if not backward and (unimplemented or re.search("requires? grad", str(error))):
            return Cause.OUTSIDE_AUTOGRAD
        return super().classify(error, own, backward)

    def healthy(self, device: str) -> bool:
        return devices.works(device)

    @contextmanager
    def checking(self, device: str, seed: int) -> Iterator[None]:
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            devices.current(device),
            devices.seeded(device, seed),
        ):
            yield

    def watch(
        self, call: Callable[[], list[Tensor]], inputs: Sequence[Tensor], own: bool, ran: set[str]
    ) -> list[Tensor]:
        if own or not (dynamo := sys.modules.get("torch._dynamo")):
            return call()
        gave_up = dynamo.utils.counters["unimplemented"]
        if any("recompile limit" in reason for reason in gave_up):
            # A function that reached the limit earlier would stay plain Python.
            dynamo.reset()
            gave_up.clear()
        try:
            with dynamo.config.patch(_KEEP_COMPILING):
                return call()
        except dynamo.exc.FailOnRecompileLimitHit as error:
            raise NotRun("Dynamo reached its limit on compiling the kernel again") from error

    def computes_on_host(self, call: Callable[[], list[Tensor]]) -> bool:
        from opvet.backends.torch.uploads import returns_an_upload

        return returns_an_upload(call)

    def gradients(
        self,
        function: Callable[..., list[Tensor]],
        inputs: Sequence[Tensor],
        wanted: Sequence[int],
        upstream: Callable[[int, Tensor], Tensor],
    ) -> list[Tensor]:
        from opvet.oracle.frontends.aten.reference import differentiable_gradients

        return differentiable_gradients(function, inputs, wanted, upstream)

    def track(self, tensor: Tensor) -> Tensor:
        return tensor.detach().requires_grad_()

    def backward(
        self,
        outputs: Sequence[Tensor],
        upstream: Sequence[Tensor],
        inputs: Sequence[Tensor],
        keep: bool = False,
    ) -> Sequence[Tensor | None]:
        pairs = [pair for pair in zip(outputs, upstream, strict=True) if pair[0].requires_grad]
        if not pairs:
            raise NoGradient
        roots, gradients = zip(*pairs, strict=True)
        # torch.autograd.grad would spend 0.3 s importing SymPy, to compare shapes known to match.
        return _engine_run_backward(
            roots, gradients, keep, False, tuple(inputs), True, accumulate_grad=False
        )


BACKEND = Torch()
