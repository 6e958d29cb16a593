"""The manual's Python runs as it is printed, given the names that it leaves to the reader."""

import re
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch

import opvet


def blocks(root, page, language="python"):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (root / f"docs/{page}.md").read_text())


@pytest.fixture
def run(monkeypatch, tmp_path):
    """Execute code, and demand a pass of each check that it makes or declares."""
    monkeypatch.chdir(tmp_path)
    check, reports = opvet.check, []

    def in_one_dtype(*arguments, **options):
        reports.append(check(*arguments, **{"dtypes": "float32", **options}))
        return reports[-1]

    monkeypatch.setattr(opvet, "check", in_one_dtype)
    monkeypatch.setattr(opvet, "Check", in_one_dtype)

    def execute(code, **names):
        reports.clear()
        exec(code, {"opvet": opvet, "np": np, **names})
        assert [result.message for report in reports for result in report.failures] == []
        assert all(reports)
        return len(reports)

    return execute


def test_kernels(root, run):
    first, rule, domain, matches = blocks(root, "kernels")
    x, weight = torch.randn(4, 6, requires_grad=True), torch.randn(6, requires_grad=True)
    names = {"x": x, "weight": weight, "my_reference": torch.mul, "my_kernel": torch.mul}
    assert run(first, my_softmax=lambda x, axis: x.softmax(axis), **names) == 3

    run(rule + domain)
    one, other = matches.split("\n", 1)
    run(one, reference=torch.mul, result=x * weight, **names)
    upstream, result = torch.randn(4, 6), x.softmax(0)
    result.backward(upstream)
    run(other, result=result, grad_result=upstream, **names)
    with pytest.raises(AssertionError):
        run(other, result=result, grad_result=-upstream, **names)


def test_inputs(root, run):
    def paged_attention(q, keys, values, table, lengths):
        def attend(query, pages, n):
            k, v = (cache[pages].flatten(0, 1)[:n].transpose(0, 1) for cache in (keys, values))
            return ((k @ query[..., None]).softmax(1) * v).sum(1)

        return torch.stack(list(map(attend, q, table, lengths.tolist())))

    first, inputs, made = blocks(root, "inputs")
    q, (keys, values) = torch.randn(3, 2, 8), torch.randn(2, 14, 6, 2, 8)
    example = q, keys, values, torch.randperm(14)[:12].view(3, 4), torch.tensor([5, 24, 17])
    small = "domain=opvet.Domain(max_size={'*': 8}, nonempty=True), gradients=False"
    names = dict(zip(("q", "keys", "values", "table", "lengths"), example, strict=True))
    corrected = inputs + first.replace("))", f"), inputs=inputs, {small})")
    assert run(corrected, paged_attention=paged_attention, kernel=paged_attention, **names) == 1
    made = made.replace("example=make", "example=make, domain=opvet.Domain(max_size={'*': 40})")
    assert run(made, torch=torch, my_solve=lambda a, b: a.inverse() @ b) == 1


def test_oracle(root, run):
    run(*blocks(root, "oracle"), torch=torch)


def test_backends(root, run):
    import onnx.parser
    import paddle

    in_paddle, in_onnx = blocks(root, "backends")
    gate, silu = (lambda x, y: x.tanh() * y), paddle.nn.functional.swish
    assert run(in_paddle, paddle=paddle, my_silu=silu, my_gate=gate) == 2

    head = '<ir_version: 10, opset_import: ["" : 21]> model '
    for name, graph in {
        "gelu": "(float[n] x) => (float[n] y) { y = Gelu(x) }",
        "layer": "(float[n, 64] x, float[64, 8] w) => (float[n, 8] y) { y = MatMul(x, w) }",
    }.items():
        onnx.save(onnx.parser.parse_model(head + graph), f"{name}.onnx")
    assert run(in_onnx) == 3


def test_support(root, run):
    Path("claims.toml").write_text('[ops]\nsoftmax = ["float32"]')
    softmax = opvet.backends.load("numpy").table["softmax"]
    assert run(*blocks(root, "support"), my_softmax=softmax) == 1


def test_optest(root, cli, tmp_path):
    (tmp_path / "test_softmax.py").write_text(*blocks(root, "optest"))
    outcome = cli(shell="pytest test_softmax.py")
    assert outcome.code == 0
    printed = blocks(root, "optest", "text")[0].splitlines()[1:]
    assert [line for line in printed if line not in outcome.stdout] == []


def test_extending(root, cli, tmp_path):
    parts = re.split(r"(?m)^# (\w+\.py).*\n", blocks(root, "extending")[0])
    for name, code in zip(parts[1::2], parts[2::2], strict=True):
        (tmp_path / name).write_text(code)
    groups = tomllib.loads(*blocks(root, "extending", "toml"))["project"]["entry-points"]
    (info := tmp_path / "toy-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: toy\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "".join(f"[{group}]\ntoy = {entries['toy']}\n" for group, entries in groups.items())
    )
    outcome = cli("check", "halve", "--backend", "toy", report=True)
    assert set(outcome.statuses.values()) == {"pass"}
