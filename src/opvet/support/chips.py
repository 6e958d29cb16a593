"""Claims sorted by chip, under the names of the kernels that they are about."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from opvet.devices.names import canonical_device
from opvet.errors import UsageError, require_known
from opvet.support import names
from opvet.support.aten import keys
from opvet.support.model import (
    ANY,
    COMMON,
    EVERY,
    PLUG_IN,
    OpList,
    Registration,
    Sources,
    StatedClaim,
)

# These serve another device, and are no chips unless a list or the user says so.
_HELPERS = ("onednn", "custom", "kps")
_BUILT_IN = ("cpu", "gpu", "xpu", *_HELPERS)


class Table(dict[str, dict[str, list[StatedClaim]]]):
    """Claims by kernel and dtype."""

    def add(self, kernel: str, claim: StatedClaim) -> None:
        self.setdefault(kernel, {}).setdefault(claim.dtype, []).append(claim)

    def claims(self, kernel: str, dtype: str) -> list[StatedClaim]:
        row = self.get(kernel)
        return (row.get(dtype) or row.get(EVERY, [])) if row else []

    def dtypes(self, kernel: str) -> set[str]:
        row = self.get(kernel, {})
        return {*row, *COMMON} - {EVERY} if EVERY in row else set(row)

    def places(self, kernel: str) -> list[str]:
        return places(claim for claims in self.get(kernel, {}).values() for claim in claims)


def places(claims: Iterable[StatedClaim]) -> list[str]:
    return list(dict.fromkeys([claim.place for claim in claims]))


@dataclass
class Kernels:
    """What is registered for one device."""

    framework: str = "paddle"
    table: Table = field(default_factory=Table)
    borrowed: set[str] = field(default_factory=set)
    """The kernels that are there only because they are registered for every device."""
    trees: set[str] = field(default_factory=set)
    fallbacks: Table = field(default_factory=Table)
    """In PyTorch, what the device hands to the CPU."""

    def fallback(self, kernel: str) -> list[StatedClaim]:
        """What takes the calls of a kernel that the device lacks."""
        return self.fallbacks.claims(kernel, ANY) or self.fallbacks.claims(EVERY, ANY)

    @property
    def ported(self) -> bool:
        return len(self.table) > len(self.borrowed)


@dataclass
class Chip:
    name: str
    device: str | None
    kernels: Kernels
    source: OpList | None = None
    translated: bool = True
    """Whether its names are kernels'. A TOML file keeps its own, unless it meets such names."""
    listed: Table = field(default_factory=Table)
    shadowed: Table = field(default_factory=Table)

    @property
    def claimed(self) -> Table:
        """Where there is a list, Paddle uses no kernel that is not on it."""
        return self.listed if self.source else self.kernels.table


class Chips:
    """All the chips that some sources speak of."""

    def __init__(self, sources: Sources) -> None:
        self.sources = sources
        self.devices = _by_device(_with_plug_in_named(sources.registrations, sources))
        self.composites = set(sources.composites)
        for claim, device, *_ in _with_plug_in_named(sources.fallbacks, sources):
            kernels = self.devices.setdefault(("torch", device), Kernels("torch"))
            kernels.fallbacks.add(claim.name, claim)
            if not claim.when:
                kernels.table.pop(claim.name, None)
        # An operator may declare several kernels, as embedding's gradient does for sparse rows.
        declared = {old: new for old, new in sources.renames if not names.kernel_of_legacy(old)}
        self.legacy = declared | names.LEGACY
        self.chips = [
            self._listed(name, each) for name, each in _distinctly_named(sources.lists).items()
        ]
        taken = {chip.device for chip in self.chips}
        for (framework, device), kernels in sorted(self.devices.items()):
            if kernels.ported and (device not in taken or framework != "paddle"):
                namesakes = [other for other, each in self.devices if each == device]
                mixed = framework != "paddle" and len(namesakes) > 1
                self.chips.append(
                    Chip(f"{framework}:{device}" if mixed else device, device, kernels)
                )

    def choose(self, wanted: Sequence[str]) -> list[Chip]:
        known = {chip.name: chip for chip in self.chips}
        if wanted:
            return [known[require_known("chip", name, known)] for name in dict.fromkeys(wanted)]
        usual = [chip for chip in self.chips if chip.source or chip.device not in _HELPERS]
        return usual or self.chips

    def for_devices(self, wanted: Sequence[str], devices: Sequence[str]) -> list[Chip]:
        """The chips of these names or devices. With neither, the CPU counts only if it is alone."""
        chips = self.choose(wanted)
        if not devices:
            chips = chips if wanted else [each for each in chips if each.source] or chips
            return [each for each in chips if wanted or each.device != "cpu"] or chips
        found: list[Chip] = []
        for device in dict.fromkeys(map(canonical_device, devices)):
            # A plug-in's sources do not say what it calls its device.
            unnamed = (None,) if device in (*keys.OWN, "gpu") else (None, PLUG_IN)
            fitting = [c for c in chips if c.device and canonical_device(c.device) == device]
            if not (fitting := fitting or [each for each in chips if each.device in unnamed]):
                known = ", ".join(each.name for each in chips)
                raise UsageError(f"the claims are for {known}, and not for {device}")
            found += [each for each in fitting if each not in found]
        return found

    def _listed(self, name: str, listed: OpList) -> Chip:
        device = listed.device and canonical_device(listed.device)
        framework = listed.backend or "paddle"
        if not device:
            ported = [d for (f, d), each in self.devices.items() if f == framework and each.ported]
            others = [each for each in ported if each not in ("cpu", *_HELPERS)] or ported
            device = name if name in ported else others[0] if len(others) == 1 else None
        kernels = self.devices.get((framework, device or ""), Kernels(framework))
        met = framework == "paddle" and not all(each.ours for each in self.sources.lists)
        met = met or any(each == framework for each, _ in self.devices)
        chip = Chip(name, device, kernels, listed, translated=met)
        written = {claim.name for claim in listed.claims}
        meanings: dict[str, list[str]] = {}
        for claims, table in ((listed.claims, chip.listed), (listed.shadowed, chip.shadowed)):
            for claim in claims:
                if claim.name not in meanings:
                    meanings[claim.name] = self._meanings(claim.name, chip, written)
                options = meanings[claim.name]
                # An entry lets each of its kernels run, and is true if one of them has the dtype.
                having = [each for each in options if kernels.table.claims(each, claim.dtype)]
                for kernel in having or options[:1]:
                    table.add(kernel, claim)
        return chip

    def _meanings(self, name: str, chip: Chip, written: Collection[str]) -> list[str]:
        """The kernels that a name in a list stands for, the likeliest first."""
        assert chip.source
        stem = name.removesuffix(names.GRAD)
        if chip.source.ours:
            if not chip.translated:
                return [name]
            if kernel := names.KERNELS.get(chip.kernels.framework, {}).get(stem):
                return [kernel + name[len(stem) :]]
        options = [name]
        if kernel := names.kernel_of_legacy(name, self.legacy):
            # "sum" is add_n in a list that says reduce_sum, and may be the reduction in another.
            others = [old for old, new in self.legacy.items() if new == stem]
            old_style = not others or any(old in written for old in others)
            options = [kernel, name] if old_style else [name, kernel]
        options += [names.SECOND[name]] if name in names.SECOND else []
        table = chip.kernels.table
        variants = [each + ending for each in options for ending in names.VARIANTS]
        present = [each for each in options if each in table]
        return present or [each for each in variants if each in table][:1] or options[:1]


def _with_plug_in_named(entries: Sequence[Registration], sources: Sources) -> list[Registration]:
    """PrivateUse1 is the one device in the sources that PyTorch itself does not know."""
    every = (*sources.registrations, *sources.fallbacks)
    others = {each.device for each in every if each.framework == "torch"} - {*keys.OWN, PLUG_IN}
    name = others.pop() if len(others) == 1 else PLUG_IN
    return [each._replace(device=name) if each.device == PLUG_IN else each for each in entries]


def _by_device(registrations: Sequence[Registration]) -> dict[tuple[str, str], Kernels]:
    devices: dict[tuple[str, str], Kernels] = {}
    own: dict[tuple[str, str], list[Registration]] = {}
    for each in registrations:
        own.setdefault((each.framework, each.device), []).append(each)
    for key, entries in own.items():
        framework, device = key
        kernels = devices[key] = Kernels(framework)
        plug_in = framework == "paddle" and device not in _BUILT_IN
        lent = own.get((framework, "custom"), []) if plug_in else []
        dense = {each.claim.name for each in (*entries, *lent) if not each.strided}
        for each in (*entries, *lent):
            if not (each.strided and each.claim.name in dense):
                kernels.table.add(each.claim.name, each.claim)
        specific = [each for each in entries if not each.generic]
        kernels.borrowed = kernels.table.keys() - {each.claim.name for each in specific}
        kernels.trees = {each.tree for each in specific} - {""}
    return devices


def _distinctly_named(lists: Sequence[OpList]) -> dict[str, OpList]:
    """Join the TOML files of one chip. Tell two revisions of a C++ list apart by their paths."""
    counts = Counter(each.chip for each in lists)
    named: dict[str, OpList] = {}
    for each in lists:
        name, first = each.chip, named.get(each.chip)
        joins = each.ours and each.named
        if joins and first and (first.backend, first.device) == (each.backend, each.device):
            first.claims += each.claims
            continue
        if counts[name] > 1 and (first or not joins):
            paths = [os.path.abspath(other.path) for other in lists if other.chip == name]
            path = Path(os.path.abspath(each.path))
            parts = path.relative_to(os.path.commonpath(paths)).parts
            name = f"{name}@{parts[0] if parts else path.name}"
        while name in named:
            name += "+"
        named[name] = each
    return named
