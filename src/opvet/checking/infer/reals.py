"""What an example's reals mean: rows of a kind, a sign or a range that matters, or a mask."""

import math
import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from opvet.checking.cases.case import Problem
from opvet.checking.infer.probe import Probe
from opvet.dtypes import Array, DType
from opvet.inputs.structures import ROWS

_POSITIVE_BY_NAME = re.compile(r"scale|temp|var|std|prob|eps|^lr$|^dt$|delta|decay", re.I)
_MASK_BY_NAME = re.compile(r"mask|pad|keep|valid|hot|label|target|adj|done|reset", re.I)
_ORDERED_BY_NAME = re.compile(r"sorted|bound|bins|edges|cum|cdf|knots|level", re.I)
_SEARCHES = {"searchsorted", "bucketize", "digitize", "interp"}
_SOFTMAX = re.compile(r"softmax|logsumexp|logaddexp|logcumsumexp")
_FEWEST = 6
"""Fewer values may all have one sign, or be in order, by chance."""
_REACH = 4.0


def scale_of(values: Array) -> float:
    """The power of two nearest to the size of small values, such as a layer's weights.

    With weights of size 1 a deep reference is chaotic, and no kernel can be told from another.
    """
    if values.dtype.kind != "f" or not (sizes := np.abs(values[np.isfinite(values)])).any():
        return 1.0
    size = np.sqrt(np.mean(np.square(sizes, dtype=float)))
    return float(2.0 ** min(np.rint(np.log2(size)), 0))


@np.errstate(all="ignore")
def evident_meaning(
    name: str, values: Array, dtype: DType, operators: Collection[str]
) -> dict[str, Any]:
    """The fields of an `Input` that the values show. `operators` are those of the reference.

    An `arange` or an `eye` is often just an easy example, so order and 0 or 1 need more evidence.
    """
    if values.dtype.kind != "f" or values.size < _FEWEST:
        return {}
    rows = values.reshape(-1, values.shape[-1])[:64].astype(float)
    levels = np.unique(rows)
    is_mask = 1 in levels and _MASK_BY_NAME.search(name)
    if len(levels) == 2 and 0 in levels and (is_mask or levels[0] <= -1e4):
        whole = np.unique(values)
        return {"values": tuple(whole.tolist())} if len(whole) == 2 else {}
    if len(levels) < 4 or rows.shape[1] < 2 or not np.isfinite(rows).all():
        return {}
    for kind, make in ROWS.items():
        exact = kind not in ("probabilities", "log-probabilities", "unit")
        made = make(np.log(rows) if kind == "probabilities" else rows)
        if kind.endswith("scending") and not _needs_order(name, rows, operators):
            continue
        if exact and rows.size - len(rows) < 2 * _FEWEST - 1:
            continue
        tolerance = 0 if exact else max(4 * dtype.unit, 1e-5)
        if np.allclose(made, rows, tolerance, tolerance * (kind == "log-probabilities")):
            return {"rows": kind}
    return {}


def _needs_order(name: str, rows: Array, operators: Collection[str]) -> bool:
    summed_gates = rows.max() <= 0 and "exp" in operators
    return bool(summed_gates or _SEARCHES.intersection(operators) or _ORDERED_BY_NAME.search(name))


@np.errstate(all="ignore")
def range_that_matters(
    probe: Probe,
    problem: Problem,
    position: int,
    name: str,
    example: Array,
    operators: Collection[str],
) -> dict[str, float]:
    """Keep the example's sign or bounds where the reference breaks down without them.

    Mere `torch.rand` must not hide what negative values would show. `problem` has values like
    the example's.
    """
    values, example = problem.inputs[position].astype(float), example[np.isfinite(example)]
    if not (top := float(np.abs(example).max(initial=0))):
        return {}
    sign = 1 if example.min() >= 0 else -1 if example.max() <= 0 else 0
    if not sign and top > 1:
        return {}

    def size(changed: Array) -> float:
        results = probe.results(problem, {position: changed})
        return math.nan if results is None else float(np.abs(results).max(initial=0))

    if not math.isfinite(usual := size(values)):
        return {}
    stretch = max(_REACH / top, 2)
    larger = size(values * stretch)
    if not sign:
        return {} if math.isfinite(larger) else {"low": -1, "high": 1}
    near, far = ("low", "high")[::sign]
    # Faster growth than a polynomial's is that of a recurrence whose gate has passed 1.
    level, cubic = np.full_like(values, sign * top), 8 * stretch**3
    grows = size(level * stretch) > cubic * max(usual, size(level), 1e-6)
    if grows or not larger <= cubic * max(usual, 1e-6):
        return {near: 0, far: sign * max(_power_above(top), 1)}
    log_gate = sign < 0 and example.size >= _FEWEST and any("exp" in each for each in operators)
    flipped = size(values * -stretch)
    if flipped > 100 * max(larger, usual) or log_gate:
        # Chunked scans subtract running sums of gates, so enormous ones are no fair test.
        return {near: 0, far: sign * max(_power_above(_REACH * top), _REACH)}
    if example.all() and not math.isfinite(size(np.where(values == values.flat[0], 0, values))):
        return {near: sign * _power_above(float(np.abs(example).min())) / 128}
    return {near: 0} if math.isnan(flipped) or _POSITIVE_BY_NAME.search(name) else {}


def _power_above(value: float) -> float:
    return float(2.0 ** math.ceil(math.log2(value)))


def maskable(probe: Probe, problem: Problem, among: Iterable[int]) -> list[int]:
    """The inputs in which -inf leaves a position out of a softmax."""
    run = probe.run(problem)
    operators = run.forward.operators if run else set()
    by_hand = "exp" in operators and any("max" in name for name in operators)
    if not (by_hand or any(map(_SOFTMAX.search, operators))):
        return []

    def absorbs(position: int, seed: int) -> bool:
        inputs = list(problem.inputs)
        inputs[position] = values = inputs[position].copy()
        values.flat[np.random.default_rng(seed).integers(values.size, size=3)] = -np.inf
        run = probe.run(replace(problem, inputs=inputs))
        # A log_softmax shows the mask again.
        return run is not None and all(
            np.isfinite(out[values != -np.inf] if out.shape == values.shape else out).all()
            for out in run.tensors.values()
        )

    tensors, inputs = problem.spec.tensors, problem.inputs
    reals = (i for i in among if inputs[i].dtype.kind == "f" and inputs[i].size)
    free = (i for i in reals if tensors[i].low is None and not tensors[i].structure)
    return [position for position in free if absorbs(position, 0) or absorbs(position, 1)]
