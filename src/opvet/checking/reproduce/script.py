"""A finding as a script that needs no opvet, to paste into an upstream issue."""

import base64
import re
import textwrap
import zlib
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from opvet import files
from opvet.checking.cases.layouts import PLAIN, place
from opvet.checking.cases.planner import Case
from opvet.checking.compare.expected import Expected, before_the_mask
from opvet.checking.compare.findings import Finding
from opvet.checking.engine.result import Record
from opvet.checking.execute.modes import ModeExecutor
from opvet.checking.execute.observation import Operand, input_operands, upstream_operands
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


def obstacle(record: Record, finding: Finding) -> str | None:
    """Why this finding cannot have a script, if it cannot."""
    if finding.sampled:
        return "the case is too large"
    name = record.target.backend.name
    known = f"{name}.py.jinja" in _TEMPLATES.list_templates()
    return None if known else f"there is no template for the {name} backend"


def write(folder: Path, record: Record, case: Case, finding: Finding) -> Path:
    target = record.target
    expect = before_the_mask if target.operator.chance else Expected
    expected = expect(record.rules, case.problem)
    template = _TEMPLATES.get_template(f"{target.backend.name}.py.jinja")
    runner = record.runner
    model = runner.model(case, expected) if isinstance(runner, ModeExecutor) else None
    text = template.render(
        _call(record, case, expected, finding),
        heading=textwrap.wrap(printable(f"{record.cell}: {finding.name}: {finding.summary}"), 96),
        backend=target.backend,
        device=record.device,
        mode=record.mode,
        variant=case.variant,
        kernel=_packed(model) if model else kernel_source(target),
        written=[i for i, slot in enumerate(case.problem.form.slots) if slot.written],
        scenario=case.scenario and case.scenario.name,
        finding=finding,
    )
    hide = Secrets().hide
    path = folder / (re.sub(r"\W+", "_", hide(f"{record.cell}_{finding.name}")) + ".py")
    files.write(path, hide(text))
    return path


def _call(record: Record, case: Case, expected: Expected, finding: Finding) -> dict[str, Any]:
    """The code of the call and of its tensors, and what that code needs."""
    target, problem = record.target, case.problem
    guarded = finding.test == "untouched()" or bool(case.layouts or case.scenario)

    def tensor(operand: Operand) -> str:
        values, dtype, layout, junk = operand
        arguments = f"{_listed(values)}, {_dtype(dtype, record)}"
        if not guarded and layout == PLAIN:
            return f"make({arguments})"
        at = place(values, layout)
        return f"placed({arguments}, {at.strides}, {at.offset}, {at.size}, {junk!r})"

    backward = finding.backward and expected.differentiable
    gradients = upstream_operands(case, expected) if backward else {}
    upstream = {position: tensor(operand) for position, operand in gradients.items()}
    inputs = list(map(tensor, input_operands(case, problem)))
    others = list(map(tensor, input_operands(case, case.other))) if case.other else []
    attributes = {
        name: _Source(_dtype(value, record)) if isinstance(value, DType) else value
        for name, value in {**problem.form.attributes, **case.config}.items()
    }
    tensors = [_Source(f"inputs[{i}]") for i in range(len(inputs))]
    positional, keywords = target.arguments(tensors, attributes)
    arguments = [*map(repr, positional), *(f"{name}={value!r}" for name, value in keywords.items())]
    want = "" if finding.want is None else f"np.array({_listed(finding.want)})"
    code = " ".join([want, *inputs, *upstream.values(), *others, *arguments, finding.test])
    dtypes = [*problem.dtypes, *(allowed[0] for allowed in expected.dtypes)]
    return {
        "call": ", ".join(arguments),
        "inputs": inputs,
        "others": others,
        "want": want,
        "upstream": upstream,
        "wanted": list(case.wanted) if backward else [],
        "guarded": guarded,
        "constants": sorted(set(re.findall(r"\b(?:inf|nan)j?\b", code))),
        "packed": "unpack(" in code,
        "ml_dtypes": "ml_dtypes." in code,
        "wide": any(dtype.real.itemsize == 8 for dtype in dtypes),
    }


def _dtype(dtype: DType, record: Record) -> str:
    if (name := record.target.backend.name) in ("torch", "paddle"):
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
