"""Results that outlast the test that worked them out, such as a cache's or a lazy import's.

A later test that uses one runs none of the code behind it, and yet depends on all of that. So
what runs below a keeper is remembered, and counts again for each test that may use it.
"""

from __future__ import annotations

import weakref

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType, FrameType
    from typing import Any

    Item = tuple[int, str]

SHARED, OWNED, HIDDEN = "shared", "owned", "hidden"
"""It keeps in a global or a closure; in its instance; or where a later use runs no code of it."""
_LOOKS_ON_DISK = {"exists", "isfile", "is_file", "isdir", "is_dir", "FileNotFoundError"}
"""A function that asks may make the file only for the first test."""
_DEPTH = 2
_VARARGS = 0x04


def kind_of(frame: FrameType, code: CodeType) -> str | None:
    from . import state

    if code.co_name == "<module>":
        return HIDDEN
    written, names = state.written(code), set(code.co_names)
    if _fills_a_gap(frame, code):
        return HIDDEN
    # A look at the locals keeps the arguments alive to the end of the call, so only for methods.
    is_method = code.co_argcount and code.co_varnames[0] in ("self", "cls")
    owner = frame.f_locals.get(code.co_varnames[0]) if is_method else None
    if "setattr" in names and names & {"hasattr", "getattr"}:
        return SHARED
    if names & _LOOKS_ON_DISK or any(_is_shared(name, owner) for name in written):
        return SHARED
    # As in `if not self.loaded: self.load()`, the test and the filling may be apart.
    guarded = [
        n for n in _written_below(frame, code, owner) if state.reads_first(code, n.lstrip("."))
    ]
    if any(_is_shared(name, owner) for name in guarded):
        return SHARED
    fills = guarded or any(state.reads_first(code, name[1:], or_returns=True) for name in written)
    return OWNED if fills and code.co_name != "__init__" else None


def _fills_a_gap(frame: FrameType, code: CodeType) -> bool:
    """Tell whether Python calls it only for a key or an attribute that is not yet there."""
    from . import state

    if code.co_name in ("__missing__", "__getattr__"):
        return bool(state.targets(code)) or "setattr" in code.co_names
    # Other than a special method, only a defaultdict's factory is called by a subscript.
    caller = frame.f_back
    if caller is None or code.co_argcount or code.co_flags & _VARARGS:
        return False
    return state.is_subscript(caller.f_code, caller.f_lasti)


def _is_shared(name: str, owner: Any) -> bool:
    """Tell a variable, or a container that all instances have from their class, from their own."""
    if name[0] != "." or name == ".__class__":
        return True
    return any(type(vars(base).get(name[1:])) in (dict, list, set) for base in type(owner).__mro__)


def _written_below(frame: FrameType, code: CodeType, owner: Any) -> set[str]:
    """Name what it mentions, and the functions of its module or class that it calls alter."""
    from . import state

    own = names = set(code.co_names)
    found: set[str] = set()
    for _ in range(_DEPTH):
        called = state.functions_in(map(frame.f_globals.get, names))
        codes = [each.__code__ for each in (*called, *state.functions_of(owner, names))]
        found.update(*(state.written(c) for c in codes if not own.isdisjoint(c.co_names)))
        names = {name for each in codes for name in each.co_names}
    return {name for name in found if name.lstrip(".") in own}


class Keeper:
    """What has run below one function, for one instance if it keeps its results there."""

    def __init__(self, hidden: bool = False, owner: Any = None) -> None:
        self.items: set[Item] = set()
        self.hidden = hidden
        self.uses: Callable[[], object] | None = None
        """For a hidden one, what changes whenever it is used."""
        self.last_uses: object = None
        self._owner: Callable[[], Any] | None
        try:
            self._owner = weakref.ref(owner)
        except TypeError:  # No owner, or one whose end cannot be seen.
            self._owner = None

    @property
    def alive(self) -> bool:
        return self._owner is None or self._owner() is not None

    def was_used(self) -> bool:
        before, self.last_uses = self.last_uses, self.uses() if self.uses else None
        return before != self.last_uses
