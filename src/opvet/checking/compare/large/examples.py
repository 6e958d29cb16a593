"""Cheap stand-ins for a large example, while the meaning of its inputs is worked out."""

from opvet.checking.cases.boxes import view
from opvet.checking.cases.case import Problem
from opvet.checking.compare.expected import ComparisonRules, Expected
from opvet.checking.compare.large.pieces import with_inputs
from opvet.checking.compare.large.probing import THIN, Miniature, PlainRunner, may_be_large
from opvet.inputs.specs import CallSpec


def corner_of(problem: Problem) -> Problem:
    """Enough to show which library a reference calls, though it may not run to its end."""
    if not may_be_large([values.shape for values in problem.inputs]):
        return problem
    return with_inputs(problem, (view(v, (slice(THIN),) * v.ndim) for v in problem.inputs))


def small_answer(rules: ComparisonRules, problem: Problem) -> Expected:
    """That of the problem or of its miniature, to see whether the reference works at all."""
    if not may_be_large([values.shape for values in problem.inputs]):
        return Expected(rules, problem)
    return Miniature(problem, PlainRunner(rules, None)).expected


def in_miniature(rules: ComparisonRules, example: CallSpec) -> CallSpec:
    """The example's own values, with its axes as short as the reference takes them."""
    if not may_be_large([tensor.shape for tensor in example.tensors]):
        return example
    small = Miniature(_problem(rules, example), PlainRunner(rules, None)).problem().inputs
    return example.with_tensors({i: {"shape": v.shape, "fixed": v} for i, v in enumerate(small)})


def takes_if_large(rules: ComparisonRules, spec: CallSpec) -> bool | None:
    """Whether a PyTorch reference takes these shapes, if they are large and alone can tell."""
    if spec.maker or spec.following or not may_be_large(shapes := [t.shape for t in spec.tensors]):
        return None
    reference = rules.prepare(_problem(rules, spec), spec.attributes)
    if not reference.in_torch:
        return None
    from opvet.oracle.frontends.aten.plain import without_values

    try:
        return True if without_values(reference, shapes) else None
    except Exception:
        return False


def _problem(rules: ComparisonRules, spec: CallSpec) -> Problem:
    """With the values that the spec has, if any."""
    dtypes = [tensor.dtype or rules.dtype for tensor in spec.tensors]
    return Problem(spec, [tensor.fixed for tensor in spec.tensors], dtypes, None, 0)
