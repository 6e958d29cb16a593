"""Cobertura XML, read as a stream."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO
from xml.parsers import expat

from opvet.cover.paths import is_absolute
from opvet.cover.record import Entry, FileCoverage, holding, read_count, tally
from opvet.errors import UsageError

_CONDITIONS = re.compile(r"\((\d{1,4})/(\d{1,4})\)")
_CHUNK = 1 << 20
_LONGEST_TAG = 8 << 20
_LONGEST_SOURCE = 1 << 16
_DEEPEST = 64


def read(path: Path, label: str, wanted: Callable[[str], bool], notes: list[str]) -> list[Entry]:
    reader = _Reader(label, wanted, notes, path.stat().st_size)
    try:
        with path.open("rb") as stream:
            reader.read(stream)
    except expat.ExpatError as error:
        raise UsageError(
            f"{label}:{error.lineno}: not valid XML: {expat.ErrorString(error.code)}",
            "if the file is truncated, produce it again",
        ) from error
    except (LookupError, ValueError) as error:
        cause = f"no {error} attribute" if isinstance(error, KeyError) else error
        place = f"{label}:{reader.parser.CurrentLineNumber}"
        raise UsageError(f"{place}: not Cobertura XML: {cause}") from error
    roots = [root for text in reader.sources if (root := text.strip())]
    return [
        Entry(
            tuple(f"{root}/{name}" for root in roots if not is_absolute(name)) or (name,),
            holding(record) if record else None,
        )
        for name, record in reader.classes
    ]


class _Reader:
    def __init__(
        self, label: str, wanted: Callable[[str], bool], notes: list[str], size: int
    ) -> None:
        self.sources: list[str] = []
        self.classes: list[tuple[str, FileCoverage | None]] = []
        self._label, self._wanted, self._notes = label, wanted, notes
        self._record: FileCoverage | None = None
        self._method: bytes | None = None
        self._depth = 1
        # A few bytes can claim thousands of branches.
        self._branches_left = size + 100_000
        self.parser = expat.ParserCreate()
        self.parser.StartElementHandler = self._start_document
        self.parser.EntityDeclHandler = self._refuse_entity

    def read(self, stream: BinaryIO) -> None:
        while chunk := stream.read(_CHUNK):
            self.parser.Parse(chunk)
            # Expat reads an unfinished tag again with each chunk.
            if stream.tell() - self.parser.CurrentByteIndex > _LONGEST_TAG:
                raise ValueError("a tag or a comment is longer than 8 MiB")
        self.parser.Parse(b"", True)

    def _refuse_entity(self, *declaration: object) -> None:
        raise ValueError("it declares an entity")

    def _start_document(self, tag: str, attributes: dict[str, str]) -> None:
        # Clover's root is <coverage> too.
        if tag != "coverage" or "clover" in attributes:
            raise ValueError(f"it is another format, with the root <{tag}>")
        self.parser.StartElementHandler = self._start
        self.parser.EndElementHandler = self._end

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        self._depth += 1
        if self._depth > _DEEPEST:
            raise ValueError(f"its elements nest more than {_DEEPEST} deep")
        if tag == "line":
            if self._record:
                self._add_line(self._record, attributes)
        elif tag == "class":
            if not (name := attributes["filename"].strip()) or "\n" in name:
                raise ValueError("a class's filename is empty or has a line break")
            self._record = FileCoverage() if self._wanted(name) else None
            self.classes.append((name, self._record))
        elif tag == "method":
            self._method = (attributes["name"] + attributes.get("signature", "")).encode()
        elif tag == "source":
            self.sources.append("")
            self.parser.CharacterDataHandler = self._add_to_source

    def _end(self, tag: str) -> None:
        self._depth -= 1
        if tag == "method":
            self._method = None
        elif tag == "class":
            self._record = None
        elif tag == "source":
            self.parser.CharacterDataHandler = None

    def _add_to_source(self, text: str) -> None:
        self.sources[-1] += text
        if len(self.sources[-1]) > _LONGEST_SOURCE:
            raise ValueError("a source folder is longer than 64 KiB")

    def _add_line(self, record: FileCoverage, attributes: dict[str, str]) -> None:
        if not 0 <= (line := int(attributes["number"])) < 2**32:
            raise ValueError(f"line number {line}")
        count = read_count(attributes["hits"].encode(), self._label, self._notes)
        if self._method is not None:
            # A method repeats lines of its class. Its first line stands for its calls.
            if name := b" ".join(self._method.split()):
                record.starts[name] = line
                tally(record.calls, [(name, count)])
            self._method = b""
            return
        record.lines.append(line)
        record.counts.append(count)
        # The format says how many branches were taken, but not which or how often.
        if conditions := _CONDITIONS.search(attributes.get("condition-coverage", "")):
            taken, total = map(int, conditions.groups())
            self._branches_left -= total
            if self._branches_left < 0:
                raise ValueError("it claims far more branches than it has bytes")
            record.branches.add_line(line, (int(index < taken) for index in range(total)))
