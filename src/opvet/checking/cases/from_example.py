"""Working out from example tensors which sizes may vary, by asking the reference."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opvet.dtypes import Array, DType
from opvet.inputs.specs import Axis, CallSpec, TensorSpec

Accepts = Callable[[CallSpec], bool]
"""Whether the reference runs on a spec."""
Position = tuple[int, int]
"""An input, and one of its axes."""

_MOST_AXES_TO_SPLIT = 6


def infer(
    examples: Sequence[Array],
    dtypes: Sequence[DType | None],
    pinned: Collection[int],
    accepts: Accepts,
) -> tuple[CallSpec, dict[str, int]]:
    """Give the spec with its dimensions named, and what each size must be a multiple of.

    Sizes in `pinned` also appear as plain numbers among the arguments, so they stay as they are.
    """
    offsets = [values for values in examples if _are_offsets(values, examples)]
    pinned = {*pinned, *(n for v in offsets for n in (len(v) - 1, len(v), int(v[-1])))}
    tensors = [
        TensorSpec(values.shape, (None,), dtype=dtype, fixed=values)
        if any(values is each for each in offsets)
        else TensorSpec(
            values.shape,
            (None,) * values.ndim,
            dtype=dtype,
            scale=scale_of(values),
            **_range_of(values),
        )
        for values, dtype in zip(examples, dtypes, strict=True)
    ]
    # While sizes are tried, a zero is the only index that is sure to be valid.
    probe = CallSpec(
        tuple(replace(s, low=0, high=0, extras=()) if s.high is not None else s for s in tensors)
    )
    search = _Dimensions(probe, accepts)
    by_size: dict[int, list[Position]] = defaultdict(list)
    for number, tensor in enumerate(tensors):
        for axis, size in reversed(list(enumerate(tensor.shape))):
            if size > 1 and size not in pinned:
                by_size[size].append((number, axis))
    stuck = [group for group in by_size.values() if not search.free(group)]
    for first, second in itertools.combinations(stuck, 2):
        if not search.named(first + second):
            search.try_together(first + second)
    named = CallSpec(
        tuple(replace(s, axes=p.axes) for s, p in zip(tensors, search.spec.tensors, strict=True))
    )
    indexed = [_as_index(named, number, accepts) for number in range(len(tensors))]
    return CallSpec(tuple(indexed)), search.steps


def _are_offsets(values: Array, examples: Sequence[Array]) -> bool:
    """Rising integers from 0 to the length of an axis cut it into segments, so they stay."""
    if values.dtype.kind not in "iu" or values.ndim != 1 or len(values) < 2:
        return False
    ends = any(values[-1] in other.shape for other in examples if other is not values)
    return bool(ends and values[0] == 0 and np.all(np.diff(values) >= 0))


def scale_of(values: Array) -> float:
    """The power of two nearest to the size of small values, such as a layer's weights.

    With weights of size 1 a deep reference is chaotic, and no kernel can be told from another.
    """
    if values.dtype.kind != "f" or not (sizes := np.abs(values[np.isfinite(values)])).any():
        return 1.0
    size = np.sqrt(np.mean(np.square(sizes, dtype=float)))
    return float(2.0 ** min(np.rint(np.log2(size)), 0))


def _range_of(values: Array) -> dict[str, Any]:
    """Integers keep to the example's range. Its negative ones are taken as markers, like -100."""
    if values.dtype.kind not in "iu" or not values.size:
        return {}
    negatives = np.unique(values[values < 0])
    if len(negatives) == 1 and values.max() >= 0:
        return {"low": 0, "high": int(values.max()), "extras": (int(negatives[0]),)}
    return {"low": int(values.min()), "high": int(values.max())}


class _Dimensions:
    def __init__(self, spec: CallSpec, accepts: Accepts) -> None:
        self.spec, self._accepts = spec, accepts
        self.steps: dict[str, int] = {}

    def named(self, group: Sequence[Position]) -> bool:
        return any(self.spec.tensors[number].axes[axis] for number, axis in group)

    def free(self, group: list[Position]) -> bool:
        """Let axes of one size vary: together, unless the example is merely square."""
        square = len({number for number, _ in group}) < len(group) <= _MOST_AXES_TO_SPLIT
        for part in self._parts(group) if square else ():
            if self.try_together(part):
                return self.free([position for position in group if position not in part])
        return self.try_together(group)

    def _parts(self, group: list[Position]) -> Iterator[list[Position]]:
        for count in range(1, len(group)):
            yield from (
                list(part) for part in itertools.combinations(group, count) if group[0] in part
            )

    def try_together(self, group: Sequence[Position]) -> bool:
        sizes = [self.spec.tensors[number].shape[axis] for number, axis in group]
        unit, name = min(sizes), "n" if not self.steps else f"n{len(self.steps)}"
        if any(size % unit for size in sizes):
            return False
        tensors = list(self.spec.tensors)
        for (number, axis), size in zip(group, sizes, strict=True):
            axes = list(tensors[number].axes)
            axes[axis] = Axis(name, size // unit)
            tensors[number] = replace(tensors[number], axes=tuple(axes))
        spec = CallSpec(tuple(tensors))
        small = spec.resized({n: step * 3 for n, step in self.steps.items()})
        for step in (step for step in range(1, unit + 1) if unit % step == 0):
            # Sizes just above the example's, as a window or a slice may need a minimum.
            trials = ({name: unit + step}, {name: unit + 2 * step})
            if all(
                self._accepts(small.resized(t)) or self._accepts(spec.resized(t)) for t in trials
            ):
                self.spec, self.steps[name] = spec, step
                return True
        return False


def _as_index(spec: CallSpec, number: int, accepts: Accepts) -> TensorSpec:
    """An integer input indexes a dimension if its largest value needs that dimension's size."""
    tensor = spec.tensors[number]
    if tensor.high is None or tensor.low is None or tensor.low < 0:
        return tensor
    others = [
        replace(s, low=0, high=0, extras=()) if s.high is not None else s for s in spec.tensors
    ]
    for name, size in spec.sizes.items():
        if size > tensor.high:
            last, past = (
                replace(tensor, low=value, high=value, extras=()) for value in (size - 1, size)
            )
            fits, overruns = (
                CallSpec((*others[:number], s, *others[number + 1 :])) for s in (last, past)
            )
            if (
                accepts(fits)
                and not accepts(overruns)
                and accepts(overruns.resized({name: 2 * size}))
            ):
                return replace(tensor, index=name, low=None, high=None)
    return tensor
