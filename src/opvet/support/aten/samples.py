"""The ATen calls that the catalogue's PyTorch kernels make, seen by running each on the CPU."""

import functools
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from opvet import backends
from opvet.backends.torch import dispatcher
from opvet.checking.cases.case import Problem, make_problem
from opvet.dtypes import DTYPES, FLOAT32, DType
from opvet.inputs.specs import CallSpec
from opvet.ops import CATALOGUE, Operator

_LARGEST = 1 << 14
"""In elements. The operators that a kernel calls follow its ranks and options, not its sizes."""


class Sample(NamedTuple):
    """The calls of one pass of one case."""

    operator: str
    backward: bool
    calls: Sequence[tuple[Any, Any, Any]]

    def run(self) -> None:
        for function, arguments, options in self.calls:
            dispatcher.call(function, arguments, options)


@functools.cache
def samples() -> Sequence[Sample]:
    backend = backends.load("torch")
    with warnings.catch_warnings(action="ignore"), backend.checking("cpu", 0):
        return [
            sample
            for name in sorted(backend.table.keys() & CATALOGUE.keys())
            for problem in _problems(CATALOGUE[name])
            for sample in _passes(name, problem)
        ]


def _problems(operator: Operator) -> Iterator[Problem]:
    """One small problem for each combination of ranks and of kinds of option."""
    dtype = next(filter(operator.has_form, (FLOAT32, *DTYPES.values())))
    cases, rng = operator.family(dtype), np.random.default_rng(0)
    kinds: dict[object, CallSpec] = {}
    for spec in (*cases.typical, *cases.edges):
        sizes = [math.prod(tensor.shape) for tensor in spec.tensors]
        if not kinds or all(1 < size <= _LARGEST for size in sizes):
            ranks = [min(len(tensor.shape), 3) for tensor in spec.tensors]
            options = [v if isinstance(v, str) else type(v) for v in spec.attributes.values()]
            kinds.setdefault((*ranks, *options), spec)
    return (make_problem(spec, cases.plans[0], dtype, rng) for spec in kinds.values())


def _passes(name: str, problem: Problem) -> Iterator[Sample]:
    backend = backends.load("torch")
    inputs = [
        backend.upload(dtype.encode(values), dtype, "cpu")
        for values, dtype in zip(problem.inputs, problem.dtypes, strict=True)
    ]
    options = {
        key: backend.dtype_object(value) if isinstance(value, DType) else value
        for key, value in problem.spec.attributes.items()
    }
    # A case that PyTorch refuses shows no kernel, and the checks themselves report it.
    with suppress(Exception):
        # Without autograd a composite is seen whole, so that a device's own kernel for it counts.
        with torch.inference_mode(), dispatcher.Calls() as forward:
            backend.table[name](*inputs, **options)
        yield Sample(name, False, forward.made)
        # The CPU differentiates dropout by other kernels than an accelerator does.
        if CATALOGUE[name].chance or not CATALOGUE[name].differentiable:
            return
        leaves = [inputs[position].requires_grad_() for position in problem.differentiable]
        results = tree_leaves(backend.table[name](*inputs, **options))
        upstream = list(map(torch.ones_like, results))
        with dispatcher.Calls() as backward:
            backend.backward(results, upstream, leaves)  # type: ignore[attr-defined]
        yield Sample(name, True, backward.made)
