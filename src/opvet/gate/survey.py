"""What a project holds that a gate could judge. Files are read, and none is run."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from opvet import git
from opvet.baseline import Baseline
from opvet.cover.source.file import language
from opvet.errors import UsageError
from opvet.gate.cmake import BuildTraits
from opvet.results import Report
from opvet.run.suites import pytest_config
from opvet.support import claimsfile
from opvet.support.audit import Audit
from opvet.support.findings import kinds_of
from opvet.support.model import OpList
from opvet.support.settings import Settings
from opvet.tuning.names import File

_FOREIGN = ("third_party", "thirdparty", "3rdparty", "third-party", "vendor", "extern", "external")
_MADE = ("node_modules", "site-packages", "__pycache__", "_deps")
_TEST_NAMES = ("test_*.py", "*_test.py")
_CHECK = re.compile(rb"\bopvet\.Check\(|^from opvet import .*\bCheck\b", re.MULTILINE)
_REGISTRATION = re.compile(
    rb"^PD_(?:REGISTER|CUSTOM|BUILD)_\w*KERNEL\w*\(|\bXPUKernelSet\(", re.MULTILINE
)
_LAYER = re.compile(rb"^\S*MIOpenDriver\s+conv|MIOpen\(HIP\).*MIOpenDriver\s+conv", re.MULTILINE)
_CTEST = re.compile(rb"^\s*(enable_testing\s*\(|include\s*\(\s*CTest\b)", re.MULTILINE | re.I)
_MOST_READ = 1 << 20


@dataclass
class Survey:
    """Paths start from the project's folder."""

    in_git: bool
    cmake: str = ""
    """The source folder of the CMake project, if it has tests."""
    with_ctest: list[str] = field(default_factory=list)
    """The folders whose CMakeLists.txt turns tests on."""
    traits: BuildTraits = field(default_factory=BuildTraits)
    build: str = "build"
    python_tests: list[str] = field(default_factory=list)
    checks: list[str] = field(default_factory=list)
    claims: list[str] = field(default_factory=list)
    backends: list[str] = field(default_factory=list)
    devices: list[str] = field(default_factory=list)
    """Where the claims say that they hold."""
    comparable: bool = False
    """Whether the claims can be judged with no backend."""
    layers: list[str] = field(default_factory=list)
    databases: list[str] = field(default_factory=list)
    gpus: list[str] = field(default_factory=list)
    never_tested: list[str] = field(default_factory=list)
    """Code that owes no coverage: other people's, and scripts that tests do not run."""


def survey(folder: Path) -> Survey:
    found = Survey(in_git=git.find_top_level(folder) is not None)
    for name in _own_files(folder, found.in_git):
        if database := File.named(folder / name):
            if not database.kind.is_users:
                found.databases.append(str(name.parent))
                found.gpus.append(database.arch.name)
        elif foreign := [index for index, part in enumerate(name.parts) if part in _FOREIGN]:
            found.never_tested.append("/".join(name.parts[: foreign[0] + 1]))
        else:
            _look_into(folder, name, found)
    # A build that was made for another purpose keeps its flags.
    if (folder / "build" / "CMakeCache.txt").exists() and b"-coverage" not in _head(
        folder / "build" / "CMakeCache.txt"
    ):
        found.build = "build/coverage"
    for paths in vars(found).values():
        if isinstance(paths, list):
            paths[:] = sorted(set(paths))
    found.python_tests = _python_suites(folder, found.python_tests)
    found.claims = _outermost(found.claims)
    found.cmake = _cmake_project(folder, found.with_ctest)
    found.comparable = _can_be_judged(folder, found.claims)
    return found


def _look_into(folder: Path, name: PurePosixPath, found: Survey) -> None:
    path = folder / name
    found.traits.see_source(name.suffix)
    if name.name == "CMakeLists.txt" or name.suffix == ".cmake":
        found.traits.see_script(_head(path).decode(errors="replace"))
    if any(fnmatchcase(name.name, pattern) for pattern in _TEST_NAMES):
        found.python_tests.append(str(name))
    elif name.name == "CMakeLists.txt" and _CTEST.search(_head(path)):
        found.with_ctest.append(str(name.parent))
    elif name.name in ("setup.py", "noxfile.py"):
        found.never_tested.append(str(name))
    elif name.suffix == ".py" and _CHECK.search(_head(path)):
        found.checks.append(str(name))
        found.never_tested.append(str(name))
    elif name.suffix == ".toml" and (listed := _claims_in(path)):
        found.claims.append(str(name))
        found.backends += filter(None, [listed.backend])
        found.devices += filter(None, [listed.backend and listed.device])
    elif language(name.name) == "cpp" and _REGISTRATION.search(_head(path)):
        found.claims.append(name.parts[0])
    elif name.suffix in (".txt", ".log", ".list") and _LAYER.search(_head(path)):
        found.layers.append(str(name))


def _suite_of(test: PurePosixPath) -> str:
    """Name a folder where there is one, so that tests added later are run too."""
    for depth, part in enumerate(test.parts[:-1], 1):
        if part in ("test", "tests", "unittests"):
            return "/".join(test.parts[:depth])
    return test.parts[0]


def _python_suites(folder: Path, tests: list[str]) -> list[str]:
    """Leave the choice to pytest's rules where the project sets them, or has tests at its top."""
    suites = _outermost(sorted({_suite_of(PurePosixPath(test)) for test in tests}))
    with suppress(UsageError):
        root, options = pytest_config.find(folder) or (None, {})
        if root == folder and {"testpaths", "python_files", "norecursedirs"} & options.keys():
            return ["."] if any(pytest_config.test_files(folder)) else []
        if any("/" not in test for test in tests):
            collected = {str(path.relative_to(folder)) for path in pytest_config.test_files(folder)}
            # The top folder may also hold other people's tests.
            return ["."] if collected.issubset(tests) else suites
    return suites


def _cmake_project(folder: Path, with_ctest: list[str]) -> str:
    """CTest sees tests only if the top CMakeLists.txt of their project turns them on."""
    tops = [
        name
        for name in with_ctest
        if not any((folder / up / "CMakeLists.txt").exists() for up in PurePosixPath(name).parents)
    ]
    return min(tops, key=lambda name: name.count("/"), default="")


def _outermost(paths: list[str]) -> list[str]:
    return [path for path in paths if set(map(str, PurePosixPath(path).parents)).isdisjoint(paths)]


def _claims_in(path: Path) -> OpList | None:
    with suppress(UsageError):
        if b"ops" in _head(path) and (listed := claimsfile.read(path)).claims:
            return listed
    return None


def _can_be_judged(folder: Path, claims: list[str]) -> bool:
    """Whether these claims can be held to one another, with no backend."""
    settings = Settings(claims=[str(folder / name) for name in claims])
    with suppress(UsageError):
        report = Audit(settings, Baseline([], kinds_of)).run(lambda _: Report(command="check"))
        return report.verdict in ("passed", "failed")
    return False


def _head(path: Path) -> bytes:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as stream:
                return stream.read(_MOST_READ).removeprefix(b"\xef\xbb\xbf")
    return b""


def _own_files(folder: Path, in_git: bool) -> Iterator[PurePosixPath]:
    """List the files, less what git ignores, and hidden folders, builds and environments."""
    listed = {*git.tracked_files(folder), *git.untracked_files(folder)} if in_git else None
    wanted = {str(up) for name in listed or () for up in PurePosixPath(name).parents}
    for place, below, names in os.walk(folder):
        here = PurePosixPath(os.path.relpath(place, folder))
        if here.parts and {"CMakeCache.txt", "pyvenv.cfg"} & set(names):
            below.clear()
            continue
        below[:] = [
            name
            for name in below
            if name[0] != "."
            and name not in _MADE
            and (listed is None or str(here / name) in wanted)
        ]
        for path in (here / name for name in names):
            # TOML cannot hold a name that is not text.
            if (listed is None or str(path) in listed) and str(path).isprintable():
                yield path
