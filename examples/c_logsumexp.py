"""A C kernel that fills its caller's buffer, checked through ctypes with no framework."""

import ctypes
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import opvet

with tempfile.TemporaryDirectory() as folder:
    source, built = Path(__file__).with_name("logsumexp.c"), f"{folder}/logsumexp.so"
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", built, "-lm"], check=True)
    library = ctypes.CDLL(built)


def logsumexp(x, out):
    out[...] = np.logaddexp.reduce(x, axis=-1)


def call(function, x, out):
    function(x.ctypes, out.ctypes, *map(ctypes.c_size_t, x.shape))


def faulty(x, out):
    call(library.faulty, x, out)


def fixed(x, out):
    call(library.fixed, x, out)


for kernel in (faulty, fixed):
    opvet.Check(
        logsumexp,
        kernel,
        backend="numpy",
        inputs={"x": "rows n", "out": opvet.Input("rows", written=True)},
        dtypes=["float32"],
        domain=opvet.Domain(contiguous=True),
    )
