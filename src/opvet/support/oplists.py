"""Paddle's lists for each chip: maps from an operator's name to an XPUKernelSet."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from opvet.support.conditions import Build, Condition, compatible
from opvet.support.cpp_types import SPELLINGS
from opvet.support.model import OpList, Sources, StatedClaim, Unread
from opvet.support.preprocessor import Malformed, Token, Unit, arguments

MARK = re.compile(r"XPUKernelSet\b|XPUOpMap\b")
_CHIP = re.compile(r"(?:xpu|kl)_?(\d+)|(?<![a-z])kp", re.I)
# All that may stand in a set beside its dtypes. Old lists pair each dtype with a place.
_FRAME = frozenset([*"(){},", "XPUKernelSet", "pOpKernelType", "OpKernelType", "XPUPlace"])
_DECLARING = frozenset(["XPUKernelSet", "DataType", "auto", ">"])


def read(unit: Unit, path: str, build: Build, headers: Sequence[Unit] = ()) -> Sources:
    return _Reader(unit, path, build, headers).run()


class _Reader:
    def __init__(self, unit: Unit, path: str, build: Build, headers: Sequence[Unit]) -> None:
        self._path, self._build, self._found = path, build, Sources()
        self._tokens = unit.expand(unit.tokens(), frozenset())
        self._words = [token.text for token in self._tokens] + [""] * 4
        self._variables: dict[str, list[list[Token]]] = {}
        for tokens in [self._tokens, *(header.tokens() for header in headers)]:
            for name, value in _declarations(tokens):
                self._variables.setdefault(name, []).append(value)
        self._maps: list[str] = []
        self._entries: dict[str, list[tuple[Token, Condition]]] = {}

    def run(self) -> Sources:
        words, index = self._words, 0
        while index < len(self._tokens):
            word, following = words[index], words[index + 1 : index + 5]
            if word == "XPUOpMap" and (opener := self._initialiser(index + 1)):
                self._begin(following[0])
                index = self._map(opener)
            elif word == "XPUOpMap" and following[0].isidentifier() and following[1] == ";":
                self._begin(following[0])
                index += 2
            elif word in "{(" and self._is_entry(index):
                index = self._entry(index)
            elif word == "[" and following[0][:1] == '"' and following[1] == "]":
                index = self._assignment(index)
            elif word in self._maps and (_is_opaque_change(following) or self._is_lent(index)):
                self._unread(self._tokens[index].line, f"cannot follow this change to {word}")
                index += 1
            else:
                index += 1
        lists = self._found.lists
        # A file is more often renamed for another chip than the variable in it.
        if len(lists) == 1 and (chip := _chip_in(Path(self._path).name)):
            lists[0].chip = chip
        return self._found

    def _is_lent(self, index: int) -> bool:
        """Whether a map is an argument of a call, which may add to it."""
        start = index - (self._words[index - 1] == "&")
        earlier, before, after = (self._words[i] for i in (start - 2, start - 1, index + 1))
        called = before == "," or (before == "(" and earlier not in ("return", "move", "="))
        return called and after in (",", ")")

    def _initialiser(self, name: int) -> int | None:
        """Where the braces of a map's entries open, if this declares one."""
        if not self._words[name].isidentifier():
            return name if self._words[name] == "{" else None
        index = name + 1 + (self._words[name + 1] in ("=", "("))
        return index if self._words[index] == "{" else None

    def _begin(self, variable: str) -> None:
        chip = _chip_in(variable) or _chip_in(Path(self._path).name)
        chip = chip or (variable if self._found.lists else Path(self._path).stem)
        device = "kps" if chip == "xpu_kp" else "xpu"
        self._maps.append(variable)
        self._entries = {}
        self._found.lists.append(OpList(chip, self._path, device))

    def _is_entry(self, index: int) -> bool:
        name, comma, value = self._words[index + 1 : index + 4]
        return name[:1] == '"' and comma == "," and (value in _FRAME or value in self._variables)

    def _map(self, opener: int) -> int:
        index, lost = opener + 1, False
        while (word := self._words[index]) not in (";", ""):
            if word == "{":
                index, lost = self._entry(index), False
                continue
            if word not in ",})" and not lost:
                self._unread(self._tokens[index].line, f'"{word}" is not an entry of the list')
                lost = True
            index += 1
        if not word:
            self._unread(self._tokens[opener].line, "the list is never closed")
        return index

    def _entry(self, opener: int) -> int:
        ways, line = list(arguments(self._tokens, opener)), self._tokens[opener].line
        for parts, _ in ways:
            if len(parts) < 2 or parts[2:] not in ([], [[]]) or not _is_string(parts[0]):
                self._unread(line, "an entry is not a name and a set")
            else:
                self._add(parts[0][0], parts[1])
        return max(end for _, end in ways)

    def _assignment(self, index: int) -> int:
        """Read map["name"] = set, and map["name"].insert(dtypes)."""
        words, name = self._words, self._tokens[index + 1]
        if words[index - 1] not in self._maps or words[index + 3] not in ("=", "."):
            return index + 1
        value = _statement(self._tokens, index + 4)
        if words[index + 3] == "=":
            claims = self._found.lists[-1].claims
            when = self._build.settle(name.when, "xpu")
            claims[:] = [
                claim
                for claim in claims
                if f'"{claim.name}"' != name.text or when is None or not when <= claim.when
            ]
            self._add(name, value, overrides=True)
        elif words[index + 4] in ("insert", "emplace"):
            self._add(name, value[1:], overrides=True)
        else:
            self._unread(name.line, f"cannot follow {words[index + 4]}", name.text[1:-1])
        return index + 4 + len(value)

    def _add(self, key: Token, value: Sequence[Token], overrides: bool = False) -> None:
        if not self._found.lists:
            self._begin("")
        listed, name = self._found.lists[-1], key.text[1:-1]
        if (when := self._build.settle(key.when, listed.device or "")) is None:
            return
        entries = self._entries.setdefault(name, [])
        dropped = not overrides and any(first is not key and w <= when for first, w in entries)
        entries[:] = dict.fromkeys([*entries, (key, when)])
        claims = listed.shadowed if dropped else listed.claims
        try:
            for dtype, inner in dict.fromkeys(self._dtypes(value, key.when, ())):
                if (left := self._build.settle(inner, listed.device or "")) is not None:
                    claims.append(StatedClaim(name, dtype, f"{self._path}:{key.line}", left))
        except Malformed as fault:
            self._unread(fault.line, fault.cause, name)

    def _dtypes(
        self, value: Sequence[Token], outer: Condition, within: tuple[str, ...]
    ) -> Iterator[tuple[str, Condition]]:
        for text, line, when in value:
            if text in _FRAME or not compatible(when, outer):
                continue
            if text in self._variables and text not in within and len(within) < 8:
                for meaning in self._variables[text]:
                    yield from self._dtypes(meaning, outer | when, (*within, text))
            elif text.isupper() and text.lower() in SPELLINGS:
                yield SPELLINGS[text.lower()], outer | when
            else:
                raise Malformed(line, f'"{text}" is no dtype, and no set that is defined here')

    def _unread(self, line: int, cause: str, name: str = "") -> None:
        self._found.unread.append(Unread(f"{self._path}:{line}", cause, name))


def _is_opaque_change(words: Sequence[str]) -> bool:
    """Whether the words after a map's name change it, other than under a name in quotes."""
    if words[0] == "[":
        return words[1][:1] != '"' and words[2:] == ["]", "="]
    if words[:2] in ([".", "insert"], [".", "emplace"]):
        return words[3][:1] not in ("{", '"')
    return words[0] == "." and words[1] in ("erase", "clear", "merge")


def _is_string(tokens: Sequence[Token]) -> bool:
    return len(tokens) == 1 and len(tokens[0].text) > 2 and tokens[0].text[0] == '"'


def _chip_in(name: str) -> str | None:
    found = _CHIP.search(name)
    return found and (f"xpu{found[1]}" if found[1] else "xpu_kp")


def _statement(tokens: Sequence[Token], start: int) -> list[Token]:
    end = next((i for i in range(start, len(tokens)) if tokens[i].text == ";"), len(tokens))
    return list(tokens[start:end])


def _declarations(tokens: Sequence[Token]) -> Iterator[tuple[str, list[Token]]]:
    """The variables that may hold a dtype or a set of them, and their values."""
    for index in range(len(tokens) - 3):
        if tokens[index].text in _DECLARING:
            name = index + 1 + (tokens[index + 1].text in ("&", "const"))
            word, opener = tokens[name].text, tokens[name + 1].text
            if word.isidentifier() and opener in ("=", "{", "("):
                yield word, _statement(tokens, name + 1 + (opener == "="))
