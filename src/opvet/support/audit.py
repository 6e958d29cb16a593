"""One run of `opvet support`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from opvet.baseline import Baseline
from opvet.checking.declare.claims import Claims, Promise, Sheet
from opvet.checking.workers.request import Request
from opvet.errors import UsageError, require_known
from opvet.results import Report, Result
from opvet.support import names, registries, sources
from opvet.support.chips import Fleet
from opvet.support.drift import Drift
from opvet.support.findings import OPTIONAL, conclude
from opvet.support.model import COMMON, DTYPES
from opvet.support.observed import Observation
from opvet.support.settings import Settings
from opvet.support.sheets import claims_of

RunChecks = Callable[[Request], Report]

_NO_CLAIMS = Sheet("", [])


class Audit:
    def __init__(self, settings: Settings, baseline: Baseline) -> None:
        self._settings, self._baseline = settings, baseline
        self.report = Report(command="support")
        self.observations: list[Observation] = []
        for kind in settings.fail_on:
            require_known("kind of mismatch", kind, OPTIONAL)
        for dtype in settings.dtypes:
            require_known("dtype", dtype, [*DTYPES, "all"])
        if not (settings.claims or settings.backends):
            raise UsageError("nothing to judge", "give --claims FILE, --backend NAME or both")
        if (settings.devices or settings.modes) and not settings.backends:
            raise UsageError("a device or a mode needs a backend to run on", "add --backend NAME")
        if settings.against and not settings.claims:
            raise UsageError("--against needs claims to compare", "add --claims FILE")

    def run(self, run_checks: RunChecks) -> Report:
        settings, report = self._settings, self.report
        live = [registries.PREFIX + b for b in settings.backends if b in registries.FRAMEWORKS]
        fleet = self._read(settings.claims or live)
        before = self._read(settings.against) if settings.against else None
        drift = Drift(fleet, fleet.choose(settings.chips), before, settings.fail_on)
        if not settings.backends:
            self._add(drift.results())
            report.missing += drift.gaps()
        else:
            if before or any(chip.source and chip.kernels.ported for chip in fleet.chips):
                agreed = (["right"], ["unchecked"])
                self._add(each for each in drift.results() if each.details["kinds"] not in agreed)
            self._observe(claims_of(fleet, settings.chips), run_checks)
        if not report.interrupted:
            self._require_matches()
        return report

    def _read(self, given: Sequence[str]) -> Fleet:
        found = sources.read(given, self._settings.defines)
        self.report.notes += found.notes
        causes: dict[tuple[str, str], list[str]] = {}
        for place, cause, name in found.unread:
            causes.setdefault((name or "?", place), []).append(f"{place}: cannot read: {cause}")
        for (name, place), texts in causes.items():
            result = conclude((name, place, "?"), {"unreadable": "\n".join(texts)}, (), [place])
            self.report.results.append(self._baseline.apply(result))
        return Fleet(found)

    def _add(self, results: Iterator[Result]) -> None:
        self.report.results += [
            self._baseline.apply(result)
            for result in results
            if self._wants(_names_in(result), result.details["dtype"])
        ]

    def _wants(self, spellings: Sequence[str], dtype: str) -> bool:
        patterns, dtypes = self._settings.operators, self._settings.dtypes
        if dtypes and dtype not in dtypes and "all" not in dtypes:
            return False
        return not patterns or any(_matches(pattern, spellings) for pattern in patterns)

    def _observe(self, claims: Claims, run_checks: RunChecks) -> None:
        from opvet import backends
        from opvet.ops import CATALOGUE

        settings, report = self._settings, self.report
        report.notes += claims.notes
        wanted = settings.backends
        every = not {"all", "installed"}.isdisjoint(wanted)
        for name in wanted:
            require_known("backend", name, [*backends.names(), "all", "installed"])
        targets = [
            (backend, device)
            for backend in (backends.names() if every else dict.fromkeys(wanted))
            for device in dict.fromkeys(settings.devices or ["cpu"])
        ]
        sheets = [self._sheet(claims, *target) for target in targets]
        if settings.claims and not any(sheet is not _NO_CLAIMS for sheet in sheets):
            shown = ", ".join("/".join(target) for target in targets)
            raise UsageError(f"the claims are for another backend or device than {shown}")
        promises = [promise for sheet in sheets for promise in self._promises(sheet)]
        operators = {name for promise in promises for name in promise.operators}
        patterns = settings.operators or ["*"] * (not settings.claims and _NO_CLAIMS in sheets)
        operators |= {name for name in CATALOGUE for each in patterns if _matches(each, [name])}
        dtypes = [each for each in settings.dtypes or ["all"] if each in (*COMMON, "all")]
        cells: dict[tuple[str, str], list[Result]] = {}
        if (words := sorted(operators & CATALOGUE.keys())) and dtypes:
            overrides = {} if settings.seed is None else {"seed": settings.seed}
            choices = wanted, settings.devices, dtypes, settings.modes
            # A finding in one pass must not keep the other's from being seen.
            request = Request(words, *choices, overrides, None, None, exhaustive=True)
            checked = run_checks(replace(request, promised=_formless(promises)))
            report.interrupted = checked.interrupted
            report.notes += checked.notes
            for cell in checked.results:
                _, backend, device, *_ = cell.id.split("/")
                cells.setdefault((backend, device), []).append(cell)
        for (backend, device), own in (cells or {target: [] for target in targets}).items():
            self._compare(Observation(backend, device, own), claims)

    def _sheet(self, claims: Claims, backend: str, device: str) -> Sheet:
        # A framework's own registry, read for want of other claims, says nothing of another's.
        if self._settings.claims or any(offer.backend == backend for offer in claims.offers):
            return claims.sheet(backend, device) or _NO_CLAIMS
        return _NO_CLAIMS

    def _promises(self, sheet: Sheet) -> list[Promise]:
        return [p for p in sheet.promises if self._wants([p.name, *p.operators], p.dtype)]

    def _compare(self, observation: Observation, claims: Claims) -> None:
        report, where = self.report, f"{observation.backend}/{observation.device}"
        sheet = self._sheet(claims, observation.backend, observation.device)
        promises = self._promises(sheet)
        results = observation.results(sheet, promises, self._baseline, self._settings.fail_on)
        if report.interrupted:
            results = [result for result in results if result.details["cells"]]
        report.results += results
        self.observations.append(observation)
        if sheet is _NO_CLAIMS:
            report.notes.append(f"{where} has no claims, so nothing there could break one")
        elif sheet.doubt:
            report.missing.append(f"{sheet.doubt}; if that is meant, add --chip {sheet.chip}")
        elif not any(result.status.judged and result.details["claimed"] for result in results):
            report.missing.append(f"no claim was judged on {where}")

    def _require_matches(self) -> None:
        patterns = self._settings.operators
        seen = [name for each in self.report.results if patterns for name in _names_in(each)]
        for pattern in patterns:
            if not _matches(pattern, seen):
                self.report.missing.append(f'--op "{pattern}" selects no claim and no mismatch')


def _formless(promises: Sequence[Promise]) -> dict[str, list[str]]:
    """By operator, the claimed dtypes whose values it cannot judge."""
    from opvet.dtypes import as_dtype
    from opvet.ops import CATALOGUE

    found: dict[str, list[str]] = {}
    for promise in promises:
        for name in promise.operators if promise.forward and promise.dtype in COMMON else ():
            if name in CATALOGUE and not CATALOGUE[name].has_form(as_dtype(promise.dtype)):
                found.setdefault(name, []).append(promise.dtype)
    return found


def _names_in(result: Result) -> list[str]:
    details = result.details
    cells = [cell.partition("/")[0] for cell in details.get("cells", ())]
    return [details["op"], details.get("written_as", details["op"]), *cells]


def _matches(pattern: str, spellings: Sequence[str]) -> bool:
    """A name also selects its gradient, and a legacy name its kernel."""
    patterns = {"*" if pattern == "all" else pattern}
    if "_" in pattern:
        patterns.add(names.kernel_of_legacy(pattern) or pattern)
    return any(
        fnmatchcase(form, each)
        for name in spellings
        for form in (name, name.removesuffix(names.GRAD))
        for each in patterns
    )
