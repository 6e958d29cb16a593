"""Turning a call of a kernel into a model."""

import itertools
import os
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from opvet.backends.modes import NotRun
from opvet.backends.onnx.runtime import Tensor, code_of, dtype_from, newest_opset, versioned
from opvet.dtypes import DType, as_dtype
from opvet.errors import UsageError

_building: ContextVar["Graph"] = ContextVar("graph")


@dataclass(eq=False)
class Value:
    """A tensor in the graph that is being built. It has a shape and a dtype, but no values."""

    name: str
    graph: "Graph" = field(repr=False)

    @cached_property
    def _type(self) -> Any:
        inferred = self.graph.describe(self.name).type.tensor_type
        if not inferred.elem_type:
            raise UsageError(
                "ONNX can infer nothing about the result of a node that it does not define",
                "give any constant beside it as a NumPy scalar or array",
            )
        return inferred

    @property
    def dtype(self) -> DType:
        return dtype_from(self._type.elem_type)

    @property
    def shape(self) -> tuple[Any, ...]:
        """A size is None where ONNX cannot infer it."""
        return tuple(d.dim_value if d.HasField("dim_value") else None for d in self._type.shape.dim)

    @property
    def ndim(self) -> int:
        return len(self.shape)


class Graph:
    """What a kernel built from inputs of these shapes and types."""

    def __init__(self, kernel: Callable[..., Sequence[Any]], inputs: Sequence[Tensor]) -> None:
        self._inputs = [
            helper.make_tensor_value_info(f"input{number}", code_of(each.dtype), each.raw.shape)
            for number, each in enumerate(inputs)
        ]
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []
        self._names = map("value{}".format, itertools.count())
        self.opset = newest_opset()
        self.given: ModelProto | None = None
        """A user's model, which runs as it is."""
        self.exclusions: list[tuple[str, Callable[..., Any]]] = []
        self.inputs = [each.name for each in self._inputs]
        token = _building.set(self)
        try:
            results = kernel(*(Value(name, self) for name in self.inputs))
        finally:
            _building.reset(token)
        if not all(isinstance(each, Value) and each.graph is self for each in results):
            raise UsageError("an ONNX kernel must return what `op` or a `model` gave it")
        if self.given and self._nodes:
            raise UsageError("a model must be the whole kernel, with no further nodes")
        self.outputs = [each.name for each in results]
        self.model = self.given or self._assemble(self.outputs)

    def add(self, kind: str, domain: str, inputs: Sequence[str], count: int, **given: Any) -> Any:
        outputs = [next(self._names) for _ in range(count)]
        attributes: dict[str, Any] = {
            name: code_of(as_dtype(value)) if isinstance(value, DType | np.dtype | type) else value
            for name, value in given.items()
        }
        self._nodes.append(helper.make_node(kind, inputs, outputs, domain=domain, **attributes))
        return [Value(name, self) for name in outputs]

    def constant(self, values: Any) -> str:
        self._constants.append(numpy_helper.from_array(np.asarray(values), next(self._names)))
        return self._constants[-1].name

    def describe(self, name: str) -> ValueInfoProto:
        if name in self.inputs:
            return self._inputs[self.inputs.index(name)]
        typed = onnx.shape_inference.infer_shapes(self._assemble([name]))
        found: ValueInfoProto = typed.graph.output[0]
        return found

    def _assemble(self, names: Sequence[str]) -> ModelProto:
        outputs = [
            self.describe(name) if name in self.inputs else ValueInfoProto(name=name)
            for name in dict.fromkeys(names)
        ]
        graph = helper.make_graph(self._nodes, "kernel", self._inputs, outputs, self._constants)
        return versioned(graph, self.opset, sorted({node.domain for node in self._nodes} - {""}))


def _current() -> Graph:
    if (graph := _building.get(None)) is None:
        raise UsageError('an ONNX kernel runs only in a check with backend="onnx"')
    return graph


class Operators:
    """`op.Softmax(x, axis=-1)` adds a node and gives its result; with `outputs=2`, a list.

    None leaves an input out. An array is a constant, and so are Python numbers and lists. Those
    take the type of an operand that the node's definition ties them to, or else int64 or float32.
    """

    def __init__(self, domain: str = "", opset: int | None = None) -> None:
        """With `opset`, any model that uses these standard operators is of that version."""
        self._domain, self._opset = domain, opset

    def __getattr__(self, kind: str) -> Callable[..., Any]:
        if not kind[0].isupper():
            raise AttributeError(kind)

        def node(*operands: Any, outputs: int | None = None, **attributes: Any) -> Any:
            graph = _current()
            if self._opset:
                graph.opset = min(graph.opset, self._opset)
            if not (self._domain or onnx.defs.has(kind, graph.opset)):
                raise UsageError(f"ONNX has no {kind} in opset {graph.opset}")
            names = [self._operand(graph, kind, operands, i) for i in range(len(operands))]
            results = graph.add(kind, self._domain, names, outputs or 1, **attributes)
            return results if outputs else results[0]

        return node

    def _operand(self, graph: Graph, kind: str, operands: Sequence[Any], position: int) -> str:
        given = operands[position]
        if given is None or isinstance(given, Value):
            return given.name if given else ""
        if isinstance(given, np.ndarray | np.generic):
            return graph.constant(given)
        values = np.asarray(given)
        formal = [] if self._domain else onnx.defs.get_schema(kind, graph.opset).inputs
        # The last formal input may be variadic.
        types = [formal[min(i, len(formal) - 1)].type_str for i in range(len(operands)) if formal]
        for other, bound in zip(operands, types, strict=False):
            if isinstance(other, Value) and bound == types[position]:
                held = helper.tensor_dtype_to_np_dtype(code_of(other.dtype))
                return graph.constant(values.astype(held))
        usual = {"f": np.float32, "b": np.bool_}.get(values.dtype.kind) if values.size else None
        return graph.constant(values.astype(usual or np.int64))


op = Operators()


def leave_out(reason: str, when: Callable[..., Any]) -> None:
    """Skip each case for whose inputs, as arrays, `when` is true anywhere. The cell says so."""
    _current().exclusions.append((reason, when))


def model(source: ModelProto | str | os.PathLike[str]) -> Callable[..., list[Value]]:
    """Make a kernel of a model or its file. Its inputs and outputs are taken in order."""
    try:
        proto = source if isinstance(source, ModelProto) else onnx.load(source)
    except (OSError, DecodeError, onnx.checker.ValidationError) as error:
        raise UsageError(f"cannot read the ONNX model {source}: {error}") from error
    name = "model" if isinstance(source, ModelProto) else Path(source).stem
    if not proto.graph.output:
        raise UsageError(f'the ONNX model "{name}" has no outputs')
    weights = {each.name for each in proto.graph.initializer}
    inputs = [each for each in proto.graph.input if each.name not in weights]

    def kernel(*tensors: Value) -> list[Value]:
        graph = _current()
        if len(tensors) != len(inputs):
            raise UsageError(f"the model has {len(inputs)} inputs, and was given {len(tensors)}")
        _require_fit(inputs, tensors)
        # The kernel may pass its inputs in another order, but each must be there once.
        names = {given.name: each.name for given, each in zip(tensors, inputs, strict=True)}
        if graph.given or len(names) != len(inputs) or set(names) != set(graph.inputs):
            raise UsageError("a model must be the whole kernel, and take each of its inputs")
        graph.given, graph.inputs = proto, [names[each] for each in graph.inputs]
        return [Value(each.name, graph) for each in proto.graph.output]

    kernel.__name__ = "_".join(name.replace(":", " ").split())
    return kernel


def _require_fit(declared: Sequence[ValueInfoProto], tensors: Sequence[Value]) -> None:
    pairs = [
        (each.name, each.type.tensor_type, t) for each, t in zip(declared, tensors, strict=True)
    ]
    for name, wanted, tensor in pairs:
        if wanted.elem_type != code_of(tensor.dtype):
            held = helper.tensor_dtype_to_np_dtype(wanted.elem_type)
            raise NotImplementedError(f"the model takes {name} as {held}")
    for name, wanted, tensor in pairs:
        sizes = [d.dim_value if d.HasField("dim_value") else None for d in wanted.shape.dim]
        fits = len(sizes) == tensor.ndim and all(
            size in (None, given) for size, given in zip(sizes, tensor.shape, strict=True)
        )
        if wanted.HasField("shape") and not fits:
            shown = ", ".join("?" if size is None else str(size) for size in sizes)
            raise NotRun(f"the model takes {name} only in the shape [{shown}]")
