import numpy as np

import opvet


def unshifted(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


opvet.Check("abs", np.abs, backend="numpy", dtypes="float32", name="sound")
opvet.Check("softmax", unshifted, backend="numpy", dtypes="float32", name="faulty")
