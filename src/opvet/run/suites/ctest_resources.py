"""RESOURCE_GROUPS: what they ask of the machine, and the variables that answer them."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec.structs import replace

from opvet import files
from opvet.devices.cards import Card, Changes, Machine
from opvet.errors import UsageError
from opvet.processes.needs import COUNTED, KIND_OF_ARCH, Need, ResourceRequest
from opvet.run.model import Attempt

Groups = list[list[tuple[str, int]]]
"""Each group's requirements: a type of resource, and its slots."""

_ARCH = re.compile(r"gfx\d[0-9a-f]{2,3}|sm_?\d\d+[a-z]?")
_CARD = re.compile(
    r"gpu|cuda|rocm|(?<![a-z])(?:[xni]pu|[dh]cu|mlu|hip|accel)|(?:[xni]pu|[dh]cu|mlu)s?(?![a-z])"
    # Other things are cards and devices too, such as network_cards and usb_devices.
    r"|(?:^_*|(?:amd|nvidia|nv|intel|ascend|hygon|graphics|video|compute|sycl)_?)(?:card|device)"
)


class _Resource(msgspec.Struct):
    id: Annotated[str, msgspec.Meta(min_length=1)]
    slots: Annotated[int, msgspec.Meta(ge=0)] = 1


class _Version(msgspec.Struct):
    major: Literal[1]
    minor: Literal[0]


class _Spec(msgspec.Struct):
    version: _Version
    local: Annotated[list[dict[str, list[_Resource]]], msgspec.Meta(max_length=1)]


def groups_of(properties: dict[str, Any]) -> Groups:
    return [
        [(each[".type"], each["slots"]) for each in group["requirements"]]
        for group in properties.get("RESOURCE_GROUPS", ())
    ]


class Resources:
    """What can be handed out: a spec file's resources or, with none, the machine's cards."""

    def __init__(self, spec: Path | None, machine: Machine) -> None:
        self._spec = spec
        self._cards = [card for card in machine.cards if card.kind == machine.cards[0].kind]
        self._offers: dict[str, dict[Card, int]] = {}
        self._unused: dict[str, str] = {}
        for kind, resources in (_read(spec) if spec else {}).items():
            slots = {resource.id: resource.slots for resource in resources}
            if len(slots) < len(resources):
                raise UsageError(f'{spec}: two of "{kind}" have the same id')
            units = self._units(kind, list(slots))
            self._offers[kind] = {unit: slots[name] for name, unit in units.items()}
            if absent := [name for name in slots if name not in units]:
                self._unused[kind] = f"ignored {kind} {', '.join(absent)} of {spec}: no such card"

    def need(self, groups: Groups, need: Need) -> Need:
        wanted = [requirement for group in groups for requirement in group]
        if self._spec and wanted:
            resources = tuple(
                ResourceRequest(
                    kind, slots, tuple(self._offers.get(kind, {}).items()), _is_arch(kind)
                )
                for kind, slots in wanted
            )
            names_cards = any(_is_card(kind) for kind, _ in wanted)
            return replace(need, resources=resources, cards=0 if names_cards else need.cards)
        if not (wanted := [(kind, slots) for kind, slots in wanted if _is_card(kind)]):
            return need
        arch = tuple(dict.fromkeys(kind for kind, _ in wanted if _is_arch(kind)))
        if any(card.arch for card in self._cards):
            need = replace(need, arch=arch)
        else:  # Only cards of another kind are plainly not meant.
            need = replace(need, vendor=tuple(sorted({KIND_OF_ARCH[name[:2]] for name in arch})))
        slots = max(1, *(slots for _, slots in wanted))
        return replace(need, cards=len(wanted), slots=slots, real_cards=True)

    def notes(self, groups: Groups) -> list[str]:
        kinds = dict.fromkeys(kind for group in groups for kind, _ in group)
        if self._spec:
            return [self._unused[kind] for kind in kinds if kind in self._unused]
        cause = "it is not a card, and there is no --resource-spec-file"
        return [f'ignored the resource "{kind}": {cause}' for kind in kinds if not _is_card(kind)]

    def _units(self, kind: str, ids: Sequence[str]) -> dict[str, Card]:
        """Find the card for each id. Any other resource is a unit of its own, only counted."""
        cards = [] if self._cards[0].kind == "cpu" else self._cards
        if not (cards and _is_card(kind)):
            return {name: Card(name, COUNTED, name=kind) for name in ids}
        # Ids may be a mask's tokens, or the numbers that a program sees under that mask.
        readings = (
            {card.id.lower(): card for card in cards},
            {str(position): card for position, card in enumerate(cards)},
        )
        by_token, by_position = ({n: each[n] for n in ids if n in each} for each in readings)
        return by_position if not by_token or len(by_token) < len(by_position) else by_token


def variables(groups: Groups, attempt: Attempt, ids: str) -> Changes:
    """Tell a test what it got. `ids` is the setting resource-ids."""
    # In the order of the groups, each type's own units where it has any, and else the cards.
    served: dict[str, list[Card]] = defaultdict(list)
    for kind, unit in attempt.served:
        served[kind].append(unit)
    units, cards = {kind: iter(each) for kind, each in served.items()}, iter(attempt.cards)
    changes: Changes = {}
    count = 0
    for group in groups:
        given = defaultdict(list)
        for kind, slots in group:
            if kind in units or _is_card(kind):
                if (got := next(units.get(kind, cards), None)) is None or got.kind == "cpu":
                    return {}  # A rule gave it fewer cards.
                # ROCm's libraries, which name the architecture, pass the id to hipSetDevice.
                by_position = ids == "position" or (ids == "auto" and _is_arch(kind))
                name = attempt.cards.index(got) if by_position and got in attempt.cards else got.id
                given[kind].append(f"id:{name},slots:{slots}")
        if given:
            changes[f"CTEST_RESOURCE_GROUP_{count}"] = ",".join(sorted(given))
            for kind, resources in given.items():
                changes[f"CTEST_RESOURCE_GROUP_{count}_{kind.upper()}"] = ";".join(resources)
            count += 1
            changes["CTEST_RESOURCE_GROUP_COUNT"] = str(count)
    return changes


def _read(path: Path) -> dict[str, list[_Resource]]:
    try:
        return next(iter(msgspec.json.decode(files.read_text(path), type=_Spec).local), {})
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError(f"{path}: not a resource spec file of CTest: {error}") from error


def _is_arch(kind: str) -> bool:
    return _ARCH.fullmatch(kind) is not None


def _is_card(kind: str) -> bool:
    return _is_arch(kind) or (_CARD.search(kind) is not None and "mem" not in kind)
