"""A call of an operator with its tensors taken out, so that it can be made again on others."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from opvet.checking.calls.operators import Facts, facts_of
from opvet.checking.declare.arguments import TensorAt, filled, flatten
from opvet.oracle.frontends.aten.arguments import each_of, leaves

_SHAPES = ("size", "input_sizes", "input_size")
"""The arguments that give the result's shape."""
_PRIVATE_FROM = {
    r"log_sigmoid_forward|_?ctc_loss|_embedding_bag\w*": 1,
    r"_scaled_dot_product_\w+(?<!backward)": 2,
    r"\w*batch_norm\w*(?<!backward)": 3,
}
"""From this position on, results are buffers whose content is each kernel's own affair."""


@dataclass(frozen=True, eq=False)
class Template:
    func: Any
    arguments: Mapping[str, Any]
    """By name, with a TensorAt for each tensor."""
    names: Sequence[str]
    """Of the tensors."""
    device: str
    on_host: frozenset[int] = frozenset()
    """The tensors that stay on the CPU, though the call is for another device."""

    @classmethod
    def of(cls, func: Any, named: Mapping[str, Any], device: str) -> tuple[Self, list[Any]]:
        """Also gives the tensors."""
        arrangement, tensors = flatten(named, lambda value: isinstance(value, Tensor))
        marked = zip(named, arrangement.template, strict=True)
        arguments = {k: v if leaves(v, TensorAt) else named[k] for k, v in marked}
        on_host = (i for i, each in enumerate(tensors.values()) if each.is_cpu and device != "cpu")
        return cls(func, arguments, list(tensors), device, frozenset(on_host)), [*tensors.values()]

    @property
    def facts(self) -> Facts:
        return facts_of(self.func)

    @property
    def options(self) -> tuple[int, ...]:
        """Its whole numbers and flags, which decide what its axes mean."""
        return tuple(leaves(dict(self.arguments), int))

    def positions(self, names: Sequence[str] | frozenset[str]) -> list[int]:
        """Of the tensors in these arguments."""
        return [at.position for name in names for at in leaves(self.arguments[name], TensorAt)]

    def named(self, tensors: Sequence[Any], on_cpu: bool = False) -> dict[str, Any]:
        named: dict[str, Any] = filled(dict(self.arguments), tensors)
        if on_cpu:
            named = each_of(torch.device, lambda _: torch.device("cpu"), named)
            named |= {"pin_memory": False} if "pin_memory" in named else {}
        return named

    def split(self, named: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        keywords = self.facts.keywords
        positional = [value for name, value in named.items() if name not in keywords]
        return positional, {name: value for name, value in named.items() if name in keywords}

    def results(self, returned: Any, tensors: Sequence[Any]) -> list[Any]:
        """What a call returned, and then the tensors that it wrote. None keeps an empty place."""
        written = [tensors[position] for position in self.positions(self.facts.written)]
        given = [] if any(r.alias_info for r in self.func._schema.returns) else leaves(returned)
        given = given if self.func._schema.returns else []
        return [each if isinstance(each, Tensor) and not self._is_private(i) else None
                for i, each in enumerate(given)] + written  # fmt: skip

    def result_name(self, position: int, count: int) -> str:
        """For messages. There are `count` results."""
        written = self.positions(self.facts.written)
        if (returned := count - len(written)) > position:
            return f"result {position}" if returned > 1 else "the result"
        return "the result" if count == 1 else f"the new {self.names[written[position - returned]]}"

    def _is_private(self, position: int) -> bool:
        name, arguments = self.facts.name, self.arguments
        mask = arguments.get("output_mask") or arguments.get("grad_input_mask") or ()
        if position < len(mask) and not mask[position]:
            return True
        if "batch_norm" in name and "backward" not in name and not self._is_training:
            return position > 0
        return any(position >= n and re.fullmatch(k, name) for k, n in _PRIVATE_FROM.items())

    @property
    def _is_training(self) -> bool:
        return bool(self.arguments.get("training", "no_" not in self.facts.name))

    def run(self, tensors: Sequence[Any]) -> list[Any]:
        """Make the call, on tensors that are all on the device."""
        tensors = [each.cpu() if i in self.on_host else each for i, each in enumerate(tensors)]
        positional, keywords = self.split(self.named(tensors))
        return self.results(self.func(*positional, **keywords), tensors)

    def on_cpu(self, tensors: Sequence[Any]) -> Any:
        positional, keywords = self.split(self.named(tensors, on_cpu=True))
        return self.func(*positional, **keywords)

    def resized(self, axis: int, before: int, after: int) -> Self:
        """For a call that gives only a part of one axis of the result."""
        for name in _SHAPES:
            shape = self.arguments.get(name)
            if isinstance(shape, list) and shape[axis : axis + 1] == [before]:
                shape = [*shape[:axis], after, *shape[axis + 1 :]]
                return replace(self, arguments={**self.arguments, name: shape})
        return self

    def one_by_one(self) -> Iterator[tuple[Self, list[int]]]:
        """Split a call on lists into calls on lists of one. Each comes with its tensors' places."""
        count = max(len(value) for value in self.arguments.values() if isinstance(value, list))
        for index in range(count):
            arguments = {
                name: value[index : index + 1] if isinstance(value, list) else value
                for name, value in self.arguments.items()
            }
            used = [at.position for at in leaves(arguments, TensorAt)]
            renumbered = filled(arguments, {old: TensorAt(new) for new, old in enumerate(used)})  # type: ignore[arg-type]
            on_host = frozenset(new for new, old in enumerate(used) if old in self.on_host)
            names = [self.names[position] for position in used]
            yield replace(self, arguments=renumbered, names=names, on_host=on_host), used

    def source(self, kept: Sequence[int], count: int) -> str:
        """Code that defines `kernel`, which gives these of the call's `count` results."""
        names = [re.sub(r"\W+", "_", name).strip("_") for name in self.names]
        positional, keywords = self.split(self.named(list(map(Code, names))))
        given = [*map(_spelt, positional), *(f"{k}={_spelt(v)}" for k, v in keywords.items())]
        written = [names[position] for position in self.positions(self.facts.written)]
        returned = count - len(written)
        several = returned > 1 or "List" in "".join(str(r.type) for r in self.func._schema.returns)
        results = [f"out[{i}]" if several else "out" for i in range(returned)] + written
        lines = [
            f"def kernel({', '.join(names) or '_'}):",
            *(f"    {names[i]} = {names[i]}.cpu()" for i in sorted(self.on_host)),
            f"    {'out = ' * bool(returned)}torch.ops.{self.func}({', '.join(given)})",
            f"    return {', '.join(results[position] for position in kept)}",
        ]
        return "\n".join(lines)


class Code(str):
    """Text that stands in source code as it is."""

    __repr__ = str.__str__


def _spelt(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_spelt, value))}]"
    if isinstance(value, torch.device):
        return f"torch.device({str(value)!r})"
    is_word = isinstance(value, float | complex) and re.search("inf|nan", repr(value))
    return f"{type(value).__name__}({str(value)!r})" if is_word else repr(value)
