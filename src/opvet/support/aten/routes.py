"""A PyTorch device's kernels as claims about the catalogue's operators."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence

from opvet.backends.torch import dispatcher
from opvet.checking.declare.claims import ChipClaims, DtypeClaim, Route
from opvet.ops import CATALOGUE
from opvet.support import registries
from opvet.support.aten.device import BASICS, Device, Reach
from opvet.support.aten.samples import samples
from opvet.support.chips import Chip, Chips, Kernels
from opvet.support.model import ANY, PLUG_IN

Pass = tuple[str, bool]
"""An operator of the catalogue, and whether it is its backward pass."""

_LIVE = f"{registries.PREFIX}torch"


def device_name(chip: Chip) -> str:
    assert chip.device
    return dispatcher.plug_in_name() if chip.device == PLUG_IN else chip.device


def chip_claims(chip: Chip) -> ChipClaims:
    device = Device(device_name(chip), chip.kernels)
    installed = _installed().devices.get(("torch", device.name))
    passes = follow_catalogue(device)
    # Without a fallback, the check of an operator fails on the cases that lack a kernel.
    runnable = {
        each: reaches
        for each, reaches in passes.items()
        if all(map((installed or chip.kernels).fallback, _lacks(reaches)))
    }
    judging = judges(runnable)
    claims = {
        kernel: _kernel_claim(kernel, device, judging.get(kernel, ()), installed)
        for kernel in sorted(chip.kernels.table)
    }
    routes = {
        name: _route(device, reaches, passes.get((name, True), ()), claims, installed)
        for (name, backward), reaches in passes.items()
        if not backward
    }
    alone = {each for chosen in judging.values() for each in chosen}
    made = _composite_claims({p: passes[p] for p in passes if p not in alone}, routes, device)
    silent = CATALOGUE.keys() - routes.keys()
    return ChipClaims(chip.name, [*claims.values(), *made], silent, routes=routes)


@functools.cache
def _installed() -> Chips:
    return Chips(registries.read(_LIVE))


def follow_catalogue(device: Device) -> dict[Pass, list[Reach]]:
    passes: dict[Pass, list[Reach]] = {}
    for sample in samples():
        if not (reach := device.follow(sample.run)).error:
            passes.setdefault((sample.operator, sample.backward), []).append(reach)
    return passes


def judges(passes: Mapping[Pass, Sequence[Reach]]) -> dict[str, list[Pass]]:
    """For each kernel, the passes that run it with the fewest others.

    Many operators multiply on the way, but it is the check of multiply that speaks for that kernel.
    """
    ranked: dict[str, dict[tuple[int, ...], list[Pass]]] = {}
    for each, reaches in passes.items():
        in_all_cases = {kernel for reach in reaches for kernel in reach.kernels} - BASICS
        for reach in reaches:
            computing = [kernel for kernel in reach.kernels if kernel not in BASICS]
            rank = len(computing), len(in_all_cases)
            for kernel in () if reach.lacks or reach.chosen else computing:
                # Some derivatives take other steps while they are watched, so those do not count.
                if each[1] == ("_backward" in kernel):
                    ranked.setdefault(kernel, {}).setdefault(rank, []).append(each)
    return {kernel: list(dict.fromkeys(ranks[min(ranks)])) for kernel, ranks in ranked.items()}


def _lacks(reaches: Iterable[Reach]) -> list[str]:
    return list(dict.fromkeys(kernel for reach in reaches for kernel in reach.lacks))


def _places(device: Device, reaches: Iterable[Reach]) -> list[str]:
    kernels = [kernel for reach in reaches for kernel in (*reach.kernels, *reach.chosen)]
    return device.places([each for each in kernels if each not in BASICS] or kernels)


def _kernel_claim(
    kernel: str, device: Device, passes: Sequence[Pass], installed: Kernels | None
) -> DtypeClaim:
    backward, absent = any(backward for _, backward in passes), ""
    # A check would pass on the fallback or on the composite, and prove nothing of this kernel.
    if installed and kernel not in installed.table and dispatcher.operator_named(kernel):
        absent = f"the installed PyTorch has no such kernel for {device.name}"
    operators = [name for name, _ in passes]
    places, only_if = device.places([kernel]), device.condition(kernel)
    return DtypeClaim(kernel, ANY, places, operators, not backward, backward, only_if, absent)


def _route(
    device: Device,
    forward: Sequence[Reach],
    backward: Sequence[Reach],
    claims: Mapping[str, DtypeClaim],
    installed: Kernels | None,
) -> Route:
    kernels = list(dict.fromkeys(kernel for reach in forward for kernel in reach.kernels))
    lacks, actual = _lacks((*forward, *backward)), installed or device.kernels
    return Route(
        claimed=any(not reach.lacks and _runs_here(reach, forward) for reach in forward),
        places=_places(device, forward),
        lacks=lacks,
        falling_back=[each for each in lacks if each not in actual.table and actual.fallback(each)],
        broken=[claims[kernel] for kernel in kernels if claims[kernel].absent],
    )


def _runs_here(reach: Reach, others: Sequence[Reach]) -> bool:
    """A case that needs no kernel, such as a dropout of nothing, speaks for no other."""
    return not {*reach.kernels, *reach.chosen} <= BASICS or not any(other.lacks for other in others)


def _composite_claims(
    passes: Mapping[Pass, Sequence[Reach]], routes: Mapping[str, Route], device: Device
) -> Iterator[DtypeClaim]:
    """A device that has all that an operator is made of claims that too."""
    for (name, backward), reaches in passes.items():
        route, places = routes.get(name), _places(device, reaches)
        # A gradient is checked through its forward pass, so it needs the kernels of both.
        lacks = route.lacks if route and backward else _lacks(reaches)
        if route and places and not (route.broken or lacks):
            title = f"{name}{'_backward' * backward}.composite"
            yield DtypeClaim(title, ANY, places, [name], not backward, backward)
