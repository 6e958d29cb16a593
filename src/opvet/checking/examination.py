"""Running all of a cell's cases, and gathering what they show."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import replace

from opvet.checking import huge
from opvet.checking.cases import Case, Planner
from opvet.checking.domain import Restriction
from opvet.checking.execution import Observation, is_refusal
from opvet.checking.findings import Finding, Kind, describe_error, exception_finding
from opvet.checking.trial import OutsideReference, Poisoned, Trials
from opvet.checking.verdict import Record

_LARGE = 20_000


class Examination:
    def __init__(self, record: Record, told: Mapping[str, str] | None) -> None:
        self._record, self._told = record, told
        self._target = target = record.target
        self._trials = Trials(target.operator, record.standard, record.runner, record.judge)
        self._restriction = restriction = Restriction(
            target.options.domain, target.assumed_attributes
        )
        samples = restriction.apply(target.operator.family(record.dtype))
        own = target.production_forms(samples) if samples.typical else []
        self._samples = replace(samples, long=[*samples.long, *own])
        record.left_out |= restriction.left_out
        # Empty inputs often return before a kernel looks at the dtype, so they prove nothing.
        self._forward_works = self._backward_works = False
        self._refusals: list[tuple[Case, Exception]] = []
        self._backward_refusals: list[tuple[Case, Exception]] = []

    def run(self) -> None:
        record = self._record
        try:
            self._search()
            if self._refusals and not self._forward_works:
                record.refusal = self._refusals[0][1]
                return
            self._add_refusals()
            for case, finding, count in record.judge.rounding_findings():
                record.add(case, finding, count)
            for group in record.groups.values():
                group.case, group.finding = self._trials.minimise(
                    group.case, group.finding, self._restriction.resized
                )
            if self._target.options.huge and self._forward_works and not record.groups:
                huge.examine(record, self._samples, self._backward_works)
        except Poisoned as poisoned:
            record.groups.pop(poisoned.finding.name, None)
            record.add(poisoned.case, poisoned.finding)

    def _cases(self) -> Iterator[Case]:
        record, target, options = self._record, self._target, self._target.options
        deadline = time.perf_counter() + options.seconds
        while self._samples.typical:
            planner = Planner(
                target.operator,
                self._samples,
                record.dtype,
                record.seed,
                leading=target.is_thorough_in(record.dtype),
                neighbour=target.neighbour(record.dtype),
                contiguous=options.domain.contiguous,
                reverses=target.backend.reverses,
                gradients=target.checks_gradients,
            )
            for case in planner.cases():
                for config in options.configs or [{}]:
                    yield from [replace(case, config=config) if config else case] * options.repeat
            if record.groups or self._refusals or time.perf_counter() >= deadline:
                return
            # A later round is the first round of a later seed, so one command reproduces it.
            record.seed += 1

    def _search(self) -> None:
        record = self._record
        for case in self._cases():
            if record.groups and self._enough(case):
                return
            try:
                outcome = self._trials.run(case, counted=True)
            except OutsideReference as error:
                record.reference_error = record.reference_error or error.cause
                record.reference_errors += 1
                continue
            record.runs += 1
            if not self._refused(case, outcome.observation):
                for cause, finding in self._trials.diagnose(case, outcome.findings):
                    record.add(cause, finding)

    def _enough(self, case: Case) -> bool:
        record, told = self._record, self._told
        if told is None:
            return False
        if all(kind in told for kind in record.groups):
            record.stopped = (
                f"stopped here, as {told[next(iter(record.groups))]} fails the same way"
            )
        elif case.problem.elements > _LARGE:
            record.stopped = "the largest cases will run once these pass"
        return bool(record.stopped)

    def _refused(self, case: Case, seen: Observation) -> bool:
        if seen.error and is_refusal(seen.error):
            self._refusals.append((case, seen.error))
            return True
        if not case.problem.empty:
            self._forward_works = True
            self._backward_works |= seen.gradients is not None
            if seen.backward_error and is_refusal(seen.backward_error):
                self._backward_refusals.append((case, seen.backward_error))
        return False

    def _add_refusals(self) -> None:
        """A kernel that takes the dtype may not refuse some of the valid inputs."""
        record = self._record
        for case, error in self._refusals:
            for cause, finding in self._trials.diagnose(case, [exception_finding(error)]):
                record.add(cause, finding)
        for case, error in self._backward_refusals:
            reason = "the kernel has no gradient" + (
                f" ({describe_error(error)})" if str(error) else ""
            )
            if self._backward_works or self._target.demands_gradients:
                record.add(case, Finding(Kind.MISSING, True, reason, "True", -1))
            else:
                record.no_gradient = reason
