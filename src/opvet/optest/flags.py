"""What a check's keyword flags ask for: modes to run, and requests that cannot be met."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from opvet.backends.paddle.modes import GRADIENT, WHOLE
from opvet.errors import suggest
from opvet.optest.ledger import Entry, Verdict

_EAGER = ("check_dygraph", "check_eager")
_GRAPH = ("check_pir", "check_new_ir")
_PRIM = ("check_prim", "check_prim_pir")
_MODE_FLAGS = (*_EAGER, *_GRAPH, *_PRIM, "check_cinn", "only_check_prim")
_UNMET: dict[str, tuple[Verdict, str]] = {
    "check_pir_onednn": ("not run", "opvet has no oneDNN mode"),
    "check_auto_parallel": ("not run", "opvet has no auto-parallel mode"),
    "check_symbol_infer": ("not run", "opvet does not check symbolic shapes"),
    "check_inplace": ("not run", "opvet does not check in-place forms"),
    "inplace_atol": ("no effect", "opvet does not check in-place forms"),
    "in_place": ("no effect", "every difference starts from fresh inputs"),
    "numeric_grad_delta": ("no effect", "opvet chooses the steps of its float64 differences"),
}


@dataclass(frozen=True)
class Request:
    flag: str
    mode: str
    variant: str = ""
    optional: bool = False
    """Whether it goes unmentioned if Paddle has no rule for it."""


def read(test: Any, check: str, flags: Mapping[str, Any]) -> tuple[list[Request], list[Entry]]:
    """Give the modes to run, and an entry for each flag that is set and selects nothing."""
    requests: list[Request] = []
    unmet: list[Entry] = []

    def given(*names: str) -> str:
        return ", ".join(name for name in names if flags.get(name))

    def decline(flag: str, status: Verdict, reason: str) -> None:
        unmet.append(Entry(check, flag, status, reason))

    eager = given(*_EAGER) or ("" if "check_dygraph" in flags else "check_dygraph")
    prim, only_prim = given(*_PRIM), bool(flags.get("only_check_prim"))
    if only_prim and not prim:
        decline("only_check_prim", "no effect", "no prim check is asked for")
    if only_prim and prim:
        if ignored := given(*_EAGER, *_GRAPH):
            decline(ignored, "no effect", "only_check_prim is set")
    else:
        requests += [Request(eager, "eager")] * bool(eager)
        requests += [Request(given(*_GRAPH), "graph")] * bool(given(*_GRAPH))

    kind = getattr(test, "prim_op_type", None)
    if prim and kind == "comp":
        requests.append(Request(prim, "decomposed", WHOLE))
        if check == "gradient":
            requests.append(Request(prim, "decomposed", GRADIENT, optional=True))
    elif prim and kind == "prim" and check == "gradient":
        requests.append(Request(prim, "decomposed", GRADIENT))
    elif prim and kind == "prim":
        decline(prim, "no effect", "a primitive operator has no forward decomposition")
    elif prim:
        decline(prim, "not run", f'prim_op_type is {kind!r}, not "prim" or "comp"')

    if flags.get("check_cinn"):
        if getattr(test, "enable_cinn", True):
            requests.append(Request("check_cinn", "compiled"))
        else:
            decline("check_cinn", "no effect", "the class sets enable_cinn to False")

    for name, value in flags.items():
        if name in _UNMET:
            if value:
                decline(name, *_UNMET[name])
        elif name not in _MODE_FLAGS:
            hint = suggest(name, [*_MODE_FLAGS, *_UNMET, "atol", "rtol", "max_relative_error"])
            hint = f"; {hint}" if hint.startswith("did") else ""
            decline(name, "not run" if value else "no effect", f"unknown keyword{hint}")
    return requests, unmet
