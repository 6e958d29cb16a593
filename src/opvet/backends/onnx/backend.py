"""ONNX Runtime, on its local execution providers. It has no eager mode and no gradients."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from opvet.backends import chips
from opvet.backends.base import Backend
from opvet.backends.onnx.modes import Decomposed, Optimised, Unoptimised
from opvet.backends.onnx.runtime import Tensor, newest_opset, provider_of, short_name, still_works
from opvet.config import Config
from opvet.devices.discovery import discover
from opvet.devices.names import card_kinds
from opvet.dtypes import Array, DType


@functools.cache
def _card_name(device: str) -> str:
    """The runtime does not tell, so ask the vendor's tool. Empty for the CPU, or if in doubt."""
    kinds = {"cuda", "hip"}.intersection(card_kinds(device))
    cards = discover(Config("", Path())).cards if kinds else []
    names = {
        f"{card.name} ({card.arch})" if card.arch else card.name
        for card in cards
        if card.kind in kinds
    }
    return names.pop() if len(names) == 1 else ""


class Onnx(Backend):
    name = "onnx"
    modes = {
        "graph": Unoptimised,
        "decomposed": Decomposed,
        "compiled": Optimised,
        "eager": "ONNX Runtime runs only graphs, so it has no eager mode",
    }
    kernels = "opvet.backends.onnx.kernels"
    version = onnxruntime.__version__
    seeds = True

    def device(self, name: str) -> str:
        provider, options = provider_of(name)
        number = int(options.get("device_id", 0))
        return short_name(provider) + (f":{number}" if number else "")

    def arithmetic(self, operator: str | None, device: str) -> tuple[str, ...]:
        if not (name := _card_name(device)):
            return ()
        # CUDA's provider is told to keep from TF32. TensorRT's has no such option.
        tf32 = device.startswith("tensorrt") and operator in chips.PRODUCTS | chips.CONVOLUTIONS
        return (*chips.chip_named(name), *chips.of_libraries(operator), *["tf32"] * tf32)

    def healthy(self, device: str) -> bool:
        return still_works(device)

    def evidence(self, device: str) -> dict[str, Any]:
        provider, card = provider_of(device)[0], _card_name(device)
        facts = {"provider": provider, "onnx": onnx.__version__, "newest_opset": newest_opset()}
        return facts | ({"processor": card} if card else {})

    def owns(self, value: Any) -> bool:
        return isinstance(value, Tensor)

    def upload(self, raw: Array, dtype: DType, device: str) -> Tensor:
        return Tensor(np.array(raw, order="C"), dtype, device)

    def download(self, tensor: Tensor) -> Array:
        return tensor.raw

    def dtype_object(self, dtype: DType) -> DType:
        return dtype

    def device_of(self, tensor: Tensor) -> str:
        return tensor.device

    @contextmanager
    def checking(self, device: str, seed: int) -> Iterator[None]:
        # In case the caller imported the runtime first, with its telemetry on.
        onnxruntime.disable_telemetry_events()
        # The runtime has no way to read its seed, so that cannot be put back.
        # Each call takes the next seed, and 0 and 1 give the same numbers.
        onnxruntime.set_seed(seed % 2**30 + 1)
        yield


BACKEND = Onnx()
