"""The table of operators by dtypes, and the digest of what did not fail."""

import csv
import io
from collections.abc import Iterator, Sequence

from opvet.report.text import csv_text, markdown_text, one_line
from opvet.results import Result, Status
from opvet.support.findings import KINDS
from opvet.support.model import in_order

_FEW = 12
"""How many lines of each kind are shown, when there are many in all."""
_MANY = 100


class Matrix:
    def __init__(self, results: Sequence[Result]) -> None:
        cells: dict[tuple[str, str], dict[str, str]] = {}
        self._legend: dict[str, str] = {}
        for result in results:
            details = result.details
            if "kinds" in details and (name := details["kinds"][0]) != "unreadable":
                _, mark, meaning = KINDS[name]
                mark = mark.upper() if result.status.fails else mark
                if result.status is Status.KNOWN:
                    mark, meaning = "known", "fails, as the baseline says"
                cells.setdefault((details["op"], details["chip"]), {})[details["dtype"]] = mark
                self._legend[mark] = meaning
        dtypes = sorted({dtype for row in cells.values() for dtype in row}, key=in_order)
        self.header = ["op", "chip", *dtypes]
        self.rows = [
            [*key, *(cells[key].get(each, "") for each in dtypes)] for key in sorted(cells)
        ]

    @property
    def legend(self) -> list[str]:
        return [f"{mark}: {meaning}" for mark, meaning in sorted(self._legend.items())]

    def text(self) -> str:
        rows = [[one_line(cell) or "." for cell in row] for row in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join([*lines, "", *self.legend, ""])

    def markdown(self) -> str:
        head, *body = (list(map(markdown_text, row)) for row in (self.header, *self.rows))
        lines = [f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *body)]
        return "\n".join([*lines, "", *(f"- {markdown_text(line)}" for line in self.legend), ""])

    def csv(self) -> str:
        stream = io.StringIO()
        csv.writer(stream).writerows(map(csv_text, row) for row in (self.header, *self.rows))
        return stream.getvalue()


def digest(results: Sequence[Result]) -> Iterator[str]:
    """The mismatches that do not fail, by kind, with a line for each operator of each chip."""
    groups: dict[str, dict[tuple[str, str], list[Result]]] = {name: {} for name in KINDS}
    for result in results:
        details = result.details
        if not (result.status.fails or result.status is Status.KNOWN):
            for kind in details["kinds"]:
                groups[kind].setdefault((details["op"], details["chip"]), []).append(result)
    del groups["right"]
    brief = sum(map(len, groups.values())) > _MANY
    for kind, rows in groups.items():
        if not rows:
            continue
        yield f"{kind}: {KINDS[kind].meaning} ({sum(map(len, rows.values()))})"
        for (name, chip), row in list(rows.items())[: _FEW if brief else None]:
            dtypes = ", ".join(result.details["dtype"] for result in row)
            places = row[0].details.get("having", {}).get(kind, row[0].details["claimed"])
            place = f"  see {places[0]}" if places else ""
            yield one_line(f"  {name}/{chip}: {dtypes}{place}")
        if brief and len(rows) > _FEW:
            yield f"  and {len(rows) - _FEW} more; -v shows them all, and --op picks among them"
        yield ""
