"""What an accelerator's provider may leave to the CPU, and the opsets in which it has kernels."""

from collections.abc import Iterable, Iterator

import onnx
from onnx import GraphProto, ModelProto, NodeProto

OLDEST_OPSET = 21
"""Later versions of the catalogue's nodes add types and attributes, and change no meaning."""

_SIZES = {"Shape", "Size"}
_ON_SIZES = {
    *("Gather", "Slice", "Concat", "Squeeze", "Unsqueeze", "Reshape", "Cast", "Identity"),
    *("Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "ReduceProd", "Equal", "Where", "Expand"),
    *("ConstantOfShape", "MemcpyToHost", "MemcpyFromHost"),
}


def nodes_of(graph: GraphProto) -> Iterator[NodeProto]:
    """All nodes, those in branches and loops included."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from nodes_of(attribute.g)


def named(model: ModelProto) -> ModelProto:
    """The runtime tells where each node runs by its name, which is optional."""
    copy = ModelProto()
    copy.CopyFrom(model)
    for number, node in enumerate(nodes_of(copy.graph)):
        node.name = node.name or f"opvet_node{number}"
    return copy


def shape_arithmetic(graph: GraphProto) -> set[str]:
    """The nodes that compute only with sizes, which the runtime puts on the CPU on purpose."""
    constants = {"", *(each.name for each in graph.initializer)}
    results, sizes, found = {each.name for each in graph.output}, set[str](), set[str]()
    for node in nodes_of(graph):
        if node.op_type == "Constant":
            constants.update(node.output)
        given = set(node.input) - constants
        on_sizes = node.op_type in _ON_SIZES and given and given <= sizes
        if (node.op_type in _SIZES or on_sizes) and results.isdisjoint(node.output):
            sizes.update(node.output)
            found.add(node.name)
    return found


def in_older_opsets(model: ModelProto) -> Iterable[ModelProto]:
    """The same nodes, in each earlier opset that gives one of them an earlier version."""
    kinds = {node.op_type for node in nodes_of(model.graph) if not node.domain}
    opset = next(each.version for each in model.opset_import if not each.domain)
    while kinds and all(onnx.defs.has(kind, opset) for kind in kinds):
        opset = max(onnx.defs.get_schema(kind, opset).since_version for kind in kinds) - 1
        if opset < OLDEST_OPSET or not all(onnx.defs.has(kind, opset) for kind in kinds):
            return
        older = ModelProto()
        older.CopyFrom(model)
        next(each for each in older.opset_import if not each.domain).version = opset
        yield older
