import json
import os
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
from click.testing import CliRunner

from opvet.cli import main


@pytest.fixture
def here(tmp_path, monkeypatch):
    """Work in an empty folder, and write files into it."""
    monkeypatch.chdir(tmp_path)

    def write(name, text):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, encoding="utf-8")
        return name

    return write


@pytest.fixture
def opvet_here(here):
    """Run a command line in this process, which is far cheaper than starting one."""

    def run(line):
        with mock.patch.dict(os.environ, OPVET_GITHUB="0"):
            done = CliRunner().invoke(
                main, [*line.split(), "--json", "out.json"], catch_exceptions=False
            )
        report = json.loads(Path("out.json").read_text()) if done.exit_code != 2 else {}
        results = {result["id"]: result for result in report.get("results", ())}
        return SimpleNamespace(
            code=done.exit_code,
            text=done.output,
            report=report,
            results=results,
            statuses={name: result["status"] for name, result in results.items()},
            kinds={name: result["details"].get("kinds") for name, result in results.items()},
        )

    return run


@pytest.fixture
def op_list(here):
    def write(name="xpu2_op_list.cc", **ops):
        sets = {
            op: ", ".join(f"phi::DataType::{each.upper()}" for each in dtypes.split())
            for op, dtypes in ops.items()
        }
        entries = "".join(f'  {{"{op}", XPUKernelSet({{{text}}})}},\n' for op, text in sets.items())
        return here(name, f"static XPUOpMap s_kernels{{\n{entries}}};\n")

    return write


@pytest.fixture
def kernels(here):
    def write(name, device, **ops):
        lines = [
            f"PD_REGISTER_KERNEL({op}, {device}, ALL_LAYOUT, F, {', '.join(types.split())}) {{}}"
            for op, types in ops.items()
        ]
        return here(name, "\n".join(lines) + "\n")

    return write


@pytest.fixture
def library(here):
    """Write a PyTorch back end's registrations, one on each line from the second."""

    def write(*kernels, key="PrivateUse1", fallback=False, name="ops.cpp"):
        text = "".join(f'  m.impl("{kernel}", TORCH_FN(f));\n' for kernel in kernels)
        text = f"TORCH_LIBRARY_IMPL(aten, {key}, m) {{\n{text}}}\n"
        return here(name, text + f"TORCH_LIBRARY_IMPL(_, {key}, m) {{ m.fallback(f); }}" * fallback)

    return write
