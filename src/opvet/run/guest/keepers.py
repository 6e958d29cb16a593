"""Results that outlast the test that worked them out, such as a cache's or a lazy import's.

A later test that uses one runs none of the code behind it, and yet depends on all of that. So
what runs below a keeper is remembered, and counts again for each test that may use it.
"""

from __future__ import annotations

import weakref

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType
    from typing import Any

    Item = tuple[int, str]

SHARED, OWNED, HIDDEN = "shared", "owned", "hidden"
"""It keeps in a global or a closure; in its instance; or where a later use runs no code of it."""


def kind_of(code: CodeType) -> str | None:
    from . import state

    if code.co_name == "<module>":
        return HIDDEN
    written = state.written(code)
    if any(name[0] != "." for name in written):
        return SHARED
    if code.co_name != "__init__" and any(state.reads_first(code, name[1:]) for name in written):
        return OWNED
    return None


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
