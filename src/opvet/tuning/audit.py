"""The verdict on each distinct problem, for each GPU."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from operator import itemgetter
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from opvet.errors import UsageError
from opvet.results import Report, Result, Status
from opvet.tuning import layouts
from opvet.tuning.databases import Databases
from opvet.tuning.names import File
from opvet.tuning.problem import CHANNELS_FIRST, CHANNELS_LAST, PASSES, PRECISIONS, Problem
from opvet.tuning.release import LENIENT_LAYOUTS, Release
from opvet.tuning.selection import Selection, files_in, require_arch
from opvet.tuning.settings import Settings
from opvet.tuning.workload import Workload

VERDICTS = ("tuned", "untunable", "missing", "unlisted", "unsupported")
GAPS = ("missing", "unlisted")

_GROUP = itemgetter("precision", "pass", "arch", "verdict")
_CERTAINTY = (
    "certain: which records exist. Inferred: that MIOpen, in its default find mode, takes the"
    " quickest listed solver, and that the solver applies and its parameters are still valid"
)


class Audit:
    """Paths among the problems start from `folder`."""

    def __init__(self, settings: Settings, folder: Path = Path()) -> None:
        if not settings.problems:
            raise UsageError("no problems to audit", "name a list, a log, a module or resnet50")
        self.report = Report(command="tuning audit")
        self.gaps: dict[str, dict[str, Problem]] = {}
        """For each GPU, the problems that need tuning by their find-db keys."""
        release, selections = _select(settings)
        workload = Workload(settings.problems, folder)
        if workload.empty and workload.problems:
            raise workload.complaint()
        notes = self.report.notes
        notes += workload.notes
        if workload.empty:
            notes.append(str(workload.complaint()))
        self._problems: dict[str, Problem] = {}
        self._keys: dict[str, str] = {}
        lenient = release.rocm >= LENIENT_LAYOUTS
        for problem in _as_asked(workload.problems, settings):
            problem.layouts = layouts.settle(problem, lenient)
            key, perf_key = problem.keys()
            # Of two sources for one key, the one that needs no excuse speaks for it.
            first = self._problems.setdefault(key, problem)
            if first is not problem and (first.doubt or first.unsupported):
                self._problems[key] = min(first, problem, key=lambda p: (p.unsupported, p.doubt))
            self._keys[key] = perf_key
        for selection in selections:
            notes += selection.notes()
            self._judge(selection.arch.name, Databases(selection, self._keys, notes))
        self.report.details["databases"] = {
            selection.arch.name: {
                **{role: str(file.path) for role, file in selection.chosen().items() if file},
                "orphaned": [str(file.path) for file in selection.orphans],
            }
            for selection in selections
        }
        self._sum_up()

    def _judge(self, arch: str, databases: Databases) -> None:
        gaps = self.gaps[arch] = {}
        for key, problem in self._problems.items():
            verdict, solver, tuned, untuned = databases.look_up(key)
            doubt, status = problem.doubt, Status.PASS
            if reason := problem.unsupported:
                verdict, status, message = "unsupported", Status.UNSUPPORTED, reason
            elif verdict == "unlisted":
                message = "unlisted: no find-db record, so MIOpen will search or guess"
            elif verdict == "missing":
                message = f"missing: the quickest solver, {solver}, has no perf-db record"
            else:
                message = f"{verdict}: {solver}"
                if databases.is_tunable(solver) is None:
                    guess = f"{solver} is unknown and has no records, so is taken to need none"
                    doubt = f"{doubt}; {guess}" if doubt else guess
            if verdict in GAPS:
                gaps[key], status = problem, Status.FAIL
                message += f"\nfrom {problem.source}"
            details = {
                "verdict": verdict,
                "arch": arch,
                "precision": problem.precision,
                "pass": PASSES[problem.direction],
                "source": problem.source,
                "perf_key": self._keys[key],
                "solver": solver,
                "tuned_solvers": tuned,
                "untuned_solvers": untuned,
            }
            if doubt:
                details["uncertain"] = doubt
                message += f"\nuncertain: {doubt}"
            self.report.results.append(Result(f"{arch}/{key}", status, 0.0, message, details))

    def _sum_up(self) -> None:
        details = [result.details for result in self.report.results]
        if not details:
            return
        notes = self.report.notes
        doubts = Counter(d["uncertain"] for d in details if "uncertain" in d)
        notes += [
            f"uncertain for {count} of the results: {doubt}" for doubt, count in doubts.items()
        ]
        notes.append(_CERTAINTY)
        groups: defaultdict[tuple[str, str, str], Counter[str]] = defaultdict(Counter)
        for (precision, name, arch, verdict), count in Counter(map(_GROUP, details)).items():
            groups[precision, name, arch][verdict] = count
        order = [*PRECISIONS, *PASSES.values(), *self.gaps]
        rows = [
            [*group, *(groups[group][verdict] for verdict in VERDICTS)]
            for group in sorted(groups, key=lambda g: [[*order, word].index(word) for word in g])
        ]
        head = ["precision", "pass", "arch", *VERDICTS]
        self.report.details["summary"] = [dict(zip(head, row, strict=True)) for row in rows]
        notes.append(_table([head, *rows]))


def kinds_of(result: Result) -> list[str]:
    """For a baseline, the kind of a failure is its verdict."""
    return [result.details["verdict"]]


def _select(settings: Settings) -> tuple[Release, list[Selection]]:
    default = Path(os.environ.get("ROCM_PATH") or "/opt/rocm", "share/miopen/db")
    if not settings.db and not default.is_dir():
        raise UsageError(f"{default}: no such folder", "name MIOpen's databases with --db DIR")
    folders = list(map(Path, settings.db)) or [default]
    system = [file for folder in folders for file in files_in(folder)]
    users = _user_files(settings.user_db, system)
    if not system and not users:
        raise UsageError(
            f"{', '.join(map(str, folders))}: no MIOpen database there",
            "they are named like gfx906_60.HIP.fdb.txt and gfx906_60.db",
        )
    if not settings.arch:
        here = ", ".join(dict.fromkeys(file.arch.name for file in system + users))
        raise UsageError("no GPU to audit for", f"add --arch; there are databases for {here}")
    release = Release.find(settings.rocm, settings.miopen, folders[0])
    archs = dict.fromkeys(require_arch(name, system + users) for name in settings.arch)
    return release, [Selection(arch, release, system, users) for arch in archs]


def _user_files(given: str, beside_system: list[File]) -> list[File]:
    if given:
        return files_in(Path(given))
    variable = os.environ.get("MIOPEN_USER_DB_PATH")
    if not variable and any(file.kind.is_users for file in beside_system):
        return beside_system
    # MIOpen makes this folder when it first has something to store.
    folder = Path(os.path.expanduser(variable or "~/.config/miopen"))
    return files_in(folder) if os.path.isdir(folder) else []


def _as_asked(problems: Iterable[Problem], settings: Settings) -> Iterable[Problem]:
    """Keep the passes asked for, and pose each in the precisions and layouts asked for."""
    if settings.passes:
        problems = (p for p in problems if PASSES[p.direction] in settings.passes)
    if settings.precision:
        problems = (
            problem if problem.precision == name else problem.in_precision(name)
            for problem in problems
            for name in settings.precision
        )
    if settings.layout:
        named = [CHANNELS_LAST if name == "NHWC" else CHANNELS_FIRST for name in settings.layout]
        problems = (
            replace(problem, layouts=ranks[len(problem.output)], strides="", settled=False)
            for problem in problems
            for ranks in named
        )
    return problems


def _table(rows: list[list[Any]]) -> str:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    aligns = "<<<" + ">" * len(VERDICTS)
    return "\n".join(
        "  ".join(f"{cell:{a}{w}}" for cell, a, w in zip(row, aligns, widths, strict=True))
        for row in rows
    )
