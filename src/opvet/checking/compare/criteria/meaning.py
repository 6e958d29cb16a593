"""A user's own criterion: a function of the results that all right answers agree on."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from opvet.checking.cases.case import Problem
from opvet.checking.compare.assessment import Assessment, Assessor
from opvet.checking.compare.criteria.trial import Trial
from opvet.checking.compare.expected import Expected
from opvet.checking.compare.findings import Kind, describe_error
from opvet.errors import UsageError
from opvet.oracle import Reference
from opvet.oracle.core.noise import Noise
from opvet.oracle.evaluation import results_and_written
from opvet.oracle.sampled import Part


def judge(trial: Trial) -> None:
    """The function joins the reference, so both error models follow it. On the kernel's results it
    runs precisely, and on the CPU."""
    expected, results = trial.expected, trial.results
    reference, problem, first = expected.reference, expected.problem, Part(False, 0)
    assert callable(expected.rules.judge_by)
    function = _taking_all(expected.rules.judge_by, len(results))

    def composed(*inputs: Any) -> Any:
        written = [inputs[position] for position in reference.written]
        return function(*results_and_written(reference.function(*inputs), written), *inputs)

    def prepare(_: Problem, __: Mapping[str, Any]) -> Reference:
        return replace(reference, function=composed, differentiable=(), written=())

    try:
        rules = replace(expected.rules, prepare=prepare, judge_by=None)
        wanted = Expected(rules, replace(problem, upstream=None))
    except Exception as error:
        raise UsageError(
            f"judge_by raises on the reference's own results: {describe_error(error)}",
            f"it gets the {len(results)} results, and then the inputs that it has parameters for",
        ) from error
    dtypes = [*(trial.dtypes[Part(False, position)] for position in results), *problem.dtypes]
    alone = replace(reference, function=function, dtypes=dtypes, differentiable=(), written=())
    try:
        noise = Noise(rules.arithmetic(loose=False))
        found = alone.imitate([*results.values(), *problem.inputs], None, noise).tensors
    except Exception as error:
        summary = f"judge_by raises on the kernel's results: {describe_error(error)}"
        return trial.fail(first, Kind.VALUE, summary)

    assessments = []
    for (part, values), (dtype, *_), want in zip(
        found.items(), wanted.dtypes, wanted.outputs, strict=True
    ):
        subject = f"judge_by's value {part.position}" if len(found) > 1 else "judge_by's value"
        if values.shape != want.value.shape:
            summary = f"{subject} has shape {values.shape}, want {want.value.shape}"
            return trial.fail(first, Kind.SHAPE, summary)
        assessor = Assessor(wanted, part, dtype.round(values), dtype, subject, own=False)
        assessments.append(assessor.assess(trial.measure))
    findings = [replace(f, test="", tensor=0) for each in assessments for f in each.findings]
    resolutions = [each.resolution for each in assessments if each.resolution is not None]
    # A residual is all rounding error, so it counts if any value would show an error.
    resolution = max(
        (each for each in resolutions if each < 1), default=min(resolutions, default=None)
    )
    judged = any(each.judged for each in assessments)
    for position, values in results.items():
        trial.settled[Part(False, position)] = Assessment([], values.size * judged, resolution)
    trial.settled[first].findings = findings
    if any(part.backward for part in trial.got) and not _is_the_references_answer(trial):
        trial.leave_out_gradients()
    trial.notes["judged by judge_by"] = None
    return None


def _taking_all(function: Callable[..., Any], results: int) -> Callable[..., Any]:
    parameters = inspect.signature(function).parameters.values()
    if any(each.kind is each.VAR_POSITIONAL for each in parameters):
        return function
    count = max(sum(each.default is each.empty for each in parameters), results)
    return lambda *tensors: function(*tensors[:count])


def _is_the_references_answer(trial: Trial) -> bool:
    """Another right answer has other gradients."""
    for position, got in trial.results.items():
        want = trial.expected.outputs[position].value
        limit = (
            0.02 * np.abs(want).max(initial=0) if trial.dtypes[Part(False, position)].inexact else 0
        )
        if not np.allclose(got, want, rtol=0, atol=limit, equal_nan=True):
            return False
    return True
