"""The names that Paddle's test/xpu files import from `op_test_xpu` and `get_test_cover_info`.

A file holds wrappers of test classes, and makes a class for each dtype that the chip claims.

Gradients are skipped for integers, and where the chip does not claim the _grad operator in that
dtype.
"""

import inspect
import os
import unittest
import warnings
from collections.abc import Collection
from typing import Any

import numpy as np

from opvet.backends.paddle.backend import paddle
from opvet.optest import chip
from opvet.optest.case import dtype_named
from opvet.optest.ledger import Entry, NotCheckedWarning
from opvet.optest.testcase import OpTest
from opvet.optest.tolerances import Leeway
from opvet.support.model import COMMON

__all__ = [
    "OpTest",
    "XPUOpTest",
    "XPUOpTestWrapper",
    "check_run_big_shape_test",
    "convert_np_dtype_to_dtype_",
    "create_test_class",
    "get_xpu_op_support_types",
    "is_empty_grad_op_type",
    "type_dict_str_to_numpy",
    "type_dict_str_to_paddle",
]

# unittest and pytest leave this file's frames out of a failure's traceback.
__unittest = True

# Files put its result into a legacy operator's attributes.
convert_np_dtype_to_dtype_ = paddle.base.framework.convert_np_dtype_to_proto_type
type_dict_str_to_numpy = {name: np.dtype(name.replace("bfloat", "uint")).type for name in COMMON}
type_dict_str_to_paddle = {name: convert_np_dtype_to_dtype_(name) for name in COMMON}


class XPUOpTest(OpTest):
    """An OpTest with the tolerances that the files were written against."""

    use_xpu, use_mkldnn = True, False
    in_type: Any
    in_type_str: str

    _leeway = Leeway(output=1e-3, half_output=0.1, half_gradient=0.1)

    def check_grad_with_place(self, place: Any, *arguments: Any, **flags: Any) -> None:
        operator, dtype = getattr(self, "op_type", ""), getattr(self, "in_type_str", None)
        if dtype and not getattr(dtype_named(dtype), "differentiable", False):
            reason = f"{dtype} has no derivative"
        elif dtype and is_empty_grad_op_type(None, operator, dtype):
            reason = f"{chip.claims().chip} does not claim {operator}_grad in {dtype}"
        else:
            return super().check_grad_with_place(place, *arguments, **flags)
        return self._record([Entry("gradient", "check_grad", "no effect", reason)])


class XPUOpTestWrapper:
    """Holds test classes as attributes. `dynamic_create_class` may describe more."""

    op_name: str
    use_dynamic_create_class = False


def get_xpu_op_support_types(op_name: str, dev_id: int = 0) -> list[str]:
    if not (dtypes := chip.dtypes(op_name)):
        text = f"{chip.claims().chip} claims no dtype for {op_name}, so it gets no tests"
        warnings.warn(text, NotCheckedWarning, stacklevel=2)
    return dtypes


def is_empty_grad_op_type(xpu_version: Any, op: str, test_type: str) -> bool:
    return test_type not in chip.dtypes(f"{op}_grad")


def create_test_class(
    func_globals: dict[str, Any],
    test_class: Any,
    test_type: str,
    test_grad: bool = True,
    ignore_device_version: Collection[Any] = (),
    test_device_version: Collection[Any] = (),
) -> None:
    """Add to a module one class for each of a wrapper's, with this dtype as its `in_type`."""
    version = chip.version()
    if version in ignore_device_version or version not in (test_device_version or [version]):
        return
    wrapper = test_class()
    members = inspect.getmembers(wrapper, inspect.isclass)
    wanted: list[Any] = [(name, base, {}) for name, base in members if name != "__class__"]
    if getattr(wrapper, "use_dynamic_create_class", False):
        base, variants = wrapper.dynamic_create_class()
        wanted += [(name, base, attributes) for name, attributes in variants]
    shared = {
        "__module__": func_globals.get("__name__"),
        "in_type": type_dict_str_to_numpy[test_type],
        "in_type_str": test_type,
        "op_type_need_check_grad": True,
    }
    for stem, base, attributes in wanted:
        name = f"{stem}_{test_type}"
        # Under Paddle, a namesake from another wrapper would replace the earlier tests unseen.
        if name in func_globals and func_globals[name].__base__ is not base:
            name = f"{test_class.__name__}_{name}"
        func_globals[name] = type(name, (base,), {**attributes, **shared})


def check_run_big_shape_test() -> Any:
    wanted = os.environ.get("FLAGS_xpu_big_shape_test") == "true"  # noqa: SIM112
    return unittest.skipUnless(wanted, "large shapes need FLAGS_xpu_big_shape_test=true")
