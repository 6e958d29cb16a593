"""The declarations under which a kernel's failing cases would not have been run."""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from opvet.checking.cases.case import RESULT, UPSTREAM, Case, Role, Scenario
from opvet.checking.cases.domain import Domain
from opvet.checking.cases.layouts import OFFSET, PLAIN
from opvet.checking.compare.findings import Finding, Kind
from opvet.checking.declare.target import Target
from opvet.checking.execute.outcome import Write
from opvet.inputs.patterns import is_finite

_MOST_LIMITS, _MOST_LIMITS_IF_LOUD = 3, 8
"""A kernel that raises states its limits itself, and may have many."""
_FEWEST_SHAPES = 4
_CONSISTENT = 0.8
"""A limit on sizes explains a finding only if this share of the cases beyond it fail."""
_BEYOND = {
    "nonempty": "on empty inputs",
    "finite": "on NaN and infinities",
    "contiguous": "on strided inputs",
    "aligned": "on inputs that are not aligned to {1} bytes",
    "max_value": "on values above {1}",
    "multiple_of": "where {0} is not a multiple of {1}",
    "max_size": "where {0} is above {1}",
    "min_size": "where {0} is below {1}",
    "power_of_two": "where {0} is not a power of two",
}


@dataclass
class CaseFacts:
    """What is kept of a case once its tensors are gone."""

    sizes: Mapping[str, int]
    given: bool
    requested: bool
    empty: bool
    finite: bool
    largest: float
    """The largest magnitude in its inputs, if their values are hard ones."""
    strided: bool
    offset: bool
    scenario: Scenario | None
    overwritten: Sequence[int]
    findings: set[str]

    @classmethod
    def of(cls, case: Case, writes: Sequence[Write], findings: set[str]) -> Self:
        problem = case.problem
        hard = problem.inputs if problem.role is Role.HARD else ()
        reals = [each for each in hard if each.dtype.kind == "f" and each.size]
        tops = [abs(float(end)) for each in reals for end in (each.min(), each.max())]
        largest = max(tops, default=0) if all(map(math.isfinite, tops)) else math.inf
        layouts = {layout for position, layout in case.layouts.items() if position != UPSTREAM}
        return cls(
            problem.spec.sizes,
            problem.role is Role.GIVEN,
            problem.spec.requested,
            problem.empty or problem.has_empty_sequences,
            largest < math.inf and is_finite(problem.upstream),
            largest,
            bool(layouts - {PLAIN, OFFSET}),
            bool({OFFSET, "padded rows"} & set(case.layouts.values())),
            case.scenario,
            [write.position for write in writes if not write.outside],
            findings,
        )

    def insists_on(self, dimension: str | None) -> bool:
        """No domain excuses the user's example, nor the sizes of the user's own shapes."""
        return self.given or (self.requested and dimension is not None)


class _Limit(NamedTuple):
    field: str
    dimension: str | None
    value: Any
    excludes: Callable[[CaseFacts], bool]

    def beyond(self) -> str:
        return _BEYOND[self.field].format(self.dimension, self.value)


def declarations(
    target: Target, history: Sequence[CaseFacts], findings: Sequence[Finding]
) -> tuple[list[str], list[str]]:
    """Options, as source code, under which these findings would not have been made.

    If a domain alone would do, also the inputs that it leaves out, in words.
    """
    lines, places, failing = list[str](), list[str](), set[str]()
    for finding in findings:
        cases = [case for case in history if finding.name in case.findings]
        if finding.kind is Kind.MUTATION:
            names = {UPSTREAM: "upstream", RESULT: "result", **dict(enumerate(target.input_names))}
            written = sorted({position for case in history for position in case.overwritten})
            listed = [*target.options.overwrites, *map(names.get, written)]
            lines.append(f"overwrites={json.dumps(listed)}")
            # What one backward pass has overwritten is lost to a second.
            lines += ["single_backward=True"] * (finding.backward and written != [UPSTREAM])
        elif cases and all(case.scenario is Scenario.SECOND_BACKWARD for case in cases):
            lines.append("single_backward=True")
        else:
            failing.add(finding.name)
    loud = all(finding.error_type for finding in findings if finding.name in failing)
    marked = [replace(case, findings=case.findings & failing) for case in history]
    if failing and (limits := _cover(marked, _MOST_LIMITS_IF_LOUD if loud else _MOST_LIMITS)):
        inside = [case for case in marked if not any(each.excludes(case) for each in limits)]
        # A domain of little but the example would only hide a wrong result.
        if loud or len({tuple(case.sizes.values()) for case in inside}) >= _FEWEST_SHAPES:
            places = [] if lines else [each.beyond() for each in limits]
            lines.append(f"domain={_narrowed(target.options.domain, limits).source()}")
    return list(dict.fromkeys(lines)), places


def _cover(cases: Sequence[CaseFacts], most: int) -> list[_Limit]:
    """Add limits until no failing case is left, the one that excludes most of them first."""
    limits: list[_Limit] = []
    bad = [case for case in cases if case.findings]
    while failing := [case for case in cases if case.findings]:
        scored = [
            (sum(map(limit.excludes, failing)), -sum(map(limit.excludes, cases)), -rank, limit)
            for rank, limit in enumerate(_candidates(failing, cases))
            if not any(limit.excludes(case) for case in cases if case.insists_on(limit.dimension))
        ]
        count, *_, limit = max(scored, default=(0, None))
        if not count or not isinstance(limit, _Limit) or len(limits) == most:
            return []
        limits.append(limit)
        cases = [case for case in cases if not limit.excludes(case)]
    for limit in list(limits):
        others = [each for each in limits if each is not limit]
        if all(any(each.excludes(case) for each in others) for case in bad):
            limits = others
    return limits if cases else []


def _candidates(failing: Sequence[CaseFacts], history: Sequence[CaseFacts]) -> Iterator[_Limit]:
    def consistent(limit: _Limit) -> bool:
        beyond = [bool(case.findings) for case in history if limit.excludes(case)]
        return sum(beyond) >= _CONSISTENT * len(beyond)

    plain = [case for case in failing if not (case.strided or case.offset or case.scenario)]
    yield _Limit("nonempty", None, True, lambda case: case.empty)
    yield _Limit("finite", None, True, lambda c: not c.finite or c.scenario is Scenario.POISONED)
    if not plain:
        yield _Limit("contiguous", None, True, lambda case: case.strided)
        yield _Limit("aligned", None, 16, lambda case: case.offset)
    passing = [case for case in history if not case.findings]
    for name in dict.fromkeys(name for case in failing for name in case.sizes):
        yield from filter(
            consistent, _size_limits(name, {c.sizes.get(name, 0) for c in passing} - {0})
        )
    extreme = [case.largest for case in plain if case.largest]
    if 16 < (least := min(extreme, default=0)) < math.inf:
        most = 2 ** math.ceil(math.log2(least) - 2)
        limit = _Limit("max_value", None, most, lambda case: case.largest > most)
        # If the largest values pass, their size is not what the kernel minds.
        if any(case.findings for case in history if 16 * most <= case.largest < math.inf):
            yield limit


def _size_limits(name: str, passing: set[int]) -> Iterator[_Limit]:
    def limit(field: str, value: Any, allows: Callable[[int], bool]) -> _Limit:
        return _Limit(
            field, name, value, lambda c: bool(size := c.sizes.get(name)) and not allows(size or 0)
        )

    if passing:
        step, least, most = math.gcd(*passing), min(passing), max(passing)
        yield limit("multiple_of", step, lambda size: size % step == 0)
        yield limit("max_size", most, lambda size: size <= most)
        yield limit("min_size", least, lambda size: size >= least)
        yield limit("power_of_two", None, lambda size: size.bit_count() == 1)


def _narrowed(domain: Domain, limits: Sequence[_Limit]) -> Domain:
    for name, dimension, value, _ in limits:
        if name == "power_of_two":
            value = [*domain.power_of_two, dimension]
        elif dimension:
            value = {**domain.limits(name), dimension: value}
        domain = replace(domain, **{name: value})
    return domain
