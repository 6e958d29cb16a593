"""The verdict on each distinct problem, for each GPU."""

from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from opvet.errors import UsageError
from opvet.results import Report, Result, Status
from opvet.tuning import layouts
from opvet.tuning.databases import Databases
from opvet.tuning.folders import select
from opvet.tuning.problem import CHANNELS_FIRST, CHANNELS_LAST, PASSES, Problem
from opvet.tuning.release import LENIENT_LAYOUTS, Release
from opvet.tuning.settings import Settings
from opvet.tuning.summary import sum_up
from opvet.tuning.workload import Workload

_GAPS = ("missing", "unlisted")
_LAYOUT_DOUBT = "later releases give this problem another layout; name yours with --rocm"


class Audit:
    """Looks every problem up for every GPU, as it is constructed. Paths start from `folder`."""

    def __init__(self, settings: Settings, folder: Path = Path()) -> None:
        if not settings.problems:
            raise UsageError("no problems to audit", "name a list, a log, a module or resnet50")
        self.report = Report(command="tuning audit")
        self.gaps: dict[str, dict[str, Problem]] = {}
        """For each GPU, the problems that need tuning by their find-db keys."""
        release, selections = select(settings, self.report.notes)
        workload = Workload(settings.problems, folder)
        self.inputs = workload.files + [
            file.path
            for one in selections
            for file in (*one.chosen().values(), *one.orphans)
            if file
        ]
        """The files that no output may replace."""
        if workload.empty and workload.problems:
            raise workload.complaint()
        notes = self.report.notes
        notes += workload.notes
        if workload.empty:
            notes.append(str(workload.complaint()))
        self._problems: dict[str, Problem] = {}
        self._keys: dict[str, str] = {}
        for problem in _as_asked(workload.problems, settings):
            self._add(problem, release)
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
        sum_up(self.report, self.gaps)

    def _add(self, problem: Problem, release: Release) -> None:
        settled = layouts.settle(problem, lenient=release.rocm >= LENIENT_LAYOUTS)
        if not release.rocm and settled != layouts.settle(problem, lenient=True):
            problem.doubt = _both(problem.doubt, _LAYOUT_DOUBT)
        problem.layouts = settled
        key, perf_key = problem.keys()
        # Of two sources for one key, prefer the one that is supported and needed no guess.
        first = self._problems.setdefault(key, problem)
        if first is not problem and (first.doubt or first.unsupported):
            self._problems[key] = min(first, problem, key=lambda p: (p.unsupported, p.doubt))
        self._keys[key] = perf_key

    def _judge(self, arch: str, databases: Databases) -> None:
        gaps = self.gaps[arch] = {}
        for key, problem in self._problems.items():
            verdict, solver, tuned, untuned = databases.look_up(key)
            doubt, status = problem.doubt, Status.PASS
            if key in databases.damaged:
                doubt = _both(doubt, "its find-db record has an unreadable or repeated item")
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
                    doubt = _both(doubt, guess)
            if verdict in _GAPS:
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


def kinds_of(result: Result) -> list[str]:
    """For a baseline, the kind of a failure is its verdict."""
    return [result.details["verdict"]]


def _both(doubt: str, another: str) -> str:
    return f"{doubt}; {another}" if doubt else another


def _as_asked(problems: Iterable[Problem], settings: Settings) -> Iterable[Problem]:
    """Keep the passes asked for, and repeat each in the precisions and layouts asked for."""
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
