"""A chip's claims in the catalogue's terms, so that checks can judge them."""

import os
from collections.abc import Iterable, Iterator, Sequence

from opvet.checking.declare.claims import ChipClaims, Claims, ClaimsCandidate, DtypeClaim
from opvet.devices.names import canonical_device
from opvet.errors import UsageError, require_known, suggest
from opvet.support import names, sources
from opvet.support.chips import Chip, Chips, Table, places
from opvet.support.conditions import describe
from opvet.support.model import StatedClaim, in_order


def read_claims(*paths: str | os.PathLike[str], chip: str | None = None) -> Claims:
    """Read claims for `opvet.check(..., claims=)` from anything that `opvet support` reads."""
    given = [os.fspath(path) for path in paths]
    if not given:
        raise UsageError("name at least one source of claims")
    found = sources.read_whole(given)
    flags = [word for name in given for word in ("--claims", name)]
    return claims_of(
        Chips(found), [chip] if chip else [], flags + ["--chip", chip or ""] * bool(chip)
    )


def claims_of(all_chips: Chips, wanted: Sequence[str], flags: Sequence[str] = ()) -> Claims:
    chips = all_chips.choose(wanted)
    notes = [note for chip in chips if chip.source and chip.source.ours for note in _typos(chip)]
    return Claims([_candidate(chip) for chip in chips], bool(wanted), flags, notes)


def _candidate(chip: Chip) -> ClaimsCandidate:
    from opvet import backends
    from opvet.ops import CATALOGUE

    if (listed := chip.source) and listed.ours:
        if listed.backend and listed.backend not in backends.names():
            hint = suggest(listed.backend, backends.names())
            raise UsageError(f'{listed.path}: unknown backend "{listed.backend}"', hint)
        chip_claims = ChipClaims(chip.name, list(_own_claims(listed.claims)))
        device = listed.device and canonical_device(listed.device)
        return ClaimsCandidate(
            chip.name * listed.named, listed.backend, device, True, 2, {"": chip_claims}
        )
    framework = chip.kernels.framework
    if framework == "torch":
        return _torch_candidate(chip)
    kernels = names.KERNELS[require_known("framework", framework, names.KERNELS)]
    silent = CATALOGUE.keys() - kernels.keys()
    by_backend = {
        backend: ChipClaims(
            chip.name, list(_dtype_claims(chip.claimed, framework, backend)), silent, kernels
        )
        for backend in ("", framework)
    }
    rank = 2 if listed else int(chip.device != "cpu")
    return ClaimsCandidate(chip.name, framework, chip.device, False, rank, by_backend)


def _torch_candidate(chip: Chip) -> ClaimsCandidate:
    from opvet import backends

    backends.load("torch")
    from opvet.support.aten import routes

    # Another framework's checks run none of these kernels.
    by_backend = {"torch": routes.chip_claims(chip)}
    device = canonical_device(routes.device_name(chip))
    return ClaimsCandidate(chip.name, "torch", device, False, int(device != "cpu"), by_backend)


def _dtype_claims(table: Table, framework: str, backend: str) -> Iterator[DtypeClaim]:
    for kernel in sorted(table):
        stem = kernel.removesuffix(names.GRAD)
        # A plug-in may have only the variant, which Paddle's own function then calls.
        base = names.base_of(stem) if names.base_of(stem) not in table else stem
        operators = _judges(base, framework, backend)
        for dtype in sorted(table.dtypes(kernel), key=in_order):
            claims = table.claims(kernel, dtype)
            only_if = describe(claims[0].when) if all(claim.when for claim in claims) else ""
            forward = stem == kernel
            yield DtypeClaim(
                kernel, dtype, places(claims), operators, forward, not forward, only_if
            )


def _judges(kernel: str, framework: str, backend: str) -> Sequence[str]:
    """The operators whose checks, on `backend`, judge a kernel of `framework`."""
    from opvet.ops import CATALOGUE

    if operators := names.operators_of(kernel, framework):
        return operators
    # The framework's own check of this name runs other kernels, but another backend's may stand in.
    return () if kernel in CATALOGUE and backend == framework else (kernel,)


def _own_claims(claims: Iterable[StatedClaim]) -> Iterator[DtypeClaim]:
    for claim in claims:
        stem = claim.name.removesuffix(names.GRAD)
        yield DtypeClaim(
            claim.name, claim.dtype, [claim.place], _operators(stem), stem == claim.name
        )


def _operators(name: str) -> Sequence[str]:
    """A name in a TOML file is the catalogue's, or else a framework's, or else a user's own."""
    from opvet.ops import CATALOGUE

    if name in CATALOGUE:
        return [name]
    paddles = names.operators_of(names.kernel_of_legacy(name) or name, "paddle")
    return paddles or names.operators_of(name, "onnx") or [name]


def _typos(chip: Chip) -> Iterator[str]:
    import difflib

    from opvet.ops import CATALOGUE

    assert chip.source
    for name, place in {claim.name: claim.place for claim in chip.source.claims}.items():
        stem = name.removesuffix(names.GRAD)
        if _operators(stem)[0] not in CATALOGUE and (
            near := difflib.get_close_matches(stem.lower(), CATALOGUE, n=1, cutoff=0.85)
        ):
            yield f'{place}: no check is named "{stem}"; did you mean "{near[0]}"?'
