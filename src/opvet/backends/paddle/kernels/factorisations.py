from typing import Any

import paddle
from paddle import Tensor

qr = paddle.linalg.qr
svd = paddle.linalg.svd
eigh = paddle.linalg.eigh
cholesky = paddle.linalg.cholesky


def lu(x: Tensor) -> Any:
    return paddle.linalg.lu_unpack(*paddle.linalg.lu(x))
