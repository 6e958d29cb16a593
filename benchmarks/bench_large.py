"""Judging production sizes in bfloat16 with gradients, beside one plain run in float64.

usage: bench_large.py [NAME ...]    attention, causal, cross_entropy, matmul; all by default

Each figure is from a process of its own. The stand-in kernel computes in float32 and rounds, and
neither its time nor its tensors count. The reference is in PyTorch, and then the catalogue's.
"""

import json
import re
import subprocess
import sys
import time
from pathlib import Path

import torch
from torch.nn import functional

import opvet

TIMES, GIGABYTES = 2, 2


def attention(q, k, v):
    return torch.softmax(q @ k.mT / q.shape[-1] ** 0.5, -1) @ v


def causal(q, k, v):
    scores = q @ k.mT / q.shape[-1] ** 0.5
    future = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
    return torch.softmax(scores.masked_fill(future, -torch.inf), -1) @ v


def normal(*shape):
    return torch.randn(shape, dtype=torch.bfloat16)


def heads():
    return [normal(1, 8, 4096, 64) for _ in "qkv"]


PROBLEMS = {
    "attention": (attention, heads),
    "causal": (causal, heads),
    "cross_entropy": (
        functional.cross_entropy,
        lambda: [normal(2048, 131_072), torch.randint(131_072, (2048,))],
    ),
    "matmul": (torch.matmul, lambda: [normal(4096, 4096), normal(4096, 4096)]),
}


def both_passes(reference, inputs, dtype):
    """Give the result, its upstream gradient and the inputs' gradients, and the CPU time."""
    wide = [x.to(dtype).requires_grad_() if x.is_floating_point() else x for x in inputs]
    start = time.process_time()
    result = reference(*wide)
    result.backward((upstream := normal(*result.shape)).to(dtype))
    seconds = time.process_time() - start
    gradients = [x.grad.bfloat16() if x.requires_grad else None for x in wide]
    return result.detach().bfloat16(), upstream, gradients, seconds


def gigabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e6


def judged(name, language):
    reference, make = PROBLEMS[name]
    inputs = make()
    result, upstream, gradients, _ = both_passes(reference, inputs, torch.float32)
    options = {"upstream": upstream, "gradients": gradients}
    if language == "catalogue":
        reference = name.replace("causal", "attention")
        options |= {"attributes": {"causal": True}} if name == "causal" else {}
    # This starts the peak afresh.
    Path("/proc/self/clear_refs").write_text("5")
    own, start = gigabytes("VmRSS"), time.process_time()
    opvet.assert_matches(reference, inputs, result, **options)
    figures = [time.process_time() - start, gigabytes("VmHWM") - own]
    (result if result.ndim else gradients[0])[..., 1984:2048, -64:] = 0
    start = time.process_time()
    try:
        opvet.assert_matches(reference, inputs, result, **options)
    except AssertionError as error:
        return [*figures, f"fails in {time.process_time() - start:.1f} s: {error}"]
    return [*figures, "PASSES"]


def in_a_process(name, job):
    command = [sys.executable, __file__, "--job", name, job]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def small_transposed_convolutions():
    """A small example whose made-up cases are large, as a long window unfolds into its square."""
    torch.set_num_threads(1)
    opvet.check(torch.tanh, torch.tanh, example=torch.randn(3), dtypes="float32")
    for rank in (1, 2, 3):

        def layer(x, weight, rank=rank):
            return getattr(functional, f"conv_transpose{rank}d")(x, weight, stride=2, padding=1)

        def kernel(*inputs, layer=layer):
            # With AVX-512, PyTorch's channels-last gradient in bfloat16 writes out of bounds.
            return layer(*(each.clone(memory_format=torch.contiguous_format) for each in inputs))

        example = torch.randn(2, 4, *[6] * rank), torch.randn(4, 6, *[3] * rank)
        for dtypes in ({"dtypes": "float32"}, {}):
            start = time.process_time()
            report = opvet.check(layer, kernel, example=example, **dtypes)
            seconds, verdict = time.process_time() - start, "passes" if report.ok else "FAILS"
            print(f"{rank}-d transposed, {len(report.results)} dtypes: {verdict}, {seconds:.1f} s")


def main(names):
    for name in names:
        plain = in_a_process(name, "plain")
        print(f"{name}: one float64 run {plain:.1f} s", flush=True)
        for language in ("PyTorch", "catalogue"):
            seconds, memory, lost = in_a_process(name, language)
            met = seconds <= TIMES * plain and memory <= GIGABYTES and lost != "PASSES"
            print(
                f"  {language}: {seconds:.1f} s, {seconds / plain:.2f}x (at most {TIMES}x),"
                f" {memory:.2f} GB more (at most {GIGABYTES}), {'met' if met else 'MISSED'}\n"
                f"    with a tile lost it {lost}",
                flush=True,
            )


if __name__ == "__main__":
    torch.manual_seed(0)
    match sys.argv[1:]:
        case ["--job", name, "plain"]:
            reference, make = PROBLEMS[name]
            print(both_passes(reference, make(), torch.float64)[-1])
        case ["--job", name, language]:
            print(json.dumps(judged(name, language)))
        case names:
            main(names or PROBLEMS)
            if not names:
                small_transposed_convolutions()
