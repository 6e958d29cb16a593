"""Which changed files owe a test, what the data says of them, and why the rest owe none."""

from bisect import bisect
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

from opvet import git
from opvet.cover import data
from opvet.cover.listing import Taken, taken_by_line
from opvet.cover.owed import Owed, judge
from opvet.cover.paths import MAP_HINT, file_name, is_absolute
from opvet.cover.project import Project
from opvet.cover.source import comments
from opvet.cover.source.file import Source, language
from opvet.errors import UsageError
from opvet.git.diff import Change
from opvet.report.text import some


class Review(NamedTuple):
    """What the data says about a change."""

    owed: dict[str, Owed]
    exempt: dict[str, str]
    """Why each other file owes nothing."""
    notes: list[str]
    taken: dict[str, Taken]


def review(project: Project) -> Review:
    exempt = {
        path: reason
        for path, change in project.changes.items()
        if (reason := _exemption(project, change))
    }
    changes = {path: change for path, change in project.changes.items() if path not in exempt}
    options, judged, taken = project.options, {}, {}
    with data.read(options.data, project.repository, changes, options.gcov) as coverage:
        for path, change in changes.items():
            record = coverage.load(path, even_outdated=language(path) != "other")
            if not record and language(path) == "other":
                exempt[path] = "not C++ or Python"
                continue
            if not record and project.settings.is_documentation(path):
                exempt[path] = "documentation"
                continue
            source = project.source(change)
            lines = _changed_lines(change, source)
            if record and coverage.outdated(path):
                # Its counts are of other lines, and so is its silence.
                source.fit(record, path)
                record = None
            owed = judge(path, lines, source, record, project.root, coverage.notes)
            owed.outdated = coverage.outdated(path)
            if owed.counts or owed.unmeasurable:
                judged[path] = owed
                if record and record.branches:
                    source.apply_markers(record, path)
                    taken[path] = taken_by_line(record.branches)
            else:
                exempt[path] = (
                    "excluded by markers" if owed.excluded else "no executable line changed"
                )
        unknown = [path for path, owed in judged.items() if owed.no_data]
        if unknown and not any(map(project.repository.holds, changes)):
            _require_the_diffs_root(project, unknown)
        if unknown and not coverage.files:
            _require_a_match(project, chain(*coverage.listings), changes)
    if not judged:
        _require_the_changes_tree(project)
    return Review(judged, exempt, [*project.notes, *coverage.remarks(), *_doubts(project)], taken)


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
        same = comments.recommented(change, source)
        return [line for line in change.added if line not in same]
    if not source.whole or change.old_path == change.path:
        raise UsageError(
            f"{change.path}: the diff does not show which of its lines changed",
            "make the diff with git diff --text, or use --base",
        )
    return list(range(1, len(source.lines) + 1))


def _require_the_changes_tree(project: Project) -> None:
    """Tell a change that only removes code from a diff that is reversed, or a bare checkout."""
    removals = [
        change
        for path, change in project.changes.items()
        if change.removed and not change.added and language(path) != "other"
    ]
    if not project.tip and removals and all(_is_undone(project, one) for one in removals):
        raise UsageError(
            f"{removals[0].path}: stale diff: the file still has the lines that the diff removes",
            "if the diff is reversed, make it with git diff BASE...HEAD",
        )
    if (
        project.tip
        and project.changes
        and not any(map(project.repository.holds, project.repository.files))
        and git.run(project.root, "ls-tree", "HEAD")
    ):
        raise UsageError(f"{project.root}: no file is checked out", "run git checkout HEAD")


def _is_undone(project: Project, change: Change) -> bool:
    """Whether a file is as it was before a change that only removes lines."""
    source = Source.read(project.root / change.path)
    places = [place for place, _ in change.removed]
    old = {place + gone: text for gone, (place, text) in enumerate(change.removed)}
    old |= {line + bisect(places, line): text for line, text in change.shown.items()}
    # Of two equal lines, the one that stays looks like the one that went.
    return (
        source is not None
        and len(set(old.values())) > 1
        and all(source.line(line).strip() == text.strip() for line, text in old.items())
        and max(old) <= len(source.lines)
    )


def _require_the_diffs_root(project: Project, absent: list[str]) -> None:
    """Tell a file that has no data from one that lies a few folders above or below the root."""
    by_name = {file_name(path): path for path in absent}
    for name in sorted(project.repository.files):
        path = by_name.get(file_name(name))
        if path and path != name and (name.endswith(f"/{path}") or path.endswith(f"/{name}")):
            raise UsageError(
                f"the root {project.root} matches no path in the diff: it has {name}, not {path}",
                "give the folder that the diff's paths start from with --root",
            )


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
            for path in git.new_files(project.root)
            if language(path) != "other"
            and not path.startswith(builds)
            and not settings.is_test(path)
        ]
        if untracked:
            notes.append(f"not judged, since git does not track them: {some(untracked)}")
    return notes
