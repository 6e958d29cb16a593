"""Completing the specs of `inputs=` with what the example shows."""

import itertools
import operator
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opvet.checking.cases.domain import Domain, Restriction
from opvet.checking.declare.arguments import Example
from opvet.checking.declare.inputs import ANY_AXES, Input, call_spec
from opvet.checking.infer.dimensions import Position
from opvet.checking.infer.reals import scale_of
from opvet.dtypes import Array
from opvet.errors import UsageError, require_known
from opvet.inputs.axes import Axis
from opvet.inputs.specs import CallSpec
from opvet.inputs.structures import Segments

_MOST_BROADCASTS = 16
_MOST_SAMPLED = 4096


def spec_of(
    inputs: Mapping[str, Input],
    leading_axes: int,
    known: Sequence[Array],
    numbers: Mapping[str, Any],
) -> CallSpec:
    """`known` has real values for the last inputs, and `numbers` the example's plain numbers."""
    spec = call_spec(inputs, leading_axes)
    values = dict(enumerate(known, len(inputs) - len(known)))
    changes: dict[int, dict[str, Any]] = {}
    for position, (name, given) in enumerate(inputs.items()):
        if given.fixed and (position not in values or any(spec.tensors[position].axes)):
            raise UsageError(
                f"inputs: {name} is fixed, so it needs an example and a shape in numbers"
            )
        if position in values:
            changes[position] = _like(values[position], given)
    following: dict[str, str | int] = {name: name for name in numbers if name in spec.sizes}
    for name, number in numbers.items():
        if (
            type(number) is int
            and (found := _longest(spec, list(inputs), values, name, number)) is not None
        ):
            following.setdefault(name, found)
    return replace(spec.with_tensors(changes), following=following)


def _require_inside(name: str, values: Array, given: Input) -> None:
    if given.low is None and given.high is None:
        return
    markers = [each for each in given.also if not isinstance(each, str)]
    inside = np.clip(values.astype(float), given.low, given.high) == values
    if (outside := values[~(inside | np.isin(values, markers) | ~np.isfinite(values))]).size:
        raise UsageError(f"inputs: {name} holds {outside[0]} in the example, outside low and high")


def _like(values: Array, given: Input) -> dict[str, Any]:
    if given.fixed:
        return {"fixed": values}
    sample = values.ravel()[:: max(values.size // _MOST_SAMPLED, 1)]
    bounded = values.dtype.kind == "f" and not (given.low is None and given.high is None)
    low, high = (
        (-np.inf if given.low is None else given.low),
        (np.inf if given.high is None else given.high),
    )
    usual = (
        sample[(sample >= low) & (sample <= high) & np.isfinite(sample)] if bounded else sample[:0]
    )
    return {"scale": scale_of(sample), "usual": usual if len(np.unique(usual)) >= 8 else None}


def _longest(
    spec: CallSpec, names: Sequence[str], values: Mapping[int, Array], name: str, number: int
) -> int | None:
    """The input whose longest sequence a number gives, as `max_seqlen_k` does of `cu_seqlens_k`."""
    words, fits = set(re.split(r"_", name.lower())), {}
    for position, tensor in enumerate(spec.tensors):
        if isinstance(tensor.structure, Segments) and position in values:
            longest = tensor.structure.decode(values[position]).max(initial=0)
            if (
                "max" in name.lower()
                and longest <= number
                and re.search("len|seq|_[qks]$|tok", name.lower())
            ):
                fits[position] = len(words & set(names[position].lower().split("_"))), longest
    return max(fits, key=fits.__getitem__, default=None)


def completed(
    stated: Mapping[str, Input], state: Example, example: Example | None
) -> dict[str, Input]:
    """The inputs in the call's order, with a module's state at its own shapes by default."""
    inputs = dict(stated)
    for name, values, trained in zip(state.names, state.values, state.tracked, strict=True):
        # A running variance must stay positive.
        low = 0 if not trained and values.size and values.min() > 0 else None
        inputs.setdefault(name, Input(" ".join(map(str, values.shape)), low=low, gradient=trained))
    if not example:
        return inputs
    for name in inputs:
        require_known("input", name, example.names)
    if missing := [name for name in example.names if name not in inputs]:
        raise UsageError(f"inputs has no entry for {', '.join(missing)}, which the example has")
    for name, values in zip(example.names, example.values, strict=True):
        _require_inside(name, values, inputs[name])
    return {name: inputs[name] for name in example.names}


def middling(spec: CallSpec, domain: Domain) -> CallSpec:
    """A size to try the reference on before anything is known of it."""
    sizes = dict(zip(spec.sizes, itertools.cycle((19, 9, 5, 3, 4, 2, 6)), strict=False))
    spec = spec.resized(sizes).grown_to_fit()
    if short := spec.shortfall():
        raise UsageError(f"inputs: the size {short[0]} is too small, as it must hold {short[1]}")
    return Restriction(domain, {}).resized(spec) or spec


def specs_for(
    build: Callable[[Mapping[str, Input], int], CallSpec],
    inputs: Mapping[str, Input],
    example: Example | None,
) -> list[CallSpec]:
    """The usual spec, at the example's sizes, and then those with other broadcasts and ranks."""
    variable = any(ANY_AXES in each.shape for each in inputs.values())
    specs = [build(inputs, rank) for rank in ((1, 0, 2, 3) if variable else (0,))]
    shapes = [values.shape for values in example.values] if example else []
    if example:
        specs.sort(key=lambda spec: [len(t.shape) for t in spec.tensors] != list(map(len, shapes)))
        specs[0] = _at_sizes_of(specs[0], example)
    groups = _broadcast_together(specs[0])
    usual = tuple(any(shapes and shapes[i][place] == 1 for i, place in group) for group in groups)
    choices = list(itertools.islice(itertools.product((False, True), repeat=len(groups)), 4096))
    # All at full size, and then those that differ least from the usual.
    choices.sort(key=lambda choice: (any(choice), sum(map(operator.ne, choice, usual))))
    others = [choice for choice in choices if choice != usual][:_MOST_BROADCASTS]

    def broadcast(choice: Sequence[bool]) -> CallSpec:
        spec = specs[0]
        for i, place in itertools.chain(*itertools.compress(groups, choice)):
            shape, axes = list(spec.tensors[i].shape), list(spec.tensors[i].axes)
            shape[place], axes[place] = 1, None
            spec = spec.with_tensors({i: {"shape": tuple(shape), "axes": tuple(axes)}})
        return replace(spec, guessed=bool(example) and choice != usual)

    return [*map(broadcast, [usual, *others]), *specs[1:]]


def _broadcast_together(spec: CallSpec) -> list[list[Position]]:
    """Two operands are broadcast apart. Of more, those with the same axes go together, as a
    cosine and a sine do, and so does a batch that no tensor needs."""
    needed = {a.name for t in spec.tensors for a in t.axes if a and not a.broadcasts}
    groups: dict[object, list[Position]] = defaultdict(list)
    for i, tensor in enumerate(spec.tensors):
        for place, axis in enumerate(tensor.axes):
            if axis and axis.broadcasts:
                alike = (tensor.axes, place) if axis.name in needed else axis.name
                groups[(i, place) if len(spec.tensors) == 2 else alike].append((i, place))
    return list(groups.values())


def _at_sizes_of(spec: CallSpec, example: Example) -> CallSpec:
    pairs: list[tuple[Axis, int]] = [
        (axis, size)
        for tensor, values in zip(spec.tensors, example.values, strict=True)
        for axis, size in zip(tensor.axes, values.shape, strict=False)
        if axis and not (axis.broadcasts and size == 1)
    ]
    sizes: dict[str, int] = {}
    for axis, size in sorted(pairs, key=lambda pair: bool(pair[0].times)):
        if axis.times and axis.name in sizes:
            axis = replace(axis, name=axis.times, times=axis.name)
        if axis.times:
            sizes.setdefault(axis.times, 1)
        sizes.setdefault(axis.name, axis.solve(size, sizes))
    spec = spec.resized(sizes)
    for name, tensor, values in zip(example.names, spec.tensors, example.values, strict=True):
        both = zip(tensor.axes, tensor.shape, values.shape, strict=False)
        fits = all(
            want == got or (got == 1 and axis and axis.broadcasts) for axis, want, got in both
        )
        if not fits or len(tensor.shape) != values.ndim:
            raise UsageError(
                f"inputs: {name} has the shape {values.shape} in the example, want {tensor.shape}"
            )
    return spec
