"""The inputs that a kernel claims to handle."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from opvet.errors import UsageError, require_known
from opvet.inputs.patterns import is_finite
from opvet.inputs.specs import Form, Recipe, Samples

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
    """Fits samples into a domain, and notes what had to be left out."""

    def __init__(self, domain: Domain, defaults: Mapping[str, Any]) -> None:
        self.domain = domain
        self._defaults = defaults
        """Attributes that the kernel does not take, with the value that it must assume."""
        self.left_out: set[str] = set()

    def apply(self, samples: Samples) -> Samples:
        if self.domain == Domain() and not self._defaults:
            return samples
        self._require_known_names(samples)
        typical, edges, long, vast = (
            [fitted for form in forms if (fitted := self._fit(form))]
            for forms in (samples.typical, samples.edges, samples.long, samples.vast)
        )
        if not typical and edges:
            largest = max(edges, key=lambda form: (form.recipe is None, sum(form.slots[0].shape)))
            typical = [replace(largest, recipe=None)]
        recipes = [recipe for recipe in samples.recipes if self._admits(recipe)]
        return Samples(recipes, typical, edges, long, vast, samples.edge_recipes)

    def _require_known_names(self, samples: Samples) -> None:
        names = {name for form in (*samples.typical, *samples.edges) for name in form.sizes}
        for limits in (self.domain.min_size, self.domain.max_size, self.domain.multiple_of):
            for key in _limits(limits):
                if isinstance(key, str):
                    require_known("dimension", key, sorted(names))

    def _admits(self, recipe: Recipe) -> bool:
        if self.domain.finite and not is_finite(recipe.first, recipe.others, recipe.upstream):
            self.left_out.add("values that are not finite")
            return False
        return True

    def _fit(self, form: Form) -> Form | None:
        form = self._at_defaults(form)
        if reason := self._objection(form):
            self.left_out.add(reason)
            return None
        if form.recipe and not self._admits(form.recipe):
            form = form.using(Recipe("spiked", "normal"))
        return self.resized(form)

    def _at_defaults(self, form: Form) -> Form:
        """Set the attributes that the kernel lacks, where the shapes do not depend on them."""
        free = {k: v for k, v in self._defaults.items() if k in ("eps", "keepdims", "correction")}
        return replace(form, attributes={**form.attributes, **free})

    def _objection(self, form: Form) -> str | None:
        domain, first = self.domain, form.slots[0]
        for name, default in self._defaults.items():
            if form.attributes.get(name, default) != default:
                return f"other values of {name}, which the kernel does not take"
        axis = form.attributes.get("axis", form.attributes.get("dim", -1))
        if domain.last_axis and axis != -1:
            return "axes other than the last"
        if domain.nonempty and any(0 in slot.shape for slot in form.slots):
            return "empty tensors"
        ranks = [domain.ranks] if isinstance(domain.ranks, int) else domain.ranks
        if ranks is not None and len(first.shape) not in ranks:
            return "other ranks"
        return None

    def resized(self, form: Form) -> Form | None:
        """Give the nearest form whose sizes are within the limits."""
        domain, first = self.domain, form.slots[0]
        lows, highs, steps = map(_limits, (domain.min_size, domain.max_size, domain.multiple_of))
        for key in dict.fromkeys([*lows, *highs, *steps]):
            name, factor, size = key, 1, form.sizes.get(str(key))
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
            form = form.resized({name: wanted // factor})
            first = form.slots[0]
        return form
