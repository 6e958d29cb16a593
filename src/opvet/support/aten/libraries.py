"""The `m.impl` and `m.fallback` calls in TORCH_LIBRARY_IMPL blocks and their relatives.

A function with "fallback" in its name is a fallback, as is a boxed one for ATen.
"""

import re
from collections.abc import Sequence

from opvet.support.aten import keys
from opvet.support.conditions import Build
from opvet.support.model import EVERY, Sources, Unread
from opvet.support.preprocessor import Malformed, Token, Unit, arguments

MARK = re.compile(r"TORCH_LIBRARY|_LIBRARY_IMPL")

# Some back ends have a macro of their own that takes the same three names.
_FORM = re.compile(r"\b(?:(?:STABLE_)?TORCH_LIBRARY(?:_FRAGMENT)?|[A-Z]\w*_LIBRARY_IMPL)\b")
_NAME = re.compile(r"(?:(\w+)::)?(\w+(?:\.\w+)?)(?:\(.*)?")
# These only wrap a name or a function, whatever a header that happens to be found makes of them.
_WRAPPERS = frozenset({"TORCH_SELECTIVE_NAME", "TORCH_SELECTIVE_SCHEMA", "TORCH_FN", "TORCH_BOX"})


def read(unit: Unit, path: str, build: Build) -> Sources:
    found = Sources()
    start = re.compile("|".join([MARK.pattern, *unit.macros_reaching(MARK)]))
    forms = frozenset({"TORCH_LIBRARY_IMPL", *_FORM.findall(unit.text)})
    tokens = unit.expand(unit.tokens(start), forms | _WRAPPERS)
    for index, token in enumerate(tokens[:-1]):
        if token.text in forms and tokens[index + 1].text == "(":
            for given, end in arguments(tokens, index + 1):
                try:
                    _Block(token, given, path, build, found).read(_body(tokens, end, token))
                except Malformed as fault:
                    found.unread.append(Unread(f"{path}:{fault.line}", fault.cause))
    return found


def _body(tokens: Sequence[Token], start: int, form: Token) -> Sequence[Token]:
    """Each branch of an #if may open a brace of its own, so the next block ends this one too."""
    depth = 0
    for index in range(start, len(tokens)):
        text = tokens[index].text
        depth += (text == "{") - (text == "}")
        if (text == "}" and depth <= 0) or (text == form.text and depth):
            return tokens[start:index]
    raise Malformed(form.line, f"the block of {form.text} is never closed")


class _Block:
    def __init__(
        self, form: Token, given: list[list[Token]], path: str, build: Build, found: Sources
    ) -> None:
        self._path, self._build, self._found, self._when = path, build, found, form.when
        count = 3 if form.text.endswith("_IMPL") else 2
        if len(given) != count or not all(given):
            raise Malformed(form.line, f"{form.text} takes {count} names")
        # A key may be pasted together by a macro of PyTorch's own.
        self._namespace, *key, self._library = (
            re.sub(r"C10_CONCATENATE|\W", "", "".join(word.text for word in words))
            for words in given
        )
        self._key = key[0] if key else ""
        """Empty in a block that defines operators, where each kernel names its own."""
        self._when = self._when.union(*(words[0].when for words in given))
        if self._key and not keys.is_key(self._key):
            raise Malformed(form.line, f'unknown dispatch key "{self._key}"')

    def read(self, body: Sequence[Token]) -> None:
        texts = [token.text for token in body]
        for index, token in enumerate(body):
            call = texts[index + 1 : index + 4]
            try:
                if token.text == self._library and call[::2] == [".", "("]:
                    self._calls(body, index + 2)
                elif keys.device_of(self._key):
                    self._require_plain(body, index)
            except Malformed as fault:
                self._found.unread.append(Unread(f"{self._path}:{fault.line}", fault.cause))

    def _calls(self, body: Sequence[Token], index: int) -> None:
        """Read `impl(...)`, and the calls that are chained to it."""
        while True:
            verb, ways = body[index], list(arguments(body, index + 1))
            for given, _ in ways:
                if verb.text in ("impl", "impl_UNBOXED", "fallback"):
                    self._register(verb, given)
            end = max(end for _, end in ways)
            if [token.text for token in body[end : end + 3 : 2]] != [".", "("]:
                return
            index = end + 1

    def _require_plain(self, body: Sequence[Token], index: int) -> None:
        """What registers out of sight would pass for unclaimed."""
        token, after = body[index], body[index + 1].text if index + 1 < len(body) else ""
        before = body[index - 1].text
        if token.text == self._library and before in ("(", ",", "&") and after in (")", ","):
            raise Malformed(token.line, "the library is handed to code that is not followed")
        is_macro = token.text.isupper() and after == "(" and before in ("{", "}", ";", ")")
        if is_macro and not re.search(r"CHECK|ASSERT|WARN|LOG(?!ICAL)|^C10_", token.text):
            raise Malformed(token.line, f"no definition of the macro {token.text} was found")

    def _register(self, verb: Token, given: list[list[Token]]) -> None:
        function = [token.text for words in given[verb.text != "fallback" :] for token in words]
        key = self._key or next(filter(keys.is_key, (w.removeprefix("k") for w in function)), "")
        when = self._when.union(verb.when, *(words[0].when for words in given if words))
        left = self._build.settle(when, "cpu")
        if left is None or "makeFallthrough" in function:
            return
        named = "{" not in function and any("fallback" in word.lower() for word in function)
        boxed = self._namespace == "aten" and "makeFromBoxedFunction" in function
        fallback = verb.text == "fallback" or named or boxed
        if name := EVERY if verb.text == "fallback" else self._name(given[0]):
            place = f"{self._path}:{verb.line}"
            keys.register(self._found, name, key or "CatchAll", place, left, fallback=fallback)
        elif keys.device_of(key) and not fallback:
            raise Malformed(verb.line, "the operator's name is not written out")

    def _name(self, words: Sequence[Token]) -> str | None:
        texts = [each.text for each in words if each.text not in (*_WRAPPERS, "(", ")")]
        name = _NAME.fullmatch("".join(text.strip('"') for text in texts))
        if name and all(text.startswith('"') for text in texts):
            return f"{name[1] or self._namespace}::{name[2]}"
        return None
