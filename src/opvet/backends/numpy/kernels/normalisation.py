from typing import Any

import numpy as np
from scipy import special

from opvet.backends.numpy.kernels import _like, _wide


def softmax(x: Any, axis: int) -> Any:
    return _like(special.softmax(_wide(x), axis), x) if x.size else x


def log_softmax(x: Any, axis: int) -> Any:
    logits = _wide(x) - np.max(_wide(x), axis, keepdims=True, initial=-np.inf)
    return _like(logits - np.log(np.sum(np.exp(logits), axis, keepdims=True)), x)


def rms_norm(x: Any, weight: Any, eps: float) -> Any:
    scale = 1 / np.sqrt(np.mean(np.square(_wide(x)), -1, keepdims=True) + eps)
    return _like(_wide(x) * scale * _wide(weight), x)


def layer_norm(x: Any, weight: Any, bias: Any, eps: float) -> Any:
    centred = _wide(x) - np.mean(_wide(x), -1, keepdims=True)
    return _like(rms_norm(centred, weight, eps) + _wide(bias), x)
