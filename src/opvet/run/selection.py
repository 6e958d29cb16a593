"""Which tests a run takes, and what each needs once the rules are applied."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from opvet.errors import UsageError, require_known
from opvet.processes.needs import Need
from opvet.redaction import Secrets
from opvet.run.cmake_regex import Regex
from opvet.run.guest.matching import family
from opvet.run.model import FoundCase, Test, components
from opvet.run.settings import Rule, Wants
from opvet.wildcards import Wildcards

if TYPE_CHECKING:
    from opvet.run.reach.choice import Choice


@dataclass
class Selection:
    include: Sequence[Regex] = ()
    exclude: Sequence[Regex] = ()
    labels: Sequence[Regex] = ()
    exclude_labels: Sequence[Regex] = ()
    shard: tuple[int, int] | None = None
    ids: Mapping[str, str] | None = None
    """Tests, files and cases to keep to, as a journal names them, with each case's stamp."""
    choice: Choice | None = None
    """The tests that a change reaches."""
    _hide: Callable[[str], str] = field(default_factory=lambda: Secrets().hide, init=False)

    @property
    def filters(self) -> bool:
        return any((self.include, self.exclude, self.labels, self.exclude_labels))

    @property
    def takes_all(self) -> bool:
        return not self.filters and self.shard is None and self.ids is None and not self.choice

    @property
    def names(self) -> str | None:
        """A regex for all that is chosen, but for fixtures, if no other test bears on that."""
        return None if self.shard else "|".join(regex.source for regex in self.include) or None

    def choose(self, tests: Sequence[Test]) -> list[Test]:
        """Return the chosen tests with their fixtures. A file's cases are chosen later."""
        files = {name.partition("::")[0] for name in self.ids or ()}
        groups = _shard_groups(tests) if self.shard else {}
        pending = [
            test
            for test in tests
            if not test.auxiliary
            and (test.has_cases or self._passes(test.name, test.labels))
            and (self._is_kept(test.id) or (test.has_cases and test.id in files))
            and (not self.shard or _shard(groups[test], self.shard[1]) == self.shard[0])
        ]
        left_out = {test for test in pending if self.choice and not self.choice.needs(test)}
        pending = [test for test in pending if test not in left_out]
        chosen = set(pending)
        for test in pending:
            for step in () if test.skip else (*test.setups, *test.cleanups):
                # As in ctest, -E keeps a fixture's steps out, unless -R is given too.
                barred = not self.include and any(r.search(step.name) for r in self.exclude)
                if step not in chosen and (step.auxiliary or not barred):
                    chosen.add(step)
                    pending.append(step)
        for test in left_out - chosen:
            self._count_as_left_out(test)
        return [test for test in tests if test in chosen]

    def _count_as_left_out(self, test: Test) -> None:
        assert self.choice
        # The map has no labels, so with a filter on those the count is an upper bound.
        by_name = Selection(self.include, self.exclude)
        names = self.choice.mapped_cases(test) if test.has_cases else [test.id]
        cases = by_name.among(test, [FoundCase(name, (), {}) for name in names])
        self.choice.left_out.update(case.id for case in cases)

    def keep_together(self, file: Test, cases: Sequence[FoundCase]) -> None:
        """Let the change reach all of a file's cases, if it reaches any."""
        if self.choice and any(self.choice.reason(file, case.id) for case in cases):
            self.choice.take(file, "a rule keeps its file whole")

    def unused(self, ids: Collection[str]) -> list[str]:
        """Name each of several -R patterns that chose nothing in a run that could take it all."""
        if len(self.include) < 2 or self.shard or self.choice or self.ids is not None:
            return []
        return [regex.source for regex in self.include if not any(map(regex.search, ids))]

    def takes_whole(self, file: Test) -> bool:
        reached = not self.choice or bool(self.choice.reason(file, file.id))
        return not self.filters and not file.only and self._is_kept(file.id) and reached

    def among(self, file: Test, cases: Sequence[FoundCase]) -> list[FoundCase]:
        """Return the chosen ones of a file's cases."""
        wanted = [
            case
            for case in (cases if self._is_kept(file.id) else self._kept_cases(cases))
            if (not file.only or any(map(case.is_under, file.only)))
            and self._passes(case.id, case.labels)
        ]
        if choice := self.choice:
            choice.left_out.update(case.id for case in wanted if not choice.reason(file, case.id))
            return [case for case in wanted if case.id not in choice.left_out]
        return wanted

    def _is_kept(self, name: str) -> bool:
        return self.ids is None or self._hide(name) in self.ids

    def _kept_cases(self, cases: Sequence[FoundCase]) -> list[FoundCase]:
        """Go by parameters, as an id may mean others now. If none has them, take the family."""
        kept = {(family(name), stamp) for name, stamp in (self.ids or {}).items() if stamp}
        keys = [(family(self._hide(case.id)), case.stamp) for case in cases]
        whole = {name for name, _ in kept.difference(keys)}
        return [
            case
            for case, key in zip(cases, keys, strict=True)
            if key in kept or key[0] in whole or (self.ids or {}).get(self._hide(case.id)) == ""
        ]

    def _passes(self, name: str, labels: Sequence[str]) -> bool:
        def all_match(regexes: Sequence[Regex]) -> bool:
            return all(any(map(regex.search, labels)) for regex in regexes)

        return not self.filters or (
            (not self.include or any(regex.search(name) for regex in self.include))
            and not any(regex.search(name) for regex in self.exclude)
            and all_match(self.labels)
            and not (self.exclude_labels and all_match(self.exclude_labels))
        )


def _shard(name: str, count: int) -> int:
    """Depend on the name alone, so that machines agree whatever their tests and histories."""
    # The checksum is linear, so similar names would fall into a pattern without the mixing.
    return (zlib.crc32(name.encode(errors="replace")) * 2654435761 >> 16) % count + 1


def _shard_groups(tests: Sequence[Test]) -> dict[Test, str]:
    """Give one name to tests that DEPENDS joins. Fixtures are run by each shard that needs them."""
    fixtures = {step for test in tests for step in (*test.setups, *test.cleanups)}
    joined = components(tests, lambda test: () if test in fixtures else set(test.after) - fixtures)
    return {test: leader.id for test, leader in joined.items()}


class Requirements(NamedTuple):
    need: Need
    timeout: float | None
    skip: str | None


class Rules:
    def __init__(self, rules: Sequence[Rule], vendors: Collection[str]) -> None:
        self._rules, self._patterns = rules, Wildcards(rule.match for rule in rules)
        self._vendors = vendors
        self._used: set[int] = set()

    def requirements(self, test: Test, case: FoundCase | None = None) -> Requirements:
        """Apply a case's marker, then each rule that names it or its file, the last winning."""
        wishes: list[Wants] = [self._marker(case)] if case and case.wants else []
        names, labels = ((test.id, case.id), case.labels) if case else ((test.name,), test.labels)
        skip = test.skip
        matching = {index for name in names for index in self._patterns.matching(name)}
        for index in () if test.auxiliary else sorted(matching):
            if (rule := self._rules[index]).label in (None, *labels):
                self._used.add(index)
                wishes.append(rule)
                skip = rule.skip or skip
        need, timeout = test.need, test.timeout
        for wants in wishes:
            need, timeout = wants.applied_to(need), wants.timeout or timeout
        return Requirements(need, timeout, skip)

    def may_single_out(self, file: Test) -> bool:
        """Tell whether a rule could name some of a file's cases, and not the file."""
        inside, whole = f"{file.id}::", self._patterns.matching(file.id)
        for index, rule in enumerate(self._rules):
            start, star, _ = rule.match.partition("*")
            reaches = start.startswith(inside) or (star and inside.startswith(start))
            if reaches and (rule.label or index not in whole):
                return True
        return False

    def keeps_whole(self, file: Test, cases: Iterable[FoundCase] = ()) -> bool:
        """Tell whether the last rule that says so, of a file or of any of its cases, says yes."""
        if not any(rule.whole for rule in self._rules):
            return False
        for name, labels in ((file.id, ()), *((case.id, case.labels) for case in cases)):
            matching = sorted({*self._patterns.matching(file.id), *self._patterns.matching(name)})
            rules = (self._rules[index] for index in matching)
            said = [r.whole for r in rules if r.whole is not None and r.label in (None, *labels)]
            if said and said[-1]:
                return True
        return False

    def unused(self) -> list[str]:
        return [rule.match for i, rule in enumerate(self._rules) if i not in self._used]

    def _marker(self, case: FoundCase) -> Wants:
        try:
            wants = msgspec.convert(case.wants, Wants)
        except msgspec.ValidationError as error:
            raise UsageError(f"its cards marker is wrong: {error}") from error
        for vendor in wants.vendors:
            require_known("vendor", vendor, self._vendors)
        return wants
