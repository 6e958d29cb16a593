"""Huawei Ascend chips. A board may hold several, and a mask must list them in ascending order."""

import re
from typing import NamedTuple

from opvet.devices.cards import MIB, Card, Mask
from opvet.devices.probe import Probe, ProbeError

VARIABLE = "ASCEND_RT_VISIBLE_DEVICES"


class _Chip(NamedTuple):
    place: tuple[str, str]
    """The ids of its board and of the chip on the board."""
    name: str
    health: str = "OK"
    memory: int | None = None


def mask(probe: Probe) -> Mask:
    return Mask(VARIABLE, ascending=True)


def cards(probe: Probe) -> list[Card]:
    chips = probe.read(
        lambda text: _mapping(text) or _table(text), "npu-smi info -m", "npu-smi info"
    )
    details = {chip.place: chip for chip in probe.details(_table, "npu-smi info")} if chips else {}
    found, health = [], {}
    # The runtime counts from 0 the chips that it can see, whatever their ids outside a container.
    for number, listed in enumerate(chips):
        chip = details.get(listed.place, listed)
        arch = chip.name.removeprefix("Ascend").strip()
        found.append(Card(str(number), "ascend", "ascend", f"Ascend {arch}", chip.memory, arch))
        health[str(number)] = chip.health
    visible, usable = probe.narrow(found, VARIABLE), []
    for card in visible:
        fit = health[card.id] in ("OK", "Warning")
        if fit:
            usable.append(card)
        if health[card.id] != "OK":
            verdict = "" if fit else ", and is not used"
            probe.notes.append(f'{card} reports the health "{health[card.id]}"{verdict}')
    if visible and not usable:
        raise ProbeError("`npu-smi info` reports no healthy chip")
    return usable


def _mapping(output: str) -> list[_Chip]:
    """List the chips by logic id. A board's controller has none."""
    rows = re.findall(r"^\s*(\d+) +(\d+) +(\d+) +(?:\d+ +)?(\S.*?)\s*$", output.expandtabs(), re.M)
    rows.sort(key=lambda row: int(row[2]))
    return [_Chip((board, chip), name) for board, chip, _, name in rows]


def _table(output: str) -> list[_Chip]:
    two_rows = (
        r"^\| (\d+)\s+(\S+)\s*\| (\w+)\s*\|.*\n\| (\d+)[\s\d]*\| \w+:\S+\s*\|.*/\s*(\d+)\s*\|"
    )
    return [
        _Chip((board, chip), name, health, int(memory) * MIB or None)
        for board, name, health, chip, memory in re.findall(two_rows, output, re.M)
    ]
