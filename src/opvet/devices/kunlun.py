"""Kunlun cards. Jobs on several work only within aligned blocks, such as 0-3 or 4-7."""

import re

from opvet.devices.cards import MIB, Card, Mask, first_set
from opvet.devices.probe import Probe, ProbeError, ToolHung

VARIABLE = "XPU_VISIBLE_DEVICES"
_ALSO_READ = ("XPULINK_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
_P800 = r"^\|\s+(\d+)\s+(\S.*?)\s+\S+\s+\|\s+[0-9A-Fa-f]+:.*\n.*?/\s*(\d+)MiB"
_R300 = r"^\|\s+(\d+) \| [0-9A-Fa-f]+:\S+ \| (\S+)\s.*/ (\d+) MB \|\s*$"


def mask(probe: Probe) -> Mask:
    return Mask(VARIABLE, also={name: None for name in _ALSO_READ if name in probe.environ})


def owns_xpu_smi(probe: Probe) -> bool:
    """Intel's tool has the same name, but without arguments it prints its usage, not cards."""
    try:
        return probe.has("xpu-smi") and bool(_parse(probe.ask("xpu-smi")))
    except ToolHung:
        raise
    except ProbeError:
        return False


def cards(probe: Probe) -> list[Card]:
    found = probe.read(_parse, "xpu-smi" if owns_xpu_smi(probe) else "xpu_smi")
    inherited = VARIABLE if VARIABLE in probe.environ else first_set(probe.environ, *_ALSO_READ)
    return probe.narrow(found, inherited)


def _parse(output: str) -> list[Card]:
    return [
        Card(number, "kunlun", "kunlun", name, int(memory) * MIB, name.split()[0], int(number))
        for layout in (_P800, _R300)
        for number, name, memory in re.findall(layout, output, re.M)
    ]
