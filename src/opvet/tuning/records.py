"""Text databases: one `key=id:values;id:values` record a line."""

import math
from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path

from opvet.errors import UsageError
from opvet.tuning import reading

Records = dict[str, str]
"""What follows the "=" of each key."""

ALGORITHM = "miopenConvolution"
"""How an algorithm's name begins. Every find-db item holds one."""


def scan(path: Path, notes: list[str]) -> Iterator[tuple[str, str, bool]]:
    """Yield each key, its record and whether its line ends. Like MIOpen, pass over other lines."""
    found, bad, line = False, [], ""
    for number, line in enumerate(reading.lines(path), 1):
        key, _, record = line.strip().partition("=")
        if key[-1:] == record[:1] == "\0":
            raise UsageError(f"{path}:{number}: not UTF-8 text", "save the file as UTF-8")
        if key[:1].isalnum() and ":" in record and " " not in key:
            found = True
            yield key, record, line[-1] == "\n"
        elif not line.isspace():
            bad.append(number)
    if bad and not found:
        raise UsageError(f"{path}:{bad[0]}: not a MIOpen database: no line is key=id:values")
    if found and not line.endswith("\n"):
        notes.append(f"{path}: its last line has no end, so that record may be cut short")
    if bad:
        more = f" and {len(bad) - 1} more" if len(bad) > 1 else ""
        notes.append(f"{path}: passed over line {bad[0]}{more}: not key=id:values")


def count_items(record: str) -> int:
    """Count a record's distinct items, readable or not."""
    return len(set(filter(None, record.split(";"))))


def perf_items(record: str) -> dict[str, str]:
    """Map each solver of a perf-db record to its item. Of two with one name, the first counts."""
    items: dict[str, str] = {}
    for item in record.split(";"):
        solver, colon, _ = item.partition(":")
        if solver and colon:
            items.setdefault(solver, item)
    return items


def find_items(record: str) -> list[tuple[tuple[bool, float], str, str]]:
    """List the rank, solver and text of each readable item of a find-db record, quickest first.

    An item is `solver:ms,workspace,algorithm` or, of old, `algorithm:solver,ms,workspace,...`.
    """
    items = {}
    for item in record.split(";"):
        solver, _, rest = item.partition(":")
        values = rest.split(",")
        if solver.startswith(ALGORITHM):
            solver = values.pop(0)
        if len(values) < 3 or not solver or solver in items:
            continue
        try:
            time = float(values[0])
        except ValueError:
            continue
        if not math.isnan(time):
            # A negative time is an estimate, and ranks after every measurement.
            items[solver] = ((time < 0, abs(time)), solver, item)
    return sorted(items.values(), key=itemgetter(0))
