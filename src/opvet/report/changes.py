"""What differs from an earlier run."""

from collections import Counter

import msgspec

from opvet.report import facts
from opvet.report.combine import name_stages, stage_of
from opvet.results import Report, Result, Status

KINDS = (
    "newly failing",
    "no longer judged",
    "gone",
    "newly flaky",
    "less accurate",
    "slower",
    "fixed",
    "changed",
    "added",
)
"""Worst first."""

# Smaller differences come and go between runs.
_FACTOR = 2
_LEAST_SECONDS = 1.0
_LEAST_ULP = 1.0


class Change(msgspec.Struct):
    """An entry of a report's `details["changes"]`."""

    kind: str
    stage: str
    id: str
    was: Status | None
    now: Status | None
    message: str


def compare(report: Report, earlier: Report) -> None:
    """Record the changes in the report. They have no say in its verdict."""
    name_stages(report, earlier)
    before = {_key(result, earlier): result for result in _worst_last(earlier)}
    after = {_key(result, report): result for result in _worst_last(report)}
    changes = []
    for key, result in (before | after).items():
        old, new = before.get(key), after.get(key)
        if found := _difference(old, new):
            stage = stage_of(result, report if new else earlier)
            was, now = old.status if old else None, new.status if new else None
            changes.append(Change(found[0], stage, result.id, was, now, found[1]))
    changes.sort(key=lambda change: KINDS.index(change.kind))
    report.details["changes"] = msgspec.to_builtins(changes)
    counts = Counter(change.kind for change in changes)
    listed = ", ".join(f"{count} {kind}" for kind, count in counts.items())
    partial = " (which was incomplete)" if earlier.interrupted or earlier.missing else ""
    report.notes.append(f"since the earlier run{partial}: {listed or 'no change'}")


def changes_of(report: Report) -> list[Change] | None:
    """None if the report was not compared with another."""
    return facts.read(report.details.get("changes"), list[Change])


def _worst_last(report: Report) -> list[Result]:
    return sorted(report.results, key=lambda result: -result.status.rank)


def _key(result: Result, report: Report) -> tuple[str, str]:
    return stage_of(result, report).partition(" ")[0], result.id


def _difference(old: Result | None, new: Result | None) -> tuple[str, str] | None:
    if not old or not new:
        if new:
            return "newly failing" if new.status.fails else "added", f"new, and {new.status}"
        return ("gone", f"was {old.status}") if old else None
    if old.status is not new.status:
        return _kind(old.status, new.status), f"{old.status} → {new.status}"
    for direction in ("forward", "backward"):
        was, now = facts.ulp(old, direction), facts.ulp(new, direction)
        if was is not None and now is not None and now > max(_FACTOR * was, was + _LEAST_ULP):
            return "less accurate", f"{direction} {was:g} → {now:g} ulp"
    # The first cell of each worker pays for imports, so only tests are timed fairly.
    slow = max(_FACTOR * old.seconds, old.seconds + _LEAST_SECONDS)
    if new.seconds > slow and "evidence" not in new.details:
        return "slower", f"{old.seconds:.2f} s → {new.seconds:.2f} s"
    return None


def _kind(was: Status, now: Status) -> str:
    if now.fails and not was.fails:
        return "newly failing"
    if was.judged and not now.judged:
        return "no longer judged"
    if now is Status.FLAKY and not was.fails:
        return "newly flaky"
    return "fixed" if now is Status.PASS and was.judged else "changed"
