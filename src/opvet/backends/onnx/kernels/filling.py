from typing import Any

from opvet.backends.modes import NotRun
from opvet.backends.onnx.graph import Value, op
from opvet.backends.onnx.translation import single

numel = single("Size")


def one_hot(indices: Value, classes: int) -> Any:
    if not indices.ndim:
        raise NotRun("ONNX's OneHot takes no scalar")
    return op.OneHot(indices, classes, [0.0, 1.0])
