"""Running all of a cell's cases, and gathering what they show."""

import itertools
import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from opvet.backends.base import DirectBackend
from opvet.checking.cases import huge
from opvet.checking.cases.domain import Restriction
from opvet.checking.cases.planner import Case, Planner, Role
from opvet.checking.compare.expected import Expected, ExpectedCache
from opvet.checking.compare.findings import Finding, Kind, describe_error, exception_finding
from opvet.checking.engine.result import Record
from opvet.checking.engine.trial import CaseRunner, Outcome, OutsideReference, Poisoned
from opvet.checking.execute.modes import ModeExecutor
from opvet.checking.execute.observation import KernelRun, is_refusal
from opvet.checking.workers import heartbeat
from opvet.dtypes import Float8

_LARGE = 20_000


def _is_too_ill_conditioned(case: Case, outcome: Outcome) -> bool:
    """Cholesky raises where rounding or NaN has spoiled a matrix, and another method goes on."""
    error = outcome.observation.error or outcome.observation.backward_error
    refused = case.problem.role is Role.HARD and type(error).__name__.endswith("LinAlgError")
    return refused and all(finding.kind is Kind.EXCEPTION for finding in outcome.findings)


class CellSearch:
    def __init__(
        self,
        record: Record,
        earlier_findings: Mapping[str, str] | None,
        cache: ExpectedCache | None,
        unshown: Collection[str] = (),
    ) -> None:
        self._record, self._earlier_findings = record, earlier_findings
        self._target = target = record.target
        self._mode = record.runner.mode if isinstance(record.runner, ModeExecutor) else None
        self._unshrunk = unshown if self._mode and self._mode.edges is not None else ()
        # A mode may see all cases before it runs any, so their answers must be kept.
        cache = cache or (ExpectedCache() if self._mode and not target.options.seconds else None)
        self._trials = CaseRunner(target.operator, record.rules, record.runner, record.judge, cache)
        self._restriction = restriction = Restriction(
            target.options.domain, target.assumed_attributes
        )
        samples = restriction.apply(target.operator.family(record.dtype))
        own = target.production_forms(samples) if samples.typical else []
        self._samples = replace(samples, long=[*samples.long, *own])
        record.left_out |= restriction.left_out
        # Empty inputs often return before a kernel looks at the dtype, so they prove nothing.
        self._forward_works = self._backward_works = False
        self._fallbacks: list[str] = []
        self._backward_fallbacks: list[str] = []
        self._refusals: list[tuple[Case, Exception]] = []
        self._backward_refusals: list[tuple[Case, Exception]] = []

    def run(self) -> None:
        record = self._record
        try:
            self._search()
            if self._refusals and not self._forward_works:
                record.refusal = self._refusals[0][1]
                return
            if self._mode and self._mode.disqualified and not record.groups:
                record.not_run = self._mode.disqualified
                return
            if self._fallbacks and not self._forward_works and not record.groups:
                record.not_run = self._fallbacks[0]
                return
            for reason, count in Counter(self._fallbacks).items():
                record.left_out.add(f"{count} case{'s' * (count != 1)}, as {reason}")
            self._add_backward_fallbacks()
            self._add_refusals()
            if not self._forward_works and self._target.label:
                record.hint = self._target.hint_for_a_kernel_that_never_ran(record.dtype)
            for name, group in record.groups.items():
                if name not in self._unshrunk:
                    group.case, group.finding = self._trials.minimise(
                        group.case, group.finding, self._restriction.resized
                    )
            for case, finding, count in record.judge.truncations():
                if finding.name not in record.groups:
                    record.add(case, finding, count)
            self._refuse_a_pass_on_few_cases()
            if self._target.options.huge and self._forward_works and not record.groups:
                huge.examine(record, self._samples, self._backward_works)
        except Poisoned as poisoned:
            record.groups.pop(poisoned.finding.name, None)
            record.runs += 1
            record.add(poisoned.case, poisoned.finding)

    def _refuse_a_pass_on_few_cases(self) -> None:
        """If most cases fell back, the rest are special ones, such as a product with no sum."""
        record, mode, missed = self._record, self._mode, len(self._fallbacks)
        if mode and mode.needs_most_cases and missed > record.runs and not record.groups:
            ((reason, _),) = Counter(self._fallbacks).most_common(1)
            share = f"{record.runs} of {record.runs + missed}"
            record.not_run = f"{reason}; only {share} cases ran as asked"

    def _cases(self) -> Iterator[Case]:
        record, options = self._record, self._target.options
        deadline = time.perf_counter() + options.seconds
        while self._samples.typical:
            if isinstance(record.runner, ModeExecutor):
                record.runner.prepare(self._with_answers(self._round()))
            for case in self._round():
                yield from [case] * options.repeat
            if record.groups or not self._forward_works or time.perf_counter() >= deadline:
                return
            # A later round is the first round of a later seed, so one command reproduces it.
            record.seed += 1
            heartbeat.begin(record.cell, self._target.reproduce(record.cell, record.seed))

    def _round(self) -> Iterator[Case]:
        record, target, options, mode = self._record, self._target, self._target.options, self._mode
        direct = target.backend if isinstance(target.backend, DirectBackend) else None
        thorough = target.label or options.exhaustive or (mode and mode.cheap)
        planner = Planner(
            target.operator,
            self._samples,
            record.dtype,
            record.seed,
            leading=target.is_thorough_in(record.dtype),
            neighbour=target.neighbour(record.dtype),
            contiguous=options.domain.contiguous,
            reverses=bool(direct and direct.reverses),
            gradients=target.checks_gradients,
            direct=mode is None,
            strided=direct is not None,
            edges=mode.edges if mode and not options.exhaustive else None,
            brief=not (thorough or record.dtype is target.leading_dtype),
        )
        ways = list(itertools.product(options.configs or [{}], mode.variants if mode else [""]))
        for case in planner.cases():
            for config, variant in ways:
                if mode and variant in mode.backward_only and not case.wanted:
                    continue
                if mode and variant in mode.several_inputs_only and len(case.problem.inputs) < 2:
                    continue
                yield replace(case, config=config, variant=variant) if config or variant else case

    def _with_answers(self, cases: Iterator[Case]) -> Iterator[tuple[Case, Expected]]:
        for case in cases:
            with suppress(OutsideReference):
                yield case, self._trials.expect(case.problem)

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
            if outcome.observation.not_run:
                self._fallbacks.append(outcome.observation.not_run)
                continue
            if _is_too_ill_conditioned(case, outcome):
                record.left_out.add("extreme values that a factorisation refuses")
                continue
            record.runs += 1
            if not self._refused(case, outcome.observation):
                counted = set()
                # A case counts once for each kind, however many of its tensors show that.
                for cause, finding in self._trials.diagnose(case, outcome.findings):
                    record.add(cause, finding, count=finding.name not in counted)
                    counted.add(finding.name)

    def _enough(self, case: Case) -> bool:
        record, earlier_findings = self._record, self._earlier_findings
        if earlier_findings is None:
            return False
        if all(kind in earlier_findings for kind in record.groups):
            record.stopped = (
                f"stopped here, as {earlier_findings[next(iter(record.groups))]} fails the same way"
            )
        elif case.problem.elements > _LARGE:
            record.stopped = "the largest cases will run once these pass"
        return bool(record.stopped)

    def _refused(self, case: Case, seen: KernelRun) -> bool:
        if seen.error and is_refusal(seen.error):
            # Few frameworks have the float8 types on every device.
            lacked = [a for a in case.problem.form.attributes.values() if isinstance(a, Float8)]
            self._record.left_out.update(f"casts to {dtype}, which it refuses" for dtype in lacked)
            if lacked:
                return True
        if seen.error and self._target.refuses(seen.error, self._record.dtype):
            self._refusals.append((case, seen.error))
            return True
        if not (case.problem.empty or seen.error):
            self._forward_works = True
            self._backward_works |= seen.gradients is not None
            if seen.backward_not_run:
                self._backward_fallbacks.append(seen.backward_not_run)
            if seen.backward_error and self._record.runner.has_no_gradient(seen.backward_error):
                self._backward_refusals.append((case, seen.backward_error))
        return False

    def _add_backward_fallbacks(self) -> None:
        """A gradient that the mode could not run is not judged, but neither is it missing."""
        record, reasons = self._record, self._backward_fallbacks
        if reasons and self._backward_works:
            record.left_out.add(f"{len(reasons)} gradients, as {reasons[0]}")
        elif reasons:
            record.no_gradient = reasons[0]
            if self._target.demands_gradients and not record.groups:
                record.not_run = f"a gradient was asked for, but {reasons[0]}"

    def _add_refusals(self) -> None:
        """A kernel that takes the dtype may not refuse some of the valid inputs."""
        record = self._record
        for case, error in self._refusals:
            for cause, finding in self._trials.diagnose(case, [exception_finding(error)]):
                record.add(cause, finding)
        for case, error in self._backward_refusals:
            if self._backward_works and self._is_constant(case):
                continue
            reason = "the kernel has no gradient" + (
                f" ({describe_error(error)})" if str(error) else ""
            )
            if self._backward_works or self._target.demands_gradients:
                record.add(case, Finding(Kind.MISSING, True, reason, "True", -1))
            else:
                record.no_gradient = reason

    def _is_constant(self, case: Case) -> bool:
        """Whether the gradients are all zero, as of one element's variance, so none is needed."""
        estimates = self._trials.expect(case.problem).tight.gradients.estimates
        return not any((each := estimates[i]) and each.value.any() for i in case.wanted)
