"""Assigning a task's resource requests to cards or counted units, which several may share."""

from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace

from opvet.devices.cards import Card
from opvet.processes.needs import COUNTED, Need, Unmet, suitable

WHOLE = 1 << 40
"""A card's capacity. Shares are integers so that they add up exactly."""

Choices = list[dict[Card, int]]
"""For each request, the units that could serve it, with the share that it would take of each."""


def choices_for(need: Need, present: Sequence[Card], avoid: Collection[Card]) -> Choices | Unmet:
    choices: Choices = []
    for request in need.resources:
        if request.is_arch and not request.offers:
            reason = f"needs {request.name}, which the resource spec file lacks"
            return Unmet("other hardware", reason)
        cards = [unit for unit, _ in request.offers if unit in present]
        fit = suitable(replace(need, cards=1), cards) if cards else []
        if isinstance(fit, Unmet):
            return fit
        whole = cards if need.exclusive else []
        choices.append(
            {
                unit: WHOLE if unit in whole else WHOLE * request.slots // capacity
                for unit, capacity in request.offers
                if capacity >= max(request.slots, 1) and (unit.kind == COUNTED or unit in fit)
            }
        )
    empty = {unit: WHOLE for each in choices for unit in each}
    others = [
        {unit: share for unit, share in each.items() if unit not in avoid} for each in choices
    ]
    for candidate in (others, choices):
        if serve(candidate, empty) is not None:
            return candidate
    wanted = ", ".join(f"{request.name}:{request.slots}" for request in need.resources)
    return Unmet("too small", f"needs {wanted}, which the resource spec file cannot give")


def serve(choices: Choices, free: Mapping[Card, int]) -> list[Card] | None:
    """Choose a unit for each request, the emptiest where that leaves room for the rest."""
    left = {unit: free[unit] for each in choices for unit in each}
    order = sorted(
        range(len(choices)), key=lambda request: -max(choices[request].values(), default=WHOLE)
    )
    chosen: dict[int, Card] = {}
    # Units that every request treats alike differ only in their room, which keeps the search short.
    kinds = {unit: tuple(each.get(unit, -1) for each in choices) for unit in left}
    dead_ends = set()

    def place(position: int) -> bool:
        if position == len(order):
            return True
        state = position, tuple(sorted((kinds[unit], room) for unit, room in left.items()))
        if state in dead_ends:
            return False
        shares = choices[request := order[position]]
        # A card of its own for each, where there are enough.
        for unit in sorted(shares, key=lambda unit: (free[unit] - left[unit], -left[unit])):
            if left[unit] >= shares[unit]:
                left[unit] -= shares[unit]
                chosen[request] = unit
                if place(position + 1):
                    return True
                left[unit] += shares[unit]
        dead_ends.add(state)
        return False

    return [chosen[request] for request in range(len(choices))] if place(0) else None
