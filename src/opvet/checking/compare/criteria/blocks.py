"""The codes and scales of MX and NVFP4 blocks, by the numbers that they decode to.

So a tie may go either way, and a block of zeros may have any scale that is a number.
"""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from opvet.checking.compare.assessment import Assessment
from opvet.checking.compare.criteria.trial import Trial
from opvet.checking.compare.expected import Expected
from opvet.checking.compare.findings import Kind, wrong_elements
from opvet.dtypes import (
    BLOCK_FORMATS,
    E8M0,
    FLOAT4,
    FLOAT4_PAIRS,
    FLOAT8S,
    FLOAT64,
    Array,
    DType,
    Minifloat,
)
from opvet.errors import UsageError
from opvet.inputs.axes import Shape
from opvet.oracle import Bounds, Demands, Estimate
from opvet.oracle.core.noise import Noise
from opvet.oracle.sampled import Part
from opvet.oracle.sampled.codes import is_settled
from opvet.oracle.sampled.imitations import JUMP_GAIN

E4M3 = FLOAT8S[0]


class Field(NamedTuple):
    """One result, and the type whose codes it holds, perhaps as plain bytes."""

    position: int
    dtype: DType

    def values(self, results: Mapping[int, Array]) -> Array:
        held = results[self.position]
        return (
            held.astype(float) if held.dtype.kind == "f" else self.dtype.decode(held).astype(float)
        )


class Blocks(NamedTuple):
    codes: Field
    scales: Field
    axis: int
    paired: bool
    """Whether each byte holds two codes, the first in its low half."""

    def decoded(self, results: Mapping[int, Array]) -> tuple[Array, Array]:
        """Each element's code and scale, as numbers."""
        raw, axis = results[self.codes.position], self.axis
        if self.paired:
            shape = (*raw.shape[:axis], -1, *raw.shape[axis + 1 :])
            raw = np.stack([raw & 15, raw >> 4 & 15], axis + 1).reshape(shape)
        codes, scales = self.codes.values({self.codes.position: raw}), self.scales.values(results)
        scales = scales.reshape((*codes.shape[:axis], -1, *codes.shape[axis + 1 :]))
        return codes, np.repeat(scales, codes.shape[axis] // scales.shape[axis], axis)


def pairs_in(expected: Expected) -> list[Blocks]:
    """The results that make up blocks, as their types show, or as the user has named them."""
    named = expected.rules.judge_by
    shapes = [output.value.shape for output in expected.outputs]
    if not (named or any(each[0] is E8M0 or each[0] is E4M3 for each in expected.dtypes)):
        return []
    found = []
    for (i, of_codes), (j, of_scales) in itertools.permutations(
        enumerate(each[0] for each in expected.dtypes), 2
    ):
        for name, (code, scale, size) in BLOCK_FORMATS.items():
            if named not in (None, name):
                continue
            raw = [
                name == named and each.name in ("uint8", "int8") for each in (of_codes, of_scales)
            ]
            # PyTorch has so few operators for float4 that its codes are often left as bytes.
            as_bytes = raw[0] or (of_scales is E8M0 and of_codes.name == "uint8")
            paired = code is FLOAT4 and (of_codes is FLOAT4_PAIRS or as_bytes)
            typed = isinstance(of_codes, Minifloat) and (code is FLOAT4) == (of_codes is FLOAT4)
            if not ((typed or paired or raw[0]) and (of_scales is scale or raw[1])):
                continue
            # A reference may leave each float4 code in a byte of its own.
            for pairs in {paired, paired and not raw[0]}:
                if (axis := _block_axis(shapes[i], shapes[j], size // (1 + pairs))) is not None:
                    codes = Field(i, of_codes if typed else code)
                    found.append(Blocks(codes, Field(j, scale), axis, pairs))
    if named and not found and all(map(np.prod, shapes)):
        raise UsageError(
            f"the reference returns no {named} blocks, but results of the shapes {shapes}",
            "for padded or swizzled scales, give judge_by= a function that decodes them",
        )
    # Two quantised tensors of one shape each go with the nearer scales.
    found.sort(key=lambda each: abs(each.codes.position - each.scales.position))
    taken: dict[int, Blocks] = {}
    for each in found:
        if taken.keys().isdisjoint(positions := (each.codes.position, each.scales.position)):
            taken |= dict.fromkeys(positions, each)
    return list(dict.fromkeys(taken.values()))


def _block_axis(codes: Shape, scales: Shape, size: int) -> int | None:
    def without_ones(shape: Shape) -> list[int]:
        return [each for each in shape if each != 1]

    for axis, length in reversed(list(enumerate(codes))):
        shape = (*codes[:axis], length // size, *codes[axis + 1 :])
        fits = without_ones(scales) in (without_ones(shape), [np.prod(shape)])
        if fits and all(codes) and not length % size:
            return axis
    return None


@np.errstate(all="ignore")
def judge(trial: Trial) -> None:
    for blocks in pairs_in(trial.expected):
        _judge(trial, blocks)


def _judge(trial: Trial, blocks: Blocks) -> None:
    expected, dtype = trial.expected, blocks.codes.dtype

    def decoded(tensors: Mapping[Part, Array]) -> tuple[Array, Array]:
        codes, scales = blocks.decoded(
            {p.position: v for p, v in tensors.items() if not p.backward}
        )
        return codes * scales, scales

    got, (want, scales) = decoded(trial.got)[0], decoded(expected.forward_run.tensors)
    low, high, coarsest, steady = want, want, scales, np.ones(want.shape, bool)
    # No standard says what a block with NaN or an infinity becomes, except that NaN must show.
    spoiled = not expected.has_finite_inputs
    arithmetic, counts = expected.rules.arithmetic(expected.rules.has_loose_budget), list[int]()
    while True:
        # Under another scale the other codes have ties of their own.
        step = np.where(steady, 0, dtype.spacing(want / coarsest) * coarsest)
        radius = (high - low) / 2 + step
        radius = np.where(np.isfinite(want) & np.isfinite(radius), radius, np.inf)
        if spoiled:
            radius = np.where(_is_extreme(scales, blocks.scales.dtype), np.inf, radius)
        bounds = Bounds(Estimate((low + high) / 2, radius), FLOAT64, _DEMANDS[spoiled])
        if (wrong := bounds.violations(got)) is None:
            break
        counts.append(int(np.count_nonzero(wrong)))
        if is_settled(counts):
            break
        for gain in (JUMP_GAIN, -JUMP_GAIN):
            run = expected.reference.imitate(
                expected.problem.inputs, None, Noise(arithmetic, len(counts), gain)
            )
            values, theirs = decoded(run.tensors)
            values = np.where(np.isfinite(values), values, want)
            low, high = np.minimum(low, values), np.maximum(high, values)
            coarsest, steady = np.fmax(coarsest, theirs), steady & (theirs == scales)
    part, subject = Part(False, blocks.codes.position), "the decoded blocks"
    findings = [] if wrong is None else wrong_elements(got, bounds, wrong, subject, part)
    for finding in findings if wrong is not None else ():
        if finding.kind is Kind.VALUE:
            finding.summary = finding.summary.rpartition(" (")[0]
    share = bounds.judged / max(got.size, 1)
    for field in (blocks.scales, blocks.codes):
        size = trial.got[Part(False, field.position)].size
        trial.settled[Part(False, field.position)] = Assessment([], int(size * share), 0.0)
    trial.settled[part].findings = [replace(each, test="") for each in findings]
    trial.notes["codes and scales judged by what they decode to"] = None


_DEMANDS = {False: Demands(), True: Demands(nan=False, infinities=False, contained=False)}


def _is_extreme(scales: Array, dtype: DType) -> Array:
    return np.asarray(~(scales < dtype.largest / (2.0**20 if dtype is E8M0 else 1)))
