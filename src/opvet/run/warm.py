"""Which modules a Python program is sure to import before it does anything else.

Only those may be imported ahead of it. `guest.template` checks again when the program runs.
"""

import ast
import functools
import os
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from opvet.processes.guest.forking import FRAMEWORKS
from opvet.processes.pool import Launch, WarmStart
from opvet.run.settings import Settings

_HARMLESS_CALLS = re.compile(
    r"(pytest\.(fixture|hookimpl|param|mark\..*)|unittest\.skip.*|os\.path\..*|os\.getenv"
    r"|os\.environ\.get|sys\.path\.(append|insert)|logging\.getLogger|re\.compile|(pathlib\.)?Path"
    r"|str|int|range|list|dict|set|tuple)"
)
_EARLY_HOOK = re.compile(
    rb"import\s*\*|\bpytest_(?!runtest_|generate_tests|collection_modifyitems|ignore_collect)"
)
_OPTIONS = re.compile(r"-[uBOsSEIPbq]+|-[WX].+")


def plan_command(launch: Launch, settings: Settings) -> None:
    """Give a launch a warm start if it is a Python script, `-m unittest` or pytest on one file."""
    argv = list(launch.argv)
    as_pytest = os.path.basename(argv[0]) in ("pytest", "py.test")
    if as_pytest:
        with suppress(OSError), open(os.path.join(launch.cwd, argv[0]), "rb") as script:
            argv[:0] = [os.fsdecode(script.readline(300)).strip().removeprefix("#!")]
    if not re.fullmatch(r"python[\d.]*", os.path.basename(argv[0])):
        return
    count = 1
    while count < len(argv) and (_OPTIONS.fullmatch(argv[count]) or argv[count] in ("-W", "-X")):
        count += 2 if argv[count] in ("-W", "-X") else 1
    program = argv[count:]
    if not program:
        return
    first = launch.cwd
    if program[0] != "-m":
        first = os.path.dirname(os.path.realpath(os.path.join(launch.cwd, program[0])))
    runner = "pytest" if as_pytest else "".join(program[1:2]) if program[0] == "-m" else None
    if runner is None:
        names = program[:1]
    elif runner in ("pytest", "unittest"):
        names = [word.partition("::")[0] for word in program[2 - as_pytest :] if word[:1] != "-"]
        if runner == "unittest":
            names = [
                name if name.endswith(".py") else name.replace(".", "/") + ".py" for name in names
            ]
    else:
        return  # coverage, for one, must see the imports.
    paths = [path for name in names if (path := Path(launch.cwd, name)).is_file()]
    if len(paths) != 1:
        return
    if modules := early_imports(paths[0], runner == "pytest", first, launch, settings):
        launch.argv = argv
        launch.warm = WarmStart(tuple(argv[:count]), first, (*filter(None, [runner]), *modules))


def early_imports(
    path: Path, under_pytest: bool, first_folder: str, launch: Launch, settings: Settings
) -> tuple[str, ...]:
    inherited = launch.env.get("PYTHONPATH", os.environ.get("PYTHONPATH")) or ""
    folders = [first_folder, *filter(None, inherited.split(os.pathsep))]
    search = [path.parent] * under_pytest + [Path(launch.cwd, folder) for folder in folders]
    reader = _Reader(search, {*FRAMEWORKS, *settings.preload})
    all(map(reader.inert_file, [*(conftests(path.parent) if under_pytest else ()), path]))
    return tuple(reader.found)


@functools.cache
def conftests(folder: Path) -> list[Path]:
    folders = (*reversed(folder.absolute().parents), folder)
    return [path for parent in folders if (path := parent / "conftest.py").is_file()]


@functools.cache
def loads_late(folder: Path) -> bool:
    """Tell whether the conftest files here have no say in how a pytest session starts."""
    with suppress(OSError):
        return not any(_EARLY_HOOK.search(path.read_bytes()) for path in conftests(folder))
    return False


@functools.lru_cache(maxsize=64)
def parse(path: Path) -> ast.Module | None:
    with suppress(OSError, SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(path.read_bytes())
    return None


class _Reader:
    """Follows a program as far as it is inert: it imports, defines and changes nothing else."""

    def __init__(self, search: Sequence[Path], frameworks: set[str]) -> None:
        self.found: dict[str, None] = {}
        self._search, self._frameworks = search, frameworks
        self._seen: set[Path] = set()

    def inert_file(self, path: Path) -> bool:
        if path in self._seen:
            return True
        self._seen.add(path)
        module = parse(path)
        return module is not None and all(self._inert(node, certain=True) for node in module.body)

    def _inert(self, node: ast.AST, certain: bool) -> bool:
        """`certain` is whether the node is sure to be executed."""
        match node:
            case ast.Import(names=names):
                return all(self._import(alias.name, certain) for alias in names)
            case ast.ImportFrom(module=module, level=level):
                return not level and self._import(module or "", certain)
            case ast.Call(func=function) if not _HARMLESS_CALLS.fullmatch(ast.unparse(function)):
                return False
            case ast.Attribute(ctx=ctx) | ast.Subscript(ctx=ctx) if not isinstance(ctx, ast.Load):
                return False
            case ast.Raise() | ast.Assert():
                return False
        sure = node.body if certain and isinstance(node, ast.Try) else []
        return all(self._inert(child, child in sure) for child in _executed_with(node))

    def _import(self, name: str, certain: bool) -> bool:
        parts = name.split(".")
        prefixes = (".".join(parts[:length]) for length in range(1, len(parts) + 1))
        if known := [prefix for prefix in prefixes if prefix in self._frameworks]:
            self.found |= dict.fromkeys(known if certain else ())
            return certain
        for folder in self._search:
            if (folder / parts[0] / "__init__.py").is_file():
                return False
            if (path := folder / f"{parts[0]}.py").is_file():
                return certain and self.inert_file(path)
        return parts[0] in sys.stdlib_module_names or parts[0] == "pytest"


def _executed_with(node: ast.AST) -> Iterator[ast.AST]:
    """Yield a node's children, less a function's body, with each decorator as a call."""
    decorators = getattr(node, "decorator_list", [])
    is_function = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    for child in ast.iter_child_nodes(node):
        if child in decorators and not isinstance(child, ast.Call):
            yield ast.Call(child, [], [])  # type: ignore[arg-type]
        elif not (is_function and isinstance(child, ast.stmt)):
            yield child
