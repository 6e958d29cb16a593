"""One run of `opvet support`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from opvet import recording
from opvet.baseline import Baseline
from opvet.cells import CellId
from opvet.checking.declare.claims import ChipClaims, Claims, DtypeClaim
from opvet.checking.workers.request import Request
from opvet.errors import UsageError, require_known
from opvet.report.text import some
from opvet.results import Report, Result
from opvet.support import names, registries, sources
from opvet.support.aten import keys
from opvet.support.chip_claims import claims_of
from opvet.support.chips import Chips
from opvet.support.drift import Drift
from opvet.support.findings import OPTIONAL, conclude
from opvet.support.model import ANY, COMMON, DTYPES
from opvet.support.observed import DeviceCells
from opvet.support.settings import Settings
from opvet.support.touched import Touched

RunChecks = Callable[[Request], Report]

_NO_CLAIMS = ChipClaims("", [])


class Audit:
    """Reads the claims, compares them or runs the checks, and collects the results in `report`."""

    def __init__(
        self, settings: Settings, baseline: Baseline, touched: Touched | None = None
    ) -> None:
        self._settings, self._baseline = settings, baseline
        self._touched = touched
        self.report = Report(command="support")
        if touched:
            touched.describe(self.report)
        self.observations: list[tuple[DeviceCells, ChipClaims]] = []
        for kind in settings.fail_on:
            require_known("kind of mismatch", kind, OPTIONAL)
        for dtype in settings.dtypes:
            require_known("dtype", dtype, [*DTYPES, "all"])
        if not (settings.claims or settings.backends):
            raise UsageError("nothing to judge", "give --claims FILE, --backend NAME or both")
        if settings.recordings and (settings.against or settings.modes):
            raise UsageError("a recording's calls are held to one set of claims, in no mode")
        if (settings.devices or settings.modes) and not (settings.backends or settings.recordings):
            raise UsageError("a device or a mode needs a backend to run on", "add --backend NAME")
        if settings.against and not settings.claims:
            raise UsageError("--against needs claims to compare", "add --claims FILE")

    def run(self, run_checks: RunChecks) -> Report:
        settings, report = self._settings, self.report
        if settings.recordings:
            self._hold_recordings()
            self._require_matches()
            return report
        live = [registries.PREFIX + b for b in settings.backends if b in registries.TYPED]
        all_chips = self._read(settings.claims or live)
        before = self._read(settings.against) if settings.against else None
        drift = Drift(all_chips, all_chips.choose(settings.chips), before, settings.fail_on)
        if not settings.backends:
            self._add(drift.results())
            report.missing += drift.gaps()
            if report.results and not any(result.status.judged for result in report.results):
                report.notes.append(
                    "to judge these claims, give their kernels or --backend,"
                    " or --fail-on a kind of mismatch, such as removed or differs"
                )
        else:
            if before or any(chip.source and chip.kernels.ported for chip in all_chips.chips):
                agreed = (["right"], ["unchecked"])
                self._add(each for each in drift.results() if each.details["kinds"] not in agreed)
            self._observe(claims_of(all_chips, settings.chips), run_checks)
        if not report.interrupted:
            self._require_matches()
        return report

    def _hold_recordings(self) -> None:
        from opvet import backends

        settings, report, calls = self._settings, self.report, []
        for folder in dict.fromkeys(settings.recordings):
            recorded = recording.read(folder)
            # A model that was on an accelerator keeps its other calls on the host.
            calls += [call for call in recorded.calls if call.device != "cpu"] or recorded.calls
            if not recorded.complete:
                report.missing.append(f"{folder} lacks calls, as its script did not run to the end")
            if recorded.unseen:
                report.notes.append(f"{folder} has no calls for {some(recorded.unseen)}")
        all_chips = self._read(
            settings.claims or [registries.PREFIX + b for b in settings.backends]
        )
        backends.load("torch")
        from opvet.support import recorded as recorded_calls

        for chip in all_chips.for_devices(settings.chips, settings.devices):
            before = len(report.results)
            self._add(recorded_calls.results(calls, chip, all_chips, settings.fail_on))
            if not any(result.status.judged for result in report.results[before:]):
                report.missing.append(f"no call was held to the claims of {chip.name}")
        report.notes.append("no kernel was run; opvet check DIR judges the calls on a device")

    def _read(self, given: Sequence[str]) -> Chips:
        found = sources.read(given, self._settings.defines)
        self.report.notes += found.notes
        causes: dict[tuple[str, str], list[str]] = {}
        for place, cause, name in found.unread:
            causes.setdefault((name or "?", place), []).append(f"{place}: cannot read: {cause}")
        for (name, place), texts in causes.items():
            result = conclude((name, place, "?"), {"unreadable": "\n".join(texts)}, (), [place])
            self.report.results.append(self._baseline.apply(result))
        return Chips(found)

    def _add(self, results: Iterator[Result]) -> None:
        self.report.results += [
            self._baseline.apply(result)
            for result in results
            if self._wants(_names_in(result), result.details["dtype"])
        ]

    def _wants(self, spellings: Sequence[str], dtype: str) -> bool:
        patterns, dtypes = self._settings.operators, self._settings.dtypes
        if dtypes and dtype not in (*dtypes, ANY) and "all" not in dtypes:
            return False
        if self._touched and not self._touched.has(spellings):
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
        by_backend = [self._chip_claims(claims, *target) for target in targets]
        if settings.claims and not any(chip_claims is not _NO_CLAIMS for chip_claims in by_backend):
            shown = ", ".join("/".join(target) for target in targets)
            raise UsageError(f"the claims are for another backend or device than {shown}")
        dtype_claims = [
            claim for chip_claims in by_backend for claim in self._dtype_claims(chip_claims)
        ]
        operators = {name for claim in dtype_claims for name in claim.operators}
        patterns = settings.operators or ["*"] * (not settings.claims and _NO_CLAIMS in by_backend)
        operators |= {name for name in CATALOGUE for each in patterns if _matches(each, [name])}
        dtypes = [each for each in settings.dtypes or ["all"] if each in (*COMMON, "all")]
        cells: dict[tuple[str, str], list[Result]] = {}
        if (words := sorted(operators & CATALOGUE.keys())) and dtypes:
            overrides = {} if settings.seed is None else {"seed": settings.seed}
            choices = wanted, settings.devices, dtypes, settings.modes
            # A finding in one pass must not keep the other's from being seen.
            request = Request(words, *choices, overrides, None, None, exhaustive=True)
            checked = run_checks(replace(request, promised=_unjudgeable_dtypes(dtype_claims)))
            report.interrupted = checked.interrupted
            report.notes += checked.notes
            for cell in checked.results:
                _, backend, device, *_ = CellId.parse(cell.id)
                cells.setdefault((backend, device), []).append(cell)
        for (backend, device), own in (cells or {target: [] for target in targets}).items():
            self._compare(DeviceCells(backend, device, own), claims)

    def _chip_claims(self, claims: Claims, backend: str, device: str) -> ChipClaims:
        # A framework's own registry, read for want of other claims, says nothing of another's.
        if self._settings.claims or any(
            candidate.backend == backend for candidate in claims.candidates
        ):
            return claims.chip_claims(backend, device) or _NO_CLAIMS
        return _NO_CLAIMS

    def _dtype_claims(self, chip_claims: ChipClaims) -> list[DtypeClaim]:
        return [p for p in chip_claims.dtype_claims if self._wants([p.name, *p.operators], p.dtype)]

    def _compare(self, observation: DeviceCells, claims: Claims) -> None:
        report, where = self.report, f"{observation.backend}/{observation.device}"
        chip_claims = self._chip_claims(claims, observation.backend, observation.device)
        dtype_claims = self._dtype_claims(chip_claims)
        every_dtype = not self._settings.dtypes or "all" in self._settings.dtypes
        results = observation.results(
            chip_claims, dtype_claims, self._baseline, self._settings.fail_on, every_dtype
        )
        if report.interrupted:
            results = [result for result in results if result.details["cells"]]
        report.results += results
        self.observations.append((observation, chip_claims))
        if chip_claims is _NO_CLAIMS:
            report.notes.append(f"{where} has no claims, so nothing there could break one")
        elif chip_claims.doubt:
            report.missing.append(
                f"{chip_claims.doubt}; if that is meant, add --chip {chip_claims.chip}"
            )
        elif self._touched and not self._touched.everything:
            return  # The change may touch nothing that this device claims.
        elif not any(result.status.judged and result.details["claimed"] for result in results):
            report.missing.append(f"no claim was judged on {where}")

    def _require_matches(self) -> None:
        patterns = self._settings.operators
        seen = [name for each in self.report.results if patterns for name in _names_in(each)]
        for pattern in patterns:
            if not _matches(pattern, seen):
                self.report.missing.append(f'--op "{pattern}" selects no claim and no mismatch')


def _unjudgeable_dtypes(dtype_claims: Sequence[DtypeClaim]) -> dict[str, list[str]]:
    """By operator, the claimed dtypes whose values it cannot judge."""
    from opvet.dtypes import as_dtype
    from opvet.ops import CATALOGUE

    found: dict[str, list[str]] = {}
    for claim in dtype_claims:
        for name in claim.operators if claim.forward and claim.dtype in COMMON else ():
            if name in CATALOGUE and not CATALOGUE[name].has_form(as_dtype(claim.dtype)):
                found.setdefault(name, []).append(claim.dtype)
    return found


def _names_in(result: Result) -> list[str]:
    details = result.details
    cells = [CellId.parse(cell).name for cell in details.get("cells", ())]
    return [details["op"], details.get("written_as", details["op"]), *cells]


def _matches(pattern: str, spellings: Sequence[str]) -> bool:
    """A name also selects its gradient and its overloads, and a legacy name its kernel."""
    patterns = {"*" if pattern == "all" else pattern}
    if "_" in pattern:
        patterns.add(names.kernel_of_legacy(pattern) or pattern)
    return any(
        fnmatchcase(form, each)
        for name in spellings
        for form in (name, name.removesuffix(names.GRAD), keys.stem_of(name))
        for each in patterns
    )
