"""A file's lines with what the data says of them, for the gate's results and for the pages."""

from collections.abc import Collection, Iterable, Mapping

from opvet.cover.branches import Branches
from opvet.cover.owed import Owed
from opvet.cover.source.file import Source
from opvet.git.diff import Change
from opvet.redaction import Secrets
from opvet.report.source import Line

Taken = Mapping[int, tuple[int, int]]
"""For each line with branches, how many were taken, of how many."""

UNMEASURABLE = "not measurable"
_CONTEXT = 3


def taken_by_line(branches: Branches) -> Taken:
    found: dict[int, tuple[int, int]] = {}
    for line, count in zip(branches.lines, branches.counts, strict=True):
        taken, total = found.get(line, (0, 0))
        found[line] = taken + (count > 0), total + 1
    return found


def texts(source: Source, secrets: Secrets) -> list[str]:
    """Secrets are hidden line by line, so that one of several lines shifts no number."""
    text = source.text.decode(errors="replace").replace("\r\n", "\n")
    lines = text.removesuffix("\n").split("\n")
    return lines if secrets.hide(text) == text else list(map(secrets.hide, lines))


def around(
    centres: Iterable[int], change: Change, source: Source, owed: Owed, taken: Taken
) -> list[Line]:
    """These lines of a changed file and a few on each side, marked where the gate judges them."""
    text = texts(source, Secrets())
    known: Collection[int] = range(1, len(text) + 1) if source.whole else change.shown
    near = {line + step for line in centres for step in range(-_CONTEXT, _CONTEXT + 1)}
    added = set(change.added)
    remarks = {
        **dict.fromkeys(owed.excluded, "excluded"),
        **dict.fromkeys(owed.uncompiled, "never compiled"),
        **dict.fromkeys(owed.unmeasurable, UNMEASURABLE),
    }
    return [
        Line(
            number,
            "".join(text[number - 1 : number]),
            owed.counts.get(number),
            taken.get(number) if number in owed.counts else None,
            number in added,
            remarks.get(number, ""),
        )
        for number in sorted(near)
        if number in known
    ]


def remark(owed: Owed) -> str:
    reasons = ["stale coverage data" if owed.outdated else "no coverage data"] * owed.no_data
    reasons += sorted({f"some lines not measurable: {why}" for why in owed.unmeasurable.values()})
    return "; ".join(reasons)
