"""Comparing a device's claims with the results of checks.

Gradients of integers are not judged. A dtype in which the catalogue has no form, such as int64
softmax, is tried once on ones: it is refused, or else unchecked.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from opvet.baseline import Baseline
from opvet.cells import BACKWARD, CellId, CheckDetails
from opvet.checking.declare.claims import ChipClaims, DtypeClaim, refusal
from opvet.results import Result, Status
from opvet.support.findings import conclude
from opvet.support.model import ANY, DTYPES, in_order
from opvet.support.names import GRAD


class _Verdict(NamedTuple):
    claim: DtypeClaim
    parts: Sequence[Result]
    """The cells that judged it, each with the findings of the claim's own pass."""
    kind: str
    text: str
    blamed: Result | None


class DeviceCells:
    """The cells of one backend and device."""

    def __init__(self, backend: str, device: str, cells: Iterable[Result]) -> None:
        self.backend, self.device = backend, device
        self._cells: dict[tuple[str, str], list[Result]] = {}
        for cell in cells:
            operator, _, _, dtype, _ = CellId.parse(cell.id)
            self._cells.setdefault((operator, dtype), []).append(cell)

    def working(self, chip_claims: ChipClaims) -> dict[str, list[str]]:
        """The dtypes of each operator that could be claimed, and the claim would hold."""
        found: dict[str, list[str]] = {}
        for (operator, dtype), cells in self._cells.items():
            claim = DtypeClaim(operator, dtype, (), (operator,))
            broken = any(cell.status.fails or refusal(cell, claim, None) for cell in cells)
            if route := chip_claims.routes.get(operator):
                broken = broken or bool(route.falling_back or route.broken)
            if not broken and any(cell.status is Status.PASS for cell in cells):
                found.setdefault(operator, []).append(dtype)
        return found

    def results(
        self,
        chip_claims: ChipClaims,
        dtype_claims: Sequence[DtypeClaim],
        baseline: Baseline,
        fail_on: Collection[str],
        every_dtype: bool,
    ) -> list[Result]:
        """One for each of these claims, and for each cell that ran without being claimed."""
        results = [
            self._result(verdict, baseline, fail_on)
            for claim in dtype_claims
            for verdict in self._verdicts(claim, chip_claims, baseline, every_dtype)
        ]
        unclaimed = self._unrouted if chip_claims.routes else self._unclaimed
        results += map(baseline.apply, unclaimed(chip_claims, fail_on))
        return sorted(results, key=lambda r: (r.details["op"], in_order(r.details["dtype"])))

    def _verdicts(
        self, claim: DtypeClaim, chip_claims: ChipClaims, baseline: Baseline, every_dtype: bool
    ) -> list[_Verdict]:
        """A claim with no dtype says that the kernel takes some, and is right in each of them."""

        def hold(claim: DtypeClaim) -> _Verdict:
            cells = (c for op in claim.operators for c in self._cells.get((op, claim.dtype), ()))
            parts = [baseline.apply(_part(cell, claim)) for cell in cells]
            return _Verdict(claim, parts, *self._verdict(claim, chip_claims, parts))

        if claim.dtype != ANY or claim.absent:
            return [hold(claim)]
        ran = [d for d in DTYPES if any((name, d) in self._cells for name in claim.operators)]
        tried = [hold(claim._replace(dtype=dtype)) for dtype in ran]
        refused = [each for each in tried if each.kind in ("refused", "conditional")]
        taken = [each for each in tried if each.kind not in ("refused", "conditional", "unchecked")]
        if refused and every_dtype and not taken:
            parts = [part for each in refused for part in each.parts]
            text = f"{refused[0].text}\nand it takes no other dtype that was tried"
            return [refused[0]._replace(claim=claim, parts=parts, text=text)]
        declined = [each._replace(kind="declined", text=_declined(each)) for each in refused]
        return [*taken, *declined] or [tried[0]._replace(claim=claim) if tried else hold(claim)]

    def _result(self, verdict: _Verdict, baseline: Baseline, fail_on: Collection[str]) -> Result:
        claim, parts, kind, text, blamed = verdict
        result = self._conclude(claim, {kind: text}, parts, fail_on)
        if kind != "wrong":
            return baseline.apply(result)
        assert blamed
        if reproduce := blamed.details.get("reproduce"):
            result.details["reproduce"] = reproduce
        if blamed.status is Status.KNOWN:
            result.details["known"] = blamed.details["known"]
        return replace(result, status=blamed.status)

    def _verdict(
        self, claim: DtypeClaim, chip_claims: ChipClaims, parts: Sequence[Result]
    ) -> tuple[str, str, Result | None]:
        claimed = f"claimed at {', '.join(claim.places)}"
        if claim.absent and claim.only_if:
            return "conditional", f"{claimed} only if {claim.only_if}; {claim.absent}", None
        if claim.absent:
            return "unregistered", f"{claimed}, but {claim.absent}", None
        failed = [part for part in parts if part.status.fails]
        if part := next((part for part in failed if part.status is not Status.ERROR), None):
            return "wrong", f"{claimed}, but wrong in {part.id}\n{part.message}", part
        if failed:
            return "not-run", f"{failed[0].id}: {failed[0].message}", None
        judged = [part for part in parts if _judges(part, claim)]
        taking = judged + [part for part in parts if claim.forward and CheckDetails.of(part).taken]
        for part in parts:
            # A kernel that serves several operators has the dtype if one of them takes it.
            if any(_mode(other) == _mode(part) for other in taking):
                continue
            kernel = chip_claims.kernels.get(CellId.parse(part.id).name)
            if (reason := refusal(part, claim, kernel)) and claim.only_if:
                return "conditional", f"{claimed} only if {claim.only_if}; {reason}", None
            if reason:
                return "refused", f"{claimed}, but refused in {part.id}\n{reason}", None
        if part := next((part for part in parts if part.status is Status.KNOWN), None):
            return "wrong", part.message, part
        if judged:
            return "right", f"claimed and right: {judged[0].message}".partition("\n")[0], None
        return "unchecked", f"claimed, but no check judges it: {_why_not(claim, parts)}", None

    def _unrouted(self, chip_claims: ChipClaims, fail_on: Collection[str]) -> Iterator[Result]:
        """The operators that were checked, though PyTorch's claims lack some of their kernels."""
        for (operator, dtype), cells in self._cells.items():
            route, judged = chip_claims.routes.get(operator), chip_claims.about(operator)
            findings = {} if any(each.forward for each in judged) else _unclaimed_findings(cells)
            if route and route.falling_back and any(cell.status.judged for cell in cells):
                findings.pop("unclaimed", None)
                findings["fallback"] = f"{chip_claims.chip} {route.shortfall}"
            if findings:
                claim = DtypeClaim(f"{operator}.unclaimed", dtype, (), ())
                yield self._conclude(claim, findings, cells, fail_on)

    def _unclaimed(self, chip_claims: ChipClaims, fail_on: Collection[str]) -> Iterator[Result]:
        stated = {(claim.name, claim.dtype) for claim in chip_claims.dtype_claims}
        groups: dict[DtypeClaim, list[Result]] = {}
        for (operator, dtype), cells in self._cells.items():
            dtype_claims = [each for each in chip_claims.about(operator) if each.dtype == dtype]
            written = (each.name for each in chip_claims.about(operator) if each.forward)
            name = chip_claims.kernels.get(operator) or next(written, operator)
            if not any(each.forward for each in dtype_claims):
                groups.setdefault(DtypeClaim(name, dtype, (), ()), []).extend(cells)
            elif not any(each.backward for each in dtype_claims):
                # The gradient may be made of other kernels, so only a fault in it is news.
                claim = DtypeClaim(name + GRAD, dtype, (), (), forward=False)
                parts = [_part(cell, claim) for cell in cells]
                groups.setdefault(claim, []).extend(p for p in parts if p.status is Status.FAIL)
        for claim, cells in groups.items():
            if (claim.name, claim.dtype) not in stated and (findings := _unclaimed_findings(cells)):
                yield self._conclude(claim, findings, cells, fail_on)

    def _conclude(
        self,
        claim: DtypeClaim,
        findings: dict[str, str],
        cells: Sequence[Result],
        fail_on: Collection[str],
    ) -> Result:
        where = claim.name, f"{self.backend}/{self.device}", claim.dtype
        statuses = {cell.id: cell.status.value for cell in cells}
        result = conclude(where, findings, fail_on, claim.places, cells=statuses)
        result.seconds = sum(cell.seconds for cell in cells)
        return result


def _mode(cell: Result) -> str:
    return CellId.parse(cell.id).mode


def _part(cell: Result, claim: DtypeClaim) -> Result:
    """The cell as far as it bears on the claim: its forward pass, its backward pass or both."""
    findings = cell.details.get("findings")
    if not findings:
        return cell
    own = [
        each
        for each in findings
        if (claim.backward if each["kind"].startswith(BACKWARD) else claim.forward)
    ]
    details = {**cell.details, "findings": own}
    if own:
        return replace(cell, details=details)
    return replace(cell, status=Status.PASS, message="its other pass is wrong", details=details)


def _unclaimed_findings(cells: Sequence[Result]) -> dict[str, str]:
    if cell := next((cell for cell in cells if cell.status.fails), None):
        kind = "not-run" if CheckDetails.of(cell).poisoned_by else "unclaimed-wrong"
        return {kind: f"unclaimed, and fails in {cell.id}\n{cell.message}"}
    working = any(cell.status is Status.PASS for cell in cells)
    return {"unclaimed": "working but unclaimed"} if working else {}


def _declined(verdict: _Verdict) -> str:
    reason = verdict.text.rpartition("\n")[2]
    return f"its registration names no dtypes, and it does not take this one\n{reason}"


def _judges(part: Result, claim: DtypeClaim) -> bool:
    judged = part.status in (Status.PASS, Status.KNOWN)
    evidence = CheckDetails.of(part).evidence
    return judged and (claim.forward or bool(evidence and evidence.backward))


def _why_not(claim: DtypeClaim, parts: Sequence[Result]) -> str:
    if not parts:
        from opvet.ops import CATALOGUE

        known = [name for name in claim.operators if name in CATALOGUE]
        if not known:
            return f"the catalogue has no operator for {claim.name}"
        return f"{known[0]} has no {claim.dtype} form"
    if not parts[0].status.judged:
        return parts[0].message
    evidence = CheckDetails.of(parts[0]).evidence
    return (evidence and evidence.backward_not_judged) or "no gradient ran"
