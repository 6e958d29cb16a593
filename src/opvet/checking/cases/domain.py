"""The inputs that a kernel claims to handle."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from opvet.errors import UsageError, require_known
from opvet.inputs.patterns import is_finite
from opvet.inputs.specs import CallSpec, CaseSet, ValuePlan

Limits = int | Mapping[str | int, int] | None


@dataclass(frozen=True, kw_only=True)
class Domain:
    """A size limit is a number for the first input's last axis, or a mapping whose keys are
    dimension names or axes of the first input."""

    contiguous: bool = False
    last_axis: bool = False
    finite: bool = False
    nonempty: bool = False
    ranks: Sequence[int] | int | None = None
    """How many axes the first input may have."""
    min_size: Limits = None
    max_size: Limits = None
    multiple_of: Limits = None

    def __post_init__(self) -> None:
        for name in ("min_size", "max_size", "multiple_of"):
            for limit in _limits(getattr(self, name)).values():
                if not isinstance(limit, int) or limit < 1:
                    raise UsageError(f"Domain: {name} must be a positive integer, not {limit!r}")


def _limits(given: Limits) -> Mapping[str | int, int]:
    return {} if given is None else given if isinstance(given, Mapping) else {-1: given}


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
        typical, edges, long, vast = (
            [fitted for spec in specs if (fitted := self._fit(spec))]
            for specs in (case_set.typical, case_set.edges, case_set.long, case_set.vast)
        )
        if not typical and edges:
            largest = max(edges, key=lambda spec: (spec.plan is None, sum(spec.tensors[0].shape)))
            typical = [replace(largest, plan=None)]
        plans = [plan for plan in case_set.plans if self._admits(plan)]
        return CaseSet(plans, typical, edges, long, vast, case_set.edge_plans)

    def _require_known_names(self, case_set: CaseSet) -> None:
        names = {name for spec in (*case_set.typical, *case_set.edges) for name in spec.sizes}
        for limits in (self.domain.min_size, self.domain.max_size, self.domain.multiple_of):
            for key in _limits(limits):
                if isinstance(key, str):
                    require_known("dimension", key, sorted(names))

    def _admits(self, plan: ValuePlan) -> bool:
        if self.domain.finite and not is_finite(plan.first, plan.others, plan.upstream):
            self.left_out.add("values that are not finite")
            return False
        return True

    def _fit(self, spec: CallSpec) -> CallSpec | None:
        spec = self._at_defaults(spec)
        if reason := self._objection(spec):
            self.left_out.add(reason)
            return None
        if spec.plan and not self._admits(spec.plan):
            spec = spec.using(ValuePlan("spiked", "normal"))
        return self.resized(spec)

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

    def resized(self, spec: CallSpec) -> CallSpec | None:
        """Give the nearest spec whose sizes are within the limits."""
        domain, first = self.domain, spec.tensors[0]
        lows, highs, steps = map(_limits, (domain.min_size, domain.max_size, domain.multiple_of))
        for key in dict.fromkeys([*lows, *highs, *steps]):
            name, factor, size = key, 1, spec.sizes.get(str(key))
            if isinstance(key, int):
                inside = -len(first.shape) <= key < len(first.shape)
                axis, size = (first.axes[key], first.shape[key]) if inside else (None, 1)
                name, factor = (axis.name, axis.factor) if axis else (key, 1)
            if size is None:
                continue
            step = steps.get(key, 1) * (factor if steps.get(key, 1) % factor else 1)
            wanted = -(-max(size, lows.get(key, 0)) // step) * step
            wanted = min(wanted, highs.get(key, wanted) // step * step)
            if wanted == size:
                continue
            if isinstance(name, int) or wanted < max(lows.get(key, 0), 1):
                self.left_out.add("sizes outside the limits")
                return None
            self.left_out.add("sizes outside the limits")
            spec = spec.resized({name: wanted // factor})
            first = spec.tensors[0]
        return spec
