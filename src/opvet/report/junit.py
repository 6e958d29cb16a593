"""JUnit XML that Jenkins and GitLab both read. It keeps to the schema of Jenkins's xUnit plugin."""

import math
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from opvet.report.combine import by_stage, notes_of, parts_of
from opvet.report.text import clip, headline, one_line, printable, summary, tally
from opvet.results import Report, Result, Status

LARGEST = 29_000_000
"""GitLab reads files of less than 30 MB."""

_MESSAGE_LIMITS = (64_000, 8_000, 1_000, 120)
_NAME_LIMIT = 2_000
_NOT_IN_KEY = re.compile("[^a-z0-9]+")
# GitLab, and a plugin of Jenkins, publish the file that such a tag in a test's output names.
_ATTACHMENT = re.compile(r"\[\[(?=ATTACHMENT\|)")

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
    stages = by_stage(report)
    if report.interrupted or report.missing or report.verdict == "nothing judged":
        # A CI system that reads only this file must not show such a run as green.
        message = "\n".join([summary(report), *report.missing])
        stages.setdefault(report.command, []).append(Result("verdict", Status.ERROR, 0, message))
    for limit in _MESSAGE_LIMITS:
        least = sum(min(len(result.message), _limit(result, limit)) for result in report.results)
        if least < LARGEST and len(document := _document(report, stages, limit)) < LARGEST:
            return document
    keep = len(report.failures)
    while True:
        fewer = {stage: _fold(results, keep) for stage, results in stages.items()}
        if len(document := _document(report, fewer, _MESSAGE_LIMITS[-1])) < LARGEST or not keep:
            return document
        keep //= 2


def _limit(result: Result, limit: int) -> int:
    return limit if result.status.fails else limit // 8


def _fold(results: list[Result], keep: int) -> list[Result]:
    """Keep the first failures, and let one case stand for all others of each status."""
    failures = [result for result in results if result.status.fails]
    rest = Counter(result.status for result in results if not result.status.fails)
    rest.update(result.status for result in failures[keep:])
    folded = [Result(f"{tally({s: n})}, too many to list", s) for s, n in rest.items()]
    return failures[:keep] + folded


def _document(report: Report, stages: dict[str, list[Result]], limit: int) -> bytes:
    everything = [result for results in stages.values() for result in results]
    root = Element("testsuites", _totals(report.command, everything, report.seconds))
    del root.attrib["skipped"]  # The schema allows it only on a suite.
    parts, notes = parts_of(report), notes_of(report)
    for stage, results in stages.items():
        seconds = sum(part.seconds for part in parts if part.command == stage)
        seconds = seconds or sum(result.seconds for result in results)
        suite = SubElement(root, "testsuite", _totals(stage, results, seconds))
        # Ant's form, which has no zone, is the one that every reader takes.
        if stamp := re.match(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d", report.created):
            suite.set("timestamp", stamp[0])
        if notes and len(root) == 1:
            properties = SubElement(suite, "properties")
            for note in notes[:1000]:
                SubElement(properties, "property", name="note", value=_text(note, limit))
        for result, names in zip(results, _names(stage, results), strict=True):
            _fill(SubElement(suite, "testcase", names), result, _limit(result, limit))
    indent(root)
    encoded: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return encoded + b"\n"


def _totals(name: str, results: list[Result], seconds: float) -> dict[str, str]:
    counts = Counter(_ELEMENTS.get(result.status) for result in results)
    return {
        "name": f"opvet {one_line(name)}",
        "tests": str(len(results)),
        "failures": str(counts["failure"]),
        "errors": str(counts["error"]),
        "skipped": str(counts["skipped"]),
        "time": _time(seconds),
    }


def _names(stage: str, results: list[Result]) -> Iterator[dict[str, str]]:
    """Name each case by its id.

    GitLab tells cases apart by the ASCII letters and digits of class and name, and keeps only one
    of those that agree. So such cases get classes of their own, which stay the same in each run.
    """
    common = "opvet." + one_line(stage).replace(" ", ".")
    keys = [_NOT_IN_KEY.sub("", printable(result.id).lower()) for result in results]
    shared = Counter(keys)
    seen: Counter[tuple[str, int]] = Counter()
    for result, key in zip(results, keys, strict=True):
        classname = common
        if shared[key] > 1 or len(result.id) > _NAME_LIMIT:
            digest = zlib.crc32(result.id.encode(errors="backslashreplace"))
            classname += f".{digest:08x}{seen[key, digest] or ''}"
            seen[key, digest] += 1
        name = printable(clip(result.id, _NAME_LIMIT))
        yield {"classname": classname, "name": name if name.strip() else "(unnamed)"}


def _fill(case: Element, result: Result, limit: int) -> None:
    case.set("time", _time(result.seconds))
    text = _text(result.message, limit)
    if tag := _ELEMENTS.get(result.status):
        # GitLab shows the text, and Jenkins the attribute above it.
        text = text if text.strip() else result.status.value
        SubElement(case, tag, type=result.status.value, message=headline(text)).text = text
        return
    if result.status is Status.FLAKY:
        SubElement(case, "flakyFailure", type="flaky", message=headline(text))
    if text:
        SubElement(case, "system-out").text = text


def _text(text: str, limit: int) -> str:
    return _ATTACHMENT.sub("[[ ", printable(clip(text, limit)))


def _time(seconds: float) -> str:
    return f"{seconds if 0 <= seconds < math.inf else 0:.3f}"
