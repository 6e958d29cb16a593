"""The shell script that tunes the problems that an audit found untuned."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from opvet import files
from opvet.errors import UsageError
from opvet.redaction import Secrets
from opvet.report.replacing import require_replaceable
from opvet.tuning import driver
from opvet.tuning.problem import Problem

_HEAD = """\
#!/bin/sh
# opvet: one command per line
# Tunes {count} convolution problems on {arch}. Run it with sh, or over all cards with `opvet run`.
# Then install what it found: opvet tuning merge tuned -o ~/.config/miopen
"""
# 3 is SEARCH: tune every solver that has no record. Each card of each machine gets its own
# folder, so that no two searches write to one file. Under an inherited ROCR mask every card is
# HIP device 0, so `opvet run`'s own name for it comes first.
_ENVIRONMENT = (
    "MIOPEN_FIND_ENFORCE=3"
    ' MIOPEN_USER_DB_PATH="${TUNING_DIR:-tuned}/$(uname -n)'
    '-${OPVET_CARDS:-${HIP_VISIBLE_DEVICES:-0}}"'
)


def write(
    template: Path, gaps: Mapping[str, Mapping[str, Problem]], inputs: Sequence[Path | None]
) -> list[str]:
    """Write a script for each GPU, whose name replaces {arch} in the path. Return notes."""
    if len(gaps) > 1 and "{arch}" not in str(template):
        raise UsageError(
            f"{template}: each GPU needs a script of its own", "write --script 'tune-{arch}.sh'"
        )
    notes = []
    for arch, problems in gaps.items():
        path = Path(str(template).replace("{arch}", arch))
        files.require_apart(path, inputs, "give the script a name of its own")
        require_replaceable(path, "script")
        commands, beyond = [], []
        for key, problem in problems.items():
            if words := driver.arguments(problem):
                command = f"{_ENVIRONMENT} MIOpenDriver {' '.join(words)} -V 0 -i 1"
                commands.append(f"\n# name: {arch}/{key}\n{command}\n")
            else:
                beyond.append(key)
        tail = "".join(f"\n# MIOpenDriver cannot pose {key}\n" for key in beyond)
        text = _HEAD.format(count=len(commands), arch=arch) + "".join(commands) + tail
        files.write(path, Secrets().hide(text))
        with suppress(OSError):  # Some file systems have no modes, and sh needs none.
            if path.is_file():
                mode = path.stat().st_mode
                path.chmod(mode | (mode & 0o444) >> 2)
        notes.append(f"wrote {path}; tuning commands in it: {len(commands)}")
        if beyond:
            notes.append(
                f"{path}: MIOpenDriver cannot pose {len(beyond)} of the gaps, listed at its end;"
                " run your own program with MIOPEN_FIND_ENFORCE=3 to tune them"
            )
    return notes
