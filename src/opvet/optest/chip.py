"""Answering a test/xpu file's questions about its chip from the claims, on any build of Paddle."""

import functools
import re
import sys
from contextlib import ExitStack
from enum import IntEnum
from pathlib import Path
from typing import Any
from unittest import mock

from opvet.backends.paddle.backend import paddle
from opvet.errors import UsageError
from opvet.optest import places
from opvet.optest.ledger import LEDGER
from opvet.support.lookup import Lookup
from opvet.support.model import COMMON

_core = paddle.base.core
_Version: Any = getattr(_core, "XPUVersion", None) or IntEnum("XPUVersion", "XPU1 XPU2 XPU3")
_read = functools.cache(Lookup)


def claims() -> Lookup:
    if not LEDGER.claims:
        raise UsageError(
            "this file takes its dtypes from a chip's claims",
            "add --opvet-claims with an op list, such as xpu3_op_list.cc",
        )
    return _read(LEDGER.claims, LEDGER.chip, places.chosen())


def dtypes(operator: str) -> list[str]:
    return [name for name in claims().dtypes(operator) if name in COMMON]


def version(device_id: int = 0) -> Any:
    """The generation that the chip's name gives. Any other chip is asked what the newest is."""
    named = re.match(r"xpu[12](?!\d)", claims().chip)
    return getattr(_Version, named[0].upper() if named else "XPU3")


def impersonate(stack: ExitStack) -> None:
    """Have the chosen place pass for an XPU in the files that are written for one."""
    if _core.is_compiled_with_xpu():
        return

    def types(operator: str, version: Any = None) -> list[Any]:
        return [getattr(paddle, name) for name in dtypes(operator)]

    absent = {
        "XPUVersion": _Version,
        "get_xpu_device_count": lambda: 1,
        "get_xpu_device_version": version,
        "get_xpu_device_op_support_types": types,
        "get_xpu_device_op_list": lambda _: {name: types(name) for name in claims().operators()},
    }
    for name, value in absent.items():
        stack.enter_context(mock.patch.object(_core, name, value, create=True))
    for module in (paddle, paddle.base, paddle.device, _core):
        stack.enter_context(mock.patch.object(module, "is_compiled_with_xpu", _asked_by_xpu_test))


def _asked_by_xpu_test() -> bool:
    """Such files make their checks only if this is true. Paddle itself must hear the truth."""
    names = sys._getframe(1).f_globals
    if names.get("__name__", "").partition(".")[0] in ("paddle", "opvet"):
        return False
    path = Path(names.get("__file__") or "")
    return "XPUOpTest" in names or "xpu" in (path.parent.name, *path.stem.split("_"))
