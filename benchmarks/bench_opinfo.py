"""How much of PyTorch can serve as a reference: each OpInfo entry as reference and kernel.

usage: bench_opinfo.py [--gradients] [NAME ...]
"""

import sys
import time
import warnings
from collections import defaultdict

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_unflatten

import opvet
from opvet.oracle import CannotFollow, as_outputs

TARGET = 600


class Mismatch(Exception):
    pass


def judge(entry, sample, gradients):
    leaves, structure = tree_flatten((sample.input, sample.args, sample.kwargs))
    if not any(isinstance(leaf, torch.Tensor) for leaf in leaves):
        raise opvet.UsageError("it takes no tensor")

    def call(*given):
        first, arguments, options = tree_unflatten(given, structure)
        return entry.op(first, *arguments, **options)

    # The checker passes dense inputs, and a few operators read the storage around a view.
    leaves = [
        x.detach().clone(memory_format=torch.contiguous_format).requires_grad_(x.requires_grad)
        if isinstance(x, torch.Tensor)
        else x
        for x in leaves
    ]
    results = as_outputs(call(*(x.clone() if isinstance(x, torch.Tensor) else x for x in leaves)))
    if not any(result.numel() for result in results if isinstance(result, torch.Tensor)):
        return False
    options = {}
    if roots := [result for result in results if gradients and result.requires_grad]:
        tensors = [x for x in leaves if isinstance(x, torch.Tensor)]
        tracked = [x for x in tensors if x.requires_grad]
        upstream = [torch.randn_like(root) for root in roots]
        found = iter(torch.autograd.grad(roots, tracked, upstream, materialize_grads=True))
        options = {
            "upstream": upstream,
            "gradients": [next(found) if x.requires_grad else None for x in tensors],
        }
    try:
        opvet.assert_matches(call, leaves, results, **options)
    except AssertionError as error:
        if str(error).startswith("nothing was judged"):
            return False
        raise Mismatch(error) from error
    return True


def verdict(entry, gradients):
    """An entry has a verdict if the oracle follows all of its samples and judges some."""
    judged, failure = 0, None
    torch.manual_seed(0)
    tracked = gradients and entry.supports_autograd
    for sample in entry.sample_inputs("cpu", torch.float32, requires_grad=tracked):
        try:
            judged += judge(entry, sample, tracked)
        except Mismatch as error:
            failure = failure or f"{error} on {sample.summary()}"
        except CannotFollow as error:
            return "no rule", error.message
        except Exception as error:
            return "not run", f"{type(error).__name__}: {' '.join(str(error).split())}"
    if failure:
        return "fail", failure
    return ("pass", "") if judged else ("not run", "no sample has an element to judge")


def main(arguments):
    warnings.simplefilter("ignore")
    names = [word for word in arguments if word != "--gradients"]
    start, outcomes = time.process_time(), defaultdict(dict)
    for entry in op_db:
        if torch.float32 in entry.supported_dtypes("cpu") and entry.name in (names or [entry.name]):
            outcome, reason = verdict(entry, "--gradients" in arguments)
            outcomes[outcome][entry.full_name] = reason
    for outcome in ("not run", "no rule", "fail") if names else ["fail"]:
        for name, reason in outcomes[outcome].items():
            print(f"{outcome}: {name}: {reason[:400]}")
    print(", ".join(f"{len(entries)} {outcome}" for outcome, entries in outcomes.items()))
    judged = len(outcomes["pass"]) + len(outcomes["fail"])
    print(
        f"OpInfo entries with a float32 verdict: {judged} of {sum(map(len, outcomes.values()))}"
        f" (target {TARGET}, {'met' if judged >= TARGET else 'MISSED'}),"
        f" {len(outcomes['fail'])} failing, {time.process_time() - start:.0f} s"
    )


if __name__ == "__main__":
    main(sys.argv[1:])
