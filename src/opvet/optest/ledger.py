"""What a run was asked for, and the record of each check. This file loads no library."""

import os
from dataclasses import dataclass, field
from typing import Literal

Verdict = Literal["pass", "fail", "not run", "no effect"]


class NotCheckedWarning(UserWarning):
    """A requested check could not run, or a flag had no effect."""


@dataclass
class Entry:
    check: str
    """`output` or `gradient`."""
    flag: str
    """What asked for it."""
    status: Verdict
    message: str = ""
    mode: str = ""
    device: str = ""
    ran: list[str] = field(default_factory=list)

    @property
    def judged(self) -> bool:
        return self.status in ("pass", "fail")

    def __str__(self) -> str:
        return f"{self.flag} ({self.check}): {self.message}" if self.flag else self.message


@dataclass
class Ledger:
    """The options of this process's tests, and the entries that their checks leave."""

    place: str | None = field(default_factory=lambda: os.environ.get("OPVET_OPTEST_PLACE") or None)
    seed: int = 0
    claims: tuple[str, ...] = ()
    chip: str | None = None
    """Whose claims give test/xpu files their dtypes, if they are of several chips."""
    strict: bool = False
    """Whether a requested check that could not run fails its test."""
    entries: list[Entry] | None = None
    """A list while pytest collects them. Otherwise what was not checked becomes a warning."""


LEDGER = Ledger()
