"""PyTorch modules as functions, so that their parameters are checked like any other input."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from torch import Tensor, nn
from torch.func import functional_call
from torch.utils._pytree import tree_leaves

from opvet.checking.declare.arguments import parameters_of
from opvet.checking.declare.pair import Pair
from opvet.checking.infer.mentions import names_in
from opvet.errors import UsageError


def unwrap(reference: Callable[..., Any], kernel: Callable[..., Any], arguments: int) -> Pair:
    if not isinstance(reference, nn.Module):
        return Pair(reference, kernel, held_sizes=_held_sizes(kernel))
    parameters: dict[str, Tensor] = dict(reference.named_parameters())
    buffers = {n: b for n, b in reference.named_buffers() if b.is_floating_point()}
    if isinstance(kernel, nn.Module):
        theirs = dict(kernel.named_parameters())
        names = list(parameters if theirs.keys() == parameters.keys() else theirs)
        if [theirs[name].shape for name in names] != [p.shape for p in parameters.values()]:
            raise UsageError(
                f"the modules' parameters differ: {_listed(parameters)} and {_listed(theirs)}",
                "give a function of the inputs and the reference's parameters as the kernel",
            )
        shapes, saved = {n: b.shape for n, b in kernel.named_buffers()}, reference.state_dict()
        varied = {
            name: buffer
            for name, buffer in buffers.items()
            if shapes.get(name) == buffer.shape and name in saved and _is_learned(buffer)
        }
        return Pair(
            _taking(reference, [*parameters, *varied]),
            _taking(kernel, [*names, *varied]),
            parameters | varied,
            _buffer_names(buffers.keys() - varied.keys()),
            _held_sizes(kernel),
        )
    taken = (parameters_of(kernel) or {}).values()
    required = [p for p in taken if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD]
    if len(required) == arguments + len(parameters):
        return Pair(
            _taking(reference, list(parameters)), kernel, parameters, _buffer_names(buffers)
        )
    note = "the parameters kept the module's values and got no gradient" * bool(parameters)
    return Pair(_with_own_parameters(reference), kernel, {}, _buffer_names(buffers), note=note)


def _is_learned(buffer: Tensor) -> bool:
    """Statistics and scales may hold anything. A kernel may compute a mask or a table afresh."""
    if not buffer.numel() or not buffer.isfinite().all():
        return False
    steps = buffer.flatten().diff()
    ordered = len(steps) > 2 and bool((steps > 0).all() or (steps < 0).all())
    return not steps.any() or (buffer.squeeze().ndim <= 1 and not ordered)


def _buffer_names(names: Collection[str]) -> list[str]:
    shown = [f"the buffer {name}" for name in sorted(names)]
    return shown if len(shown) <= 3 else [*shown[:2], f"{len(shown) - 2} more buffers"]


def _held_sizes(kernel: Any) -> set[int]:
    held = set()
    for part in kernel.modules() if isinstance(kernel, nn.Module) else ():
        methods = (
            each
            for each in vars(type(part)).items()
            if not each[0].startswith(("__", "extra_", "reset"))
        )
        used = set().union(*(names_in(m.__code__) for _, m in methods if hasattr(m, "__code__")))
        for value in (value for name, value in vars(part).items() if name in used):
            held |= {n for n in (value if isinstance(value, tuple) else [value]) if type(n) is int}
    return held


def _listed(parameters: dict[str, Any]) -> str:
    return ", ".join(f"{name} {tuple(p.shape)}" for name, p in parameters.items()) or "none"


def _like(state: Tensor, first: Tensor) -> Tensor:
    """Convert as `module.to` would, and copy, as a call may update its buffers."""
    both_real = state.is_floating_point() and first.is_floating_point()
    return state.detach().to(first.device, first.dtype if both_real else None, copy=True)


def _first_tensor(arguments: Sequence[Any]) -> Tensor:
    tensors = [each for each in tree_leaves(list(arguments)) if isinstance(each, Tensor)]
    return next((tensor for tensor in tensors if tensor.is_floating_point()), tensors[0])


def _plain_tensors(module: nn.Module) -> dict[str, Tensor]:
    """State that is kept in ordinary attributes, as a recurrent layer's often is."""
    return {
        f"{prefix}.{name}".removeprefix("."): value
        for prefix, part in module.named_modules()
        for name, value in vars(part).items()
        if isinstance(value, Tensor)
    }


def without_side_effects(function: Callable[..., Any]) -> Callable[..., Any]:
    """A reference runs many times, so a module must start each call from the same state."""
    if not isinstance(function, nn.Module):
        return function

    def call(*arguments: Any, **attributes: Any) -> Any:
        state = dict(function.named_buffers()) | _plain_tensors(function)
        copies = {name: value.detach().clone() for name, value in state.items()}
        return functional_call(function, copies, arguments, attributes)

    return call


def _taking(module: nn.Module, names: Sequence[str]) -> Callable[..., Any]:
    plain = _plain_tensors(module)

    def call(*arguments: Any, **attributes: Any) -> Any:
        count, first = len(arguments) - len(names), _first_tensor(arguments)
        state = {name: _like(buffer, first) for name, buffer in module.named_buffers()}
        state |= {name: value.detach().clone() for name, value in plain.items()}
        for name, tensor in zip(names, arguments[count:], strict=True):
            state[name] = tensor.clone() if name in state else tensor
        return functional_call(module, state, arguments[:count], attributes)

    return call


def _with_own_parameters(module: nn.Module) -> Callable[..., Any]:
    """The kernel must then hold the same values itself."""

    def call(*arguments: Any, **attributes: Any) -> Any:
        first = _first_tensor(arguments)
        values = [_like(parameter, first) for parameter in module.parameters()]
        names = [name for name, _ in module.named_parameters()]
        return _taking(module, names)(*arguments, *values, **attributes)

    return call
