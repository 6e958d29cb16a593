"""What an examination has gathered, and the result that it comes to."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opvet.backends.base import DirectBackend
from opvet.checking.cases.planner import Case
from opvet.checking.compare.expected import ComparisonRules
from opvet.checking.compare.findings import Finding, describe_error, describe_input, percent
from opvet.checking.compare.judge import Judge
from opvet.checking.compare.tally import Tally
from opvet.checking.declare.target import Target
from opvet.checking.execute.eager import EagerExecutor
from opvet.checking.execute.modes import ModeExecutor
from opvet.checking.execute.observation import Executor, is_refusal
from opvet.checking.workers import heartbeat
from opvet.dtypes import FLOAT64, DType
from opvet.results import Result, Status

# Other reasons for not running a case are limits of the check or the mode, and not of the device.
_LACKS_KERNEL = re.compile(
    r"Paddle (has no [\w: ]+ kernel on|falls back|casts \w+ away)|the kernel has no gradient"
)
_MISSING_KERNEL = re.compile(r"Paddle has no (?:\S+ )?(\w+) kernel|of kernel `(\w+)` is not")


@dataclass
class Group:
    """The failing cases that show one kind of finding, and the best example among them."""

    case: Case
    finding: Finding
    count: int
    size: dict[str, float] = field(default_factory=dict)
    """The largest in any of the cases. The example is chosen for being small, not bad."""


class Record:
    def __init__(self, cell: str, target: Target, device: str, dtype: DType, mode: str) -> None:
        self.cell, self.target, self.device, self.dtype = cell, target, device, dtype
        self.mode, options = mode, target.options
        self.rules = ComparisonRules(
            target.prepare,
            dtype,
            sorted({*options.arithmetic, *target.declared_arithmetic(device)}),
            target.from_catalogue,
            target.operator.signed_zeros or options.signed_zeros,
            options.strict,
        )
        make = target.backend.modes[mode]
        self.runner: Executor = (
            ModeExecutor(target, device, make(device))
            if callable(make)
            else EagerExecutor(target.backend, device, target.call_kernel, not target.label)
        )
        self.judge = Judge(target.input_names, device, own=not target.label, measures=True)
        self.groups: dict[str, Group] = {}
        self.runs = 0
        self.seed = options.seed
        """The last one tried."""
        self.left_out = {"strided inputs"} if options.domain.contiguous else set()
        self.refusal: Exception | None = None
        self.reference_error: Exception | None = None
        self.reference_errors = 0
        self.hint = self.not_run = self.no_gradient = self.stopped = self.unfinished = ""
        self.notes: list[str] = []

    @property
    def direct(self) -> DirectBackend:
        assert isinstance(self.target.backend, DirectBackend)
        return self.target.backend

    def add(self, case: Case, finding: Finding, count: int = 1) -> None:
        if finding.name not in self.groups:
            heartbeat.found(finding.name, finding.summary)
        group = self.groups.setdefault(finding.name, Group(case, finding, 0))
        group.count += count
        group.size |= {name: max(v, group.size.get(name, 0)) for name, v in finding.size.items()}
        if _awkwardness(case, finding) < _awkwardness(group.case, group.finding):
            group.case, group.finding = case, finding


def _awkwardness(case: Case, finding: Finding) -> tuple[float, bool, bool, int]:
    return (
        -finding.clarity,
        case.problem.empty,
        bool(case.scenario or case.layouts),
        case.problem.elements,
    )


def verdict(record: Record, scripts: Path | None) -> Result:
    if record.refusal:
        message = f"refused: {describe_error(record.refusal)}"
        return Result(record.cell, Status.UNSUPPORTED, message=message, details=refused(message))
    if record.not_run:
        message = f"not run: {record.not_run}"
        fell_back = isinstance(record.runner, ModeExecutor) and record.runner.mode.disqualified
        cause = refused(message) if fell_back or _LACKS_KERNEL.search(message) else {}
        return Result(record.cell, Status.UNSUPPORTED, message=message, details=cause)
    evidence = _evidence(record)
    details: dict[str, Any] = {"findings": [], "evidence": evidence}
    details["resolution"] = _resolutions(record.judge.forward) | _resolutions(record.judge.backward)
    if "backward" not in evidence and _LACKS_KERNEL.search(record.no_gradient):
        details |= refused(record.no_gradient, backward=True)
    if not record.groups:
        status, message = _doubt(record) or (Status.PASS, _summary(record, evidence))
        return Result(record.cell, status, message=message, details=details)
    lines = []
    for group in record.groups.values():
        entry, text = _report(record, group, scripts)
        details["findings"].append(entry)
        lines += text
    details["reproduce"] = record.target.reproduce(record.cell, record.seed)
    lines += [*filter(None, [record.stopped, record.hint]), f"reproduce: {details['reproduce']}"]
    return Result(record.cell, Status.FAIL, message="\n".join(lines), details=details)


def refused(reason: str, backward: bool = False) -> dict[str, Any]:
    """The details which say that the device does not take the dtype, in one pass."""
    missing = _MISSING_KERNEL.search(reason)
    kernel = missing and (missing[1] or missing[2])
    return {"refused": {"backward": backward, "reason": reason, "kernel": kernel}}


def _doubt(record: Record) -> tuple[Status, str] | None:
    """Why a cell with no finding still may not pass."""
    if record.reference_error and not record.runs:
        status = Status.UNSUPPORTED if is_refusal(record.reference_error) else Status.ERROR
        cause = describe_error(record.reference_error)
        return status, f"nothing was judged: the reference raises {cause}"
    if not record.runs:
        return Status.ERROR, "nothing was judged: the domain admits no case"
    if record.reference_error and record.reference_errors > record.runs:
        share = f"{record.reference_errors} of {record.reference_errors + record.runs} cases"
        return Status.ERROR, (
            f"too little was judged: the reference refuses {share}, with "
            f"{describe_error(record.reference_error)}\n"
            "hint: say which inputs it takes, with inputs= or domain="
        )
    if blindness := record.judge.blindness():
        return Status.ERROR, f"too little was judged: {explained(blindness, record.dtype)}"
    if not record.judge.forward.judged:
        return Status.ERROR, "nothing was judged: the reference decides no element"
    if (
        record.target.demands_gradients
        and record.dtype.inexact
        and not record.judge.backward.judged
    ):
        return Status.ERROR, "a gradient was asked for, and none could be judged"
    return (Status.ERROR, record.unfinished) if record.unfinished else None


def explained(blindness: str, dtype: DType) -> str:
    wider = "a wider dtype, " * (dtype.real is not FLOAT64)
    return (
        f"{blindness}. Rounding in {dtype} can change it by as much as its size\n"
        f"hint: try {wider}inputs of a realistic size and scale, or a stabler reference"
    )


def _resolutions(tally: Tally) -> dict[str, float]:
    return {
        subject.removeprefix("the "): float(f"{sharpness.resolution:.2g}")
        for subject, sharpness in tally.sharpness.items()
        if sharpness.resolution is not None
    }


def _report(record: Record, group: Group, scripts: Path | None) -> tuple[dict[str, Any], list[str]]:
    case, finding = group.case, group.finding
    shapes, *values = describe_input(case, record.target.input_names)
    lines = [f"{finding.name}: {finding.summary}"]
    if case.scenario:
        lines.append(f"  only when {case.scenario}")
    if not finding.sampled:
        lines.append(f"  in {group.count} of {record.runs} cases; smallest found: {shapes}")
        lines += [f"  {line}" for line in values]
    entry = {
        "kind": finding.name,
        "summary": finding.summary,
        "cases": group.count,
        "worst": finding.worst,
        "size": group.size | {"share": min(group.count / max(record.runs, 1), 1)},
        "input": {
            "shapes": [list(values.shape) for values in case.problem.inputs],
            "attributes": {k: repr(v) for k, v in case.problem.form.attributes.items()},
            "config": {k: repr(v) for k, v in case.config.items()},
            "text": "\n".join([shapes, *values]),
        },
    }
    if scripts:
        from opvet.checking.reproduce import script

        if reason := script.obstacle(record, finding):
            lines.append(f"  no script: {reason}")
        else:
            entry["script"] = str(script.write(scripts, record, case, finding))
            lines.append(f"  script: {entry['script']}")
    return entry, lines


def _evidence(record: Record) -> dict[str, Any]:
    backend, judge = record.target.backend, record.judge
    evidence: dict[str, Any] = {
        "version": backend.version,
        **backend.evidence(record.device),
        "arithmetic": list(record.rules.properties),
        "seeds": [record.target.options.seed, record.seed],
        "cases": record.runs,
        "ran": sorted(record.runner.ran),
        "forward": _tally(judge.forward, record.dtype),
        "left_out": sorted(record.left_out),
        "notes": [
            *record.target.notes,
            *record.notes,
            *record.runner.remarks(),
            *filter(None, [record.stopped]),
        ],
    }
    if record.reference_error:
        cause = describe_error(record.reference_error)
        evidence["left_out"].append(f"{record.reference_errors} cases that the reference refuses")
        evidence["reference_error"] = cause
    if judge.backward.judged:
        evidence["backward"] = _tally(judge.backward, record.dtype)
    elif record.no_gradient or judge.backward.cases or judge.backward.reference_error:
        reason = record.no_gradient or "the reference decides no element of a gradient"
        if (error := judge.backward.reference_error) and not record.no_gradient:
            reason = f"the reference has no gradient ({describe_error(error)})"
        evidence["backward_not_judged"] = reason
    return evidence


def _tally(tally: Tally, dtype: DType) -> dict[str, Any]:
    entry: dict[str, Any] = {"judged": tally.judged, "not_judged": tally.undecided}
    if tally.ulp is not None:
        entry["ulp"] = round(tally.ulp, 2)
    if tally.in_norm:
        entry["in_norm"] = True
    if dtype.half:
        entry["budget"] = "loose" if tally.loose else "tight"
    return entry


def _sharpness(judge: Judge) -> str:
    forward, backward = (
        max(_resolutions(tally).values(), default=None) for tally in (judge.forward, judge.backward)
    )
    if forward is None and backward is None:
        return ""
    if forward is None:
        return f"would see an error of {percent(backward or 0)} in the gradients"
    text = f"would see an error of {percent(forward)}" if forward else "exact"
    return text if backward is None else f"{text} (gradients {percent(backward)})"


def _summary(record: Record, evidence: dict[str, Any]) -> str:
    def accuracy(tally: dict[str, Any], label: str) -> list[str]:
        loose = " (loose budget)" if tally.get("budget") == "loose" else ""
        return [f"{label}{tally['ulp']:g} ulp{loose}"] if "ulp" in tally else []

    cases, judge = evidence["cases"], record.judge
    measured = accuracy(evidence["forward"], "") + accuracy(
        evidence.get("backward", {}), "gradient "
    )
    parts = [f"{cases} case{'s' * (cases != 1)}", *filter(None, [_sharpness(judge)])]
    if judge.forward.in_norm or judge.backward.in_norm:
        parts.append("accurate in norm, but not in every element")
    elif measured:
        parts.append(", ".join(measured))
    if reason := evidence.get("backward_not_judged"):
        parts.append(f"forward only: {reason}")
    if evidence["arithmetic"]:
        parts.append(f"allowing {', '.join(evidence['arithmetic'])}")
    if evidence["left_out"]:
        parts.append(f"left out: {', '.join(evidence['left_out'])}")
    return "; ".join(parts + evidence["notes"])
