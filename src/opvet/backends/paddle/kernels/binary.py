import paddle
from paddle import Tensor

add, subtract, multiply, divide = paddle.add, paddle.subtract, paddle.multiply, paddle.divide
pow, maximum = paddle.pow, paddle.maximum
floor_divide, remainder = paddle.floor_divide, paddle.remainder
atan2 = paddle.atan2
logaddexp = paddle.logaddexp
hypot = paddle.hypot
copysign = paddle.copysign
minimum, fmax, fmin = paddle.minimum, paddle.fmax, paddle.fmin
nextafter, heaviside = paddle.nextafter, paddle.heaviside


def add_n(*xs: Tensor) -> Tensor:
    return paddle.add_n(list(xs))
