"""Whatever a kernel does, nothing that was found is lost, and nothing unjudged passes."""

import re

import numpy as np
import pytest
import torch

import opvet

HEAD = "import ctypes, itertools, os, sys, numpy as np, opvet\ncalls = itertools.count(1)\n"
DECLARE = 'opvet.Check("exp", kernel, backend="numpy", dtypes=["float32"])\n'


def only(outcome):
    (result,) = outcome.results.values()
    return result


def in_float16(error):
    def kernel(x):
        if x.dtype == np.float16:
            raise error
        return np.exp(x)

    return kernel


@pytest.mark.parametrize(
    ("error", "status"),
    [
        (RuntimeError("launch of exp_kernel<__half> failed: invalid configuration"), "fail"),
        (RuntimeError("exp_kernel<half, 4>: operation not supported"), "fail"),
        (RuntimeError("illegal address in exp_float16_kernel"), "fail"),
        (RuntimeError("\"exp\" not implemented for 'Half'"), "unsupported"),
        (ValueError("only float32 is supported"), "unsupported"),
        (TypeError("unsupported dtype"), "unsupported"),
        (NotImplementedError(), "unsupported"),
    ],
    ids=str,
)
def test_kernel_is_unsupported_only_if_it_says_so_and_the_dtype_was_not_listed(error, status):
    report = opvet.check("exp", in_float16(error))
    assert [r.status for r in report.results if "/float16/" in r.id] == [status]
    assert opvet.check("exp", in_float16(error), dtypes="float16").results[0].status == "fail"


def test_gradient_that_was_asked_about_and_is_none_fails():
    x, w, upstream = (torch.randn(4, 4, requires_grad=True) for _ in range(3))
    result = x @ w.detach()
    result.backward(upstream)
    backward = {"upstream": upstream, "gradients": (x.grad, w.grad)}
    opvet.assert_matches(torch.matmul, (x, w.detach()), result, **backward)
    with pytest.raises(AssertionError, match="backward-value"):
        opvet.assert_matches(torch.matmul, (x, w), result, **backward)


def test_case_counts_once_however_many_gradients_are_wrong(check):
    def doubled(a, b, c):
        return 2 * a * b * c - (a * b * c).detach()

    options = {"example": torch.randn(3, 4, 8).unbind(), "domain": opvet.Domain(finite=True)}
    message = check(lambda a, b, c: a * b * c, doubled, **options).message
    counts = re.findall(r"in (\d+) of (\d+) cases", message)
    assert counts
    assert all(int(failed) <= int(total) for failed, total in counts)


def test_baseline_for_a_crash_does_not_hide_what_came_before(cli, tmp_path):
    (tmp_path / "k.py").write_text(
        f"{HEAD}def kernel(x):\n    next(calls) == 30 and ctypes.string_at(0)\n"
        f"    return np.exp(x) * (1 + x.size % 2)\n{DECLARE}"
    )
    (tmp_path / "b.toml").write_text('[[known]]\nid = "*"\nkinds = ["crash"]\nreason = "rare"\n')
    outcome = cli("check", "k.py", "-j1", "--baseline", "b.toml", "--html", "r.html", report=True)
    assert (outcome.code, only(outcome)["status"]) == (1, "crash")
    assert "before that, value:" in only(outcome)["message"]


@pytest.mark.parametrize("jobs", ["-j0", "-j1"])
@pytest.mark.parametrize(
    ("action", "status"),
    [("sys.exit(0)", "fail"), ("os.fork()", "pass"), ("os.chdir('..')", "pass")],
)
def test_kernel_that_exits_forks_or_moves_gets_a_verdict(cli, tmp_path, action, status, jobs):
    (tmp_path / "k.py").write_text(
        f"{HEAD}def kernel(x):\n    next(calls) == 3 and {action}\n    return np.exp(x)\n{DECLARE}"
    )
    outcome = cli("check", "k.py", jobs, report=True)
    assert only(outcome)["status"] == status
    assert outcome.stdout.count("Summary") == 1


def test_file_that_exits_as_it_loads_is_no_pass(cli, tmp_path):
    (tmp_path / "k.py").write_text("raise SystemExit(0)\n")
    assert cli("check", "k.py", "-j0").code == 2


def test_scripts_stay_where_they_were_asked_for(cli, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "k.py").write_text(f"{HEAD}os.chdir('sub')\nkernel = np.sin\n{DECLARE}")
    cli("check", "k.py", "-j1", "--scripts", "out")
    assert list((tmp_path / "out").glob("*value.py"))


def test_check_that_a_test_declares_must_be_run(cli, tmp_path):
    (tmp_path / "test_k.py").write_text(
        f"{HEAD}kernel = np.exp\ndef test_idle():\n    {DECLARE}"
        f"def test_run():\n    assert {DECLARE.strip()}.run()\n"
    )
    outcome = cli(shell="pytest -q test_k.py")
    assert "FAILED test_k.py::test_idle" in outcome.stdout
    assert "1 failed, 1 passed" in outcome.stdout


@pytest.mark.parametrize(
    ("body", "kind"), [("x.data.zero_()", "mutation"), ("y = y * (1 + (block == 64))", "value")]
)
def test_real_layer_gets_the_guards_and_the_configurations(cli, tmp_path, body, kind):
    (tmp_path / "layers.txt").write_text("MIOpenDriver conv -n 2 -c 8 -H 9 -W 9 -k 8 -y 3 -x 3\n")
    (tmp_path / "k.py").write_text(
        "import opvet, torch\ndef kernel(x, w, block=0, **options):\n"
        f"    y = torch.nn.functional.conv2d(x, w, **options)\n    {body}\n    return y\n"
        'opvet.Check("conv2d", kernel, backend="torch", dtypes="float32", gradients=False,'
        ' configs=[{"block": 32}, {"block": 64}])\n'
    )
    result = only(cli("check", "k.py", "--problems", "layers.txt", report=True))
    assert [finding["kind"] for finding in result["details"]["findings"]] == [kind]


@pytest.mark.parametrize(("factor", "status"), [(1, "pass"), (2, "fail")])
def test_factorisation_that_refuses_extremes_backward_hides_no_wrong_result(check, factor, status):
    def refuse(_):
        raise torch.linalg.LinAlgError("not positive-definite")

    def kernel(x):
        extreme = bool((x.abs() > 100).any())
        out = x * (3 * factor if extreme else 3)
        if extreme and out.requires_grad:
            out.register_hook(refuse)
        return out

    domain = opvet.Domain(finite=True, max_size=64)
    assert check(lambda x: x * 3, kernel, inputs={"x": "n"}, domain=domain).status == status
