"""The graph and decomposed modes: `make_fx` records both passes, and the record is run."""

import functools
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch._functorch import config as functorch_config
from torch._ops import OpOverload
from torch.fx import GraphModule
from torch.fx.experimental import proxy_tensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode, make_fx

from opvet.backends.modes import Built, Done, Job, Mode, NotRun
from opvet.backends.torch.calls import eagerly, gradients, leaves, spare, untraceable
from opvet.backends.torch.records import kept

_COPY_OR_FILL = re.compile(
    r"aten\.(_unsafe_view|clone|(lift_fresh_|_to_)?copy_?|scalar_tensor"
    r"|(new_)?(empty|full|zeros|ones)\w*)"
)
_WHOLE = "whole: "


@dataclass
class Pass:
    """The operators of the forward or the backward pass."""

    recorded: list[OpOverload]
    decomposed: list[OpOverload]


class Graph(Mode):
    needs_most_cases = True

    def __init__(self, device: str) -> None:
        super().__init__(device)
        self._table: Mapping[Any, Callable[..., Any]] = {}
        self._decomposed: list[OpOverload] = []

    def build(self, job: Job) -> Built:
        graph, ran = kept(type(self).__name__, job, self._record)

        def run(job: Job) -> Done:
            with torch.no_grad():
                outputs, results = graph(*job.inputs, *job.upstream.values())
            return Done(list(outputs), results and list(results), ran)

        return run

    def _record(self, job: Job) -> tuple[GraphModule, set[str]]:
        # An error that needs no tracer is the kernel's own. This call also fills any caches
        # that it has, which would otherwise keep fake tensors.
        eagerly(job)
        try:
            graph, passes = self._trace(spare(job))
        except Exception as error:
            if job.own and "data-dependent" not in str(error):
                raise
            raise untraceable("make_fx", error) from error
        return graph, self._evidence(*passes)

    def _trace(self, job: Job) -> tuple[GraphModule, list[Pass]]:
        passes: list[Pass] = []

        def close_pass() -> None:
            mode: Any = get_proxy_mode()
            targets = [
                n.target for n in mode.tracer.graph.nodes if isinstance(n.target, OpOverload)
            ]
            earlier = sum(len(each.recorded) for each in passes)
            passes.append(Pass(targets[earlier:], self._decomposed[:]))
            self._decomposed.clear()

        def both(*tensors: Tensor) -> Any:
            inputs = tensors[: len(job.inputs)]
            upstream = dict(zip(job.upstream, tensors[len(inputs) :], strict=True))
            outputs = job.function(*inputs)
            close_pass()
            results = gradients(outputs, upstream, inputs, job.wanted)
            close_pass()
            return outputs, results

        self._decomposed.clear()
        # On real tensors, what a user's kernel does through NumPy or a pointer would be missed,
        # or recorded as a constant. Fake ones make it raise, but are slower.
        kind: Any = "real" if job.own else "fake"
        tracer = make_fx(both, self._table, kind, _allow_non_fake_inputs=True)
        # On real ones, half of the time would go to a fake twin of each, which nothing here reads.
        bare = mock.patch.object(proxy_tensor, "set_meta", lambda proxy, _: proxy)
        with (
            functorch_config.patch(fake_tensor_allow_unsafe_data_ptr_access=False),
            bare if job.own else nullcontext(),
        ):
            return tracer(*leaves(job.inputs, job.wanted), *job.upstream.values()), passes

    def _evidence(self, forward: Pass, backward: Pass) -> set[str]:
        return _names([*forward.recorded, *backward.recorded])


class Decomposed(Graph):
    """With PyTorch's whole table of decompositions, which takes most operators down to prims."""

    def __init__(self, device: str) -> None:
        super().__init__(device)
        self._table = {
            operator: functools.partial(self._decompose, operator, rule)
            for operator, rule in decomposition_table.items()
        }

    def _decompose(self, operator: Any, rule: Callable[..., Any], /, *args: Any, **kw: Any) -> Any:
        result = rule(*args, **kw)
        if result is not NotImplemented:
            self._decomposed.append(operator)
        return result

    def _evidence(self, forward: Pass, backward: Pass) -> set[str]:
        if not forward.decomposed and not forward.recorded:
            raise NotRun("there is no operator to decompose")
        whole: set[str] = set()
        for each in (forward, backward):
            intact = _names(
                op for op in filter(_computes, each.recorded) if op.namespace != "prims"
            )
            # Taking apart the views around a matrix product does not decompose the product.
            counted = list(filter(_computes, each.decomposed)) if intact else each.decomposed
            if not counted and (intact or each is forward):
                names = ", ".join(sorted(intact or _names(each.recorded)))
                raise NotRun(f"PyTorch has no decomposition of {names}")
            whole |= intact
        recorded = super()._evidence(forward, backward) - whole
        return recorded | {_WHOLE + name for name in whole}

    def remarks(self, ran: Collection[str]) -> list[str]:
        whole = sorted(each.removeprefix(_WHOLE) for each in ran if each.startswith(_WHOLE))
        return [f"kept whole: {', '.join(whole)}"] if whole else []


def _names(operators: Iterable[OpOverload]) -> set[str]:
    return {str(operator.overloadpacket) for operator in operators}


def _computes(operator: OpOverload) -> bool:
    return not (operator.is_view or _COPY_OR_FILL.fullmatch(str(operator.overloadpacket)))
