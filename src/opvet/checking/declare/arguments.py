"""Real arguments taken apart into tensors, and put together again around other tensors."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opvet import backends
from opvet.dtypes import FLOAT32, Array, DType, Minifloat
from opvet.errors import UsageError
from opvet.inputs.axes import Shape
from opvet.oracle import as_outputs


@dataclass(frozen=True)
class TensorAt:
    """Stands for a tensor among a call's arguments."""

    position: int


@dataclass(frozen=True)
class _Number:
    """Stands for a number that is passed by position. An attribute of its name replaces it."""

    name: str
    usual: Any


@dataclass(frozen=True)
class _Node:
    """A container of a class of its own: a named tuple, or any node of a JAX pytree."""

    rebuild: Callable[[list[Any]], Any]
    children: dict[str, Any]
    """By what follows the container's name in each one's, such as `.weight`."""


def _as_node(value: Any) -> _Node | None:
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        names = (f".{name}" for name in value._fields)
        return _Node(type(value)._make, dict(zip(names, value, strict=True)))  # type: ignore[attr-defined]
    jax = sys.modules.get("jax")
    if not jax or value is None or type(value) in (dict, list, tuple):
        return None
    children, structure = jax.tree.flatten_with_path(value, is_leaf=lambda each: each is not value)
    if not (children and children[0][0]):
        return None
    return _Node(structure.unflatten, {jax.tree_util.keystr(path): v for path, v in children})


def _children(value: Any) -> dict[Any, Any]:
    if node := value if isinstance(value, _Node) else _as_node(value):
        return node.children
    if isinstance(value, dict):
        return value
    return dict(enumerate(value)) if isinstance(value, list | tuple) else {}


def tensors_in(result: Any) -> list[Any]:
    """Those of any nesting of containers."""
    return as_outputs(KeyOrders(nested=True).applied(result))


def filled(template: Any, tensors: Sequence[Any]) -> Any:
    if isinstance(template, TensorAt):
        return tensors[template.position]
    if isinstance(template, _Node):
        if isinstance(tensors[0], TensorAt | str):
            # Only real tensors go into it. Its class may check them, and a script cannot name it.
            return template
        return template.rebuild([filled(each, tensors) for each in template.children.values()])
    if type(template) is dict:
        return {name: filled(each, tensors) for name, each in template.items()}
    if type(template) is list or type(template) is tuple:
        return type(template)([filled(each, tensors) for each in template])
    return template


@dataclass(frozen=True)
class Arrangement:
    """Where a call's tensors go among its positional arguments. Any further ones go last."""

    template: Sequence[Any] = ()
    count: int = 0

    @property
    def numbers(self) -> dict[str, Any]:
        return {each.name: each.usual for each in self.template if isinstance(each, _Number)}

    def arrange(
        self, tensors: Sequence[Any], attributes: Mapping[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        keywords = dict(attributes)
        positional = [
            keywords.pop(each.name, each.usual)
            if isinstance(each, _Number)
            else filled(each, tensors)
            for each in self.template
        ]
        return [*positional, *tensors[self.count :]], keywords

    def matching(self, given: Sequence[Any]) -> list[Any]:
        """One item for each tensor, from a flat list or from one that is nested like the call."""
        found: dict[int, Any] = {}

        def visit(template: Any, value: Any) -> None:
            if isinstance(template, TensorAt):
                found[template.position] = value
            elif (places := _children(template)) and (values := _children(value)):
                for key in places.keys() & values.keys():
                    visit(places[key], values[key])

        if not any(map(_children, given)):
            return list(given)
        visit(list(self.template), list(given))
        return [found[position] for position in sorted(found)]

    def bound(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """The function, as one of a flat list of tensors."""

        def call(*tensors: Any, **attributes: Any) -> Any:
            positional, keywords = self.arrange(tensors, attributes)
            return function(*positional, **keywords)

        return call


def flatten(
    arguments: Mapping[str, Any], is_tensor: Callable[[Any], bool]
) -> tuple[Arrangement, dict[str, Any]]:
    """Find the tensors, also in lists, tuples, dicts and pytrees, and name each by its path."""
    tensors: dict[str, Any] = {}

    def visit(name: str, value: Any) -> Any:
        if is_tensor(value):
            tensors[name] = value
            return TensorAt(len(tensors) - 1)
        if type(value) is dict:
            return {key: visit(f"{name}[{key!r}]", each) for key, each in value.items()}
        if type(value) in (list, tuple):
            return type(value)(visit(f"{name}[{i}]", each) for i, each in enumerate(value))
        if node := _as_node(value):
            before = len(tensors)
            children = {key: visit(name + key, each) for key, each in node.children.items()}
            return _Node(node.rebuild, children) if len(tensors) > before else value
        items = value.values() if isinstance(value, Mapping) else value
        if isinstance(value, Mapping | list | tuple) and any(map(is_tensor, items)):
            raise UsageError(f"{name}: give its tensors in a plain list, tuple or dict")
        return value

    template = [
        _Number(name, value) if type(value) in (int, float) else visit(name, value)
        for name, value in arguments.items()
    ]
    return Arrangement(template, len(tensors)), tensors


@dataclass
class KeyOrders:
    """The order of the keys in each dict that a reference returns, to match a kernel's by name."""

    orders: list[list[Any]] = field(default_factory=list)
    nested: bool = False
    """Whether it returns anything but a tensor or a flat sequence of them."""

    def noting(self, reference: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *tensors, **attributes: self._walk(reference(*tensors, **attributes), True)

    def applied(self, result: Any) -> Any:
        return self._walk(result, False) if self.nested else result

    def _walk(self, result: Any, note: bool, depth: int = 0) -> Any:
        if isinstance(result, dict):
            known = [keys for keys in self.orders if set(keys) == set(result)]
            if note and not known:
                self.orders.append(list(result))
            items = [result[key] for key in (known or [list(result)])[0]]
        elif isinstance(result, list | tuple):
            items = list(result)
        elif node := _as_node(result):
            items = list(node.children.values())
        else:
            return result
        if note and (depth or not isinstance(result, list | tuple)):
            self.nested = True
        return [self._walk(each, note, depth + 1) for each in items]


@dataclass
class Example:
    """The tensors of one real call, on the host."""

    arrangement: Arrangement
    names: list[str]
    backend: str
    device: str
    values: list[Array] = field(default_factory=list)
    dtypes: list[DType] = field(default_factory=list)
    tracked: list[bool] = field(default_factory=list)
    strides: dict[int, Shape] = field(default_factory=dict)
    """Of the tensors that are not contiguous."""

    def add(self, name: str, tensor: Any) -> None:
        self.names.append(name)
        backend = owner_of(tensor)
        assert backend
        if getattr(tensor, "is_sparse", False) is True:
            raise UsageError(f"{name} is a sparse tensor", "give its values and indices instead")
        self.dtypes.append(dtype := backend.dtype_of(tensor))
        self.tracked.append(bool(getattr(tensor, "requires_grad", False)))
        if strides := backend.strides_of(tensor):
            self.strides[len(self.values)] = strides
        values = dtype.decode(raw := backend.download(tensor))
        # Decoding may have copied it already, and a large example takes gigabytes.
        self.values.append(np.array(values, order="C", copy=values is raw or None))


def take_apart(given: Any, what: str, function: Any = None) -> Example:
    """`function` gives the arguments their names."""
    arguments = given if isinstance(given, tuple | list) else [given]
    named = dict(zip(positional_names(function, len(arguments)), arguments, strict=True))
    arrangement, tensors = flatten(
        named, lambda v: not isinstance(v, np.generic) and bool(owner_of(v))
    )
    if not (backend := owner_of(first := next(iter(tensors.values()), None))):
        raise UsageError(f"{what} holds no tensor")
    example = Example(arrangement, [], backend.name, backend.device_of(first))
    for name, tensor in tensors.items():
        example.add(name, tensor)
    return example


def owner_of(value: Any) -> backends.Backend | None:
    # Load no framework that the value's class, or one that it derives from, does not name.
    homes = " ".join(kind.__module__ for kind in type(value).__mro__)
    loaded = (backends.load(name) for name in backends.names() if name in homes)
    return next((backend for backend in loaded if backend.owns(value)), None)


def main_dtype(dtypes: Sequence[DType]) -> DType:
    """The type that a call computes in. Beside half-precision tensors, wider ones are state."""
    # Nothing computes in a float8 type.
    reals = [dtype for dtype in dtypes if dtype.inexact and not isinstance(dtype, Minifloat)]
    if not reals:
        return FLOAT32 if any(dtype.inexact for dtype in dtypes) else dtypes[0]
    return next((dtype for dtype in reals if dtype.half), reals[0])


def function_class(function: Any) -> Any:
    """The autograd.Function whose `apply` this is."""
    owner = getattr(function, "__self__", None)
    return owner if isinstance(owner, type) and hasattr(owner, "forward") else None


def parameters_of(function: Any) -> Mapping[str, inspect.Parameter] | None:
    owner = function_class(function)
    try:
        parameters = inspect.signature(getattr(owner or function, "forward", function)).parameters
    except (TypeError, ValueError):
        return None
    takes_context = owner and "setup_context" not in vars(owner)
    return dict(list(parameters.items())[1:]) if takes_context else parameters


def positional_names(function: Any, count: int) -> list[str]:
    parameters = (parameters_of(function) or {}).values()
    names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    return [*names, *(f"input {position}" for position in range(len(names), count))][:count]
