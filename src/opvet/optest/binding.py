"""Calling a class's Python function with its slots and attributes.

Slots and parameters have different names, so they pair by position. The order is that of the
kernel's signature, which may choose a tensor slot in place of an attribute.
"""

import inspect
from collections.abc import Sequence
from inspect import Parameter
from typing import Any

import paddle
from paddle.base import core, framework

from opvet.backends.modes import NotRun, Tensor
from opvet.optest.case import DTYPE_ATTRIBUTES, OpCall, dtype_named, is_paddles, layer_of

# These never stand for the signature's next argument.
_BY_NAME_ONLY = ("name", "dtype", "out", "output")


class Call:
    """A function of the case's input tensors alone, as every mode takes it."""

    def __init__(self, case: OpCall, api: Any, only: Sequence[str] | None = None) -> None:
        if api is None:
            raise NotRun("the class has no python_api")
        self._case, self._api, self._only = case, api, only
        self._parameters = _parameters(api)
        self._order, self.sizes, self._results = _signature(case)
        self.own = is_paddles(api)
        self._decodes = self.own
        """Whether the function gets a dtype in place of its integer code."""
        self.names: list[str] = []
        """The outputs that the last call gave."""

    def __call__(self, *tensors: Tensor) -> list[Tensor]:
        returned = self._invoke(tensors)
        if returned is None:
            raise AssertionError("python_api returned None, not a tensor")
        outputs = self._name(returned)
        if self._only is not None:
            if absent := [name for name in self._only if name not in outputs]:
                raise NotRun(f"python_api does not return {', '.join(absent)}")
            outputs = {name: outputs[name] for name in self._only}
        self.names = list(outputs)
        return list(outputs.values())

    def _invoke(self, tensors: Sequence[Tensor]) -> Any:
        positional, keywords = self._arguments(tensors)
        try:
            return self._api(*positional, **keywords)
        except (TypeError, ValueError):
            if self._decodes or not any(map(_is_code, self._case.attrs.items())):
                raise
        # Some wrappers read a code themselves. This one hands it on to Paddle, which takes none.
        self._decodes = True
        return self._invoke(tensors)

    def _arguments(self, tensors: Sequence[Tensor]) -> tuple[list[Any], dict[str, Any]]:
        given = {name: self._attribute(name, value) for name, value in self._case.attrs.items()}
        slots: dict[str, list[Tensor]] = {}
        for value, tensor in zip(self._case.inputs, tensors, strict=True):
            slots.setdefault(value.slot, []).append(tensor)
        # Wrappers expect a list of one as its member.
        given |= {slot: held if len(held) > 1 else held[0] for slot, held in slots.items()}
        for slot in self.sizes & {value.slot for value in self._case.inputs if value.listed}:
            if self.own or len(slots[slot]) > 1:
                given[slot] = [_scalar(each) for each in slots[slot]]
        waiting = list(slots) if self._order is None else list(self._order)
        if self._parameters is None:
            while waiting and waiting[-1] not in given:
                waiting.pop()
            values = [given[name] if name in given else self._default(name) for name in waiting]
            by_name = self._case.attrs if self._order is None else ()
            return values, {name: given[name] for name in by_name}
        positional: list[Any] = []
        keywords: dict[str, Any] = {}
        if self._order is None:
            # With no signature, attributes that no parameter is named after follow the slots.
            named = {parameter.name for parameter in self._parameters}
            waiting = [name for name in [*waiting, *self._case.attrs] if name not in named]
        for parameter in self._parameters:
            name = parameter.name
            if parameter.kind is Parameter.VAR_POSITIONAL:
                positional += [given[each] for each in waiting if each in given]
                waiting = []
            elif parameter.kind is Parameter.KEYWORD_ONLY:
                if name in self._case.attrs:
                    keywords[name] = given[name]
            elif parameter.kind is Parameter.VAR_KEYWORD:
                if self._order is None:
                    keywords |= {each: given[each] for each in waiting if each in self._case.attrs}
            else:
                source = name
                if waiting and not (self._order is None and name in given):
                    source = waiting.pop(0)
                    if name in _BY_NAME_ONLY and not (name == "dtype" and "dtype" in source):
                        source = name
                positional.append(self._choose(parameter, source, given))
        return positional, keywords

    def _choose(self, parameter: Parameter, source: str, given: dict[str, Any]) -> Any:
        if source in given and not (parameter.name == "dtype" and given[source] == -1):
            return given[source]
        if parameter.default is not Parameter.empty:
            return parameter.default
        return self._default(source)

    def _default(self, name: str) -> Any:
        """What the operator itself takes for an attribute or a slot that the class leaves out."""
        if (proto := self._case.proto) is not None:
            defaults = core.get_op_attrs_default_value(self._case.op_type.encode())
            if name in defaults:
                return defaults[name]
            if any(slot.name == name for slot in proto.inputs):
                return None
        raise NotRun(f'the class gives python_api nothing for "{name}"')

    def _attribute(self, name: str, value: Any) -> Any:
        coded = self._decodes and _is_code((name, value))
        if (coded or isinstance(value, core.VarDesc.VarType)) and (dtype := dtype_named(value)):
            return getattr(paddle, dtype.name)
        return value

    def _name(self, returned: Any) -> dict[str, Tensor]:
        case = self._case
        results = list(returned) if isinstance(returned, list | tuple) else [returned]
        stated = list(dict.fromkeys(value.slot for value in case.outputs)) or list(self._only or ())
        slots = list(case.out_slots or self._results or stated)
        if not case.out_slots and not set(slots) & set(stated):
            slots = stated
        listed = {value.slot for value in case.outputs if value.listed}
        if len(slots) == 1 and (slots[0] in listed or len(results) > 1):
            results = results if any(isinstance(r, list | tuple) for r in results) else [results]
        named: dict[str, Tensor] = {}
        for slot, result in zip(slots, results, strict=False):
            members = list(result) if isinstance(result, list | tuple) else [result]
            names = [value.name for value in case.outputs if value.slot == slot] or [slot]
            if slot in listed and len(members) != len(names):
                raise AssertionError(f"{slot} has {len(members)} tensors, want {len(names)}")
            named |= {n: m for n, m in zip(names, members, strict=False) if _holds_values(m)}
        return named


def _is_code(attribute: tuple[str, Any]) -> bool:
    name, value = attribute
    return name in DTYPE_ATTRIBUTES and type(value) is int


def _scalar(tensor: Tensor) -> Tensor:
    """Eager Paddle reads a list of sizes with int(), which NumPy 2.4 allows only for scalars."""
    return tensor.reshape([]) if paddle.in_dynamic_mode() and tensor.shape == [1] else tensor


def _holds_values(result: Any) -> bool:
    if isinstance(result, paddle.pir.Value):
        return bool(result.initialized())
    if isinstance(result, paddle.Tensor):
        return bool(result._is_initialized() or 0 in result.shape)
    if result is not None:
        raise AssertionError(f"python_api returned a {type(result).__name__}, not a tensor")
    return False


def _parameters(api: Any) -> list[Parameter] | None:
    if layer := layer_of(api):
        return list(inspect.signature(layer.forward).parameters.values())[1:]
    try:
        return list(inspect.signature(api).parameters.values())
    except ValueError:
        return None


def _signature(case: OpCall) -> tuple[list[str] | None, set[str], list[str]]:
    """The kernel's arguments, those of them that are attributes, and its results."""
    if (proto := case.proto) is None:
        return None, set(), []
    known = {slot.name for slot in proto.inputs}
    if case.inputs and not any(value.slot in known for value in case.inputs):
        return None, set(), []
    blank = paddle.Tensor(value=case.inputs[0].raw.ravel()[:1].astype("f")) if case.inputs else None
    slots: dict[str, list[Any]] = {}
    for value in case.inputs:
        slots.setdefault(value.slot, []).append(blank)
    outputs = {value.slot: [paddle.Tensor()] for value in case.outputs}
    try:
        inputs, attributes, results = framework._dygraph_tracer()._get_kernel_signature(
            case.op_type, slots, outputs, framework.canonicalize_attrs(dict(case.attrs), proto)
        )
    except (RuntimeError, ValueError, TypeError):
        return None, set(), []
    return ([*inputs, *attributes] or None), set(attributes), list(results)
