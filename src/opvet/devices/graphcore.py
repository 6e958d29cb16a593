"""Graphcore IPUs. There is no mask: a process attaches to any that are free."""

import re

from opvet.devices.cards import Card, Mask
from opvet.devices.probe import Probe


def mask(probe: Probe) -> Mask:
    return Mask(None)


def cards(probe: Probe) -> list[Card]:
    return probe.read(_parse, "gc-info --list-devices", "gc-monitor")


def _parse(output: str) -> list[Card]:
    # "Multi IPU" entries are groups of the others.
    ids = re.findall(r"^-\+- Id:\s*\[(\d+)\],\s*target:\s*\[(?!Multi)", output, re.M)
    ids = ids or re.findall(r"\|\s*(\d+)\s*\|\s*\d+\s*\|\s*[A-Z]+\s*\|\s*$", output, re.M)
    return [Card(number, "ipu", "graphcore", "IPU") for number in ids]
