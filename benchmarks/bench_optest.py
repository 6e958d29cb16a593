"""OpTest's gradient check beside central differences that move one element at a time.

Both get the same function, inputs and random upstream gradient, and both must accept the right
gradient and reject one with a single element off by 5%. Needs Paddle.
"""

import time

import numpy as np
import paddle
from measure import compare

from opvet.optest import OpTest

functional = paddle.nn.functional
RANDOM = np.random.default_rng(0)
MATRIX, FILTERS = RANDOM.normal(size=(64, 32)), RANDOM.normal(size=(6, 3, 3, 3))
JOBS = {
    "tanh 11x17": (paddle.tanh, (11, 17)),
    "softmax 64x64": (functional.softmax, (64, 64)),
    "matmul 32x64": (lambda x: x @ paddle.to_tensor(MATRIX, x.dtype), (32, 64)),
    "conv2d 2x3x16x16": (
        lambda x: functional.conv2d(x, paddle.to_tensor(FILTERS, x.dtype)),
        (2, 3, 16, 16),
    ),
}


def with_fault(function, shape):
    scale = np.ones(shape, "float32")
    scale.flat[scale.size // 3] = 1.05

    def faulty(x):
        if not x.stop_gradient:
            x = x.clone()
            x.register_hook(lambda gradient: gradient * paddle.to_tensor(scale))
        return function(x)

    return faulty


def ours(function, x):
    test = OpTest()
    test.python_api, test.inputs, test.outputs = lambda x: function(x), {"X": x}, {}
    try:
        test.check_grad(["X"], "Out")
    except AssertionError:
        return False
    return True


def per_element(function, x, step=1e-6):
    leaf = paddle.to_tensor(x, stop_gradient=False)
    result = function(leaf)
    upstream = np.random.default_rng(0).normal(size=result.shape).astype(x.dtype)
    (got,) = paddle.grad(result, leaf, paddle.to_tensor(upstream))
    point, want = x.astype(np.float64), np.empty(x.shape)
    for index in np.ndindex(x.shape):
        sides = []
        for sign in (1, -1):
            point[index] = float(x[index]) + sign * step
            sides.append(function(paddle.to_tensor(point)).numpy())
        point[index] = x[index]
        want[index] = np.vdot(upstream, sides[0] - sides[1]) / (2 * step)
    return np.allclose(got.numpy(), want, rtol=5e-3, atol=5e-4 * want.std())


def seconds(check, function, x, verdict):
    start = time.process_time()
    assert check(function, x) == verdict, f"{check.__name__} gave the wrong verdict"
    return time.process_time() - start


if __name__ == "__main__":
    for name, (function, shape) in JOBS.items():
        x = RANDOM.uniform(-1, 1, shape).astype("float32")
        ours(function, x)  # Loads what a first call loads.
        for kind, each in (("right", function), ("faulty", with_fault(function, shape))):
            costs = [seconds(check, each, x, kind == "right") for check in (ours, per_element)]
            compare(f"{name}, {kind}", costs[0], "one element at a time", costs[1], 2, "CPU s")
