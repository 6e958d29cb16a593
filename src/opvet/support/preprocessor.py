"""As much of C's preprocessor as claims need. It follows every branch that may be taken."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from opvet import cxx
from opvet.support import conditions
from opvet.support.conditions import ALWAYS, Condition, Term, compatible, opposite

_DEEPEST = 64
_MOST_BRANCHES = 256
_MOST_EXPANDED = 100_000

_HIDING = re.compile("|".join(cxx.literal_and_comment(closed=False)), re.S)
_DIRECTIVE = re.compile(r"\n[ \t]*+#[ \t]*+(\w*)((?:[^\\\n]++|\\[ \t]*\n|\\)*+)")
_DEFINITION = re.compile(r"\s*(\w+)(?:\(([^()]*)\))?(.*)", re.S)
# Namespaces say nothing about a name or a type here, so they are no part of a token.
_TOKEN = re.compile(rf"(?:\w*+ ?:: ?)*+(\w+|\n|{cxx.STRING}|##|[^\s\\])")
_OPENERS, _CLOSERS = frozenset("({["), frozenset(")}]")


class Token(NamedTuple):
    text: str
    line: int
    when: Condition


class Malformed(Exception):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(line, cause)
        self.line, self.cause = line, cause


@dataclass
class Macro:
    parameters: list[str] | None
    body: str
    when: Condition
    line: int
    until: float = float("inf")
    """The line at which it is undefined."""

    @cached_property
    def words(self) -> list[str]:
        return [word for word in _TOKEN.findall(self.body) if word != "\n"]


class _Branch(NamedTuple):
    line: int
    outer: Condition
    tests: list[Term]
    """Those of the earlier branches, and of this one."""


class Unit:
    """One file, without its comments, cut at its directives."""

    def __init__(self, text: str) -> None:
        self.text = "\n" + _HIDING.sub(_blank, text)
        self.macros: dict[str, list[Macro]] = {}
        self.includes: list[str] = []
        self.faults: list[Malformed] = []
        self._pieces: list[Token] = []
        self._budget = _MOST_EXPANDED
        self._cut()

    def _cut(self) -> None:
        text, position, line, when = self.text, 0, 0, ALWAYS
        branches: list[_Branch] = []
        for found in _DIRECTIVE.finditer(text):
            if code := text[position : found.start()]:
                self._pieces.append(Token(code, line, when))
            line += code.count("\n") + 1
            verb, rest = found[1], found[2].replace("\\", " ")
            if verb == "include":
                self.includes.append(rest.strip().strip('"<>'))
            elif verb == "define" and (parts := _DEFINITION.match(rest)):
                self._define(parts, when, line)
            elif verb == "undef":
                self._undefine(rest.strip(), when, line)
            elif verb.startswith("if"):
                if len(branches) == _DEEPEST:
                    self.faults.append(Malformed(line, f"#if is nested over {_DEEPEST} deep"))
                    return
                branches.append(_Branch(line, when, [self._test(verb, rest, when, found.end())]))
                when |= {branches[-1].tests[0]}
            elif verb.startswith(("elif", "else", "endif")) and not branches:
                self.faults.append(Malformed(line, f"#{verb} has no #if"))
            elif verb == "endif":
                when = branches.pop().outer
            elif verb.startswith(("elif", "else")):
                _, outer, tests = branches[-1]
                when = outer.union(map(opposite, tests))
                if verb != "else":
                    tests.append(self._test(verb, rest, when, found.end()))
                    when |= {tests[-1]}
            line += rest.count("\n")
            position = found.end()
        self._pieces.append(Token(text[position:], line, when))
        self.faults += [Malformed(branch.line, "#if has no #endif") for branch in branches]

    def _test(self, verb: str, rest: str, when: Condition, end: int) -> Term:
        if verb.endswith("def"):
            following = _DIRECTIVE.search(self.text, end) if verb.endswith("ndef") else None
            if following and following[1] == "define" and following[2].split()[:1] == rest.split():
                # An include guard, or a default for a macro.
                return "1", rest.strip() not in self.macros
            rest = f"{'!' * verb.endswith('ndef')}defined({rest.strip()})"
        test = conditions.term(rest)
        own = {
            name: int(body) if (body := macro.body.strip()).isdecimal() and len(body) < 19 else 1
            for name in re.findall(r"\w+", rest)
            for macro in self.macros.get(name, ())
            if macro.when <= when and macro.until == Macro.until
        }
        if own and not (left := conditions.settle(frozenset([test]), own)):
            return "1", left is not None
        return test

    def _define(self, parts: re.Match[str], when: Condition, line: int) -> None:
        name, listed, body = parts.groups()
        parameters = None if listed is None else [each.strip() for each in listed.split(",")]
        self._undefine(name, when, line)
        self.macros.setdefault(name, []).append(Macro(parameters, body, when, line))

    def _undefine(self, name: str, when: Condition, line: int) -> None:
        for macro in self.macros.get(name, ()):
            if when <= macro.when:
                macro.until = min(macro.until, line)

    def inherit(self, header: "Unit") -> None:
        """Take over the macros that a header leaves defined."""
        for name, macros in header.macros.items():
            lasting = [replace(macro, line=0) for macro in macros if macro.until == Macro.until]
            if lasting and name not in self.macros:
                self.macros[name] = lasting

    def macros_reaching(self, wanted: re.Pattern[str]) -> set[str]:
        """The macros whose expansion may hold a wanted name."""
        users: dict[str, set[str]] = {}
        found = [n for n, ms in self.macros.items() if any(wanted.search(m.body) for m in ms)]
        for name, macros in self.macros.items() if found else ():
            for word in {word for macro in macros for word in macro.words}:
                users.setdefault(word, set()).add(name)
        reaching: set[str] = set()
        while found:
            reaching.add(name := found.pop())
            found += users.pop(name, ())
        return reaching

    def tokens(self, start: re.Pattern[str] | None = None) -> list[Token]:
        """The code that some build compiles, from the first line that matches `start`."""
        tokens = []
        for code, line, when in self._pieces:
            if start:
                if not (found := start.search(code)):
                    continue
                cut = code.rfind("\n", 0, found.start()) + 1
                code, line, start = code[cut:], line + code.count("\n", 0, cut), None
            if when and conditions.settle(when, {}) is None:
                continue
            for word in _TOKEN.findall(code):
                if word == "\n":
                    line += 1
                else:
                    tokens.append(Token(word, line, when))
        return tokens

    def expand(self, tokens: list[Token], kept: frozenset[str], depth: int = 0) -> list[Token]:
        """Replace macros, other than the `kept`. One with several definitions gives each."""
        if self.macros.keys().isdisjoint([token.text for token in tokens]):
            return tokens
        done, index = [], 0
        while index < len(tokens):
            token, index = tokens[index], index + 1
            if token.text not in self.macros or token.text in kept:
                done.append(token)
                continue
            called = index < len(tokens) and tokens[index].text == "("
            macros = [
                macro
                for macro in self.macros[token.text]
                if macro.line < token.line <= macro.until
                and compatible(macro.when, token.when)
                and (called or macro.parameters is None)
            ]
            if not macros:
                done.append(token)
                continue
            calls: list[tuple[list[list[Token]], int]] = [([], index)]
            if macros[0].parameters is not None:
                calls = list(arguments(tokens, index))
            for macro in macros:
                for given, end in calls:
                    body = _substitute(macro, token, given)
                    self._budget -= len(body) + 1
                    if self._budget < 0 or depth == _DEEPEST:
                        raise Malformed(token.line, "the macros here expand without measure")
                    done += self.expand(body, kept | {token.text}, depth + 1)
                    index = max(index, end)
        return done


def _blank(found: re.Match[str]) -> str:
    text = found[0]
    if text[0] == '"' and found[1] is None and "KERNEL" not in text:
        return text
    breaks = text.count("\n")
    # The splices keep a directive whole across a comment, and each line at its number.
    return (" " if text[0] == "/" else '""') + "\\\n" * breaks


def _substitute(macro: Macro, use: Token, given: Sequence[list[Token]]) -> list[Token]:
    when, bound = use.when | macro.when, {}
    for position, name in enumerate(macro.parameters or ()):
        if name.endswith("..."):
            comma = Token(",", use.line, when)
            rest = [token for each in given[position:] for token in (comma, *each)]
            bound[name[:-3].strip() or "__VA_ARGS__"] = rest[1:]
        elif position < len(given):
            bound[name] = given[position]
        else:
            raise Malformed(use.line, f"{use.text} is given too few arguments")
    body: list[Token] = []
    for before, word in zip(["", *macro.words], macro.words, strict=False):
        if word in ("#", "##"):
            continue
        if word in bound:
            new = [Token(token.text, token.line, token.when | when) for token in bound[word]]
        else:
            new = [Token(word, use.line, when)]
        if before == "#":
            new = [Token(f'"{"".join(token.text for token in new)}"', use.line, when)]
        elif before == "##" and new and body and body[-1].text.isidentifier():
            joined = body.pop().text + new[0].text
            if len(joined) > 1000:
                raise Malformed(use.line, "the macros here expand without measure")
            new[0] = Token(joined, new[0].line, new[0].when)
        body += new
    return body


def arguments(tokens: Sequence[Token], opener: int) -> Iterator[tuple[list[list[Token]], int]]:
    """Split a bracket at its commas, once for each way through the #if branches inside it.

    Each way comes with the index after its closing bracket.
    """
    ways = [tokens[opener].when]
    for _ in range(_MOST_BRANCHES):
        if not ways:
            return
        way, depth = ways.pop(), 0
        parts: list[list[Token]] = [[]]
        for index in range(opener + 1, len(tokens)):
            text, _, when = token = tokens[index]
            if when and not when <= way:
                if not compatible(when, way):
                    continue
                for term in sorted(when - way):
                    ways.append(way | {opposite(term)})
                    way |= {term}
            if text == "," and not depth:
                parts.append([])
                continue
            depth += (text in _OPENERS) - (text in _CLOSERS)
            if depth < 0:
                yield parts, index + 1
                break
            if depth > _DEEPEST:
                raise Malformed(token.line, f"brackets are nested over {_DEEPEST} deep")
            parts[-1].append(token)
        else:
            raise Malformed(tokens[opener].line, f'"{tokens[opener].text}" is never closed')
    raise Malformed(tokens[opener].line, f"over {_MOST_BRANCHES} combinations of #if branches")
