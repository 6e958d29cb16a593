"""What decides the code that tests reach, beside the repository: packages, options, variables."""

import hashlib
import os
import re
import subprocess
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from opvet import git
from opvet.errors import UsageError
from opvet.redaction import Secrets
from opvet.run.model import Test

_PROBE = "import sys; print(sys.implementation.name, sys.version.split()[0], *sys.path, sep='\\n')"
_PACKAGE = re.compile(r"(?!pip-)([^-]+)-([^-]+)(-py.*)?\.(dist|egg)-info")
_OPTION = re.compile(r"(?m)^(\w+):BOOL=(.*)|^(CMAKE_BUILD_TYPE):\w+=(.*)")
_BOOKKEEPING = re.compile(r"_|OLDPWD|SHLVL|PYTEST_CURRENT_TEST|OPVET_.*|.*\W.*")


def builds(suites: Sequence[str]) -> tuple[str, ...]:
    """Find the folders that hold the programs of these suites."""
    found = []
    for path in (Path(suite).resolve() for suite in suites if ".py" not in Path(suite).name):
        above = [up for up in (path, *path.parents) if (up / "CMakeCache.txt").is_file()]
        found += above[:1] or [path] * (path / "CTestTestfile.cmake").is_file()
    return tuple(dict.fromkeys(map(str, found)))


def installed(tests: Sequence[Test], suites: Sequence[str]) -> dict[str, list[str]]:
    """List the versions that each kind of test runs with, and the options of each build."""
    root = git.top_level(Path())
    found: dict[str, set[str]] = {}
    for is_file, python in {(test.has_cases, test.interpreter()) for test in tests}:
        if python:
            title = "the test files' Python" if is_file else "CTest's Python"
            found.setdefault(title, set()).update(_versions(python, root))
    for folder in map(Path, builds(suites)):
        with suppress(OSError):
            options = _OPTION.findall((folder / "CMakeCache.txt").read_text(errors="replace"))
            found[f"the build in {folder.name}"] = {"=".join(filter(None, o)) for o in options}
    return {title: sorted(facts) for title, facts in found.items()}


def _versions(python: str, root: Path) -> Iterator[str]:
    try:
        done = subprocess.run([python, "-c", _PROBE], capture_output=True, timeout=60, check=True)
    except (OSError, subprocess.SubprocessError):
        return  # The tests will say what is wrong with it.
    name, version, *search = os.fsdecode(done.stdout).splitlines()
    yield f"{name} {version}"
    # The project's own version may change with every commit, and its files are mapped.
    for folder in (Path(each).resolve() for each in search):
        if folder.name.endswith("-packages") or not folder.is_relative_to(root):
            for info in folder.glob("*-info"):
                if (package := _PACKAGE.fullmatch(info.name)) and not _is_from(root, info):
                    yield f"{package[1]} {package[2]}"


def _is_from(root: Path, info: Path) -> bool:
    origin = info / "direct_url.json"
    return origin.is_file() and bool(
        re.search(re.escape(root.as_uri()) + '["/]', origin.read_text(errors="replace"))
    )


def variables() -> dict[str, str]:
    """Digest each variable, too briefly to give its value away."""
    hide = Secrets().hide
    return {
        name: hashlib.sha256(os.fsencode(hide(f"{name}={value}"))).hexdigest()[:4]
        for name, value in os.environ.items()
        if not _BOOKKEEPING.fullmatch(name)
    }


def readers(root: Path, names: Collection[str]) -> Iterable[tuple[str, str]]:
    """Pair each file that quotes or expands one of these variables with its name."""
    either = "|".join(sorted(name for name in names if not _BOOKKEEPING.fullmatch(name)))
    pattern = rf"""["']({either})["']|\$\{{?({either})([^A-Za-z0-9_]|$)"""
    options = "--no-color", "--no-line-number", "--no-column", "-zoIE"
    with suppress(UsageError):  # git grep fails when nothing matches.
        found = os.fsdecode(git.run(root, "grep", *options, pattern)) if either else ""
        return sorted(set(re.findall(r"([^\0\n]+)\0\W+(\w+)", found)))
    return ()
