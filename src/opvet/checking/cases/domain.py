"""The inputs that a kernel claims to handle."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from opvet.errors import UsageError, require_known
from opvet.inputs.patterns import is_finite
from opvet.inputs.specs import CallSpec, CaseSet, ValuePlan
from opvet.inputs.structures import Segments

Limits = int | Mapping[str | int, int] | None
_EVERY = "*"
_SIZE_LIMITS = ("min_size", "max_size", "multiple_of")


@dataclass(frozen=True, kw_only=True)
class Domain:
    """A size limit is a number for the first input's last axis, or a mapping whose keys are
    dimension names, axes of the first input, or "*" for every other dimension."""

    contiguous: bool = False
    last_axis: bool = False
    finite: bool = False
    nonempty: bool = False
    ranks: Sequence[int] | int | None = None
    """How many axes the first input may have."""
    min_size: Limits = None
    max_size: Limits = None
    multiple_of: Limits = None
    power_of_two: Sequence[str | int] = ()
    """Such dimensions or axes."""
    max_value: float | None = None
    """The largest magnitude in any input of reals."""
    aligned: int | None = None
    """How many bytes the address of each tensor is a multiple of."""

    def __post_init__(self) -> None:
        for name in _SIZE_LIMITS:
            for limit in self.limits(name).values():
                if not isinstance(limit, int) or limit < 1:
                    raise UsageError(f"Domain: {name} must be a positive integer, not {limit!r}")
        if not isinstance(self.power_of_two, list | tuple):
            raise UsageError('Domain: power_of_two must list dimensions or axes, as in ["n", -1]')
        if self.max_value is not None and not 0 < self.max_value < math.inf:
            raise UsageError(
                f"Domain: max_value must be positive and finite, not {self.max_value!r}"
            )
        if self.aligned not in (None, *(2**power for power in range(7))):
            raise UsageError(
                f"Domain: aligned must be a power of two up to 64, not {self.aligned!r}"
            )

    def limits(self, name: str) -> Mapping[str | int, int]:
        given: Limits = getattr(self, name)
        return {} if given is None else given if isinstance(given, Mapping) else {-1: given}

    @property
    def keys(self) -> list[str | int]:
        """The dimensions and axes that have a limit."""
        return list(
            dict.fromkeys([*(k for n in _SIZE_LIMITS for k in self.limits(n)), *self.power_of_two])
        )

    def source(self) -> str:
        given = {each.name: getattr(self, each.name) for each in fields(self)}
        shown = (f"{k}={v!r}" for k, v in given.items() if v != getattr(Domain, k))
        return f"opvet.Domain({', '.join(shown)})".replace("'", '"')


def _spread(limits: Mapping[str | int, int], names: Iterable[str]) -> dict[str | int, int]:
    """Give the limit for every dimension to those that have none of their own."""
    usual = dict.fromkeys(names, limits[_EVERY]) if _EVERY in limits else {}
    return {**usual, **limits}  # type: ignore[dict-item]


def _distinct(specs: Sequence[CallSpec]) -> list[CallSpec]:
    """A limit turns many large sizes into the same one."""
    return list({repr((each.sizes, each.attributes, each.plan)): each for each in specs}.values())


class Restriction:
    """Fits a set of cases into a domain, and notes what had to be left out."""

    def __init__(self, domain: Domain, defaults: Mapping[str, Any]) -> None:
        self.domain = domain
        self._defaults = defaults
        """Attributes that the kernel does not take, with the value that it must assume."""
        self.left_out: set[str] = set()

    def apply(self, case_set: CaseSet) -> CaseSet:
        if self.domain == Domain() and not self._defaults:
            return case_set
        self._require_known_names(case_set)
        typical, edges, long, vast, crossed, costly = (
            [fitted for n, spec in enumerate(specs) if (fitted := self._fit(spec, n % 2 == 1))]
            for specs in (
                case_set.typical,
                case_set.edges,
                case_set.long,
                case_set.vast,
                case_set.crossed,
                case_set.costly,
            )
        )
        if not typical and edges:
            largest = max(edges, key=lambda spec: (spec.plan is None, sum(spec.tensors[0].shape)))
            typical = [replace(largest, plan=None)]
        crossed, costly = _distinct(crossed), _distinct(costly)
        plans = [plan for plan in case_set.plans if self._admits(plan)]
        return CaseSet(
            plans,
            typical,
            edges,
            long,
            vast,
            case_set.edge_plans,
            case_set.example,
            crossed,
            costly,
        )

    def _require_known_names(self, case_set: CaseSet) -> None:
        names = {name for spec in (*case_set.typical, *case_set.edges) for name in spec.sizes}
        for key in self.domain.keys:
            if isinstance(key, str) and key != _EVERY:
                require_known("dimension", key, sorted(names))

    def _admits(self, plan: ValuePlan) -> bool:
        if self.domain.finite and not is_finite(
            plan.first, plan.others, plan.upstream, plan.meeting
        ):
            self.left_out.add("values that are not finite")
            return False
        return True

    def _fit(self, spec: CallSpec, ragged: bool) -> CallSpec | None:
        spec = self._at_defaults(spec)
        if reason := self._objection(spec):
            self.left_out.add(reason)
            return None
        if spec.plan and not self._admits(spec.plan):
            spec = spec.using(ValuePlan("spiked", "normal"))
        if most := self.domain.max_value:
            self.left_out.add(f"values beyond {most:g}")
            spec = spec.with_tensors({i: {"most": most} for i in range(len(spec.tensors))})
        if self.domain.nonempty:
            segments = {
                i: t.structure
                for i, t in enumerate(spec.tensors)
                if isinstance(t.structure, Segments)
            }
            spec = spec.with_tensors(
                {i: {"structure": replace(s, empties=False)} for i, s in segments.items()}
            )
        return self.resized(spec, ragged)

    def _at_defaults(self, spec: CallSpec) -> CallSpec:
        """Set the attributes that the kernel lacks, where the shapes do not depend on them."""
        free = {k: v for k, v in self._defaults.items() if k in ("eps", "keepdims", "correction")}
        return replace(spec, attributes={**spec.attributes, **free})

    def _objection(self, spec: CallSpec) -> str | None:
        domain, first = self.domain, spec.tensors[0]
        for name, default in self._defaults.items():
            if spec.attributes.get(name, default) != default:
                return f"other values of {name}, which the kernel does not take"
        axis = spec.attributes.get("axis", spec.attributes.get("dim", -1))
        if domain.last_axis and axis != -1:
            return "axes other than the last"
        if domain.nonempty and any(0 in tensor.shape for tensor in spec.tensors):
            return "empty tensors"
        ranks = [domain.ranks] if isinstance(domain.ranks, int) else domain.ranks
        if ranks is not None and len(first.shape) not in ranks:
            return "other ranks"
        return None

    def resized(self, spec: CallSpec, ragged: bool = False) -> CallSpec | None:
        """Give the nearest spec whose sizes are within the limits.

        A limit is mostly round, and so hides tails. If `ragged`, a larger size stops just short.
        """
        domain, first = self.domain, spec.tensors[0]
        nonzero = [name for name, size in spec.sizes.items() if size]
        lows, highs, steps = map(domain.limits, _SIZE_LIMITS)
        keys = [key for key in domain.keys if key != _EVERY]
        if _EVERY in domain.keys:
            # Those of the first input's axes come last, and so have the last word.
            keys = [*spec.sizes, *keys]
            lows, highs, steps = (_spread(each, spec.sizes) for each in (lows, highs, steps))
        for key in keys:
            name, factor, size = key, 1, spec.sizes.get(str(key))
            if isinstance(key, int):
                inside = -len(first.shape) <= key < len(first.shape)
                axis, size = (first.axes[key], first.shape[key]) if inside else (None, 1)
                name, factor = (
                    (axis.name, axis.unit(spec.sizes)) if axis and not axis.offset else (key, 1)
                )
            if size is None:
                continue
            step = steps.get(key, 1) * (factor if steps.get(key, 1) % factor else 1)
            wanted = -(-max(size, lows.get(key, 0)) // step) * step
            if wanted > (most := highs.get(key, wanted) // step * step):
                wanted = most - step * (ragged and most - step >= lows.get(key, 1))
            if key in domain.power_of_two and wanted:
                wanted = 1 << (wanted - 1).bit_length()
                wanted //= 1 + (wanted > highs.get(key, wanted))
            if wanted == size:
                continue
            if isinstance(name, int) or wanted < max(lows.get(key, 0), 1):
                self.left_out.add("sizes outside the limits")
                return None
            self.left_out.add("sizes outside the limits")
            spec = spec.resized({name: wanted // factor})
            first = spec.tensors[0]
        return None if spec.shortfall() or 0 in (spec.sizes[n] for n in nonzero) else spec
