"""Finding the multiples that a kernel insists on, where its reference takes any size."""

from dataclasses import replace

import numpy as np

from opvet.checking.cases.case import Case, make_problem
from opvet.checking.declare.target import Target
from opvet.checking.engine.runner import CaseRunner
from opvet.checking.execute.outcome import Ran
from opvet.checking.workers import heartbeat
from opvet.inputs.specs import ValuePlan


class Narrowed(Exception):
    """The cell must start again, with this target's smaller domain."""

    def __init__(self, target: Target) -> None:
        self.target = target


def narrow_to_multiples(runner: CaseRunner, failed: Case) -> None:
    """Raise Narrowed if the kernel raised for want of a multiple that the example has.

    Only an error counts. A wrong result at such a size is the very fault to be found.
    """
    context, target = runner.context, runner.context.target
    example, domain = context.case_set.example, target.options.domain
    assert example
    loose = example.with_tensors({i: {"fixed": None} for i in range(len(example.tensors))})
    loose = replace(loose, following=failed.problem.spec.following)

    def runs(name: str, size: int) -> bool:
        heartbeat.note(f"while trying the example with {name}={size}")
        spec, rng = loose.resized({name: size}).grown_to_fit(), np.random.default_rng(0)
        if spec.shortfall():
            return True
        problem = make_problem(spec, ValuePlan("normal", upstream=None), context.dtype, rng)
        return isinstance(runner.executor.run(Case(problem, config=failed.config), []).forward, Ran)

    steps: dict[str | int, int] = {}
    for name, own in example.sizes.items():
        divisors = (step for step in range(1, own + 1) if own % step == 0)
        step = next(
            (s for s in divisors if runs(name, own + s) or (s < own and runs(name, own - s))), 1
        )
        if step > 1 and name not in domain.limits("multiple_of"):
            steps[name] = step
    if any(failed.problem.spec.sizes.get(str(name), step) % step for name, step in steps.items()):
        axes = {
            a.name: f"{n}.shape[{i}]"
            for n, t in reversed(list(zip(target.input_names, example.tensors, strict=False)))
            for i, a in enumerate(t.axes)
            if a
        }
        notes = [
            f"the kernel raises unless {axes.get(str(n), n)} is a multiple of {s}"
            for n, s in steps.items()
        ]
        domain = replace(domain, multiple_of={**domain.limits("multiple_of"), **steps})
        options = replace(target.options, domain=domain)
        raise Narrowed(replace(target, options=options, notes=[*target.notes, *notes]))
