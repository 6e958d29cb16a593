"""The passages of a test's or a build's output that say why it failed."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import accumulate, islice, takewhile
from typing import NamedTuple, TypeVar

from opvet.report.text import uncoloured

T = TypeVar("T")

_NO_FIGURE = r"(?!-?\d+(?:\.\d|e-))"
"""A numerical test logs such lines as "max error: 1e-7" when all is well."""
# Each begins with a literal, which re finds many times faster than it does alternatives.
_FAILURES = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        r": Failure$",  # GoogleTest
        r"Traceback \(most recent call last\)",
        r"Fatal Python error",
        r"Assertion\b.{0,500}\bfailed",
        r"assertion (?:`.{0,500}` )?failed",
        r"Check failed",  # glog
        rf"error(?: [A-Z]+\d+)?: {_NO_FIGURE}",  # Compilers, Boost.Test, UBSan and CUDA
        rf"Error(?: \[\w+\])?: {_NO_FIGURE}",
        rf"ERROR: {_NO_FIGURE}",  # doctest and the sanitizers
        r"Error at ",  # CMake
        r"undefined reference to",
        r"terminate called",
        r"panicked at",
        r"not ok \d",  # TAP
        r"FAIL(?:ED)?\b",
    )
]
_WORRYING = re.compile(r".{0,200}?(?:fail|assert|mismatch|error|expect|wrong|fatal)", re.IGNORECASE)
_LINE = re.compile(r".*\n?")
_EACH_END = 2
"""The first failure is often the cause of the others, but a test may provoke some on purpose."""
_BEFORE, _AFTER, _DEEPEST, _WIDEST = 2, 8, 400, 300
_RARE = 3
_MOST_PLACES = 50


class Passage(NamedTuple):
    cause: str
    """Its gist, on one line."""
    text: str


def explain(pieces: Iterable[bytes], tail: str) -> tuple[str, list[str]]:
    """Name the first failure in some output, and quote what its `tail` would leave unexplained.

    That is the first and last failures in a known form or else the lines that are unlike the rest.
    """
    known: list[Passage] = []
    worrying: list[Passage] = []
    unusual: list[Passage] = []
    for piece in pieces:
        text = uncoloured(piece.decode(errors="replace"))
        matches = ([match.start() for match in each.finditer(text)] for each in _FAILURES)
        known += _passages(text, (at for found in matches for at in _ends(found)))
        odd = _unusual(text)
        worrying += _passages(text, _ends([at for at in odd if _WORRYING.match(text, at)]))
        unusual += _passages(text, _ends(odd))
    shown = "\n".join(_short(tail.split("\n")))
    earlier = ([p.text for p in each if p.text not in shown] for each in (known, worrying, unusual))
    quotes = _ends(next(filter(None, earlier), []), _EACH_END)
    return known[0].cause if known else "", list(dict.fromkeys(quotes))


def _ends(items: list[T], count: int = _MOST_PLACES) -> list[T]:
    return items[:count] + items[count:][-count:]


def _unusual(text: str) -> list[int]:
    """Find the lines that are not repeated with other numbers in them."""
    forms = re.sub(r"0x[\da-f]+", "", text).encode().translate(None, b"0123456789").split(b"\n")
    counts = Counter(forms)
    starts = accumulate((len(line) + 1 for line in text.split("\n")), initial=0)
    return [at for at, form in zip(starts, forms, strict=False) if form and counts[form] <= _RARE]


def _passages(text: str, places: Iterable[int]) -> Iterator[Passage]:
    done = 0
    for place in sorted(places):
        if place < done:
            continue
        start = text.rfind("\n", 0, place) + 1
        before = text[done:start].rsplit("\n", _BEFORE + 1)[-_BEFORE - 1 : -1]
        lines = [match[0] for match in islice(_LINE.finditer(text, start), _DEEPEST)]
        # A traceback ends with its exception, which is not indented.
        at = len(_indented(lines[1:-1])) + 1 if "Traceback" in lines[0] else 0
        gist = lines[at : at + 1]
        if gist and gist[0].rstrip().endswith((": Failure", ":")):
            gist += [*lines[at + 1 : at + 2], *_indented(lines[at + 2 : at + 6])]
        kept = lines[: at + 1 + _AFTER]
        done = start + sum(map(len, kept))
        if len(kept) > 3 * _AFTER:
            kept[1 : -3 * _AFTER] = ["  ..."]
        (cause,) = _short([" ".join("".join(gist).split())])
        yield Passage(cause, "\n".join(_short([*before, *kept])).strip("\n"))


def _indented(lines: list[str]) -> list[str]:
    return list(takewhile(lambda line: line[:1] == " ", lines))


def _short(lines: list[str]) -> list[str]:
    """Cut between words, since the filter for secrets would not know a part of one."""
    return [
        line.rstrip() if len(line) <= _WIDEST else f"{line[:_WIDEST].rpartition(' ')[0]} ..."
        for line in lines
    ]
