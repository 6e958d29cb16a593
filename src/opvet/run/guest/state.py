"""What a function's bytecode says about the state that it leaves for later calls."""

from __future__ import annotations

import dis
from types import CodeType

_MUTATORS = {"append", "add", "extend", "insert", "update", "setdefault", "pop", "remove", "clear"}
_STORES = {"STORE_GLOBAL", "STORE_DEREF", "STORE_SUBSCR", "STORE_ATTR"}
_STORE_CODES = {dis.opmap[name] for name in _STORES}
_SILENT = {"EXTENDED_ARG", "NOP", "CACHE"}


def written(code: CodeType) -> set[str]:
    """Name the variables that it rebinds or alters, of its module, its closure or its caller.

    An attribute of its first argument is named `.attribute`.
    """
    if _STORE_CODES.isdisjoint(code.co_code[::2]) and _MUTATORS.isdisjoint(code.co_names):
        return set()
    steps = [step for step in dis.get_instructions(code) if step.opname not in _SILENT]
    names = set()
    for index, step in enumerate(steps):
        kind, target = step.opname, None
        if kind == "STORE_GLOBAL" or (kind == "STORE_DEREF" and step.argval in code.co_freevars):
            target = step.argval
        elif kind == "STORE_ATTR":
            target = _root(code, steps, index - 1, step.argval)
        elif kind in ("LOAD_ATTR", "LOAD_METHOD") and step.argval in _MUTATORS:
            target = _root(code, steps, index - 1)
        elif kind == "STORE_SUBSCR":
            target = _root(code, steps, _before_operand(steps, index - 1))
        if target:
            names.add(target)
    return names


def reads_first(code: CodeType, attribute: str) -> bool:
    """Tell whether it branches after a look at an attribute, as code that fills it once does."""
    looked = False
    for step in dis.get_instructions(code):
        if step.argval == attribute:
            if step.opname == "STORE_ATTR":
                return False
            looked = True
        elif looked and ("JUMP" in step.opname or step.opname.startswith("RETURN")):
            return True
    return False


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


def _root(code: CodeType, steps: list[dis.Instruction], index: int, attribute: str = "") -> str:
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
        return str(step.argval)
    if step.opname.startswith(("LOAD_FAST", "LOAD_DEREF")):
        if code.co_argcount and code.co_varnames[0] in names and attribute:
            return f".{attribute}"
        # A default such as `cache={}` is shared by all calls.
        arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        for name in names:
            if name in arguments and ("cache" in name or "memo" in name):
                return str(name)
    return ""
