"""CMake's regular expressions, translated into Python's.

In CMake's dialect `.` matches a newline, `^` and `$` anchor the whole text, a backslash only
takes the next character literally, and braces are not special.
"""

import functools
import os
import re

from opvet.errors import UsageError
from opvet.processes.logs import WINDOW, Log

_TOKEN = re.compile(rb"\\.|\[\^?+\]?+[^\]]*\]|.", re.DOTALL)
_REPEATS = (b"*", b"+", b"?")
_SPECIAL = {b"^": rb"(?:\A)", b"$": rb"\Z", b"(": b"(?:", b")": b")", b"|": b"|", b".": b"."}


class Regex:
    def __init__(self, source: str) -> None:
        """Raise re.error for what CMake would not compile."""
        tokens = _translate(os.fsencode(source))
        self._whole = re.compile(b"".join(tokens), re.DOTALL)
        self.source, self._tokens = source, tokens

    def search(self, text: str) -> bool:
        return self._whole.search(os.fsencode(text)) is not None

    def search_log(self, log: Log, start: int = 0) -> bool:
        """Search a test's output as ctest holds it."""
        # Cutting is quick on any size, but a group's first match need not be the one to take.
        whole = log.size <= WINDOW and b")" in self._tokens
        branches = [[self._whole]] if whole else self._branches
        return any(log.search(pieces, (start, log.size), _as_lines) for pieces in branches)

    @functools.cached_property
    def _branches(self) -> list[list[re.Pattern[bytes]]]:
        """Cut each alternative at `.*`. The pieces can be found in turn, however far apart."""
        branches: list[list[list[bytes]]] = [[[]]]
        depth = 0
        for token in self._tokens:
            depth += (token == b"(?:") - (token == b")")
            piece = branches[-1][-1]
            if depth == 0 and token == b"|":
                branches.append([[]])
            elif depth == 0 and token in (b"*", b"+") and piece[-1] == b".":
                del piece[len(piece) - (token == b"*") :]
                branches[-1].append([])
            else:
                # The shortest match leaves the most for the pieces that follow.
                piece.append(token + b"?" if token in _REPEATS else token)
        return [[re.compile(b"".join(piece), re.DOTALL) for piece in pieces] for pieces in branches]


def option(flag: str, source: str) -> Regex:
    try:
        return Regex(source)
    except re.error as error:
        raise UsageError(
            f'{flag} "{source}": not a CMake regular expression: {error.msg}'
        ) from error


@functools.cache
def lenient(source: str) -> Regex | None:
    """Compile a test's property. Under ctest, one that does not compile never matches."""
    try:
        return Regex(source)
    except re.error:
        return None


def escape(text: str) -> str:
    return re.sub(r"[\\^$.|?*+()\[\]]", r"\\\g<0>", text)


def _translate(source: bytes) -> list[bytes]:
    translated: list[bytes] = []
    for token in _TOKEN.findall(source):
        if token in (b"[", b"\\"):
            raise re.error(f"nothing closes or follows {token.decode()}")
        if token in _REPEATS:
            if not translated or translated[-1] in (*_REPEATS, b"(?:", b"|"):
                raise re.error(f"{token.decode()} has nothing to repeat")
            if token != b"?" and re.fullmatch(_last_operand(translated), b""):
                raise re.error(f"{token.decode()} repeats what could be empty")
            translated.append(token)
        elif token.startswith(b"["):
            negated = token.startswith(b"[^")
            inside = re.escape(token[1 + negated : -1])
            inside = re.sub(rb"(?s)(\\?.)\\-(\\?.)|\\?.", _range, inside)
            translated.append(b"[" + b"^" * negated + inside + b"]")
        else:
            translated.append(_SPECIAL.get(token) or re.escape(token[-1:]))
    return translated


def _last_operand(tokens: list[bytes]) -> bytes:
    depth = 0
    for start in reversed(range(len(tokens))):
        depth += (tokens[start] == b")") - (tokens[start] == b"(?:")
        if not depth:
            break
    return b"".join(tokens[start:])


def _range(match: re.Match[bytes]) -> bytes:
    return match[1] + b"-" + match[2] if match[1] else match[0]


def _as_lines(output: bytes, last: bool) -> bytes:
    """ctest ends a line at a newline or NUL, less one carriage return, and ends the last line."""
    text = output.replace(b"\0", b"\n").replace(b"\r\n", b"\n")
    return text + b"\n" if last and text and not text.endswith(b"\n") else text
