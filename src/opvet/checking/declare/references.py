"""A user's reference, in any of the oracle's languages, as the checker needs it."""

from collections.abc import Callable, Mapping
from typing import Any

from opvet.checking.cases.case import Problem
from opvet.checking.compare.expected import ComparisonRules, Expected
from opvet.checking.compare.findings import describe_error
from opvet.dtypes import DType
from opvet.errors import UsageError
from opvet.oracle import CannotFollow, Reference
from opvet.oracle.core.ball import OtherLanguage
from opvet.oracle.frontends import NUMPY, Language, candidates

Prepare = Callable[[Problem, Mapping[str, Any]], Reference]


def prepared(language: Language, reference: Callable[..., Any], device: str) -> Prepare:
    front_end = language.front_end
    return lambda problem, attributes: front_end(
        lambda *tensors: reference(*tensors, **attributes),
        problem.dtypes,
        problem.differentiable,
        problem.written,
        device,
    )


def numpy_reference(reference: Callable[..., Any]) -> Prepare:
    return prepared(NUMPY, reference, "cpu")


def detect(
    reference: Callable[..., Any],
    problem: Problem,
    dtype: DType,
    backend: str,
    device: str,
    **demands: Any,
) -> Expected:
    """Evaluate a problem in the first of the reference's possible languages that works."""
    errors: dict[str, Exception] = {}
    for language in candidates(reference, backend):
        rules = ComparisonRules(prepared(language, reference, device), dtype, **demands)
        try:
            expected = Expected(rules, problem)
        except Exception as error:
            # A function may raise anything on another library's arrays.
            errors[language.name] = error
            continue
        if not expected.outputs:
            raise UsageError(
                "the reference returns nothing", "mark inputs that it fills as written"
            )
        return expected
    from_oracle = [error for error in errors.values() if isinstance(error, CannotFollow)]
    if from_oracle:
        raise min(from_oracle, key=lambda error: isinstance(error, OtherLanguage))
    shapes = ", ".join(str(values.shape) for values in problem.inputs)
    causes = "".join(f"\n  as {name}: {describe_error(error)}" for name, error in errors.items())
    hint = "a reference must be written in numpy, not in jax.numpy" if backend == "jax" else None
    raise UsageError(
        f"the reference raises on inputs of shapes {shapes}{causes}", hint
    ) from errors.popitem()[1]
