"""Whether a kernel takes a dtype in which the catalogue cannot judge it."""

from dataclasses import replace

import numpy as np

from opvet.checking.cases.domain import Restriction
from opvet.checking.cases.planner import Case, make_problem
from opvet.checking.compare.expected import Expected, before_the_mask
from opvet.checking.compare.findings import describe_error
from opvet.checking.engine.result import Record, verdict
from opvet.checking.execute.observation import is_refusal
from opvet.checking.workers import heartbeat
from opvet.dtypes import DTYPES, FLOAT32
from opvet.results import Result, Status


def probe(record: Record) -> Result:
    """Call it once, on ones, in a typical form of another dtype. The values are not judged."""
    target, dtype = record.target, record.dtype
    operator = target.operator
    usual = next(filter(operator.has_form, (FLOAT32, *DTYPES.values())))
    restriction = Restriction(target.options.domain, target.assumed_attributes)
    samples = restriction.apply(operator.family(usual))
    text = f"{operator.name} has no {dtype} form to judge it by"
    if not samples.typical:
        return Result(record.cell, Status.SKIPPED, message=text)
    recipe = replace(samples.recipes[0], upstream=None)
    problem = make_problem(samples.typical[0], recipe, usual, np.random.default_rng(record.seed))
    expect = before_the_mask if operator.chance else Expected
    expected = expect(replace(record.rules, dtype=usual), problem)
    slots = problem.form.slots
    inputs = [
        values if slot.dtype else np.ones(values.shape, dtype.holder)
        for slot, values in zip(slots, problem.inputs, strict=True)
    ]
    retyped = replace(problem, inputs=inputs, dtypes=[slot.dtype or dtype for slot in slots])
    heartbeat.note(f"on a tensor of ones in {dtype}")
    config = (target.options.configs or [{}])[0]
    seen = record.runner.observe(Case(retyped, config=config), expected)
    if seen.error and not is_refusal(seen.error):
        message = f"{text}, and the kernel raises {describe_error(seen.error)}"
        return Result(record.cell, Status.SKIPPED, message=message)
    if seen.error or seen.not_run:
        record.refusal, record.not_run = seen.error, seen.not_run
        return verdict(record, None)
    message = f"the kernel takes it, but {text}"
    return Result(record.cell, Status.SKIPPED, message=message, details={"taken": True})
