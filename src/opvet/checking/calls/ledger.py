"""What has been learnt of each distinct call, and the results that follow from it.

Nothing here loads a numeric library, so the command can report on a script that has crashed.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct, field

from opvet.cells import CellId, FindingDetails, Refusal
from opvet.recording import Call, Constant, Pass, Tensor
from opvet.results import Result, Status


class Where(Struct, frozen=True):
    """When and from where a call was made."""

    step: int
    pass_: Pass = field(name="pass")
    module: str = ""
    source: str = ""
    order: int = 0
    """How many calls came before it."""

    def __str__(self) -> str:
        parts = [f"step {self.step}", self.pass_, self.module and f"in {self.module}"]
        return ", ".join(filter(None, [*parts, self.source and f"at {self.source}"]))


class Entry(Struct, omit_defaults=True):
    """One distinct call."""

    number: int
    call: Call
    name: str
    computes: bool = True
    judged: int = 0
    doubt: str = ""
    """Why it has not been judged."""
    resolution: float | None = None
    share: float = 1.0
    arithmetic: list[str] = []
    fell_back: bool = False
    seconds: float = 0.0
    wrong: int = 0
    wrong_at: Where | None = None
    findings: list[FindingDetails] = []
    remarks: list[str] = []
    """Further lines for the message of a failure."""

    def cell(self, mode: str = "eager") -> str:
        return str(CellId(self.name, "torch", self.call.device, self.call.dtype, mode))


class CallDetails(Struct, omit_defaults=True):
    """A distinct call in a result. For a wrong one, the place is that of the first wrong call."""

    number: int
    """Its place among all the distinct calls of the run, in the order of their first calls."""
    operator: str
    step: int
    pass_: Pass = field(name="pass")
    module: str
    source: str
    shapes: list[list[int]]
    status: Status
    made: int
    judged: int
    reason: str = ""


class OperatorDetails(Struct, omit_defaults=True):
    """The details of a result. What a check's details also have means the same here."""

    made: int
    judged: int
    calls: list[CallDetails]
    findings: list[FindingDetails] = []
    resolution: dict[str, float] | None = None
    arithmetic: list[str] = []
    fell_back: bool = False
    source: str | None = None
    """FILE:LINE of the first wrong call."""
    refused: Refusal | None = None
    reproduce: str | None = None


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def signature(call: Call) -> str:
    """The operator with its tensors' shapes, and the strides of those that are not contiguous."""
    parts = []
    for tensor in (tensors := list(call.tensors()))[:8]:
        dense, plain = 1, True
        for size, stride in zip(tensor.shape[::-1], tensor.strides[::-1], strict=True):
            dense, plain = dense * size, plain and (size <= 1 or stride == dense)
        kind = tensor.dtype * (tensor.dtype != call.dtype)
        parts.append(f"{kind}{list(tensor.shape)}" + f" strides {tensor.strides}" * (not plain))
    return f"{call.name}({', '.join(parts + ['...'] * (len(tensors) > len(parts)))})"


def _options(call: Call) -> str:
    """The arguments that are not tensors, which may be all that sets the wrong call apart."""

    def spelt(value: Any) -> str:
        if isinstance(value, list):
            return f"[{', '.join(map(spelt, value[:8]))}{', ...' * (len(value) > 8)}]"
        return value.text if isinstance(value, Constant) else repr(value)

    return ", ".join(
        f"{name}={spelt(value)}"
        for name, value in call.arguments.items()
        if value is not None
        and not any(isinstance(v, Tensor) for v in (value if isinstance(value, list) else [value]))
    )


def first_wrong(entries: Sequence[Entry]) -> Entry | None:
    wrong = [(each.wrong_at.order, each.number, each) for each in entries if each.wrong_at]
    return min(wrong)[2] if wrong else None


def result_of(name: str, entries: Sequence[Entry], reproduce: str | None = None) -> Result:
    """The verdict on the calls of one operator, device and dtype."""
    resolutions = [each.resolution for each in entries if each.resolution is not None]
    details = OperatorDetails(
        made=sum(each.call.count for each in entries),
        judged=sum(each.judged for each in entries),
        calls=list(map(_listed, entries)),
        findings=[finding for each in entries for finding in each.findings],
        resolution={"result": float(f"{max(resolutions):.2g}")} if resolutions else None,
        arithmetic=sorted({name for each in entries for name in each.arithmetic}),
        fell_back=any(each.fell_back for each in entries),
    )
    doubts = Counter(each.doubt or "it was not sampled" for each in entries if not each.judged)
    if first := first_wrong(entries):
        assert first.wrong_at
        details.source, details.reproduce = first.wrong_at.source or None, reproduce
        status, message = Status.FAIL, _failure(first, entries, details)
    elif details.judged:
        status, message = Status.PASS, _summary(entries, details, doubts)
    else:
        made = counted(details.made, "call")
        status, message = Status.SKIPPED, f"{made}, not judged: {doubts.most_common(1)[0][0]}"
    if details.fell_back:
        head, *rest = message.split("\n")
        message = "\n".join([f"{head}; fell back to the CPU", *rest])
    encoded: dict[str, Any] = msgspec.to_builtins(details)
    return Result(name, status, sum(each.seconds for each in entries), message, encoded)


def _listed(entry: Entry) -> CallDetails:
    call, at = entry.call, entry.wrong_at or entry.call
    status = Status.FAIL if entry.wrong else Status.PASS if entry.judged else Status.SKIPPED
    reason = entry.findings[0].summary if entry.findings else entry.doubt * (not entry.judged)
    shapes = [list(tensor.shape) for tensor in call.tensors()]
    place = at.step, at.pass_, at.module, at.source
    counts = call.count, entry.judged
    return CallDetails(entry.number, call.name, *place, shapes, status, *counts, reason)


def _failure(first: Entry, entries: Sequence[Entry], details: OperatorDetails) -> str:
    wrong = sum(each.wrong for each in entries)
    kinds: dict[str, FindingDetails] = {}
    for finding in (*first.findings, *details.findings):
        kinds.setdefault(finding.kind, finding)
    head, *others = (f"{kind}: {finding.summary}" for kind, finding in kinds.items())
    lines = [
        head,
        f"  call: {signature(first.call)}",
        *(f"  with: {text}" for text in [_options(first.call)] if text),
        f"  {first.wrong_at}",
        *(f"  {line}" for remark in first.remarks for line in remark.splitlines()),
        *others,
        f"wrong in {wrong:,} of {counted(details.judged, 'call')} judged, of {details.made:,} made",
    ]
    return "\n".join([*lines, *([f"reproduce: {details.reproduce}"] if details.reproduce else [])])


def _summary(entries: Sequence[Entry], details: OperatorDetails, doubts: Counter[str]) -> str:
    parts = [f"{counted(details.made, 'call')}, {len(entries)} distinct, {details.judged:,} judged"]
    if details.resolution:
        least = details.resolution["result"]
        text = f"{least:.2g}" if least < 1e-3 else f"{least * 100:.2g}%"
        parts.append(f"would see an error of {text.replace('e-0', 'e-')}" if least else "exact")
    if details.arithmetic:
        parts.append(f"allowing {', '.join(details.arithmetic)}")
    if (share := min(each.share for each in entries)) < 1:
        parts.append(f"{max(share, 0.01):.0%} of the elements of the largest were compared")
    parts += [f"{count} not judged: {reason}" for reason, count in doubts.most_common(2)]
    return "; ".join(parts)
