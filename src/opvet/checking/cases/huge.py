"""A case with offsets past 2^31: a small problem, repeated along an axis whose rows stand alone."""

from dataclasses import replace
from typing import Any

import numpy as np

from opvet.checking.cases.planner import Case, Problem, Role, make_problem
from opvet.checking.cases.sampling import judge_part
from opvet.checking.compare.expected import Expected
from opvet.checking.compare.findings import describe_error, exception_finding
from opvet.checking.engine.result import Record
from opvet.checking.workers import heartbeat
from opvet.dtypes import Array, DType
from opvet.inputs.specs import Form, Recipe, Samples
from opvet.oracle import as_outputs

LIMIT = 2**31


def examine(record: Record, samples: Samples, backward: bool) -> None:
    rng = np.random.default_rng(record.seed)
    recipe = Recipe("normal", upstream="normal" if backward else None)
    for form in () if record.target.operator.chance else (*samples.long, *samples.typical):
        problem = replace(make_problem(form, recipe, record.dtype, rng), role=Role.ORDINARY)
        # If the period divided 2^31, a wrapped offset would read the right values.
        if LIMIT % problem.inputs[0].size and (tiled := _repeatable(record, problem)):
            return _run(record, problem, tiled)
    record.unfinished = "the huge case was not run: no leading axis has independent rows"
    return None


def _repeatable(record: Record, problem: Problem) -> list[int]:
    """List the inputs to repeat, if repeating them just repeats the results."""
    form: Form = problem.form
    lead = form.slots[0].axes[0] if form.slots[0].axes else None
    if not lead or any(lead in slot.axes[1:] or slot.index == lead.name for slot in form.slots):
        return []
    if 0 in form.slots[0].along:
        # A mean over repeated rows repeats too, but without the bound of so long a sum.
        return []
    tiled = [position for position, slot in enumerate(form.slots) if slot.axes[:1] == (lead,)]
    inputs = [np.concatenate([v, v]) if i in tiled else v for i, v in enumerate(problem.inputs)]
    once, twice = (
        Expected(record.rules, replace(problem, inputs=each, upstream=None)).outputs
        for each in (problem.inputs, inputs)
    )
    repeats = all(
        a.value.ndim
        and b.value.shape == (2 * len(a.value), *a.value.shape[1:])
        and np.allclose(np.concatenate([a.value] * 2), b.value, equal_nan=True)
        for a, b in zip(once, twice, strict=True)
    )
    return tiled if repeats and not any(slot.written for slot in form.slots) else []


def _run(record: Record, problem: Problem, tiled: list[int]) -> None:
    backend, target = record.direct, record.target
    expected = Expected(record.rules, problem)
    period = problem.inputs[0].size
    repeats = LIMIT // period + 2
    wanted = [position for position in problem.differentiable if position in tiled]

    def upload(values: Array, dtype: DType, repeated: bool) -> Any:
        block = backend.upload(dtype.encode(values), dtype, record.device)
        return backend.tile(block, repeats) if repeated else block

    def blocks(tensors: Any, number: int) -> list[Any]:
        return [t[len(t) // repeats * number : len(t) // repeats * (number + 1)] for t in tensors]

    where = f"with {repeats * period:,} elements, in the block at offset"
    heartbeat.note(f"in the huge case, of {repeats * period:,} elements")
    gradients: Any = []
    try:
        pairs = enumerate(zip(problem.inputs, problem.dtypes, strict=True))
        inputs = [upload(values, dtype, i in tiled) for i, (values, dtype) in pairs]
        inputs = [backend.track(x) if i in wanted else x for i, x in enumerate(inputs)]
        config = (target.options.configs or [{}])[0]
        outputs = as_outputs(record.runner.call(inputs, {**problem.form.attributes, **config}))
        if wanted and expected.differentiable:
            parts = zip(outputs, expected.upstream, expected.dtypes, strict=True)
            roots = [(out, upload(g, types[0], True)) for out, g, types in parts if g is not None]
            ends, upstream = zip(*roots, strict=True)
            gradients = backend.backward(ends, upstream, [inputs[i] for i in wanted])
        for number in (0, repeats - 2, repeats - 1):
            place = f"{where} {number * period:,}"
            judge_part(record, expected, place, blocks(outputs, number))
            if gradients and not record.groups:
                parts_of = dict(zip(wanted, blocks(gradients, number), strict=True))
                judge_part(record, expected, place, gradients=parts_of)
    except Exception as error:
        if isinstance(error, MemoryError) or ("memory" in str(error) and "alloc" in str(error)):
            record.unfinished = f"the huge case was not run: {describe_error(error)}"
            return
        finding = exception_finding(error)
        summary = f"with {repeats * period:,} elements: {finding.summary}"
        record.add(Case(problem), replace(finding, summary=summary, sampled=True))
    record.runs += 1
    record.notes.append(f"one case has {repeats * period:,} elements")
