"""The tests in an imported module that pytest would collect, and unittest would not."""

from __future__ import annotations

import inspect
import sys
import unittest
from typing import Any

_FIXTURES = {
    *("cache", "capfd", "capfdbinary", "caplog", "capsys", "capsysbinary", "monkeypatch"),
    *("pytestconfig", "record_property", "recwarn", "request", "subtests", "tmp_path"),
    *("tmp_path_factory", "tmpdir", "tmpdir_factory"),
}
"""pytest's own. A file with a conftest.py, or one that names pytest, is never run by unittest."""


def other_tests(module: Any) -> list[str]:
    members = dict(vars(module))
    classes = [value for value in members.values() if _is_class(value)]
    cases = [each for each in classes if issubclass(each, unittest.TestCase)]
    # A mixin's tests run in the classes that it is mixed into.
    covered = {base for case in cases for base in case.__mro__}
    names = [
        name
        for name, value in members.items()
        if (_is_class(value) and _is_test_class(name, value, covered))
        or (type(value) is type(other_tests) and _is_test_function(name, value))
    ]
    declaration = sys.modules.get("opvet.checking.declare.check")
    return names + ["opvet.Check"] * bool(declaration and declaration.declared_in(module))


def _is_class(value: object) -> bool:
    return issubclass(type(value), type)  # isinstance would wake a lazy proxy.


def _is_named(name: str, prefix: str, value: object) -> bool:
    return getattr(value, "__test__", name.startswith(prefix)) is True


def _is_test_class(name: str, kind: Any, covered: set[type]) -> bool:
    if kind in covered or not _is_named(name, "Test", kind) or kind.__init__ is not object.__init__:
        return False
    members = (getattr(kind, each, None) for each in dir(kind) if each.startswith(("test", "Test")))
    # Nesting a base class is a way to hide it from unittest.
    return any(callable(each) and not (_is_class(each) and each in covered) for each in members)


def _is_test_function(name: str, function: Any) -> bool:
    """One that takes arguments which no fixture gives is a helper, whatever it is called."""
    if not _is_named(name, "test", function):
        return False
    required = {
        parameter.name
        for parameter in inspect.signature(function).parameters.values()
        if parameter.default is parameter.empty
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }
    return (
        required <= _FIXTURES or hasattr(function, "pytestmark") or hasattr(function, "patchings")
    )
