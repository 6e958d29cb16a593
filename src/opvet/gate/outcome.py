"""A stage's result: its own report if its exit code agrees, and otherwise an error."""

import shlex
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from opvet.processes.pool import ProcessExit, describe
from opvet.redaction import Secrets
from opvet.report.facts import command_of
from opvet.report.merge import failure_code
from opvet.report.text import plural
from opvet.results import Exit, Report, Result, Status

_LAST_LINES = 20


class StageResult(NamedTuple):
    report: Report
    ran: bool = True
    """Whether the stage ran to its end."""
    refused: bool = False
    """Whether it stopped on a usage error."""


def not_run(stage: str, cause: str, seconds: float = 0.0) -> StageResult:
    result = Result(stage, Status.ERROR, seconds, f"could not run: {cause}")
    return StageResult(
        Report(command=command_of(stage), seconds=seconds, results=[result]), ran=False
    )


def blocked(stage: str, cause: str) -> StageResult:
    """A stage that an earlier failure kept from starting. It is missing, and no second failure."""
    report = Report(
        command=command_of(stage),
        results=[Result(stage, Status.SKIPPED, message=f"did not run: {cause}")],
        missing=[f"{stage} did not run: {cause}"],
        details={"blocked": cause},
    )
    return StageResult(report, ran=False)


def _last_lines(output: str) -> str:
    return "\n".join(output.splitlines()[-_LAST_LINES:])


def load(path: Path) -> Report | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Report)
    except (OSError, msgspec.DecodeError):
        return None


def interrupted(stage: str, so_far: Report | None, seconds: float) -> StageResult:
    results = [] if so_far is None else so_far.results
    report = Report(command=command_of(stage), seconds=seconds, interrupted=True, results=results)
    return StageResult(report, ran=False)


def judge(stage: str, report: Report | None, ended: ProcessExit, output: str) -> StageResult:
    """Believe a report only if the process ended with the exit code that the report implies."""
    if report is not None and not report.interrupted:
        report.seconds = ended.seconds
        if ended.code == report.exit_code(failure_code(report)):
            return StageResult(report)
    _, refused, cause = f"\n{output}".rpartition("\nerror: ")
    if refused and ended.code == Exit.BAD_INPUT:
        return not_run(stage, cause.strip(), ended.seconds)._replace(refused=True)
    how = describe(ended)[1] or "it wrote no report"
    outcome = not_run(stage, f"{how}\n{_last_lines(output)}".strip(), ended.seconds)
    outcome.report.results[:0] = [] if report is None else report.results
    return outcome


def is_unreached(report: Report) -> bool:
    """Whether a stage judged nothing only because it kept to what the change reaches."""
    selection = report.details.get("selection")
    narrowed = selection and not selection["everything"] and selection.get("left_out") != 0
    return bool(narrowed) and report.verdict == "nothing judged" and not report.missing


def reproduce_with(report: Report, variables: Mapping[str, str]) -> None:
    """Put the variables that the gate set before each command that reproduces a result."""
    prefix = shlex.join(["env", *(f"{name}={value}" for name, value in variables.items())])
    prefix = Secrets(variables).hide(prefix)
    for result in report.results if variables else ():
        head, found, command = result.message.rpartition("\nreproduce: ")
        if found and "\n" not in command:
            result.message = f"{head}{found}{prefix} {command}"
        if "reproduce" in result.details:
            result.details["reproduce"] = f"{prefix} {result.details['reproduce']}"


def add_earlier(new: StageResult, old: StageResult, revision: str) -> StageResult:
    """Add the failures that only the settings of an earlier revision show."""
    report, label = new.report, f"with the settings of {revision}"
    report.seconds += old.report.seconds
    if old.refused or old.report.verdict == "nothing judged":
        # They name what is no longer made, such as a build folder. The new settings decide.
        cause = old.report.results[0].message if old.refused else "it judged nothing"
        report.results.append(
            Result(report.command.split()[0], Status.SKIPPED, 0, f"{label}: {cause}")
        )
        report.notes.append(f"not judged {label}: {cause}")
        return new
    failing = {result.id for result in report.failures}
    only_then = [result for result in old.report.failures if result.id not in failing]
    # Earlier settings know nothing of a test that the change adds.
    if added := sum("new" in result.details for result in only_then):
        report.notes.append(f"not counted: {plural(added, 'new test')} that failed only {label}")
    more = {
        result.id: replace(
            result,
            message=f"{label}: {result.message}",
            details={**result.details, "settings": revision},
        )
        for result in only_then
        if "new" not in result.details
    }
    report.results = [result for result in report.results if result.id not in more]
    report.results += more.values()
    return new


def keep_components(report: Report, chosen: Collection[str]) -> None:
    """Leave the other components' lines unjudged. A change that touches none owes nothing."""
    if not chosen or not report.results or report.results[0].id.endswith("/none"):
        return
    names = ", ".join(chosen)
    others = [result for result in report.results if result.id.rpartition("/")[0] not in chosen]
    for result in others:
        result.status = Status.SKIPPED
        result.message = f"not among the chosen components ({names})"
    if len(others) == len(report.results):
        details = {"measured": 0, "covered": 0, "missing": {}}
        message = f"no changed line owes a test in {names}"
        report.results.append(Result("default/none", Status.PASS, 0, message, details))
