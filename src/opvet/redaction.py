"""Keeps the values of secret environment variables out of what we print and write."""

from __future__ import annotations

import html
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, quote_plus, unquote

if TYPE_CHECKING:
    from opvet.results import Report, Result

MARK = "[REDACTED]"

_END = r"S?\d*(?:_|$)"
_SECRET_NAME = re.compile(
    rf"(?:TOKEN|SECRET|PASS(?:WORD|WD|PHRASE|CODE)|SSHPASS|CREDENTIAL|_PWD|AUTHORIZATION){_END}"
    rf"|(?:API|ACCESS|ACCOUNT|AUTH|ENCRYPTION|LICENSE|MASTER|PRIVATE|SECRET|SIGNING)_?KEY{_END}"
    rf"|CONN(?:ECTION)?_?STR(?:ING)?{_END}"
)
# These also name harmless things, as in CONV_PASS=forward, so their values must be longer.
_DOUBTFUL_NAME = re.compile(
    rf"(?:(?:^|_)(?:KEY|PW|AUTH|BEARER|CREDS|PAT|SAS|JWT|COOKIE|WEBHOOK)|(?<!BY)(?<!COM)PASS){_END}"
)
_NOT_THE_SECRET = re.compile(
    r"_(?:FILE|PATH|DIR|SOCK|NAME|TYPE|USER|USERNAME)$"
    r"|(?:^|_)(?:(?:CACHE|CONFIG|PUBLIC|SORT)_KEY|(?:BOS|EOS|PAD|UNK)_TOKEN)"
)
_CREDENTIAL = re.compile(
    r"://(?:[^\s/:@]*:([^\s/@]+)|([^\s/:@]{20,}))@"
    r"|\b(?:Bearer|Basic) +(?![A-Za-z][a-z]*\b)([\w.~+/=-]{8,})"
    r"|[?&;](?i:sig|signature|pwd)=([^\s&;]+)"
)
_SETTING = re.compile(r"""(?<![\w-])([\w-]+)(?:["']?\s*=|["']\s*:)\s*["']?(?=([^\s"';&,]+))""")
_ORDINARY = re.compile(
    r"[\d.]{1,7}|(?:en|dis)abled|default|required|optional|password|secret|(?:b?float|u?int)\d+",
    re.IGNORECASE,
)
# A word also starts after a colour code, an escape such as \n or %3A, and an option such as -p.
_WORD_START = r"(?:(?<![^\W\d_])|(?<=[\d\[][mK])|(?<=[\\-][A-Za-z])|(?<=%\d[A-F])|(?<=\\x\d[a-f]))"
_TOKEN = re.compile(r"(?!/)(?=.*\d)[\w+/=.-]{20,}")
_SHORTEST = 6
_UNMISTAKABLE = 12
"""A value this long is hidden even inside a longer word, and so is this much of a token's end."""


class Secrets:
    """The secret values in an environment, in each spelling that a program may print them in."""

    def __init__(self, environment: Mapping[str, str] = os.environ) -> None:
        self._needles: set[str] = set()
        """A quick filter: text that contains none of these substrings holds no secret."""
        anywhere: set[str] = set()
        assignments = []
        for name, value in environment.items():
            value = value.strip()
            shortest = _shortest_secret(name, value) if value else None
            for part in _secrets_within(value, bool(shortest)):
                anywhere.update(_forms(part, _SHORTEST))
            if shortest:
                forms = set(_forms(value, shortest))
                anywhere |= forms
                if not forms:
                    # It could be any word, so it is hidden only beside its own name.
                    self._needles.add(name)
                    assignments.append(
                        rf"""(?<!\w){re.escape(name)}["']?\s?[=:]\s?["']?({re.escape(value)})(?!\w)"""
                    )
        self._tokens = list(filter(_TOKEN.fullmatch, anywhere))
        self._needles |= anywhere
        for token in self._tokens:
            self._needles |= {token[:_UNMISTAKABLE], token[-_UNMISTAKABLE:]}
        values = map(_pattern, sorted(anywhere, key=len, reverse=True))
        self._pattern = re.compile("|".join([*values, *assignments]))

    def __bool__(self) -> bool:
        return bool(self._needles)

    def hide(self, text: str, mark: str = MARK) -> str:
        return self._replace(text, lambda secret: mark)

    def blank(self, content: bytes) -> bytes:
        """Hide the secrets in a log, and leave all else at the offsets that verdicts name."""

        def filler(secret: str) -> str:
            size = len(os.fsencode(secret))
            return (MARK if size >= len(MARK) else "").ljust(size, "*")

        return os.fsencode(self._replace(os.fsdecode(content), filler))

    def _replace(self, text: str, mark_for: Callable[[str], str]) -> str:
        if not any(needle in text for needle in self._needles):
            return text
        spans = [match.span(match.lastindex or 0) for match in self._pattern.finditer(text)]
        parts, begun, done = [], 0, 0
        for start, end in sorted([*spans, *self._cut_tokens(text)]):
            if start >= done:
                parts += [text[done:start], ""]
                begun = start
            done = max(done, end)
            parts[-1] = mark_for(text[begun:done])
        return "".join([*parts, text[done:]])

    def hide_bytes(self, content: bytes) -> bytes:
        return os.fsencode(self.hide(os.fsdecode(content)))

    def _cut_tokens(self, text: str) -> Iterator[tuple[int, int]]:
        """Find what is left of a token where a message was shortened, by pytest or by us."""
        for token in self._tokens:
            for head in re.finditer(re.escape(token[:_UNMISTAKABLE]), text):
                ahead = text[(start := head.start()) : start + len(token)]
                yield start, start + _agreeing(token, ahead)
            for tail in re.finditer(re.escape(token[-_UNMISTAKABLE:]), text):
                behind = text[max(0, tail.end() - len(token)) : (end := tail.end())]
                yield end - _agreeing(token[::-1], behind[::-1]), end

    def hide_in(self, report: Report) -> Report:
        """Return the report with every text in it made safe."""
        from msgspec.structs import replace

        if not self._may_hold(report):
            return report
        walk = self._walk
        return replace(
            report,
            missing=walk(report.missing),
            notes=walk(report.notes),
            details=walk(report.details),
            results=list(map(self.hide_in_result, report.results)),
        )

    def hide_in_result(self, result: Result) -> Result:
        from msgspec.structs import replace

        if not self._may_hold(result):
            return result
        texts = {name: self._walk(getattr(result, name)) for name in ("id", "message", "details")}
        return replace(result, **texts)

    def _may_hold(self, record: Report | Result) -> bool:
        import msgspec

        if not self._needles:
            return False
        # MessagePack keeps strings as they are, and searching it beats walking the details.
        try:
            packed = msgspec.msgpack.encode(record)
        except (UnicodeEncodeError, OverflowError):
            return True
        return any(os.fsencode(needle) in packed for needle in self._needles)

    def _walk(self, value: Any) -> Any:
        import msgspec

        if isinstance(value, str):
            return self.hide(value)
        if isinstance(value, dict):
            # A key that is a short name is one of our own.
            return {
                key if _is_field(key) else self._walk(key): self._walk(item)
                for key, item in value.items()
            }
        if isinstance(value, msgspec.Struct):
            return self._walk(msgspec.to_builtins(value))
        return list(map(self._walk, value)) if isinstance(value, list | tuple | set) else value


def _agreeing(whole: str, part: str) -> int:
    """Count the characters with which both begin."""
    return next((n for n, each in enumerate(part) if each != whole[n]), len(part))


def _is_field(key: object) -> bool:
    return isinstance(key, str) and key.isidentifier() and len(key) < _UNMISTAKABLE


def _shortest_secret(name: str, value: str) -> int | None:
    """How long a value of this variable must be to be hidden everywhere, if it is a secret."""
    name = name.upper().replace("-", "_")
    if _NOT_THE_SECRET.search(name) or (os.path.isabs(value) and os.path.exists(value)):
        return None
    if _SECRET_NAME.search(name):
        return _SHORTEST
    if _DOUBTFUL_NAME.search(name):
        return _UNMISTAKABLE if value.replace("_", "").isalpha() else _SHORTEST + 1
    return None


def _secrets_within(value: str, is_secret: bool) -> Iterator[str]:
    """The credentials in an address, a header, a connection string, JSON or a list of options."""
    for match in _CREDENTIAL.finditer(value):
        yield from (part := match[match.lastindex or 0], unquote(part))
    if is_secret and value.startswith(("Bearer ", "Basic ", "token ")):
        yield value.partition(" ")[2]
    for name, part in _SETTING.findall(value):
        shortest = _shortest_secret(name, part)
        if shortest and len(part) >= shortest and (is_secret or shortest == _SHORTEST):
            yield part


def _pattern(form: str) -> str:
    """A short value that could be part of a word or a number is hidden only where it is not."""
    if len(form) < _UNMISTAKABLE and form.isalpha():
        return rf"{_WORD_START}{re.escape(form)}(?![^\W\d_])"
    if len(form) < _UNMISTAKABLE and form.isdigit():
        return rf"(?:(?<!\d)|(?<=%\d\d)){form}(?!\d)"
    return re.escape(form)


def _forms(value: str, shortest: int) -> Iterator[str]:
    """A secret as programs print it: bare, or quoted for some language or for a pattern."""
    if len(value) < shortest or _ORDINARY.fullmatch(value):
        return
    yield value
    yield from (repr(value)[1:-1], ascii(value)[1:-1], repr(os.fsencode(value))[2:-1])
    yield from (json.dumps(value)[1:-1], html.escape(value))
    yield html.escape(value).replace("&quot;", "&#34;").replace("&#x27;", "&#39;")
    yield value.replace("\\", "\\\\").replace('"', '\\"')
    yield value.replace("'", "'\"'\"'")
    yield from (spell(os.fsencode(value), safe="") for spell in (quote, quote_plus))
    yield re.sub(r"[][^$.|()*+?\\]", r"\\\g<0>", value)
    # Only the last lines of a test's output are quoted, so a key can arrive in part.
    yield from (line for line in map(str.strip, value.splitlines()) if len(line) >= _UNMISTAKABLE)
