"""The names that test files import from `op_test`."""

import unittest
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from opvet.backends.paddle import tensors
from opvet.backends.paddle.backend import paddle
from opvet.dtypes import BFLOAT16, Array
from opvet.optest import places
from opvet.optest.case import dtype_named
from opvet.optest.ledger import NotCheckedWarning
from opvet.optest.testcase import OpTest

__all__ = [
    "NotCheckedWarning",
    "OpTest",
    "OpTestTool",
    "_set_use_system_allocator",
    "check_out_dtype",
    "convert_float_to_uint16",
    "convert_uint16_to_float",
    "copy_bits_from_float_to_uint16",
    "dygraph_guard",
    "get_device",
    "get_device_class",
    "get_device_place",
    "get_devices",
    "get_places",
    "is_custom_device",
    "paddle_static_guard",
    "prog_scope",
    "randomize_probability",
    "skip_check_grad_ci",
    "skip_check_inplace_ci",
    "static_guard",
]


def convert_float_to_uint16(values: Any, data_format: str = "NCHW") -> Array:
    """Give the bits of bfloat16 by truncation. Each element is alone, so layout plays no part."""
    return BFLOAT16.encode(np.asarray(values, np.float32)).view(np.uint16)


def convert_uint16_to_float(bits: Any) -> Array:
    return BFLOAT16.decode(np.asarray(bits).astype(np.uint16))


def copy_bits_from_float_to_uint16(value: float) -> int:
    return int(convert_float_to_uint16(value))


def randomize_probability(batch_size: int, class_num: int, dtype: Any = "float32") -> Array:
    weights = np.random.uniform(0.1, 1.0, (batch_size, class_num)).astype(dtype)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def skip_check_grad_ci(reason: str | None = None) -> Callable[[Any], Any]:
    """opvet does not demand a gradient check of every class, so there is nothing to waive."""
    return lambda test_class: test_class


skip_check_inplace_ci = skip_check_grad_ci


def _set_use_system_allocator(value: bool | None = None) -> bool:
    flags, name = paddle.base.core.globals(), "FLAGS_use_system_allocator"
    before = bool(flags[name])
    flags[name] = before if value is None else value
    return before


def check_out_dtype(
    api_fn: Any,
    in_specs: Sequence[Any],
    expect_dtypes: Sequence[str],
    target_index: int = 0,
    **configs: Any,
) -> None:
    """Demand that a traced function's result has the dtype of one of its inputs."""
    for dtype in expect_dtypes:
        with static_guard(), paddle.static.program_guard(paddle.static.Program()):
            inputs = [
                paddle.static.data(
                    f"x{i}", shape, dtype if i == target_index else (*own, "float32")[0]
                )
                for i, (shape, *own) in enumerate(in_specs)
            ]
            got = dtype_named(api_fn(*inputs, **configs).dtype)
        if got is not dtype_named(dtype):
            raise AssertionError(f"{api_fn.__name__} gives {got} for {dtype}")


def get_device_place(device_id: int = 0) -> Any:
    return tensors.place_of(places.chosen())


def get_places(*_: Any, string_format: bool = False, isStr: bool = False) -> list[Any]:
    return get_devices() if string_format or isStr else [get_device_place()]


def get_device(with_device_id: bool = False) -> str:
    return places.chosen() if with_device_id else places.chosen().partition(":")[0]


def get_devices() -> list[str]:
    return [places.chosen()]


def get_device_class() -> type:
    return type(get_device_place())


def is_custom_device() -> bool:
    return get_device() in (paddle.device.get_all_custom_device_type() or ())


@contextmanager
def _mode(dynamic: bool) -> Iterator[None]:
    before = paddle.in_dynamic_mode()
    set_mode(dynamic)
    try:
        yield
    finally:
        set_mode(before)


def set_mode(dynamic: bool) -> None:
    if dynamic != paddle.in_dynamic_mode():
        paddle.disable_static() if dynamic else paddle.enable_static()


def static_guard() -> Any:
    return _mode(dynamic=False)


def dygraph_guard() -> Any:
    return _mode(dynamic=True)


paddle_static_guard = static_guard


@contextmanager
def prog_scope() -> Iterator[None]:
    """As a decorator, gives each call fresh programs and a fresh scope."""
    static = paddle.static
    with (
        static.scope_guard(paddle.base.core.Scope()),
        static.program_guard(static.Program(), static.Program()),
    ):
        yield


class OpTestTool:
    skip_if = staticmethod(unittest.skipIf)

    @staticmethod
    def skip_if_not_cpu() -> Any:
        return unittest.skipUnless(places.chosen() == "cpu", "needs the CPU")

    @staticmethod
    def skip_if_not_cpu_bf16() -> Any:
        able = places.chosen() == "cpu" and paddle.base.core.supports_bfloat16()
        return unittest.skipUnless(able, "needs a CPU with bfloat16")
