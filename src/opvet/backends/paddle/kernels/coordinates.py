import paddle
from paddle import Tensor

gather_nd, scatter_nd_add = paddle.gather_nd, paddle.scatter_nd_add
index_sample = paddle.index_sample


def index_put(x: Tensor, indices: Tensor, updates: Tensor, accumulate: bool) -> Tensor:
    return paddle.index_put(x, tuple(paddle.unstack(indices, -1)), updates, accumulate)


def index_select(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    # `take` runs Paddle's index_select.
    return paddle.gather(x, indices, axis)


def index_add(x: Tensor, indices: Tensor, updates: Tensor, axis: int) -> Tensor:
    return paddle.index_add(x, indices, axis, updates)


def scatter_rows(x: Tensor, indices: Tensor, updates: Tensor, accumulate: bool) -> Tensor:
    return paddle.scatter(x, indices, updates, not accumulate)
