"""The part of pytest's configuration that decides which files are tests."""

import functools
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


def test_files(folder: Path) -> Iterator[Path]:
    folder = Path(os.path.normpath(folder))
    root, options = find(folder) or (None, {})

    def listed(key: str) -> list[str]:
        value = options.get(key, _DEFAULTS.get(key, ""))
        return value.split() if isinstance(value, str) else list(map(str, value))

    def matches(path: Path, key: str) -> bool:
        return any(
            fnmatch(str(path), f"*/{pattern}") if "/" in pattern else fnmatch(path.name, pattern)
            for pattern in listed(key)
        )

    def walk(path: Path) -> Iterator[Path]:
        if path.is_file() and path.suffix == ".py" and matches(path, "python_files"):
            yield path
        elif path.is_dir() and (path in tops or not _is_left_out(path)):
            try:
                children = sorted(path.iterdir())
            except OSError as error:
                raise UsageError(f"{path}: cannot read: {error.strerror}") from error
            for child in children:
                if not (child.is_dir() and matches(child, "norecursedirs")):
                    yield from walk(child)

    preferred = listed("testpaths") if root == folder else []
    tops = [
        path for pattern in preferred if pattern != "." for path in sorted(folder.glob(pattern))
    ]
    tops = tops or [folder]
    for top in tops:
        yield from walk(top)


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
