"""conv2d on a real layer at its true size."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from opvet.checking.cases.case import UPSTREAM, Abridged, Case, Role, make_problem
from opvet.checking.context import CellContext
from opvet.convolution import Convolution
from opvet.inputs.specs import CallSpec, TensorSpec, ValuePlan


def objection(layer: Convolution) -> str | None:
    if layer.transposed or len(layer.size) != 2:
        return f"conv2d does not cover {'transposed' if layer.transposed else '3-D'} layers"
    return None if layer.fits else "the filter is larger than the padded input"


def real_layer(context: CellContext, seed: int) -> Iterator[Case]:
    target, layer = context.target, context.target.layer
    assert layer
    tensors = (TensorSpec(each, (None,) * 4) for each in (layer.input_shape, layer.weight_shape))
    names = ("stride", "padding", "dilation", "groups")
    spec = CallSpec(tuple(tensors), {name: getattr(layer, name) for name in names}, requested=True)
    plan = ValuePlan("normal", upstream="normal" if target.checks_gradients else None)
    problem = make_problem(spec, plan, context.dtype, np.random.default_rng(seed), Role.ORDINARY)
    # An odd seed puts NaN around the tensors.
    problem = replace(problem, seed=problem.seed | 1)
    for layout in ["contiguous", "channels-last"][: 1 if target.options.domain.contiguous else 2]:
        layouts = dict.fromkeys((0, 1, UPSTREAM), layout)
        yield Case(problem, layouts, measured=True, abridged=Abridged(layout))
