"""The language of `inputs=`: reading it into specs, and writing a guess in it."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, Literal

from opvet.checking.declare.arguments import Arrangement, flatten
from opvet.dtypes import INT64, as_dtype
from opvet.errors import UsageError, require_known
from opvet.inputs.axes import Axis
from opvet.inputs.specs import CallSpec, TensorSpec
from opvet.inputs.structures import ROWS, Choices, Extent, Positions, Rows, Segments, Structure

ANY_AXES = "..."
_SEGMENTS: Sequence[Literal["offsets", "ends", "counts", "lengths"]] = (
    "offsets",
    "ends",
    "counts",
    "lengths",
)
_AXES = 'an axis is a name, a number, "2*n", "h*g", "b+1", "b|1" or "..."'


@dataclass(frozen=True)
class Input:
    """One tensor argument. `shape` names its axes, as in "batch 2*n". See docs/inputs.md."""

    shape: str
    _: KW_ONLY
    low: float | None = None
    high: float | None = None
    index: str | None = None
    """The dimension that its values are positions in."""
    distinct: bool | Literal["rows"] = False
    also: Sequence[float | str] = ()
    """Further values, such as an index to ignore, or the attributes that hold them."""
    offsets: str | None = None
    ends: str | None = None
    counts: str | None = None
    lengths: str | None = None
    at_least: str | None = None
    same_as: str | None = None
    rows: str | None = None
    values: Sequence[float] = ()
    dtype: Any = None
    """Its type in every cell. By default the cell's own, or int64 for positions and lengths."""
    gradient: bool = True
    written: bool = False
    fixed: bool = False
    """Whether it keeps the example's values."""

    @property
    def meanings(self) -> list[str]:
        """The fields that say what its values are, of which one at most may be set."""
        return [name for name in ("index", *_SEGMENTS, "rows", "values") if getattr(self, name)]

    def source(self) -> str:
        options = [
            f"{each.name}={_literal(getattr(self, each.name))}"
            for each in fields(self)[1:]
            if getattr(self, each.name) != each.default
        ]
        shape = _literal(self.shape)
        return f"opvet.Input({', '.join([shape, *options])})" if options else shape


def _literal(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)


def as_source(inputs: Mapping[str, Input]) -> str:
    """The argument `inputs=`, ready to paste."""
    entries = "".join(f"    {_literal(name)}: {each.source()},\n" for name, each in inputs.items())
    return f"inputs={{\n{entries}}}"


def read_inputs(inputs: Any) -> tuple[Arrangement, dict[str, Input]]:
    """An argument may be a list, a tuple or a dict of tensors."""
    if not isinstance(inputs, Mapping) or not inputs:
        raise UsageError('inputs must map each argument to its axes, as in {"x": "batch n"}')
    arrangement, found = flatten(inputs, lambda each: type(each) not in (list, tuple, dict))
    for name, each in (arrangement.numbers | found).items():
        if not isinstance(each, str | Input):
            raise UsageError(f'inputs: "{name}" must be a string or an opvet.Input, not {each!r}')
    return arrangement, {k: Input(v) if isinstance(v, str) else v for k, v in found.items()}


def call_spec(inputs: Mapping[str, Input], leading_axes: int = 0) -> CallSpec:
    """Every dimension has the size 1. Each "..." stands for `leading_axes` of them."""
    leading = " ".join(f"_{number}" for number in range(leading_axes))
    shapes = {
        name: [_axis(word, name) for word in _words(each.shape.replace(ANY_AXES, f" {leading} "))]
        for name, each in inputs.items()
    }
    # The innermost first, as the first gets the longest typical size.
    named = [axis for axes in shapes.values() for axis in reversed(axes) if isinstance(axis, Axis)]
    sizes = dict.fromkeys((name for axis in named for name in axis.names), 1)
    tensors = (_tensor_spec(name, inputs, shapes[name], sizes) for name in inputs)
    return CallSpec(tuple(tensors), dimensions=sizes)


def _words(shape: str) -> list[str]:
    return re.sub(r"\s*([*+|-])\s*", r"\1", shape).replace(",", " ").split()


def _axis(word: str, name: str) -> Extent:
    if (axis := Axis.parse(word)) is None:
        raise UsageError(f'inputs: cannot read the axis "{word}" of {name}', _AXES)
    return axis


def _tensor_spec(
    name: str, inputs: Mapping[str, Input], axes: Sequence[Extent], sizes: Mapping[str, int]
) -> TensorSpec:
    given = inputs[name]
    if given.low is not None and given.high is not None and given.low > given.high:
        raise UsageError(f"inputs: low is above high for {name}")
    if len(given.meanings) > 1:
        raise UsageError(f"inputs: {name} cannot have both {' and '.join(given.meanings[:2])}")
    structure = _structure(name, inputs, sizes)
    dtype = INT64 if isinstance(structure, Positions | Segments) else None
    # A plain index can be shrunk by slicing, which keeps more of a failing case.
    plain = given.index in sizes and not given.distinct
    return TensorSpec(
        tuple(axis.size(sizes) if isinstance(axis, Axis) else axis for axis in axes),
        tuple(axis if isinstance(axis, Axis) else None for axis in axes),
        dtype=dtype if given.dtype is None else as_dtype(given.dtype),
        index=given.index if plain else None,
        low=given.low,
        high=given.high,
        extras=tuple(given.also),
        gradient=given.gradient,
        written=given.written,
        structure=None if plain else structure,
        mirrored=0 in (given.low, given.high) and not dtype,
    )


def _structure(
    name: str, inputs: Mapping[str, Input], sizes: Mapping[str, int]
) -> Structure | None:
    given = inputs[name]
    other = given.same_as or given.at_least
    style = next((each for each in _SEGMENTS if getattr(given, each)), None)

    def extent(text: Any) -> Extent:
        axis = _axis("".join(_words(str(text))), name)
        for each in axis.names if isinstance(axis, Axis) else ():
            require_known("dimension", each, list(sizes))
        return axis

    if given.distinct and not given.index:
        raise UsageError(f"inputs: {name} is distinct, but has no index=")
    if other:
        base = inputs[require_known("input", other, inputs)]
        packed = base.offsets or base.ends or base.counts
        if not (style and (packed or (base.lengths and given.lengths))):
            raise UsageError(f"inputs: the sequences of {name} cannot follow those of {other}")
    if style:
        position = list(inputs).index(other) if other else None
        return Segments(style, extent(getattr(given, style)), position, bool(given.same_as))
    if given.index:
        return Positions(extent(given.index), given.distinct)
    if given.rows:
        return Rows(require_known("kind of row", given.rows, ROWS))
    return Choices(tuple(given.values)) if given.values else None


def attribute_choices(given: Mapping[str, Any]) -> dict[str, Sequence[Any]]:
    """A list holds choices. Anything else, a tuple too, is one value."""
    for name, values in given.items():
        if isinstance(values, list) and not values:
            raise UsageError(f'attributes: "{name}" has no value to choose')
    return {
        name: values if isinstance(values, list) else [values] for name, values in given.items()
    }
