"""Running a PyTorch reference on real tensors, and writing down the primitives that it uses.

Real tensors keep shapes, types and control flow exactly as PyTorch has them, and cost far
less to trace with than symbolic ones.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from opvet.dtypes import as_dtype
from opvet.oracle.core.ball import NoRadius, OtherLanguage
from opvet.oracle.evaluation import results_and_written
from opvet.oracle.frontends.aten import host, indexing
from opvet.oracle.frontends.aten.arguments import each_of, leaves
from opvet.oracle.frontends.aten.graph import Graph, Step
from opvet.oracle.frontends.aten.memory import Geometry, Place
from opvet.oracle.frontends.aten.reductions import log_softmax_on_the_way
from opvet.oracle.frontends.aten.table import REGISTERED, RULES
from opvet.oracle.frontends.aten.twins import is_real
from opvet.oracle.frontends.aten.vendors import portable_form
from opvet.oracle.frontends.numpy.traced import Traced
from opvet.oracle.reference import STEPS_PER_PRODUCT, convolution_cost
from opvet.oracle.rules.movement import detach

_ESCAPES = {Tensor.numpy, Tensor.__array__, Tensor.data_ptr}
_PRODUCTS = {"mm", "bmm", "mv", "dot", "addmm", "addmv", "addbmm", "baddbmm"}


def trace(
    reference: Callable[..., Any],
    inputs: Sequence[Tensor],
    written: Sequence[int],
    most_products: float,
    device: str = "cpu",
) -> Graph:
    """Record one call. The inputs at the `written` positions become further outputs."""
    recorder = _Recorder(inputs, most_products, device)
    guard = Guard(recorder.varies, device)
    with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH), guard, recorder:
        results = results_of(reference, inputs, written)
    recorder.refuse_if_deep()
    recorder.graph.outputs = [recorder.operand(out, not out.requires_grad) for out in results]
    _fuse_log_softmax(recorder.graph)
    return recorder.graph


def results_of(
    reference: Callable[..., Any], inputs: Sequence[Tensor], written: Sequence[int]
) -> list[Tensor]:
    """Call a reference, and list what it returned and then the inputs that it may write."""
    results = results_and_written(reference(*inputs), [inputs[position] for position in written])
    for result in results:
        if not isinstance(result, Tensor):
            raise TypeError(f"the reference returned a {type(result).__name__}, not a tensor")
    return results


def is_random(func: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in func.tags and not _rule_for(func)


def _fuse_log_softmax(graph: Graph) -> None:
    """Only a log_softmax that is itself a result must be shifted by the maximum first."""
    returned = {place.storage for place in graph.outputs}
    for step in graph.steps:
        if step.rule is RULES["aten::_log_softmax"] and not any(
            place and place.storage in returned for place in step.results
        ):
            step.rule = log_softmax_on_the_way


def _storage(tensor: Tensor) -> int:
    if tensor.layout is not torch.strided:
        raise NoRadius(f"the oracle has no rule for a tensor with the layout {tensor.layout}")
    return int(tensor.untyped_storage()._cdata)


def _tensors(tree: Any) -> list[Tensor]:
    return leaves(tree, Tensor)


def _values(tensor: Tensor) -> np.ndarray:
    dtype = as_dtype(tensor.dtype)
    wide = (
        tensor
        if not dtype.packed
        else tensor.float()
        if dtype.inexact
        else tensor.view(torch.uint8)
    )
    return wide.numpy(force=True).copy()


class Guard(TorchFunctionMode):
    """Refuses the ways out of PyTorch that the dispatcher does not see, and has the CPU do what
    the reference asks of its own device."""

    def __init__(self, varies: Callable[[Tensor], bool], device: str) -> None:
        super().__init__()
        self._varies, self._accelerator = varies, device.partition(":")[0].removeprefix("cpu")

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _ESCAPES and self._varies(args[0]):
            raise OtherLanguage(
                f"the oracle cannot follow Tensor.{func.__name__}, which drops the error bounds",
                "write the reference in PyTorch alone, or in NumPy alone",
            )
        if func is Tensor.tolist and self._varies(args[0]):
            return _listed(args[0])
        kwargs, form = kwargs or {}, portable_form(func)
        if form and (result := form(*args, **kwargs)) is not NotImplemented:
            return result
        if self._accelerator and torch.is_autocast_enabled(self._accelerator):
            with torch.autocast("cpu", torch.get_autocast_dtype(self._accelerator)):
                return func(*args, **kwargs)
        return func(*args, **kwargs)


def _listed(tensor: Tensor) -> Any:
    """`tolist` by way of `item`, which the dispatcher does see."""
    return [_listed(row) for row in tensor] if tensor.ndim else tensor.item()


class QuickMode(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Skipping it would import it, which takes a second.
        return False


class _Recorder(QuickMode):  # type: ignore[no-untyped-call]
    def __init__(self, inputs: Sequence[Tensor], most_products: float, device: str) -> None:
        super().__init__()
        self._device, self._on_cpu = device, host.HostCopies()
        self._allowance = most_products * STEPS_PER_PRODUCT
        self._alive: dict[int, Tensor] = {}
        """One tensor for each storage seen, so that no address is used twice."""
        self.graph = Graph([self._result(tensor) for tensor in inputs])
        self._varying = set(self._alive)
        self._frozen: dict[int, bool] = {}
        """By the id and by the storage of each argument of the outermost call."""
        self._stack: list[Any] = []

    def varies(self, tensor: Tensor) -> bool:
        """Whether a tensor holds reals that depend on the inputs."""
        return is_real(tensor) and _storage(tensor) in self._varying

    def _place(self, tensor: Tensor, frozen: bool = False) -> Place:
        return Place(
            _storage(tensor),
            tensor.untyped_storage().nbytes() // tensor.element_size(),
            Geometry(tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset())),
            as_dtype(tensor.dtype),
            tensor.is_conj(),
            tensor.is_neg(),
            frozen,
        )

    def _result(self, tensor: Tensor) -> Place:
        self._alive.setdefault(_storage(tensor), tensor)
        return self._place(tensor)

    def operand(self, tensor: Tensor, frozen: bool | None = None) -> Place:
        if _storage(tensor) not in self._alive:
            # A parameter, or a tensor from outside the reference.
            whole = tensor.detach().as_strided((self._place(tensor).capacity,), (1,), 0)
            values = _values(whole)
            self.graph.steps.append(Step(lambda: values, ((), {}), [self._result(whole)]))
        if frozen is None:
            frozen = self._frozen.get(id(tensor), self._frozen.get(_storage(tensor), False))
        return self._place(tensor, frozen)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.inplace_view in func.tags:
            return func(*args, **kwargs)
        tensors = _tensors((args, kwargs))
        if "device" in kwargs or not all(tensor.is_cpu for tensor in tensors):
            if func.is_view and not func._can_decompose():
                return func(*args, **kwargs)
            args, kwargs = host.converted(self._on_cpu, args, kwargs)
            tensors = _tensors((args, kwargs))
        if not self._stack:
            self._note_autograd(tensors, func.namespace not in ("aten", "prims"))
        if is_random(func) and not func._can_decompose():
            raise NoRadius(f"{func._schema.name} is random")
        self._count(func, args)
        if func._schema.is_mutable:
            return self._mutation(func, args, kwargs)
        result = host.call(func, args, kwargs, self._device)
        results, storages = _tensors(result), set(map(_storage, tensors))
        if not results:
            if isinstance(result, float | complex) and any(map(self.varies, tensors)):
                raise NoRadius("Tensor.item drops the radius")
        # A view needs no step. Only the storage tells: `to` and `reshape` may or may not copy.
        elif not storages.issuperset(map(_storage, results)):
            self._record(func, args, kwargs, result, tensors)
            if storages & self._varying and not indexing.ignores_values(func):
                self._varying.update(map(_storage, results))
        return result

    def _count(self, func: Any, args: Any) -> None:
        """A radius grows with every layer, so that of a deep reference is not worth its cost."""
        product = func.overloadpacket.__name__ in _PRODUCTS
        self._allowance -= STEPS_PER_PRODUCT if product else not (func.is_view or self._stack)
        if func is torch.ops.aten.convolution.default:
            # A transposed one's zeros count too.
            x, weight, _, stride, _, _, transposed, *_ = args
            windows = (
                x.numel() * weight.shape[2:].numel() * math.prod(stride) ** (2 * transposed - 1)
            )
            self._allowance -= convolution_cost(windows)
        # A rule that the user gave may still turn up, and only a whole trace can follow that.
        if not REGISTERED:
            self.refuse_if_deep()

    def refuse_if_deep(self) -> None:
        if self._allowance < 0 and not self.graph.has_rules_of_the_user:
            raise NoRadius("the reference is deep")

    def _note_autograd(self, tensors: Sequence[Tensor], custom: bool) -> None:
        # A custom operator runs inside an autograd.Function, but its rule gives the gradient.
        wrapped = not torch._C._is_fwd_grad_enabled()
        if wrapped and not custom and any(t.requires_grad for t in tensors):
            raise NoRadius("the gradient of an autograd.Function need not be that of its formula")
        self._frozen = {}
        for tensor in tensors:
            frozen = not (tensor.requires_grad and (wrapped or torch.is_grad_enabled()))
            self._frozen[id(tensor)] = frozen
            self._frozen[_storage(tensor)] = frozen and self._frozen.get(_storage(tensor), True)

    def _record(
        self, func: Any, args: Any, kwargs: Any, result: Any, tensors: list[Tensor]
    ) -> None:
        results = list(result) if isinstance(result, tuple | list) else [result]
        made = _tensors(result)
        rule = _rule_for(func)
        if rule is None:
            if not tensors or indexing.ignores_values(func):
                rule, args, kwargs = (
                    indexing.factory(func, _values(made[0]), as_dtype(made[0].dtype)),
                    (),
                    {},
                )
            elif indexing.only_moves(func, args, kwargs):
                rule = functools.partial(indexing.move_with, func)
            elif not any(map(is_real, made if indexing.locates(func) else tensors + made)):
                rule = functools.partial(indexing.run_exactly, func)
        if rule is None:
            with self._inside(func):
                args, kwargs = (self._decompose(func, args, kwargs),), {}
            rule = _same
        promotes = torch.Tag.pointwise in func.tags and is_real(made[0])
        arguments = each_of(Tensor, self.operand, (args, kwargs))
        places = [self._result(r) if isinstance(r, Tensor) else None for r in results]
        self.graph.steps.append(
            Step(rule, arguments, places, as_dtype(made[0].dtype) if promotes else None)
        )

    @contextmanager
    def _inside(self, func: Any) -> Iterator[None]:
        # A primitive's own implementation may lead back to the operator that it came from.
        if self._stack.count(func) > 2:
            raise _no_rule(func)
        self._stack.append(func)
        try:
            with self:
                yield
        finally:
            self._stack.pop()

    def _decompose(self, func: Any, args: Any, kwargs: Any) -> Any:
        for parts in (
            decomposition_table.get(func),
            getattr(func, "prim_impl", None),
            func.decompose,
        ):
            if parts and (result := parts(*args, **kwargs)) is not NotImplemented:
                return result
        raise _no_rule(func)

    def _mutation(self, func: Any, args: Any, kwargs: Any) -> Any:
        """Record an operator that writes as its functional form, followed by a copy."""
        schema = func._schema
        given = indexing.by_name(func, args, kwargs)
        names = [a.name for a in schema.arguments if a.alias_info and a.alias_info.is_write]
        targets = _tensors([given.get(name) for name in names])
        if rule := _rule_for(func):
            # A user's rule gives the new values of the tensors that are written.
            arguments = each_of(Tensor, self.operand, (args, kwargs))
        else:
            space, name = schema.name.split("::")
            plain = name.replace("__i", "__") if name.startswith("__") else name.removesuffix("_")
            functional = getattr(getattr(torch.ops, space), plain, None)
            options = {key: value for key, value in kwargs.items() if key not in names}
            if functional is None or (plain == name and len(options) == len(kwargs)):
                raise _no_rule(func)
            before = [self.operand(target, frozen=False) for target in targets]
            with self._inside(func):
                computed = functional(*args, **options)
            rule, arguments = _same, each_of(Tensor, self.operand, ((computed,), {}))
            if not (self._stack or torch.is_grad_enabled()) and targets[0].requires_grad:
                rule, arguments = _behind_autograd, ((arguments[0][0], before[0]), {})
        result = host.call(func, args, kwargs, self._device)
        self.graph.steps.append(Step(rule, arguments, [self._result(t) for t in targets]))
        if set(map(_storage, _tensors((args, kwargs)))) & self._varying:
            self._varying.update(map(_storage, targets))
        return result


def _rule_for(func: Any) -> Callable[..., Any] | None:
    return RULES.get(func.name()) or RULES.get(func._schema.name)


def _same(result: Any) -> Any:
    return result


def _behind_autograd(new: Traced, old: Traced) -> Traced:
    """A write under no_grad changes the values, and the gradient passes as if it had not."""
    return Traced(detach(new.ball).depends((old.ball, lambda gradient, _: gradient)))


def _no_rule(func: Any) -> NoRadius:
    return NoRadius(f"the oracle has no rule for {func._schema.name}")
