"""Every faulty kernel of the model-written corpus fails, and every sound one passes."""

import importlib

import pytest

import opvet

MODULES = ["kernels_open", "kernels_forward", "kernels_backward", "kernels_sound"]


def entries(table):
    corpora = [importlib.import_module(name) for name in MODULES]
    return [
        pytest.param(corpus, name, id=name)
        for corpus in corpora
        for name in getattr(corpus, table)
        if corpus.KIND.get(name) != "compile-only"
    ]


@pytest.mark.parametrize(("corpus", "name"), entries("FAULTY"))
def test_faulty_kernel_fails(corpus, name):
    report = opvet.check(*corpus.FAULTY[name], backend="torch")
    assert any(result.status == "fail" for result in report.results)
    assert corpus.WITNESS[name]()


@pytest.mark.parametrize(("corpus", "name"), entries("SOUND"))
def test_sound_kernel_passes(corpus, name):
    report = opvet.check(*corpus.SOUND[name], backend="torch")
    assert [result.message for result in report.results if result.status != "pass"] == []
    assert not any(result.details["evidence"]["left_out"] for result in report.results)
