import math

import numpy as np
import pytest
import tinyops


def test_softmax_keeps_the_shape():
    assert tinyops.softmax(np.ones((2, 3, 4), np.float32)).shape == (2, 3, 4)


def test_softplus_of_zero():
    assert tinyops.softplus(np.zeros(1))[0] == pytest.approx(math.log(2))
