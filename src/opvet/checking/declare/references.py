"""A user's reference, in any of the oracle's languages, as the checker needs it."""

import functools
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from opvet.checking.cases.case import NoCase, Problem
from opvet.checking.compare.answer import Answer, answer_to
from opvet.checking.compare.expected import ComparisonRules
from opvet.checking.compare.findings import describe_error
from opvet.checking.compare.large.examples import corner_of
from opvet.checking.declare.language import language_of
from opvet.dtypes import DType
from opvet.errors import UsageError
from opvet.oracle import CannotFollow, Reference
from opvet.oracle.frontends import NUMPY, Language

Prepare = Callable[[Problem, Mapping[str, Any]], Reference]

_MOST_BOUND = 32


def prepared(language: Language, reference: Callable[..., Any], device: str) -> Prepare:
    front_end = language.front_end
    bound: dict[Hashable, Callable[..., Any]] = {}

    def prepare(problem: Problem, attributes: Mapping[str, Any]) -> Reference:
        # The same attributes give the same function, so that a front end may keep its traces.
        key = tuple((name, id(value)) for name, value in attributes.items())
        if len(bound) > _MOST_BOUND:
            bound.clear()
        function = bound.setdefault(key, functools.partial(reference, **attributes))
        return front_end(function, problem.dtypes, problem.differentiable, problem.written, device)

    return prepare


def numpy_reference(reference: Callable[..., Any]) -> Prepare:
    return prepared(NUMPY, reference, "cpu")


def detect(
    reference: Callable[..., Any],
    problem: Problem,
    dtype: DType,
    backend: str,
    device: str,
    work_out: Callable[[ComparisonRules, Problem], Answer] = answer_to,
    **demands: Any,
) -> Answer:
    """Evaluate a problem in the language that the reference is written in."""
    language = language_of(reference, corner_of(problem), backend)
    rules = ComparisonRules(prepared(language, reference, device), dtype, **demands)
    try:
        expected = work_out(rules, problem)
    except (CannotFollow, NoCase):
        raise
    except Exception as error:
        shapes = ", ".join(str(values.shape) for values in problem.inputs)
        raise UsageError(
            f"the reference raises on {language.name} inputs of shapes {shapes}: "
            + describe_error(error)
        ) from error
    if not expected.outputs:
        raise UsageError("the reference returns nothing", "mark inputs that it fills as written")
    return expected
