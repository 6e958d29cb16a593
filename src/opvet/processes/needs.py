"""What a piece of work needs of the machine, and which cards can give it."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from opvet.devices.cards import KINDS, Card

KIND_OF_ARCH = {"gf": "hip", "sm": "cuda"}
"""The kind of card, by the first two letters of an architecture's name."""
COUNTED = "resource"
"""The `Card.kind` of a resource that is only counted. Its `name` is CTest's resource type."""


class ResourceRequest(NamedTuple):
    """Slots of one resource, as CTest's RESOURCE_GROUPS ask for them."""

    name: str
    slots: int
    offers: tuple[tuple[Card, int], ...]
    """The cards or counted units that can serve it, each with all the slots that it has."""
    is_arch: bool = False

    @property
    def takes_a_card(self) -> bool:
        return any(unit.kind != COUNTED for unit, _ in self.offers)


class Need(Struct, frozen=True, cache_hash=True):
    cards: int | Literal["all"] = 1
    exclusive: bool = False
    """Shares its cards with nothing. With all cards or none, nothing else runs at all."""
    memory: int = 0
    """Bytes on each card."""
    slots: int = 1
    """On each card."""
    vendor: tuple[str, ...] = ()
    """Kinds or vendors, any of which will do."""
    arch: tuple[str, ...] = ()
    real_cards: bool = False
    """The CPU, which otherwise counts as one card, will not do."""
    cpus: int = 1
    alone: bool = False
    locks: frozenset[str] = frozenset()
    resources: tuple[ResourceRequest, ...] = ()
    """In addition to `cards`."""

    @property
    def width(self) -> int | Literal["all"]:
        """The most cards that it takes."""
        return self.cards or sum(request.takes_a_card for request in self.resources)


class Unmet(NamedTuple):
    """Why the machine can never run something."""

    cause: Literal["other hardware", "too small", "unknown"]
    reason: str


def suitable(need: Need, cards: Sequence[Card]) -> list[Card] | Unmet:
    """Return the cards, all of one kind, from which the need can be met."""
    if need.vendor or need.arch:
        made = [card for card in cards if _made_for(need, card)]
        fitting = [card for card in made if not need.arch or _plain(card.arch) in _arches(need)]
        wanted = " ".join(filter(None, (" or ".join(need.vendor), " or ".join(need.arch))))
        if not fitting and (unknown := [card for card in made if not card.arch]):
            cure = 'set "arch" in [devices]'
            return Unmet("unknown", f"needs {wanted}; cannot tell what {unknown[0]} is: {cure}")
        if not fitting:
            here = {" ".join(filter(None, (card.vendor or card.kind, card.arch))) for card in cards}
            return Unmet("other hardware", f"needs {wanted}; here is {', '.join(sorted(here))}")
        cards = fitting
    if need.cards == 0:
        return []
    cards = [card for card in cards if card.kind == cards[0].kind]
    on_cpu = cards[0].kind == "cpu"
    enough = [card for card in cards if (card.memory or need.memory) >= need.memory]
    if need.cards != 1:
        whole = [card for card in enough if not card.partition]
        enough = whole or enough[:1]
    if on_cpu and need.real_cards:
        enough = []
    count = 1 if need.cards == "all" else need.cards
    if len(enough) >= count and blocks(count, enough) != []:
        return enough
    wanted = f"{count} card{'s' * (count > 1)}"
    if need.memory:
        wanted += f" with {need.memory / 2**30:g} GiB"
    if len(enough) >= count:
        return Unmet("too small", f"needs {wanted} in one aligned block, and there is none")
    return Unmet("too small", f"needs {wanted}; {'none' if on_cpu else len(enough)} can be had")


def blocks(count: int, cards: Sequence[Card]) -> list[list[Card]] | None:
    """Group cards into the aligned blocks that hold `count`, or None if any cards go together."""
    if count == 1 or any(card.position is None for card in cards):
        return None
    size = 1 << (count - 1).bit_length()
    groups: dict[int, list[Card]] = {}
    for card in cards:
        groups.setdefault((card.position or 0) // size, []).append(card)
    return [group for group in groups.values() if len(group) >= count]


def _made_for(need: Need, card: Card) -> bool:
    makers = (card.vendor,) if card.vendor else KINDS.get(card.kind, ())
    if need.vendor and not {card.kind, *makers}.intersection(need.vendor):
        return False
    if not need.arch or card.arch:
        return True
    # Even a card of unknown architecture is plainly not another kind's.
    kinds = {KIND_OF_ARCH.get(arch[:2]) for arch in _arches(need)}
    if card.kind in KIND_OF_ARCH.values():
        return card.kind in kinds
    return None in kinds and card.kind != "cpu"


def _arches(need: Need) -> set[str]:
    return set(map(_plain, need.arch))


def _plain(arch: str | None) -> str:
    """Drop what a compiler's target adds to a chip's name, as in gfx90a:xnack- and sm_90a."""
    return re.sub(r"^sm_?(\d+)[a-z]?$", r"sm_\1", (arch or "").lower().partition(":")[0])
