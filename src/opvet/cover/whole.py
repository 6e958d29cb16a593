"""The files of a report on the whole project, as against one on a change."""

from functools import partial
from pathlib import Path

from opvet import git
from opvet.cover.data import Coverage
from opvet.cover.project import Project
from opvet.cover.record import Entry, FileCoverage
from opvet.cover.source.file import language
from opvet.errors import UsageError
from opvet.report.text import some


def complete(project: Project, coverage: Coverage) -> None:
    """Drop what git ignores, and add the Python that no test imported."""
    root, repository = project.root, project.repository
    if not (git.find_top_level(root) and git.tracked_files(root)):
        return
    ignored = set(git.ignored_paths(root))
    folders = tuple(path for path in ignored if path.endswith("/"))
    paths = {name: repository.local(name) for name in coverage.files}
    dropped = sorted(n for n, path in paths.items() if path.startswith(folders) or path in ignored)
    for name in dropped:
        del coverage.files[name]
    if dropped:
        coverage.notes.append(f"left out, as git ignores them: {some([paths[n] for n in dropped])}")
    # Data of a C++ build alone does not show that no test imports a file.
    if not any(language(name) == "python" for name in paths):
        return
    for path in repository.files.union(git.new_files(root)).difference(paths.values()):
        ours = language(path) == "python" and not (root / path).is_symlink()
        if ours and repository.holds(path) and project.settings.owes_tests(path):
            coverage.files[path] = [Entry((path,), partial(_never_run, root, coverage.notes))]


def _never_run(root: Path, notes: list[str], path: Path) -> FileCoverage | None:
    from opvet.cover.formats import coveragepy

    try:
        record = coveragepy.record_of([], None, root, notes, path)
    except UsageError:
        notes.append(f"{path}: left out: no test imports it, and it is not valid Python")
        return None
    return record if record and record.lines else None
