"""From the words of a command line to cells."""

import importlib.util
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from opvet import backends
from opvet.cells import CellId
from opvet.checking.declare.check import EVERY_BACKEND, Check, Selection, declared_in
from opvet.checking.declare.claimed import notes_on_claims
from opvet.checking.declare.errors import describe_error_in
from opvet.checking.engine.cell import Cell
from opvet.checking.workers import heartbeat
from opvet.checking.workers.request import Request
from opvet.dtypes import as_dtype
from opvet.errors import UsageError, require_known
from opvet.ops import CATALOGUE
from opvet.recording import is_recording


def select_cells(request: Request) -> tuple[list[Cell], list[str]]:
    """List the cells, and notes on what was left out.

    Words are operators, cell ids and files. `op:name` picks among the files' checks.
    """
    words, overrides, problems = request.words, request.overrides, request.problems
    if request.claims:
        overrides = {**overrides, "claims": request.claims}
    selection = Selection(request.backends, request.devices, request.dtypes, request.modes)
    if submission := request.submission:
        from opvet.checking.generated.cell import solution_cells

        return solution_cells(submission, selection, overrides), list(submission.notes)
    if folders := [word for word in words if is_recording(word)]:
        backends.load("torch")
        from opvet.checking.calls.replay import recorded_cells

        others = [word for word in words if word != folders[0]]
        if folders[1:] or problems or any(word.endswith(".py") for word in others):
            raise UsageError("a recording is checked alone", "give only its operators beside it")
        return recorded_cells(folders[0], others, selection, overrides)
    paths = [word for word in dict.fromkeys(words) if word.endswith(".py")]
    declared = [(check, path) for path in paths for check in load_checks(Path(path))]
    names = [word for word in words if word not in paths]
    if not words:
        names = ["conv2d"] if problems else list(CATALOGUE)
    notes: list[str] = []
    every = any(name in selection.backends for name in EVERY_BACKEND)
    if every and any({":", "/"}.isdisjoint(name) for name in names):
        selection, notes = _with_every_backend(selection)
    cells: list[Cell] = []
    for word in names:
        if word not in CATALOGUE and Path(word).is_dir():
            raise UsageError(f"{word}: not a recording", "make one with opvet shadow --save DIR")
        name, chosen = _parse(word, selection, request.defaults)
        found = [
            cell
            for check, path in _checks_named(name.partition("@")[0], chosen, declared)
            for cell in check.cells(chosen, overrides, path, problems)
        ]
        if "@" in name:
            if not problems:
                raise UsageError(f'"{name}" is a layer', "add the --problems that lists it")
            require_known("layer", name, [cell.target.name for cell in found])
        cells += [cell for cell in found if "@" not in name or cell.target.name == name]
    if not any(":" in word.partition("/")[0] for word in names):
        for check, path in declared:
            cells += check.cells(selection, overrides, path, problems)
    # These go first, to take the place of cells that would not call the kernel.
    cells[:0] = [
        replace(cell, dtype=as_dtype(name), promised=True)
        for cell in cells
        for name in request.promised.get(cell.target.name, ())
    ]
    unique: dict[str, Cell] = {}
    for cell in cells:
        if (
            unique.setdefault(cell.id, cell).target.prepare is not cell.target.prepare
            and cell.target.is_user_kernel
        ):
            raise UsageError(
                f'two checks are named "{cell.target.name}"', "give each its own name="
            )
    # Cells of one operator and dtype go together, so that they can share the reference's answers.
    names_seen = {name: n for n, name in enumerate(dict.fromkeys(c.target.name for c in cells))}
    dtypes_seen = {dtype: n for n, dtype in enumerate(dict.fromkeys(c.dtype for c in cells))}
    cells = sorted(unique.values(), key=lambda c: (names_seen[c.target.name], dtypes_seen[c.dtype]))
    return cells, notes + notes_on_claims(request.claims, cells)


def _with_every_backend(selection: Selection) -> tuple[Selection, list[str]]:
    """`installed` leaves out those that lack their framework or the device. `all` needs each."""
    usable, notes = [], []
    for name in backends.names():
        try:
            backend = backends.load(name)
            for device in selection.devices:
                backend.device(device)
        except UsageError as error:
            if name in selection.backends:
                raise
            # Or a broken installation would turn a run green. NumPy never has an accelerator.
            if "all" in selection.backends and name != "numpy":
                hint = "; or ".join(filter(None, [error.hint, "use --backend installed"]))
                raise UsageError(f"--backend all: {error.message}", hint) from error
            notes.append(f"left out the {name} backend: {error}")
        else:
            usable.append(name)
    if not usable:
        raise UsageError(f"no backend can use {' and '.join(selection.devices)}")
    return replace(selection, backends=usable), notes


def _checks_named(
    name: str, selection: Selection, declared: Sequence[tuple[Check, str]]
) -> Sequence[tuple[Check, str | None]]:
    if ":" not in name:
        return [(Check(name, backend=each), None) for each in selection.backends or ["numpy"]]
    if not declared:
        raise UsageError(f'"{name}" is a kernel of your own', "name the file that declares it too")
    require_known("check", name, [check.target.name for check, _ in declared])
    return [(check, path) for check, path in declared if check.target.name == name]


def _parse(word: str, selection: Selection, defaults: Sequence[str]) -> tuple[str, Selection]:
    if "/" not in word:
        return word, selection
    name, *parts = CellId.parse(word)
    for option, part in zip(("backends", "devices", "dtypes", "modes"), parts, strict=True):
        given = () if option in defaults else getattr(selection, option)
        if given and {part, *EVERY_BACKEND}.isdisjoint(given):
            raise UsageError(f"{word} contradicts --{option[:-1]} {given[0]}")
        selection = replace(selection, **{option: [part]})
    return name, selection


def load_checks(path: Path) -> list[Check]:
    if not path.is_file():
        raise UsageError(f"{path}: no such file")
    # The file's own imports work as they do under `python FILE`.
    sys.path.insert(0, str(path.absolute().parent))
    name = path.stem if path.stem not in sys.modules else f"{path.stem}_{len(sys.modules)}"
    spec = importlib.util.spec_from_file_location(name, path.absolute())
    assert spec
    assert spec.loader
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    heartbeat.note(f"while loading {path}")
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        hint = error.hint if isinstance(error, UsageError) else None
        raise UsageError(describe_error_in(path, error), hint) from error
    if checks := declared_in(module):
        return checks
    if hasattr(module, "get_inputs"):
        raise UsageError(f"{path} is a problem", "name its solution with --kernel")
    raise UsageError(f"{path} declares no check", "add opvet.Check(reference, kernel, ...) to it")
