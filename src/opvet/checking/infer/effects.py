"""What a reference does to its example besides giving results, and which types it insists on."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from opvet.checking.infer.probe import PLAIN, Probe
from opvet.dtypes import FLOAT32, DType
from opvet.errors import UsageError
from opvet.inputs.specs import CallSpec


class Effects(NamedTuple):
    """The inputs that the reference changes, by position, and the operators that it calls."""

    state: list[int]
    """A kernel must update these too."""
    scratch: list[int]
    """These are returned, or need a gradient, so a kernel may leave anything in them."""
    operators: set[str]


def all_written(example: CallSpec, arguments: int) -> CallSpec:
    return example.with_tensors({position: {"written": True} for position in range(arguments)})


def effects_of(probe: Probe, example: CallSpec, tracked: list[bool]) -> Effects:
    """`tracked` has an entry for each tensor that the caller passes."""
    example, operators = probe.small(example), set[str]()

    def results(spec: CallSpec) -> list[np.ndarray]:
        run = probe.run(spec)
        operators.update(run.forward.operators if run else ())
        return list(run.tensors.values()) if run else []

    watched = all_written(example, len(tracked))
    # The example's own values may hide an update, as a gradient of zeros does.
    reals = [i for i, t in enumerate(example.tensors) if (t.dtype or probe.dtype).differentiable]
    changed = set[int]()
    for spec in (watched.with_tensors({i: {"fixed": None} for i in reals}), watched):
        after, before = results(spec), probe.problem(spec, PLAIN).inputs
        pairs = enumerate(zip(after[-len(tracked) :], before, strict=False))
        changed |= {i for i, (new, old) in pairs if not np.array_equal(new, old, equal_nan=True)}
    count = len(results(example)) if changed or len(after) == len(tracked) else None
    if not changed and count == 0:
        raise UsageError("the reference returns nothing, and changes none of its inputs")
    scratch = [
        i
        for i in sorted(changed)
        if tracked[i] or len(results(example.with_tensors({i: {"written": True}}))) == count
    ]
    return Effects([i for i in sorted(changed) if i not in scratch], scratch, operators)


def kept_wide(probe: Probe, example: CallSpec, half: DType) -> dict[int, dict[str, DType]]:
    """The fewest inputs that must stay float32 for the reference to run in a half type."""
    example, probe = probe.small(example), replace(probe, dtype=half)
    reals = [i for i, tensor in enumerate(example.tensors) if not (tensor.dtype or tensor.dense)]
    for chosen in ([], *([i] for i in reversed(reals[1:])), reals[2:], reals[1:]):
        changes = {position: {"dtype": FLOAT32} for position in chosen}
        if probe.runs_natively(probe.problem(example.with_tensors(changes))):
            return changes
    return {}
