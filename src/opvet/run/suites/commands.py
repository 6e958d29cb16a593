"""A shell script that declares each of its lines an independent command for one card."""

import os
import re
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from opvet import files
from opvet.errors import UsageError
from opvet.processes.logs import Log
from opvet.processes.needs import Need
from opvet.processes.pool import Launch, ProcessExit, describe
from opvet.run.model import Attempt, ProcessReport, Test, Verdict

HEADER = "# opvet: one command per line"
_SETTING = r"(cd|pushd|export|set|unset|source|\.|ulimit|umask)(\s[^;&|]*)?"
_ASSIGNMENT = r"""\w+=("[^"(`]*"|'[^']*'|[^\s"'(`;&|])*"""
_FAULTS = (
    (r"(?<!\\)(\\\\)*\\$", "a command may not go on to the next line", "join the lines"),
    (
        r"(?<![\\&])&$",
        "a command in the background would pass whatever it does",
        "remove the &: opvet runs the lines side by side",
    ),
    (
        rf"^({_SETTING}|{_ASSIGNMENT});?$",
        "this would not reach the other lines, since each has a shell of its own",
        "put it before each command, with && between",
    ),
)
"""Lines that mean one thing in a script and another alone: a pattern, the cause and the cure."""


@dataclass(eq=False, kw_only=True)
class Command(Test):
    argv: list[str]

    def launch(self, attempt: Attempt) -> Launch:
        return Launch(self.argv, os.getcwd(), attempt.masks, attempt.log, attempt.timeout)

    def judge(self, attempt: Attempt, ended: ProcessExit, log: Log) -> ProcessReport:
        status, message = describe(ended)
        return ProcessReport([Verdict(self.id, status, ended.seconds, message)])


def load(path: Path) -> list[Command]:
    text = files.read_text(path)
    if "\0" in text:
        number = text.count("\n", 0, text.index("\0")) + 1
        raise UsageError(f"{path}:{number}: a NUL character", "save the file as UTF-8")
    lines = [line.strip(" \t") for line in text.split("\n")]
    # The kernel takes all that follows the interpreter as one argument.
    shell = lines[0][2:].split(None, 1) if lines[0].startswith("#!") else []
    opening = takewhile(lambda line: line[:1] in ("", "#"), lines)
    if _words(HEADER) not in map(_words, opening):
        raise UsageError(
            f"{path}:{1 + lines[0].startswith('#!')}: not a command list",
            f'if each line is an independent command, make this line "{HEADER}"',
        )
    commands, name = [], None
    for number, line in enumerate(lines, 1):
        if named := re.fullmatch(r"#\s*name:\s*(.+)", line, re.IGNORECASE):
            name = named[1]
        elif line and not line.startswith("#"):
            for pattern, cause, cure in _FAULTS:
                if re.search(pattern, line):
                    raise UsageError(f"{path}:{number}: {cause}", cure)
            argv = [*(shell or ["/bin/sh"]), "-c", line, str(path)]
            commands.append(Command(id=name or line, argv=argv, need=Need(exclusive=True)))
            name = None
    return commands


def _words(line: str) -> list[str]:
    return re.findall(r"\w+", line.lower())
