"""The one way from a problem to its answer, and from a run to its findings, at any size."""

import copy
from collections.abc import Mapping
from dataclasses import replace

from opvet.checking.cases.case import LARGE, Case, Problem, Role
from opvet.checking.cases.room import require_room
from opvet.checking.compare.criteria import criteria_for
from opvet.checking.compare.expected import ComparisonRules, Expected
from opvet.checking.compare.findings import Finding
from opvet.checking.compare.judge import Judge, Rerun
from opvet.checking.compare.large.probing import Miniature, PlainRunner, may_be_large
from opvet.checking.compare.large.sliced import Sliced
from opvet.checking.execute.outcome import WHOLE, KernelRun, Ran
from opvet.oracle.sampled import Part

Answer = Expected | Sliced

MOST_WORK = {False: 1 << 22, True: 1 << 24}
"""Elements in the inputs and forward steps of a problem that is judged whole: with a radius, and
by the samples alone."""
_WHOLE_BYTES = 100
"""For each of those elements."""
_FEWEST_COSTLY = 1 << 17


def answer_to(rules: ComparisonRules, problem: Problem, operator: str | None = None) -> Answer:
    """`operator` is the catalogue's name for the reference. Raises NoCase if nothing would fit."""
    return sliced_if_large(rules, problem, operator) or Expected(rules, problem)


def sliced_if_large(
    rules: ComparisonRules, problem: Problem, operator: str | None, repeats: int = 1
) -> Sliced | None:
    """With `repeats`, the kernel gets so many copies of the problem along its leading axis."""
    if repeats > 1:
        return Sliced(Miniature(problem, PlainRunner(rules, operator, quick=False)), repeats)
    # Made-up cases are as large as their reference's cost allows, and no larger.
    chosen = problem.role is Role.GIVEN or problem.spec.requested
    shapes = [values.shape for values in problem.inputs]
    costly = chosen and (may_be_large(shapes) or problem.elements >= _FEWEST_COSTLY)
    if problem.empty or not (costly or problem.elements > LARGE):
        return None
    miniature = Miniature(problem, PlainRunner(rules, operator))
    sampled = miniature.run.reference(problem).runs_without_rules
    if problem.elements <= LARGE and miniature.made.sum() <= MOST_WORK[sampled]:
        return None
    if problem.order == 1 and not criteria_for(miniature.expected):
        return Sliced(miniature)
    # What defines such an answer is known only of the whole.
    what = "an answer that is random, not unique or a second derivative, and so has no slices,"
    require_room(miniature.made.sum() * _WHOLE_BYTES, what, "give a smaller case")
    return None


def findings_of(
    judge: Judge, case: Case, answer: Answer, run: KernelRun, again: Rerun | None = None
) -> list[Finding]:
    """For a `Sliced` answer, the run's tensors need only be `read` as they are `left`."""
    if isinstance(answer, Expected):
        return judge.findings(case, answer.results, {WHOLE: answer}, run, again)
    like = copy.copy(answer.like)
    like.problem = replace(like.problem, upstream=None)
    findings = judge.findings(case, answer.results, {WHOLE: like}, run)
    if not isinstance(run.forward, Ran) or any(each.tensor >= 0 for each in findings):
        return findings
    passes: Mapping[bool, object] = {False: run.forward, True: run.backward}
    got = {
        Part(backward, position): tensor
        for backward, outcome in passes.items()
        if isinstance(outcome, Ran) and len(run.forward.tensors) == len(answer.results)
        for position, tensor in outcome.tensors.items()
    }
    return (answer.findings(judge, got) if got else []) + findings
