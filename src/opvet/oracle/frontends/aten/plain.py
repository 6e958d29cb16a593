"""Running a PyTorch function once in one wide type, at nearly PyTorch's own speed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from opvet.dtypes import FLOAT32, FLOAT64, Array, DType
from opvet.oracle.core.noise import Noise, Traits
from opvet.oracle.frontends.aten import host, steps
from opvet.oracle.frontends.aten.arguments import leaves
from opvet.oracle.frontends.aten.recorder import Guard, QuickMode, results_of
from opvet.oracle.frontends.aten.reference import outside_twins, seeded
from opvet.oracle.frontends.aten.steps import Kind
from opvet.oracle.frontends.aten.twins import Twins, is_real
from opvet.oracle.reference import Outline, Reference
from opvet.oracle.sampled.run import Part, Run, Upstream

_EXACT = (Kind.MOVE, Kind.FACTORY)
_COPIES = {"clone", "_to_copy", "copy"}
"""PyTorch makes or spares these according to sizes and strides."""
_SIZES_COME_FIRST = {"native_group_norm": 6, "arange": 3, "eye": 2}
"""So many of the arguments, which are thus no numbers of the reference's."""
_LARGE_WEIGHT = 1 << 20


class _WritesToAnInput(BaseException):
    """No `except Exception` in the reference may swallow this."""


class _WideBiases(Guard):
    """A convolution compares its bias's type with its input's before any dispatch mode sees it."""

    def __init__(self, mode: "_Widened", device: str) -> None:
        super().__init__(lambda _: False, device)
        self._converted = mode.converted

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "").startswith("conv"):
            # These copies are no steps of the reference.
            with torch._C._DisableTorchDispatch():
                args, kwargs = host.converted(self._converted, args, kwargs or {})
        return super().__torch_function__(func, types, args, kwargs)


class _Widened(QuickMode):  # type: ignore[no-untyped-call]
    """Every real tensor has the wide type, whichever the reference asks for, except for float8."""

    def __init__(self, wide: DType, device: str, home: str, noise: Noise | None = None) -> None:
        super().__init__()
        self._real, self._device, self._home = getattr(torch, wide.name), torch.device(device), home
        self.traits, self.borrowed = Traits(), set[int]()
        self._noise = noise
        self.weights: Twins | None = None
        self.script: list[tuple[Any, ...]] = []

    @contextmanager
    def running(self) -> Iterator[None]:
        # Fused attention would hide its cost, and takes only some shapes.
        with seeded(0), sdpa_kernel(SDPBackend.MATH), _WideBiases(self, self._home), self:
            yield

    def converted(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return value.to(self._device, self.converted(value.dtype))
        if isinstance(value, torch.dtype) and value.is_complex:
            return self._real.to_complex()
        if isinstance(value, torch.dtype) and value.is_floating_point and value.itemsize > 1:
            return self._real
        return self._device if isinstance(value, torch.device) else value

    def _factor(self, value: Any) -> Any:
        """A large weight is widened once, for all slices and for the error models."""
        narrow = is_real(value) and value.dtype is torch.float32 and value.is_cpu
        if self.weights and narrow and value.numel() >= _LARGE_WEIGHT:
            return self.weights.wide(value)
        return self.converted(value)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, profile = kwargs or {}, steps.profile_of(func)
        if profile.kind is Kind.VIEW:
            return func(*args, **kwargs)
        targets = [args[i] if i < len(args) else kwargs.get(name) for i, name in profile.written]
        if any(x.untyped_storage().data_ptr() in self.borrowed for x in leaves(targets, Tensor)):
            raise _WritesToAnInput
        if profile.kind is Kind.COMPOSITE:
            with self:
                return func.decompose(*args, **kwargs)
        convert = self._factor if profile.kind is Kind.PRODUCT and not targets else self.converted
        result = host.call(func, *host.converted(convert, args, kwargs), self._home)
        made = self.traits.made
        made.append(sum(x.numel() for x in leaves(result, Tensor)))
        if profile.kind is Kind.PRODUCT:
            # A module's own weights are no inputs, and may be far larger than those.
            made += (x.numel() for x in leaves(args[1:], Tensor)[-1:])
        # The error models unfold a convolution's windows.
        if profile.name == "convolution":
            made.append(args[0].numel() * args[1].shape[2:].numel())
        sums = steps.sums(func, args, kwargs)
        if profile.name not in _COPIES:
            own = [*args, *kwargs.values()][_SIZES_COME_FIRST.get(profile.name, 0) :]
            self.script.append((profile.name, *(n for n in own if isinstance(n, int | float))))
        self.traits.sums, self.traits.jumps = (
            self.traits.sums or sums,
            self.traits.jumps or profile.jumps,
        )
        if self._noise and self._noise.gain and (sums or profile.kind not in _EXACT):
            self._disturb(self._noise, result, func if sums else None, args, kwargs)
        return result

    def _disturb(self, noise: Noise, result: Any, summing: Any, args: Any, kwargs: Any) -> None:
        """A rough form of the sampled model's errors, which is several times quicker."""
        made, arithmetic = list(filter(is_real, leaves(result))), noise.arithmetic
        size = arithmetic.held.unit * (0.75 if arithmetic.loose else 3)
        if summing and (reals := list(filter(is_real, leaves([args, kwargs])))):
            terms = steps.terms(summing, args, kwargs, reals, made)
            size += 2 * noise.sum_error(terms, arithmetic.working)
        for x in (x.detach() for x in made if x.itemsize > 1):
            x.copy_(torch.from_numpy(np.asarray(noise.scaled(x.numpy(force=True), size))))


@torch.inference_mode(False)
def run_plainly(
    function: Callable[..., Any],
    reference: Reference,
    inputs: Sequence[Array],
    upstream: Upstream | None,
    wide: DType,
    device: str = "cpu",
    noise: Noise | None = None,
) -> Run:
    """Run `function` in place of the reference. Its results have no declared types."""
    wanted = () if upstream is None else reference.differentiable

    def run(borrow: bool) -> Run:
        mode = _Widened(wide, device, reference.device, noise)
        mode.weights = outside_twins(reference) if (wide, device) == (FLOAT64, "cpu") else None
        # For other strides matmul takes other steps, so two runs' work could not be compared.
        tensors = [
            mode.converted((torch.from_numpy if borrow else torch.tensor)(values)).contiguous()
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
            with mode.running():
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
        done.forward.decisions = None
        for part, tensor in found.items():
            narrow = tensor.is_floating_point() and tensor.itemsize < 4
            values = (tensor.float() if narrow else tensor).detach().to_dense()
            done.tensors[part] = values.numpy(force=True)
        return done

    # Copying a large input costs as much as many a reference does.
    with suppress(_WritesToAnInput, RuntimeError):
        return run(borrow=all(values.flags.writeable for values in inputs))
    return run(borrow=False)


def without_values(reference: Reference, shapes: Sequence[Sequence[int]]) -> Outline | None:
    """Run it on shapes alone, which costs nothing, or raise its error. None if it needs values."""
    mode = _Widened(FLOAT32, "meta", "cpu")
    tensors = [
        mode.converted(torch.empty(shape, dtype=getattr(torch, dtype.name), device="meta"))
        for shape, dtype in zip(shapes, reference.dtypes, strict=True)
    ]
    try:
        with torch.no_grad(), mode.running():
            results_of(reference.function, tensors, reference.written)
    except Exception as error:
        if isinstance(error, NotImplementedError) or "meta" in str(error).lower():
            return None
        raise
    return Outline(mode.traits.made, mode.script)
