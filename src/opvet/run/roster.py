"""The known cases of a file, so that its later processes run the same ones."""

from collections.abc import Sequence

from opvet.processes.needs import Need
from opvet.run.model import CaseHistory, FoundCase, ProcessReport


class CaseRoster:
    def __init__(self) -> None:
        self.stamps: dict[str, str] = {}
        """Each case that is known, with the stamp of its parameters."""
        self.queued: set[str] = set()
        """The cases that have been given a job or a verdict."""
        self._ran: dict[str, bool] = {}
        """For each case that has run, whether it failed the last time."""
        self._surveyed: set[Need] = set()
        self._needs_pytest = False

    def learn(self, report: ProcessReport) -> None:
        self._needs_pytest |= report.needs_pytest
        for name in report.replaced:
            self.stamps.pop(name, None)
        if not self.stamps:  # What later processes find may exist only on their cards.
            self.stamps = {case.id: case.stamp for case in report.found}
        self.stamps |= report.planned
        self.queued.update(report.planned)
        self._ran |= {v.id: v.status.fails for v in report.verdicts if v.id in self.stamps}

    def queue(self, case: FoundCase) -> None:
        self.queued.add(case.id)
        self.stamps.setdefault(case.id, case.stamp)

    def history(self, cases: Sequence[str] | None) -> CaseHistory:
        if not cases:
            return CaseHistory(needs_pytest=self._needs_pytest)
        failed = [name for name in cases if self._ran.get(name)]
        return CaseHistory(dict(self.stamps), list(self._ran), failed, self._needs_pytest)

    def is_first_with(self, need: Need) -> bool:
        """Tell whether a process may still add cases, which only the first with a need may."""
        first = need not in self._surveyed
        self._surveyed.add(need)
        return first
