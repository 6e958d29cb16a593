"""Finding the edits that touch nothing but the comments on lines of code."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from itertools import groupby

from opvet.cover.source.cpp import COMMENT, LITERAL
from opvet.cover.source.file import Source, language
from opvet.git.diff import Change

_PYTHON_STRING = b"|".join(
    rb"%b(?:[^\\]|\\.)*?%b" % (quote, quote) for quote in (b'"""', b"'''", b'"', b"'")
)
# A literal is matched only so that what looks like a comment inside it is left alone.
_SYNTAX = {
    "cpp": re.compile(rb"%b|(?P<comment>%b)[ \t]*" % (LITERAL, COMMENT), re.S),
    "python": re.compile(rb"%b|(?P<comment>#[^\n]*)" % _PYTHON_STRING, re.S),
}
_MAY_COMMENT = re.compile(rb"//|/\*|\*/|#")


def recommented(change: Change, source: Source) -> set[int]:
    """Find the added lines that replace the same code with other comments."""
    syntax = _SYNTAX.get(language(change.path))
    if not syntax or not source.whole or not (edits := list(_edits(change))):
        return set()
    before, after = (_code(syntax, text) for text in (change.undo(source.text), source.text))
    return {
        line
        for old, new in edits
        if _held(before, old) == _held(after, new)
        for line in new
        # A line with a marker stays in the change, so that its exclusion is listed.
        if not re.search(rb"COVR?_|(?i:pragma)", source.line(line))
    }


def _edits(change: Change) -> Iterator[tuple[range, range]]:
    """Yield the old and the new lines of each replacement in which a comment may take part."""
    removed = {
        place: [text for _, text in lines]
        for place, lines in groupby(change.removed, key=lambda line: line[0])
    }
    added, gone = set(change.added), 0
    for place, old in removed.items():
        end = place
        while end in added:
            end += 1
        texts = [*old, *(change.shown[line] for line in range(place, end))]
        if end > place and any(map(_MAY_COMMENT.search, texts)):
            first = place + gone - bisect_left(change.added, place)
            yield range(first, first + len(old)), range(place, end)
        gone += len(old)


def _code(syntax: re.Pattern[bytes], text: bytes) -> list[bytes]:
    """Take out the comments, and keep each line at its number."""
    return syntax.sub(
        lambda match: b"\n" * match[0].count(b"\n") if match["comment"] else match[0], text
    ).split(b"\n")


def _held(code: list[bytes], lines: range) -> list[bytes]:
    return [line.rstrip() for line in code[lines.start - 1 : lines.stop - 1] if line.strip()]
