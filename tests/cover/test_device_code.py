"""Kernels in Python, and lambdas for a device."""

import ast
import importlib.util
import os
import sys

import pytest

from opvet.cover.source import kernels

TRITON = """\
    import torch
    import triton
    import triton.language as tl

    @triton.jit
    def add(x):
        value = tl.load(x)
        if value > 5:
            value = value - 1
        tl.store(x, value + 1)

    def launch():
        add[(1,)](torch.zeros(1))
"""
PALLAS = """\
    import functools, jax
    from jax.experimental import pallas as pl
    x = jax.numpy.zeros(8)

    def add(x_ref, y_ref, n):
        "Add."
        value = x_ref[...]
        if n > 5:
            value = value - 1
        y_ref[...] = value + 1

    def launch():
        pl.pallas_call(functools.partial(add, n=1), out_shape=x, interpret=True)(x)
"""


@pytest.mark.parametrize(
    ("package", "source"), [("triton", TRITON), ("jax", PALLAS)], ids=["triton", "pallas"]
)
def test_a_kernels_body_is_judged_only_if_it_was_measured(work, package, source):
    if not importlib.util.find_spec(package):
        pytest.skip(f"{package} is not installed")
    work.start({"k.py": source, "test_load.py": "import k", "test_run.py": "import k; k.launch()"})
    work.commit({"k.py": source.replace("- 1", "- 2").replace("+ 1", "+ 2")})
    measure = [sys.executable, "-m", "coverage", "run", "--include=k.py"]
    work.run(*measure, "test_load.py")
    answer = work.gate(".coverage")
    assert (answer.code, answer.details["not_measurable"]) == (5, {"k.py": [9, 10]})
    work.run(*measure, "test_run.py", env={**os.environ, "TRITON_INTERPRET": "1"})
    answer = work.gate(".coverage")
    assert (answer.code, answer.counts) == (9, (2, 1, {"k.py": [9]}))


def test_host_code_beside_a_kernel_that_no_test_imports_still_fails(work):
    work.start({"a.py": "x = 1\n"})
    work.commit({"k.py": TRITON})
    answer = work.gate(work.trace({"a.py": {1: 1}}))
    assert (answer.code, answer.details["not_measurable"]) == (9, {"k.py": [7, 8, 9, 10]})


@pytest.mark.parametrize(
    ("before", "after", "is_kernel"),
    [
        ("import triton as t\n@t.autotune([])\n@t.jit(debug=True)", "", True),
        ("from triton import jit as make\n@make", "", True),
        ("from vllm.triton_utils import triton\n@triton.jit", "", True),
        ("from triton.experimental import gluon\n@gluon.jit", "", True),
        ("import triton", "k = triton.jit(f)", True),
        ("import jax.experimental.pallas as pl", "def g():\n  pl.pallas_call(kernel=f)", True),
        (
            "from functools import partial\nfrom jax.experimental.pallas import pallas_call",
            "def g():\n  k = f\n  k = partial(k, n=1)\n  return pallas_call(k)(x)",
            True,
        ),
        ("from jax.experimental import pallas\n@functools.partial(pallas.pallas_call)", "", True),
        ("from jax.experimental import pallas", "def g():\n  f = h\n  pallas.kernel(f)", False),
        ("import triton\nfrom jax import jit\n@jit", "", False),
        ("import numba\n@numba.jit", "", False),
        ("import triton\n@triton.testing.perf_report([])", "", False),
    ],
)
def test_ways_to_make_a_kernel(before, after, is_kernel):
    line = before.count("\n") + 3
    found = kernels.bodies(ast.parse(f"{before}\ndef f(x):\n  return x\n{after}"))
    assert found == [range(line, line + 1)] * is_kernel


LAMBDAS = """\
    template <class F> __global__ void each(F f) { f(threadIdx.x); }
    #define GPU_LAMBDA __host__ __device__
    int main(int count, char**) {
      float x[2], *y = x;
      auto device = [=] __host__ __device__(int i) {
        y[i] = 3;
      };
      each<<<1, 1>>>(device);
      each<<<1, 1>>>(
        [=] __device__ __host__ (int i) mutable -> void { y[i] = 3; });
      each<<<1, 1>>>([=] GPU_LAMBDA(int i) {
        device(i);
      });
      auto host = [=] __host__ __device__(int i) {
        y[i] = 4;
      };
      if (count > 1) {
        host(0);
        each<<<1, 1>>>([=] __host__ __device__(int i) {
          y[i] = 5;
        });
      }
    }
"""


def test_lambdas_that_only_a_device_calls_are_not_measurable(work, needs):
    needs("nvcc")
    work.start()
    work.commit({"k.cu": LAMBDAS})
    nvcc = ["nvcc", "--extended-lambda", "-Xcompiler=--coverage"]
    work.run(*nvcc, "-c", work.root / "k.cu", cwd=work.out)
    work.run(*nvcc, "k.o", "-o", "k", cwd=work.out)
    work.run(work.out / "k", env={**os.environ, "CUDA_VISIBLE_DEVICES": ""})
    details = work.gate(work.out).details
    assert details["not_measurable"] == {"k.cu": [1, 5, 6, 10, 12, 13, 20]}
    assert details["missing"] == {"k.cu": [14, 15, 18, 19, 21]}


@pytest.mark.parametrize(
    ("name", "call", "runs", "code"),
    [
        ("k.cu", "each([=] __host__ __device__(int i) {", 0, 5),
        ("k.cu", "each([=] __host__ __device__(int i) {", 1, 0),
        ("k.hip", "each([=](int i) __device__ {", 0, 5),
        ("k.cuh", "each(KOKKOS_LAMBDA(const int i) {", 0, 5),
        ("k.cu", "each([=] HOSTDEVICE(int i) {", 0, 5),
        ("k.cc", "q.parallel_for(n, [=](sycl::nd_item<1> i) {", 0, 5),
        ("k.cc", "each([=] HOSTDEVICE(int i) {", 0, 9),
        ("k.cu", "std::for_each(a, b, [=] __host__ __device__(int i) {", 0, 9),
        ("k.cu", "std::for_each(policy, a, b, [=] __device__(int i) {", 0, 5),
        ("k.cu", "each([=](int i) {", 0, 9),
    ],
)
def test_marks_of_a_lambda(work, name, call, runs, code):
    source = f"void f() {{\n  {call}\n    x[i] = 1;\n  }});\n}}\n"
    work.start({name: source})
    work.commit({name: source.replace("= 1", "= 2")})
    assert work.gate(work.trace({name: {1: 1, 2: 1, 3: runs}})).code == code


def test_a_lambda_on_a_line_of_its_own_earns_nothing_from_its_launch(work):
    source = "void f() {\n  each(\n    [=] __device__(int i) { x[i] = 1; });\n}\n"
    work.start({"k.cu": source})
    work.commit({"k.cu": source.replace("= 1", "= 2")})
    assert work.gate(work.trace({"k.cu": {1: 1, 2: 1}})).code == 5
