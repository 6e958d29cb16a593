"""Intel GPUs. Unless the hierarchy is COMPOSITE, each stack of a card is a device of its own."""

import re

import msgspec

from opvet.devices import kunlun
from opvet.devices.cards import Card, Mask, tokens
from opvet.devices.probe import Probe, ProbeError

VARIABLE, SELECTOR = "ZE_AFFINITY_MASK", "ONEAPI_DEVICE_SELECTOR"


class _Board(msgspec.Struct):
    device_id: int
    device_name: str
    device_function_type: str = "physical"


class _Listing(msgspec.Struct):
    device_list: list[_Board]


class _Details(msgspec.Struct):
    number_of_tiles: int = 1
    memory_physical_size_byte: int = 0


def mask(probe: Probe) -> Mask:
    # The selector numbers what the mask leaves, so the inherited numbers would be wrong.
    # An empty mask shows every card; one that names no real card hides them.
    return Mask(VARIABLE, "9999", {SELECTOR: "level_zero:*"} if _selected(probe) else {})


def cards(probe: Probe) -> list[Card]:
    if not probe.has("xpu-smi") or kunlun.owns_xpu_smi(probe):
        return []
    boards = probe.read(_parse, "xpu-smi discovery -j", "xpu-smi discovery")
    physical = [board for board in boards if board.device_function_type != "virtual"]
    composite = probe.environ.get("ZE_FLAT_DEVICE_HIERARCHY") == "COMPOSITE"
    found: list[Card] = []
    for board in physical or boards:
        command = f"xpu-smi discovery -d {board.device_id} -j"
        details = next(iter(probe.details(_parse_details, command)), _Details())
        stacks = 1 if composite else max(1, details.number_of_tiles)
        memory = details.memory_physical_size_byte // stacks or None
        for _ in range(stacks):
            found.append(Card(str(len(found)), "intel", "intel", board.device_name, memory))
    if probe.environ.get(VARIABLE):
        known = {card.id: card for card in found}

        def find(token: str) -> Card | None:
            card = known.get(token.partition(".")[0])
            # "0.1" is the second stack of card 0.
            return Card(token, "intel", "intel", card.name) if card and "." in token else card

        found = probe.narrow(found, VARIABLE, find)
    if found and (selected := _selected(probe)):
        found = [card for position, card in enumerate(found) if str(position) in selected]
        if not found:
            raise ProbeError(f"{SELECTOR}={probe.environ[SELECTOR]} names none of the cards here")
    return found


def _selected(probe: Probe) -> list[str]:
    match = re.fullmatch(r"(?:level_zero|\*):([\d,]+)", probe.environ.get(SELECTOR, ""))
    return tokens(match[1]) if match else []


def _parse_details(output: str) -> list[_Details]:
    # Some versions of the tool quote their numbers.
    return [msgspec.json.decode(output, type=_Details, strict=False)]


def _parse(output: str) -> list[_Board]:
    if output.lstrip().startswith("{"):
        return msgspec.json.decode(output, type=_Listing, strict=False).device_list
    return [
        _Board(int(number), name)
        for number, name in re.findall(r"^\| (\d+)\s+\| Device Name: (.*?)\s*\|", output, re.M)
    ]
