from typing import Any

from opvet.backends.onnx.graph import Value, op
from opvet.backends.onnx.translation import sliding


def _conv(x: Value, weight: Value, groups: int, **geometry: Any) -> Any:
    return op.Conv(x, weight, group=groups, **sliding(**geometry))


def _transposed(x: Value, weight: Value, groups: int, output_padding: Any, **geometry: Any) -> Any:
    window = sliding(**geometry)
    return op.ConvTranspose(x, weight, group=groups, output_padding=output_padding, **window)


conv1d = conv2d = conv3d = depthwise_conv2d = _conv
conv_transpose1d = conv_transpose2d = conv_transpose3d = depthwise_conv_transpose2d = _transposed
