import numpy as np
import pytest

from opvet.dtypes import FLOAT32
from opvet.oracle import Evaluation, arithmetic_for
from opvet.oracle.frontends.numpy import numpy_program


@pytest.fixture(scope="session")
def evaluate():
    def run(reference, *inputs, dtype=FLOAT32, properties=(), loose=False):
        inputs = [
            np.asarray(x) if np.asarray(x).dtype.kind in "ib" else dtype.round(x) for x in inputs
        ]
        arithmetic = arithmetic_for(dtype, properties, loose)
        tracked = [x.dtype.kind in "fc" for x in inputs]
        return Evaluation(numpy_program(reference), inputs, arithmetic, tracked)

    return run
