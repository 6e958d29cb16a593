"""The shapes and attributes that an operator is checked on, before they have values."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from opvet.dtypes import Array, DType
from opvet.inputs.axes import Axis, Shape
from opvet.inputs.structures import Segments, Structure, size_of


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
    most: float | None = None
    """Rows of reals that reach beyond this magnitude are scaled down, and so keep their form."""
    scale: float = 1.0
    """The size of its normal values."""
    extras: tuple[float | str, ...] = ()
    """Further values to mix in, such as an index to ignore, or the attributes that hold them."""
    fixed: Any = None
    """Values to use as they are."""
    gradient: bool = True
    written: bool = False
    dense: bool = False
    """Whether it is always contiguous, as a module's own parameters are."""
    overwritten: bool = False
    """Whether the kernel may leave anything in it."""
    structure: Structure | None = None
    mirrored: bool = False
    """Whether values of the wrong sign for its range are negated, and so keep their size."""
    usual: Array | None = field(default=None, compare=False)
    """The example's values, from which its normal ones are drawn."""
    maskable: bool = False
    """Whether -inf in it leaves a position out, as before a softmax."""
    mentioned: tuple[float, ...] = ()
    """The reference's own constants."""

    @property
    def may_change(self) -> bool:
        return self.written or self.overwritten


@dataclass(frozen=True)
class ValuePlan:
    """Names the patterns of values for the first input, the others and the upstream gradient.

    In "large, tiny", the rows take the patterns in turn: one case then does the work of several.
    """

    first: str
    others: str | None = None
    upstream: str | None = "normal"
    """None for values at which only the forward pass is well defined."""
    targets: tuple[int, ...] = ()
    """The inputs that get the first pattern, in place of the first input."""
    meeting: str = ""
    """One of `patterns.MEETINGS`, which the targets then share at some positions."""

    def pattern(self, position: int) -> str:
        return self.others if position and self.others else self.first


@dataclass(frozen=True)
class CallSpec:
    """The shapes and attributes of one call."""

    tensors: tuple[TensorSpec, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    plan: ValuePlan | None = None
    """Values that this spec needs. Otherwise the planner chooses."""

    dimensions: Mapping[str, int] = field(default_factory=dict)
    """The size of each, unless the shapes alone show them."""
    following: Mapping[str, str | int] = field(default_factory=dict)
    """Attributes that hold a dimension's size, or the longest sequence of an input."""
    maker: "Maker | None" = None
    """The user's function that makes the inputs. Until it has, the shapes mean nothing."""
    large: bool = False
    """Whether a radius would cost too much, so that only the sampled model judges it."""
    requested: bool = False
    """Whether the user asked for its shape."""
    guessed: bool = False
    """Whether it takes a freedom that the example does not show, which a kernel may refuse."""

    @property
    def sizes(self) -> dict[str, int]:
        return dict(self.dimensions) or {
            axis.name: size // axis.factor
            for tensor in self.tensors
            for axis, size in zip(tensor.axes, tensor.shape, strict=True)
            if axis
        }

    @property
    def is_structured(self) -> bool:
        """Whether slices of a valid problem's inputs may make an invalid one."""
        axes = (axis for tensor in self.tensors for axis in tensor.axes if axis)
        simple = all(axis.is_multiple for axis in axes) and not (self.maker or self.following)
        return not simple or any(tensor.structure for tensor in self.tensors)

    def resized(self, sizes: Mapping[str, int]) -> "CallSpec":
        merged = self.sizes | dict(sizes)

        def resize(tensor: TensorSpec) -> TensorSpec:
            shape = tuple(
                axis.size(merged) if axis and (axis.name in sizes or axis.times in sizes) else size
                for axis, size in zip(tensor.axes, tensor.shape, strict=True)
            )
            return tensor if shape == tensor.shape else replace(tensor, shape=shape)

        tensors = tuple(map(resize, self.tensors))
        return replace(self, tensors=tensors, dimensions=self.dimensions and merged)

    def using(self, plan: ValuePlan) -> "CallSpec":
        return replace(self, plan=plan)

    def with_tensors(self, changes: Mapping[int, Mapping[str, Any]]) -> "CallSpec":
        """Change some fields of some tensors, by position."""
        tensors = (
            replace(t, **changes[i]) if i in changes else t for i, t in enumerate(self.tensors)
        )
        return replace(self, tensors=tuple(tensors))

    def grown_to_fit(self) -> "CallSpec":
        """Grow what is too small, such as a cache with fewer pages than its table names."""
        spec = self
        # One extent's growth may call for another's.
        for _ in range(2 * len(self.tensors)):
            extent, least = spec.shortfall() or (0, 0)
            if not isinstance(extent, Axis) or 0 in spec.sizes.values():
                break
            spec = spec.resized({extent.name: extent.solve(least, spec.sizes)})
        return spec

    def shortfall(self) -> tuple[Axis | int, int] | None:
        """An extent that is too small for the inputs' structures, and the least that would do."""
        sizes = self.sizes
        for tensor in self.tensors:
            structure = tensor.structure
            needs = [structure.needs(tensor.shape)] if structure else []
            if isinstance(structure, Segments) and structure.base is not None:
                base = self.tensors[structure.base].structure
                assert isinstance(base, Segments)
                needs.append((structure.extent, size_of(base.extent, sizes)))
            for extent, least in filter(None, needs):
                if size_of(extent, sizes) < least:
                    return extent, least
        return None


Maker = Callable[
    [Mapping[str, int], np.random.Generator], tuple[Sequence[Array], Mapping[str, Any]]
]
"""From sizes to the inputs' values, and the attributes that go with them."""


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
    example: CallSpec | None = None
    """The user's own, which runs first and as it is."""
    crossed: Sequence[CallSpec] = ()
    """Several hard things at once, such as two long axes. Each has its own value plan."""
    costly: Sequence[CallSpec] = ()
    """More of those, which only the kernel's leading dtype runs."""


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


def in_every_dtype(
    plans: Sequence[ValuePlan],
    typical: CallSpec,
    *edges: CallSpec,
    long: CallSpec | None = None,
    vast: CallSpec | None = None,
) -> Family:
    """A small family. Each spec costs a compiled mode one compilation."""
    case_set = CaseSet(plans, [typical], edges, [long] if long else [], [vast] if vast else [])
    return lambda _: case_set
