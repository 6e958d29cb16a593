"""JAX, on any platform that it has a plug-in for."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from opvet.backends import chips
from opvet.backends.base import Backend
from opvet.backends.jax import devices
from opvet.backends.jax.devices import SETTINGS
from opvet.backends.jax.modes import Compiled, Eager, Graph
from opvet.dtypes import Array, DType


class Jax(Backend):
    name = "jax"
    modes = {
        "eager": Eager,
        "graph": Graph,
        "decomposed": "a jaxpr already consists of primitives, so this is JAX's graph mode",
        "compiled": Compiled,
    }
    kernels = "opvet.backends.jax.kernels"
    version = jax.__version__
    differentiates = True
    second_order_modes = ("eager", "graph", "compiled")

    def device(self, name: str) -> str:
        return devices.name_of(devices.find(name))

    def arithmetic(self, operator: str | None, device: str) -> tuple[str, ...]:
        # An array that is sharded names all of its devices.
        place = devices.find(device.partition(",")[0])
        precision = SETTINGS.jax_default_matmul_precision
        declared = ["flush-subnormals"] * devices.flushes(place)
        if place.platform != "gpu":
            return tuple(declared)
        declared += [*chips.chip_named(place.device_kind), *chips.of_libraries(operator)]
        if operator in chips.PRODUCTS | chips.CONVOLUTIONS and precision in _MAY_USE_TF32:
            declared.append("tf32")
        # XLA compiles every mode.
        return (*declared, "fast-exp")

    def evidence(self, device: str) -> dict[str, Any]:
        flags = {"xla_flags": os.environ["XLA_FLAGS"]} if os.environ.get("XLA_FLAGS") else {}
        place = devices.find(device)
        if place.platform == "gpu":
            flags["matmul_precision"] = SETTINGS.jax_default_matmul_precision or "default"
        return {"processor": place.device_kind, **flags}

    def owns(self, value: Any) -> bool:
        # A random key holds no numbers to vary, so it is passed on like any other constant.
        return isinstance(value, jax.Array) and not jnp.issubdtype(value.dtype, jax.dtypes.prng_key)

    def upload(self, raw: Array, dtype: DType, device: str) -> jax.Array:
        # Without x64, 64-bit values are narrowed and nothing says so.
        with jax.enable_x64(True):
            values = np.array(raw, order="C").view(self.dtype_object(dtype))
            array: jax.Array = jax.device_put(values, devices.find(device))
        return array

    def download(self, tensor: jax.Array) -> Array:
        array = np.asarray(tensor)
        # The types of ml_dtypes travel as their bits.
        return array if array.dtype.isbuiltin == 1 else array.view(f"i{array.itemsize}")

    def dtype_object(self, dtype: DType) -> Any:
        return jnp.dtype(dtype.name)

    def device_of(self, tensor: jax.Array) -> str:
        return ",".join(sorted(map(devices.name_of, tensor.devices())))

    def gradients(
        self,
        function: Callable[..., list[jax.Array]],
        inputs: Sequence[jax.Array],
        wanted: Sequence[int],
        upstream: Callable[[int, jax.Array], jax.Array],
    ) -> list[jax.Array]:
        from opvet.oracle.frontends.jax.reference import differentiable_gradients

        return differentiable_gradients(function, inputs, wanted, upstream)

    def healthy(self, device: str) -> bool:
        try:
            return bool(np.asarray(jax.device_put(np.int32(1), devices.find(device))) == 1)
        except Exception:
            return False

    @contextmanager
    def checking(self, device: str, seed: int) -> Iterator[None]:
        # Cases hold NaN and infinity on purpose.
        with jax.default_device(devices.find(device)), jax.debug_nans(False), jax.debug_infs(False):
            yield


_MAY_USE_TF32 = (None, "default", "high", "bfloat16", "bfloat16_3x", "tensorfloat32")

BACKEND = Jax()
