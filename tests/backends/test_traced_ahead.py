"""An operator's dtypes share one run of the C++ compiler, and each still gets its own verdict."""

import pytest
import torch
from torch._inductor.exc import CppCompileError

import opvet
from opvet.backends.torch import compiled, cpp

DTYPES = ["float32", "int16", "int64"]


@pytest.fixture
def sources(monkeypatch):
    """What the compiler is given. Modules that Inductor has loaded would hide some of it."""
    torch.set_num_threads(1)
    torch._inductor.codecache.PyCodeCache.cache_clear()
    monkeypatch.setattr(compiled.Compiled, "edges", 0)
    seen, load = [], cpp._PlainLibrary.load
    monkeypatch.setattr(
        cpp._PlainLibrary, "load", lambda code, **flags: seen.append(code) or load(code, **flags)
    )
    return seen


def check(dtypes):
    return opvet.check("square", backend="torch", dtypes=dtypes, modes="compiled").results


def test_dtypes_share_a_compilation_and_say_what_they_say_alone(sources):
    together = check(DTYPES)
    assert [result.status for result in together] == ["pass"] * 3
    (source,) = sources
    assert all(f"const {name}* in_ptr0" in source for name in ("float", "int16_t", "int64_t"))
    (alone,) = check("float32")
    assert (alone.message, alone.details) == (together[0].message, together[0].details)


def test_a_kernel_that_does_not_compile_leaves_the_other_dtypes_their_graphs(sources, monkeypatch):
    load, alone = cpp._PlainLibrary.load, []

    def picky(code, **flags):
        if "int16_t*" in code:
            raise CppCompileError(["g++"], "no such instruction")
        return load(code, **flags)

    monkeypatch.setattr(cpp._PlainLibrary, "load", picky)
    monkeypatch.setattr(
        compiled.Compiled, "build", lambda _, job: alone.append(job) or compiled.eagerly
    )
    assert [result.status for result in check(DTYPES)] == ["pass"] * 3
    assert {job.inputs[0].dtype for job in alone} == {torch.int16}


def test_a_crash_while_tracing_ahead_is_its_own_cells(cli, tmp_path):
    (tmp_path / "crashing.py").write_text(
        "import os, opvet\n"
        "from opvet.backends.torch import compiled\n"
        "def eagerly(job, run=compiled.eagerly):\n"
        "    return os.abort() if 'int16' in str(job.inputs[0].dtype) else run(job)\n"
        "compiled.eagerly = eagerly\n"
        "compiled.Compiled.build_together = lambda *_: {}\n"
        "compiled.Compiled.build = lambda *_: eagerly\n"
        "compiled._Batch.compile = lambda _: None\n"
        "opvet.Check('sin', backend='numpy', dtypes='float32', modes='eager')\n"
    )
    cells = [f"square/torch/cpu/{dtype}/compiled" for dtype in DTYPES]
    done = cli("check", "crashing.py", *cells, "-j", "1", report=True)
    assert [done.statuses[cell] for cell in cells] == ["pass", "crash", "pass"]
    assert cells[1] in done.results[cells[1]]["message"]
    assert not done.report.get("notes")
