"""Telling which arithmetic would explain a failure in a large case, from the piece that failed."""

from opvet.checking.cases.case import Case
from opvet.checking.compare.large.sliced import Sliced
from opvet.checking.engine.likely_cause import Failures
from opvet.checking.execute.outcome import WHOLE, HostTensor, KernelRun, Ran


def note_failures(failures: Failures, answer: Sliced, device: str) -> None:
    """Add each piece as a small case of its own, with no values but those that were wrong."""
    for verdict in answer.failed:
        assessor = verdict.assessor
        expected, part, got = assessor.expected, assessor.part, assessor.got
        if part.backward and got.shape != expected.problem.inputs[part.position].shape:
            continue
        wrong = HostTensor(assessor.dtype, assessor.dtype.name, device, got.shape, {WHOLE: got})
        results = {
            position: HostTensor(dtypes[0], dtypes[0].name, device, shape)
            for position, (shape, dtypes, _) in enumerate(expected.results)
        }
        if part.backward:
            run = KernelRun(Ran(results), Ran({part.position: wrong}))
        else:
            run = KernelRun(Ran(results | {part.position: wrong}))
        piece, findings = Case(expected.problem), verdict.assessment.findings
        failures.add(piece, expected.results, {WHOLE: expected}, run, findings)
