"""PaddlePaddle, on any device that it names, plug-in devices included."""

import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

with warnings.catch_warnings():
    # Only those who build extensions need ccache.
    warnings.filterwarnings("ignore", "No ccache found")
    import paddle
from paddle.base import core, framework

from opvet.backends import chips
from opvet.backends.base import DirectBackend
from opvet.backends.errors import NoGradient
from opvet.backends.modes import Tensor
from opvet.backends.paddle import evidence, tensors
from opvet.backends.paddle.modes import Compiled, Decomposed, Graph, primitives
from opvet.dtypes import FLOAT32, Array, DType
from opvet.errors import UsageError

_NO_CINN = "this build of Paddle has no CINN, and would run the plain graph in its place"


@functools.cache
def _card_name(device: str) -> str:
    return str(paddle.device.cuda.get_device_name(int(device.partition(":")[2] or 0)))


def _tf32_switches() -> dict[str, bool]:
    """Only builds for CUDA have them."""
    getters = {name: getattr(core, f"get_{name}_switch", None) for name in ("cublas", "cudnn")}
    return {f"allow_tf32_{name}": bool(get()) for name, get in getters.items() if get}


class Paddle(DirectBackend):
    name = "paddle"
    second_order_modes = ("eager",)
    modes = {
        "eager": None,
        "graph": Graph,
        "decomposed": Decomposed,
        "compiled": Compiled if paddle.is_compiled_with_cinn() else _NO_CINN,
    }
    kernels = "opvet.backends.paddle.kernels"
    version = str(paddle.__version__)
    differentiates = seeds = True

    def device(self, name: str) -> str:
        try:
            return self.device_of(self.upload(np.ones(1, np.float32), FLOAT32, name))
        except Exception as error:
            kinds = ["cpu", *paddle.device.get_available_device()]
            raise UsageError(
                f'paddle cannot use the device "{name}"',
                f"it offers {', '.join(dict.fromkeys(kinds))}",
            ) from error

    def arithmetic(self, operator: str | None, device: str) -> tuple[str, ...]:
        if not device.startswith("gpu"):
            return ()
        library = "cublas" if operator in chips.PRODUCTS else "cudnn"
        multiplies = operator in chips.PRODUCTS | chips.CONVOLUTIONS
        tf32 = ["tf32"] if multiplies and _tf32_switches().get(f"allow_tf32_{library}") else []
        return (*chips.chip_named(_card_name(device)), *chips.of_libraries(operator), *tf32)

    def evidence(self, device: str) -> dict[str, Any]:
        chosen = ["FLAGS_use_onednn", "FLAGS_use_accuracy_compatible_kernel"]
        flags = {"flags": paddle.get_flags(chosen)}
        if not device.startswith("gpu"):
            return flags
        return flags | {"processor": _card_name(device), "switches": _tf32_switches()}

    def owns(self, value: Any) -> bool:
        return isinstance(value, paddle.Tensor)

    def upload(self, raw: Array, dtype: DType, device: str) -> Tensor:
        return tensors.upload(raw, dtype, device)

    def download(self, tensor: Tensor) -> Array:
        return tensors.download(tensor)

    def view(
        self, buffer: Tensor, shape: Sequence[int], strides: Sequence[int], offset: int
    ) -> Tensor:
        return paddle.as_strided(buffer, list(shape), list(strides), offset * buffer.element_size())

    def overwrite(self, buffer: Tensor, source: Tensor) -> None:
        buffer.copy_(source, True)

    def tile(self, block: Tensor, repeats: int) -> Tensor:
        return paddle.concat([block] * repeats)

    def dtype_object(self, dtype: DType) -> Any:
        return getattr(paddle, dtype.name)

    def device_of(self, tensor: Tensor) -> str:
        return tensors.name_of(tensor.place)

    def missing_kernel(self, error: BaseException) -> str | None:
        missing = evidence.missing_kernel(error, "")
        return missing.kernel if missing else None

    def healthy(self, device: str) -> bool:
        try:
            return bool(self.download(self.upload(np.ones(1, np.float32), FLOAT32, device)) == 1)
        except Exception:
            return False

    @contextmanager
    def checking(self, device: str, seed: int) -> Iterator[None]:
        with ExitStack() as stack:
            enter = stack.enter_context
            if not paddle.in_dynamic_mode():
                enter(paddle.base.dygraph.guard())
            # Tensors that a kernel creates must be on the device too.
            enter(framework._dygraph_place_guard(tensors.place_of(device)))
            enter(paddle.enable_grad())
            enter(paddle.amp.auto_cast(False))
            enter(primitives(forward=False, backward=False))
            stack.callback(core.set_prim_eager_enabled, core._is_eager_prim_enabled())
            core.set_prim_eager_enabled(False)
            # With the fallback on, a kernel that the device lacks runs on the CPU, unseen.
            enter(evidence.flags(enable_api_kernel_fallback=False, low_precision_op_list=1))
            for each in dict.fromkeys(["cpu", device]):
                stack.callback(paddle.set_rng_state, paddle.get_rng_state(each), each)
            paddle.seed(seed % 2**32)
            yield

    def watch(
        self, call: Callable[[], list[Tensor]], inputs: Sequence[Tensor], own: bool, ran: set[str]
    ) -> list[Tensor]:
        try:
            outputs, kernels = evidence.dispatched(call)
        except Exception as error:
            device = self.device_of(inputs[0]) if inputs else paddle.get_device()
            if (own or device != "cpu") and (reason := evidence.missing_kernel(error, device)):
                raise reason from error
            raise
        if own:
            evidence.demand_dtype(kernels, inputs)
        ran.update(map(str, kernels))
        return outputs

    def gradients(
        self,
        function: Callable[..., list[Tensor]],
        inputs: Sequence[Tensor],
        wanted: Sequence[int],
        upstream: Callable[[int, Tensor], Tensor],
    ) -> list[Tensor]:
        given = [
            self.track(x) if i in wanted and x.stop_gradient else x for i, x in enumerate(inputs)
        ]
        roots = {i: each for i, each in enumerate(function(*given)) if not each.stop_gradient}
        if not roots:
            raise NoGradient
        leaves, seeds = [given[i] for i in wanted], [upstream(*each) for each in roots.items()]
        seeds = [each.conj() if each.is_complex() else each for each in seeds]
        found = paddle.grad(
            list(roots.values()), leaves, seeds, create_graph=True, allow_unused=True
        )
        return [
            paddle.zeros_like(x) if g is None else g for x, g in zip(leaves, found, strict=True)
        ]

    def track(self, tensor: Tensor) -> Tensor:
        leaf = tensor.detach()
        leaf.stop_gradient = False
        return leaf

    def backward(
        self,
        outputs: Sequence[Tensor],
        upstream: Sequence[Tensor],
        inputs: Sequence[Tensor],
        keep: bool = False,
    ) -> Sequence[Tensor | None]:
        pairs = [pair for pair in zip(outputs, upstream, strict=True) if not pair[0].stop_gradient]
        if not pairs:
            raise NoGradient
        roots, given = map(list, zip(*pairs, strict=True))
        return list(paddle.grad(roots, list(inputs), given, retain_graph=keep, allow_unused=True))


BACKEND = Paddle()
