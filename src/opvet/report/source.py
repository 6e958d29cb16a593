"""Lines of source with their coverage, as the JSON holds them and as every page draws them."""

import html
from collections.abc import Sequence

from markupsafe import Markup
from msgspec import Struct

from opvet.report.facts import Count


class Line(Struct, omit_defaults=True, gc=False):
    number: Count
    text: str
    runs: int | None = None
    """None if the line is not counted."""
    branches: tuple[Count, Count] | None = None
    """How many were taken, of how many."""
    changed: bool = False
    remark: str = ""

    @property
    def state(self) -> str:
        if self.runs is None:
            return "unseen" if self.remark else ""
        if self.runs and self.branches and self.branches[0] < self.branches[1]:
            return "partial"
        return "hit" if self.runs else "missed"


class Excerpt(Struct, omit_defaults=True):
    """The missed lines of a file, with a few lines around them."""

    lines: list[Line]
    remark: str = ""


def rows(lines: Sequence[Line], anchors: bool = False) -> Markup:
    """The rows of a table. A template would take many times as long over a large project.

    Control characters are spelt out later, with those of the whole page.
    """
    # One pass over all the text, which is much quicker than one for each line.
    joined = "\n".join([line.text.replace("\n", " ") for line in lines])
    texts = html.escape(joined, quote=False).split("\n")
    parts, expected = [], lines[0].number if lines else 0
    for line, text in zip(lines, texts, strict=False):
        number, state, remark = line.number, line.state, line.remark
        if number != expected:
            parts.append("<tr class=skip><th>⋯<td><td>\n")
        expected = number + 1
        if state == "partial" and line.branches:
            remark = "{} of {} branches taken".format(*line.branches)
        parts.append(
            f"<tr{f' id=L{number}' if anchors else ''}{f' class={state}' if state else ''}>"
            f"<th>{number}<td>{'' if line.runs is None else _short(line.runs)}"
            f"<td{' class=added' if line.changed else ''}>{text}"
            f"{f'<em>{html.escape(remark)}</em>' if remark else ''}\n"
        )
    return Markup("".join(parts))


def _short(count: int) -> str:
    if count < 100_000:
        return str(count)
    digits = str(count)
    return f"{digits[0]}e{len(digits) - 1}"
