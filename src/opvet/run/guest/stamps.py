"""Stamps: digests of a test's parameters, by which another process can tell which test is which.

An id may say only where a parameter stands in a list, and that list may come from a set or from
random draws. A stamp is "OUTLINE.VALUES". Only its second part depends on the values in arrays,
which suites often draw anew. A test with no parameters has an empty stamp.
"""

from __future__ import annotations

import linecache
import re
import sys
import zlib
from functools import lru_cache
from types import CodeType, FunctionType, MethodType, SimpleNamespace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PLAIN = (str, bytes, int, float, complex, bool, type(None))
_MOST_PARTS, _DEEPEST = 5000, 8


class Stamper:
    def __init__(self) -> None:
        # A product of parameters holds each many times. The value is kept so that its id stays.
        self._digests: dict[int, tuple[object, str, int]] = {}

    def stamp(self, parameters: dict[str, Any], owner: object, name: str) -> str:
        """`owner` is the class or module in which the test's function has this name."""
        parameters = {**parameters, **_built_in(owner, name)}
        if not parameters:
            return ""
        digests = [(key, *self._digest(parameters[key])[1:]) for key in sorted(parameters)]
        return f"{_sum([each[:2] for each in digests]):08x}.{_sum(digests):08x}"

    def _digest(self, value: object) -> tuple[object, str, int]:
        if id(value) not in self._digests:
            walk = _Walk()
            self._digests[id(value)] = value, f"{_sum(walk.outline(value, 0)):x}", walk.values
        return self._digests[id(value)]


def _built_in(owner: object, name: str) -> dict[str, Any]:
    """Find the parameters of a numbered test or class that was generated, as by parameterized."""
    found = {}
    if isinstance(owner, type) and _is_generated(owner):
        found = {f"class {key}": value for key, value in vars(owner).items() if key[0] != "_"}
    if re.search(r"\d", name):
        inner = function = getattr(owner, name, None)
        while isinstance(inner, FunctionType) and hasattr(inner, "__wrapped__"):
            inner = inner.__wrapped__
        if isinstance(inner, FunctionType) and inner.__code__.co_name != name:
            found["generated function"] = function
    return found


def _is_generated(kind: type) -> bool:
    """Whether a class comes from a factory or a loop, so that its name may be only a position."""
    unnamed = kind.__qualname__.endswith(f"<locals>.{kind.__name__}")
    if unnamed or re.search(r"_\d+(_|$)", kind.__name__):
        return True
    # A dtype's width is no position.
    if not re.search(r"\d", re.sub(r"(?i)(float|int|complex|fp|bf)\d+", "", kind.__name__)):
        return False
    path = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return kind.__name__ not in _declared_classes(path or "")


@lru_cache(maxsize=8)
def _declared_classes(path: str) -> set[str]:
    return set(re.findall(r"(?m)^[ \t]*class\s+(\w+)", "".join(linecache.getlines(path))))


class _Walk:
    def __init__(self) -> None:
        self.values, self._parts = 0, 0

    def outline(self, value: Any, depth: int) -> object:
        self._parts += 1
        try:
            if type(value) in _PLAIN:
                return repr(value)
            if depth < _DEEPEST and self._parts < _MOST_PARTS:
                return type(value).__name__, self._inside(value, depth + 1)
        except Exception:  # Users' objects may refuse anything.
            pass
        return type(value).__name__

    def _inside(self, value: Any, depth: int) -> object:
        kind = type(value)
        if isinstance(value, (list, tuple)):
            return [self.outline(part, depth) for part in value]
        if isinstance(value, (dict, set, frozenset)):
            parts = value.items() if isinstance(value, dict) else value
            return sorted(str(self.outline(part, depth)) for part in parts)
        if hasattr(kind, "shape") and hasattr(kind, "dtype") and len(value.shape):
            # The bytes of an array of objects are addresses.
            has_bytes = hasattr(kind, "tobytes") and not value.dtype.hasobject
            self.values += zlib.crc32(value.tobytes()) if has_bytes else _sum(_shown(value))
            return tuple(value.shape), str(value.dtype)
        contents = _contents(value)
        return _shown(value) if contents is None else self._inside(contents, depth)


def _contents(value: Any) -> object:
    """Open up what its repr would not tell apart, or would show with its arrays' values."""
    kind = type(value)
    if kind is FunctionType:
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, *cells]
    if kind is CodeType:
        # Not its bytecode, so that a mended test is still the same test.
        return [
            value.co_name,
            *((value.co_code, value.co_names, value.co_consts) * _is_lambda(value)),
        ]
    if kind is MethodType:
        return [value.__name__, value.__self__]
    if kind is getattr(sys.modules.get("functools"), "partial", None):
        return [value.func, value.args, value.keywords]
    bare = not any("__repr__" in vars(each) for each in kind.__mro__[:-1])
    if bare or kind is SimpleNamespace or hasattr(kind, "__dataclass_fields__"):
        slots = [name for each in kind.__mro__ for name in vars(each).get("__slots__", ())]
        return {**{n: getattr(value, n, None) for n in slots}, **getattr(value, "__dict__", {})}
    return None


def _is_lambda(code: CodeType) -> bool:
    return code.co_name == "<lambda>"


def _shown(value: object) -> str:
    """A repr, less the addresses in it."""
    return re.sub(r"\b0x[0-9a-f]{8,}\b|\bid='\d+'", "", repr(value))


def _sum(value: object) -> int:
    return zlib.crc32(ascii(value).encode())
