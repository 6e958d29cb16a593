"""A finding as a script that needs no opvet, to paste into an upstream issue."""

import ast
import base64
import re
import textwrap
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from opvet import files
from opvet.checking.cases.case import Case, Scenario
from opvet.checking.cases.layouts import PLAIN, place
from opvet.checking.compare.findings import Finding, Kind
from opvet.checking.context import CellContext
from opvet.checking.engine.runner import CaseRunner
from opvet.checking.execute.buffers import Operand, ResultSpec, input_operands, upstream_operands
from opvet.checking.reproduce.quoting import kernel_source
from opvet.dtypes import Array, DType
from opvet.redaction import Secrets
from opvet.report.text import printable

_MOST_LISTED = 400

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("opvet.checking.reproduce"),
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters["repr"] = repr


class _Source(str):
    """Code that stands in a list as it is."""

    __repr__ = str.__str__


def write(folder: Path, runner: CaseRunner, case: Case, finding: Finding) -> Path | str:
    """Give the script's path, or the reason why this finding cannot have one."""
    context, target = runner.context, runner.context.target
    if case.abridged or runner.is_large(case):
        return "the case is too large"
    if not finding.test or finding.order == 2:
        return "it takes more than one comparison of one call to show"
    if (name := f"{target.backend.name}.py.jinja") not in _TEMPLATES.list_templates():
        return f"there is no template for the {target.backend.name} backend"
    results = runner.expect(case)[0]
    model = runner.executor.model(case, results)
    call = _call(context, case, results, finding)
    try:
        ast.parse(f"kernel({call['call']})")
    except SyntaxError:
        return "one of its arguments cannot be written as code"
    text = _TEMPLATES.get_template(name).render(
        call,
        heading=textwrap.wrap(printable(f"{context.id}: {finding.name}: {finding.summary}"), 96),
        backend=target.backend,
        device=context.device,
        mode=context.id.mode,
        variant=case.variant,
        kernel=_packed(model) if model else kernel_source(target),
        written=case.problem.written,
        key_orders=target.key_orders,
        changing=[i for i, tensor in enumerate(case.problem.spec.tensors) if tensor.may_change],
        scenario=case.scenario not in (None, Scenario.POISONED)
        and case.scenario
        and case.scenario.name,
        finding=finding,
    )
    hide = Secrets().hide
    path = folder / (re.sub(r"\W+", "_", hide(f"{context.id}_{finding.name}")) + ".py")
    files.write(path, hide(text))
    return path


def _call(
    context: CellContext, case: Case, results: Sequence[ResultSpec], finding: Finding
) -> dict[str, Any]:
    """The code of the call and of its tensors, and what that code needs."""
    target, problem = context.target, case.problem
    guarded = finding.kind in (Kind.MUTATION, Kind.STRAY_WRITE) or bool(
        case.layouts or case.scenario
    )

    def tensor(operand: Operand) -> str:
        values, dtype, layout, junk, _, alignment = operand
        arguments = f"{_listed(values)}, {_dtype(dtype, context)}"
        if not guarded and layout == PLAIN:
            return f"make({arguments})"
        at = place(values, layout, alignment)
        return f"placed({arguments}, {at.strides}, {at.offset}, {at.size}, {junk!r})"

    gradients = upstream_operands(case, results) if finding.backward else {}
    upstream = {position: tensor(operand) for position, operand in gradients.items()}
    inputs = list(map(tensor, input_operands(case, problem)))
    others = list(map(tensor, input_operands(case, case.other))) if case.other else []
    attributes = {
        name: _Source(_dtype(value, context)) if isinstance(value, DType) else value
        for name, value in {**problem.spec.attributes, **case.config}.items()
    }
    tensors = [_Source(f"inputs[{i}]") for i in range(len(inputs))]
    positional, keywords = target.arguments(tensors, attributes)
    arguments = [*map(repr, positional), *(f"{name}={value!r}" for name, value in keywords.items())]
    want = "" if finding.want is None else f"np.array({_listed(finding.want)})"
    code = " ".join([want, *inputs, *upstream.values(), *others, *arguments, finding.test])
    dtypes = [*problem.dtypes, *(result.dtypes[0] for result in results)]
    return {
        "call": ", ".join(arguments),
        "inputs": inputs,
        "others": others,
        "want": want,
        "upstream": upstream,
        "wanted": list(case.wanted) if upstream else [],
        "guarded": guarded,
        "constants": sorted(set(re.findall(r"\b(?:inf|nan)j?\b", code))),
        "packed": "unpack(" in code,
        "ml_dtypes": "ml_dtypes." in code,
        "wide": any(dtype.real.itemsize == 8 for dtype in dtypes),
    }


def _dtype(dtype: DType, context: CellContext) -> str:
    if (name := context.target.backend.name) in ("torch", "paddle"):
        return f"{name}.{dtype.name}"
    return f"{'ml_dtypes' if dtype.packed else 'np'}.{dtype.name}"


def _listed(values: Array) -> str:
    if values.size == 0:
        return f"np.zeros({values.shape})"
    if values.size > 2 and values.tobytes() == values.flat[0].tobytes() * values.size:
        return f"np.full({values.shape}, {values.flat[0].item()!r})"
    if values.size <= _MOST_LISTED:
        return repr(values.tolist())
    packed = _packed(np.ascontiguousarray(values).tobytes())
    return f"unpack({values.shape}, {values.dtype.name!r}, {packed!r})"


def _packed(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data)).decode()
