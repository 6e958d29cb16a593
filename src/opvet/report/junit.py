"""JUnit XML in the form that Jenkins and GitLab both read."""

import re
from collections import Counter
from xml.etree import ElementTree

from opvet.report.text import printable, summary
from opvet.results import Exit, Report, Result, Status

_ELEMENTS = {
    Status.FAIL: "failure",
    Status.ERROR: "error",
    Status.TIMEOUT: "error",
    Status.CRASH: "error",
    Status.KNOWN: "skipped",
    Status.UNSUPPORTED: "skipped",
    Status.SKIPPED: "skipped",
}


def render(report: Report) -> bytes:
    results = report.results
    if report.exit_code() in (Exit.NOTHING_JUDGED, Exit.INTERRUPTED):
        # A CI system that reads only this file must not show such a run as green.
        results = [*results, Result("verdict", Status.ERROR, message=summary(report))]
    counts = Counter(_ELEMENTS.get(result.status) for result in results)
    totals = {
        "name": f"opvet {report.command}",
        "tests": str(len(results)),
        "failures": str(counts["failure"]),
        "errors": str(counts["error"]),
        "skipped": str(counts["skipped"]),
        "time": f"{report.seconds:.3f}",
    }
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals, timestamp=report.created)
    if report.notes:
        properties = ElementTree.SubElement(suite, "properties")
        for note in report.notes:
            ElementTree.SubElement(properties, "property", name="note", value=printable(note))
    classname = "opvet." + report.command.replace(" ", ".")
    seen: Counter[str] = Counter()
    for result in results:
        name = printable(result.id)
        # GitLab tells cases apart by their letters and digits, and drops the duplicates.
        key = re.sub(r"[\W_]", "", name).lower()
        seen[key] += 1
        if seen[key] > 1:
            name += f" (variant {seen[key]})"
        case = ElementTree.SubElement(
            suite, "testcase", classname=classname, name=name, time=f"{result.seconds:.3f}"
        )
        message = printable(result.message)
        if tag := _ELEMENTS.get(result.status):
            headline = message.partition("\n")[0]
            ElementTree.SubElement(case, tag, type=result.status, message=headline).text = message
        elif message:
            ElementTree.SubElement(case, "system-out").text = message
    ElementTree.indent(root)
    encoded: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
    return encoded + b"\n"
