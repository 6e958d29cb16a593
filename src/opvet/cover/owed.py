"""Which of a file's changed lines owe a test, and which of those have one."""

from bisect import bisect
from collections.abc import Container, Iterable
from pathlib import Path

from msgspec import Struct

from opvet.cover.record import FileCoverage
from opvet.cover.source import kernels
from opvet.cover.source.cpp import Outline
from opvet.cover.source.file import GPU_SUFFIXES, HEADER_SUFFIXES, Source, language, suffix

DEVICE_CODE = "GPU device code, which the host's counters cannot see"
BOTH_SIDES = "code for host and device, which this build does not use on the host"
LEFT_OUT = "left out of this build by #if"
COMPILE_TIME = "constexpr code, compiled to no instructions"


class Owed(Struct):
    counts: dict[int, int] = {}
    """How often each line that owes a test ran."""
    no_data: bool = False
    """Whether lines are owed and the data does not know the file."""
    outdated: str = ""
    """A data file from before the source's last edit, if that is why there is no data."""
    uncompiled: list[int] = []
    """The owed lines of functions that the data does not know."""
    unmeasurable: dict[int, str] = {}
    excluded: list[int] = []
    """The lines that would owe a test but for a marker."""

    @property
    def missing(self) -> list[int]:
        return sorted(line for line, count in self.counts.items() if not count)

    def leave_to_device(self, lines: Container[int]) -> None:
        """List as not measurable those of these lines that were owed."""
        owed = [line for line in (*self.counts, *self.uncompiled) if line in lines]
        self.unmeasurable.update(dict.fromkeys(owed, DEVICE_CODE))
        self.counts = {line: count for line, count in self.counts.items() if line not in lines}
        self.uncompiled = [line for line in self.uncompiled if line not in lines]


def judge(
    path: str,
    changed: list[int],
    source: Source,
    record: FileCoverage | None,
    root: Path,
    notes: list[str],
) -> Owed:
    if record:
        source.fit(record, path)
    counts = record.by_line() if record else {}
    owed = Owed({line: counts[line] for line in changed if line in counts})
    silent = [line for line in changed if line not in counts]
    if language(path) == "python":
        silent = [line for line in silent if not source.is_blank(line, b"#")]
        # Unless the parser knows better, every line of a file without data is owed.
        owed.uncompiled = [] if counts else silent
        try:
            if source.whole:
                _judge_python(owed, silent, source, counts, root)
        except SyntaxError as error:
            notes.append(f"{path}: cannot parse, so its lines are judged one by one: {error}")
    elif language(path) == "cpp" and (silent or may_hold_device_code(path, source)):
        _judge_cpp(owed, silent, source, counts, suffix(path))
    owed.counts.update(dict.fromkeys(owed.uncompiled, 0))
    marked = source.apply_markers(FileCoverage(), path)
    owed.excluded = sorted(
        {*owed.excluded, *marked.intersection([*owed.counts, *owed.unmeasurable])}
    )
    for line in owed.excluded:
        owed.counts.pop(line, None)
        owed.unmeasurable.pop(line, None)
    owed.no_data = not counts and bool(owed.counts)
    owed.uncompiled = [line for line in owed.uncompiled if counts and line in owed.counts]
    return owed


def may_hold_device_code(path: str, source: Source) -> bool:
    """A quick test, which spares most files the parsing."""
    if language(path) == "python":
        return bool(kernels.MENTION.search(source.text))
    return suffix(path) in GPU_SUFFIXES or b"__device__" in source.text or b"sycl::" in source.text


def _judge_python(
    owed: Owed, silent: list[int], source: Source, counts: dict[int, int], root: Path
) -> None:
    from opvet.cover.source import python

    parser, functions, bodies = python.parse(source.text, root)
    # The data has a statement under its first line alone.
    starts = set(map(parser.first_line, silent))
    owed.counts.update({line: counts[line] for line in starts if line in counts})
    owed.excluded = sorted(parser.excluded & parser.raw_statements & {*starts, *owed.counts})
    unknown = (starts & parser.statements).difference(counts)
    # Data may leave out statements by settings of its own. If it lacks all, it is older than they.
    if counts and owed.counts:
        spans = (range(function.first, function.body.stop) for function in functions)
        unknown &= _lines_without_data(spans, counts)
    owed.uncompiled = sorted(unknown)
    for body in bodies:
        # Triton's interpreter, and JAX as it traces, run a kernel's lines on the host.
        if not any(map(counts.get, body)):
            owed.leave_to_device(body)


def _judge_cpp(
    owed: Owed, silent: list[int], source: Source, counts: dict[int, int], kind: str
) -> None:
    outline = Outline(source.text)
    if counts and not outline.functions:
        return
    code = set(filter(outline.has_code, silent))
    in_lambdas = _device_lambdas(outline, counts, kind)
    owed.unmeasurable.update(dict.fromkeys(code & in_lambdas, DEVICE_CODE))
    code -= in_lambdas
    left_out = _lines_without_data(outline.conditionals(), counts) if counts else set()
    uncompiled = (
        set() if counts else code & outline.statements(source.whole, kind in HEADER_SUFFIXES)
    )
    for function in outline.functions:
        lines = code.intersection(function.lines)
        compiled = not counts.keys().isdisjoint(function.lines)
        if function.device and (not compiled or (kind in GPU_SUFFIXES and not function.host)):
            # nvcc puts a kernel's host stub on its first and last lines. That is not the kernel.
            stub = [line for line in function.lines if owed.counts.pop(line, None) is not None]
            lines.update(filter(outline.has_code, stub))
            # Outside GPU sources, a host test could reach such a function.
            reason = BOTH_SIDES if function.host and kind not in GPU_SUFFIXES else DEVICE_CODE
            owed.unmeasurable.update(dict.fromkeys(lines, reason))
            continue
        owed.unmeasurable.update(dict.fromkeys(lines & left_out, LEFT_OUT))
        if not compiled and function.compile_time:
            owed.unmeasurable.update(dict.fromkeys(lines, COMPILE_TIME))
        elif not compiled:
            uncompiled |= lines - left_out
        elif lines := lines - left_out:
            # gcov gives a statement only some of its lines. A change to any other needs it to run.
            for statement in outline.continued(function):
                counted = [line for line in statement if line in counts]
                for line in lines.intersection(statement) if counted else ():
                    nearest = counted[max(bisect(counted, line) - 1, 0)]
                    owed.counts[nearest] = counts[nearest]
    owed.uncompiled = sorted(uncompiled)
    owed.leave_to_device(in_lambdas)


def _device_lambdas(outline: Outline, counts: dict[int, int], kind: str) -> set[int]:
    """Find the lines of lambdas that only a device calls. nvcc compiles some for the host too."""
    lines: set[int] = set()
    for each in outline.device_lambdas():
        if (each.plain or kind in GPU_SUFFIXES) and not any(map(counts.get, each.body)):
            lines.update(each.body)
            # The first and last lines are the host's too, and are missed if it never got there.
            if any(map(counts.get, each.statement)):
                lines.update(line for line in each.lines if not counts.get(line))
    return lines


def _lines_without_data(spans: Iterable[range], counts: dict[int, int]) -> set[int]:
    return {line for span in spans if counts.keys().isdisjoint(span) for line in span}
