"""A finding as a script that needs no opvet, to paste into an upstream issue."""

import base64
import inspect
import re
import textwrap
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from opvet import files
from opvet.checking.cases import UPSTREAM, Case, Problem
from opvet.checking.expectation import Expectation
from opvet.checking.findings import Finding
from opvet.checking.layouts import PLAIN, place
from opvet.checking.observation import junk_for
from opvet.checking.target import Target
from opvet.checking.verdict import Record
from opvet.dtypes import Array, DType
from opvet.report.text import printable

_MOST_LISTED = 400


class _Source(str):
    """Code that stands in a list as it is."""

    __repr__ = str.__str__


def write(folder: Path, record: Record, case: Case, finding: Finding) -> Path:
    target = record.target
    mask = {"keep": np.True_} if target.operator.chance else {}
    expectation = Expectation(record.standard, case.problem, **mask)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("opvet.checking"),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["repr"] = repr
    guarded = finding.test == "untouched()" or bool(case.layouts or case.scenario)

    def tensor(values: Array, dtype: DType, layout: str, junk: float) -> str:
        arguments = [_listed(values), _dtype(dtype, target)]
        if guarded or layout != PLAIN:
            at = place(values, layout)
            arguments.append(f"{at.strides}, {at.offset}, {at.size}, {junk!r}")
        return f"{'placed' if len(arguments) > 2 else 'make'}({', '.join(arguments)})"

    def inputs(problem: Problem) -> list[str]:
        parts = enumerate(zip(problem.inputs, problem.dtypes, problem.form.slots, strict=True))
        return [
            tensor(values, dtype, case.layout(i), junk_for(problem, dtype, bool(slot.dtype)))
            for i, (values, dtype, slot) in parts
        ]

    problem = case.problem
    backward = finding.backward and expectation.differentiable
    upstream = {
        i: tensor(values, dtypes[0], case.layout(UPSTREAM), junk_for(problem, dtypes[0], False))
        for i, (values, dtypes) in enumerate(
            zip(expectation.upstream, expectation.dtypes, strict=True)
        )
        if backward and values is not None
    }
    positional = [_Source(f"inputs[{i}]") for i in range(len(problem.inputs))]
    attributes = {
        name: _Source(_dtype(value, target)) if isinstance(value, DType) else value
        for name, value in {**problem.form.attributes, **case.config}.items()
    }
    positional, keywords = target.arguments(positional, attributes)
    arguments = [*map(repr, positional), *(f"{name}={value!r}" for name, value in keywords.items())]
    listed = [*inputs(problem), *upstream.values(), *(inputs(case.other) if case.other else ())]
    text = environment.get_template("script.py.jinja").render(
        heading=textwrap.wrap(printable(f"{record.cell}: {finding.name}: {finding.summary}"), 96),
        backend=target.backend,
        device=record.device,
        mode=record.mode,
        kernel=_kernel(target),
        call=", ".join(arguments),
        inputs=inputs(problem),
        others=inputs(case.other) if case.other else [],
        written=[i for i, slot in enumerate(problem.form.slots) if slot.written],
        upstream=upstream,
        wanted=list(case.wanted) if backward else [],
        scenario=case.scenario and case.scenario.name,
        finding=finding,
        guarded=guarded,
        constants=sorted(
            set(re.findall(r"\b(?:inf|nan)j?\b", " ".join([*listed, *arguments, finding.test])))
        ),
        packed=any("unpack(" in each for each in listed),
        bfloat16=any("ml_dtypes." in each for each in [*listed, *arguments]),
    )
    path = folder / (re.sub(r"\W+", "_", f"{record.cell}_{finding.name}") + ".py")
    files.write(path, text)
    return path


def _dtype(dtype: DType, target: Target) -> str:
    if target.backend.name == "numpy":
        return f"{'ml_dtypes' if dtype.packed else 'np'}.{dtype.name}"
    return f"{target.backend.name}.{dtype.name}"


def _listed(values: Array) -> str:
    if values.size == 0:
        return f"np.zeros({values.shape})"
    if values.size > 2 and values.tobytes() == values.flat[0].tobytes() * values.size:
        return f"np.full({values.shape}, {values.flat[0].item()!r})"
    if values.size <= _MOST_LISTED:
        return repr(values.tolist())
    packed = base64.b64encode(zlib.compress(np.ascontiguousarray(values).tobytes())).decode()
    return f"unpack({values.shape}, {values.dtype.name!r}, {packed!r})"


def _kernel(target: Target) -> str:
    """Give the code that defines `kernel`."""
    kernel: Any = target.kernel
    if not target.label:
        if inspect.isfunction(kernel):
            return f"{_with_helpers(kernel)}\n\n\nkernel = {kernel.__name__}"
        return f"kernel = {target.backend.name.replace('numpy', 'np')}.{kernel.__name__}"
    owner = getattr(kernel, "__self__", None)
    holder = owner if isinstance(owner, type) else kernel
    module, name = inspect.getmodule(holder), getattr(holder, "__name__", "")
    if module and getattr(module, name, None) is holder and getattr(module, "__file__", None):
        file = Path(module.__file__ or "")
        dotted = (
            file.stem
            if module.__name__ == "__main__" or not module.__package__
            else module.__name__
        )
        folder = str(file.parents[dotted.count(".") + (file.stem == "__init__")])
        attribute = "" if holder is kernel else f".{kernel.__name__}"
        return (
            f"import importlib\nimport sys\n\nsys.path.insert(0, {folder!r})\n"
            f"kernel = importlib.import_module({dotted!r}).{name}{attribute}"
        )
    message = f"define kernel here: {target.label} cannot be imported by name"
    return f"def kernel(*tensors, **attributes):\n    raise NotImplementedError({message!r})"


def _with_helpers(function: Callable[..., Any]) -> str:
    """Quote a function after the imports and the functions of its module that it uses."""
    imports: set[str] = set()
    sources: dict[Any, str] = {}

    def quote(used: Any) -> None:
        sources[used] = source = inspect.getsource(used).rstrip()
        for name in set(re.findall(r"(?<![.\w])\w+", source)):
            value = used.__globals__.get(name)
            if inspect.ismodule(value):
                package, _, leaf = value.__name__.rpartition(".")
                if leaf == name != "torch":
                    imports.add(f"from {package} import {leaf}" if package else f"import {leaf}")
            elif inspect.isfunction(value) and value not in sources:
                quote(value)

    quote(function)
    return "\n\n\n".join(filter(None, ["\n".join(sorted(imports)), *sources.values()]))
