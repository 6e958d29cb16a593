"""A dispatch mode that runs each of PyTorch's steps in float64, with imitated rounding."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from opvet.dtypes import FLOAT32, Array, DType, as_dtype
from opvet.oracle.core.noise import Noise, Traits
from opvet.oracle.frontends.aten import steps
from opvet.oracle.frontends.aten.arguments import each, leaves
from opvet.oracle.frontends.aten.hardware import Hardware
from opvet.oracle.frontends.aten.host import on_cpu
from opvet.oracle.frontends.aten.indexing import by_name
from opvet.oracle.frontends.aten.native import OnTheCpu
from opvet.oracle.frontends.aten.origins import Origins
from opvet.oracle.frontends.aten.recorder import is_random
from opvet.oracle.frontends.aten.steps import Kind, Profile
from opvet.oracle.frontends.aten.twins import Twins, is_real, wide_type
from opvet.oracle.frontends.aten.wholes import Wholes

_MOST_SHAKEN = 1 << 14
"""In a product, shaking the other operands is enough if the largest has more elements."""
_FEWEST_KEYS, _WIDEST_HEAD = 8, 512
_Called = tuple[Any, dict[int, torch.dtype]]


@dataclass
class Notes:
    """What one run of a reference finds out for the later ones."""

    terms: dict[Any, int] = field(default_factory=dict)
    """By operator and operands' shapes, how many terms each result adds up."""
    returns_log_softmax: bool = False
    outside: Twins = field(default_factory=Twins)


@dataclass
class _Step:
    func: Any
    args: Any
    kwargs: dict[str, Any]
    profile: Profile
    reals: list[Tensor]
    written: list[Tensor]
    dtype: torch.dtype
    """Of its real results, as the reference will see them."""
    varies: bool
    sums: bool

    @property
    def key(self) -> tuple[Any, ...]:
        return self.func, *(x.shape for x in self.reals)


def _reals(value: Any) -> list[Tensor]:
    return list(filter(is_real, leaves(value)))


def _changed(tensor: Tensor, change: Callable[[Array], Array]) -> Tensor:
    if tensor.layout is not torch.strided:
        return tensor
    return torch.from_numpy(np.asarray(change(tensor.numpy(force=True))))


class Imitation(OnTheCpu):  # type: ignore[no-untyped-call]
    """Every step gives a slightly wrong result of slightly wrong operands, so cancellation and
    conditioning come out by themselves, and autograd's steps are treated like any other."""

    def __init__(self, noise: Noise, notes: Notes, device: str) -> None:
        super().__init__(device)
        self._noise, self._notes, self._twins = noise, notes, Twins(notes.outside)
        self._log_softmaxes: set[int] = set()
        self._latest_sum: tuple[Tensor, Tensor] | None = None
        self._hardware, self._origins = Hardware(noise), Origins(self.values)
        self._wholes = Wholes()

    @contextmanager
    def running(self) -> Iterator[None]:
        # Fused attention and oneDNN's layers hide their steps, and some have no float64 form.
        fused = torch._C._get_mkldnn_enabled()
        torch._C._set_mkldnn_enabled(False)
        try:
            with sdpa_kernel(SDPBackend.MATH), self:
                yield
        finally:
            torch._C._set_mkldnn_enabled(fused)

    def turn_back(self, traits: Traits) -> None:
        self.traits, self._noise.backward = traits, True

    def tensor(self, values: Array, dtype: DType) -> Tensor:
        if not dtype.inexact:
            return super().tensor(values, dtype)
        declared = getattr(torch, dtype.name)
        wide = torch.from_numpy(np.array(values)).to(wide_type(declared))
        return self._twins.show(wide, declared, varies=True)

    def holds_float8(self, tensor: Tensor) -> None:
        self._hardware.mark(tensor)

    def values(self, tensor: Tensor) -> Array:
        return super().values(self._wide(tensor))

    def varies(self, tensor: Tensor) -> bool:
        return is_real(tensor) and self._twins.varies(tensor)

    def returned(self, results: Sequence[Tensor]) -> dict[int, Array]:
        dense = (result for result in results if result.layout is torch.strided)
        self._notes.returns_log_softmax = any(
            result.untyped_storage().data_ptr() in self._log_softmaxes for result in dense
        )
        return self._origins.of(results)

    def _wide(self, value: Any) -> Any:
        if is_real(value):
            return self._twins.wide(value)
        if isinstance(value, torch.dtype) and (value.is_floating_point or value.is_complex):
            return wide_type(value)
        return on_cpu(value)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, profile = kwargs or {}, steps.profile_of(func)
        self.traits.steps += 1
        if profile.kind is Kind.VIEW:
            if func is torch.ops.aten.view.dtype and is_real(args[0]):
                self._read_bits(args[0])
            return func(*args, **kwargs)
        if profile.kind is Kind.COMPOSITE:
            with self:
                return func.decompose(*args, **kwargs)
        self.traits.random |= is_random(func)
        if profile.name in steps.SORTS and abs(self._noise.gain) > 1 and not profile.written:
            result = self._sort_with_other_ties(func, profile, args, kwargs)
        else:
            result = self._step(func, profile, args, kwargs)
        self._origins.follow(func, profile, args, kwargs, result, self.traits)
        return result

    def _sort_with_other_ties(self, func: Any, profile: Profile, args: Any, kwargs: Any) -> Any:
        """No noise breaks a tie of integers, of zeros or of infinities."""
        given, select = by_name(func, args, kwargs), torch.ops.aten.index_select.default
        if given.get("stable") or not (given.get("sorted", True) and args[0].ndim):
            return self._step(func, profile, args, kwargs)
        axis = given.get("dim", -1)
        order = torch.from_numpy(self._noise.shuffled(args[0].shape[axis]))
        shuffled = self._step(select, steps.profile_of(select), (args[0], axis, order), {})
        values, positions = self._step(func, profile, (shuffled, *args[1:]), kwargs)
        self.traits.decisions = None
        return values, order[positions]

    def _read_bits(self, tensor: Tensor) -> None:
        """Adding a large number is a way of rounding, so such a sum's bits are IEEE 754's."""
        self.traits.jumps, self.traits.decisions = True, None
        latest, exact = self._latest_sum or (None, None)
        if tensor is latest and exact is not None:
            tensor.detach().copy_(exact)

    def _step(self, func: Any, profile: Profile, args: Any, kwargs: Any) -> Any:
        given = leaves([args, list(kwargs.values())])
        reals = [leaf for leaf in given if is_real(leaf)]
        targets = (args[i] if i < len(args) else kwargs.get(name) for i, name in profile.written)
        written = [leaf for leaf in leaves(list(targets)) if isinstance(leaf, Tensor)]
        if profile.kind is Kind.FACTORY or not reals:
            for target in written:
                self._twins.forget(target)
            return self._from_exact_values(func, profile, args, kwargs)
        step = _Step(
            *(func, args, kwargs, profile, reals, written),
            dtype=steps.result_type(profile, reals, given),
            varies=profile.name == "embedding" or any(map(self._twins.varies, reals)),
            sums=steps.sums(func, args, kwargs),
        )
        result = self._run(step)
        self._note(step, given, result)
        if self._noise.gain:
            self._wholes.follow(profile.name, given, result)
        self._hardware.follow(profile, reals, _reals([result, written]))
        return result

    def _from_exact_values(self, func: Any, profile: Profile, args: Any, kwargs: Any) -> Any:
        """A factory, or a step on integers. PyTorch's own result shows the type."""
        result = self.call(func, args, kwargs, on_cpu)
        if profile.written or not is_real(result) or result.layout is not torch.strided:
            return result
        if "empty" in profile.name:
            # What the reference leaves unwritten is lost in each imitation, and so not judged.
            return self._twins.unwritten(result.fill_(np.nan if self._noise.gain else 0))
        wide = result.to(wide_type(result.dtype))
        if profile.takes_dtype:
            wide = self.call(func, args, kwargs | {"dtype": wide.dtype}, self._wide)
        if self._noise.gain and (wide.is_complex() or not torch.equal(wide, wide.round())):
            held = self._held(result.dtype)
            wide = _changed(wide, lambda values: self._noise.rounded(values, held, True))
        return self._twins.show(wide, result.dtype, varies=False)

    def _note(self, step: _Step, given: Sequence[Any], result: Any) -> None:
        traits, stored = self.traits, self._noise.arithmetic.stored
        types = (leaf for leaf in given if isinstance(leaf, torch.dtype))
        quantises = any(t.itemsize == 1 or not (t.is_floating_point or t.is_complex) for t in types)
        if step.profile.jumps or quantises:
            traits.jumps = True
            traits.decisions = steps.checksum(traits.decisions, leaves(result), step.profile)
        traits.operators.add(step.profile.name + "_add" * (step.profile.scatters and step.sums))
        traits.sums |= step.varies and (step.sums or self._merges_logarithms(step))
        if stored.half and step.profile.kind is Kind.BASIC and not traits.constants:
            numbers = (leaf for leaf in given if isinstance(leaf, float))
            traits.constants = any(stored.round(number) != number for number in numbers)

    def _merges_logarithms(self, step: _Step) -> bool:
        """With a constant operand, logaddexp is a softplus, whose small values matter."""
        return step.profile.logarithm and all(map(self._twins.varies, step.reals))

    def _run(self, step: _Step) -> Any:
        for target in filter(is_real, step.written):
            self._twins.prepare_to_write(target)
        terms = self._terms(step) if step.sums and self._noise.disturbs else 0
        wide = {id(x): self._operand(step, x, terms) for x in step.reals}
        result, types = self._on_hardware(step, wide, terms) if terms else self._call(step, wide)
        if step.profile.name in steps.VECTORS and not types:
            theirs = self.call(step.func, step.args, step.kwargs, on_cpu)
            result = steps.with_signs_of(theirs, result, step.profile)
        if not self._noise.gain:
            made = sum(x.numel() for x in leaves(result) if isinstance(x, Tensor))
            # A radius unfolds the windows of a convolution or a pooling.
            windows = "conv" in step.profile.name and step.reals[1].shape[2:].numel()
            self.traits.made.append(made * (windows or 1))
            if step.sums:
                self._count_terms(step, result)
        for target in filter(is_real, step.written):
            values = self._result(step, wide[id(target)], target.dtype, terms)
            self._twins.write(target, values, step.varies)
        if step.profile.returns_written:
            several = isinstance(result, tuple)
            return tuple(step.written[-len(result) :]) if several else step.written[0]

        def shown(values: Any) -> Any:
            if not is_real(values):
                return values
            usual = step.dtype.to_complex() if values.is_complex() else step.dtype
            dtype = types.get(id(values), usual)
            out = self._twins.show(self._result(step, values, dtype, terms), dtype, step.varies)
            if step.profile.name in ("add", "sub"):
                self._latest_sum = out, values
            if step.profile.name == "_log_softmax":
                self._log_softmaxes.add(out.untyped_storage().data_ptr())
            return out

        return each(shown, result)

    def _on_hardware(self, step: _Step, wide: dict[int, Tensor], terms: int) -> _Called:
        before = wide | {id(x): wide[id(x)].clone() for x in filter(is_real, step.written)}

        def rerun(change: Callable[[Tensor], Tensor]) -> list[Tensor]:
            return _reals(self._call(step, {key: change(x) for key, x in before.items()})[0])

        result, types = self._call(step, wide)
        self._hardware.disturb(step.profile, step.reals, _reals(result), terms, rerun)
        return result, types

    def _call(self, step: _Step, wide: dict[int, Tensor]) -> _Called:
        """Call the operator on these values. Give its results, and their types if it chose them."""

        def operand(value: Any) -> Any:
            if isinstance(value, float) and step.profile.kind is Kind.BASIC:
                return float(self._noise.constant(value))
            return wide[id(value)] if is_real(value) else self._wide(value)

        if not step.profile.custom:
            try:
                return self.call(step.func, step.args, step.kwargs, operand), {}
            except (RuntimeError, TypeError):
                pass  # It has no float64 form, or else it will raise again.
        narrow = {id(x): wide[id(x)].to(x.dtype) for x in step.reals}
        result = self.call(
            step.func, step.args, step.kwargs, lambda x: narrow.get(id(x), on_cpu(x))
        )
        wide |= {id(x): narrow[id(x)].to(wide[id(x)].dtype) for x in filter(is_real, step.written)}
        types = {}

        def widened(value: Any) -> Any:
            if is_real(value):
                dtype, value = value.dtype, value.to(wide_type(value.dtype))
                types[id(value)] = dtype
            return value

        return each(widened, result), types

    def _terms(self, step: _Step) -> int:
        if step.key not in self._notes.terms:
            # A decision has flipped, and given this run shapes of its own.
            copies = {id(x): self._wide(x).clone() for x in step.reals}
            self._count_terms(step, self._call(step, copies)[0])
        return self._notes.terms[step.key]

    def _count_terms(self, step: _Step, result: Any) -> None:
        made = _reals([result, step.written])
        count = steps.terms(step.func, step.args, step.kwargs, step.reals, made)
        self._notes.terms[step.key] = max(count, self._notes.terms.get(step.key, 0))

    def _working(self, dtype: torch.dtype) -> DType:
        """The type that a step with such results computes in."""
        cell = self._noise.arithmetic.working
        return FLOAT32 if as_dtype(dtype).precision < cell.precision else cell

    def _held(self, dtype: torch.dtype, step: _Step | None = None) -> DType:
        """The type that a kernel may keep a step's result in."""
        arithmetic, declared = self._noise.arithmetic, as_dtype(dtype.to_real())
        if declared.precision < FLOAT32.precision:
            # The inputs' own half type need not be kept to, unless the reference casts to it.
            meant = declared is not arithmetic.stored or (step and step.profile.name == "_to_copy")
            return declared if meant or arithmetic.loose else FLOAT32
        # Whatever the reference has widened them to, matrix units take the half type, and a
        # backward pass starts from results that were saved in it.
        halved = (
            step and step.varies and (step.profile.kind is Kind.PRODUCT or self._noise.backward)
        )
        if halved and arithmetic.loose:
            return arithmetic.stored
        return self._working(dtype)

    def _operand(self, step: _Step, tensor: Tensor, terms: int) -> Tensor:
        wide, noise, profile = self._twins.wide(tensor), self._noise, step.profile
        if noise.gain and profile.name == "_to_copy" and tensor in self._wholes:
            return wide.round()
        if not noise.gain or not (step.sums or profile.kind is Kind.FUNCTION):
            return wide
        # On the way to a loss, log_softmax may be x - logsumexp(x), as fused kernels have it.
        unshifted = profile.name == "_log_softmax" and not self._notes.returns_log_softmax
        if (profile.shifts and not unshifted) or any(tensor is x for x in step.written):
            return wide
        held, product = self._held(step.dtype, step), profile.kind is Kind.PRODUCT
        spared = (
            product
            and tensor.numel() > _MOST_SHAKEN
            and sum(x.numel() >= tensor.numel() for x in step.reals) == 1
        )

        def change(values: Array) -> Array:
            values = noise.factor(values, held) if product and not spared else values
            if held.half and (profile.centres or (product and tensor.dtype.itemsize > 2)):
                values = noise.rounded(values, held, exact_if_it_fits=product)
            size = noise.sum_error(terms, self._working(step.dtype))
            return values if spared else noise.scaled(values, size)

        return _changed(wide, change)

    def _result(self, step: _Step, wide: Tensor, dtype: torch.dtype, terms: int) -> Tensor:
        noise, profile = self._noise, step.profile
        if dtype.itemsize == 1 and not noise.backward:
            # Rounding to eight bits is the purpose of such a cast, so no kernel may leave it out.
            return wide.to(dtype).to(wide.dtype)
        if not noise.gain:
            return wide
        held, working = self._held(dtype, step), self._working(dtype)
        if profile.kind is Kind.MOVE and not step.sums:
            declared = as_dtype(dtype)
            if all(x.dtype is dtype or steps.fits(as_dtype(x.dtype), declared) for x in step.reals):
                return wide

        def change(values: Array) -> Array:
            size = noise.sum_error(terms, working)
            if profile.kind is Kind.FUNCTION and np.isinf(values).any():
                # Even float64 has overflowed.
                noise.overflowed |= all(self._wide(x).isfinite().all() for x in step.reals)
            if step.sums:
                first = self.values(step.reals[-1]) if noise.may_drift(terms) else values
                values = noise.drifted(noise.scaled(values, size), first, terms, working)
            if self._merges_logarithms(step):
                values = noise.moved(values, held.unit / 2 + size)
            elif profile.name.startswith("gelu"):
                # 1 + erf cancels in the negative tail.
                reach = np.nan_to_num(np.abs(self.values(step.reals[0])), posinf=0)
                values = noise.moved(values, reach * (held.unit / 2 + size))
            elif profile.name == "_softmax":
                # The shifted logits and their exponentials may each be stored.
                values = noise.scaled(values, held.unit * 0.75)
            elif profile.name == "_softmax_backward_data":
                values = values + self._from_the_saved_result(step, held)
            return noise.rounded(values, held, profile.kind in (Kind.MOVE, Kind.BASIC))

        return _changed(wide, change)

    def _from_the_saved_result(self, step: _Step, held: DType) -> Array:
        """Fused attention takes each row's mean gradient from its result, as it was rounded."""
        gradient, weights, axis = *map(self.values, step.args[:2]), step.args[2]
        squares = np.square(np.nan_to_num(gradient, posinf=0, neginf=0))
        # A few keys tell little of the size of the terms.
        few = not squares.ndim or squares.shape[axis] < _FEWEST_KEYS
        own = squares.mean(axis if squares.ndim else None, keepdims=True)
        size = np.sqrt(np.maximum(own, squares.mean()) if few else own)
        size = size * np.sqrt(np.square(weights).sum(axis if weights.ndim else None, keepdims=True))
        unit = held.unit if held.half else self._noise.sum_error(_WIDEST_HEAD, held)
        return np.asarray(weights * self._noise.moved(np.zeros_like(size), size * unit))
