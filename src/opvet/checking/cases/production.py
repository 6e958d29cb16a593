"""The shapes that a user gives with `shapes=`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from opvet.checking.cases.crossing import ALL_HARD_ROWS, ORDERED_ROWS
from opvet.errors import UsageError, require_known
from opvet.inputs.plans import MIXED
from opvet.inputs.specs import CallSpec, CaseSet, ValuePlan

_MOST_CHOICES = 8


def with_shapes(cases: CaseSet, shapes: Sequence[Any], first_input: str) -> CaseSet:
    """Each shape gets the values that suit long rows, the hard patterns, and each attribute."""
    long, costly = list(cases.long), list(cases.costly)
    for given in shapes:
        spec, *others = _at(cases, given, first_input)
        usual = cases.plans[0]
        mixes = any(plan.first == "normal" for plan in cases.plans)
        sums = (
            ValuePlan(MIXED, "normal", "positive") if mixes else replace(usual, upstream="positive")
        )
        long += [spec.using(usual), spec.using(sums)]
        hard = [plan for plan in cases.plans if ", " in plan.first and not plan.targets]
        if any(plan.first == ORDERED_ROWS for plan in hard):
            hard = [ValuePlan(ALL_HARD_ROWS, "normal")]
        hard += [
            plan
            for plan in cases.plans
            if "partly masked" in plan.first or plan.meeting == "masked"
        ]
        extra = [*map(spec.using, hard), *(each.using(usual) for each in others[:_MOST_CHOICES])]
        costly += (replace(each, large=True) for each in extra)
    return replace(cases, long=long, costly=costly)


def _at(cases: CaseSet, given: Any, first_input: str) -> list[CallSpec]:
    """A spec of that shape for each choice of the attributes, the usual one first."""
    if isinstance(given, Mapping):
        for name in given:
            require_known("dimension", name, list(cases.typical[0].sizes))
    found: dict[str, CallSpec] = {}
    for spec in _resized((*cases.typical, *cases.edges), given):
        found.setdefault(repr(spec.attributes), replace(spec, requested=True))
    if not found:
        raise UsageError(f"shapes: {first_input} cannot have the shape {given}")
    return list(found.values())


def _resized(specs: Sequence[CallSpec], given: Any) -> Iterator[CallSpec]:
    for number, spec in enumerate(specs):
        first, sizes = spec.tensors[0], spec.sizes
        if number and 0 in sizes.values():
            continue
        if isinstance(given, Mapping):
            if sizes.keys() == specs[0].sizes.keys():
                yield spec.resized({**specs[0].sizes, **given}).grown_to_fit()
        elif len(first.shape) == len(given):
            # An edge's other sizes may be long, and would multiply the cost.
            sizes |= {
                k: v for k, v in specs[0].sizes.items() if sizes.keys() == specs[0].sizes.keys()
            }
            for axis, size in zip(first.axes, given, strict=True):
                if axis:
                    sizes |= {axis.times: 1} if axis.times and size % axis.unit(sizes) else {}
                    sizes[axis.name] = axis.solve(size, sizes)
            if (spec := spec.resized(sizes).grown_to_fit()).tensors[0].shape == tuple(given):
                yield spec
