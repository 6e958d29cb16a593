"""Find the machine's cards, or take the user's word for them."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Protocol

from msgspec import Meta
from msgspec.structs import replace

from opvet.config import Config, Table
from opvet.devices import ascend, graphcore, hip, intel, kunlun, nvidia
from opvet.devices.cards import CPU, KINDS, Card, Machine, Mask, parse_size, tokens
from opvet.devices.custom import CustomVendor, VendorSettings
from opvet.devices.probe import Probe, ProbeError, ToolMissing
from opvet.errors import UsageError, require_known
from opvet.results import Report, Result, Status


class Vendor(Protocol):
    def cards(self, probe: Probe) -> list[Card]:
        """List the cards that the inherited mask leaves: none if the tool is not installed."""

    def mask(self, probe: Probe) -> Mask: ...


_VENDORS: dict[str, Vendor] = {
    "cuda": nvidia,
    "hip": hip,
    "kunlun": kunlun,
    "ascend": ascend,
    "intel": intel,
    "ipu": graphcore,
}
_MASKS = (nvidia.VARIABLE, hip.HIP, hip.ROCR, kunlun.VARIABLE, ascend.VARIABLE, intel.VARIABLE)
DECLARED = "OPVET_WORKER_DEVICES"
"""The variable by which a cluster's worker declares its cards: values of --devices, with spaces."""
DEVICE_FOLDER = Path("/dev")
_DEVICE_FILES = {
    "cuda": ("nvidia[0-9]*", "nvidia-smi"),
    "kunlun": ("xpu[0-9]*", "xpu-smi"),
    "ascend": ("davinci[0-9]*", "npu-smi"),
}


class Settings(Table):
    timeout: Annotated[float, Meta(gt=0, le=3600)] = 20
    arch: str | None = None
    """For cards whose architecture is unknown."""
    memory: str | None = None
    """For cards whose memory is unknown."""
    vendors: dict[str, VendorSettings] = {}

    def __post_init__(self) -> None:
        if self.memory is not None:
            parse_size(self.memory)


def vendor_names(config: Config) -> dict[str, str]:
    """Map each word for a kind or a vendor to the kind."""
    names = {name: kind for kind, vendors in KINDS.items() for name in (kind, *vendors)}
    return names | {kind: kind for kind in config.section("devices", Settings).vendors}


def discover(
    config: Config,
    choices: Sequence[str] = (),
    environ: Mapping[str, str] = os.environ,
    may_lack: bool = False,
) -> Machine:
    """Describe the machine. A choice is KIND:ID,ID to name cards, or KIND to look only there.

    With `may_lack`, it is no problem to have none of the chosen kinds.
    """
    settings = config.section("devices", Settings)
    custom = {kind: CustomVendor(kind, vendor) for kind, vendor in settings.vendors.items()}
    vendors: dict[str, Vendor] = {**custom, **_VENDORS, **custom}
    probe = Probe(environ, settings.timeout)
    machine = Machine(notes=probe.notes)
    absent = []
    for kind, named in (_chosen(choices, config) or {kind: [] for kind in vendors}).items():
        if kind == "cpu":
            machine.cards += named or [CPU]
            # Whatever cards there are must not do the work unasked.
            machine.masks = {k: vendor.mask(probe) for k, vendor in vendors.items()} | machine.masks
            continue
        try:
            found = named or vendors[kind].cards(probe)
            if choices and not found and not may_lack:
                raise ProbeError(f"found no {kind} card")
        except ProbeError as error:
            if isinstance(error, ToolMissing) and (may_lack or not choices):
                absent.append(kind)
            if str(error) not in machine.problems.values():
                machine.problems[kind] = str(error)
            continue
        memory = parse_size(settings.memory) if settings.memory else None
        machine.cards += [
            replace(card, arch=card.arch or settings.arch, memory=card.memory or memory)
            for card in found
        ]
        if named and vendors[kind] is hip:
            machine.masks[kind] = hip.named_mask(probe, [card.id for card in named])
        elif found:
            machine.masks[kind] = vendors[kind].mask(probe)
    # Machines with different cards share one configuration, but a typo must not mean the CPU.
    for kind in absent if machine.cards or may_lack else ():
        machine.problems.pop(kind, None)
    if not machine.cards and not machine.problems and not may_lack:
        _use_the_cpu(machine, probe)
    return machine


def _use_the_cpu(machine: Machine, probe: Probe) -> None:
    for kind, (pattern, tool) in () if probe.hidden else _DEVICE_FILES.items():
        if path := next(DEVICE_FOLDER.glob(pattern), None):
            machine.problems[kind] = f"{path} exists, but {tool} is not in PATH"
    if not machine.problems:
        machine.cards = [CPU]
        probe.notes.append("no accelerator found: using the CPU")
        probe.notes += [
            f"{name} is set, but its vendor's tool lists no card; --devices names cards directly"
            for name in _MASKS
            if probe.environ.get(name, "") not in ("", "-1", "NoDevFiles")
        ]


def usable(config: Config, choices: Sequence[str] = ()) -> Machine:
    """Describe a machine to run on, refusing one whose cards could not all be listed."""
    return require_listed(discover(config, choices))


def check_choices(config: Config, choices: Sequence[str]) -> None:
    """Validate the values of --devices, without looking for cards."""
    _chosen(choices, config)


def of_worker(config: Config, choices: Sequence[str]) -> Machine:
    """Describe one machine of a cluster, which has no cards if the choices are for others."""
    kinds = _chosen(choices, config)
    declared = os.environ.get(DECLARED, "").replace(";", " ").split()
    if not declared or "cpu" in kinds:
        return discover(config, choices, may_lack=bool(choices))
    try:
        machine = discover(config, declared)
    except UsageError as error:
        raise UsageError(error.message.replace("--devices", DECLARED), error.hint) from error
    machine.cards = [card for card in machine.cards if card.kind in kinds or not kinds]
    return machine


def require_listed(machine: Machine) -> Machine:
    if machine.problems:
        raise UsageError(
            f"cannot list the cards: {'; '.join(machine.problems.values())}",
            "mend that, or choose with --devices KIND, --devices KIND:ID,ID or --devices cpu",
        )
    return machine


def report(machine: Machine) -> Report:
    results = []
    for card in machine.cards:
        fields = ("kind", "vendor", "name", "memory", "arch")
        size = f"{card.memory / 2**30:.1f} GiB" if card.memory else None
        message = ", ".join(filter(None, (card.kind, card.name, size, card.arch)))
        details = {field: getattr(card, field) for field in fields}
        details["mask"] = machine.masks[card.kind].variable if card.kind in machine.masks else None
        results.append(Result(card.id, Status.PASS, message=message, details=details))
    results += [
        Result(kind, Status.ERROR, message=problem, details={"kind": kind})
        for kind, problem in machine.problems.items()
    ]
    return Report(command="devices", notes=machine.notes, results=results)


def _chosen(choices: Sequence[str], config: Config) -> dict[str, list[Card]]:
    names = vendor_names(config)
    chosen: dict[str, list[Card]] = {}
    for choice in choices:
        word, colon, listed = (part.strip() for part in choice.partition(":"))
        word = word if word in names else word.lower()
        if word not in names and re.fullmatch(r"gpus?|[\d, ]+", word):
            ids = word if word[0].isdigit() else listed or "0,1"
            raise UsageError(
                f"--devices {choice}: name the kind of card", f"write cuda:{ids} or hip:{ids}"
            )
        kind = names[require_known("kind of device", word, names)]
        makers = KINDS.get(kind, (kind,))
        vendor = word if word in makers else makers[0] if len(makers) == 1 else None
        cards = chosen.setdefault(kind, [])
        if colon and not tokens(listed):
            raise UsageError(f"--devices {choice}: no ids after the colon", f"write {word}:0,1")
        for token in tokens(listed):
            if not re.fullmatch(r"\w[\w./-]*", token) or re.fullmatch(r"\d+-\d+", token):
                raise UsageError(f'--devices {choice}: "{token}" is not an id', f"write {word}:0,1")
            if any(card.id == token for card in cards):
                raise UsageError(f'--devices {choice}: "{token}" is named twice')
            position = int(token) if kind == "kunlun" and token.isdecimal() else None
            mig = token.startswith("MIG-")
            cards.append(Card(token, kind, vendor, position=position, partition=mig))
    return chosen
