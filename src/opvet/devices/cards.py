"""A card, the mask that selects it, and a machine's set of both."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from msgspec import Struct

Changes = dict[str, str | None]
"""Changes to an environment. None removes the variable."""

MIB = 1 << 20

KINDS = {
    "cuda": ("nvidia",),
    "hip": ("amd", "hygon"),
    "kunlun": ("kunlun",),
    "ascend": ("ascend",),
    "intel": ("intel",),
    "ipu": ("graphcore",),
    "cpu": ("cpu",),
}
"""Each built-in kind of device, with the vendors that make it."""


class Card(Struct, frozen=True, cache_hash=True):
    """One device that a process can be given: a card, or a partition of one."""

    id: str
    """The token for its visibility mask."""
    kind: str
    vendor: str | None = None
    name: str = ""
    memory: int | None = None
    """In bytes."""
    arch: str | None = None
    position: int | None = None
    """Its number on the machine, for vendors whose cards work together only in aligned blocks."""
    partition: bool = False
    """A MIG slice. A process can use only one."""
    host: str = ""
    """The cluster's worker that has it. Empty for this machine."""

    def __str__(self) -> str:
        return f"{self.kind}:{self.id}" + f"@{self.host}" * bool(self.host)


CPU = Card("cpu", "cpu", "cpu", "CPU")


@dataclass(frozen=True)
class Mask:
    """How to show a process some cards of one kind, and no others."""

    variable: str | None
    nothing: str = ""
    """The value that hides every card."""
    also: Changes = field(default_factory=dict)
    ascending: bool = False
    upper: str | None = None
    """A second variable, which picks by position among the cards that the first leaves."""

    def show(self, cards: Sequence[Card]) -> Changes:
        if not self.variable:
            return {}
        ids = [card.id for card in cards]
        if self.ascending:
            ids.sort(key=lambda token: (len(token), token))
        changes = {**self.also, self.variable: ",".join(ids) or self.nothing}
        if self.upper:
            changes[self.upper] = ",".join(map(str, range(len(ids)))) or "-1"
        return changes


@dataclass
class Machine:
    """The usable cards. Tests that name no vendor run on the kind of the first."""

    cards: list[Card] = field(default_factory=list)
    masks: dict[str, Mask] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    problems: dict[str, str] = field(default_factory=dict)
    """For each vendor whose cards could not be listed, why not."""

    def environment(self, cards: Sequence[Card]) -> Changes:
        """Return the changes that show a process these cards, all of one kind, and no others."""
        changes: Changes = {}
        for mask in self.masks.values():
            changes |= mask.show([])
        if cards and cards[0].kind in self.masks:
            changes |= self.masks[cards[0].kind].show(cards)
        changes["OPVET_CARDS"] = ",".join(card.id for card in cards if card.kind != "cpu")
        return changes


@dataclass(frozen=True)
class Host:
    """A machine that takes work: this one, whose name is empty, or a cluster's worker."""

    name: str
    machine: Machine
    cores: int

    @property
    def accelerators(self) -> list[Card]:
        return [card for card in self.machine.cards if card.kind != "cpu"]


def tokens(mask: str) -> list[str]:
    """Split the value of a mask variable."""
    return [token.strip() for token in mask.split(",") if token.strip()]


def first_set(environ: Mapping[str, str], *variables: str) -> str | None:
    """Name the first of the variables that has a value."""
    return next((variable for variable in variables if environ.get(variable)), None)


def parse_size(text: str) -> int:
    """Read "8GiB" or "512 MB" as bytes. Vendors mean powers of two by both spellings."""
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([KMGT])(?:i?B)?\s*", text, re.IGNORECASE)
    if not match:
        raise ValueError(f'"{text}" is not a size such as "8GiB" or "512MiB"')
    return int(float(match[1]) * 1024 ** ("KMGT".index(match[2].upper()) + 1))
