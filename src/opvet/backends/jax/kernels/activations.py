from jax import Array, nn

from opvet.backends.modes import NotRun

sigmoid, softplus, relu, silu = nn.sigmoid, nn.softplus, nn.relu, nn.silu
leaky_relu, elu, celu, selu, relu6 = nn.leaky_relu, nn.elu, nn.celu, nn.selu, nn.relu6
hardsigmoid, hardswish, softsign = nn.hard_sigmoid, nn.hard_swish, nn.soft_sign
log_sigmoid, mish, glu, gelu_tanh = nn.log_sigmoid, nn.mish, nn.glu, nn.gelu


def gelu(x: Array) -> Array:
    return nn.gelu(x, approximate=False)


def hardtanh(x: Array, low: float, high: float) -> Array:
    if (low, high) != (-1, 1):
        raise NotRun("JAX has no limits but -1 and 1")
    out: Array = nn.hard_tanh(x)
    return out
