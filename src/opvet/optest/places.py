"""The place that the user chose, and moving a file's own accelerator to it."""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest import mock

from opvet.backends.paddle import tensors
from opvet.backends.paddle.backend import BACKEND, paddle
from opvet.optest.ledger import LEDGER

_resolve = functools.cache(BACKEND.device)


def chosen() -> str:
    return _resolve(LEDGER.place or paddle.get_device())


def device_of(place: Any) -> str:
    return _resolve(place if isinstance(place, str) else tensors.name_of(place))


def redirect(stack: ExitStack, moved: set[str]) -> None:
    """Have every other kind of accelerator that a file names stand for the chosen place.

    This cannot wait for a check: Paddle ends the process on making a place that it lacks.
    """
    device = chosen()
    target = tensors.place_of(device)

    def foreign(kind: str) -> bool:
        if kind not in ("cpu", device.partition(":")[0]):
            moved.add(kind)
            return True
        return False

    def stand_in(real: type, kind: str | None) -> type:
        class Redirected(type):
            def __instancecheck__(cls, instance: Any) -> bool:
                return isinstance(instance, real)

            def __call__(cls, *arguments: Any) -> Any:
                # Files say card 0 for "the card".
                redirected = foreign(kind or arguments[0]) or arguments[-1:] == (0,)
                return target if redirected else real(*arguments)

        return Redirected(real.__name__, (), {})

    def set_device(name: Any, real: Callable[[Any], Any] = paddle.set_device) -> Any:
        return real(device if isinstance(name, str) and foreign(name.partition(":")[0]) else name)

    modules = (paddle, paddle.base, paddle.base.core, paddle.framework, paddle.device)
    replacements: dict[str, Any] = {
        name: stand_in(getattr(paddle.base.core, name), kind)
        for name, kind in {"CustomPlace": None, "CUDAPlace": "gpu", "XPUPlace": "xpu"}.items()
    }
    for name, replacement in {**replacements, "set_device": set_device}.items():
        for module in modules:
            if hasattr(module, name):
                stack.enter_context(mock.patch.object(module, name, replacement))
