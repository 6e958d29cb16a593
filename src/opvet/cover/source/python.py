"""What coverage.py's own parser says about a Python source."""

import ast
import contextlib
import functools
import importlib.util
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, cast

import coverage
from coverage.parser import PythonParser

from opvet.cover.source import kernels
from opvet.errors import UsageError


class Function(NamedTuple):
    name: str
    first: int
    body: range


class Module(NamedTuple):
    parser: PythonParser
    functions: list[Function]
    kernels: list[range]
    """The bodies that are compiled for a device."""


# Parallel data files ask for the same source one after another.
@functools.lru_cache(maxsize=1)
def parse(text: bytes, root: Path) -> Module:
    """Parse a source, with the exclusions of the project at `root`. Raises SyntaxError."""
    exclude = _exclusions(root)
    try:
        with warnings.catch_warnings(action="ignore"):
            code = importlib.util.decode_source(text) + "\n"
            tree = ast.parse(code)
            parser = PythonParser(code, exclude=exclude)
            parser.parse_source()
        bodies = kernels.bodies(tree) if kernels.MENTION.search(text) else []
        return Module(parser, list(_functions(tree, "")), bodies)
    # Python's parser reports deep nesting as a lack of memory.
    except (coverage.CoverageException, ValueError, RecursionError, MemoryError) as error:
        raise SyntaxError(str(error) or "nested too deeply") from error


@functools.cache
def _exclusions(root: Path) -> str:
    try:
        # coverage.py looks for its settings in the current folder.
        with contextlib.chdir(root if root.is_dir() else "."):
            settings = coverage.Coverage(data_file=None)
    except coverage.CoverageException as error:
        raise UsageError(f"{root}: coverage.py's settings: {error}") from error
    patterns = cast(list[str], settings.get_option("report:exclude_lines"))
    return "|".join(f"(?:{pattern})" for pattern in patterns)


def _functions(parent: ast.AST, prefix: str) -> Iterator[Function]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            body = range(node.body[0].lineno, (node.end_lineno or 0) + 1)
            yield Function(prefix + node.name, node.lineno, body)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield from _functions(node, f"{prefix}{node.name}.")
        elif not isinstance(node, ast.expr):
            yield from _functions(node, prefix)
