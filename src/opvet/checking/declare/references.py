"""A user's reference, in NumPy or in PyTorch, as the oracle takes it."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from opvet.checking.cases.planner import Problem
from opvet.checking.compare.expected import ComparisonRules, Expected
from opvet.checking.compare.findings import describe_error
from opvet.dtypes import DType
from opvet.errors import UsageError
from opvet.oracle import CannotFollow, NumPyReference, Reference

Prepare = Callable[[Problem, Mapping[str, Any]], Reference]


def interleave(tensors: Sequence[Any], constants: Mapping[int, Any]) -> list[Any]:
    """Put the arguments that are not tensors back in their places."""
    arguments = list(tensors)
    for position, value in sorted(constants.items()):
        arguments.insert(position, value)
    return arguments


def _written(problem: Problem) -> list[int]:
    return [position for position, slot in enumerate(problem.form.slots) if slot.written]


def numpy_reference(reference: Callable[..., Any]) -> Prepare:
    return lambda problem, attributes: NumPyReference(
        reference, dict(attributes), problem.differentiable, _written(problem)
    )


def torch_reference(reference: Callable[..., Any], device: str) -> Prepare:
    from opvet.oracle.frontends.aten import TorchReference

    return lambda problem, attributes: TorchReference(
        lambda *tensors: reference(*tensors, **attributes),
        problem.dtypes,
        problem.differentiable,
        _written(problem),
        device,
    )


def detect(
    reference: Callable[..., Any],
    problem: Problem,
    dtype: DType,
    backend: str,
    device: str,
    **demands: Any,
) -> Expected:
    """Find the language that a reference is written in, by trying each on a problem."""
    makers: dict[str, Callable[[], Prepare]] = {"NumPy": lambda: numpy_reference(reference)}
    if "torch" in sys.modules:
        in_torch = {"PyTorch": lambda: torch_reference(reference, device)}
        makers = in_torch | makers if backend == "torch" else makers | in_torch
    errors: dict[str, Exception] = {}
    for language, make in makers.items():
        try:
            expected = Expected(ComparisonRules(make(), dtype, **demands), problem)
        except Exception as error:
            errors[language] = error
            continue
        if not expected.outputs:
            raise UsageError(
                "the reference returns nothing", "mark inputs that it fills as written"
            )
        return expected
    from_oracle = [error for error in errors.values() if isinstance(error, CannotFollow)]
    if from_oracle:
        # A NumPy reference always trips the guard against leaving PyTorch, so that says least.
        raise min(from_oracle, key=lambda error: "Tensor.__array__" in error.message)
    shapes = ", ".join(str(values.shape) for values in problem.inputs)
    causes = "".join(f"\n  as {name}: {describe_error(error)}" for name, error in errors.items())
    hint = "a reference must be written in numpy, not in jax.numpy" if backend == "jax" else None
    raise UsageError(
        f"the reference raises on inputs of shapes {shapes}{causes}", hint
    ) from errors.popitem()[1]
