"""The commit that a report is about."""

from contextlib import suppress
from pathlib import Path

from opvet import git
from opvet.errors import UsageError
from opvet.results import Revision


def describe(folder: Path, base: str | None) -> Revision | None:
    """Nothing depends on it, so what git cannot tell is left out."""
    found = None
    with suppress(UsageError):
        if git.find_top_level(folder):
            head = git.run(folder, "rev-list", "-1", "--format=%s", "HEAD", "--")
            text = head.decode(errors="replace")
            commit, _, subject = text.removeprefix("commit ").partition("\n")
            edits = git.run(folder, "--no-optional-locks", "status", "--porcelain", "-uno")
            found = Revision(commit, subject.strip()[:200], edited=bool(edits))
            if base:
                found.merge_base, found.base = git.merge_base(folder, base), base
    return found
