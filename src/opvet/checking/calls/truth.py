"""Where the right answer to a call comes from: never from the kernel that is being judged.

PyTorch only tells which primitives the operator consists of. Their values come from the oracle's
rules, in NumPy. An overridden CPU kernel is therefore in no reference, in any precision.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._decomp import decomposition_table

from opvet.backends.torch.dispatcher import functional_form, name_of, operator_named
from opvet.checking.calls.formulas import NoFormula, formula_for
from opvet.checking.calls.rules import OWN_RULES, own_rules
from opvet.checking.calls.template import Template
from opvet.dtypes import Array, DType, as_dtype
from opvet.oracle import Program, Reference
from opvet.oracle.frontends.aten import TorchReference, indexing
from opvet.oracle.frontends.aten.arguments import leaves
from opvet.oracle.frontends.aten.graph import Graph
from opvet.oracle.frontends.aten.memory import Place
from opvet.oracle.frontends.aten.table import RULES
from opvet.oracle.frontends.aten.vendors import portable_form
from opvet.oracle.sampled.run import Run, Upstream

_MEANS, _NEARLY_ONE = ("mean", "save_mean"), 1 + 2.0**-52
_WORKSPACES = {"mkldnn_rnn_layer": 3}
"""Which result is a library's private memory: partly unwritten, so it has no right answer."""


class Absent(Exception):
    """The formula has nothing to say of the result at this position."""


def has_rule(func: Any) -> bool:
    return any(
        name in table for name in (func.name(), func._schema.name) for table in (RULES, OWN_RULES)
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
    if template.facts.name.endswith("norm_backward") and "input" in named:
        # Beside wider parameters, a decomposition may leave the input's gradient in their type.
        first, *others = returned
        returned = [first if first is None else first.to(named["input"].dtype), *others]
    results = template.results(returned, tensors)
    workspace = _WORKSPACES.get(template.facts.name)
    return [None if position == workspace else each for position, each in enumerate(results)]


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
            with own_rules():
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
