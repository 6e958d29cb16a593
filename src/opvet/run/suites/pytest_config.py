"""The part of pytest's configuration that decides which files are tests."""

import functools
import glob
import os
import tomllib
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from opvet import files
from opvet.errors import UsageError

_SECTIONS = {
    "pytest.toml": "pytest",
    ".pytest.toml": "pytest",
    "pytest.ini": "pytest",
    ".pytest.ini": "pytest",
    "pyproject.toml": "tool.pytest",
    "tox.ini": "pytest",
    "setup.cfg": "tool:pytest",
}
_DEFAULTS = {
    "python_files": "test_*.py *_test.py",
    "norecursedirs": "*.egg .* _darcs build CVS dist node_modules venv {arch}",
}


@functools.cache
def find(folder: Path) -> tuple[Path, dict[str, Any]] | None:
    """Return the folder of the nearest configuration, and its options."""
    for name, section in _SECTIONS.items():
        if (path := folder / name).is_file():
            text = files.read_text(path)
            if "pytest." in name or f"[{section}" in text:
                return folder, _options(path, text, section)
    return None if folder == folder.parent else find(folder.parent)


def root(folder: Path) -> Path:
    """Return the folder that pytest takes as the root of a file in `folder`."""
    if found := find(folder):
        return found[0]
    for name in ("pyproject.toml", "setup.py"):
        for parent in (folder, *folder.parents):
            if (parent / name).is_file():
                return parent
    return Path.cwd() if folder.is_relative_to(Path.cwd()) else folder


def listed(folder: Path, key: str) -> list[str]:
    value = (find(folder) or (None, {}))[1].get(key, _DEFAULTS.get(key, ""))
    return value.split() if isinstance(value, str) else list(map(str, value))


def tops(folder: Path) -> list[Path]:
    """Return the places in which to look for the tests of a folder."""
    found = find(folder)
    preferred = listed(folder, "testpaths") if found and found[0] == folder else []
    matches = [sorted(glob.glob(p, root_dir=folder, recursive=True)) for p in preferred]
    return [Path(os.path.normpath(folder / name)) for each in matches for name in each] or [folder]


def walk(folder: Path) -> Iterator[Path]:
    """Yield every file that pytest would look at."""
    starts, left_out = tops(folder), listed(folder, "norecursedirs")

    def below(path: Path) -> Iterator[Path]:
        if path.is_file():
            yield path
        elif path.is_dir() and (path in starts or not _is_left_out(path)):
            try:
                children = sorted(path.iterdir())
            except OSError as error:
                raise UsageError(f"{path}: cannot read: {error.strerror}") from error
            for child in children:
                if not (child.is_dir() and _matches(child, left_out)):
                    yield from below(child)

    for top in starts:
        yield from below(top)


def test_files(folder: Path) -> Iterator[Path]:
    folder = Path(os.path.normpath(folder))
    patterns = listed(folder, "python_files")
    return (path for path in walk(folder) if path.suffix == ".py" and _matches(path, patterns))


def _matches(path: Path, patterns: list[str]) -> bool:
    return any(
        fnmatch(str(path), f"*/{pattern}") if "/" in pattern else fnmatch(path.name, pattern)
        for pattern in patterns
    )


def _is_left_out(folder: Path) -> bool:
    loops = folder.is_symlink() and folder.parent.resolve().is_relative_to(folder.resolve())
    return loops or (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()


def _options(path: Path, text: str, section: str) -> dict[str, Any]:
    import configparser

    try:
        if path.suffix == ".toml":
            table = tomllib.loads(text)
            for key in section.split("."):
                table = table.get(key, {})
            return dict(table.get("ini_options", table))
        parser = configparser.ConfigParser(interpolation=None, strict=False)
        parser.read_string(text, str(path))
        return dict(parser[section]) if section in parser else {}
    except (tomllib.TOMLDecodeError, configparser.Error) as error:
        raise UsageError(f"{path}: cannot read pytest's settings: {error}") from error
