"""Checking conv2d on a real layer at its true size, by judging a sample of the elements."""

from dataclasses import replace
from typing import Any

import numpy as np

from opvet.checking.cases import Case, Problem
from opvet.checking.execution import is_refusal
from opvet.checking.expectation import Expectation
from opvet.checking.findings import Finding, Kind, exception_finding
from opvet.checking.sampling import judge_part
from opvet.checking.verdict import Record
from opvet.convolution import Convolution
from opvet.dtypes import Array
from opvet.ops.forms import Form, Slot

# A prime number of random values, repeated, lines up with no stride and is quick to make.
_POOL = 1_000_003


def objection(layer: Convolution) -> str | None:
    if layer.transposed or len(layer.size) != 2:
        return f"conv2d does not cover {'transposed' if layer.transposed else '3-D'} layers"
    return None if layer.fits else "the filter is larger than the padded input"


def examine(record: Record, layer: Convolution) -> None:
    _Layer(record, layer).run()


class _Layer:
    def __init__(self, record: Record, layer: Convolution) -> None:
        self._record, self._layer = record, layer
        self._rng = np.random.default_rng(record.seed)
        self._attributes = {
            name: getattr(layer, name) for name in ("stride", "padding", "dilation")
        }
        self._x, self._weight = self._random(layer.input_shape), self._random(layer.weight_shape)
        self._images = self._some(range(layer.batch), 4)
        # With zeros for the other images, the weight's gradient depends on the sampled ones alone.
        self._upstream = self._random((len(self._images), *layer.output_shape[1:]))

    def _random(self, shape: tuple[int, ...]) -> Array:
        pool = self._rng.standard_normal(min(_POOL, int(np.prod(shape))))
        return np.resize(self._record.dtype.round(pool), shape)

    def _some(self, choices: range, count: int) -> list[int]:
        """The two ends, where blocks are cut short, and a few between."""
        drawn = self._rng.choice(choices, count - 2).tolist()
        return sorted({choices[0], choices[-1], *drawn})

    def _upload(self, values: Array) -> Any:
        record = self._record
        return record.target.backend.upload(
            record.dtype.encode(values), record.dtype, record.device
        )

    def run(self) -> None:
        record, layer = self._record, self._layer
        backend = record.target.backend
        inputs = [self._upload(self._x), self._upload(self._weight)]
        if record.target.checks_gradients:
            inputs = list(map(backend.track, inputs))
        record.runs += 1
        try:
            out = record.runner.call(inputs, {**self._attributes, "groups": layer.groups})
        except Exception as error:
            return self._failed(error, backward=False)
        if tuple(out.shape) != layer.output_shape:
            summary = f"the result has shape {tuple(out.shape)}, want {layer.output_shape}"
            return self._add(Finding(Kind.SHAPE, False, summary, "True"))
        gradients = None
        if record.target.checks_gradients:
            upstream = np.zeros(layer.output_shape, record.dtype.holder)
            upstream[self._images] = self._upstream
            try:
                gradients = backend.backward([out], [self._upload(upstream)], inputs)
            except Exception as error:
                self._failed(error, backward=True)
        for group in self._some(range(layer.groups), 3):
            self._judge_group(group, out, gradients)
        record.notes.append(
            f"judged {record.judge.forward.judged:,} of {int(np.prod(out.shape)):,} results"
        )
        return None

    def _failed(self, error: Exception, backward: bool) -> None:
        finding = exception_finding(error, backward)
        if not is_refusal(error) or (backward and self._record.target.demands_gradients):
            self._add(finding)
        elif backward:
            self._record.no_gradient = f"the kernel has no gradient ({finding.summary})"
        else:
            self._record.refusal = error

    def _add(self, finding: Finding) -> None:
        problem = self._problem(self._x, self._weight, None)
        self._record.add(Case(problem), replace(finding, sampled=True))

    def _problem(self, x: Array, weight: Array, wanted: int | None) -> Problem:
        slots = (
            Slot(v.shape, (None,) * 4, gradient=i == wanted) for i, v in enumerate((x, weight))
        )
        form = Form(tuple(slots), self._attributes)
        return Problem(
            form, [x, weight], [self._record.dtype] * 2, None if wanted is None else "given", 0
        )

    def _judge_group(self, group: int, out: Any, gradients: Any) -> None:
        """Each sample is the whole answer to a smaller convolution."""
        record, layer, images = self._record, self._layer, self._images
        width, count = layer.in_channels // layer.groups, layer.out_channels // layer.groups
        channels, filters = (
            range(group * width, (group + 1) * width),
            range(group * count, (group + 1) * count),
        )
        some_channels, some_filters = self._some(channels, 3), self._some(filters, 4)
        offsets = [channel - channels[0] for channel in some_channels]

        def expect(channels: Any, filters: Any, wanted: int | None) -> Expectation:
            weight = self._weight[list(filters)][:, [c - group * width for c in channels]]
            problem = self._problem(self._x[images][:, list(channels)], weight, wanted)
            expectation = Expectation(record.standard, problem)
            expectation.upstream = [self._upstream[:, list(filters)]]
            return expectation

        where = f"in images {images}, filters {some_filters}"
        judge_part(
            record, expect(channels, some_filters, None), where, [out[images][:, some_filters]]
        )
        if gradients is None or record.groups:
            return
        for position, part, where, used in (
            (0, (images, some_channels), f"in images {images}, channels {some_channels}", filters),
            (
                1,
                (some_filters, offsets),
                f"in filters {some_filters}, channels {offsets}",
                some_filters,
            ),
        ):
            if gradients[position] is None:
                self._add(Finding(Kind.MISSING, True, "an input got no gradient", "True"))
                return
            sample = {position: gradients[position][part[0]][:, part[1]]}
            judge_part(record, expect(some_channels, used, position), where, gradients=sample)
