"""Running a PyTorch function once in one wide type, at nearly PyTorch's own speed."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from opvet.dtypes import FLOAT32, Array, DType
from opvet.oracle.core.noise import Traits
from opvet.oracle.frontends.aten import host, steps
from opvet.oracle.frontends.aten.arguments import leaves
from opvet.oracle.frontends.aten.recorder import Guard, QuickMode, results_of
from opvet.oracle.frontends.aten.reference import _seeded
from opvet.oracle.frontends.aten.steps import Kind
from opvet.oracle.reference import Reference
from opvet.oracle.sampled.run import Part, Run, Upstream


class _WritesToAnInput(BaseException):
    """No `except Exception` in the reference may swallow this."""


class _Widened(QuickMode):  # type: ignore[no-untyped-call]
    """Every real tensor has the wide type, whichever the reference asks for, except for float8."""

    def __init__(self, wide: DType, device: str, home: str) -> None:
        super().__init__()
        self._real, self._device, self._home = getattr(torch, wide.name), torch.device(device), home
        self.traits, self.borrowed = Traits(), set[int]()

    def converted(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return value.to(self._device, self.converted(value.dtype))
        if isinstance(value, torch.dtype) and value.is_complex:
            return self._real.to_complex()
        if isinstance(value, torch.dtype) and value.is_floating_point and value.itemsize > 1:
            return self._real
        return self._device if isinstance(value, torch.device) else value

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, profile = kwargs or {}, steps.profile_of(func)
        if profile.kind is Kind.VIEW:
            return func(*args, **kwargs)
        targets = [args[i] if i < len(args) else kwargs.get(name) for i, name in profile.written]
        if any(x.untyped_storage().data_ptr() in self.borrowed for x in leaves(targets, Tensor)):
            raise _WritesToAnInput
        result = host.call(func, *host.converted(self.converted, args, kwargs), self._home)
        made = sum(x.numel() for x in leaves(result, Tensor))
        # The error models unfold a convolution's windows, and fused attention's scores.
        if profile.name == "convolution":
            made += args[0].numel() * args[1].shape[2:].numel()
        elif "scaled_dot_product" in profile.name and "backward" not in profile.name:
            made += 3 * args[0].shape[:-1].numel() * args[1].shape[-2]
        self.traits.made.append(made)
        return result


@torch.inference_mode(False)
def run_plainly(
    function: Callable[..., Any],
    reference: Reference,
    inputs: Sequence[Array],
    upstream: Upstream | None,
    wide: DType,
    device: str = "cpu",
) -> Run:
    """Run `function` in place of the reference. Its results have no declared types."""
    wanted = () if upstream is None else reference.differentiable

    def run(borrow: bool) -> Run:
        mode = _Widened(wide, device, reference.device)
        tensors = [
            mode.converted(torch.from_numpy(values) if borrow else torch.tensor(values))
            for values in inputs
        ]
        tensors = [
            x.to(getattr(torch, dtype.name)) if dtype.inexact and dtype.itemsize == 1 else x
            for x, dtype in zip(tensors, reference.dtypes, strict=True)
        ]
        mode.borrowed = {x.untyped_storage().data_ptr() for x in tensors if borrow and x.numel()}
        sources = [tensors[position].requires_grad_() for position in wanted]
        with torch.set_grad_enabled(bool(wanted)):
            # Autograd forbids writing to a leaf.
            given = [x.view_as(x) if borrow else x.clone() for x in tensors]
            with _seeded(0), Guard(lambda _: False, reference.device), mode:
                results = results_of(function, given, reference.written)
        found = {Part(False, i): result for i, result in enumerate(results)}
        done = Run({}, (), [result.requires_grad for result in results], mode.traits)
        if upstream is not None:
            pairs = zip(results, upstream, strict=True)
            roots = [(r, u) for r, u in pairs if u is not None and r.requires_grad]
            seeds = [torch.tensor(u).to(r.device, r.dtype) for r, u in roots]
            mode.traits = done.backward
            with mode:
                gradients = torch.autograd.graph._engine_run_backward(
                    tuple(r for r, _ in roots), tuple(seeds), False, False, tuple(sources), True,
                    accumulate_grad=False,
                )  # fmt: skip
            for position, source, gradient in zip(wanted, sources, gradients, strict=True):
                found[Part(True, position)] = source * 0 if gradient is None else gradient
        for part, tensor in found.items():
            narrow = tensor.is_floating_point() and tensor.itemsize < 4
            values = (tensor.float() if narrow else tensor).detach().to_dense()
            done.tensors[part] = values.numpy(force=True)
        return done

    # Copying a large input costs as much as many a reference does.
    with suppress(_WritesToAnInput, RuntimeError):
        return run(borrow=all(values.flags.writeable for values in inputs))
    return run(borrow=False)


def takes_shapes(reference: Reference, shapes: Sequence[Sequence[int]]) -> bool | None:
    """Run it on tensors that have no values, and so cost nothing. None if it needs the values."""
    mode = _Widened(FLOAT32, "meta", "cpu")
    tensors = [
        mode.converted(torch.empty(shape, dtype=getattr(torch, dtype.name), device="meta"))
        for shape, dtype in zip(shapes, reference.dtypes, strict=True)
    ]
    try:
        with torch.no_grad(), Guard(lambda _: False, reference.device), mode:
            results_of(reference.function, tensors, reference.written)
    except Exception as error:
        return (
            None
            if isinstance(error, NotImplementedError) or "meta" in str(error).lower()
            else False
        )
    return True
