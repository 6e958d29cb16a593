"""A kernel and the operator that it claims to compute, ready to be checked."""

import inspect
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from opvet.backends import Backend
from opvet.checking.declare.arguments import (
    Arrangement,
    KeyOrders,
    function_class,
    parameters_of,
    positional_names,
)
from opvet.checking.declare.options import Options
from opvet.checking.declare.references import Prepare, numpy_reference
from opvet.convolution import Convolution
from opvet.dtypes import BFLOAT16, DTYPES, FLOAT16, FLOAT32, FLOAT64, FLOATS, INT64, DType, as_dtype
from opvet.errors import UsageError, require_known
from opvet.inputs.axes import Shape
from opvet.ops import CATALOGUE, Operator

_MOST_INPUTS = 100
_TORCH_SPELLING = {"axis": "dim", "keepdims": "keepdim"}


@dataclass(frozen=True)
class Target:
    """A check with everything resolved. Its cells share it, whatever their device and dtype."""

    operator: Operator
    kernel: Callable[..., Any] | None
    backend: Backend
    options: Options
    input_names: Sequence[str]
    prepare: Prepare
    label: str | None = None
    """The name of a user's kernel. None for the framework's own."""
    arrangement: Arrangement = field(default_factory=Arrangement)
    key_orders: KeyOrders = field(default_factory=KeyOrders, kw_only=True)
    demands_gradients: bool = False
    unseeded: bool = False
    """Whether the reference gives other results each time, whatever its seed."""
    default_device: str = "cpu"
    example_dtype: DType | None = None
    """The dtype of the user's example."""
    notes: Sequence[str] = ()
    """What every result should say."""
    never_varied: Sequence[str] = ()
    guess: str = ""
    """The `inputs=` that was worked out from the example, as source code."""
    example_strides: Mapping[int, Shape] = field(default_factory=dict)
    layer: Convolution | None = None
    """A real layer to check conv2d on, in place of generated cases."""
    source: Callable[..., Any] | None = None
    """The case source of a target that brings its own cases, and so takes no declarations."""
    command: Sequence[str] = ()
    """What `opvet check` needs besides a cell's id."""
    rerun: str = ""
    """How to run the check again, if `opvet check` cannot reach this kernel."""

    @property
    def name(self) -> str:
        name = f"{self.operator.name}:{self.label}" if self.label else self.operator.name
        return f"{name}@{_layer_name(self.layer)}" if self.layer else name

    @property
    def is_user_kernel(self) -> bool:
        return self.label is not None

    @property
    def from_catalogue(self) -> bool:
        return CATALOGUE.get(self.operator.name) is self.operator

    @property
    def checks_gradients(self) -> bool:
        possible = self.backend.differentiates and self.operator.differentiable
        return possible and self.options.gradients is not False

    @cached_property
    def default_dtypes(self) -> list[DType]:
        if self.options.dtypes is not None:
            return list(dict.fromkeys(map(as_dtype, self.options.dtypes)))
        if self.layer:
            # The precisions that convolution libraries are tuned for.
            return [FLOAT32, FLOAT16, BFLOAT16, DTYPES["int8"]]
        return self._usual_dtypes

    @property
    def _usual_dtypes(self) -> list[DType]:
        usual = [
            dtype
            for dtype in (FLOAT32, FLOAT64, FLOAT16, BFLOAT16, INT64)
            if self.operator.has_form(dtype)
        ]
        return usual or [dtype for dtype in DTYPES.values() if self.operator.has_form(dtype)]

    @cached_property
    def claimed(self) -> list[DType]:
        """A kernel must not be called with a type that its author has ruled out."""
        return (
            self.default_dtypes
            if self.is_user_kernel and self.options.dtypes
            else list(DTYPES.values())
        )

    @property
    def leading_dtype(self) -> DType:
        # A framework's cell must be the same however it was selected, or it would not reproduce.
        listed = self.default_dtypes if self.is_user_kernel else self._usual_dtypes
        return FLOAT32 if FLOAT32 in listed else listed[0]

    def is_thorough_in(self, dtype: DType) -> bool:
        """A user's kernel for a catalogue operator has one leading dtype, to save time."""
        leading = dtype is self.leading_dtype
        return (
            leading or self.options.exhaustive or not (self.is_user_kernel and self.from_catalogue)
        )

    def promises(self, dtype: DType) -> bool:
        """Whether the kernel's author listed the dtype, or gave the example in it."""
        listed = bool(self.options.dtypes) and dtype in self.default_dtypes
        return self.is_user_kernel and (listed or dtype is self.example_dtype)

    def hint_for_a_kernel_that_never_ran(self, dtype: DType) -> str:
        if not (self.options.backend or self.example_dtype):
            return f"hint: the kernel was given {self.backend.name} arrays; set backend= otherwise"
        if dtype is self.example_dtype:
            return "hint: the kernel raises on the example itself"
        cure = "take it out of" if self.options.dtypes else "list its own with"
        return f"hint: if the kernel is not meant for {dtype}, {cure} dtypes="

    def neighbour(self, dtype: DType) -> DType | None:
        """Another type that the kernel takes, as narrow as possible."""
        listed = self.default_dtypes if self.is_user_kernel else FLOATS
        others = [d for d in (BFLOAT16, FLOAT16, FLOAT32) if d in listed and d is not dtype]
        return others[0] if others and dtype.kind == "f" else None

    def declared_arithmetic(self, device: str) -> Sequence[str]:
        return self.backend.arithmetic(None if self.is_user_kernel else self.operator.name, device)

    @cached_property
    def assumed_attributes(self) -> dict[str, Any]:
        """The operator's attributes that the kernel does not take, with their defaults."""
        taken = parameters_of(self.kernel) if self.is_user_kernel and self.from_catalogue else None
        if taken is None or any(p.kind is p.VAR_KEYWORD for p in taken.values()):
            return {}
        assumed = {}
        for name, attribute in self.operator.signature.parameters.items():
            if attribute.kind is attribute.KEYWORD_ONLY and self._spelling(name) not in taken:
                assumed[name] = attribute.default
        if "axis" in assumed and (
            self.options.domain.last_axis or assumed["axis"] is inspect.Parameter.empty
        ):
            assumed["axis"] = -1
        for name, value in assumed.items():
            if value is inspect.Parameter.empty:
                raise UsageError(
                    f"the kernel must take {name}",
                    f"as in {self.operator.name}{self.operator.signature}",
                )
        return assumed

    @cached_property
    def _parameters(self) -> Mapping[str, inspect.Parameter]:
        return (parameters_of(self.kernel) if self.is_user_kernel else None) or {}

    def _spelling(self, attribute: str) -> str:
        other = _TORCH_SPELLING.get(attribute, attribute)
        return (
            other if other in self._parameters and attribute not in self._parameters else attribute
        )

    def arguments(
        self, tensors: Sequence[Any], attributes: Mapping[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        """Arrange a call as the kernel takes it."""
        positional, attributes = self.arrangement.arrange(tensors, attributes)
        assumed = self.assumed_attributes
        keywords = {self._spelling(k): v for k, v in attributes.items() if k not in assumed}
        if keywords and function_class(self.kernel):
            # Function.apply takes no keywords.
            call = inspect.Signature(list(self._parameters.values())).bind(*positional, **keywords)
            call.apply_defaults()
            return list(call.args), call.kwargs
        return positional, keywords

    def reproduce(self, cell: str, seed: int) -> str:
        if self.rerun:
            return self.rerun
        return shlex.join(["opvet", "check", *self.command, cell, "--seed", str(seed)])


def _layer_name(layer: Convolution) -> str:
    parts = {
        "": layer.input_shape,
        "w": layer.weight_shape,
        "s": layer.stride,
        "p": layer.padding,
        "d": layer.dilation,
        "g": (layer.groups,),
        "t": layer.output_padding,
    }
    return "-".join(key + "x".join(map(str, sizes)) for key, sizes in parts.items() if sizes)


def catalogue_target(
    name: str, kernel: Callable[..., Any] | None, backend: Backend, options: Options
) -> Target:
    operator = CATALOGUE[require_known("operator", name, CATALOGUE)]
    return Target(
        operator,
        kernel or backend.table.get(name),
        backend,
        options,
        positional_names(operator.reference, _MOST_INPUTS),
        numpy_reference(operator.reference),
        label=kernel and (options.name or name_of(kernel)),
        demands_gradients=bool(options.gradients),
    )


def name_of(function: Any) -> str:
    """A name that can stand in a cell's id."""
    function = getattr(function, "func", function)
    owner = getattr(function, "__self__", None)
    name = getattr(owner if isinstance(owner, type) else function, "__name__", None)
    return (name or type(function).__name__).strip("<>")
