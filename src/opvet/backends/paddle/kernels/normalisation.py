import paddle
from paddle import Tensor
from paddle.nn import functional

softmax, log_softmax = functional.softmax, functional.log_softmax


def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return functional.rms_norm(x, weight.shape, weight, eps)[0]


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    return functional.layer_norm(x, list(weight.shape), weight, bias, eps)


def batch_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    mean, variance = (paddle.full(weight.shape, value, weight.dtype) for value in (0, 1))
    return functional.batch_norm(x, mean, variance, weight, bias, training=True, epsilon=eps)


def batch_norm_inference(
    x: Tensor, mean: Tensor, variance: Tensor, weight: Tensor, bias: Tensor, eps: float
) -> Tensor:
    return functional.batch_norm(x, mean, variance, weight, bias, epsilon=eps)


def instance_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    return functional.instance_norm(x, weight=weight, bias=bias, eps=eps)


def group_norm(x: Tensor, weight: Tensor, bias: Tensor, groups: int, eps: float) -> Tensor:
    return functional.group_norm(x, groups, eps, weight, bias)
