"""The map of tests that a gate may believe: one from the target branch, not from the change."""

import os
import shutil
from pathlib import Path

from opvet import git
from opvet.errors import UsageError
from opvet.run.reach import mapfile
from opvet.run.reach.changes import is_code


def secure(maps: list[Path], root: Path, base: str, copies: Path) -> None:
    """Copy the maps to a new folder before the change's build can alter them, or say why not."""
    changed = set(git.changed_paths(root, git.merge_base(root, base)))
    tip, paths = git.commit(root, base), mapfile.files_in(maps)
    copies.mkdir()
    for number, path in enumerate(paths):
        # The change could also add a link, on the way to a file of its own.
        steps = {each.parent.resolve() / each.name for each in (path, *path.parents)}
        if any(os.path.relpath(step, root) in changed for step in (*steps, path.resolve())):
            raise UsageError(f"{path} is part of the change")
        for part in mapfile.read(path):
            if not git.is_ancestor(root, part.commit, tip):
                raise UsageError(f"{path} was made at {part.commit[:12]}, which is not on {base}")
            if edited := sorted(filter(is_code, part.uncommitted.keys() & changed)):
                raise UsageError(f"{path} was made with the change's own {edited[0]}")
        shutil.copyfile(path, copies / str(number))
