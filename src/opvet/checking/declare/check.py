"""A check as a user declares it, and the cells that it stands for."""

import dataclasses
import inspect
import os
import re
import shlex
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from opvet import backends
from opvet.checking.declare.claimed import ClaimedCell, notes_on_claims
from opvet.checking.declare.claims import ChipClaims
from opvet.checking.declare.options import MODES, Options
from opvet.checking.declare.target import Target, catalogue_target
from opvet.checking.engine.cell import Cell, run_cells
from opvet.checking.workers.request import Problems
from opvet.dtypes import DTYPES, DType, as_dtype
from opvet.errors import UsageError, require_known
from opvet.ops import CATALOGUE
from opvet.results import Report

EVERY_BACKEND = ("all", "installed")
_DECLARED = "_opvet_checks"
never_run: list["Check"] = []
"""The checks that the running pytest test has declared, and has not used."""


@dataclass(frozen=True)
class Selection:
    """Choices from a command line. An empty one leaves the check's own."""

    backends: Sequence[str] = ()
    devices: Sequence[str] = ()
    dtypes: Sequence[str] = ()
    modes: Sequence[str] = ()

    def __post_init__(self) -> None:
        for what, names, known in (
            ("backend", self.backends, [*backends.names(), *EVERY_BACKEND]),
            ("dtype", self.dtypes, [*DTYPES, "all"]),
            ("mode", self.modes, [*MODES, "all"]),
        ):
            for name in names:
                require_known(what, name, known)


class Check:
    """A kernel, its reference and the options. The command and the pytest plugin collect these."""

    def __init__(
        self,
        operator: str | Callable[..., Any],
        kernel: Callable[..., Any] | None = None,
        **options: Any,
    ) -> None:
        self._operator, self._kernel = operator, kernel
        self.options = Options.parse(options)
        if not isinstance(operator, str) and not (callable(operator) and callable(kernel)):
            raise UsageError("give an operator's name, or a reference and a kernel")
        if kernel is not None and not callable(kernel):
            raise UsageError(f"the kernel must be callable, not {type(kernel).__name__}")
        if self.options.name and not re.fullmatch(r"[^/:\s]+", self.options.name):
            raise UsageError(f'the name "{self.options.name}" may hold no space, slash or colon')
        self._declare()

    def _declare(self) -> None:
        """Join the module that is being imported, so that a check needs no variable."""
        frame = inspect.currentframe()
        while frame and frame.f_code.co_name != "<module>":
            if frame.f_code is check.__code__:
                return
            if frame.f_code.co_name == "pytest_runtest_call":
                # It is too late to be collected, so the test must run it itself.
                never_run.append(self)
                return
            frame = frame.f_back
        if frame:
            frame.f_globals.setdefault(_DECLARED, []).append(self)

    @cached_property
    def target(self) -> Target:
        options = self.options
        if not isinstance(self._operator, str):
            from opvet.checking.declare.user_operator import custom_target

            assert self._kernel
            return custom_target(self._operator, self._kernel, options)
        for option in ("example", "inputs", "attributes"):
            if getattr(options, option) not in (None, {}):
                raise UsageError(
                    f"{option} describes the inputs of your own reference",
                    "a catalogue operator has its own; add shapes= for your sizes",
                )
        backend = backends.load(options.backend or "numpy")
        return catalogue_target(self._operator, self._kernel, backend, options)

    def cells(
        self,
        selection: Selection | None = None,
        overrides: Mapping[str, Any] | None = None,
        file: str | None = None,
        problems: Problems | None = None,
    ) -> Iterator[Cell]:
        """List the cells. `overrides` come from a command line; `file` declares the check."""
        if self in never_run:
            never_run.remove(self)
        selection, overrides = selection or Selection(), overrides or {}
        options = dataclasses.replace(self.options, **overrides)
        if file:
            command = [*flags_for(overrides), file if not file.startswith("-") else f"./{file}"]
        else:
            command = flags_for(vars(options))
        rerun = "" if file or self._kernel is None else _this_program(options.seed)
        # The target's own options may say more than the user's, such as an example's dtype.
        options = dataclasses.replace(self.target.options, **overrides)
        target = dataclasses.replace(self.target, options=options, command=command, rerun=rerun)
        if problems:
            if target.operator is not CATALOGUE["conv2d"]:
                raise UsageError(f"--problems lists convolutions, which {target.name} is not")
            command += [flag for source in problems.sources for flag in ("--problems", source)]
        for layer in problems.layers if problems else [None]:
            yield from _cells(dataclasses.replace(target, layer=layer), selection)

    def run(self, scripts: str | os.PathLike[str] | None = None) -> Report:
        start = time.perf_counter()
        cells = list(self.cells())
        notes = notes_on_claims(self.options.claims, cells)
        results = list(run_cells(cells, Path(scripts).absolute() if scripts else None))
        seconds = time.perf_counter() - start
        return Report(command="check", results=results, notes=notes, seconds=seconds)


def declared_in(module: ModuleType) -> list[Check]:
    """The checks that a module made or imported."""
    named = [value for value in vars(module).values() if isinstance(value, Check)]
    checks = list(dict.fromkeys([*vars(module).get(_DECLARED, ()), *named]))
    names = Counter((each.target.name, each.target.backend.name) for each in checks)
    for (name, _), count in names.items():
        if count > 1:
            message = f'{module.__file__}: {count} checks are named "{name}"'
            raise UsageError(message, "give each its own name=")
    return checks


def _cells(target: Target, selection: Selection) -> Iterator[Cell]:
    backend, options = target.backend, target.options
    if selection.backends and {backend.name, *EVERY_BACKEND}.isdisjoint(selection.backends):
        return
    modes = selection.modes or options.modes or list(backend.modes)[:1]
    names = map(str, selection.devices or options.devices or [target.default_device])
    for device, name in {backend.device(name): name for name in names}.items():
        chip_claims = _chip_claims(target, device)
        claimed = _claimed_dtypes(target, chip_claims)
        for dtype in _dtypes(target, selection.dtypes, claimed):
            for mode in backend.modes if "all" in modes else dict.fromkeys(modes):
                where = target, device, dtype, mode, name
                yield (
                    ClaimedCell(*where, chip_claims, promised=dtype in claimed)
                    if chip_claims
                    else Cell(*where)
                )


def _chip_claims(target: Target, device: str) -> ChipClaims | None:
    """The claims that this kernel is held to. None, if they cannot speak of its operator."""
    claims, name = target.options.claims, target.operator.name
    if not (chip_claims := claims and claims.chip_claims(target.backend.name, device)):
        return None
    return (
        chip_claims
        if chip_claims.about(name) or (target.from_catalogue and name not in chip_claims.silent)
        else None
    )


def _claimed_dtypes(target: Target, chip_claims: ChipClaims | None) -> list[DType]:
    dtype_claims = (
        chip_claims.about(target.operator.name) if chip_claims and not target.layer else ()
    )
    names = {claim.dtype for claim in dtype_claims if claim.forward}
    return [dtype for dtype in DTYPES.values() if dtype.name in names]


def _dtypes(target: Target, names: Sequence[str], claimed: Sequence[DType]) -> list[DType]:
    if names and "all" not in names:
        return list(dict.fromkeys(map(as_dtype, names)))
    usual = filter(target.operator.has_form, target.claimed) if names else target.default_dtypes
    return list(dict.fromkeys([*usual, *claimed]))


def flags_for(options: Mapping[str, Any]) -> list[str]:
    """The flags that give the command these options, of those that change what is found."""
    flags = [flag for name in options.get("arithmetic", ()) for flag in ("--arithmetic", name)]
    flags += [f"--{name}" for name in ("strict", "huge", "exhaustive") if options.get(name)]
    counts = (name for name in ("repeat", "order") if options.get(name, 1) > 1)
    return flags + [flag for name in counts for flag in (f"--{name}", str(options[name]))]


def _this_program(seed: int) -> str:
    """The command that makes this call again. The seed is in the program, so it repeats."""
    if test := os.environ.get("PYTEST_CURRENT_TEST"):
        return shlex.join(["pytest", test.rpartition(" (")[0]])
    if getattr(sys.modules["__main__"], "__file__", "<").startswith("<") and "-c" not in sys.argv:
        return f"call opvet.check again with seed={seed}"
    return shlex.join(["python", *sys.orig_argv[1:]])


def check(
    operator: str | Callable[..., Any],
    kernel: Callable[..., Any] | None = None,
    *,
    scripts: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Report:
    """Check a kernel against a catalogue operator or your own reference, in this process.

    With no kernel, check the backend's own. docs/kernels.md lists the options.
    """
    return Check(operator, kernel, **options).run(scripts)
