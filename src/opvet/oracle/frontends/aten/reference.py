"""A PyTorch function, on the inputs of one problem, for both error models."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from opvet.dtypes import Array, as_dtype
from opvet.oracle import second_order
from opvet.oracle.core.ball import NoRadius
from opvet.oracle.core.noise import Noise
from opvet.oracle.evaluation import Program, as_outputs
from opvet.oracle.frontends.aten import table
from opvet.oracle.frontends.aten.imitation import Imitation, Notes
from opvet.oracle.frontends.aten.native import OnTheCpu
from opvet.oracle.frontends.aten.reading import Reading
from opvet.oracle.frontends.aten.recorder import Guard, results_of, trace
from opvet.oracle.frontends.aten.twins import Twins
from opvet.oracle.reference import Reference
from opvet.oracle.sampled.run import Part, Run, Upstream


@contextmanager
def seeded(draw: int) -> Iterator[None]:
    """A reference's random numbers repeat, and take none away from the kernel or its caller."""
    generator = torch.default_generator
    state = generator.get_state()
    generator.manual_seed(draw)
    try:
        yield
    finally:
        generator.set_state(state)


def outside_twins(reference: Reference) -> Twins:
    return cast(Twins, reference.shared.setdefault("twins", Twins()))


def differentiable_gradients(
    function: Callable[..., Any],
    inputs: Sequence[Tensor],
    wanted: Sequence[int],
    upstream: Callable[[int, Tensor], Tensor],
) -> list[Tensor]:
    given = [x.requires_grad_() if i in wanted else x for i, x in enumerate(inputs)]
    roots = {i: each for i, each in enumerate(as_outputs(function(*given))) if each.requires_grad}
    leaves, seeds = [given[i] for i in wanted], [upstream(*each).conj() for each in roots.items()]
    if not roots:
        return list(map(torch.zeros_like, leaves))
    found = torch.autograd.grad(
        list(roots.values()), leaves, seeds, create_graph=True, allow_unused=True
    )
    return [torch.zeros_like(x) if g is None else g for x, g in zip(leaves, found, strict=True)]


class TorchReference(Reference):
    """Records the function's primitives once, on the first inputs, and keeps that graph."""

    runs_without_rules = True
    _program: Program | None = None
    _has_rules_of_the_user = False

    @functools.cached_property
    def _notes(self) -> Notes:
        return Notes(outside=outside_twins(self))

    @property
    def in_torch(self) -> Callable[..., Any]:
        return self.function

    @staticmethod
    def add_rule(call: Any, rule: Callable[..., Any]) -> None:
        # The attribute depends on whether it is an operator, an overload or a custom_op.
        names = ("_qualified_op_name", "_qualname", "_name")
        name = next((getattr(call, each) for each in names if hasattr(call, each)), call)
        table.REGISTERED.add(table.rule(name)(rule))

    def program(self, inputs: Sequence[Array], most_products: float) -> Program:
        if self._program is None:
            tensors = self._copies(self._tracked(list(map(OnTheCpu().tensor, inputs, self.dtypes))))
            graph = trace(self.function, tensors, self.written, most_products, self.device)
            self._program = graph
            self._has_rules_of_the_user = graph.has_rules_of_the_user
        return self._program

    def imitate(self, inputs: Sequence[Array], upstream: Upstream | None, noise: Noise) -> Run:
        if self._has_rules_of_the_user:
            # The operator behind such a rule may be the one in question, or have no gradient.
            return super().imitate(inputs, upstream, noise)
        return self._run(Imitation(noise, self._notes, self.device), inputs, upstream, noise.draw)

    def differentiated(self) -> Reference:
        def upstream(position: int, result: Tensor) -> Tensor:
            weights = torch.from_numpy(second_order.weights(position, tuple(result.shape)))
            return cast(Tensor, weights.to(result.dtype) * second_order.slope(result))

        def gradients(*inputs: Tensor) -> list[Tensor]:
            return differentiable_gradients(self.function, inputs, self.differentiable, upstream)

        return _Gradients(gradients, self.dtypes, self.differentiable, (), self.device)

    def values_used(self, inputs: Sequence[Array], noise: Noise) -> list[Array]:
        results = self._run(mode := Reading(noise, self.device), inputs, None).tensors.values()
        return [*mode.operands, *results]

    def natively(self, inputs: Sequence[Array], upstream: Upstream | None) -> Run | None:
        if self._has_rules_of_the_user:
            return None
        return self._run(OnTheCpu(self.device), inputs, upstream)

    def _tracked(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        return [x.requires_grad_(i in self.differentiable) for i, x in enumerate(tensors)]

    def _copies(self, leaves: Sequence[Tensor]) -> list[Tensor]:
        """Autograd forbids writing to a leaf."""
        with torch.enable_grad():
            return [x.clone() if x.requires_grad else x for x in leaves]

    @np.errstate(all="ignore")
    @torch.inference_mode(False)
    @torch.enable_grad()
    def _run(
        self, mode: OnTheCpu, inputs: Sequence[Array], upstream: Upstream | None, draw: int = 0
    ) -> Run:
        leaves = self._tracked(list(map(mode.tensor, inputs, self.dtypes)))
        for position in self.float8:
            mode.holds_float8(leaves[position])
        with seeded(draw), Guard(mode.varies, self.device), mode.running():
            results = results_of(self.function, self._copies(leaves), self.written)
        origins = mode.returned(results)
        declared = [as_dtype(result.dtype) for result in results]
        tracked = [
            bool(self.differentiable) and result.requires_grad and dtype.differentiable
            for result, dtype in zip(results, declared, strict=True)
        ]
        found = {Part(False, i): mode.values(result) for i, result in enumerate(results)}
        run = Run(found, declared, tracked, forward=mode.traits, origins=origins)
        if upstream is None:
            return run
        mode.turn_back(run.backward)
        parts = zip(results, upstream, declared, tracked, strict=True)
        roots = [(r, mode.tensor(u, d)) for r, u, d, t in parts if t and u is not None]
        wanted = [leaves[position] for position in self.differentiable]
        gradients: Sequence[Tensor] = list(map(torch.zeros_like, wanted))
        if roots:
            ends, seeds = zip(*roots, strict=True)
            try:
                with mode.running():
                    gradients = torch.autograd.grad(ends, wanted, seeds, materialize_grads=True)
            except RuntimeError as error:
                # A step has no derivative, or the reference overwrote what autograd had saved.
                gradients, run.backward_error = [leaf * np.nan for leaf in wanted], error
        for position, gradient in zip(self.differentiable, gradients, strict=True):
            found[Part(True, position)] = mode.values(gradient)
        return run


class _Gradients(TorchReference):
    """A reference that calls autograd itself, which the recorder cannot follow."""

    def differentiated(self) -> Reference:
        return self

    def program(self, inputs: Sequence[Array], most_products: float) -> Program:
        raise NoRadius("second derivatives have no radius")
