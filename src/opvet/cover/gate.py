"""The verdict on the changed lines of each component and language."""

from collections.abc import Collection, Iterable
from decimal import Decimal
from itertools import chain
from typing import NamedTuple

from opvet import git
from opvet.cover import data
from opvet.cover.approval import same_person
from opvet.cover.owed import Owed, judge
from opvet.cover.paths import MAP_HINT, is_absolute
from opvet.cover.project import Project
from opvet.cover.settings import DEFAULT, Component
from opvet.cover.source import Source, language
from opvet.errors import UsageError
from opvet.git.diff import Change
from opvet.results import Report, Result, Status


class Review(NamedTuple):
    """What the data says about a change."""

    owed: dict[str, Owed]
    exempt: dict[str, str]
    """Why each other file owes nothing."""
    notes: list[str]


def review(project: Project) -> Review:
    exempt = {
        path: reason
        for path, change in project.changes.items()
        if (reason := _exemption(project, change))
    }
    changes = {path: change for path, change in project.changes.items() if path not in exempt}
    options, judged = project.options, {}
    with data.read(options.data, project.repository, changes, options.gcov) as coverage:
        for path, change in changes.items():
            record = coverage.load(path)
            if not record and language(path) == "other":
                exempt[path] = "not C++ or Python"
                continue
            source = project.source(change)
            lines = _changed_lines(change, source)
            owed = judge(path, lines, source, record, project.root, coverage.notes)
            if owed.counts or owed.unmeasurable:
                judged[path] = owed
            else:
                exempt[path] = (
                    "excluded by markers" if owed.excluded else "no executable line changed"
                )
        if any(owed.no_data for owed in judged.values()) and not coverage.files:
            _require_a_match(project, chain(*coverage.listings), changes)
    return Review(judged, exempt, [*project.notes, *coverage.remarks(), *_doubts(project)])


def _exemption(project: Project, change: Change) -> str | None:
    if change.deleted:
        return "deleted"
    if change.link:
        return "a link or a submodule"
    if not change.added and not change.opaque:
        return "renamed" if change.old_path not in (None, change.path) else "no line added"
    if project.settings.is_test(change.path):
        return "a test"
    return None if project.settings.components_of(change.path) else "excluded"


def _changed_lines(change: Change, source: Source) -> list[int]:
    if not change.opaque:
        return change.added
    if not source.whole or change.old_path == change.path:
        raise UsageError(
            f"{change.path}: the diff does not show which of its lines changed",
            "make the diff with git diff --text, or use --base",
        )
    return list(range(1, len(source.lines) + 1))


def _require_a_match(
    project: Project, found: Iterable[tuple[str, ...]], changed: Iterable[str]
) -> None:
    """Tell data that lacks a file from data that is about some other tree."""
    repository = project.repository
    paths = []
    for spellings in found:
        if repository.matches(spellings):
            return
        paths.append(repository.mapped(spellings[0]))
    # With no sources here, all that can be asked is whether the paths lie under the root.
    sourceless = not any(map(repository.holds, changed))
    if not paths or (sourceless and not all(map(is_absolute, map(repository.local, paths)))):
        return
    raise UsageError(
        f"the root {project.root} matches no path in the data, such as {paths[0]}",
        f"give the repository with --root, or {MAP_HINT}",
    )


def _doubts(project: Project) -> list[str]:
    settings, notes = project.settings, []
    if settings.has_patterns:
        notes += settings.unmatched(project.repository.files.union(project.changes))
    if project.tip:
        builds = tuple(
            f"{project.repository.local(str(path.resolve()))}/" for path in project.options.data
        )
        untracked = [
            path
            for path in git.untracked_files(project.root)
            if language(path) != "other"
            and not path.startswith(builds)
            and not settings.is_test(path)
        ]
        if untracked:
            notes.append(f"not judged, since git does not track them: {_some(untracked)}")
    return notes


def gate(project: Project, approvers: Collection[str] = ()) -> Report:
    """Judge a change. The approvers must come from the CI system."""
    return verdict(project, review(project), approvers)


def verdict(project: Project, found: Review, approvers: Collection[str] = ()) -> Report:
    report = Report(command="cover gate", notes=found.notes[:], details={"exempt": found.exempt})
    groups: dict[tuple[str, str], dict[str, Owed]] = {}
    for path, owed in sorted(found.owed.items()):
        for component in project.settings.components_of(path):
            groups.setdefault((component.name, language(path)), {})[path] = owed
    components = {component.name: component for component in project.settings.components}
    approved = set(map(same_person, approvers))
    for (name, kind), files in sorted(groups.items()):
        report.results.append(_result(components[name], kind, files, approved))
    reasons: dict[str, list[str]] = {}
    for path, reason in found.exempt.items():
        reasons.setdefault(reason, []).append(path)
    exempt = "; ".join(f"{_some(paths)} ({reason})" for reason, paths in reasons.items())
    if not project.changes:
        report.notes.append("the diff is empty; is its base the branch that this change targets?")
    elif not groups:
        details = {"measured": 0, "covered": 0, "missing": {}}
        message = f"no changed line owes a test: {exempt}"
        report.results.append(Result(f"{DEFAULT}/none", Status.PASS, 0, message, details))
    elif exempt:
        report.notes.append(f"nothing owed for {exempt}")
    return report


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
        headline += f"; no coverage data for {_some(no_data)}"
    body = [line for path, owed in files.items() for line in _describe(path, owed)]
    numerator, denominator = component.threshold.as_integer_ratio()
    if not measured:
        status, headline = Status.UNSUPPORTED, "no changed line is measurable"
    elif not no_data and covered * 100 * denominator >= numerator * measured:
        status = Status.PASS
    elif by := [owner for owner in component.owners if same_person(owner) in approved]:
        status, details["approved_by"] = Status.KNOWN, by
        headline = f"approved by {', '.join(by)}: {headline}"
    else:
        status = Status.FAIL
        owners = " or ".join(component.owners)
        body.append(
            f"add tests, or get approval from {owners}"
            if owners
            else "add tests; this component has no owners who could approve it"
        )
    if unseen := sum(len(owed.unmeasurable) for owed in files.values()):
        headline += f"; {unseen} not measurable"
    return Result(f"{component.name}/{kind}", status, 0, "\n".join([headline, *body]), details)


def _describe(path: str, owed: Owed) -> list[str]:
    kinds = {
        "no data; is it built with coverage, or imported by a test?": owed.missing * owed.no_data,
        "missed": sorted(set(owed.missing).difference(owed.uncompiled)) * (not owed.no_data),
        "missed, in functions that were never compiled or are newer than the data": owed.uncompiled,
        "excluded by markers": owed.excluded,
    }
    for line, reason in sorted(owed.unmeasurable.items()):
        kinds.setdefault(f"not measurable: {reason}", []).append(line)
    return [f"{path}:{spans(lines)}: {kind}" for kind, lines in kinds.items() if lines]


def percent(part: int, whole: int) -> str:
    """Round down, so that what falls short of a threshold never seems to reach it."""
    return f"{Decimal(part * 10000 // whole).scaleb(-2).normalize():f}%" if whole else "-"


def spans(lines: list[int]) -> str:
    """Write ascending line numbers as 1-3,7."""
    runs: list[list[int]] = []
    for line in lines:
        if runs and runs[-1][-1] == line - 1:
            runs[-1][1:] = [line]
        else:
            runs.append([line])
    return ",".join("-".join(map(str, run)) for run in runs)


def _some(paths: list[str]) -> str:
    return ", ".join(paths[:3]) + (f" and {len(paths) - 3} more" if len(paths) > 3 else "")
