"""Where the right answer to a call comes from: never from the kernel that is being judged.

PyTorch only tells which primitives the operator consists of. Their values come from the oracle's
rules, in NumPy. An overridden CPU kernel is therefore in no reference, in any precision.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._decomp import decomposition_table

from opvet.backends.torch.dispatcher import functional_form, name_of, operator_named
from opvet.checking.calls.formulas import NoFormula, formula_for
from opvet.checking.calls.template import Template
from opvet.dtypes import Array, DType, as_dtype
from opvet.oracle import Program, Reference
from opvet.oracle.core.rounding import undecided_where
from opvet.oracle.frontends.aten import TorchReference, indexing
from opvet.oracle.frontends.aten.arguments import leaves
from opvet.oracle.frontends.aten.graph import Graph
from opvet.oracle.frontends.aten.memory import Place
from opvet.oracle.frontends.aten.table import RULES
from opvet.oracle.frontends.aten.vendors import portable_form
from opvet.oracle.frontends.numpy.traced import Traced
from opvet.oracle.rules.movement import positions
from opvet.oracle.sampled.run import Run, Upstream

_MEANS, _NEARLY_ONE = ("mean", "save_mean"), 1 + 2.0**-52


class Absent(Exception):
    """The formula has nothing to say of the result at this position."""


def has_rule(func: Any) -> bool:
    return any(
        name in table for name in (func.name(), func._schema.name) for table in (RULES, _OWN)
    )


def evaluate(template: Template, tensors: Sequence[Tensor]) -> list[Any]:
    """The call's results by other operators where that is possible, on the CPU's tensors."""
    if outs := [each.name for each in template.func._schema.arguments if each.is_out]:
        return _into(template, tensors, outs)
    func, named = template.func, template.named(tensors, on_cpu=True)
    if template.facts.name.endswith("norm_backward"):
        # A saved mean has been rounded once, so a kernel may scale it before it subtracts it.
        named |= {k: v * _NEARLY_ONE for k, v in named.items() if k in _MEANS and v is not None}
    positional, keywords = template.split(named)
    returned: Any = NotImplemented
    in_place = template.facts.name.endswith("_")
    if form := portable_form(func):
        returned = form(*positional, **keywords)
    elif formula := formula_for(template.facts.name):
        try:
            returned = formula(**named)
        except NotImplementedError:
            returned = NotImplemented
    elif (parts := decomposition_table.get(func)) and not (has_rule(func) or in_place):
        returned = parts(*positional, **keywords)
    if returned is NotImplemented:
        returned = func(*positional, **keywords)
    return template.results(returned, tensors)


def _into(template: Template, tensors: Sequence[Tensor], outs: Sequence[str]) -> list[Any]:
    """An out= form gives what the plain one does, in the types of its destinations."""
    func = operator_named(functional_form(name_of(template.func)))
    targets = [tensors[position] for position in template.positions(outs)]
    if func is template.func:
        # A factory's plain form takes the type as an option, where this one has its destination.
        named = template.named(tensors, on_cpu=True)
        positional, keywords = template.split({k: v for k, v in named.items() if k not in outs})
        results = leaves(func.overloadpacket(*positional, **keywords, dtype=targets[0].dtype))
    else:
        arguments = {name: value for name, value in template.arguments.items() if name not in outs}
        results = evaluate(replace(template, func=func, arguments=arguments), tensors)
    if len(results) != len(template.positions(template.facts.written)) or len(results) > len(outs):
        raise NoFormula("its out= form writes other tensors than its plain form returns")
    return [r if r is None else r.to(t.dtype) for r, t in zip(results, targets, strict=True)]


def function_for(template: Template, wanted: Mapping[int, DType]) -> Callable[..., list[Tensor]]:
    """Gives these results. Kernels differ in the types of all but the first, so those are given."""

    def function(*tensors: Tensor) -> list[Tensor]:
        results, chosen = evaluate(template, tensors), []
        for position, dtype in wanted.items():
            if position >= len(results) or (result := results[position]) is None:
                raise Absent(position)
            free = position and dtype.kind == as_dtype(result.dtype).kind
            chosen.append(result.to(getattr(torch, dtype.name)) if free else result)
        return chosen

    return function


class ByRules(TorchReference):
    """A PyTorch function whose values, radii and imitations all come from the rules."""

    runs_without_rules = False
    excuses = False
    """Whether the CPU's kernels, not being in question, may vouch for PyTorch's conventions."""
    borrowed: frozenset[str] = frozenset()
    """The operators with no rule, whose CPU kernels moved elements or computed with integers."""

    def program(self, inputs: Sequence[Array], most_products: float) -> Program:
        if self._program is None:
            with _own_rules():
                graph = super().program(inputs, np.inf)
            assert isinstance(graph, Graph)
            _prune(graph)
            lent = (step.rule for step in graph.steps if isinstance(step.rule, functools.partial))
            self.borrowed = frozenset(
                rule.args[0]._schema.name.partition("::")[2]
                for rule in lent
                if rule.func in (indexing.move_with, indexing.run_exactly)
            )
        assert self._program
        return self._program

    imitate = Reference.imitate

    def natively(self, inputs: Sequence[Array], upstream: Upstream | None) -> Run | None:
        return super().natively(inputs, upstream) if self.excuses else None


def _prune(graph: Graph) -> None:
    """Drop the steps that serve only results which were not asked for."""
    needed, steps = {place.storage for place in graph.outputs}, []
    for step in reversed(graph.steps):
        if any(place and place.storage in needed for place in step.results):
            needed.update(place.storage for place in leaves(step.arguments, Place))
            steps.append(step)
    graph.steps = steps[::-1]


@contextmanager
def _own_rules() -> Iterator[None]:
    """Elsewhere the oracle lets the CPU's kernels move elements and fill tensors."""
    usual = {name: RULES[name] for name in _OWN.keys() & RULES.keys()}
    RULES.update(_OWN)
    try:
        yield
    finally:
        for name in _OWN:
            RULES.pop(name, None)
        RULES.update(usual)


def _index(indices: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(slice(None) if each is None else np.asarray(each) for each in indices)


def _along(x: Any, dim: int, index: Any) -> Array:
    """The flat positions that `gather` reads and `scatter` writes."""
    index = np.atleast_1d(np.asarray(index))
    places: list[Any] = list(np.indices(index.shape, sparse=True))
    places[dim] = index
    return np.asarray(np.ravel_multi_index(tuple(places), x.shape or (1,)))


def _put(x: Any, targets: Array, values: Any) -> Traced:
    """Where several values go to one place, any of them may win."""
    out = x.reshape(-1).copy()
    out[targets] = values
    if not isinstance(values, Traced) or values.size == 1:
        return Traced(out.ball)
    contested = np.zeros(x.size, bool)
    contested[targets[out.ball.value[targets] != values.ball.value]] = True
    return Traced(undecided_where(contested, out.ball))


def _scatter(x: Any, dim: int, index: Any, source: Any) -> Traced:
    if isinstance(source, Traced):
        source = np.atleast_1d(source)[tuple(map(slice, np.atleast_1d(index).shape))]
    return _put(x, _along(x, dim, index), source)


def _index_put(x: Any, indices: Any, values: Any, accumulate: bool = False) -> Any:
    targets = np.asarray(positions(x.shape)[_index(indices)])
    if values.ndim > targets.ndim:
        values = values.reshape(values.shape[values.ndim - targets.ndim :])
    if not accumulate:
        return _put(x, targets, values)
    out = x.reshape(-1).copy()
    np.add.at(out, targets, values)
    return out


def _slice_scatter(
    x: Any, source: Any, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Any:
    out = x.copy()
    out[(*[slice(None)] * (dim % x.ndim), slice(start, end, step))] = source
    return out


def _select_scatter(x: Any, source: Any, dim: int, index: int) -> Any:
    index %= x.shape[dim]
    return _slice_scatter(x, np.expand_dims(source, dim), dim, index, index + 1)


def _pad(x: Any, pad: Sequence[int], value: float = 0) -> Any:
    ends = [*[(0, 0)] * (x.ndim - len(pad) // 2), *zip(pad[-2::-2], pad[::-2], strict=True)]
    x = x[tuple(slice(max(-before, 0), min(after, 0) or None) for before, after in ends)]
    return np.pad(x, np.maximum(ends, 0), constant_values=value) if ends else x


def _cat(tensors: Sequence[Any], dim: int = 0) -> Any:
    parts = [each for each in tensors if each.size]
    return np.concatenate(parts, dim) if parts else 0


def _arange(*ends: Any, **options: Any) -> Any:
    # Each element of a range of reals is computed from the start, so it has an error of its own.
    if all(float(each).is_integer() for each in ends):
        return np.arange(*map(int, ends))
    values = np.arange(*ends, dtype=float)
    dtype = as_dtype(options.get("dtype") or torch.get_default_dtype())
    return indexing.factory(torch.ops.aten.arange.default, values, dtype)()


def _power(x: Any, exponent: Any) -> Any:
    """Kernels take these powers in two steps, and may round in between."""
    if isinstance(exponent, Traced) or x.ball.discrete or exponent not in (-0.5, -2, 3):
        return np.power(x, exponent)
    return 1 / np.sqrt(x) if exponent == -0.5 else 1 / (x * x) if exponent == -2 else x * x * x


def _index_copy(x: Any, dim: int, index: Any, source: Any) -> Traced:
    targets = np.take(np.atleast_1d(positions(x.shape)), np.atleast_1d(np.asarray(index)), dim)
    return _put(x, targets, source.reshape(targets.shape))


_NAMED: dict[str, Callable[..., Any]] = {
    "zero zeros zeros_like new_zeros": lambda *_, **__: 0,
    "ones ones_like new_ones": lambda *_, **__: 1,
    "arange": _arange,
    "pow.Tensor_Scalar": _power,
    "rsqrt": lambda x: _power(x + 0.0 if x.ball.discrete else x, -0.5),
    "index_copy": _index_copy,
    "cat": _cat,
    "stack": lambda tensors, dim=0: np.stack(tensors, dim),
    "index _unsafe_index": lambda x, indices: x[_index(indices)],
    "index_select": lambda x, dim, index: np.take(np.atleast_1d(x), index, dim),
    "gather": lambda x, dim, index, **_: x.reshape(-1)[_along(x, dim, index)],
    "scatter.src scatter.value": _scatter,
    "index_put _unsafe_index_put": _index_put,
    "slice_scatter": _slice_scatter,
    "select_scatter": _select_scatter,
    "constant_pad_nd": _pad,
    "tril": np.tril,
    "triu": np.triu,
    "flip": lambda x, dims: np.flip(np.atleast_1d(x), tuple(dims)),
    "roll": lambda x, shifts, dims=(): np.roll(x, tuple(shifts), tuple(dims) or None),
    "repeat": lambda x, repeats: np.tile(x, tuple(repeats)),
}
_OWN = {f"aten::{name}": rule for names, rule in _NAMED.items() for name in names.split()}
