"""Random operators, which are judged by the distribution of what they drew."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from scipy.special import ndtr

from opvet.checking.calls.examine import Standard, Verdict, examine
from opvet.checking.calls.template import Template
from opvet.checking.compare.criteria.masks import mask_findings
from opvet.checking.compare.findings import Finding, Kind, percent
from opvet.checking.declare.arguments import TensorAt
from opvet.checking.execute.outcome import WHOLE, HostTensor
from opvet.dtypes import BOOL, FLOAT32, Array, DType

_MOST_DRAWS, _FEWEST_DRAWS = 1 << 20, 200
_ODDS = 1e-10
"""Of a false alarm, by the inequality of Dvoretzky, Kiefer and Wolfowitz."""
_REPEATS = "its result is no permutation"
_FEW = "it drew too few values to tell their distribution"

Distribution = Callable[[Array], Array]
"""The chance of a value that is no greater than each of these."""


def examine_random(
    template: Template,
    inputs: Sequence[Array],
    dtypes: Sequence[DType],
    results: Sequence[HostTensor | None],
    standard: Standard,
) -> Verdict:
    name, given, first = template.facts.name, template.arguments, results[0]
    assert first
    assert first.dtype
    drawn = first.pieces[WHOLE].ravel()
    if name == "native_dropout" and (mask := results[1]):
        chance = 1 if given["train"] is False else 1 - given["p"]
        scale = 1 / chance if chance else 0.0
        # Given its mask, dropout is the same product as its backward pass.
        arguments = {"grad_output": TensorAt(0), "mask": TensorAt(1), "scale": scale}
        func, keep = torch.ops.aten.native_dropout_backward.default, mask.pieces[WHOLE]
        product = Template(func, arguments, ["input", "mask"], template.device)
        verdict = examine(product, [inputs[0], keep], [dtypes[0], BOOL], [first], standard)
        verdict.findings += mask_findings(keep.ravel()[:_MOST_DRAWS], chance, dtypes[0])
        verdict.culprit = None
        return verdict
    if name.rstrip("_") == "bernoulli" and isinstance(chance := given.get("p"), float):
        if not np.isin(drawn, (0, 1)).all():
            return _wrong("it drew values other than 0 and 1")
        if chance in (0, 1):
            return Verdict() if (drawn == chance).all() else _wrong(f"not all {chance}")
        return _of_mask(drawn != 0, chance, first.dtype)
    if name == "randperm":
        return Verdict() if (np.sort(drawn) == np.arange(drawn.size)).all() else _wrong(_REPEATS)
    if name.startswith("randint") and isinstance(high := given["high"], int):
        low = given.get("low", 0)
        if drawn.min() < low or drawn.max() >= high:
            return _wrong(f"it drew a value outside [{low}, {high})")
        spread = drawn.astype(float) + np.random.default_rng(0).random(drawn.size)
        return _of_reals(spread, lambda x: (x - low) / (high - low), FLOAT32)
    if not (first.dtype.kind == "f" and (distribution := _distribution(name, given))):
        return Verdict(doubt="it is random, and its distribution is not one that is judged")
    return _of_reals(drawn, distribution, first.dtype)


def _distribution(name: str, given: Any) -> Distribution | None:
    if name in ("uniform_", "rand", "rand_like"):
        low, high = given.get("from", 0), given.get("to", 1)
        return (lambda x: np.clip((x - low) / (high - low), 0, 1)) if high > low else None
    mean, deviation = given.get("mean", 0), given.get("std", 1)
    plain = isinstance(mean, int | float) and isinstance(deviation, int | float) and deviation > 0
    if name in ("normal_", "normal", "randn", "randn_like") and plain:
        return lambda x: np.asarray(ndtr((x - mean) / deviation))
    return (lambda x: -np.expm1(-given["lambd"] * x)) if name == "exponential_" else None


def _wrong(summary: str) -> Verdict:
    return Verdict([Finding(Kind.RANDOMNESS, False, summary, "False")])


def _of_mask(keep: Array, chance: float, dtype: DType) -> Verdict:
    if keep.size * chance * (1 - chance) < 30:
        return Verdict(doubt=_FEW)
    findings = mask_findings(keep[:_MOST_DRAWS], chance, dtype)
    return Verdict(findings, share=min(_MOST_DRAWS / keep.size, 1))


def _of_reals(drawn: Array, distribution: Distribution, dtype: DType) -> Verdict:
    if not np.isfinite(drawn).all():
        return _wrong("it drew NaN or an infinity")
    if drawn.size < _FEWEST_DRAWS:
        return Verdict(doubt=_FEW)
    # One wild value hardly moves the distribution of thousands.
    ends = np.array([drawn.min(), drawn.max()], float)
    inward = 2 * dtype.spacing(np.abs(ends)).max() * np.array([1, -1])
    with np.errstate(over="ignore"):
        tails = np.array([0, 1]) + np.array([1, -1]) * distribution(ends + inward)
    if tails.min() < _ODDS / drawn.size:
        return _wrong(f"it drew {ends[tails.argmin()]:.4g}, which its distribution does not reach")
    step = math.ceil(drawn.size / _MOST_DRAWS * 8)
    values = np.sort(drawn[::step].astype(float))
    # Each value stands for all that round to it, and a half type's generator is no finer.
    gap, ranks = dtype.spacing(values), np.arange(values.size + 1) / values.size
    low, high = distribution(values - gap), distribution(values + gap)
    distance = max((ranks[1:] - high).max(), (low - ranks[:-1]).max())
    allowed = math.sqrt(math.log(2 / _ODDS) / 2 / values.size) + 2 * dtype.unit
    if distance > allowed:
        text = f"its distribution is off by {percent(distance)}; chance explains {percent(allowed)}"
        return _wrong(text)
    return Verdict(share=1 / step)
