"""What is kept between runs saves work, and never changes a verdict."""

import os
import sqlite3
from contextlib import closing

import pytest
import torch

import opvet
from opvet.backends import cache
from opvet.backends.modes import Job
from opvet.backends.torch import compiled, records, traced


def forget():
    """As a new process would."""
    for function in (cache.folder, cache._package, records._store):
        function.cache_clear()


@pytest.fixture
def kept(tmp_path, monkeypatch):
    monkeypatch.setenv("OPVET_CACHE", str(folder := tmp_path / "kept"))
    monkeypatch.setattr(cache, "_root", None)
    forget()
    yield folder
    forget()


def check(operator, kernel=None, mode="decomposed"):
    (result,) = opvet.check(operator, kernel, backend="torch", dtypes="float32", modes=mode).results
    return result


@pytest.mark.parametrize("operator", ["silu", "conv1d"])
def test_second_run_traces_nothing_and_says_the_same(kept, monkeypatch, operator):
    cache.turn_on()
    first = check(operator)
    monkeypatch.setattr(traced, "make_fx", None)
    second = check(operator)
    assert (second.status, second.message) == (first.status, first.message)
    assert second.details == first.details


@pytest.mark.filterwarnings("ignore:Warning only once")
def test_kept_graph_still_calls_its_kernels(kept):
    cache.turn_on()
    assert check("sin", mode="graph").status == "pass"
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("cos", torch.sin, "CPU")
        assert check("sin", mode="graph").status == "fail"


def test_users_kernel_is_never_kept(kept):
    cache.turn_on()
    assert check("sin", mode="graph").status == "pass"
    assert check("sin", lambda x: x.sin() * 1.01, "graph").status == "fail"


def test_folder_follows_files_and_settings(kept, tmp_path, monkeypatch):
    (source := tmp_path / "framework" / "rules.py").parent.mkdir()
    source.write_text("a = 1")
    monkeypatch.syspath_prepend(tmp_path)

    def folder():
        forget()
        cache.turn_on()
        return cache.folder("graphs", ("framework",))

    first = folder()
    assert folder() == first
    source.write_text("a = 20")
    second = folder()
    monkeypatch.setenv("ATEN_CPU_CAPABILITY", "sse2")
    assert len({first, second, folder()}) == 3


def test_damaged_entries_are_missing_ones(tmp_path):
    cache.Store(tmp_path).put(b"key", b"value")
    assert cache.Store(tmp_path).get(b"key") == b"value"
    with closing(sqlite3.connect(path := tmp_path / "store.sqlite")) as database, database:
        database.execute("UPDATE kept SET value = ?", [b"other"])
    assert cache.Store(tmp_path).get(b"key") is None

    for each in tmp_path.iterdir():
        each.unlink()
    path.write_bytes(b"junk" * 2000)
    store = cache.Store(tmp_path)
    assert store.get(b"key") is None
    store.put(b"key", b"again")
    assert store.get(b"key") == b"again"


def test_nothing_is_kept_where_others_can_write(kept):
    kept.mkdir()
    kept.chmod(0o777)
    assert "other users can write" in cache.turn_on()
    assert cache.folder("graphs", ()) is None

    kept.chmod(0o755)
    assert cache.turn_on() is None
    forget()
    cache.folder("graphs", ()).chmod(0o777)
    forget()
    assert cache.folder("graphs", ()) is None


def test_pruning_spares_what_is_recent_in_use_or_not_ours(kept, monkeypatch):
    cache.turn_on()
    in_use = cache.folder("graphs", ())
    folders = [in_use, kept / "notes", kept / f"xla-{'0' * 32}", kept / f"xla-{'1' * 32}"]
    for age, folder in enumerate(folders):
        folder.mkdir(exist_ok=True)
        (folder / "entry").write_bytes(os.urandom(100_000))
        os.utime(folder, (age, age))
    monkeypatch.setattr(cache, "LIMIT", 150_000)
    monkeypatch.setattr(cache, "_MEASURED_EVERY", 0)
    cache.turn_on()
    assert [folder.exists() for folder in folders] == [True, True, False, True]


def test_command_keeps_compilations_unless_it_loads_a_users_file(cli, kept, tmp_path):
    arguments = "check", "sin/jax/cpu/float16/compiled"
    (tmp_path / "mine.py").write_text(
        "import numpy, opvet\nopvet.Check('sin', numpy.sin, backend='numpy', dtypes='float32')"
    )
    assert cli(*arguments, "mine.py").code == 0
    assert not kept.exists()
    assert cli(*arguments).code == 0
    assert list(kept.glob("xla-*/jit_program*"))


def test_error_in_a_shared_library_is_raised():
    def job(size, index):
        inputs = [torch.arange(float(size)), torch.tensor([index])]
        return Job(lambda x, i: [x[i] + 1], inputs, (), {}, "", size, True)

    mode = compiled.Compiled("cpu")
    mode.prepare(lambda: [job(3, 0), job(4, 0)])
    assert mode.run(job(4, 2)).outputs[0] == 3
    with pytest.raises(RuntimeError, match="out of bounds"):
        mode.run(job(4, 9))
    assert mode.isolate(job(4, 0))
