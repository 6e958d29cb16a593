"""Answering a Paddle test file's imports: its protocol always, its siblings where absent."""

import importlib
import inspect
import sys
import unittest
from collections.abc import Sequence
from contextlib import ExitStack
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Each of Paddle's modules, and the one of ours that has its names.
_PROTOCOL = {
    **dict.fromkeys(("op_test", "eager_op_test"), "op_test"),
    **dict.fromkeys(("op_test_xpu", "get_test_cover_info"), "xpu"),
}
_SUPPLIED = {**_PROTOCOL, "utils": "op_test", "decorator_helper": "op_test"}
_PACKAGES = ("legacy_test", "tests", "white_list", "xpu")
_SIBLINGS = ("utils", "op", "testsuite", "gradient_checker", "decorator_helper", "prim_op_test")


def install(stack: ExitStack) -> None:
    first, last = _Finder(replaces=True), _Finder(replaces=False)
    sys.meta_path[:] = [first, *sys.meta_path, last]

    @stack.callback
    def remove() -> None:
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder not in (first, last)]
        for name, module in list(sys.modules.items()):
            if isinstance(module, _StandIn):
                del sys.modules[name]

    for name in [name for name in sys.modules if first.find_spec(name)]:
        del sys.modules[name]


class _Finder(MetaPathFinder, Loader):
    def __init__(self, replaces: bool) -> None:
        self._replaces = replaces

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, _, leaf = name.rpartition(".")
        if self._replaces:
            answered = leaf in _PROTOCOL and not name.startswith("opvet.")
        elif package.rpartition(".")[2] in ("", *_PACKAGES):
            known = leaf in _SIBLINGS + _PACKAGES or leaf.startswith("test_")
            answered = (known or package == "white_list") and _asked_by_a_test()
        else:
            answered = False
        return ModuleSpec(name, self, is_package=leaf in _PACKAGES) if answered else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _StandIn(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        if ours := _SUPPLIED.get(module.__name__.rpartition(".")[2]):
            protocol = importlib.import_module(f"opvet.optest.{ours}")
            vars(module).update({name: getattr(protocol, name) for name in protocol.__all__})


def _asked_by_a_test() -> bool:
    """A library's optional import, or pytest's own search for a file, must get a true answer."""
    frame = inspect.currentframe()
    while frame and (frame.f_code.co_filename == __file__ or "<frozen" in frame.f_code.co_filename):
        frame = frame.f_back
    name = frame.f_globals.get("__name__", "") if frame else ""
    return not name.startswith(("_pytest", "importlib", "paddle.", "pluggy"))


class _StandIn(ModuleType):
    """Lets a file load, and skips just those tests that use what opvet does not supply."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("__", "pytest")) or name in ("setUpModule", "tearDownModule"):
            raise AttributeError(name)
        if self.__name__ == "white_list":
            return vars(self).setdefault(name, _StandIn(f"white_list.{name}"))
        if "white_list" in self.__name__:
            # Paddle's lists waive rules that opvet does not have.
            return vars(self).setdefault(name, [])
        reason = f"nothing was compared: it needs {self.__name__}.{name}, which is absent"
        absent = _Absent(name, (unittest.TestCase,), {"reason": reason})
        return vars(self).setdefault(name, unittest.skip(reason)(absent))


class _Absent(type):
    """Serves as a base class, a decorator or a function, since it is not known which was meant."""

    reason: str

    def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
        if "reason" not in vars(cls) or arguments == ("runTest",):
            return super().__call__(*arguments, **keywords)
        if len(arguments) == 1 and inspect.isfunction(arguments[0]):
            return unittest.skip(cls.reason)(arguments[0])
        raise unittest.SkipTest(cls.reason)
