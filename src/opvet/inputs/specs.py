"""The shapes and attributes that an operator is checked on, before they have values."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from opvet.dtypes import DType

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Axis:
    """An axis that is `factor` times a named dimension, which other axes may share."""

    name: str
    factor: int = 1


@dataclass(frozen=True)
class TensorSpec:
    """One tensor argument."""

    shape: Shape
    axes: tuple[Axis | None, ...]
    """None for an axis whose size is fixed."""
    along: tuple[int, ...] = (-1,)
    """The axes that make up a row, for patterns such as a masked row."""
    dtype: DType | None = None
    """None for the cell's own."""
    index: str | None = None
    """The dimension that its values are positions in."""
    low: float | None = None
    """With `index`, a negative `low` also allows positions counted from the end."""
    high: float | None = None
    scale: float = 1.0
    """The size of its normal values."""
    extras: tuple[float, ...] = ()
    """Further values to mix in, such as an index to ignore."""
    fixed: Any = None
    """Values to use as they are."""
    gradient: bool = True
    written: bool = False
    dense: bool = False
    """Whether it is always contiguous, as a module's own parameters are."""


@dataclass(frozen=True)
class ValuePlan:
    """Names the patterns of values for the first input, the others and the upstream gradient.

    In "large, tiny", the rows take the patterns in turn: one case then does the work of several.
    """

    first: str
    others: str | None = None
    upstream: str | None = "normal"
    """None for values at which only the forward pass is well defined."""

    def pattern(self, position: int) -> str:
        return self.others if position and self.others else self.first


@dataclass(frozen=True)
class CallSpec:
    """The shapes and attributes of one call."""

    tensors: tuple[TensorSpec, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    plan: ValuePlan | None = None
    """Values that this spec needs. Otherwise the planner chooses."""

    @property
    def sizes(self) -> dict[str, int]:
        return {
            axis.name: size // axis.factor
            for tensor in self.tensors
            for axis, size in zip(tensor.axes, tensor.shape, strict=True)
            if axis
        }

    def resized(self, sizes: Mapping[str, int]) -> "CallSpec":
        def resize(tensor: TensorSpec) -> TensorSpec:
            shape = tuple(
                sizes[axis.name] * axis.factor if axis and axis.name in sizes else size
                for axis, size in zip(tensor.axes, tensor.shape, strict=True)
            )
            return replace(tensor, shape=shape)

        return CallSpec(tuple(map(resize, self.tensors)), self.attributes, self.plan)

    def using(self, plan: ValuePlan) -> "CallSpec":
        return CallSpec(self.tensors, self.attributes, plan)


@dataclass(frozen=True)
class CaseSet:
    """What a family of operators is checked on, in one dtype."""

    plans: Sequence[ValuePlan]
    typical: Sequence[CallSpec]
    """A few middling specs, which meet every value plan, layout and sequence of calls."""
    edges: Sequence[CallSpec] = ()
    """Each hard shape and attribute."""
    long: Sequence[CallSpec] = ()
    """Past every usual block size, and long enough to stall a half-precision sum."""
    vast: Sequence[CallSpec] = ()
    """Up to past 65,536, the limit of a launch grid. Only the leading dtype runs these."""
    edge_plans: Sequence[ValuePlan] = ()
    """Each edge draws one of these. By default it takes the first value plan."""


Family = Callable[[DType], CaseSet]


def aligned(*shapes: Shape, along: Any = -1, **attributes: Any) -> CallSpec:
    """Make a spec of tensors that broadcast against each other. The last dimension is n."""
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    full = [next((size for size in sizes if size != 1), 1) for sizes in zip(*padded, strict=True)]
    names = [f"d{rank - 1 - axis}" for axis in range(rank - 1)] + ["n"]

    def tensor(shape: Shape) -> TensorSpec:
        skip = rank - len(shape)
        axes = (Axis(names[a]) if n == full[a] else None for a, n in enumerate(shape, skip))
        rows = (
            range(len(shape)) if along is None else along if isinstance(along, tuple) else [along]
        )
        return TensorSpec(shape, tuple(axes), tuple(rows))

    return CallSpec(tuple(map(tensor, shapes)), attributes)


def named(shape: Shape, names: str, **options: Any) -> TensorSpec:
    """Specify a tensor by the names of its axes. An underscore marks a fixed one."""
    return TensorSpec(shape, tuple(None if n == "_" else Axis(n) for n in names.split()), **options)
