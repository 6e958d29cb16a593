"""Which undeclared arithmetic would explain a failure. The failure stands whatever is found."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from opvet.checking.cases.case import Case
from opvet.checking.compare.expected import ComparisonRules, Expected
from opvet.checking.compare.findings import NUMERICAL, Finding
from opvet.checking.compare.judge import Judge
from opvet.checking.execute.buffers import ResultSpec
from opvet.checking.execute.outcome import KernelRun
from opvet.oracle.core.properties import CHIPS, FAST_EXP, FLUSH, PROPERTIES, WINOGRAD, bears_on

_ONLY_IN_RADII = {FAST_EXP, FLUSH, WINOGRAD}
"""The samples allow these anyway."""
_MOST_KEPT = 6
"""Of the cases of one kind. All must be explained, so that a real fault among them gets no hint."""
_MOST_RUNS = 4
"""Of the sampled model. A sound kernel seldom needs more, and each faulty one would pay."""


@dataclass
class Failure:
    """A run of the kernel, kept so that it can be judged again without another."""

    case: Case
    results: Sequence[ResultSpec]
    answers: Mapping[int, Expected]
    run: KernelRun
    finding: Finding

    def passes_with(self, names: Collection[str], judge: Judge) -> bool:
        answers = {}
        for piece, old in self.answers.items():
            try:
                answers[piece] = old.under(names, _MOST_RUNS, self.finding.backward)
            except Exception as error:
                # A shape that depends on subnormals, say, makes the reference refuse the case.
                return isinstance(error, ValueError)
        run = self.run if self.finding.backward else KernelRun(self.run.forward)
        again = judge.aside()
        found = again.findings(self.case, self.results, answers, run)
        return not (again.blindness() or any(each.kind in NUMERICAL for each in found))


@dataclass(frozen=True)
class LikelyCause:
    arithmetic: list[str]
    """The fewest and narrowest properties that explain the findings."""
    kinds: list[str]

    def hint(self, declared: Sequence[str], flags: bool = False) -> str:
        """`declared` is what the user has given so far. With `flags`, it is for the command."""
        names = [*declared, *self.arithmetic]
        line = f"arithmetic={json.dumps(names)}"
        line = " ".join(f"--arithmetic {name}" for name in names) if flags else line
        causes = " and ".join(PROPERTIES[name] for name in self.arithmetic)
        kinds = f"the {' and '.join(self.kinds)} finding{'s' * (len(self.kinds) > 1)}"
        if CHIPS.keys() & self.arithmetic:
            line += f", or your own chip's name ({', '.join(sorted(CHIPS))})"
        return f"hint: {causes} would explain {kinds}. If that is meant, add {line}"


class Failures:
    """The numerical failures of one cell or assertion, by kind: the first few, and the worst."""

    def __init__(self, rules: ComparisonRules, judge: Judge) -> None:
        self._rules, self._judge = rules, judge
        self._kept: dict[str, list[Failure]] = defaultdict(list)

    def add(
        self,
        case: Case,
        results: Sequence[ResultSpec],
        answers: Mapping[int, Expected],
        run: KernelRun,
        findings: Sequence[Finding],
    ) -> None:
        if case.layouts or case.scenario:
            # The diagnosis runs it again without those, and blames them if it then passes.
            return
        for finding in {each.name: each for each in findings if each.kind in NUMERICAL}.values():
            kept = self._kept[finding.name]
            if any(each.case.problem is case.problem for each in kept):
                continue
            kept.append(Failure(case, results, answers, run, finding))
            # The worst comes first, as it most often settles that nothing explains them.
            kept.sort(key=lambda each: -each.finding.size.get("excess", 0))
            del kept[_MOST_KEPT // 2 : max(len(kept) - _MOST_KEPT // 2, _MOST_KEPT // 2)]

    def likely_cause(self, kinds: Collection[str]) -> LikelyCause | None:
        """Explain as many of these kinds of finding as can be."""
        names = _candidates(self._rules)
        answers = [a for kept in self._kept.values() for f in kept for a in f.answers.values()]
        if not any(each.has_radius for each in answers):
            names = [name for name in names if name not in _ONLY_IN_RADII]

        def explained(kind: str, names: Collection[str]) -> bool:
            kept = self._kept.get(kind)
            return bool(names and kept and all(f.passes_with(names, self._judge) for f in kept))

        def is_marginal(kind: str) -> bool:
            """Whether a second judgement passes it anyway, and so would bear out any cause."""
            return all(failure.passes_with((), self._judge) for failure in self._kept[kind])

        if not (kinds := [k for k in kinds if explained(k, names) and not is_marginal(k)]):
            return None
        needed: list[str] = []
        while names:
            widest = names.pop()
            if not all(explained(kind, names + needed) for kind in kinds):
                needed.insert(0, widest)
                if not names or all(explained(kind, needed) for kind in kinds):
                    break
        return LikelyCause(needed, kinds) if needed else None


def _candidates(rules: ComparisonRules) -> list[str]:
    declared = {*rules.properties, *(CHIPS if rules.has_chip else ())}
    return [name for name in PROPERTIES if name not in declared and bears_on(name, rules.dtype)]
