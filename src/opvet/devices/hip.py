"""AMD and Hygon cards, numbered as the HIP runtime numbers them."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

from opvet.devices.cards import MIB, Card, Changes, Mask, tokens
from opvet.devices.probe import Probe, by_position
from opvet.errors import UsageError

ROCR, HIP, CUDA = "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"
TOPOLOGY = Path("/sys/class/kfd/kfd/topology/nodes")
RENDER_DEVICES = Path("/dev/dri")

_DETAILS = "--showid --showmeminfo vram --showproductname --showuniqueid --json"
_COMMANDS = (
    f"hy-smi {_DETAILS}",
    "hy-smi --showmeminfo all",
    "hy-smi",
    f"rocm-smi {_DETAILS}",
    "rocm-smi --showid",
    "rocm-smi",
    "amd-smi list",
)
_HYGON_PCI_VENDOR = 0x1D94
# Before ROCm 6.1, rocm-smi gives only the PCI device id.
_ARCHES = {
    "0x66a": "gfx906",
    "0x738": "gfx908",
    "0x740": "gfx90a",
    "0x74a": "gfx942",
    "0x687": "gfx900",
    "0x73d": "gfx1031",
}

Fields = dict[str, str]


def _upper(probe: Probe) -> str | None:
    """The variable that HIP reads. An empty one counts, and hides every card."""
    return next((variable for variable in (HIP, CUDA) if variable in probe.environ), None)


def mask(probe: Probe) -> Mask:
    """ROCR_ filters first and renumbers from 0; HIP_, or else CUDA_, picks among what is left."""
    also: Changes = {CUDA: None} if CUDA in probe.environ else {}
    if ROCR in probe.environ and not _upper(probe):
        return Mask(ROCR, also=also, upper=HIP)
    return Mask(HIP, "-1", also)


def named_mask(probe: Probe, ids: list[str]) -> Mask:
    """Put ids that the user named in HIP_, where an inherited ROCR_ must not shift them."""
    also = mask(probe).also
    if ROCR in probe.environ:
        allowed = tokens(probe.environ[ROCR])
        if set(ids) <= set(allowed):
            also[ROCR] = None
        elif not set(ids) <= set(map(str, range(len(allowed)))):
            raise UsageError(
                f"--devices names cards that {ROCR}={probe.environ[ROCR]} hides",
                "name that variable's own ids, or unset it",
            )
    return Mask(HIP, "-1", also)


def cards(probe: Probe) -> list[Card]:
    # The driver's topology also holds a laptop's graphics, so trust it only beside a runtime.
    installed = any(probe.has(command.split()[0]) for command in _COMMANDS)
    listed = _topology() if installed or Path("/opt/rocm").is_dir() else []
    listed = listed or probe.read(_parse, *_COMMANDS)
    found = [_card(position, fields) for position, fields in enumerate(listed)]
    serials = {
        f"GPU-{fields['unique id'].removeprefix('0x'):0>16}": card
        for fields, card in reversed(list(zip(listed, found, strict=True)))
        if "unique id" in fields
    }
    for variable in (ROCR, _upper(probe)):
        numbered = by_position(found)
        found = probe.narrow(found, variable, lambda token: numbered(token) or serials.get(token))  # noqa: B023
    return found


def _topology() -> list[Fields]:
    """Read the kernel driver's nodes, which give HIP's order and what a container may open."""
    listed = []
    for node in sorted(TOPOLOGY.glob("[0-9]*"), key=lambda node: int(node.name)):
        with suppress(OSError):  # A container may not read the nodes of other jobs' cards.
            values = _numbers(node / "properties")
            render = RENDER_DEVICES / f"renderD{values.get('drm_render_minor')}"
            if not values.get("simd_count"):
                continue
            os.close(os.open(render, os.O_RDWR))
            banks = map(_numbers, node.glob("mem_banks/*/properties"))
            fields = {
                "card vendor": "hygon" if values.get("vendor_id") == _HYGON_PCI_VENDOR else "amd",
                "device id": hex(values.get("device_id", 0)),
                "unique id": hex(values.get("unique_id", 0)),
                "vram total memory (b)": str(sum(bank.get("size_in_bytes", 0) for bank in banks)),
            }
            if version := values.get("gfx_target_version"):
                major, minor, step = version // 10000, version // 100 % 100, version % 100
                fields["gfx version"] = f"gfx{major}{minor:x}{step:x}"
            listed.append(fields)
    return listed


def _numbers(path: Path) -> dict[str, int]:
    return {key: int(value) for key, value in re.findall(r"^(\w+) (\d+)$", path.read_text(), re.M)}


def _parse(output: str) -> list[Fields]:
    """Read any of the tools' layouts into one record a card."""
    rows: dict[int, Fields] = {}
    if start := re.search(r"^\s*\{", output, re.M):
        for key, fields in json.JSONDecoder().raw_decode(output, start.end() - 1)[0].items():
            if match := re.fullmatch(r"card(\d+)", key):
                rows[int(match[1])] = {name.lower(): str(value) for name, value in fields.items()}
    for number, key, value in re.findall(r"^(?:GPU|[DH]CU)\[(\d+)\]\s*: (.+?):(.*)", output, re.M):
        rows.setdefault(int(number), {})[key.lower()] = value.strip()
    for number, block in re.findall(r"^GPU: (\d+)\s*\n((?:[ \t]+\S.*\n?)*)", output, re.M):
        rows[int(number)] = {"node id": "".join(re.findall(r"NODE_ID: (\d+)", block))}
    if not rows and re.search(r"^\s*(GPU|[DH]CU|Device)\s.*Temp", output, re.M):
        # Old versions also list other makers' display adapters, with no readings.
        rows = {int(n): {} for n in re.findall(r"^\s*(\d+)\s+(?!\s|N/A\s+N/A)", output, re.M)}
    if re.search(r"\b[DH]CU\b|Haiguang|Hygon", output, re.IGNORECASE):
        for fields in rows.values():
            fields["card vendor"] = "hygon"
    # HIP follows the driver's node order, which need not be the tool's.
    if all(fields.get("node id", "").isdecimal() for fields in rows.values()):
        return sorted(rows.values(), key=lambda fields: int(fields["node id"]))
    return [rows[number] for number in sorted(rows)]


def _card(position: int, fields: Fields) -> Card:
    vendor = "hygon" if fields.get("card vendor") == "hygon" else "amd"
    device = fields.get("device id") or fields.get("gpu id", "")
    names = (fields.get(key, "") for key in ("device name", "card series"))
    name = next((name for name in names if name and not name.startswith(("0x", "N/A"))), None)
    memory = None
    for unit, scale in (("b", 1), ("mib", MIB)):
        if (size := fields.get(f"vram total memory ({unit})", "")).isdecimal():
            memory = int(size) * scale or None
    arch = _arch(fields.get("gfx version", ""))
    if vendor == "amd":
        arch = arch or _ARCHES.get(device[:-1])
    name = name or f"{'Hygon DCU' if vendor == 'hygon' else 'AMD GPU'} {device}".strip()
    return Card(str(position), "hip", vendor, name, memory, arch)


def _arch(version: str) -> str | None:
    # Some versions of rocm-smi print the stepping in decimal: gfx9010 for gfx90a, gfx11001.
    if match := re.fullmatch(r"gfx(9\d|1\d\d)(\d\d)", version):
        return f"gfx{match[1]}{int(match[2]):x}"
    return version if version.startswith("gfx") else None
