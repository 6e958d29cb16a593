"""Errors in a user's files."""

import traceback
from pathlib import Path

from opvet.checking.compare.findings import describe_error
from opvet.errors import UsageError


def describe_error_in(path: Path, error: BaseException) -> str:
    """Name the file, its last line that the error passed through, and the cause."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == str(path.absolute())]
    cause = error.message if isinstance(error, UsageError) else describe_error(error)
    return f"{path}:{lines[-1]}: {cause}" if lines else f"{path}: {cause}"
