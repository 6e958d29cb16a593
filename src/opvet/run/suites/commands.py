"""A shell script that declares each of its lines an independent command for one card."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from opvet import files
from opvet.errors import UsageError
from opvet.run.logs import Log
from opvet.run.model import Attempt, Outcome, Test, Verdict, describe
from opvet.run.needs import Need
from opvet.run.processes import Exit, Launch

HEADER = "# opvet: one command per line"


@dataclass(eq=False, kw_only=True)
class Command(Test):
    argv: list[str]

    def launch(self, attempt: Attempt) -> Launch:
        return Launch(self.argv, os.getcwd(), attempt.masks, attempt.log, attempt.timeout)

    def judge(self, attempt: Attempt, ended: Exit, log: Log) -> Outcome:
        status, message = describe(ended)
        return Outcome([Verdict(self.id, status, ended.seconds, message)])


def load(path: Path) -> list[Command]:
    lines = [line.strip(" \t") for line in files.read_text(path).split("\n")]
    # The kernel takes all that follows the interpreter as one argument.
    shell = lines[0][2:].split(None, 1) if lines[0].startswith("#!") else []
    header = int(lines[0].startswith("#!"))
    if lines[header : header + 1] != [HEADER]:
        raise UsageError(
            f"{path}:{header + 1}: not a command list",
            f'if each line is an independent command, make this line "{HEADER}"',
        )
    commands, name = [], None
    for number, line in enumerate(lines[header + 1 :], header + 2):
        if named := re.fullmatch(r"#\s*name:\s*(.+)", line):
            name = named[1]
        elif line and not line.startswith("#"):
            if (len(line) - len(line.rstrip("\\"))) % 2:
                raise UsageError(f"{path}:{number}: a command may not go on to the next line")
            argv = [*(shell or ["/bin/sh"]), "-c", line, str(path)]
            commands.append(Command(id=name or line, argv=argv, need=Need(exclusive=True)))
            name = None
    return commands
