"""NVIDIA cards and MIG slices, by UUID, since CUDA and nvidia-smi may number them differently."""

import csv
import re

from msgspec.structs import replace

from opvet.devices.cards import MIB, Card, Mask
from opvet.devices.probe import Probe, ProbeError

VARIABLE = "CUDA_VISIBLE_DEVICES"
_QUERY = "nvidia-smi --query-gpu=index,uuid,name,memory.total{} --format=csv"


def mask(probe: Probe) -> Mask:
    # An inherited mask's numbers were chosen under the inherited order.
    keep_order = VARIABLE in probe.environ or "CUDA_DEVICE_ORDER" in probe.environ
    return Mask(VARIABLE, also={} if keep_order else {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"})


def cards(probe: Probe) -> list[Card]:
    boards = probe.read(_boards, "nvidia-smi -L")
    if not boards:
        return []
    # Drivers before 510 refuse to report the compute capability.
    rows = dict(probe.details(_rows, _QUERY.format(",compute_cap"), _QUERY.format("")))
    boards = [[_detailed(card, rows.get(board[0].id, {})) for card in board] for board in boards]
    numbered_alike = (
        probe.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
        or len({board[0].name for board in boards}) == 1
    )

    def find(token: str) -> Card | None:
        # A partitioned card stands for its first slice.
        if token.isdecimal():
            if int(token) >= len(boards):
                return None
            card = _usable(boards[int(token)])[0]
            return card if numbered_alike else Card(card.id, "cuda", "nvidia")
        named = [_usable(board)[0] for board in boards if board[0].id.startswith(token)]
        named += [card for board in boards for card in board[1:] if card.id.startswith(token)]
        return named[0] if len(named) == 1 else None

    return probe.narrow([card for board in boards for card in _usable(board)], VARIABLE, find)


def _usable(board: list[Card]) -> list[Card]:
    return board[1:] or board


def _boards(listing: str) -> list[list[Card]]:
    """Return each physical card, followed by its MIG slices."""
    boards: list[list[Card]] = []
    for line in listing.splitlines():
        if match := re.match(r"GPU (\d+): (.*) \(UUID: (\S+)\)", line):
            # A mask takes a UUID only with its prefix, which Jetson's listing lacks.
            token = match[3] if match[3].startswith("GPU-") else match[1]
            boards.append([Card(token, "cuda", "nvidia", match[2])])
        elif match := re.match(r"\s+MIG (\S+)\s+Device\s+\d+: \(UUID: (\S+)\)", line):
            size = re.search(r"\.(\d+)gb", match[1])
            name = f"{boards[-1][0].name} MIG {match[1]}"
            memory = int(size[1]) * 10**9 if size else None
            boards[-1].append(Card(match[2], "cuda", "nvidia", name, memory, partition=True))
        elif line.startswith("Unable to determine"):
            raise ProbeError(f"`nvidia-smi -L` cannot reach a card: {line}")
    return boards


def _rows(table: str) -> list[tuple[str, dict[str, str]]]:
    rows = csv.DictReader(table.splitlines(), skipinitialspace=True)
    return [(row["uuid" if row["uuid"].startswith("GPU-") else "index"], row) for row in rows]


def _detailed(card: Card, row: dict[str, str]) -> Card:
    if match := re.fullmatch(r"(\d+)\.(\d+)", row.get("compute_cap") or ""):
        card = replace(card, arch=f"sm_{match[1]}{match[2]}")
    if not card.partition and (match := re.match(r"\d+", row.get("memory.total [MiB]") or "")):
        card = replace(card, memory=int(match[0]) * MIB)
    return card
