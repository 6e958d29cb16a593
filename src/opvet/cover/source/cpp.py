"""An outline of a C++ source, for the lines on which coverage data is silent.

It finds function bodies by their braces, without the preprocessor or types. It never overrules
a count from gcov, except in GPU code. tree-sitter's grammar is no substitute: it cannot parse the
macros around declarations that most libraries have.

A device lambda is not measurable unless it ran on the host, or is marked for the host too and its
function calls it by name or gives it to a std:: algorithm. A macro such as GPU_LAMBDA marks one
only in .cu, .cuh and .hip files.
"""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from opvet import cxx

LITERAL, COMMENT = map(str.encode, cxx.literal_and_comment(closed=True))
_WHOLE_DIRECTIVE = rb'#(?:[^\\\n/"]++|\\\r?.|"[^"\n]*"|//[^\n]*|/\*.*?\*/|[/"])*+'
NOT_CODE = re.compile(b"|".join([LITERAL, COMMENT, _WHOLE_DIRECTIVE]), re.S)
_DIRECTIVE = re.compile(rb"#\s*(if|el|endif|define)(ndef|\s*!\s*defined)?[\s(]*(\w*)")
_BRACE = re.compile(rb"[{}]")
_WORD = re.compile(rb"\w")
_ARGUMENTS = re.compile(rb"<[^<>]*>")
_ATTRIBUTE = re.compile(
    rb"\b(?:alignas|decltype|__\w+|[A-Z_][A-Z\d_]+(?=\s*\([^()]*\)\s*\w))\s*\((?:[^()]|\([^()]*\))*\)"
)
_BARE_MACROS = re.compile(
    rb"(?:\s*[A-Z_][A-Z\d_]+(?:\([^()]*\))?[ \t\r]*\n(?=\s*(?:[\w[]|\Z)))*\s*"
)
_MACRO_CALL = re.compile(rb"[A-Z_][A-Z\d_]+\w*\s*\(")
_NAMESPACE = re.compile(rb'(?:\bnamespace\b[^()]*|\bextern\s*""\s*)$')
_TYPE = re.compile(rb".*\b(?:class|struct|union|enum)\b(.*)", re.S)
_LAMBDA = re.compile(rb"(?:^|[=(,])\s*\[[^][]*\]\s*(?:\((?:[^()]|\([^()]*\))*\)[^(),]*)?$")
_MEMBER_LIST = re.compile(rb"\)\s*(?:noexcept|try)?\s*:(?!:)")
_DEVICE = re.compile(rb"\b(?:__global__|__device__|(?:[A-Z\d_]+_|HOST)?DEVICE)\s+\w")
# What marks a lambda for a device: CUDA's words, a macro for them, or a work item of SYCL's.
_DEVICE_LAMBDA = re.compile(
    rb"(?:(?P<plain>\b__device__(?:\s+__host__)?|\]\s*(?=\([^()]*\bsycl::(?:nd_item|item|id)\b))"
    rb"|\b[A-Z_]*_LAMBDA|\]\s*[A-Z_]*DEVICE)"
    rb"\s*(?:\((?:[^(){};]|\([^()]*\))*\)[^(){};]*|mutable\s*)?\{"
)
_ASSIGNED = re.compile(rb"(\w+)\s*=\s*(?:\[[^][]*\]?[\s\w]*(?:\([^{;]*)?)?$")
_ALGORITHM = rb"\bstd::(?!move|forward|c?ref|make_|bind|tie)\w+\s*\([^;]*"
_HOST = re.compile(rb"\b__host__\b|HOST_?DEVICE\b")
_COMPILE_TIME = re.compile(rb"\b(?:constexpr|consteval|concept)\b")
_STATEMENT = re.compile(rb"[^;\s][^;]*")
_DECLARATION = re.compile(
    rb"(?:using|typedef|template|static_assert|namespace|import|export|module|\w*DECLARE_\w+)\b"
    rb"|(?!(?:return|throw|else|delete|goto|case|do)\b)"
    rb'(?:\[\[.*?\]\]\s*)?[\w:"]+(?:\(+[^()]*\)+(?=\s+\w))?[\s*&]*[\s*&](?:[A-Za-z_:"~]|\(\s*\*)'
    rb"|.*=\s*(?:default|delete)\s*$",
    re.S,
)
_RUNS = re.compile(rb'^[^(=]*+=.*\w\s*\(|^[^(]*\w\s*\(\s*["\d]', re.S)


class Function(NamedTuple):
    lines: range
    """From its name to its closing brace."""
    device: bool
    host: bool
    compile_time: bool
    offsets: tuple[int, int, int]
    """Of its head, its opening brace and its end, in the code less comments and literals."""


class DeviceLambda(NamedTuple):
    lines: range
    """From its mark to its closing brace."""
    body: range
    """The lines that lie wholly between its braces."""
    statement: range
    """The lines of the host's statement that makes it."""
    plain: bool
    """Whether its mark is no macro, which a build for the host could define away."""


class Outline:
    def __init__(self, text: bytes) -> None:
        self._text = text
        self._directives: list[re.Match[bytes]] = []
        self._code = NOT_CODE.sub(self._blank, text)
        self._scopes: list[tuple[int, int]] = []
        """The stretches of code that lie directly in a namespace."""
        self.functions = list(self._find_functions())

    def _blank(self, match: re.Match[bytes]) -> bytes:
        if match[0].startswith(b"#"):
            self._directives.append(match)
        return b'""' * (match[0][0] in b"\"'") + b"\n" * match[0].count(b"\n")

    @cached_property
    def _lines(self) -> list[bytes]:
        return self._code.split(b"\n")

    def has_code(self, line: int) -> bool:
        """Whether a line holds more than comments, directives and punctuation."""
        text = self._lines[line - 1] if line <= len(self._lines) else b""
        return text.strip(b"{}(); \t\r") not in (b"", b"else", b"try", b"do")

    def _find_functions(self) -> Iterator[Function]:
        code, line_at = self._code, _LineCounter(self._code)
        namespaces = [True]
        start = position = 0
        after_type = False
        while brace := _BRACE.search(code, position):
            at, position = brace.span()
            head_start = max(start, code.rfind(b";", start, at) + 1)
            head = code[head_start:at]
            kind = _classify(head) if brace[0] == b"{" else "end"
            if kind == "argument":
                position = _closing(code, position)
                continue
            if namespaces[-1]:
                # What follows a type's or an initializer's braces ends that declaration.
                first = code.find(b";", start, head_start) + 1 if after_type else start
                self._scopes.append((first or start, head_start))
            after_type = False
            if kind == "function":
                end = _closing(code, position)
                if _WORD.search(code, position, end) or _MEMBER_LIST.search(head):
                    name = head.find(b"(", _after_macros(head.rstrip()))
                    first = line_at(head_start + name if name >= 0 else at)
                    yield Function(
                        range(first, line_at(end - 1) + 1),
                        bool(_DEVICE.search(head)),
                        bool(_HOST.search(head)),
                        bool(_COMPILE_TIME.search(head)),
                        (head_start, at, end),
                    )
                position = end
            elif kind != "end":
                namespaces.append(kind == "namespace")
            elif len(namespaces) > 1:
                after_type = not namespaces.pop()
            start = position
        self._scopes.append(
            (code.find(b";", start) + 1 or start if after_type else start, len(code))
        )

    def statements(self, whole: bool, header: bool) -> set[int]:
        """Find the lines outside functions that are more than declarations.

        In part of a file, these may well lie in a function whose start is not known.
        A macro is taken to declare something in a header, and to define something elsewhere.
        """
        lines: set[int] = set()
        line_at = _LineCounter(self._code)
        for start, end in self._scopes:
            for statement in _STATEMENT.finditer(self._code, start, end):
                skipped = _after_macros(statement[0])
                text = _without_arguments(statement[0][skipped:])
                if not text or (header and whole and _MACRO_CALL.match(text)):
                    continue
                runs = _RUNS.search(text) if whole else b"=" in text
                declares = _DECLARATION.match(text) and not runs
                if not declares and not re.search(rb"\b(constexpr|using|template)\b", text):
                    lines.update(
                        range(line_at(statement.start() + skipped), line_at(statement.end()) + 1)
                    )
        return lines

    def device_lambdas(self) -> Iterator[DeviceLambda]:
        """Find the lambdas that are marked for a device, less those that the host calls too."""
        code, line_at = self._code, _LineCounter(self._code)
        for match in _DEVICE_LAMBDA.finditer(code):
            at, opened = match.span()
            start = max(code.rfind(mark, 0, at) for mark in (b";", b"{", b"}")) + 1
            head, end = code[start:at].lstrip(), _closing(code, opened)
            for_host = b"__device__" not in match[0] or b"__host__" in head[-20:] + match[0]
            if for_host and (re.search(_ALGORITHM, head) or _is_called(head, code, end)):
                continue
            first = line_at(at)
            brace, last = (first + code.count(b"\n", at, place) for place in (opened, end))
            yield DeviceLambda(
                range(first, last + 1),
                range(brace + 1, last),
                range(first - head.count(b"\n"), last + 1),
                bool(match["plain"]),
            )

    def continued(self, function: Function) -> Iterator[list[int]]:
        """Yield the lines of each of a function's statements that has several."""
        statement = []
        for line in function.lines:
            if text := self._lines[line - 1].rstrip():
                statement.append(line)
            if text.endswith((b";", b"{", b"}", b":")) and not text.endswith((b"= {", b"({")):
                if len(statement) > 1:
                    yield statement
                statement = []

    def conditionals(self) -> list[range]:
        """Find the lines of each branch of each #if, other than an include guard."""
        branches, line_at = [], _LineCounter(self._text)
        opened: list[int | None] = []
        found = [
            (line_at(match.start()), directive)
            for match in self._directives
            if (directive := _DIRECTIVE.match(match[0]))
        ]
        for index, (line, directive) in enumerate(found):
            if directive[1] in (b"el", b"endif") and opened and (first := opened.pop()):
                branches.append(range(first, line))
            if directive[1] in (b"if", b"el"):
                following = [other.group(1, 3) for _, other in found[index + 1 : index + 2]]
                guard = directive[2] and following == [(b"define", directive[3])]
                opened.append(None if guard else line)
        return branches


def _classify(head: bytes) -> str:
    """Say what an opening brace starts, from the code between it and the previous statement."""
    if _NAMESPACE.search(head):
        return "namespace"
    if _LAMBDA.search(head):
        return "function"
    member = _MEMBER_LIST.search(head) and re.search(rb"[\w>]\s*$", head)
    if member or head.count(b"(") > head.count(b")"):
        # No signature is this long. A table in a macro's arguments may be.
        return "argument" if len(head) < 4000 else "type"
    head = _without_arguments(head).rstrip()
    if named := _TYPE.match(head):
        head = _ATTRIBUTE.sub(b"", named[1])
    initializer = re.search(rb"(?<![=!<>])=[\s\w:]*$|,$", head)
    return "function" if b")" in head and not initializer else "type"


def _is_called(head: bytes, code: bytes, end: int) -> bool:
    """Whether host code calls the lambda that a statement names, in the rest of its block."""
    if not (named := _ASSIGNED.search(head)):
        return False
    rest = code[end : _closing(code, end)]
    while other := _DEVICE_LAMBDA.search(rest):
        rest = rest[: other.start()] + rest[_closing(rest, other.end()) :]
    return bool(re.search(rb"\b%b\s*\(|%b\b%b\b" % (named[1], _ALGORITHM, named[1]), rest))


def _after_macros(text: bytes) -> int:
    """Skip the macros, such as those that switch warnings, that stand on lines of their own."""
    macros = _BARE_MACROS.match(text)
    return macros.end() if macros else 0


def _without_arguments(text: bytes) -> bytes:
    count = 1
    while count and b"operator" not in text:
        text, count = _ARGUMENTS.subn(b" ", text)
    return text


def _closing(code: bytes, position: int) -> int:
    """Return the place after the brace that closes the one before `position`."""
    depth = 1
    while depth and (end := code.find(b"}", position) + 1):
        depth += code.count(b"{", position, end) - 1
        position = end
    return len(code) if depth else position


class _LineCounter:
    """Gives the lines of ascending offsets."""

    def __init__(self, text: bytes) -> None:
        self._text, self._offset, self._line = text, 0, 1

    def __call__(self, offset: int) -> int:
        self._line += self._text.count(b"\n", self._offset, offset)
        self._offset = offset
        return self._line
