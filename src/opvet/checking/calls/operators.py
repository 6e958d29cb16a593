"""What the dispatcher and an operator's schema tell of it."""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from opvet.backends.torch.dispatcher import entries_of
from opvet.oracle.frontends.aten.steps import Kind, profile_of

_IDLE = re.compile(
    r"_unsafe_view|unsafe_split\w*|lift(_fresh)?|(new_)?empty\w*|_pin_memory|_efficientzerotensor"
    r"|resize\w*|set_\w*|record_stream|_nested_\w+"
)
_OVERWRITING = re.compile(
    r"(_foreach_)?(copy|fill|zero|bernoulli|normal|uniform|random|exponential)_"
    r"|new_\w+|\w+_like"
)
_LISTWISE = re.compile(r"_foreach_\w+|_fused_(adamw?|sgd|adagrad)_|_amp_foreach_\w+")
_CATALOGUE_NAMES = {
    "matmul": r"(add|b|badd|addb|_grouped_)?mm|(add)?mv|dot",
    "conv2d": r"\w*convolution\w*",
    "attention": r"\w*attention\w*",
    "scatter_add": r"(scatter_(add|reduce)|index_add|_?index_put|\w*(pool|sample)\w*_back)\w*",
}
_COMPOSED = ("CompositeExplicitAutograd", "CompositeImplicitAutograd")


@dataclass(frozen=True)
class Facts:
    name: str
    """With no overload, and with a namespace only if that is not aten."""
    computes: bool
    """False for views, allocations and the like, which have no values of their own to judge."""
    custom: bool
    random: bool
    listwise: bool
    """Whether it does the same to each tensor of its lists, as foreach and fused optimisers do."""
    elementary: bool
    """Whether it only fills, moves or takes one IEEE step, which fixes its infinities too."""
    names: tuple[str, ...]
    """Of its arguments."""
    keywords: frozenset[str]
    written: tuple[str, ...]
    unread: frozenset[str]
    """The arguments whose values do not matter, and may be uninitialised."""
    family: str | None
    """The catalogue operator whose arithmetic it shares on a GPU."""


@functools.cache
def facts_of(func: Any) -> Facts:
    schema = func._schema
    plain, names = schema.name.partition("::")[2], tuple(each.name for each in schema.arguments)
    custom, written = profile_of(func).custom, tuple(name for _, name in profile_of(func).written)
    view = func.is_view or torch.Tag.inplace_view in func.tags
    idle = view or (not custom and _IDLE.fullmatch(plain)) or func.namespace in ("prim", "profiler")
    gives = bool(written) or any("Tensor" in str(each.type) for each in schema.returns)
    unread = {each.name for each in schema.arguments if each.is_out}
    return Facts(
        name=schema.name.removeprefix("aten::"),
        computes=(gives or func.namespace == "c10d") and not idle,
        custom=custom,
        random=torch.Tag.nondeterministic_seeded in func.tags and "attention" not in plain,
        listwise=not custom and bool(_LISTWISE.fullmatch(plain)),
        elementary=profile_of(func).kind in (Kind.MOVE, Kind.BASIC, Kind.FACTORY),
        names=names,
        keywords=frozenset(each.name for each in schema.arguments if each.kwarg_only),
        written=written,
        unread=frozenset(unread | {"self"} if _OVERWRITING.fullmatch(plain) else unread),
        family=next((k for k, v in _CATALOGUE_NAMES.items() if re.fullmatch(v, plain)), None),
    )


def by_name(func: Any, args: Any, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """All of a call's arguments, in the schema's order. The dispatcher leaves defaults out."""
    given = dict(zip(facts_of(func).names, args, strict=False)) | dict(kwargs)
    return {each.name: given.get(each.name, _default(each)) for each in func._schema.arguments}


def _default(argument: Any) -> Any:
    value, kind = argument.default_value, str(argument.real_type)
    if value is not None and "MemoryFormat" in kind:
        return torch.contiguous_format
    # The schema holds the others as numbers too, and None means the same for them.
    is_enum = any(name in kind for name in ("ScalarType", "Layout"))
    return (torch.int64 if value == 4 else None) if is_enum else value


def _key(device: str) -> str:
    return str(torch._C._dispatch_key_for_device(device.partition(":")[0]))


def _has(func: Any, *keys: str) -> bool:
    name = func.name()
    known = torch._C._dispatch_has_kernel(name)
    return known and any(torch._C._dispatch_has_kernel_for_dispatch_key(name, k) for k in keys)


def is_composite(func: Any, device: str) -> bool:
    """Whether it is only a name for other operators on this device."""
    return _has(func, _COMPOSED[1]) and not _has(func, _key(device), _COMPOSED[0])


def _is_served(func: Any, key: str) -> bool:
    """A fallback may be registered for one operator, as on MPS and XPU, and is no kernel."""
    return _has(func, key, *_COMPOSED) and not any(
        each.fallback for each in entries_of(func.name()) if each.key == key
    )


def falls_back(func: Any, device: str) -> bool:
    """Whether the device has no kernel for it, so that the CPU does the work."""
    if device == "cpu" or _is_served(func, _key(device)):
        return False
    if not _has(func, "CompositeExplicitAutogradNonFunctional"):
        return True
    # A structured operator's kernel is that of its out= form.
    name = func._schema.name.partition("::")[2].removesuffix("_")
    packet = getattr(torch.ops.aten, name, func.overloadpacket)
    forms = [getattr(packet, each) for each in packet.overloads()]
    outs = [form for form in forms if any(each.is_out for each in form._schema.arguments)]
    return bool(outs) and not any(_is_served(form, _key(device)) for form in outs)


def registration(device: str) -> str:
    """Matches the dispatcher's account of a kernel that Python registered for this device."""
    return rf"(?m)^{_key(device)}: registered at (.+\.py:\d+) "


def registered_at(func: Any, device: str) -> str | None:
    """FILE:LINE, if Python code registered its kernel for this device."""
    found = re.search(registration(device), torch._C._dispatch_dump(func.name()))
    return found[1] if found else None
