"""How a command ends when it cannot give a verdict: one message, and no earlier report left."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

from opvet.errors import UsageError

if TYPE_CHECKING:
    from opvet.results import Report

_REPORTS = ("json", "junit", "html")
_MATRICES = ("markdown", "csv")
_GROUPS = ("cover", "tuning")


class Ending:
    """Turns any exception into a message, an exit code and reports that say so.

    It finds the reports' paths in the raw arguments, since those may fail to parse.
    """

    def __init__(self, words: Sequence[str] = ()) -> None:
        self.so_far: Report | None = None
        self.reported = False
        """Whether the command has come to write its own reports."""
        names = list(takewhile(lambda word: not word.startswith("-"), words[:2]))
        self._command = " ".join(names if names and names[0] in _GROUPS else names[:1]) or "opvet"
        self._outputs = _outputs(words)

    def begin(self) -> None:
        """Withdraw the earlier reports, in case the command is killed before its first result."""
        from opvet.results import Report

        earlier = {f: p for f, p in self._outputs.items() if f in _REPORTS and os.path.exists(p)}
        _leave(Report(command=self._command, interrupted=True), earlier)

    @contextmanager
    def guard(self) -> Iterator[None]:
        try:
            yield
        except (click.exceptions.Exit, click.exceptions.NoArgsIsHelpError):
            raise
        except click.UsageError as error:
            self._fail(error.format_message())
        except UsageError as error:
            # A reader such as head leaves on purpose.
            self._fail(str(error), quietly=isinstance(error.__cause__, BrokenPipeError))
        except OSError as error:
            self._fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        except KeyboardInterrupt:
            from opvet.results import Exit

            self._report(None)
            click.echo("interrupted", err=True)
            sys.exit(Exit.INTERRUPTED)
        except Exception as error:
            import traceback

            # A fault of ours. Python would print it only once the filter for secrets is gone.
            self._report(f"opvet itself raised {error!r}")
            traceback.print_exc()
            sys.exit(1)

    def _fail(self, cause: str, quietly: bool = False) -> NoReturn:
        from opvet.redaction import Secrets
        from opvet.report.text import inert, printable
        from opvet.results import Exit

        self._report(cause)
        if not quietly:
            with suppress(UsageError):
                click.echo(f"error: {inert(printable(Secrets().hide(cause)))}", err=True)
        sys.exit(Exit.BAD_INPUT)

    def _report(self, cause: str | None) -> None:
        """Keep the results so far, with the cause or, for None, as interrupted."""
        from msgspec.structs import replace

        from opvet.redaction import Secrets
        from opvet.results import Report, Result, Status

        if self.reported:
            return
        report = replace(self.so_far or Report(command=self._command), interrupted=cause is None)
        if cause is not None:
            error = Result(self._command, Status.ERROR, message=f"could not run: {cause}")
            report.results = [*report.results, error]
        _leave(Secrets().hide_in(report), self._outputs)


def _outputs(words: Sequence[str]) -> dict[str, Path]:
    """Find the file for each form of report, unless another word names it too, or may mean to."""
    parts = [
        part for word in words for part in (word.split("=", 1) if word[:2] == "--" else [word])
    ]
    named = {
        flag[2:]: Path(value)
        for flag, value in zip(takewhile("--".__ne__, parts), parts[1:], strict=False)
        if flag[:2] == "--" and flag[2:] in (*_REPORTS, *_MATRICES) and value[:1] not in ("", "-")
    }
    places = [
        (before, os.path.realpath(part))
        for before, part in zip(["", *parts], parts, strict=False)
        if named and "\0" not in part
    ]
    # Elsewhere a folder is a fine place for a report. Here its reports are meant as inputs.
    folders = [place for _, place in places[1:] if words[0] == "report" and os.path.isdir(place)]
    return {
        form: path
        for form, path in named.items()
        if "\0" not in str(path)
        and {before for before, place in places if place == os.path.realpath(path)} == {f"--{form}"}
        and not (form == "json" and any(map(path.resolve().is_relative_to, folders)))
    }


def _leave(report: Report, outputs: dict[str, Path]) -> None:
    from opvet import files
    from opvet.report.replacing import holds, write_report
    from opvet.report.text import one_line

    for form, path in outputs.items():
        with suppress(UsageError):  # The cause may be this very file.
            if files.is_stream(path):
                continue
            if form in _REPORTS:
                write_report(report, form, path)
            elif os.path.exists(path) and holds(path, form):
                cause = report.results[-1].message if report.failures else "interrupted"
                files.write(path, f"opvet support: {one_line(cause)}\n")
