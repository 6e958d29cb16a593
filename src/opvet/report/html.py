"""One offline page: the verdict, then every result, failures first."""

import jinja2

from opvet.report.text import printable, summary
from opvet.results import Report


def render(report: Report) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("opvet.report"), autoescape=True, trim_blocks=True
    )
    page = environment.get_template("report.html").render(
        report=report,
        summary=summary(report),
        results=sorted(report.results, key=lambda result: not result.status.fails),
    )
    return printable(page).encode()
