"""A cell's id, and the details of its result as the JSON holds them."""

from typing import Any, NamedTuple, Self

import msgspec
from msgspec import UNSET, Struct, UnsetType

from opvet.errors import UsageError
from opvet.results import Result, Status

BACKWARD = "backward-"
"""Begins the kind of each finding that concerns the backward pass."""


class CellId(NamedTuple):
    name: str
    """The operator, then perhaps `:kernel` for a user's own and `@layer` for a real layer."""
    backend: str
    device: str
    dtype: str
    mode: str

    @classmethod
    def parse(cls, text: str) -> Self:
        if len(parts := text.split("/")) != len(cls._fields):
            raise UsageError(f'"{text}" is not a cell id, which is op/backend/device/dtype/mode')
        return cls(*parts)

    def __str__(self) -> str:
        return "/".join(self)


class AxisErrors(Struct):
    """The wrong elements along one axis, in at most 64 boxes of `step` positions."""

    start: int
    """Not 0 if only a piece of a large tensor is mapped."""
    size: int
    step: int
    shades: str
    """A digit for each box: 0 if no element in it is wrong, and up to 9 if all are."""
    where: str
    """The positions that hold any, such as `all`, `32:48` or `7:64:8`."""


class ErrorMap(Struct, omit_defaults=True):
    """Where the wrong elements of one tensor lie."""

    tensor: str
    wrong: int
    axes: list[AxisErrors]
    plane: list[int]
    """The last two axes that are longer than one, or the only one."""
    rows: list[str]
    """At most 32, of shades over that plane. The other axes are summed."""
    call: str = ""
    """The case that is mapped. The finding's own example is often too small to show a pattern."""
    in_norm: bool = False
    """Whether the verdict was on a norm. Wrong is then what exceeds its share of the limit."""


class FindingDetails(Struct):
    kind: str
    summary: str
    cases: int | UnsetType = UNSET
    worst: dict[str, Any] | UnsetType = UNSET
    size: dict[str, float] | UnsetType = UNSET
    input: dict[str, Any] | UnsetType = UNSET
    script: str | UnsetType = UNSET
    ordinary: bool | UnsetType = UNSET
    """Whether it shows on ordinary values and layouts, and not only at extremes."""
    map: ErrorMap | UnsetType = UNSET


class PassEvidence(Struct, omit_defaults=True):
    """What was judged in the forward or the backward pass. The counts are of elements."""

    judged: int
    not_judged: int
    ulp: float | None = None
    in_norm: bool = False
    budget: str | None = None


class Evidence(Struct, omit_defaults=True):
    """The JSON has the backend's own facts, such as the processor, beside these."""

    version: str
    arithmetic: list[str]
    seeds: list[int]
    cases: int
    ran: list[str]
    forward: PassEvidence
    left_out: list[str]
    notes: list[str]
    never_varied: list[str] = []
    reference_error: str | None = None
    backward: PassEvidence | None = None
    backward_not_judged: str | None = None
    second: PassEvidence | None = None
    """Of the second derivatives."""


class Refusal(Struct):
    """The device does not take the dtype, in one pass."""

    backward: bool
    reason: str
    kernel: str | None = None
    """The framework's name for the kernel that it lacks, if it gave one."""


class CheckDetails(Struct, omit_defaults=True):
    findings: list[FindingDetails] | UnsetType = UNSET
    evidence: Evidence | None = None
    resolution: dict[str, float] | None = None
    refused: Refusal | None = None
    explained_by: list[str] | None = None
    """The undeclared arithmetic under which some of the findings would pass."""
    case: str | None = None
    """What was running at a crash or a timeout."""
    reproduce: str | None = None
    taken: bool = False
    """Whether the kernel ran in a dtype in which it cannot be judged."""
    poisoned_by: str | None = None
    """The earlier cell that broke the device."""

    @classmethod
    def of(cls, result: Result) -> Self:
        return msgspec.convert(result.details, cls)

    def encode(self) -> dict[str, Any]:
        details: dict[str, Any] = msgspec.to_builtins(self)
        return details


def kinds_of(result: Result) -> list[str]:
    """The kinds of failure in a cell's result, as a baseline names them."""
    ending = [result.status.value] * (result.status in (Status.CRASH, Status.TIMEOUT))
    return ending + [finding.kind for finding in CheckDetails.of(result).findings or ()]
