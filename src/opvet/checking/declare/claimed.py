"""Cells that are held to a chip's claims."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from opvet.cells import CheckDetails, FindingDetails
from opvet.checking.compare.expected import ExpectedCache
from opvet.checking.declare.claims import ChipClaims, Claims, DtypeClaim, Route, refusal
from opvet.checking.engine.cell import Cell
from opvet.errors import UsageError
from opvet.results import Result, Status


@dataclass(frozen=True)
class ClaimedCell(Cell):
    chip_claims: ChipClaims

    @property
    def _dtype_claims(self) -> list[DtypeClaim]:
        dtype_claims = self.chip_claims.about(self.target.operator.name)
        return [claim for claim in dtype_claims if claim.dtype == self.dtype.name]

    @property
    def _route(self) -> Route | None:
        return self.chip_claims.routes.get(self.target.operator.name)

    def obstacle(self) -> Result | None:
        route = self._route
        if route and route.claimed and route.broken and not self.target.is_user_kernel:
            claim = route.broken[0]
            result = Result(self.id, Status.UNSUPPORTED, message=f"{claim.name}: {claim.absent}")
            return result if claim.only_if else self._broken(result, claim, claim.absent)
        if route.claimed if route else any(claim.forward for claim in self._dtype_claims):
            return super().obstacle()
        lack = route.shortfall if route else f"has no {self.dtype} {self.target.operator.name}"
        message = f"not claimed: {self.chip_claims.chip} {lack}"
        return Result(self.id, Status.UNSUPPORTED, message=message, details={"claimed": []})

    def run(
        self,
        scripts: Path | None = None,
        earlier_findings: Mapping[str, str] | None = None,
        cache: ExpectedCache | None = None,
    ) -> Result:
        result, dtype_claims = super().run(scripts, earlier_findings, cache), self._dtype_claims
        result.details["claimed"] = [place for claim in dtype_claims for place in claim.places]
        if (route := self._route) and route.claimed:
            result.details["claimed"] = list(route.places)
            if route.lacks and result.status is Status.PASS and not self.target.is_user_kernel:
                result.message += f"; in some cases {self.chip_claims.chip} {route.shortfall}"
        kernel = self.chip_claims.kernels.get(self.target.operator.name)
        for claim in dtype_claims:
            if not claim.only_if and (reason := refusal(result, claim, kernel)):
                return self._broken(result, claim, reason)
        return result

    def _broken(self, result: Result, claim: DtypeClaim, reason: str) -> Result:
        assert self.target.options.claims
        target = replace(
            self.target, command=[*self.target.options.claims.flags, *self.target.command]
        )
        reproduce = target.reproduce(self.id, target.options.seed)
        summary = f"{claim.name} is claimed at {', '.join(claim.places)}, but {reason}"
        kind = "refused" if claim.forward else "backward-refused"
        result.details |= CheckDetails(
            [FindingDetails(kind, summary)], reproduce=reproduce
        ).encode()
        message = f"{kind}: {summary}\nreproduce: {reproduce}"
        return Result(self.id, Status.FAIL, result.seconds, message, result.details)


def notes_on_claims(claims: Claims | None, cells: Sequence[Cell], whole: bool = True) -> list[str]:
    """Say where the claims did not apply, or may not. A `whole` run must use them somewhere."""
    if not (claims and cells):
        return []
    places = dict.fromkeys((cell.target.backend.name, cell.device) for cell in cells)
    by_place = {"/".join(place): claims.chip_claims(*place) for place in places}
    if whole and not any(by_place.values()):
        raise UsageError(f"the claims are for another backend or device than {', '.join(by_place)}")
    notes = [each.doubt if each else f"{place} has no claims" for place, each in by_place.items()]
    return [*claims.notes, *filter(None, dict.fromkeys(notes))]
