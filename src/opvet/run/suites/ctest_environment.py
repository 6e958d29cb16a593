"""The environment that CMake gives a test: its properties, then a `cmake -E env` prefix."""

import os
from collections.abc import Sequence

from opvet.devices.cards import Changes
from opvet.run.model import LaunchError

_SEPARATORS = {"string": "", "path_list": os.pathsep, "cmake_list": ";"}


def from_properties(assignments: Sequence[str], modifications: Sequence[str]) -> Changes:
    assigned: Changes = {"CTEST_INTERACTIVE_DEBUG_MODE": "1"}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        assigned[name] = value if equals else None
    modified: Changes = {}
    for modification in modifications:
        name, _, rest = modification.partition("=")
        operation, colon, value = rest.partition(":")
        kind, _, side = operation.rpartition("_")
        if colon and operation == "reset":
            modified.pop(name, None)
        elif colon and operation in ("set", "unset"):
            modified[name] = value if operation == "set" else None
        elif colon and kind in _SEPARATORS and side in ("append", "prepend"):
            old = modified.get(name, assigned.get(name, os.environ.get(name)))
            parts = [old, value] if old else [value]
            modified[name] = _SEPARATORS[kind].join(parts if side == "append" else parts[::-1])
        else:
            raise LaunchError(f'ENVIRONMENT_MODIFICATION "{modification}" has no known operation')
    return {name: value for name, value in (assigned | modified).items() if name}


def unwrap(argv: list[str]) -> tuple[list[str], Changes]:
    """Split `cmake -E env NAME=VALUE... COMMAND...`. Leave any other command as it is."""
    if os.path.basename(argv[0]) not in ("cmake", "cmake3") or argv[1:3] != ["-E", "env"]:
        return argv, {}
    changes: Changes = {}
    for index, word in enumerate(argv[3:], 3):
        name, equals, value = word.partition("=")
        if name == "--unset" and value:
            changes[value] = None
        elif word == "--" and argv[index + 1 :]:
            return argv[index + 1 :], changes
        elif word.startswith(("-", "=")):
            break
        elif equals:
            changes[name] = value
        else:
            return argv[index:], changes
    return argv, {}
