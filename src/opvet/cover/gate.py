"""The verdict on the changed lines of each component and language."""

from collections.abc import Collection

import msgspec

from opvet.cover import listing
from opvet.cover.approval import same_person
from opvet.cover.owed import DEVICE_CODE, Owed
from opvet.cover.project import Project
from opvet.cover.record import REMEASURE
from opvet.cover.review import Review
from opvet.cover.settings import DEFAULT, Component
from opvet.cover.source.file import language
from opvet.report.facts import spans
from opvet.report.source import Excerpt
from opvet.report.text import clip, percent, some
from opvet.results import Report, Result, Status

_MOST_QUOTED = 1000
"""Lines of source in one result. One file may take a quarter, unless there are fewer."""
_WIDEST = 400


def verdict(project: Project, found: Review, approvers: Collection[str] = ()) -> Report:
    """Judge a change. The approvers must come from the CI system."""
    report = Report(command="cover gate", notes=found.notes[:], details={"exempt": found.exempt})
    groups: dict[tuple[str, str], dict[str, Owed]] = {}
    for path, owed in sorted(found.owed.items()):
        for component in project.settings.components_of(path):
            groups.setdefault((component.name, language(path)), {})[path] = owed
    components = {component.name: component for component in project.settings.components}
    approved = set(map(same_person, approvers))
    for (name, kind), files in sorted(groups.items()):
        report.results.append(result := _result(components[name], kind, files, approved))
        if excerpts := _excerpts(project, found, result.details["missing"]):
            result.details["excerpts"] = msgspec.to_builtins(excerpts)
    reasons: dict[str, list[str]] = {}
    for path, reason in found.exempt.items():
        reasons.setdefault(reason, []).append(path)
    exempt = "; ".join(f"{some(paths)} ({reason})" for reason, paths in reasons.items())
    if not project.changes:
        report.notes.append("the diff is empty; is its base the branch that this change targets?")
    elif not found.owed:
        details = {"measured": 0, "covered": 0, "missing": {}}
        message = f"no changed line owes a test: {exempt}"
        report.results.append(Result(f"{DEFAULT}/none", Status.PASS, 0, message, details))
    elif exempt:
        report.notes.append(f"nothing owed for {exempt}")
    if is_device_only(report):
        report.notes.append("the only code that changed runs on a device, so coverage says nothing")
    return report


def is_device_only(report: Report) -> bool:
    """Whether nothing was judged for a reason that no further build or test could remove."""
    due = [result for result in report.results if result.status is not Status.SKIPPED]
    return bool(due) and all(result.details.get("device_only") for result in due)


def _excerpts(project: Project, found: Review, missing: dict[str, list[int]]) -> dict[str, Excerpt]:
    """Quote the missed lines, so that a report needs no checkout. The worst files come first."""
    excerpts: dict[str, Excerpt] = {}
    room = _MOST_QUOTED
    for path in sorted(missing, key=lambda path: -len(missing[path])):
        if room <= 0:
            break
        change, owed = project.changes[path], found.owed[path]
        most = min(room, _MOST_QUOTED // min(len(missing), 4))
        source, taken = project.source(change), found.taken.get(path, {})
        lines = listing.around(missing[path][:most], change, source, owed, taken)[:most]
        for line in lines:
            line.text = clip(line.text, _WIDEST)
        excerpts[path], room = Excerpt(lines, listing.remark(owed)), room - len(lines)
    return excerpts


def _only_device_code(owed: Owed) -> bool:
    return not owed.counts and set(owed.unmeasurable.values()) == {DEVICE_CODE}


def _result(component: Component, kind: str, files: dict[str, Owed], approved: set[str]) -> Result:
    missing = {path: lines for path, owed in files.items() if (lines := owed.missing)}
    measured = sum(len(owed.counts) for owed in files.values())
    covered = measured - sum(map(len, missing.values()))
    no_data = [path for path, owed in files.items() if owed.no_data]
    details = {
        "measured": measured,
        "covered": covered,
        "missing": missing,
        "threshold": float(component.threshold),
        "no_data": no_data,
        "uncompiled": {path: owed.uncompiled for path, owed in files.items() if owed.uncompiled},
        "not_measurable": {
            path: sorted(owed.unmeasurable) for path, owed in files.items() if owed.unmeasurable
        },
        "excluded": {path: owed.excluded for path, owed in files.items() if owed.excluded},
        "owners": component.owners,
    }
    needed = f"{component.threshold.normalize():f}% needed"
    headline = (
        f"{covered} of {measured} changed lines covered ({percent(covered, measured)}), {needed}"
    )
    if no_data:
        headline += f"; no coverage data for {some(no_data)}"
    body = [line for path, owed in files.items() for line in _describe(path, owed)]
    numerator, denominator = component.threshold.as_integer_ratio()
    if not measured:
        headline = "no changed line is measurable"
    if all(map(_only_device_code, files.values())):
        status, details["device_only"] = Status.UNSUPPORTED, True
    elif measured and not no_data and covered * 100 * denominator >= numerator * measured:
        status = Status.PASS
    elif by := [owner for owner in component.owners if same_person(owner) in approved]:
        status, details["approved_by"] = Status.KNOWN, by
        headline = f"approved by {', '.join(by)}: {headline}"
    else:
        status = Status.FAIL if measured else Status.UNSUPPORTED
        cure = "add tests" if measured else "add the data of a build whose tests run this code"
        owners = " or ".join(component.owners)
        body.append(
            f"{cure}, or get approval from {owners}"
            if owners
            else f"{cure}; this component has no owners who could approve it"
        )
    if unseen := sum(len(owed.unmeasurable) for owed in files.values()):
        headline += f"; {unseen} not measurable"
    return Result(f"{component.name}/{kind}", status, 0, "\n".join([headline, *body]), details)


def _describe(path: str, owed: Owed) -> list[str]:
    no_data = "no data; is it built with coverage, or imported by a test?"
    if owed.outdated:
        no_data = f"stale data: the file was edited after {owed.outdated}; {REMEASURE}"
    kinds = {
        no_data: owed.missing * owed.no_data,
        "missed": sorted(set(owed.missing).difference(owed.uncompiled)) * (not owed.no_data),
        "missed, in code that was never compiled or is newer than the data": owed.uncompiled,
        "excluded by markers": owed.excluded,
    }
    for line, reason in sorted(owed.unmeasurable.items()):
        kinds.setdefault(f"not measurable: {reason}", []).append(line)
    return [f"{path}:{','.join(spans(lines))}: {kind}" for kind, lines in kinds.items() if lines]
