"""Score a judge on deep references, on their examples, in float32 and bfloat16.

usage: deep_score.py MODULE JUDGE [SEED] [DEVICE]    e.g. deep_score.py deep_open opvet

JUDGE is opvet, or twice: FlashAttention's rule, that the largest error may be twice that of the
reference in the kernel's own type. Beside each entry's own faults, a sound kernel's result is
scaled, its gradients are scaled, and a sixteenth of its result is lost. A fault counts as caught
only if the judge passes one of the entry's sound kernels. A miss or a false alarm gives exit 1.
"""

import importlib
import sys
import time

import torch

import opvet

SCALINGS = {torch.float32: (1e-4, 1e-3), torch.bfloat16: (0.02, 0.05)}


def answer(function, inputs, upstream):
    leaves = [x.detach().requires_grad_() for x in inputs]
    with upstream.device:
        result = function(*leaves)
        return [result.detach(), *torch.autograd.grad(result, leaves, upstream.to(result.dtype))]


def by_opvet(reference, inputs, upstream):
    def passes(got):
        try:
            opvet.assert_matches(reference, inputs, got[0], upstream=upstream, gradients=got[1:])
        except AssertionError:
            return False
        return True

    return passes


def by_twice(reference, inputs, upstream):
    truth = answer(reference, [x.double() for x in inputs], upstream)

    def errors(got):
        return torch.stack([(a - b).abs().max() for a, b in zip(got, truth, strict=True)])

    allowed = 2 * errors(answer(reference, inputs, upstream))
    return lambda got: bool((errors(got) <= allowed).all())


def spoiled(got, dtype):
    result, *gradients = got
    forward, backward = SCALINGS[dtype]
    shortened = result.flatten().clone()
    shortened[-len(shortened) // 16 :] = 0
    yield [(result.double() * (1 + forward)).to(dtype), *gradients]
    yield [result, *((each.double() * (1 + backward)).to(dtype) for each in gradients)]
    yield [shortened.view(result.shape), *gradients]


def main(module, judge, seed="0", device="cpu"):
    torch.set_num_threads(1)
    # The corpus's convolutions are meant in float32.
    torch.backends.cudnn.conv.fp32_precision = "ieee"
    caught, passed, start = [], [], time.process_time()
    for name, (reference, example, sound, faulty) in importlib.import_module(module).SET.items():
        for dtype in SCALINGS:
            torch.manual_seed(int(seed))
            inputs = [x.to(dtype) for x in example()]
            upstream = torch.randn(reference(*(x.double() for x in inputs)).shape).to(dtype)
            inputs, upstream = [x.to(device) for x in inputs], upstream.to(device)
            passes = {"opvet": by_opvet, "twice": by_twice}[judge](reference, inputs, upstream)
            right = [answer(kernel, inputs, upstream) for kernel in sound]
            wrong = [answer(kernel, inputs, upstream) for kernel in faulty]
            verdicts = list(map(passes, right))
            passed += verdicts
            seen = [any(verdicts) and not passes(g) for g in (*wrong, *spoiled(right[0], dtype))]
            caught += seen
            if not all(verdicts + seen):
                print(f"{name} in {dtype}: passed {verdicts}, caught {seen}")
    print(
        f"caught {sum(caught)}/{len(caught)}, false alarms {passed.count(False)}/{len(passed)},"
        f" {time.process_time() - start:.1f} s"
    )
    return int(not all(caught + passed))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
