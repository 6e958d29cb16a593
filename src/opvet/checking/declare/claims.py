"""What a chip is claimed to support, in the catalogue's terms. Nothing here loads NumPy."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from opvet.cells import CheckDetails
from opvet.devices.names import canonical_device
from opvet.errors import UsageError
from opvet.report.text import some
from opvet.results import Result


class DtypeClaim(NamedTuple):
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
    absent: str = ""
    """How it is known, with no check, that the device lacks the kernel."""


class Route(NamedTuple):
    """How a PyTorch device runs one operator. Its kernels name no dtypes."""

    claimed: bool
    """Whether it has every kernel of the forward pass, for some of the cases at least."""
    places: Sequence[str]
    lacks: Sequence[str]
    """The kernels that are not claimed, and that some case needs in either pass."""
    falling_back: Sequence[str]
    """Those of them that go to the device's fallback."""
    broken: Sequence[DtypeClaim]
    """The claims that it relies on, and whose kernels are absent."""

    @property
    def shortfall(self) -> str:
        fallback = ", and falls back to the CPU" * bool(self.falling_back)
        return f"has no kernel for {some(self.lacks)}{fallback}"


@dataclass(frozen=True)
class ChipClaims:
    """All that one chip is claimed to support."""

    chip: str
    dtype_claims: Sequence[DtypeClaim]
    silent: Collection[str] = ()
    """Operators that the source has no name for, and so neither claims nor rules out."""
    kernels: Mapping[str, str] = field(default_factory=dict)
    """The source's names for operators, if they are a framework's kernels."""
    doubt: str = ""
    """Why it may be about another device than the one that it was chosen for."""
    routes: Mapping[str, Route] = field(default_factory=dict)
    """By operator, if the claims are PyTorch's."""

    @cached_property
    def _by_operator(self) -> dict[str, list[DtypeClaim]]:
        found: dict[str, list[DtypeClaim]] = {}
        for claim in self.dtype_claims:
            for operator in claim.operators:
                found.setdefault(operator, []).append(claim)
        return found

    def about(self, operator: str) -> Sequence[DtypeClaim]:
        return self._by_operator.get(operator, ())


class ClaimsCandidate(NamedTuple):
    """A chip's claims, and the cells that they may be for."""

    chip: str
    backend: str | None
    device: str | None
    binding: bool
    """Whether the source rules out other backends and devices."""
    rank: int
    """Of those that fit, the highest is meant."""
    by_backend: Mapping[str, ChipClaims]
    """By backend, with "" for all others if it can speak of them."""

    def claims_for(self, backend: str) -> ChipClaims | None:
        return self.by_backend.get(backend) or self.by_backend.get("")


@dataclass(frozen=True)
class Claims:
    candidates: Sequence[ClaimsCandidate]
    chosen: bool = False
    """Whether the user named the chips."""
    flags: Sequence[str] = ()
    """What gives `opvet check` the same claims."""
    notes: Sequence[str] = ()
    _chosen: dict[tuple[str, str], ChipClaims | None] = field(default_factory=dict, compare=False)

    def chip_claims(self, backend: str, device: str) -> ChipClaims | None:
        """The claims for this device, or None if all are expressly for others."""
        key = backend, canonical_device(device)
        if key not in self._chosen:
            self._chosen[key] = self._choose(*key)
        return self._chosen[key]

    def _choose(self, backend: str, kind: str) -> ChipClaims | None:
        def fits(candidate: ClaimsCandidate) -> bool:
            return candidate.backend in (None, backend) and candidate.device in (None, kind)

        usable = [each for each in self.candidates if each.claims_for(backend)]
        loose = [each for each in usable if not each.binding]
        candidates = list(filter(fits, usable)) or [c for c in loose if c.device == kind] or loose
        if not candidates:
            return None
        rank = max(candidate.rank for candidate in candidates)
        first, *others = candidates = [
            candidate for candidate in candidates if candidate.rank == rank
        ]
        chosen = [claims for each in candidates if (claims := each.claims_for(backend))]
        if others and not all(candidate.binding and not candidate.chip for candidate in candidates):
            names = " and ".join(each.chip for each in chosen)
            raise UsageError(f"the claims of {names} all fit {backend}/{kind}", "add --chip NAME")
        doubt = ""
        if first.device not in (None, kind) and not self.chosen:
            doubt = f"{first.chip}'s claims are for {first.device}, and were checked on {kind}"
        dtype_claims: dict[tuple[str, str], DtypeClaim] = {}
        for claim in (claim for each in chosen for claim in each.dtype_claims):
            dtype_claims.setdefault((claim.name, claim.dtype), claim)
        name = "+".join(each.chip for each in chosen)
        return replace(chosen[0], chip=name, dtype_claims=list(dtype_claims.values()), doubt=doubt)


def refusal(result: Result, claim: DtypeClaim, kernel: str | None) -> str | None:
    """The reason, if the cell shows that the device refuses what was claimed.

    `kernel` is the one that the claim is about, if it is about one.
    """
    cause = CheckDetails.of(result).refused
    if not cause or cause.backward == claim.forward or result.status.fails:
        return None
    # The check may need a second kernel around the claimed one.
    if kernel and cause.kernel not in (None, claim.name, f"{claim.name}_raw"):
        return None
    return cause.reason
