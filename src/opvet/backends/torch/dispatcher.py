"""PyTorch's dispatcher: what is registered in it, and which kernels a call would reach."""

import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Number
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

_C: Any = torch._C
aten = torch.ops.aten

_ENTRY = re.compile(r"^(\w+)(?:\[alias\])?: (.*?) :: (.*) \[ (.*) \]$", re.M)
# In the order in which the dispatcher prefers them, with autograd on.
_COMPOSITES = (
    DispatchKey.CompositeExplicitAutograd,
    DispatchKey.CompositeImplicitAutograd,
    DispatchKey.CompositeExplicitAutogradNonFunctional,
)
CHOOSING = ("convolution", "_convolution", "convolution_backward", "scaled_dot_product_attention")
"""These composites look at the device. Meta tensors take the way of one with no library."""
_FUSED_ATTENTION = re.compile(r"_scaled_dot_product_\w+_attention\w*")
_LIBRARY_NORM = re.compile("(cudnn|miopen)_batch_norm(_backward)?")


class Entry(NamedTuple):
    name: str
    key: str
    fallback: bool


def entries() -> Iterator[Entry]:
    """Every kernel that is in force."""
    for name in _C._dispatch_get_all_op_names():
        yield from entries_of(name)


def entries_of(name: str) -> Iterator[Entry]:
    for key, place, schema, forms in _ENTRY.findall(_C._dispatch_dump(name)):
        # C++ that takes ATen's arguments as a stack serves any operator, so it is a fallback.
        boxed = schema == "(none)" and name.startswith("aten::")
        generic = boxed and re.search(r"\.(cpp|cc|cxx|mm|cu|h):\d+$", place)
        if "fallthrough" not in forms:
            yield Entry(name, key, bool(generic))


def has_fallback(key: str) -> bool:
    parsed = _C._parse_dispatch_key(key)
    return parsed is not None and bool(_C._dispatch_has_backend_fallback(parsed))


def plug_in_name() -> str:
    return str(_C._get_privateuse1_backend_name())


def name_of(operator: Any) -> str:
    """As registrations spell it: add.Tensor, mm or torchvision::nms."""
    return str(operator.name()).removeprefix("aten::")


def operator_named(name: str) -> Any:
    """None if this installation has no such operator."""
    namespace, _, rest = name.rpartition("::")
    stem, _, overload = rest.partition(".")
    try:
        _C._dispatch_find_schema_or_throw(f"{namespace or 'aten'}::{stem}", overload)
    except RuntimeError:
        return None
    return getattr(getattr(getattr(torch.ops, namespace or "aten"), stem), overload or "default")


@functools.cache
def _composite(operator: Any) -> DispatchKey | None:
    # The composite of these only says that the back end should have overridden it.
    if "_overrideable" in operator.name():
        return None
    return next((key for key in _COMPOSITES if _has_kernel(operator, key)), None)


def _has_kernel(operator: Any, key: DispatchKey) -> bool:
    """The operator's own method also counts Python's decompositions, which eager calls skip."""
    return bool(_C._dispatch_has_kernel_for_dispatch_key(operator.name(), key))


@functools.cache
def functional_form(name: str) -> str:
    """For a view, an in-place or an out= operator, the one that gives a new tensor instead."""
    if (operator := operator_named(name)) is None:
        return name
    schema = operator._schema
    stem = f"{schema.name}_copy" if operator.is_view else schema.name.removesuffix("_")
    types = [str(each.type) for each in schema.arguments if not each.is_out]
    for other in _C._jit_get_schemas_for_operator(stem):
        if [str(each.type) for each in other.arguments] == types and not other.is_mutable:
            return ".".join(filter(None, [stem.removeprefix("aten::"), other.overload_name]))
    return name


def is_recorded_as_computing(name: str) -> bool:
    """Whether it is no view, and autograd does not first replace it by other operators."""
    operator = operator_named(name)
    implicit = _composite(operator) == DispatchKey.CompositeImplicitAutograd
    own = _has_kernel(operator, DispatchKey.CPU)
    return not (operator.is_view or name == "_unsafe_view") and (own or not implicit)


class _Mode(TorchDispatchMode):  # type: ignore[no-untyped-call]
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or each call would import it.


class Calls(_Mode):
    """Keeps each call, with its arguments."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.made: list[tuple[Any, Sequence[Any], Mapping[str, Any]]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.made.append((func, args, kwargs or {}))
        return func(*_with_tensors(func, args), **(kwargs or {}))


class Follower(_Mode):
    """Runs calls on the host or on meta tensors, and notes the kernels that a device would need.

    As in the dispatcher, an operator for which the device has nothing of its own goes to its
    composite, if it has one. That is run, and its calls are followed in turn.
    """

    def __init__(self, device: str, stops: Callable[[str], bool]) -> None:
        """`stops` tells whether the device has its own way to serve an operator."""
        super().__init__()  # type: ignore[no-untyped-call]
        self._device, self._stops = device, stops
        self.reached: list[str] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs, args = name_of(func), kwargs or {}, _with_tensors(func, args)
        if name == "detach":
            # Under a dispatch mode, its composite calls it again.
            return func(*args, **kwargs)
        if self._stops(name) or (key := _composite(func)) is None:
            self.reached.append(name)
            return _compute(func, args, kwargs)
        elsewhere = self._device != "cpu"
        if elsewhere and name == "dropout" and args[2] and 0 < args[1] < 1:
            # Every accelerator is given the fused form.
            with self:
                return aten.native_dropout(*args)[0]
        if elsewhere and name in CHOOSING and not args[0].is_meta:
            hollow = tree_map_only(Tensor, lambda each: each.to("meta"), (args, kwargs))
            self.__torch_dispatch__(func, types, *hollow)
            return func(*args, **kwargs)
        with self:
            return func._op_dk(key, *args, **kwargs)


def _compute(operator: Any, arguments: Any, options: Any) -> Any:
    if operator is aten.convolution_overrideable.default:
        return aten.convolution(*arguments)
    if operator is aten.convolution_backward_overrideable.default:
        return aten.convolution_backward(*arguments[:3], [arguments[0].shape[1]], *arguments[3:])
    if isinstance(out := options.get("out"), Tensor) and not out.ndim:
        out.resize_(0)  # Or mse_loss, which first resizes it, prints a warning from C++.
    return operator(*arguments, **options)


def _with_tensors(operator: Any, arguments: Sequence[Any]) -> list[Any]:
    """A dispatch mode is handed a number where the operator was given one wrapped as a tensor."""
    with _C._DisableTorchDispatch():
        return [
            torch.tensor(each) if isinstance(each, Number) and str(slot.type) == "Tensor" else each
            for slot, each in zip(operator._schema.arguments, arguments, strict=False)
        ]


def can_be_followed(operator: Any) -> bool:
    """Whether `call` leads on to other operators, on a device with no kernel for this one."""
    name = name_of(operator)
    return bool(_composite(operator) or _FUSED_ATTENTION.match(name) or _LIBRARY_NORM.match(name))


def call(operator: Any, arguments: Sequence[Any], options: Mapping[str, Any]) -> None:
    """Repeat a call. If PyTorch chose it for one kind of device, make the one that it stood for."""
    name, slots = name_of(operator), operator._schema.arguments
    given = dict(zip((each.name for each in slots), arguments, strict=False)) | dict(options)
    if _FUSED_ATTENTION.fullmatch(name):
        _attention(given, "backward" in name)
    elif _LIBRARY_NORM.fullmatch(name) and "backward" not in name:
        aten.native_batch_norm(*given.values())
    elif _LIBRARY_NORM.fullmatch(name):
        x, gradient, *rest = given.values()
        aten.native_batch_norm_backward(gradient, x, *rest[:5], True, rest[5], [True] * 3)
    else:
        ordered = [given.pop(s.name) for s in slots if not s.kwarg_only and s.name in given]
        operator(*_with_tensors(operator, ordered), **given)


def _attention(given: Mapping[str, Any], backward: bool) -> None:
    query, key, value = (given[name] for name in ("query", "key", "value"))
    mask = given.get("attn_mask", given.get("attn_bias"))
    dropout, causal = given.get("dropout_p", 0.0), given.get("is_causal", False)
    aten.scaled_dot_product_attention(
        query, key, value, mask, dropout, causal, enable_gqa=query.shape[1] != key.shape[1]
    )
    if backward:
        # Autograd differentiates the steps of that composite, and only the softmax adds a kernel.
        aten._softmax_backward_data(query, query, -1, query.dtype)
