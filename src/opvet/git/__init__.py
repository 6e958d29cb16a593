"""Queries to git, in forms whose output does not depend on the user's git configuration."""

import os
import re
import subprocess
from pathlib import Path

from opvet.errors import UsageError

_DEEPEN = "fetch the history: git fetch --unshallow, or fetch-depth: 0 in actions/checkout"

# diff-index is plumbing: it ignores most diff.* settings, and never writes the index.
_DIFF = (
    "diff-index --patch --unified=0 --inter-hunk-context=0 --find-renames -l0 --irreversible-delete"
    " --diff-algorithm=myers --indent-heuristic --ignore-cr-at-eol"
    " --ignore-submodules=dirty --submodule=short"
    " --no-color --no-ext-diff --no-textconv --src-prefix=a/ --dst-prefix=b/"
    # Without --text, a line in .gitattributes could hide a source file's changes.
    " --text"
)

_MARKS_OF_TOOLS = ("CMakeCache.txt", "CTestTestfile.cmake", "pyvenv.cfg")
_BUILT = re.compile(
    r"(?:^|/)(?:CMakeFiles|Testing|_deps)/"
    r"|(?:CTestTestfile|cmake_install|\]_include|\]_tests)\.cmake$"
)


def _call(folder: Path, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    environment = {**os.environ, "LC_ALL": "C", "GIT_DIFF_OPTS": ""}
    try:
        return subprocess.run(
            ["git", "-C", folder, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=environment,
        )
    except OSError as error:
        raise UsageError(f"cannot run git: {error.strerror}", "install git") from error


def run(folder: Path, *arguments: str) -> bytes:
    """Return the output of a git command that must succeed."""
    done = _call(folder, *arguments)
    if done.returncode:
        cause = os.fsdecode(done.stderr).strip().removeprefix("fatal: ")
        command = next(word for word in arguments if not word.startswith("-"))
        raise UsageError(f"{folder}: git {command} failed: {cause}")
    return done.stdout


def _line(output: bytes) -> str:
    return os.fsdecode(output).removesuffix("\n")


def top_level(folder: Path) -> Path:
    """Return the root of the working tree that holds `folder`."""
    return Path(_line(run(folder, "rev-parse", "--show-toplevel")))


def find_top_level(folder: Path) -> Path | None:
    """Like `top_level`, but None outside a working tree, and without needing git."""
    folder = folder.resolve()
    return next((path for path in (folder, *folder.parents) if (path / ".git").exists()), None)


def _is_shallow(root: Path) -> bool:
    return _line(run(root, "rev-parse", "--is-shallow-repository")) == "true"


def commit(root: Path, revision: str) -> str:
    """Return the full hash of a revision."""
    done = _call(root, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    if not done.returncode:
        return _line(done.stdout)
    if ".." in revision:
        raise UsageError(f'"{revision}" is a range', "name one revision, such as origin/main")
    if _is_shallow(root):
        raise UsageError(f'revision "{revision}" is not in this shallow clone', _DEEPEN)
    raise UsageError(f'unknown revision "{revision}"', "fetch it, or name it as origin/BRANCH")


def merge_base(root: Path, revision: str) -> str:
    """Return the commit at which HEAD left `revision`."""
    tip = commit(root, revision)
    base = _line(_call(root, "merge-base", tip, "HEAD").stdout)
    if _is_shallow(root):
        # History that is cut off above the commit found could hide a nearer one.
        if not base or run(root, "rev-list", "--max-parents=0", tip, "HEAD", f"^{base}"):
            raise UsageError(f'this shallow clone lacks the merge base with "{revision}"', _DEEPEN)
    elif not base:
        raise UsageError(f'HEAD and "{revision}" share no history', "name the target branch")
    return base


def read_file(root: Path, revision: str, path: str) -> bytes | None:
    """Return a file as it is at a revision, or None if it is not there."""
    if not run(root, "--literal-pathspecs", "ls-tree", revision, "--", path):
        return None
    return run(root, "cat-file", "blob", f"{revision}:./{path}")


def tracked_files(root: Path) -> list[str]:
    return _paths(run(root, "ls-files", "-z"))


def untracked_files(root: Path) -> list[str]:
    """List the files that are neither tracked nor ignored."""
    return _paths(run(root, "ls-files", "-z", "--others", "--exclude-standard"))


def new_files(root: Path) -> list[str]:
    """List the untracked files that someone wrote: those of no build folder or environment."""
    paths = untracked_files(root)
    marks = (path.rpartition("/") for path in paths)
    made = {folder + slash for folder, slash, name in marks if name in _MARKS_OF_TOOLS}
    # A build among the sources has no folder of its own, so its files go by their names.
    mixed = tuple(folder for folder in made if (root / folder / "CMakeLists.txt").exists())
    apart = tuple(made.difference(mixed, [""]))
    return [
        path
        for path in paths
        if not path.startswith(apart)
        and not (path.startswith(mixed) and _is_built(root / path, path))
    ]


def _is_built(file: Path, path: str) -> bool:
    return bool(_BUILT.search(path)) or (not file.suffix and os.access(file, os.X_OK))


def ignored_paths(root: Path) -> list[str]:
    """List what is ignored. A folder ends in a slash, and stands for all that it holds."""
    options = "-z", "--others", "--ignored", "--exclude-standard", "--directory"
    return _paths(run(root, "ls-files", *options))


def _paths(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]


def changed_paths(root: Path, base: str) -> list[str]:
    """List the tracked paths that differ from a commit. A move counts as both of its names."""
    options = "--name-only", "-z", "--no-renames", "--no-relative", "--ignore-submodules=untracked"
    return _paths(run(root, "--no-optional-locks", "diff", *options, base, "--"))


def is_ancestor(root: Path, commit: str, of: str) -> bool:
    return not _call(root, "merge-base", "--is-ancestor", commit, of).returncode


def diff_since(root: Path, base: str) -> bytes:
    """Return the patch from a commit to the tracked files of the working tree."""
    return run(root, *_DIFF.split(), base, "--")
