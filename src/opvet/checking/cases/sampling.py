"""Running a kernel on tensors too large for the oracle, and judging parts of what it gives."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from opvet.backends.modes import Tensor
from opvet.checking.cases.planner import Case
from opvet.checking.compare.expected import Expected
from opvet.checking.engine.result import Record
from opvet.checking.execute.observation import KernelRun, read


def judge_part(
    record: Record,
    expected: Expected,
    where: str,
    outputs: Sequence[Tensor] | None = None,
    gradients: Mapping[int, Tensor] | None = None,
) -> None:
    """Judge slices of the kernel's tensors against the smaller problem that they answer."""
    backend, judge = record.target.backend, record.judge
    case = Case(expected.problem, measured=True)
    if gradients is None:
        seen = KernelRun([read(backend, output) for output in outputs or ()])
        findings = judge.findings(case, expected, seen)
    else:
        parts: dict[int, Any] = {i: read(backend, each) for i, each in gradients.items()}
        findings = judge.gradients(case, expected, parts)
    for finding in findings:
        record.add(case, replace(finding, summary=f"{where}: {finding.summary}", sampled=True))
