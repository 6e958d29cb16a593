"""Cells that are held to a chip's claims."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from opvet.checking.compare.expected import ExpectedCache
from opvet.checking.declare.claims import Claims, Promise, Sheet, refusal
from opvet.checking.engine.cell import Cell
from opvet.errors import UsageError
from opvet.results import Result, Status


@dataclass(frozen=True)
class ClaimedCell(Cell):
    sheet: Sheet

    @property
    def _promises(self) -> list[Promise]:
        promises = self.sheet.about(self.target.operator.name)
        return [promise for promise in promises if promise.dtype == self.dtype.name]

    def obstacle(self) -> Result | None:
        if any(promise.forward for promise in self._promises):
            return super().obstacle()
        message = f"not claimed: {self.sheet.chip} has no {self.dtype} {self.target.operator.name}"
        return Result(self.id, Status.UNSUPPORTED, message=message, details={"claimed": []})

    def run(
        self,
        scripts: Path | None = None,
        earlier_findings: Mapping[str, str] | None = None,
        cache: ExpectedCache | None = None,
    ) -> Result:
        result, promises = super().run(scripts, earlier_findings, cache), self._promises
        result.details["claimed"] = [place for promise in promises for place in promise.places]
        kernel = self.sheet.kernels.get(self.target.operator.name)
        for promise in promises:
            if not promise.only_if and (reason := refusal(result, promise, kernel)):
                return self._broken(result, promise, reason)
        return result

    def _broken(self, result: Result, promise: Promise, reason: str) -> Result:
        assert self.target.options.claims
        target = replace(
            self.target, command=[*self.target.options.claims.flags, *self.target.command]
        )
        reproduce = target.reproduce(self.id, target.options.seed)
        summary = f"{promise.name} is claimed at {', '.join(promise.places)}, but {reason}"
        kind = "refused" if promise.forward else "backward-refused"
        result.details |= {"findings": [{"kind": kind, "summary": summary}], "reproduce": reproduce}
        message = f"{kind}: {summary}\nreproduce: {reproduce}"
        return Result(self.id, Status.FAIL, result.seconds, message, result.details)


def notes_on_claims(claims: Claims | None, cells: Sequence[Cell], whole: bool = True) -> list[str]:
    """Say where the claims did not apply, or may not. A `whole` run must use them somewhere."""
    if not (claims and cells):
        return []
    places = dict.fromkeys((cell.target.backend.name, cell.device) for cell in cells)
    sheets = {"/".join(place): claims.sheet(*place) for place in places}
    if whole and not any(sheets.values()):
        raise UsageError(f"the claims are for another backend or device than {', '.join(sheets)}")
    notes = [sheet.doubt if sheet else f"{place} has no claims" for place, sheet in sheets.items()]
    return [*claims.notes, *filter(None, dict.fromkeys(notes))]
