"""A test class's slots and attributes, as plain data."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import paddle
from paddle.base import core, framework

from opvet.dtypes import BFLOAT16, DTYPES, FLOAT32, FLOAT64, Array, DType, as_dtype
from opvet.errors import UsageError, suggest

DTYPE_ATTRIBUTES = ("dtype", "in_dtype", "out_dtype")


@dataclass(frozen=True)
class Value:
    slot: str
    name: str
    """The slot's own name, unless the slot holds a list."""
    array: Array
    """Decoded, so that float32 holds bfloat16."""
    dtype: DType
    listed: bool = False
    lod: Any = None

    @property
    def raw(self) -> Array:
        """The array as a class writes it, with bfloat16 as uint16."""
        raw = self.dtype.encode(self.array)
        return raw.view(np.uint16) if self.dtype is BFLOAT16 else raw


@dataclass(frozen=True)
class OpCall:
    """What an OpTest class declares: one call of an operator, and its expected outputs."""

    op_type: str
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    attrs: Mapping[str, Any]
    api: Any = None
    public_api: Any = None
    out_slots: tuple[str, ...] = ()
    """The slots of the function's results, where the class names them."""

    @classmethod
    def of(cls, test: Any) -> "OpCall":
        api = _function(test, "python_api")
        op_type = getattr(test, "op_type", None) or ""
        if not (op_type or api):
            raise UsageError(f"{type(test).__name__} sets neither op_type nor python_api")
        attrs = getattr(test, "attrs", None) or {}
        return cls(
            op_type,
            _values("inputs", getattr(test, "inputs", {})),
            _values("outputs", getattr(test, "outputs", {})),
            {name: _recoded(name, value) for name, value in attrs.items() if value is not None},
            api,
            _function(test, "public_python_api") or api,
            tuple(getattr(test, "python_out_sig", ())),
        )

    @property
    def proto(self) -> Any:
        """The legacy description of the operator. Newer and users' operators have none."""
        return framework.OpProtoHolder.instance().op_proto_map.get(self.op_type)

    def widened(self, real: DType) -> "OpCall":
        """The same call with every float, and every attribute that names one, in this type."""
        complex_ = DTYPES["complex128" if real is FLOAT64 else "complex64"]

        def wide(dtype: DType | None) -> DType | None:
            if dtype is None or not dtype.differentiable:
                return None
            return complex_ if dtype.kind == "c" else real

        inputs = tuple(
            replace(value, array=value.array.astype(to.holder), dtype=to)
            if (to := wide(value.dtype))
            else value
            for value in self.inputs
        )
        attrs = dict(self.attrs)
        for name in set(DTYPE_ATTRIBUTES) & set(attrs):
            if to := wide(dtype_named(attrs[name])):
                # In the class's own spelling, which its wrapper may rely on.
                given = attrs[name]
                attrs[name] = dtype_code(to) if type(given) is int else getattr(paddle, to.name)
        return replace(self, inputs=inputs, attrs=attrs)

    def coarsest(self, *others: DType) -> DType:
        """The float type whose rounding limits a result."""
        types = [*others, *(value.dtype for value in self.inputs)]
        floats = [dtype.real for dtype in types if dtype.inexact]
        return min(floats, key=lambda dtype: dtype.precision, default=FLOAT32)


def select(values: Collection[Value], names: Any, what: str) -> list[Value]:
    """Find values by their own names or their slots', in the order of the names."""
    chosen: dict[str, Value] = {}
    for name in [names] if isinstance(names, str) else names:
        found = [value for value in values if name in (value.name, value.slot)]
        if not found:
            known = [value.name for value in values]
            raise UsageError(f'the class has no {what} "{name}"', suggest(str(name), known))
        chosen |= {value.name: value for value in found}
    return list(chosen.values())


def from_raw(slot: str, name: str, given: Any, listed: bool = False, lod: Any = None) -> Value:
    raw = np.asarray(given)
    dtype = BFLOAT16 if raw.dtype in (np.uint16, "V2") else as_dtype(raw.dtype.name)
    return Value(slot, name, dtype.decode(raw), dtype, listed, lod)


def dtype_code(dtype: DType) -> int:
    return int(framework.convert_np_dtype_to_proto_type(dtype.name))


def dtype_named(given: Any) -> DType | None:
    """Read an attribute that names a dtype: by legacy code, by Paddle's or NumPy's object."""
    if isinstance(given, int | core.VarDesc.VarType):
        return next((dtype for dtype in DTYPES.values() if dtype_code(dtype) == int(given)), None)
    name = np.dtype(given).name if isinstance(given, type) else str(given)
    return DTYPES.get(name.rpartition(".")[2].lower().replace("uint16", "bfloat16"))


def _recoded(name: str, value: Any) -> Any:
    """`int()` of a dtype gave a legacy code when older classes were written, and now gives another.

    Paddle aborts on a code that names no dtype, so take that for one of the new kind.
    """
    if name in DTYPE_ATTRIBUTES and type(value) is int and value > 0 and not dtype_named(value):
        members = core.DataType.__members__.values()
        if dtype := next((dtype_named(each) for each in members if int(each) == value), None):
            return dtype_code(dtype)
    return value


def layer_of(api: Any) -> Any:
    """The PyLayer whose `apply` this is, if it is one."""
    owner = getattr(api, "__self__", None)
    return owner if _is_layer(owner) else None


def is_paddles(api: Any) -> bool:
    return (getattr(api, "__module__", None) or "").partition(".")[0] == "paddle"


def _is_layer(given: Any) -> bool:
    return isinstance(given, type) and issubclass(given, paddle.autograd.PyLayer)


def _function(test: Any, name: str) -> Any:
    function = getattr(test, name, None)
    if _is_layer(function):
        return function.apply  # type: ignore[union-attr]
    # A function in the class's body arrives bound, though it was not written as a method.
    if getattr(function, "__self__", None) is test:
        plain = function.__func__  # type: ignore[union-attr]
        return function if plain.__code__.co_varnames[:1] == ("self",) else plain
    return function


def _values(what: str, slots: Any) -> tuple[Value, ...]:
    if not isinstance(slots, Mapping):
        raise UsageError(f"{what} must be a dict of slots, not {type(slots).__name__}")
    values: list[Value] = []
    for slot, held in slots.items():
        if isinstance(held, list) and all(map(_is_named, held)):
            members = [(name, rest[0] if len(rest) == 1 else tuple(rest)) for name, *rest in held]
            listed = True
        elif isinstance(held, list) and all(isinstance(each, np.ndarray) for each in held):
            members, listed = [(f"{slot}{i}", each) for i, each in enumerate(held)], True
        else:
            members, listed = [(slot, held)], False
        for name, given in members:
            has_lod = isinstance(given, tuple) and len(given) == 2 and np.ndim(given[0]) > 0
            array, lod = given if has_lod else (given, None)
            if array is None:
                continue
            # Some classes give one name to members of different slots.
            unique = name if all(value.name != name for value in values) else f"{slot}.{name}"
            while any(value.name == unique for value in values):
                unique += "'"
            try:
                values.append(from_raw(slot, unique, array, listed, lod))
            except (UsageError, ValueError) as error:
                raise UsageError(f'{what}["{slot}"] is not an array of numbers: {error}') from None
    return tuple(values)


def _is_named(member: Any) -> bool:
    return isinstance(member, tuple | list) and len(member) > 1 and isinstance(member[0], str)
