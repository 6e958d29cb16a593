"""What a function's bytecode says about the state that it leaves for later calls."""

from __future__ import annotations

import dis
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType

_MUTATORS = {"append", "add", "extend", "insert", "update", "setdefault", "pop", "remove", "clear"}
_STORES = {"STORE_GLOBAL", "STORE_DEREF", "STORE_SUBSCR", "STORE_ATTR"}
_STORE_CODES = {dis.opmap[name] for name in _STORES}
_SILENT = {"EXTENDED_ARG", "NOP", "CACHE"}
OUTER, ARGUMENT = "outer", "argument"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    Target = tuple[str, str, str]
    """Whose variable it is, its name, and the first attribute on the way to what is altered."""


@lru_cache(None)
def written(code: CodeType) -> frozenset[str]:
    """Name the variables that it rebinds or alters, of its module, its closure or its caller.

    An attribute of its first argument is named `.attribute`.
    """
    found = set()
    for scope, name, attribute in targets(code):
        if scope == OUTER:
            found.add(name)
        elif attribute and code.co_argcount and name == code.co_varnames[0]:
            found.add(f".{attribute}")
        elif "cache" in name or "memo" in name or reads_first(code, name):
            found.add(name)  # A default such as `seen={}` is shared by all calls.
    return frozenset(found)


@lru_cache(None)
def targets(code: CodeType) -> frozenset[Target]:
    """List what it rebinds or alters, other than its own locals."""
    if _STORE_CODES.isdisjoint(code.co_code[::2]) and _MUTATORS.isdisjoint(code.co_names):
        return frozenset()
    steps = [step for step in dis.get_instructions(code) if step.opname not in _SILENT]
    found = set()
    for index, step in enumerate(steps):
        kind, target = step.opname, None
        if kind == "STORE_GLOBAL" or (kind == "STORE_DEREF" and step.argval in code.co_freevars):
            target = (OUTER, step.argval, "")
        elif kind == "STORE_ATTR":
            target = _root(code, steps, index - 1, step.argval)
        elif kind in ("LOAD_ATTR", "LOAD_METHOD") and step.argval in _MUTATORS:
            target = _root(code, steps, index - 1)
        elif kind == "STORE_SUBSCR":
            target = _root(code, steps, _before_operand(steps, index - 1))
        if target:
            found.add(target)
    return frozenset(found)


def reads_first(code: CodeType, name: str, or_returns: bool = False) -> bool:
    """Tell whether it branches after a look at a name, as code that fills it once does."""
    looked, ends = False, ("JUMP", "RETURN") if or_returns else ("_IF_",)
    for step in dis.get_instructions(code):
        if step.argval == name or (isinstance(step.argval, tuple) and name in step.argval):
            if step.opname == "STORE_ATTR":
                return False
            looked = True
        elif looked and any(word in step.opname for word in ends):
            return True
    return False


def is_subscript(code: CodeType, offset: int) -> bool:
    return code.co_code[offset] == dis.opmap.get("BINARY_SUBSCR") or (
        # From 3.14, it is one of the binary operators.
        code.co_code[offset] == dis.opmap.get("BINARY_OP") and "BINARY_SUBSCR" not in dis.opmap
    )


def _before_operand(steps: list[dis.Instruction], index: int) -> int:
    """Step back over the instructions that put one value on the stack."""
    if isinstance(steps[index].argval, tuple) and steps[index].opname.startswith("LOAD_FAST"):
        return index  # From 3.13, one instruction loads two variables.
    depth = 0
    while index > 0 and depth < 1:
        step = steps[index]
        depth += dis.stack_effect(step.opcode, step.arg)
        index -= 1
    return index


def _root(
    code: CodeType, steps: list[dis.Instruction], index: int, attribute: str = ""
) -> Target | None:
    """Follow `name.a[b].c` back from its last instruction, to a name that outlasts the call."""
    while index > 0:
        step = steps[index]
        if step.opname == "LOAD_ATTR":
            index, attribute = index - 1, step.argval
        elif step.opname == "BINARY_SUBSCR" or step.argrepr == "[]":
            index = _before_operand(steps, index - 1)
        else:
            break
    step = steps[index]
    names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
    if step.opname == "LOAD_GLOBAL" or (
        step.opname == "LOAD_DEREF" and step.argval in code.co_freevars
    ):
        return OUTER, step.argval, attribute
    if step.opname.startswith(("LOAD_FAST", "LOAD_DEREF")):
        # From 3.13, the variable may be either of two that one instruction loads.
        arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        for name in reversed(names):
            if name in arguments:
                return ARGUMENT, name, attribute
        for earlier in range(index - 1, 0, -1):  # The local may be another name for one.
            store = steps[earlier]
            if store.opname in ("STORE_FAST", "STORE_DEREF") and store.argval in names:
                if steps[earlier - 1].opname in ("IMPORT_NAME", "IMPORT_FROM"):
                    return OUTER, store.argval, attribute
                return _root(code, steps, earlier - 1, attribute)
    elif step.opname.startswith("CALL"):
        called = [s.argval for s in steps[max(index - 3, 0) : index] if s.opname == "LOAD_GLOBAL"]
        if called in (["type"], ["globals"]):
            return OUTER, called[0], attribute
    return None


def functions_of(holder: object, names: Iterable[str]) -> list[FunctionType]:
    """Find the functions under these names in a module, class or instance, running none of it."""
    kind = type(holder)
    if issubclass(kind, ModuleType):
        spaces = [object.__getattribute__(holder, "__dict__")]
    else:
        bases = holder.__mro__ if issubclass(kind, type) else kind.__mro__  # type: ignore[attr-defined]
        spaces = [vars(base) for base in bases[:-1]]
    return functions_in(space[name] for space in spaces for name in names if name in space)


def functions_in(values: Iterable[Any]) -> list[FunctionType]:
    bare = (v.__func__ if type(v) in (classmethod, staticmethod) else v for v in values)
    return [value for value in bare if type(value) is FunctionType]
