"""What a chip is claimed to support, in the catalogue's terms. Nothing here loads NumPy."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from opvet.errors import UsageError
from opvet.results import Result

_SAME_DEVICE = {"cuda": "gpu", "rocm": "gpu", "hip": "gpu", "dcu": "gpu"}


class Promise(NamedTuple):
    """One dtype of one kernel or operator."""

    name: str
    dtype: str
    places: Sequence[str]
    operators: Sequence[str]
    """Those whose checks judge it."""
    forward: bool = True
    backward: bool = True
    """Whether a wrong gradient breaks it. One that is not `forward` demands a gradient."""
    only_if: str = ""
    """A condition on the build, which may not hold for the one that is checked."""


@dataclass(frozen=True)
class Sheet:
    """One chip's promises."""

    chip: str
    promises: Sequence[Promise]
    silent: Collection[str] = ()
    """Operators that the source has no name for, and so neither claims nor rules out."""
    kernels: Mapping[str, str] = field(default_factory=dict)
    """The source's names for operators, if they are a framework's kernels."""
    doubt: str = ""
    """Why it may be about another device than the one that it was chosen for."""

    @cached_property
    def _by_operator(self) -> dict[str, list[Promise]]:
        found: dict[str, list[Promise]] = {}
        for promise in self.promises:
            for operator in promise.operators:
                found.setdefault(operator, []).append(promise)
        return found

    def about(self, operator: str) -> Sequence[Promise]:
        return self._by_operator.get(operator, ())


class Offer(NamedTuple):
    """A chip's sheets, and the cells that they may be for."""

    chip: str
    backend: str | None
    device: str | None
    binding: bool
    """Whether the source rules out other backends and devices."""
    rank: int
    """Of those that fit, the highest is meant."""
    sheets: Mapping[str, Sheet]
    """By backend, with "" for all others."""


@dataclass(frozen=True)
class Claims:
    offers: Sequence[Offer]
    chosen: bool = False
    """Whether the user named the chips."""
    flags: Sequence[str] = ()
    """What gives `opvet check` the same claims."""
    notes: Sequence[str] = ()
    _sheets: dict[tuple[str, str], Sheet | None] = field(default_factory=dict, compare=False)

    def sheet(self, backend: str, device: str) -> Sheet | None:
        """The promises for this device, or None if all are expressly for others."""
        key = backend, device_kind(device)
        if key not in self._sheets:
            self._sheets[key] = self._choose(*key)
        return self._sheets[key]

    def _choose(self, backend: str, kind: str) -> Sheet | None:
        def fits(offer: Offer) -> bool:
            return offer.backend in (None, backend) and offer.device in (None, kind)

        offers = [offer for offer in self.offers if fits(offer)]
        offers = offers or [o for o in self.offers if not o.binding and o.device == kind]
        offers = offers or [offer for offer in self.offers if not offer.binding]
        if not offers:
            return None
        rank = max(offer.rank for offer in offers)
        first, *others = offers = [offer for offer in offers if offer.rank == rank]
        if others and not all(offer.binding and not offer.chip for offer in offers):
            names = " and ".join(offer.sheets[""].chip for offer in offers)
            raise UsageError(f"the claims of {names} all fit {backend}/{kind}", "add --chip NAME")
        sheets = [offer.sheets.get(backend, offer.sheets[""]) for offer in offers]
        doubt = ""
        if first.device not in (None, kind) and not self.chosen:
            doubt = f"{first.chip}'s claims are for {first.device}, and were checked on {kind}"
        promises: dict[tuple[str, str], Promise] = {}
        for promise in (promise for sheet in sheets for promise in sheet.promises):
            promises.setdefault((promise.name, promise.dtype), promise)
        name = "+".join(sheet.chip for sheet in sheets)
        return Sheet(name, list(promises.values()), sheets[0].silent, sheets[0].kernels, doubt)


def device_kind(device: str) -> str:
    name = device.partition(":")[0].lower().removesuffix("executionprovider")
    return _SAME_DEVICE.get(name, name)


def refusal(result: Result, promise: Promise, kernel: str | None) -> str | None:
    """The reason, if the cell shows that the device refuses what was promised.

    `kernel` is the one that the promise is about, if it is about one.
    """
    cause = result.details.get("refused")
    if not cause or cause["backward"] == promise.forward or result.status.fails:
        return None
    # The check may need a second kernel around the promised one.
    if kernel and cause["kernel"] not in (None, promise.name, f"{promise.name}_raw"):
        return None
    return str(cause["reason"])
