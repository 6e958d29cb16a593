"""The conditions of #if branches, in a build of which only some macros are known."""

import ast
import functools
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from opvet.errors import UsageError

Term = tuple[str, bool]
"""An expression, and whether it holds."""
Condition = frozenset[Term]
ALWAYS: Condition = frozenset()
Defines = Mapping[str, int | None]
"""Each known macro's value, or None if it is known not to be defined."""

_LONGEST = 2000
_OPERATORS: dict[type, Callable[[int, int], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
}

_CHIPS = ("CUDA", "HIP", "XPU", "XPU_KP")
_BUILDS = {"gpu": ("CUDA",), "xpu": ("XPU",), "kps": ("XPU", "XPU_KP")}


class Build:
    """What is known of the build that each device's kernels belong to."""

    def __init__(self, defines: Iterable[str] = ()) -> None:
        self._given = dict(map(_parse_define, defines))
        self.settle = functools.cache(self._settle)

    def _settle(self, when: Condition, device: str) -> Condition | None:
        """What is left of a condition in that build, or None if it is false there."""
        return settle(when, self._defines(device))

    def _defines(self, device: str) -> Defines:
        known: dict[str, int | None] = {"__cplusplus": 201703}
        if device == "onednn":
            known["PADDLE_WITH_DNNL"] = 1
        elif device in _BUILDS:
            hip = device == "gpu" and self._given.get("PADDLE_WITH_HIP")
            chosen = ("HIP",) if hip else _BUILDS[device]
            known |= {f"PADDLE_WITH_{name}": 1 if name in chosen else None for name in _CHIPS}
        elif device != "cpu":
            known["PADDLE_WITH_CUSTOM_DEVICE"] = 1
        return known | self._given


def _parse_define(text: str) -> tuple[str, int | None]:
    if not (found := re.fullmatch(r"!(\w+)|(\w+)(?:=(\d{1,18}))?", text.strip(), re.ASCII)):
        raise UsageError(f'cannot read the define "{text}"', "write NAME, NAME=NUMBER or !NAME")
    return (found[1], None) if found[1] else (found[2], int(found[3] or 1))


def term(expression: str) -> Term:
    """Spell an expression so that the usual ways to write one test are equal."""
    if (tree := _parse(expression)) is None:
        return " ".join(expression.split()), True
    return _term(tree, True)


def opposite(term: Term) -> Term:
    return term[0], not term[1]


def compatible(first: Condition, second: Condition) -> bool:
    return not any(opposite(term) in second for term in first)


def settle(when: Condition, defines: Defines) -> Condition | None:
    left: set[Term] = set()
    for text, holds in when:
        tree = _parse(text)
        value = None if tree is None else _reduce(tree, defines)
        if value is None:
            left.add((text, holds))
        elif not isinstance(value, int):
            left.update(_split(value, holds))
        elif bool(value) != holds:
            return None
    settled = frozenset(left)
    return settled if compatible(settled, settled) else None


def describe(when: Condition) -> str:
    def spell(text: str, holds: bool) -> str:
        simple = re.fullmatch(r"\w+(\([^()]*\))?", text)
        text = text if simple or (holds and len(when) == 1) else f"({text})"
        return text if holds else f"!{text}"

    return " && ".join(spell(*term) for term in sorted(when))


@functools.cache
def _parse(expression: str) -> ast.expr | None:
    """C's conditions are nearly Python's. One that is not stays an opaque unknown."""
    if len(expression) > _LONGEST:
        return None
    text = re.sub(r"\bdefined\s+(\w+)", r"defined(\1)", " ".join(expression.split()))
    text = re.sub(r"\b(\d+)[uUlL]+\b", r"\1", text)
    text = re.sub(r"\btrue\b", "1", re.sub(r"\bfalse\b", "0", text))
    text = re.sub(r"!(?!=)", " not ", text).replace("&&", " and ").replace("||", " or ")
    if re.search(r"[^\w\s(),<>=!+*&|-]|\b\d+[a-wyzA-WYZ_]", text):
        return None
    try:
        tree = ast.parse(text.strip(), mode="eval").body
        ast.unparse(tree)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    return tree


def _term(tree: ast.expr, holds: bool) -> Term:
    while isinstance(tree, ast.UnaryOp) and isinstance(tree.op, ast.Not):
        tree, holds = tree.operand, not holds
    text = ast.unparse(tree).replace(" and ", " && ").replace(" or ", " || ")
    return re.sub(r"\bnot ", "!", text), holds


def _split(tree: ast.expr, holds: bool) -> Iterator[Term]:
    match tree:
        case ast.UnaryOp(op=ast.Not()):
            yield from _split(tree.operand, not holds)
        case ast.BoolOp() if isinstance(tree.op, ast.And) == holds:
            for value in tree.values:
                yield from _split(value, holds)
        case _:
            yield _term(tree, holds)


def _reduce(tree: ast.expr, defines: Defines) -> int | ast.expr:
    """Give the value, or the part of the expression that is still open."""
    match tree:
        case ast.Constant(value=int(value)):
            return value
        case ast.Name(id=name) if name in defines:
            return defines[name] or 0
        case ast.Call(func=ast.Name(id="defined"), args=[ast.Name(id=name)]) if name in defines:
            return defines[name] is not None
        case ast.UnaryOp(op=ast.Not()):
            inner = _reduce(tree.operand, defines)
            return not inner if isinstance(inner, int) else ast.UnaryOp(ast.Not(), inner)
        case ast.BoolOp():
            deciding = isinstance(tree.op, ast.Or)
            values = [_reduce(value, defines) for value in tree.values]
            if any(isinstance(value, int) and bool(value) == deciding for value in values):
                return deciding
            rest = [value for value in values if not isinstance(value, int)]
            return ast.BoolOp(tree.op, rest) if rest[1:] else rest[0] if rest else not deciding
        case ast.Compare(left=a, ops=[op], comparators=[b]) | ast.BinOp(left=a, op=op, right=b):
            x, y = _reduce(a, defines), _reduce(b, defines)
            if isinstance(x, int) and isinstance(y, int) and type(op) in _OPERATORS:
                return int(_OPERATORS[type(op)](x, y))
    return tree
