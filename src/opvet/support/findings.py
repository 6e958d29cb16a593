"""The kinds of mismatch, and the result that those of one operator and dtype come to."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from opvet import cells
from opvet.results import Result, Status


class Kind(NamedTuple):
    status: Status
    mark: str
    """Its sign in the matrix."""
    meaning: str


# The first of a result's kinds in this order gives its status and its mark.
KINDS = {
    "unreadable": Kind(Status.ERROR, "UNREAD", "could not be read"),
    "not-run": Kind(Status.ERROR, "ERROR", "the check could not run"),
    "unregistered": Kind(Status.FAIL, "UNREG", "listed but not registered"),
    "wrong": Kind(Status.FAIL, "WRONG", "claimed but wrong"),
    "refused": Kind(Status.FAIL, "REFUSED", "claimed but refused"),
    "lacking": Kind(Status.FAIL, "LACKS", "called, but not claimed"),
    "duplicate": Kind(Status.UNSUPPORTED, "dup", "only in a second entry, which has no effect"),
    "removed": Kind(Status.UNSUPPORTED, "gone", "claimed before but not now"),
    "unlisted": Kind(Status.UNSUPPORTED, "unlisted", "registered but not listed"),
    "gradient": Kind(Status.UNSUPPORTED, "fwd", "the forward kernel has it, the gradient does not"),
    "fallback": Kind(Status.UNSUPPORTED, "fallback", "the chip falls back to the CPU"),
    "declined": Kind(Status.UNSUPPORTED, "no", "the kernel is claimed, and takes other dtypes"),
    "cpu-only": Kind(Status.UNSUPPORTED, "cpu", "the CPU has it, the chip does not"),
    "differs": Kind(Status.UNSUPPORTED, "other", "another chip has it"),
    "unclaimed-wrong": Kind(Status.UNSUPPORTED, "wrong", "unclaimed, and wrong"),
    "no-kernel": Kind(Status.SKIPPED, "none", "listed, but the sources have no such kernel"),
    "conditional": Kind(Status.SKIPPED, "if", "true in some builds only"),
    "added": Kind(Status.SKIPPED, "new", "claimed now but not before"),
    "unchecked": Kind(Status.SKIPPED, "?", "claimed, with nothing to judge it"),
    "unclaimed": Kind(Status.PASS, "works", "working but unclaimed"),
    "right": Kind(Status.PASS, "ok", "claimed, and borne out"),
}
OPTIONAL = [name for name, kind in KINDS.items() if not kind.status.fails and name != "right"]
"""The kinds that fail only if the user asks."""


def conclude(
    where: tuple[str, str, str],
    findings: Mapping[str, str],
    fail_on: Collection[str],
    claimed: Iterable[str],
    **details: Any,
) -> Result:
    """`where` is the operator, the chip and the dtype. `findings` has a sentence for each kind."""
    kinds = [name for name in KINDS if name in findings]
    failing = [name for name in kinds if KINDS[name].status.fails or name in fail_on]
    kinds = list(dict.fromkeys([*failing, *kinds]))
    # To be new says nothing for or against a claim.
    status = KINDS[kinds[-1] if kinds[0] == "added" else kinds[0]].status
    name, chip, dtype = where
    return Result(
        "/".join(where),
        Status.FAIL if failing and not status.fails else status,
        message="\n".join([findings[each] for each in kinds]),
        details={
            "op": name,
            "chip": chip,
            "dtype": dtype,
            "kinds": kinds,
            "claimed": list(claimed),
            **({"failing": failing} if failing else {}),
            **details,
        },
    )


def kinds_of(result: Result) -> list[str]:
    """The kinds of failure, as a baseline names them, in a result of ours or in a cell's."""
    if "kinds" not in result.details:
        return cells.kinds_of(result)
    return [kind for kind in result.details.get("failing", ()) if kind != "not-run"]
