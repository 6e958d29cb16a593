from paddle import Tensor
from paddle.nn import functional

sigmoid, relu, softplus = functional.sigmoid, functional.relu, functional.softplus
gelu, silu = functional.gelu, functional.silu
leaky_relu, elu, celu = functional.leaky_relu, functional.elu, functional.celu
selu, relu6, hardswish = functional.selu, functional.relu6, functional.hardswish
softshrink, softsign, mish = functional.softshrink, functional.softsign, functional.mish
log_sigmoid, prelu, glu = functional.log_sigmoid, functional.prelu, functional.glu
hardshrink, thresholded_relu = functional.hardshrink, functional.thresholded_relu
swiglu = functional.swiglu


def dropout(x: Tensor, p: float) -> Tensor:
    return functional.dropout(x, p)


def hardsigmoid(x: Tensor) -> Tensor:
    # The default slope has seven digits.
    return functional.hardsigmoid(x, slope=1 / 6)


def hardtanh(x: Tensor, low: float, high: float) -> Tensor:
    return functional.hardtanh(x, low, high)


def gelu_tanh(x: Tensor) -> Tensor:
    return functional.gelu(x, approximate=True)
