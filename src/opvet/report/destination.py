"""A file that a command's results go to."""

import importlib
import os
import re
from contextlib import suppress
from pathlib import Path

from opvet import files
from opvet.results import Report

_OUR_OPENING = re.compile(
    rb'\A\W*\{.*"schema"\s*:|<testsuites name="opvet |<meta name="generator" content="opvet',
    re.DOTALL,
)


class Destination:
    def __init__(self, form: str, path: Path) -> None:
        """`form` names the module that renders the report."""
        self.form, self.path = form, path
        self._file = Path(os.path.realpath(path))
        self._earlier = self._file.with_name(f".{self._file.name}.earlier")
        self.vacated = False
        """Whether an earlier report was set aside, and nothing has taken its place."""

    def vacate(self) -> None:
        """Set an earlier report aside, so that no reader takes it for this run's.

        Other files stay until there are results: a slip on the command line can name a source.
        """
        with suppress(OSError):
            if not files.is_stream(self.path):
                with self._file.open("rb") as stream:
                    ours = _OUR_OPENING.search(stream.read(512))
                if ours:
                    self._file.replace(self._earlier)
                    self.vacated = True

    def restore(self) -> None:
        if self.vacated:
            self.vacated = False
            with suppress(OSError):
                self._earlier.replace(self._file)

    def write(self, report: Report) -> None:
        files.write(self.path, importlib.import_module(f"opvet.report.{self.form}").render(report))
        self.vacated = False

    def drop_earlier(self) -> None:
        with suppress(OSError):
            self._earlier.unlink()
