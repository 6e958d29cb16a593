"""Checking conv2d on a real layer at its true size, by judging a sample of the elements.

Each sample is the whole answer to a smaller convolution, so the ordinary reference serves.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opvet.checking.cases.layouts import PLAIN
from opvet.checking.cases.planner import UPSTREAM, Case, Problem, Role
from opvet.checking.cases.sampling import judge_part
from opvet.checking.compare.expected import Expected
from opvet.checking.compare.findings import Finding, Kind, exception_finding
from opvet.checking.engine.result import Record
from opvet.checking.execute.observation import GuardedTensor, Operand
from opvet.checking.workers import heartbeat
from opvet.convolution import Convolution
from opvet.dtypes import Array
from opvet.inputs.specs import Form, Slot

# A prime number of random values, repeated, lines up with no stride and is quick to make.
_POOL = 1_000_003
_BUDGET = 1_000_000
"""The elements that the oracle may unfold for one sample."""
_MOST_GROUPS = 16


def objection(layer: Convolution) -> str | None:
    if layer.transposed or len(layer.size) != 2:
        return f"conv2d does not cover {'transposed' if layer.transposed else '3-D'} layers"
    return None if layer.fits else "the filter is larger than the padded input"


def examine(record: Record, layer: Convolution) -> None:
    examination = _Layer(record, layer)
    options = record.target.options
    layouts = [PLAIN] if options.domain.contiguous else [PLAIN, "channels-last"]
    for layout, config in itertools.product(layouts, options.configs or [{}]):
        if not (record.groups or record.refusal):
            heartbeat.note(f"on the layer, {layout}")
            examination.run(layout, config)
    judged = record.judge.forward.judged // record.runs
    record.notes.append(f"judged {judged:,} of {math.prod(layer.output_shape):,} results")


@dataclass
class _Sample:
    where: str
    expected: Expected
    parts: Sequence[tuple[Any, ...]]
    """For the result, or for each gradient: the positions on its first axis, then the rest."""


class _Layer:
    def __init__(self, record: Record, layer: Convolution) -> None:
        self._record, self._layer = record, layer
        self._rng = np.random.default_rng(record.seed)
        self._attributes = {
            name: getattr(layer, name) for name in ("stride", "padding", "dilation")
        }
        self._x, self._weight = self._random(layer.input_shape), self._random(layer.weight_shape)
        self._width, self._count = layer.weight_shape[1], layer.out_channels // layer.groups
        self._unfolded = math.prod(layer.output_size) * math.prod(layer.kernel)
        self._images = self._some(layer.batch, self._unfolded * layer.in_channels)
        # With zeros for the other images, the weight's gradient depends on the sampled ones alone.
        self._upstream = np.zeros(layer.output_shape, record.dtype.holder)
        self._upstream[self._images] = self._random((len(self._images), *layer.output_shape[1:]))
        group_cost = max(self._unfolded * self._width * len(self._images), _BUDGET // _MOST_GROUPS)
        groups = self._some(layer.groups, group_cost)
        self._results = [sample for group in groups for sample in self._result_samples(group)]
        self._gradients = (
            list(map(self._gradient_sample, groups)) if record.target.checks_gradients else []
        )

    def _random(self, shape: tuple[int, ...]) -> Array:
        pool = self._rng.standard_normal(min(_POOL, math.prod(shape)))
        return np.resize(self._record.dtype.round(pool), shape)

    def _some(self, total: int, cost: int) -> list[int]:
        """As many positions as the budget allows, always with the ends, where blocks are cut."""
        others = self._rng.permutation(range(1, total - 1))[: max(_BUDGET // cost - 2, 1)]
        return sorted({0, total - 1, *others.tolist()})

    def _expect(self, x: Array, weight: Array, backward: bool, **attributes: Any) -> Expected:
        slots = tuple(Slot(values.shape, (None,) * 4) for values in (x, weight))
        form, dtypes = Form(slots, self._attributes | attributes), [self._record.dtype] * 2
        problem = Problem(
            form, [x, weight], dtypes, "given" if backward else None, 0, Role.ORDINARY
        )
        return Expected(self._record.rules, problem)

    def _result_samples(self, group: int) -> Iterator[_Sample]:
        """Every filter of the group, on all rows or on a band at the top and one at the bottom."""
        layer, images = self._layer, self._images
        filters = slice(group * self._count, (group + 1) * self._count)
        x = self._x[images, group * self._width : (group + 1) * self._width]
        x = np.pad(x, [(0, 0), (0, 0), *((pad, pad) for pad in layer.padding)])
        height, step = layer.output_size[0], layer.stride[0]
        row_cost = (
            len(images)
            * max(self._unfolded * self._width, math.prod(layer.output_size) * self._count)
            // height
        )
        rows = min(max(_BUDGET // row_cost, 1), height)
        span = (rows - 1) * step + layer.dilation[0] * (layer.kernel[0] - 1) + 1
        for first in {0, height - rows}:
            band = x[:, :, first * step : first * step + span]
            yield _Sample(
                f"in images {_listed(images)}, from filter {filters.start} and row {first}",
                self._expect(band, self._weight[filters], False, padding=(0, 0)),
                [(images, filters, slice(first, first + rows))],
            )

    def _gradient_sample(self, group: int) -> _Sample:
        images, filters = self._images, range(group * self._count, (group + 1) * self._count)
        offsets = self._some(self._width, self._unfolded * len(images))
        channels = [group * self._width + offset for offset in offsets]
        expected = self._expect(
            self._x[images][:, channels], self._weight[filters][:, offsets], True
        )
        expected.upstream = [self._upstream[images][:, filters]]
        where = f"in images {_listed(images)}, channels {_listed(channels)}"
        return _Sample(where, expected, [(images, channels), (list(filters), offsets)])

    def _place(self, values: Array, layout: str) -> GuardedTensor:
        record = self._record
        return GuardedTensor(
            record.direct, record.device, Operand(values, record.dtype, layout, np.nan)
        )

    def _watch(self, buffers: Mapping[int, GuardedTensor], backward: bool) -> None:
        for position, placed in buffers.items():
            for outside, changed in enumerate(placed.changes()):
                if changed:
                    self._add(self._record.judge.write(backward, position, bool(outside)))

    def run(self, layout: str, config: Mapping[str, Any]) -> None:
        record, layer, backend = self._record, self._layer, self._record.direct
        buffers = {i: self._place(v, layout) for i, v in enumerate((self._x, self._weight))}
        inputs = [placed.tensor for placed in buffers.values()]
        inputs = list(map(backend.track, inputs)) if self._gradients else inputs
        where = ", ".join([layout, *(f"{name}={value!r}" for name, value in config.items())])
        record.runs += 1
        out = None
        try:
            out = record.runner.call(inputs, {**self._attributes, "groups": layer.groups, **config})
            self._watch(buffers, backward=False)
            if tuple(out.shape) != layer.output_shape:
                summary = f"the result has shape {tuple(out.shape)}, want {layer.output_shape}"
                self._add(Finding(Kind.SHAPE, False, summary, "True"))
                return
            for sample in self._results:
                (part,) = _parts([out], sample)
                judge_part(record, sample.expected, f"{where}, {sample.where}", [part])
            if self._gradients and not record.groups:
                buffers[UPSTREAM] = self._place(self._upstream, layout)
                found = backend.backward([out], [buffers[UPSTREAM].tensor], inputs)
                self._watch(buffers, backward=True)
                whole = [
                    x * 0 if each is None else each for x, each in zip(inputs, found, strict=True)
                ]
                for sample in self._gradients:
                    parts = dict(enumerate(_parts(whole, sample)))
                    judge_part(record, sample.expected, f"{where}, {sample.where}", gradients=parts)
        except Exception as error:
            self._failed(error, backward=out is not None)

    def _failed(self, error: Exception, backward: bool) -> None:
        record, finding = self._record, exception_finding(error, backward)
        if backward:
            excused = record.runner.has_no_gradient(error) and not record.target.demands_gradients
        else:
            excused = record.target.refuses(error, record.dtype) and record.runs == 1
        if not excused:
            self._add(finding)
        elif backward:
            record.no_gradient = f"the kernel has no gradient ({finding.summary})"
        else:
            record.refusal = error

    def _add(self, finding: Finding) -> None:
        self._record.add(Case(self._results[0].expected.problem), replace(finding, sampled=True))


def _parts(tensors: Sequence[Any], sample: _Sample) -> list[Any]:
    pairs = zip(tensors, sample.parts, strict=True)
    return [tensor[first][(slice(None), *rest)] for tensor, (first, *rest) in pairs]


def _listed(positions: Sequence[int]) -> str:
    return str(list(positions)) if len(positions) <= 6 else f"{positions[0]} to {positions[-1]}"
