"""Known failures, each with a reason, kept in the user's TOML file."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Annotated, Self

import msgspec
import tomli_w

from opvet import files
from opvet.config import Document, Table
from opvet.redaction import Secrets
from opvet.results import Result, Status
from opvet.wildcards import Wildcards

KindsOf = Callable[[Result], Collection[str]]
"""Names the kinds of failure in a result, so that a new kind in a known result still fails."""

_TOKEN = re.compile(
    r"(?m)^[ \t]*(?:(?P<line>#.*\n)|(?P<blank>\n)|(?P<entry>\[\[\s*known\s*\]\]))|(?P<beside>#.*)"
    r'|"""(?s:\\.|.)*?"{3,5}|"(?:\\.|[^"\\])*"'
    r"|'''(?s:.)*?'{3,5}|'[^']*'|\S"
)
"""Enough of TOML to tell a comment from a # in a string."""

_Measure = Annotated[float, msgspec.Meta(ge=0)] | None


class Size(Table):
    """How bad one kind of failure is, over all of a cell's cases."""

    error: _Measure = None
    """The largest error, as a fraction of the right value, or of 1 where that is more."""
    excess: _Measure = None
    """The largest error, as a multiple of the allowed one. This sees small values too."""
    share: _Measure = None
    """The fraction of the cases that fail."""

    def measures(self) -> dict[str, float]:
        return {k: v for k, v in msgspec.structs.asdict(self).items() if v is not None}

    def outgrown_by(self, seen: Self) -> Iterator[str]:
        now = seen.measures()
        for name, recorded in self.measures().items():
            factor, slack = _LEEWAY[name]
            if now.get(name, 0) > factor * recorded + slack:
                yield f"{name} {now[name]:.2g}, recorded {recorded:.2g}"


_LEEWAY = {"error": (10, 0), "excess": (64, 0), "share": (2, 0.25)}
"""Another seed draws other cases, so a measure may reach this multiple, plus this much."""


class Entry(Table):
    id: str
    """A result's id, in which * stands for any text."""
    kinds: Annotated[list[str], msgspec.Meta(min_length=1)]
    reason: Annotated[str, msgspec.Meta(pattern=r"\S")]
    sizes: dict[str, Size] = {}
    """By kind. A kind with no recorded size is accepted however bad it gets."""

    def __post_init__(self) -> None:
        if stray := self.sizes.keys() - self.kinds:
            raise ValueError(f'"{min(stray)}" has a size, but is not among the kinds')

    def growth(self, kind: str, seen: Size) -> str:
        """Tell how a failure of one of its kinds is worse than recorded, if it is."""
        return "; ".join(self.sizes.get(kind, Size()).outgrown_by(seen))


class _File(Table):
    schema: Annotated[int, msgspec.Meta(ge=1, le=1)] = 1
    known: list[Entry] = []


class Baseline:
    """The known failures. It remembers the results applied to it, to find stale and new entries."""

    def __init__(self, entries: Iterable[Entry], kinds_of: KindsOf) -> None:
        self.entries = list(entries)
        self._kinds_of = kinds_of
        self._ids = Wildcards(entry.id for entry in self.entries)
        # For each entry that names a judged result, the kinds of failure seen there.
        self._seen: dict[int, dict[str, Size]] = {}
        self._new: list[Entry] = []

    @classmethod
    def read(cls, path: Path, kinds_of: KindsOf) -> Self:
        return cls(Document(files.read_text(path), str(path)).convert(_File).known, kinds_of)

    def listed(self, name: str) -> frozenset[str]:
        """The kinds of failure that are known for this id."""
        return frozenset(kind for i in self._ids.matching(name) for kind in self.entries[i].kinds)

    def apply(self, result: Result) -> Result:
        """Return the result, as `known` if every failure in it is listed, and has not grown."""
        if not result.status.judged:
            return result
        indices = self._ids.matching(result.id)
        seen = _sizes(result, self._kinds_of(result)) if result.status.fails else {}
        # An error stops the judging early, so it says nothing about which entries are stale.
        if seen or not result.status.fails:
            for index in indices:
                self._seen.setdefault(index, {}).update(seen)
        if not seen:
            return result
        entries = [entry for i in indices if seen.keys() & (entry := self.entries[i]).kinds]
        if objections := self._objections(result, seen, entries):
            message = "\n".join([*objections, result.message])
            return msgspec.structs.replace(result, message=message) if entries else result
        reason = "; ".join(dict.fromkeys(entry.reason for entry in entries))
        return msgspec.structs.replace(
            result,
            status=Status.KNOWN,
            message=f"known: {reason}\n{result.message}".rstrip(),
            details={**result.details, "known": reason},
        )

    def _objections(self, result: Result, seen: dict[str, Size], entries: list[Entry]) -> list[str]:
        """Name what the entries do not accept, and prepare the entry that would."""
        unlisted, grown, to_add = [], [], []
        for kind, size in sorted(seen.items()):
            listing = [entry for entry in entries if kind in entry.kinds]
            if not listing:
                unlisted.append(kind)
            elif all(growths := [entry.growth(kind, size) for entry in listing]):
                grown.append(f"worse than in the baseline: {kind}: {growths[0]}")
                # A pattern speaks for other results too, so it must not grow with this one.
                to_add += [kind] * all("*" in entry.id for entry in listing)
        if kinds := sorted(unlisted + to_add):
            reason = result.message.partition("\n")[0] or kinds[0]
            self._new.append(Entry(result.id, kinds, reason, {kind: seen[kind] for kind in kinds}))
        return [f"not in the baseline: {', '.join(unlisted)}"] * bool(unlisted) + grown

    def notes(self) -> list[str]:
        """Describe the entries that did not match the results applied so far."""
        notes = [
            f"stale baseline entry: {entry.id} no longer fails with {', '.join(gone)}"
            for index, entry in enumerate(self.entries)
            if index in self._seen
            and (gone := [kind for kind in entry.kinds if kind not in self._seen[index]])
        ]
        if idle := [entry.id for i, entry in enumerate(self.entries) if i not in self._seen]:
            more = f" and {len(idle) - 3} more" if len(idle) > 3 else ""
            notes.append(f"baseline entries that match nothing judged: {', '.join(idle[:3])}{more}")
        return notes

    def write(self, path: Path) -> None:
        """Write the baseline that accepts the results applied so far.

        Reasons and comments are kept, and so are entries for results that were not judged.
        """
        headings, comments = _comments(files.read_text(path) if path.is_file() else "")
        kept = [*headings[-1], f"{comments[-1]}schema = 1\n"]
        for index, entry in enumerate(self.entries):
            kept += headings[index]
            seen = self._seen.get(index)
            if kinds := [kind for kind in entry.kinds if seen is None or kind in seen]:
                # A pattern may stand for results that did not run, so its sizes stay.
                sizes = entry.sizes if seen is None or "*" in entry.id else seen
                kept.append(comments[index] + _table(entry.id, kinds, entry.reason, sizes))
        kept += headings[len(self.entries)]
        # Results of parallel work come in no fixed order.
        hide = Secrets().hide
        for entry in sorted(self._new, key=lambda entry: entry.id):
            kept.append(_table(hide(entry.id, "*"), entry.kinds, hide(entry.reason), entry.sizes))
        files.write(path, "\n".join(kept))


def _comments(text: str) -> tuple[dict[int, list[str]], dict[int, str]]:
    """Find the comments that stand apart above each entry, and those that go when it does.

    They are by the entry's index, or -1 for the top of the file.
    """
    headings: dict[int, list[str]] = defaultdict(list)
    own: dict[int, str] = defaultdict(str)
    index, above = -1, ""
    for token in _TOKEN.finditer(f"{text}\n\n"):
        if token["line"]:
            above += token["line"]
        elif token["beside"]:
            own[index] += f"{token['beside']}\n"
        elif token["blank"]:
            headings[index + 1 if own else -1] += [above] * bool(above)
            above = ""
        else:
            index += bool(token["entry"])
            own[index], above = own[index] + above, ""
    return headings, own


def _sizes(result: Result, kinds: Collection[str]) -> dict[str, Size]:
    """Give each kind the largest measures among its findings. Only a check's findings have any."""
    largest: dict[str, dict[str, float]] = {kind: {} for kind in kinds}
    for finding in result.details.get("findings", ()):
        measures = largest.get(finding["kind"], {})
        for name, value in finding.get("size", {}).items():
            measures[name] = max(value, measures.get(name, 0))
    return {kind: Size(**measures) for kind, measures in largest.items()}


def _table(name: str, kinds: list[str], reason: str, sizes: dict[str, Size]) -> str:
    text = "[[known]]\n" + tomli_w.dumps({"id": name, "kinds": kinds, "reason": reason})
    for kind in kinds:
        # One line for each kind keeps a diff readable.
        if measures := sizes.get(kind, Size()).measures():
            pairs = ", ".join(f"{measure} = {value:.2g}" for measure, value in measures.items())
            text += f"sizes.{kind} = {{ {pairs} }}\n"
    return text
