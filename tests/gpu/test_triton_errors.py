"""Triton compiles for a named GPU without one, so its real errors can be had."""

import os
import subprocess
import sys

PROGRAM = """
import torch, triton, triton.language as tl
from triton.backends.compiler import GPUTarget
import opvet

@triton.jit
def nested(x):
    return tl.exp(x)

@triton.jit
def exponential(p):
    tl.store(p, nested(tl.load(p)))

@triton.jit
def misspelt(p):
    # Only float32 is supported: these words must not make a refusal of it.
    tl.store(p, tl.load(q))

for function, dtypes in ((exponential, None), (exponential, "float16"), (misspelt, None)):
    def kernel(x):
        if x.dtype is torch.float16:
            source = triton.compiler.ASTSource(function, {"p": "*fp16"})
            triton.compile(source, target=GPUTarget("cuda", 90, 32))
        return x.exp()

    domain = opvet.Domain(max_size=4, ranks=1)
    report = opvet.check("exp", kernel, backend="torch", dtypes=dtypes, domain=domain)
    (result,) = (each for each in report.results if "/float16/" in each.id)
    print(result.status, result.message.splitlines()[0])
"""


def test_a_compilation_error_shows_its_cause(tmp_path):
    (path := tmp_path / "kernels.py").write_text(PROGRAM)
    environment = {**os.environ, "TRITON_CACHE_DIR": str(tmp_path), "TRITON_INTERPRET": "0"}
    done = subprocess.run([sys.executable, path], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    refused, listed, broken = done.stdout.splitlines()
    assert refused.startswith("unsupported refused: CompilationError: at ")
    assert refused.endswith("Expected dtype ['fp32', 'fp64'] but got fp16")
    assert listed.startswith("fail exception: ")
    assert broken.startswith("fail exception: CompilationError: at ")
    assert "q is not defined" in broken
