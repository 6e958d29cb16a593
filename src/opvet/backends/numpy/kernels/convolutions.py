from typing import Any

import numpy as np

from opvet.backends.numpy.kernels import _like, _wide


def conv2d(x: Any, weight: Any, stride: Any, padding: Any, dilation: Any, groups: int) -> Any:
    padded = np.pad(_wide(x), [(0, 0), (0, 0), (padding[0],) * 2, (padding[1],) * 2])
    span = tuple(d * (size - 1) + 1 for d, size in zip(dilation, weight.shape[2:], strict=True))
    windows = np.lib.stride_tricks.sliding_window_view(padded, span, (2, 3))
    windows = windows[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]
    parts = map(
        np.tensordot,
        np.split(windows, groups, 1),
        np.split(_wide(weight), groups),
        [((1, 4, 5), (1, 2, 3))] * groups,
    )
    return _like(np.moveaxis(np.concatenate(list(parts), -1), -1, 1), x)
