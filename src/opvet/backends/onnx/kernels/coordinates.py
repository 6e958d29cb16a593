from typing import Any

from opvet.backends.onnx.graph import Value, op
from opvet.backends.onnx.translation import single

gather_nd, scatter_nd_add = single("GatherND"), single("ScatterND", reduction="add")


def index_put(x: Value, indices: Value, updates: Value, accumulate: bool) -> Any:
    return op.ScatterND(x, indices, updates, reduction="add" if accumulate else "none")
