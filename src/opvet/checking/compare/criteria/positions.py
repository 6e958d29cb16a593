"""The positions that a sort or a top-k gives. Those of equal values may come in any order, but
they must be distinct, and point at the right values."""

import numpy as np

from opvet.checking.compare.criteria.trial import Trial
from opvet.checking.compare.findings import Kind
from opvet.dtypes import Array
from opvet.oracle.core.freedom import POSITIONS, FreeStep
from opvet.oracle.sampled import Part

_MARGIN = 16
"""Values count as equal if they are nearer than so many times their imitated error."""


@np.errstate(all="ignore")
def judge(trial: Trial) -> None:
    run = trial.expected.forward_run
    for position, origins in run.origins.items():
        for number, step in enumerate(run.forward.free_steps):
            part = Part(False, position)
            found = step.kind == POSITIONS and step.locate(origins)
            if found and trial.expected.has_finite_inputs:
                trial.defined.add(part)
            if found and not np.array_equal(trial.got[part], run.tensors[part]):
                _judge(trial, part, step, found[1], error := trial.operand_error(number))
                if number and part in trial.settled:
                    # An earlier choice, as of a group of experts, may have gone another way.
                    del trial.settled[part]
                    error = np.maximum(error, trial.operand_jumps(number) / _MARGIN * 2)
                    _judge(trial, part, step, found[1], error)


def _judge(trial: Trial, part: Part, step: FreeStep, slots: Array, error: Array) -> None:
    def as_rows(values: Array) -> Array:
        values = np.moveaxis(values, step.axis, -1)
        return values.reshape(-1, values.shape[-1])

    values, doubt = as_rows(step.operand), as_rows(error).max(-1) * _MARGIN
    # Where the reference's own steps make NaN, which values it spreads to is a matter of algebra.
    undecided = ~np.isfinite(doubt)
    if not trial.expected.rules.from_catalogue:
        undecided |= np.isnan(values).any(-1)
    (order,), subject = step.results, trial.subjects[part]
    row_shape = np.expand_dims(np.empty(order.shape, bool).any(step.axis), step.axis).shape
    rows = np.broadcast_to(np.arange(len(values)).reshape(row_shape), order.shape).flat[slots]
    got, want, counts = trial.got[part].astype(np.int64), order.flat[slots], ~undecided[rows]

    def fail(flat: int, text: str, test: str) -> None:
        index = list(map(int, np.unravel_index(flat, got.shape)))
        element = f"got[{', '.join(map(str, index)) or '()'}]"
        summary = f"{subject} at {index} is {got.flat[flat]}, {text}"
        trial.fail(part, Kind.TIES, summary, test.format(element))

    length = values.shape[-1]
    for flat in np.flatnonzero(((got < 0) | (got >= length)) & counts)[:1]:
        return fail(flat, f"which is no position among {length}", f"0 <= {{}} < {length}")
    got = np.clip(got, 0, length - 1)
    places, slots = (rows * length + got).ravel(), slots.ravel()
    ranked = np.lexsort((slots, places))
    repeats = (np.diff(places[ranked]) == 0) & (np.diff(slots[ranked]) != 0)
    repeats &= counts.flat[ranked[1:]]
    for at in np.flatnonzero(repeats)[:1]:
        test = f"{{}} != got.flat[{ranked[at]}]"
        return fail(ranked[at + 1], "which its row names twice", test)

    pointed, right = values[rows, got], values[rows, want]
    source = np.arange(got.size)
    if not step.ordered:
        # Pair each of the kernel's positions with the reference's of the same rank.
        pairs = ((got, pointed), (want, right))
        mine, theirs = (np.lexsort((i.ravel(), v.ravel(), rows.ravel())) for i, v in pairs)
        source[theirs] = mine
        pointed = pointed.flat[source].reshape(got.shape)
    near = values.dtype.kind == "f" and np.abs(pointed - right) <= doubt[rows]
    wrong = ~((pointed == right) | (np.isnan(pointed) & np.isnan(right)) | near)
    for flat in np.flatnonzero(wrong & counts)[:1]:
        text = f"where the value is {pointed.flat[flat]:.9g}, want {right.flat[flat]:.9g}"
        return fail(source[flat], text, f"{{}} != {got.flat[source[flat]]}")
    if not step.ordered:
        alike = [i for i, each in trial.results.items() if each.shape == got.shape]
        trial.rearrange(dict.fromkeys(alike, lambda each: each.flat[source].reshape(each.shape)))
    return None
