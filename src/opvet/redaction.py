"""Keeps the values of secret environment variables out of what we print and write."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote, unquote

import msgspec
from msgspec.structs import replace

from opvet.results import Report

MARK = "[REDACTED]"

_END = r"S?\d*(?:_|$)"
_SECRET_NAME = re.compile(
    rf"(?:TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|_PWD){_END}"
    rf"|(?:API|ACCESS|SECRET|PRIVATE|LICENSE|SIGNING)_?KEY{_END}"
)
# These also name harmless things, as in CONV_PASS=forward, so their values must be longer.
_DOUBTFUL_NAME = re.compile(rf"(?:^|_)(?:KEY|PASS|AUTH|PAT|JWT|COOKIE|WEBHOOK){_END}")
_NOT_THE_SECRET = re.compile(
    r"_(?:FILE|PATH|DIR|SOCK|NAME|TYPE|USER|USERNAME)$"
    r"|(?:^|_)(?:(?:CACHE|CONFIG|PUBLIC|SORT)_KEY|(?:BOS|EOS|PAD|UNK)_TOKEN)"
)
_URL_PASSWORD = re.compile(r"://(?:[^\s/:@]*:([^\s/@]+)|([^\s/:@]{20,}))@")
_ORDINARY = re.compile(
    r"[\d.]{1,7}|(?:en|dis)abled|default|required|optional|password|secret|(?:b?float|u?int)\d+",
    re.IGNORECASE,
)
_SHORTEST = 6
_UNMISTAKABLE = 12
"""A value this long is hidden even inside a longer word."""


class Secrets:
    def __init__(self, environment: Mapping[str, str] = os.environ) -> None:
        self._needles: set[str] = set()
        """Text with none of these needs no closer look."""
        anywhere: set[str] = set()
        assignments = []
        for name, value in environment.items():
            value = value.strip()
            for match in _URL_PASSWORD.finditer(value):
                password = match[1] or match[2]
                anywhere |= {*_forms(password, _SHORTEST), *_forms(unquote(password), _SHORTEST)}
            if value and (shortest := _shortest_secret(name, value)):
                forms = set(_forms(value, shortest))
                anywhere |= forms
                if not forms:
                    # It could be any word, so it is hidden only beside its own name.
                    self._needles.add(name)
                    assignments.append(
                        rf"""(?<!\w)({re.escape(name)}["']?\s?[=:]\s?["']?){re.escape(value)}(?!\w)"""
                    )
        self._needles |= anywhere
        values = [
            re.escape(form)
            if len(form) >= _UNMISTAKABLE
            else rf"(?<![^\W_]){re.escape(form)}(?![^\W_])"
            for form in sorted(anywhere, key=len, reverse=True)
        ]
        self._pattern = re.compile("|".join([*values, *assignments]))

    def hide(self, text: str, mark: str = MARK) -> str:
        if not any(needle in text for needle in self._needles):
            return text
        return self._pattern.sub(lambda m: (m[m.lastindex] if m.lastindex else "") + mark, text)

    def hide_in(self, report: Report) -> Report:
        """Return the report with every text in it made safe."""
        if not self._needles or not self._may_hold(report):
            return report
        walk = self._walk
        return replace(
            report,
            missing=walk(report.missing),
            notes=walk(report.notes),
            details=walk(report.details),
            results=[
                replace(r, id=walk(r.id), message=walk(r.message), details=walk(r.details))
                if self._may_hold(r)
                else r
                for r in report.results
            ],
        )

    def _may_hold(self, record: msgspec.Struct) -> bool:
        # MessagePack keeps strings as they are, and searching it beats walking the details.
        try:
            packed = msgspec.msgpack.encode(record)
        except (UnicodeEncodeError, OverflowError):
            return True
        return any(os.fsencode(needle) in packed for needle in self._needles)

    def _walk(self, value: Any) -> Any:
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


def _forms(value: str, shortest: int) -> Iterator[str]:
    """A secret as programs print it: bare, quoted for Python, JSON, a shell, a URL or a pattern."""
    if len(value) < shortest or _ORDINARY.fullmatch(value):
        return
    yield value
    yield repr(value)[1:-1]
    yield value.replace("\\", "\\\\").replace('"', '\\"')
    yield value.replace("'", "'\"'\"'")
    yield quote(value, safe="", errors="surrogateescape")
    yield re.sub(r"[][^$.|()*+?\\]", r"\\\g<0>", value)
    # Only the last lines of a test's output are quoted, so a key can arrive in part.
    yield from (line for line in map(str.strip, value.splitlines()) if len(line) >= _UNMISTAKABLE)
