"""The cells of `opvet check PROBLEM --kernel SOLUTION`."""

import ast
import functools
import shlex
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from opvet.backends.torch.backend import BACKEND
from opvet.checking.compare.expected import ExpectedCache
from opvet.checking.compare.findings import Kind
from opvet.checking.declare.check import Selection, flags_for
from opvet.checking.declare.options import Options
from opvet.checking.declare.target import Target
from opvet.checking.engine.cell import Cell
from opvet.checking.generated import models
from opvet.checking.generated.examination import Examination, failure
from opvet.checking.generated.pairing import Entry, Submission
from opvet.checking.generated.problem import ProblemFile, ReferenceModel
from opvet.checking.generated.remote import (
    ProcessEnded,
    SolutionError,
)
from opvet.checking.workers import heartbeat
from opvet.dtypes import FLOAT32, DType, as_dtype
from opvet.errors import UsageError, require_known
from opvet.ops.operator import ANY, Operator
from opvet.results import Result, Status


@dataclass(frozen=True)
class _SolutionTarget(Target):
    def reproduce(self, cell: str, seed: int) -> str:
        return shlex.join(["opvet", "check", *self.command, "--seed", str(seed)])


def solution_cells(
    submission: Submission, selection: Selection, overrides: Mapping[str, Any]
) -> list[Cell]:
    """One for each solution, device and dtype. Listing them loads the problems alone."""
    constants, options = submission.constants, Options(**{"gradients": False, **overrides})
    usual = "cuda" if torch.cuda.is_available() else "cpu"
    devices = {BACKEND.device(name): name for name in selection.devices or [usual]}
    paths = dict.fromkeys(entry.problem for entry in submission.entries)
    problems = {path: _opened(path, constants, alone=len(paths) == 1) for path in paths}
    _require_assigned(constants, list(paths))
    flags = [*flags_for(overrides), *["--gradients"] * bool(options.gradients)]
    flags += [flag for name, value in constants.items() for flag in ("--set", f"{name}={value!r}")]
    cells: list[Cell] = []
    for entry in submission.entries:
        file, own = problems[entry.problem]
        for device, name in devices.items():
            for dtype in dict.fromkeys(map(as_dtype, selection.dtypes)) or [own]:
                command = [_argument(entry.problem), "--kernel", _argument(entry.solution), *flags]
                command += ["--device", name, "--dtype", dtype.name]
                target = _SolutionTarget(
                    Operator(entry.name, _not_loaded, _not_loaded, ANY),
                    _not_loaded,
                    BACKEND,
                    replace(options, dtypes=[dtype]),
                    (),
                    _not_loaded,
                    entry.label,
                    demands_gradients=bool(options.gradients),
                    example_dtype=dtype,
                    command=command,
                )
                where = target, device, dtype, "eager", name
                cells.append(SolutionCell(*where, entry, file, own, constants))
    return cells


def _not_loaded(*_: Any) -> Any:
    raise AssertionError("a cell fills in its target when it runs")


def _argument(path: Path) -> str:
    return f"./{path}" if str(path).startswith("-") else str(path)


def _opened(
    path: Path, constants: Mapping[str, Any], alone: bool
) -> tuple[ProblemFile | UsageError, DType]:
    """Among many problems, one that does not load costs only its own results."""
    heartbeat.note(f"while loading {path}")
    try:
        return (file := ProblemFile(path, constants)), file.dtype()
    except UsageError as error:
        if alone:
            raise
        return error, FLOAT32


def _require_assigned(constants: Mapping[str, Any], problems: Sequence[Path]) -> None:
    known: set[str] = set()
    for path in problems if constants else ():
        with suppress(SyntaxError, ValueError):
            known = known.union(*map(models.assigned_by, ast.parse(path.read_bytes()).body))
    for name in constants:
        require_known("constant", name, sorted(known))


_reference = functools.lru_cache(1)(ReferenceModel)
"""Solutions of one problem follow each other."""


@dataclass(frozen=True)
class SolutionCell(Cell):
    entry: Entry
    file: ProblemFile | UsageError
    own_dtype: DType
    constants: Mapping[str, Any]

    def _examine(
        self,
        scripts: Path | None,
        earlier_findings: Mapping[str, str] | None,
        cache: ExpectedCache | None,
    ) -> Result:
        try:
            if isinstance(self.file, UsageError):
                raise self.file
            heartbeat.note("while the problem's model was built and tried")
            reference = _reference(self.file, self.own_dtype, self.dtype)
            with tempfile.TemporaryDirectory(prefix="opvet-", ignore_cleanup_errors=True) as builds:
                files = self.entry.problem, self.entry.solution, dict(self.constants)
                return Examination(self, reference, files, builds, earlier_findings).result()
        except UsageError as error:
            return Result(self.id, Status.ERROR, message=f"nothing was judged: {error}")
        except SolutionError as error:
            return failure(self, Kind.EXCEPTION, f"the solution does not load: {error}")
        except ProcessEnded as ended:
            return failure(self, None, f"the solution's process ended: {ended}")
