"""A GoogleTest executable, one process for each case."""

import os
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from opvet.devices.cards import Changes
from opvet.errors import UsageError
from opvet.processes.logs import Log
from opvet.processes.pool import Launch, ProcessExit, describe, run_alone
from opvet.results import Status
from opvet.run.model import Attempt, ProcessReport, Test, Verdict

# Inherited values would drop cases, or hide the lines that show that one ran.
_PLAIN: Changes = dict.fromkeys(
    f"GTEST_{name}" for name in ("TOTAL_SHARDS", "SHARD_INDEX", "BRIEF", "COLOR", "OUTPUT")
)
# Patterns of bounded length need only a window of the log at a time.
_FAILURE = re.compile(rb"(?m)^(.{1,500}): Failure\n(.{0,9999}(?:\n  .{0,9999}){0,4})")
_LISTING_SECONDS = 120
# A program's closing lines, in colour or not, and what shows that a case was judged.
_PASSED = rb"\[  PASSED  \] (?:\x1b\[m)?"
_SUMMARY, _SOME_PASSED = re.compile(_PASSED + rb"\d{1,9} tests?\."), re.compile(_PASSED + rb"[1-9]")
_FAILED, _SKIPPED = re.compile(rb"\[  FAILED  \] "), re.compile(rb"\[  SKIPPED \] |: Skipped\n")
_USAGE = re.compile(rb"This program contains tests written using Google Test")
_NO_RUN = re.compile(r"(?i)\bgtest_(?:list_tests(?!=[0f])|repeat=0)\b")
_STARTED = re.compile(rb"\[ RUN      \] ")
_SET_UP_SKIPPED = re.compile(rb"Global test environment set-up\.\n.{0,9999}: Skipped\n")


@dataclass(eq=False, kw_only=True)
class GoogleTest(Test):
    program: str

    def launch(self, attempt: Attempt) -> Launch:
        argv = [self.program, f"--gtest_filter={self.name}"]
        return Launch(argv, os.getcwd(), _PLAIN | attempt.masks, attempt.log, attempt.timeout)

    def inputs(self) -> list[str]:
        return [self.program]

    def judge(self, attempt: Attempt, ended: ProcessExit, log: Log) -> ProcessReport:
        status, message = describe(ended)
        name = re.escape(self.name).encode()
        if status is Status.PASS:
            if log.search([re.compile(rb"\[  FAILED  \] %b\b" % name)]):
                status, message = Status.FAIL, "it failed, though the program exited with 0"
            elif log.search([re.compile(rb"\[  SKIPPED \] %b\b|: Skipped\n" % name)]):
                reason = log.search([re.compile(rb": Skipped\n(?!\[)(.+)")])
                status = Status.SKIPPED
                message = reason[1].decode(errors="replace") if reason else "GTEST_SKIP"
            elif not log.search([re.compile(rb"\[       OK \] %b\b|\[  PASSED  \] 1 test" % name)]):
                status, message = Status.ERROR, "the program exited with 0 before the case ended"
        elif status is Status.FAIL and (where := log.search([_FAILURE])):
            message = " ".join(b": ".join(where.groups()).decode(errors="replace").split())[:300]
        return ProcessReport([Verdict(self.id, status, ended.seconds, message)])


def came_to_an_end(log: Log) -> bool:
    return bool(log.search([_SUMMARY]))


def doubt_a_pass(verdict: Verdict, log: Log, argv: list[str], env: Changes) -> None:
    """Take back the pass of a command in whose GoogleTest programs no case was judged."""
    if not came_to_an_end(log):
        # An unknown --gtest_ flag prints the usage, and exits with 0.
        settings = (f"{name}={value}" for name, value in env.items() if value)
        if log.search([_USAGE]) or _NO_RUN.search(" ".join([*argv, *settings])):
            verdict.status = Status.SKIPPED
            verdict.message = verdict.note = "GoogleTest ran no case"
        return
    if log.search([_FAILED]):
        return
    # When its environment skips, GoogleTest runs no case, and counts them all as passed.
    if log.search([_SOME_PASSED]) and (log.search([_STARTED]) or not log.search([_SET_UP_SKIPPED])):
        return
    verdict.status = Status.SKIPPED
    if log.search([_SKIPPED]):
        verdict.message = "GoogleTest skipped every case"
    else:
        verdict.message = verdict.note = "GoogleTest ran no case"


def load(path: Path) -> list[GoogleTest]:
    program = os.path.abspath(path)
    with tempfile.TemporaryDirectory() as folder:
        argv, listing = [program, "--gtest_list_tests"], os.path.join(folder, "list")
        launch = Launch(argv, os.getcwd(), _PLAIN, listing, _LISTING_SECONDS)
        status, cause = describe(run_alone(launch))
        log = Log(listing)
        if status.fails:
            raise UsageError(f"{path} --gtest_list_tests: {cause}\n{log.tail(lines=10)}".rstrip())
        names = names_in(log.read(0, log.size).decode(errors="replace"))
    if not names:
        raise UsageError(f"{path}: --gtest_list_tests lists no case", "is it a GoogleTest program?")
    return [
        GoogleTest(id=name, program=program, skip="disabled" if _is_disabled(name) else None)
        for name in names
    ]


def names_in(listing: str) -> list[str]:
    names, suite = [], None
    for line in listing.splitlines():
        if match := re.fullmatch(r"(\S+\.)(?:  # .*)?", line):
            suite = match[1]
        elif suite and (match := re.fullmatch(r"  (\S+)(?:  # .*)?", line)):
            names.append(suite + match[1])
    return names


def _is_disabled(name: str) -> bool:
    runs_anyway = os.environ.get("GTEST_ALSO_RUN_DISABLED_TESTS", "0") != "0"
    return not runs_anyway and re.search(r"(^|[./])DISABLED_", name) is not None
