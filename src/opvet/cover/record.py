"""The coverage of one source file, and how the coverage of several runs adds up."""

from collections.abc import Callable, Iterable, Sequence
from operator import add, lt
from pathlib import Path
from typing import TypeVar

from msgspec import Struct, field

from opvet.cover.branches import Branches, BranchSite
from opvet.errors import UsageError

K = TypeVar("K")

REMEASURE = "rebuild, delete the old coverage data, and run the tests again"

_OVERFLOW = 2**63


class FileCoverage(Struct):
    """The counts of one source file, in one run or added up over several."""

    lines: list[int] = []
    """Ascending and distinct once the record has been through `combine`."""
    counts: list[int] = []
    starts: dict[bytes, int] = {}
    """The first line of each function."""
    calls: dict[bytes, int] = {}
    ends: set[int] = set()
    """The last lines of the functions that have several, where the compiler vouches for them."""
    branches: Branches = field(default_factory=Branches)
    throws: set[BranchSite] = set()
    """The branches that an exception takes, besides those whose block says so."""
    conditions: dict[tuple[int, bytes, bytes], int] = {}
    """MC/DC, by line and by the fields before and after the count."""
    checksums: dict[int, bytes] = {}
    version: bytes = b""
    code_only: bool = False
    """Whether the producer never names a blank line or a comment, as GCC's gcov."""
    uncounted: bool = False
    """Whether the producer tells only if a line ran, as coverage.py. Runs then add up to 1."""

    def by_line(self) -> dict[int, int]:
        return dict(zip(self.lines, self.counts, strict=True))

    @property
    def covered(self) -> int:
        return len(self.counts) - self.counts.count(0)


class Entry(Struct, gc=False):
    """One input's data for one source file. It is parsed only if that file is wanted."""

    paths: tuple[str, ...]
    """The path as the input spells it; several where the input leaves it open."""
    load: Callable[[Path], FileCoverage | None] | None
    """Parses it, given the source's path on this machine. None if the reader skipped this file."""
    text: Callable[[], bytes] | None = None
    """The entry's lines, if it comes from a tracefile."""
    size: int = 0
    """How many bytes those are."""
    outdated: str = ""
    """The data file, if the source was edited after it was written."""


def holding(record: FileCoverage) -> Callable[[Path], FileCoverage]:
    return lambda source: record


def combine(records: Sequence[FileCoverage], name: str) -> FileCoverage:
    """Add the records of one file to the first of them."""
    total = records[0]
    for record in records[1:]:
        absorb(total, record, name)
    if not all(map(lt, total.lines, total.lines[1:])):
        sums = dict.fromkeys(sorted(total.lines), 0)
        for line, count in zip(total.lines, total.counts, strict=True):
            sums[line] += count
        total.lines, total.counts = list(sums), list(sums.values())
    if total.branches:
        total.branches = total.branches.settled()
    if total.uncounted and len(records) > 1:
        total.counts = [min(count, 1) for count in total.counts]
        total.calls = {name: min(count, 1) for name, count in total.calls.items()}
        total.branches.counts = [min(count, 1) for count in total.branches.counts]
    return total


def absorb(total: FileCoverage, other: FileCoverage, name: str) -> None:
    """Add one record to another, leaving the lines for `combine` to put in order."""
    if total.version and other.version and total.version != other.version:
        raise UsageError(f"{name}: stale data: its records are of different versions", REMEASURE)
    total.version = total.version or other.version
    for line, checksum in other.checksums.items():
        known = total.checksums.setdefault(line, checksum)
        # lcov and gcovr spell the same digest at different lengths.
        if known != checksum and len(known) == len(checksum):
            raise UsageError(f"{name}:{line}: stale data: its checksums disagree", REMEASURE)
    if total.lines == other.lines:
        total.counts = list(map(add, total.counts, other.counts))
    else:
        total.lines += other.lines
        total.counts += other.counts
    total.starts.update(other.starts)
    tally(total.calls, other.calls.items())
    tally(total.conditions, other.conditions.items())
    total.branches.absorb(other.branches)
    total.ends |= other.ends
    total.throws |= other.throws
    total.code_only &= other.code_only
    total.uncounted &= other.uncounted


def tally(totals: dict[K, int], counts: Iterable[tuple[K, int]]) -> None:
    known = totals.get
    for key, count in counts:
        totals[key] = known(key, 0) + count


def checked(count: int, where: str, notes: list[str]) -> int:
    """Clamp a count at zero. Counters that threads race on can end up negative or wrap."""
    if count < 0:
        notes.append(f"{where}: read a negative count as 0; build with -fprofile-update=atomic")
        return 0
    if count >= _OVERFLOW:
        notes.append(f"{where}: a count of 2^63 or more suggests a counter that wrapped")
    return count


def read_count(text: bytes, where: str, notes: list[str]) -> int:
    """Read a count as tools write it. Raises ValueError if it is no number."""
    try:
        count = int(text)
    except ValueError:
        try:
            count = int(float(text))
        except (ValueError, OverflowError):
            # Perl prints large counts as floats, and lcov 1.x reads only their whole part.
            whole, _, rest = text.partition(b".")
            if not rest.translate(None, b"+-").isalnum():
                raise ValueError(text) from None
            count = int(whole)
            notes.append(f"{where}: read only the whole part of a malformed count")
    return checked(count, where, notes)
