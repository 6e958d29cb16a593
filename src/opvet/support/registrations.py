"""PD_REGISTER_KERNEL and its relatives, in one source file."""

import re
from collections.abc import Iterator, Sequence

from opvet.support.conditions import Build, compatible
from opvet.support.cpp_types import dtype_of, runs, types_in_classes
from opvet.support.model import EVERY, Registration, Sources, StatedClaim, Unread
from opvet.support.names import kernel_of_legacy
from opvet.support.preprocessor import Malformed, Token, Unit, arguments

# This one compiles the kernel for each type, and leaves the registering to a plug-in.
_INSTANTIATING = "PD_REGISTER_NON_CPU_KERNEL"
_BY_A_PLUG_IN = ("a plug-in registers it", True)
# How many arguments come before the types.
_TYPED = {
    **{f"PD_REGISTER_{kind}KERNEL": 4 for kind in ("", "PLUGIN_", "BUILTIN_", "STRUCT_", "CPU_")},
    _INSTANTIATING: 4,
    "PD_CUSTOM_KERNEL_REGISTER": 4,
    "PD_BUILD_PHI_KERNEL": 4,
    "PD_BUILD_NEW_PHI_KERNEL": 5,
}
# The old operators register one class for each type. The first form takes the device and a place.
_FLUID = {
    "REGISTER_OP_KERNEL": "",
    **{f"REGISTER_OP_{each}_KERNEL": each for each in ("CPU", "CUDA", "XPU", "NPU", "MLU")},
}
_ALL_DTYPES = {
    "PD_REGISTER_KERNEL_FOR_ALL_DTYPE",
    "PD_CUSTOM_KERNEL_REGISTER_FOR_ALL_DTYPE",
    "PD_REGISTER_GENERAL_KERNEL",
}
_ALL_DEVICES = {
    "PD_REGISTER_KERNEL_FOR_ALL_BACKEND_DTYPE": ("cpu", "gpu", "xpu", "custom"),
    "PD_REGISTER_KERNEL_FOR_ALL_BACKEND_DTYPE_EXCEPT_CUSTOM": ("cpu", "gpu", "xpu"),
}
_RENAME = "PD_REGISTER_BASE_KERNEL_NAME"
FORMS = frozenset({*_TYPED, *_ALL_DTYPES, *_ALL_DEVICES, *_FLUID, _RENAME})
REGISTERING = re.compile(r"REGISTER\w*KERNEL|BUILD_\w*PHI_KERNEL|CUSTOM_KERNEL_REGISTER")

# A KPS kernel is a GPU's kernel in a GPU build, and a device of its own on an XPU.
_DEVICES = {
    **dict.fromkeys(("gpudnn", "cuda", "cudnn"), ("gpu",)),
    "kps": ("gpu", "kps"),
    "kp": ("kps",),
    "mkldnn": ("onednn",),
}


def read(unit: Unit, path: str, build: Build, tree: str, context: str = "") -> Sources:
    """`context` is the text of the headers, in which to look up aliases of types."""
    found, code = Sources(), unit.text + context
    own = unit.macros_reaching(REGISTERING)
    start = re.compile("|".join([REGISTERING.pattern, *own])) if own else REGISTERING
    tokens = unit.expand(unit.tokens(start), FORMS)
    for index, token in enumerate(tokens[:-1]):
        if "KERNEL" not in token.text or tokens[index + 1].text != "(":
            continue
        if token.text not in FORMS:
            if REGISTERING.search(token.text):
                cause = f"no definition of the macro {token.text} was found"
                found.unread.append(Unread(f"{path}:{token.line}", cause))
            continue
        for given, _ in arguments(tokens, index + 1):
            try:
                if token.text == _RENAME:
                    found.renames.append((_word(given, 0, token).text, _word(given, 1, token).text))
                else:
                    found.registrations += _registrations(token, given, path, build, tree, code)
            except Malformed as fault:
                name = "".join(word.text for word in given[0])
                found.unread.append(Unread(f"{path}:{fault.line}", fault.cause, name))
    found.registrations = list(dict.fromkeys(found.registrations))
    return found


def _word(given: Sequence[Sequence[Token]], position: int, form: Token) -> Token:
    words = given[position] if position < len(given) else ()
    if len(words) != 1 or not words[0].text.isidentifier():
        raise Malformed(form.line, f"argument {position + 1} of {form.text} is not a name")
    return words[0]


def _types(form: Token, given: list[list[Token]]) -> list[list[Token]]:
    """The words of each type. A kernel for every dtype has one type, of no words."""
    if form.text in _FLUID:
        classes = given[1 if _FLUID[form.text] else 3 :]
        types = list(types_in_classes([word for argument in classes for word in argument]))
    elif form.text in _TYPED:
        types = [run for argument in given[_TYPED[form.text] :] for run in runs(argument)]
    else:
        return [[]]
    if not types:
        raise Malformed(form.line, f"{form.text} names no type")
    return types


def _registrations(
    form: Token, given: list[list[Token]], path: str, build: Build, tree: str, code: str
) -> Iterator[Registration]:
    name, generic, fluid = _word(given, 0, form), form.text in _ALL_DEVICES, form.text in _FLUID
    when, devices = form.when | name.when, _ALL_DEVICES.get(form.text, ())
    if not generic:
        implied = _FLUID.get(form.text)
        backend = form._replace(text=implied) if implied else _word(given, 1, form)
        when |= backend.when
        devices = _DEVICES.get(backend.text.lower(), (backend.text.lower(),))
    if form.text == _INSTANTIATING:
        when |= {_BY_A_PLUG_IN}
    kernel = (fluid and kernel_of_legacy(name.text)) or name.text
    strided = not fluid and _word(given, 1 if generic else 2, form).text == "STRIDED"
    place, types = f"{path}:{form.line}", _types(form, given)
    for words in types:
        if words and not compatible(words[0].when, when):
            continue
        for device in devices:
            if (left := build.settle(when | words[0].when if words else when, device)) is not None:
                claim = StatedClaim(kernel, dtype_of(words, code) if words else EVERY, place, left)
                yield Registration(claim, device, "paddle", strided, generic, tree)
