"""A claim about a kernel is judged by operators that really run that kernel."""

import numpy as np
import pytest

import opvet
from opvet import backends
from opvet.checking.cases.case import make_problem
from opvet.dtypes import DTYPES, DType
from opvet.ops import CATALOGUE
from opvet.support import names

paddle = pytest.importorskip("paddle")

KERNELS = names.KERNELS["paddle"]
ONLY_ON_GPUS = {"rms_norm"}
NOT_COUNTED_EAGERLY = {"add_n", "flat_matmul"}


def kernels_run_by(name):
    from opvet.backends.paddle import evidence

    if name in NOT_COUNTED_EAGERLY:
        (result,) = opvet.check(name, backend="paddle", modes=["graph"], dtypes=["float32"]).results
        return {each.partition("[")[0] for each in result.details["evidence"]["ran"]}
    backend, operator = backends.load("paddle"), CATALOGUE[name]
    dtype = DTYPES[{"f": "float32", "c": "complex64", "i": "int64"}[operator.kinds[0]]]
    dtype = DTYPES["complex64"] if name in ("real", "conj") else dtype
    case_set = operator.family(dtype)
    spec = case_set.typical[0]
    inputs = make_problem(spec, case_set.plans[0], dtype, np.random.default_rng(0)).inputs
    attributes = {k: v.name if isinstance(v, DType) else v for k, v in spec.attributes.items()}
    with backend.checking("cpu", 0):
        tensors = list(map(paddle.to_tensor, inputs))
        _, kernels = evidence.dispatched(lambda: backend.table[name](*tensors, **attributes))
    # The dispatcher counts a kernel under its old operator's name.
    counted = [kernel.name.removesuffix("_") for kernel in kernels]
    tables = {}, names.LEGACY, names.SECOND
    return {table.get(each, each) for each in counted for table in tables}


def test_each_operator_runs_its_kernel():
    ran = {name: kernels_run_by(name) for name in sorted(KERNELS.keys() - ONLY_ON_GPUS)}
    assert {name: each for name, each in ran.items() if KERNELS[name] not in each} == {}
    assert len({KERNELS[name] for name in ran}) >= 250
