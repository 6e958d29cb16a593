"""PyTorch modules as functions, so that their parameters are checked like any other input."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn
from torch.func import functional_call

from opvet.checking.declare.target import parameters_of
from opvet.errors import UsageError


@dataclass
class Unwrapped:
    reference: Callable[..., Any]
    kernel: Callable[..., Any]
    parameters: dict[str, Tensor] = field(default_factory=dict)
    """Both functions take these after the other arguments."""
    note: str = ""


def unwrap(reference: Callable[..., Any], kernel: Callable[..., Any], arguments: int) -> Unwrapped:
    if not isinstance(reference, nn.Module):
        return Unwrapped(reference, kernel)
    parameters: dict[str, Tensor] = dict(reference.named_parameters())
    if isinstance(kernel, nn.Module):
        theirs = dict(kernel.named_parameters())
        names = list(parameters if theirs.keys() == parameters.keys() else theirs)
        if [theirs[name].shape for name in names] != [p.shape for p in parameters.values()]:
            raise UsageError(
                f"the modules' parameters differ: {_listed(parameters)} and {_listed(theirs)}",
                "give a function of the inputs and the reference's parameters as the kernel",
            )
        return Unwrapped(_taking(reference, list(parameters)), _taking(kernel, names), parameters)
    taken = (parameters_of(kernel) or {}).values()
    required = [p for p in taken if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD]
    if len(required) == arguments + len(parameters):
        return Unwrapped(_taking(reference, list(parameters)), kernel, parameters)
    note = "the parameters kept the module's values and got no gradient" * bool(parameters)
    return Unwrapped(_with_own_parameters(reference), kernel, note=note)


def _listed(parameters: dict[str, Any]) -> str:
    return ", ".join(f"{name} {tuple(p.shape)}" for name, p in parameters.items()) or "none"


def _like(state: Tensor, first: Tensor) -> Tensor:
    """Convert as `module.to` would, and copy, as a call may update its buffers."""
    both_real = state.is_floating_point() and first.is_floating_point()
    return state.detach().to(first.device, first.dtype if both_real else None, copy=True)


def _first_tensor(arguments: Sequence[Any]) -> Tensor:
    tensors = [argument for argument in arguments if isinstance(argument, Tensor)]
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
        state.update(zip(names, arguments[count:], strict=True))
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
