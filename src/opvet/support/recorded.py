"""Holding a model's recorded calls to a chip's claims. Nothing runs on the chip.

With no --chip or --device, every chip is judged, and the CPU only if it is alone. TOML files and
Paddle's lists are held to the dtypes too. There a call is claimed by a catalogue operator that
makes it, such as matmul for mm, or in TOML by its own name.
"""

import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from typing import Any, NamedTuple

import torch
from msgspec.structs import replace

from opvet.backends.torch import dispatcher
from opvet.checking.declare.claims import ChipClaims
from opvet.ops import CATALOGUE
from opvet.recording import Argument, Call, Constant, Tensor
from opvet.report.text import some
from opvet.results import Result
from opvet.support.aten import keys, routes
from opvet.support.aten.device import BASICS, Device, Reach
from opvet.support.chip_claims import claims_of
from opvet.support.chips import Chip, Chips, Kernels
from opvet.support.findings import KINDS, conclude


class _Answer(NamedTuple):
    kind: str
    text: str
    places: Sequence[str] = ()
    lacks: Sequence[str] = ()


def results(
    calls: Sequence[Call], chip: Chip, all_chips: Chips, fail_on: Collection[str]
) -> Iterator[Result]:
    """One for each operator and dtype. Its worst call speaks for it."""
    if chip.device != "cpu":
        calls = list(_with_fused_dropout(calls))
    if chip.kernels.framework == "torch" and not chip.source:
        answer = functools.partial(_by_kernels, Device(routes.device_name(chip), chip.kernels))
    else:
        claims = claims_of(all_chips, [chip.name]).candidates[0].by_backend[""]
        answer = functools.partial(_by_operators, claims, bool(chip.source and chip.source.ours))
    groups: dict[tuple[str, str], list[tuple[_Answer, Call]]] = {}
    for call in calls:
        if not call.operator.startswith("profiler::") and (found := answer(call)):
            groups.setdefault((call.name, call.dtype), []).append((found, call))
    for (name, dtype), answers in groups.items():
        worst, call = min(answers, key=lambda each: list(KINDS).index(each[0].kind))
        count = sum(call.count for each, call in answers if each.kind == worst.kind)
        where = [f"the {call.pass_} pass", call.module, call.source]
        made = f"{count} call{'s' * (count != 1)}, first in {', '.join(filter(None, where))}"
        yield conclude(
            (name, chip.name, dtype),
            {worst.kind: f"{worst.text}\n{made}"},
            # A model that runs on the CPU's kernels does not run on the chip.
            [*fail_on, "fallback"],
            worst.places,
            lacks=list(dict.fromkeys(kernel for each, _ in answers for kernel in each.lacks)),
            calls=count,
            module=call.module,
            source=call.source,
        )


def _with_fused_dropout(calls: Sequence[Call]) -> Iterator[Call]:
    """For dropout the CPU draws a mask and scales it, where an accelerator has one kernel.

    A mask for whole channels or samples is drawn that way on every device.
    """
    scaled = [call.arguments.get("self") for call in calls if call.operator == "aten::div_"]
    shapes = {each.shape for each in scaled if isinstance(each, Tensor) and each.shape[-1:] > (1,)}
    learns = any(call.pass_ == "backward" for call in calls)
    for call in calls:
        mask = call.arguments.get("self")
        drawn = call.name == "bernoulli_.float" and call.device == "cpu"
        if not (drawn and isinstance(mask, Tensor) and mask.shape in shapes):
            yield call
            continue
        yield (fused := replace(call, operator="aten::native_dropout", overload="default"))
        if learns:
            yield replace(fused, operator="aten::native_dropout_backward", pass_="backward")


def _by_kernels(device: Device, call: Call) -> _Answer | None:
    """PyTorch's claims are kernels. None, if the call needs no kernel at all."""
    kernels, reach = device.kernels, _follow(device, call)
    if reach.lacks:
        needed = f", which {call.name} is made of" * (reach.lacks != [call.name])
        text = f"{device.name} has no kernel for {some(reach.lacks)}{needed}"
        if all(map(kernels.fallback, reach.lacks)):
            place = kernels.fallback(reach.lacks[0])[0].place
            return _Answer("fallback", f"{text}; it falls back at {place}", [place], reach.lacks)
        return _Answer("lacking", text, (), reach.lacks)
    if reach.error:
        return _Answer("unchecked", f"cannot tell which kernels it needs: {reach.error}")
    served = [each for each in reach.kernels if each not in BASICS] + reach.chosen
    if not served and reach.assumed:
        return _Answer("unchecked", f"the claims leave out {some(reach.assumed)}, a basic operator")
    if not (served := served or reach.kernels):
        return None
    if only_if := next(filter(None, map(device.condition, served)), ""):
        return _Answer("conditional", f"claimed only if {only_if}", device.places(served))
    text = f"claimed through {some(served)}; PyTorch's registrations name no dtypes"
    return _Answer("right", text, device.places(served))


def _follow(device: Device, call: Call) -> Reach:
    if kernel := device.kernel_for(call.name):
        return Reach([kernel], [], [], [], "")
    if call.name in BASICS:
        return Reach([], [], [call.name], [], "")
    operator = dispatcher.operator_named(call.name)
    if operator and dispatcher.can_be_followed(operator):
        return device.follow(lambda: dispatcher.call(operator, (), _hollow(call, operator)))
    if operator or call.name in device.kernels.fallbacks:
        return Reach([], [call.name], [], [], "")
    return Reach([], [], [], [], "neither the claims nor the installed PyTorch have the operator")


def _hollow(call: Call, operator: Any) -> dict[str, Any]:
    """The call's arguments, with meta tensors, which have shapes and no memory."""

    def made(value: Argument) -> Any:
        match value:
            case list():
                return list(map(made, value))
            case Tensor(shape, strides, dtype):
                return torch.empty_strided(shape, strides, dtype=_named(dtype), device="meta")
            case Constant("float" | "complex" as kind, text):
                return float(text) if kind == "float" else complex(text)
            case Constant(kind, text):
                return None if kind in ("object", "device") else _named(text)
        return value

    with torch._C._DisableTorchDispatch():
        arguments = {name: made(value) for name, value in call.arguments.items()}
    return arguments | {a.name: "meta" for a in operator._schema.arguments if a.name == "device"}


def _named(text: str) -> Any:
    return getattr(torch, text.removeprefix("torch."))


def _by_operators(claims: ChipClaims, complete: bool, call: Call) -> _Answer | None:
    """Other claims are of operators and dtypes. If `complete`, they can name any operator."""
    stem = _stem(call.name)
    operators = _operators(call)
    spellings = call.name, call.name.partition(".")[0], call.operator, stem
    named = [
        name for name in spellings if complete and name not in CATALOGUE and claims.about(name)
    ]
    backward = "_backward" in call.name
    for name in (*named, *operators):
        for claim in claims.about(name):
            if claim.dtype == call.dtype and (claim.backward if backward else claim.forward):
                kind, only_if = ("conditional", claim.only_if) if claim.only_if else ("right", "")
                text = f"claimed as {claim.name}{f' only if {only_if}' if only_if else ''}"
                return _Answer(kind, text, claim.places)
    reach = _follow(Device("", Kernels("torch")), call)
    if not (named or reach.lacks or reach.error):
        return None
    if speaking := [*named, *(name for name in operators if name not in claims.silent)]:
        gradient = "gradient of " * backward
        return _Answer("lacking", f"{claims.chip} claims no {call.dtype} {gradient}{speaking[0]}")
    if complete:
        return _Answer("lacking", f"{claims.chip} claims no {call.dtype} {stem}")
    return _Answer("unchecked", f"these claims have no name for {call.name}")


def _stem(name: str) -> str:
    return keys.stem_of(name.removeprefix("_foreach_"))


def _operators(call: Call) -> Sequence[str]:
    """The catalogue's operators, a claim of any of which covers the call. The nearest is first."""
    stem, x = _stem(call.name), call.arguments.get("input")
    if stem == "native_dropout":
        return ["dropout"]
    if stem == "convolution" and isinstance(x, Tensor):
        transposed = "_transpose" * bool(call.arguments.get("transposed"))
        return [f"conv{transposed}{len(x.shape) - 2}d"]
    if "scaled_dot_product" in stem:
        return [name for name in CATALOGUE if name.endswith("attention")]
    found = _operators_by_stem().get(stem, ())
    return sorted(found, key=lambda name: -SequenceMatcher(None, stem, name).ratio())


@functools.cache
def _operators_by_stem() -> Mapping[str, Collection[str]]:
    """The operators whose PyTorch kernel is one computing call, by that call."""
    found: dict[str, dict[str, None]] = {name: {name: None} for name in CATALOGUE}
    for (operator, backward), reaches in routes.follow_catalogue(_Recorded()).items():
        for reach in reaches:
            computing = [name for name in reach.kernels if name not in BASICS]
            if len(computing) == 1 and (not backward or "_backward" in computing[0]):
                found.setdefault(_stem(computing[0]), {})[operator] = None
    return found


class _Recorded(Device):
    """A device with a kernel for every operator that a recording may hold, other than views."""

    def __init__(self) -> None:
        super().__init__("cpu", Kernels("torch"))

    def kernel_for(self, operator: str) -> str | None:
        return operator if dispatcher.is_recorded_as_computing(operator) else None
