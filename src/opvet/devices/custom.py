"""A vendor that the user describes in the configuration file."""

import re
import shlex
from typing import Annotated

from msgspec import Meta

from opvet.config import Table
from opvet.devices.cards import MIB, Card, Mask
from opvet.devices.probe import Probe, ProbeError


class VendorSettings(Table):
    list: Annotated[str, Meta(pattern=r"\S")]
    """A shell command that lists the cards."""
    mask: Annotated[str, Meta(pattern=r"^[A-Za-z_]\w*$")]
    pattern: str = r"^\s*(?P<id>[^\s,\d]*\d[^\s,]*)[\s,]*(?P<name>.*)"
    """Finds a card in a line: the group `id`, and optionally `name`, `arch`, `memory` in MiB.

    By default an id holds a digit, lest a heading or "No devices found" pass for a card.
    """

    def __post_init__(self) -> None:
        try:
            groups = re.compile(self.pattern).groupindex
        except re.error as error:
            raise ValueError(f"pattern is not a regular expression: {error}") from error
        if "id" not in groups:
            raise ValueError("pattern has no group (?P<id>...)")


class CustomVendor:
    def __init__(self, kind: str, settings: VendorSettings) -> None:
        self._kind, self._settings = kind, settings

    def mask(self, probe: Probe) -> Mask:
        return Mask(self._settings.mask)

    def cards(self, probe: Probe) -> list[Card]:
        found = probe.read(self._parse, shlex.join(["/bin/sh", "-c", self._settings.list]))
        if len({card.id for card in found}) < len(found):
            raise ProbeError(f"`{self._settings.list}` repeats an id; give the vendor a pattern")
        return probe.narrow(found, self._settings.mask)

    def _parse(self, output: str) -> list[Card]:
        found = []
        for line in output.splitlines():
            if (match := re.search(self._settings.pattern, line)) and match["id"]:
                fields = match.groupdict()
                name = (fields.get("name") or self._kind).strip()
                memory = int(fields.get("memory") or 0) * MIB or None
                found.append(
                    Card(fields["id"], self._kind, self._kind, name, memory, fields.get("arch"))
                )
        return found
