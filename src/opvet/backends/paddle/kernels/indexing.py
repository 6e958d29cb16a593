import paddle
from paddle import Tensor
from paddle.nn import functional

from opvet.backends import modes

take_along_axis = paddle.take_along_axis


def take(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    axis %= x.ndim
    picked = paddle.index_select(x, (indices % x.shape[axis]).flatten(), axis)
    return picked.reshape([*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]])


def embedding(table: Tensor, indices: Tensor, padding_index: int | None) -> Tensor:
    if padding_index is not None:
        raise modes.NotRun("Paddle's padding index is documented to give zeros, and not its row")
    return functional.embedding(indices, table)


def gather(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    return paddle.take_along_axis(x, indices, axis, broadcast=False)


def scatter(x: Tensor, indices: Tensor, updates: Tensor, axis: int) -> Tensor:
    return paddle.put_along_axis(x, indices, updates, axis, broadcast=False)


def scatter_add(x: Tensor, indices: Tensor, updates: Tensor, axis: int) -> Tensor:
    return paddle.put_along_axis(x, indices, updates, axis, "add", broadcast=False)
