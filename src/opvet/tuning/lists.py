"""Problems read from lists of commands or keys, and from MIOpen's logs."""

import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import pairwise

from opvet.errors import UsageError
from opvet.tuning import conv_test, driver
from opvet.tuning.problem import FIND_KEY, PERF_KEY, Problem, parse_find_key, parse_perf_key

_LOG_MARK = re.compile(r"MIOpen(?:\((?:HIP|OpenCL)\)|: \w+ \[| (?:Forward|Backward) )")
_PROGRAM = re.compile(r"""MIOpenDriver(?:\.exe)?["']?\s+""")
_BARE_COMMAND = re.compile(r"conv\w* +-\S")
_TEST = re.compile(r"^--input\b|--pads_strides_dilations|--filter_dims|--weights\s+\d+\s+\d")
_LOOKUP = re.compile(r"Looking for key (?:(\S+) in )?")
_SQL_VALUES = re.compile(r"\[([NCDHW]+,\w+,[FBW]),((?:\d+,){20}\d+)\]")
_KEY_LINE = re.compile(r"(?:gfx\w+/)?(\d+[-x]\d+[-x][\w-]+)(?:=.*)?")
_COMMENT = re.compile(r"\s+#(?!\d).*")
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")
_NEEDS_SHELL = "\"'\\#;|&<>"


class Listing:
    """The problems in one list or log."""

    def __init__(self, name: str, lines: Iterable[str]) -> None:
        self.name = name
        self.problems: list[Problem] = []
        self._looked_up: list[Problem] = []
        self._perf_rows: list[Problem] = []
        self._is_log = False
        self._seen: set[str] = set()
        self._other_operations: Counter[str] = Counter()
        self._other_lines = 0
        self._place = name
        first_other = None
        for number, line in _joined(lines):
            self._place = f"{name}:{number}"
            try:
                understood = self._read(line)
            except ValueError as error:
                raise UsageError(f"{self._place}: {error}") from error
            if not understood:
                # PowerShell's >> adds UTF-16 to a log that began as UTF-8.
                if "M\0I\0O\0p\0e\0n" in line:
                    raise _unreadable(self._place, line)
                self._other_lines += 1
                first_other = first_other or (self._place, line)
        # Only the end tells whether this was a log, in which other lines are to be expected.
        if first_other and not self._is_log:
            raise _unreadable(*first_other)
        self._prefer_exact_lines()

    def notes(self) -> Iterator[str]:
        if self._other_lines:
            yield f"{self.name}: other log lines passed over: {self._other_lines}"
        if others := self._other_operations:
            counts = ", ".join(f"{count} {name}" for name, count in others.most_common())
            yield f"{self.name}: commands for other operations passed over: {counts}"

    def _read(self, line: str) -> bool:
        logged = "MIOpen(" in line or "MIOpen " in line or "MIOpen: " in line
        if logged and not self._is_log:
            self._is_log = bool(_LOG_MARK.search(line))
        if "#" in line and not logged:
            line = _COMMENT.sub("", line)
        if "MIOpenDriver" in line and len(parts := _PROGRAM.split(line)) > 1:
            for before, command in pairwise(parts):
                self._read_command(command, "Command [" in before)
            return True
        if logged and (lookup := _LOOKUP.search(line)):
            if not lookup[1]:
                raise ValueError("the logged key is cut short")
            return self._read_key(lookup[1], self._looked_up)
        if logged and (row := _SQL_VALUES.search(line)):
            return self._read_key(f"{row[2]},{row[1]}".replace(",", "x"), self._looked_up)
        if logged and "Convolution] " in line and "Command [" in line:
            raise ValueError("the logged command is cut short")
        if _TEST.search(line):
            self._add(conv_test.parse(_words(line)), self.problems)
            return True
        if _BARE_COMMAND.match(line):
            self._read_command(line, logged=False)
            return True
        key = _KEY_LINE.fullmatch(line)
        return key is not None and self._read_key(key[1], self.problems)

    def _read_command(self, command: str, logged: bool) -> None:
        # A log repeats each command at every step.
        if logged:
            if command in self._seen:
                return
            if command.startswith("conv"):
                self._seen.add(command)
        operation, *words = _words(command) or [""]
        if _meant_as_convolution(operation) or not operation[:1].isalpha():
            self._add(driver.parse(operation, words, logged), self.problems)
        else:
            self._other_operations[operation] += 1

    def _read_key(self, key: str, into: list[Problem]) -> bool:
        if key not in self._seen:
            if FIND_KEY.fullmatch(key):
                self._add([parse_find_key(key)], into)
            elif PERF_KEY.fullmatch(key):
                self._add([parse_perf_key(key)], self._perf_rows)
            else:
                return False
            self._seen.add(key)
        return True

    def _add(self, problems: list[Problem], into: list[Problem]) -> None:
        for problem in problems:
            problem.source = self._place
        into += problems

    def _prefer_exact_lines(self) -> None:
        """Drop guesses where a detailed log also says outright what MIOpen looked for."""
        if self._looked_up:
            exact = set(map(_outline, self._looked_up))
            sure = [p for p in self.problems if not p.doubt or _outline(p) not in exact]
            self.problems = sure + self._looked_up
        if self._perf_rows:
            covered = {problem.keys()[1] for problem in self.problems}
            self.problems += [row for row in self._perf_rows if row.keys()[1] not in covered]


@cache
def _meant_as_convolution(operation: str) -> bool:
    """MIOpen keeps adding operations, so only a name near a convolution's counts as a slip."""
    stem = re.sub(r"(b?fp|int)\d+$", "", operation.lower())
    return stem.startswith("conv") or (len(stem) <= 5 and len(set(stem) & set("conv")) >= 3)


def _numbered(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Number the lines as grep does, though a progress bar redraws itself within one."""
    for number, line in enumerate(lines, 1):
        for part in line.rstrip("\r\n").split("\r"):
            yield number, part


def _joined(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Number the lines, dropping blanks and comments and joining a command's continued lines."""
    start, held = 0, ""
    for number, line in _numbered(lines):
        # Colours come from a terminal or grep, and hard spaces from a web page.
        line = (_COLOUR.sub("", line) if "\x1b" in line else line).replace("\xa0", " ").strip()
        if held:
            line, held = f"{held} {line}".strip(), ""
        else:
            start = number
        # A container build puts "#12 " before each line of its log.
        if not line or (line[0] == "#" and not (line[1:2].isdigit() and "MIOpen(" in line)):
            continue
        if line[-1] == "\\":
            held = line[:-1]
        else:
            yield start, line
    if held:
        yield start, held


def _outline(problem: Problem) -> tuple[object, ...]:
    """What a layer's logged command and its keys have in common, transposed or not."""
    layer = problem.layer
    channels = frozenset((layer.in_channels, layer.out_channels))
    size = layer.size if layer.transposed else problem.output
    return layer.batch, channels, size, layer.kernel, layer.padding, layer.stride


def _words(command: str) -> list[str]:
    """Split a shell command, up to its first comment, redirection or separator."""
    if not any(map(command.__contains__, _NEEDS_SHELL)):
        return command.split()
    # "-#" and "-&" are flags.
    return shlex.split(re.split(r"\s#|\s\d>|(?<![-\\])[;|&<>]", command, maxsplit=1)[0])


def _unreadable(place: str, line: str) -> UsageError:
    if "\0" in line:
        return UsageError(f"{place}: not UTF-8 text", "save the file as UTF-8")
    return UsageError(
        f'{place}: cannot read "{line[:60]}{"..." * (len(line) > 60)}"',
        "a line is a MIOpenDriver command, test_conv flags, a find-db key or a # comment;"
        " if this is a log, it has no line from MIOpen: set MIOPEN_ENABLE_LOGGING_CMD=1",
    )
