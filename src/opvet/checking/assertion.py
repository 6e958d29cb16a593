"""One assertion to replace assert_close in an existing test."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from opvet import backends
from opvet.checking.cases.case import Case, NoCase, Problem, Role
from opvet.checking.compare.answer import Answer, answer_to, findings_of
from opvet.checking.compare.expected import ComparisonRules
from opvet.checking.compare.judge import Judge
from opvet.checking.compare.large.sliced import Sliced
from opvet.checking.declare.arguments import KeyOrders, main_dtype, owner_of, take_apart, tensors_in
from opvet.checking.declare.options import Options
from opvet.checking.declare.references import detect, numpy_reference
from opvet.checking.engine.large import note_failures
from opvet.checking.engine.likely_cause import Failures
from opvet.checking.engine.result import explained
from opvet.checking.execute.buffers import read
from opvet.checking.execute.outcome import WHOLE, HostTensor, KernelRun, Ran
from opvet.dtypes import Array
from opvet.errors import UsageError, require_known
from opvet.inputs.specs import CallSpec, TensorSpec
from opvet.ops import CATALOGUE
from opvet.oracle import PROPERTIES, as_outputs
from opvet.oracle.core.properties import FAST_EXP


def assert_matches(
    reference: str | Callable[..., Any],
    inputs: Any,
    result: Any,
    *,
    attributes: Mapping[str, Any] | None = None,
    upstream: Any = None,
    gradients: Any = None,
    arithmetic: Sequence[str] = (),
    strict: bool = False,
    judge_by: Callable[..., Any] | str | None = None,
) -> None:
    """Raise AssertionError unless `result` is what the reference gives for `inputs`.

    Given the `upstream` gradient too, judge `gradients`: one for each input tensor, or None.
    None for an input that requires a gradient counts as zeros. They may be nested as `inputs` is.
    """
    __tracebackhide__ = True
    if (upstream is None) != (gradients is None):
        raise UsageError("upstream= and gradients= go together")
    operator, judge_by = None, Options(judge_by=judge_by).judge_by
    if isinstance(reference, str):
        operator = CATALOGUE[require_known("operator", reference, CATALOGUE)]
        if operator.chance:
            raise UsageError(
                f"{reference} is random, so one result cannot be judged", "use opvet.check"
            )
    function: Any = operator.reference if operator else reference
    given = take_apart(inputs, "inputs", function)
    backend = backends.load(given.backend)
    entries = gradients if type(gradients) in (tuple, list) else [gradients]
    listed = given.arrangement.matching(entries)
    if gradients is not None and len(listed) != len(given.values):
        raise UsageError(
            f"gradients must hold {len(given.values)} entries, one for each input tensor"
        )
    # For an integer, JAX has a gradient whose elements take no bytes.
    got = {i: g for i, g in enumerate(listed) if g is not None and getattr(g, "itemsize", 1) != 0}
    if gradients is not None and not got:
        raise UsageError("every entry of gradients is None, so there is no gradient to judge")
    # Autograd leaves None for an input that the kernel's result does not depend on.
    got |= {i: None for i, tracked in enumerate(given.tracked) if got and tracked and i not in got}
    tensors = (
        TensorSpec(v.shape, (None,) * v.ndim, gradient=i in got, maskable=True)
        for i, v in enumerate(given.values)
    )
    spec = CallSpec(tuple(tensors), attributes or {})
    problem = Problem(spec, given.values, given.dtypes, "given" if got else None, 0, Role.GIVEN)

    call = function
    if "torch" in sys.modules:
        from opvet.checking.declare.torch_modules import without_side_effects

        call = without_side_effects(function)
    orders = KeyOrders()
    bound = orders.noting(given.arrangement.bound(call))
    declared = [arithmetic] if isinstance(arithmetic, str) else arithmetic
    properties = [FAST_EXP, *(require_known("arithmetic", name, PROPERTIES) for name in declared)]
    # Inputs may be NumPy's, so it is the results that show which platform computed them.
    for output in tensors_in(result):
        if owner := owner_of(output):
            properties = sorted({*properties, *owner.arithmetic(None, owner.device_of(output))})

    def seen(tensor: Any, left: bool) -> HostTensor:
        return read(owner_of(tensor) or backend, tensor, left)

    made = (
        []
        if operator
        else [t.dtype for t in (seen(o, True) for o in tensors_in(result)) if t.dtype]
    )
    # With only token ids as its inputs, a model computes in the type of its results.
    dtype = main_dtype([*given.dtypes, *made])
    try:
        if operator:
            rules = ComparisonRules(
                numpy_reference(bound),
                dtype,
                properties,
                True,
                operator.signed_zeros,
                strict,
                judge_by=judge_by,
            )
            for name in spec.attributes:
                require_known("attribute", name, operator.signature.parameters)
            # PyTorch's kernel takes the tensors alone.
            plain = not given.arrangement.numbers
            answer = answer_to(rules, problem, operator.name if plain else None)
        else:
            answer = detect(
                bound,
                problem,
                dtype,
                backend.name,
                given.device,
                properties=properties,
                strict=strict,
                judge_by=judge_by,
            )
        if got:
            answer.upstream = _matched(
                take_apart(orders.applied(upstream), "upstream").values, answer
            )
        left = isinstance(answer, Sliced)
        ordered = (seen(output, left) for output in as_outputs(orders.applied(result)))
        run = KernelRun(Ran(dict(enumerate(ordered))))
        if got:
            run.backward = Ran({i: g if g is None else seen(g, left) for i, g in got.items()})
        judge = Judge(given.names, device=None)
        with np.errstate(all="ignore"):
            findings = findings_of(judge, Case(problem), answer, run)
    except NoCase as reason:
        raise AssertionError(f"nothing was judged: {reason}") from None
    if findings:
        failures = Failures(answer.rules, judge)
        if isinstance(answer, Sliced):
            note_failures(failures, answer, given.device)
        else:
            failures.add(Case(problem), answer.results, {WHOLE: answer}, run, findings)
        lines = [f"{each.name}: {each.summary}" for each in findings]
        cause = failures.likely_cause(dict.fromkeys(each.name for each in findings))
        raise AssertionError("\n".join([*lines, cause.hint(declared)] if cause else lines))
    if blindness := judge.blindness():
        raise AssertionError(f"nothing was judged: {explained(blindness, dtype)}")
    for tally, what in ((judge.forward, "result"), (judge.backward, "gradients")):
        if tally.undecided and not tally.judged:
            raise AssertionError(
                f"nothing was judged: the reference decides no element of the {what}"
            )


def _matched(upstream: Sequence[Array], answer: Answer) -> list[Array | None]:
    """Pair upstream gradients with the outputs that can have one."""
    like = answer.like if isinstance(answer, Sliced) else answer
    real = [output.value.dtype.kind in "fc" for output in like.outputs]
    takers = real if sum(real) == len(upstream) else like.tight.differentiable
    every = answer.shapes if isinstance(answer, Sliced) else [o.value.shape for o in like.outputs]
    shapes = [shape for shape, takes in zip(every, takers, strict=True) if takes]
    if (given := [values.shape for values in upstream]) != shapes:
        raise UsageError(f"upstream has the shapes {given}, want {shapes}")
    pending = iter(upstream)
    return [next(pending) if takes else None for takes in takers]
