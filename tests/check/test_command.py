import re
import tomllib

import junitparser
import pytest
import resolutions
import torch

KERNELS = """
import numpy as np
import opvet

def tail(x, axis, keepdims):
    out = np.sum(x[..., :40] if x.ndim and axis == -1 else x, axis, keepdims=keepdims)
    return {ending}

opvet.Check("sum", tail, dtypes=["float32"])
opvet.Check("exp", np.exp, dtypes=["float32", "float64"])
"""
TAIL = "sum:tail/numpy/cpu/float32/eager"


@pytest.fixture
def kernels(tmp_path):
    def write(ending="out", name="my kernels.py"):
        (tmp_path / name).write_text(KERNELS.format(ending=ending))
        return name

    return write


def test_list_holds_the_catalogue(cli):
    names = cli("check", "--list").stdout.split()
    assert len(names) >= 160
    assert {"pow", "abs", "conv2d", "cast", "flatten", "pad", "add_n", "dropout"} <= set(names)


def test_selection_repeats_and_every_writer_agrees(cli, tmp_path):
    selection = ["add", "exp", "--dtype", "float16", "--dtype", "int8"]
    outcome = cli("check", *selection, "--junit", "r.xml", "--html", "r.html", report=True)
    assert (outcome.code, outcome.report["schema"]) == (0, 1)
    assert outcome.statuses == {
        "add/numpy/cpu/float16/eager": "pass",
        "add/numpy/cpu/int8/eager": "pass",
        "exp/numpy/cpu/float16/eager": "pass",
        "exp/numpy/cpu/int8/eager": "unsupported",
    }
    suite = junitparser.JUnitXml.fromfile(str(tmp_path / "r.xml"))
    assert (suite.tests, suite.skipped, suite.failures) == (4, 1, 0)
    assert "3 passed, 1 unsupported" in outcome.stdout
    assert "3 passed, 1 unsupported" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize(
    "arguments",
    [["exp", "--dtype", "int8"], ["exp", "--mode", "graph"], ["k.py", "--backend", "torch"]],
)
def test_run_that_judges_nothing_exits_5(cli, kernels, arguments):
    kernels(name="k.py")
    assert cli("check", *arguments).code == 5


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        (["sofmax"], '"softmax"'),
        (["--dtype", "flaot32"], '"float32"'),
        (["--dtpye", "float32"], "--dtype"),
        (["--backend", "trch"], '"torch"'),
        (["exp/numpy/cpu/float32"], "not a cell id"),
        (["exp/numpy/cpu/float32/eager", "--dtype", "float16"], "contradicts"),
        (["exp", "--device", "cuda"], "cpu"),
        (["exp", "--backend", "torch", "--device", "meta"], "meta"),
        (["absent.py"], "no such file"),
        (["exp", "--baseline", "absent.toml"], "absent.toml"),
    ],
)
def test_mistake_gets_one_line_and_exit_2(cli, arguments, text):
    outcome = cli("check", *arguments)
    assert (outcome.code, outcome.stdout) == (2, "")
    assert text in outcome.stderr
    assert outcome.stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("x = 1\n", "declares no check"),
        ("\n1 / 0\n", "k.py:2: ZeroDivisionError"),
        ("exit()", "k.py:1"),
    ],
)
def test_file_that_cannot_be_checked_is_no_pass(cli, tmp_path, source, text):
    (tmp_path / "k.py").write_text(source)
    outcome = cli("check", "k.py")
    assert outcome.code == 2
    assert text in outcome.stderr


def test_reproduce_command_gives_the_same_failure(cli, kernels):
    outcome = cli("check", kernels(), "--seed", "7", report=True)
    assert outcome.code == 1
    assert list(outcome.statuses.values()) == ["fail", "pass", "pass"]
    failure = outcome.results[TAIL]
    again = cli(shell=failure["details"]["reproduce"], report=True)
    assert [result["message"] for result in again.results.values()] == [failure["message"]]


def test_baseline_accepts_known_kinds_only_and_reports_stale_entries(cli, kernels, tmp_path):
    name, baseline = kernels(), ["--baseline", "known.toml"]
    cli("check", name, *baseline, "--write-baseline")
    path = tmp_path / "known.toml"
    (entry,) = tomllib.loads(path.read_text())["known"]
    assert entry["id"] == TAIL
    path.write_text(path.read_text().replace(entry["reason"], "see the tracker"))

    known = cli("check", name, *baseline, report=True)
    assert (known.code, known.statuses[TAIL]) == (0, "known")
    assert "see the tracker" in known.stdout

    kernels("np.float64(out) if x.ndim == 0 else out")
    worse = cli("check", name, *baseline, report=True)
    assert (worse.code, worse.statuses[TAIL]) == (1, "fail")
    assert "not in the baseline: output-dtype" in worse.stdout
    cli("check", name, *baseline, "--write-baseline")
    assert "see the tracker" in path.read_text()

    kernels("np.sum(x, axis, keepdims=keepdims)")
    mended = cli("check", name, *baseline)
    assert mended.code == 0
    assert f"stale baseline entry: {TAIL}" in mended.stdout


def test_stock_pytorch_is_judged_as_sharply_as_ever_and_has_only_its_known_defects(
    cli, root, tmp_path
):
    options = [
        "--backend",
        "torch",
        "--dtype",
        "float32",
        "--dtype",
        "bfloat16",
        "--scripts",
        "out",
    ]
    if torch.backends.cpu.get_cpu_capability() != "AVX512":
        options += ["--baseline", root / "baselines/without-avx512.toml"]
    outcome = cli("check", *options, "--baseline", root / "baselines/torch-cpu.toml", report=True)
    assert outcome.code == 0, outcome.stdout
    assert outcome.statuses["floor_divide/torch/cpu/bfloat16/eager"] == "known"
    assert resolutions.worsened(outcome.results.values()) == []
    for script in (tmp_path / "out").iterdir():
        source = script.read_text()
        assert "opvet" not in source
        if re.match(r"conv\w*3d_.*_backward", script.name):
            # These reach outside their buffers, which would put this process at risk.
            continue
        # A script with no assertion shows an exception of PyTorch's own.
        with pytest.raises(AssertionError if "\nassert " in source else RuntimeError):
            exec(source, {})


def test_problems_are_checked_at_their_true_shapes(cli, tmp_path):
    (tmp_path / "layers.txt").write_text(
        "MIOpenDriver conv -n 9 -c 12 -H 20 -W 18 -k 24 -y 3 -x 3 -p 1 -q 1 -u 2 -v 1 -g 3\n"
        "MIOpenDriver conv -n 2 -c 4 -H 8 -W 8 -k 4 -y 3 -x 3 -m trans\n"
    )
    (tmp_path / "k.py").write_text(
        "import torch, opvet\n"
        "def last_image(x, w, **attributes):\n"
        "    x = torch.cat([x[:-1], x[-1:].detach()])\n"
        "    return torch.nn.functional.conv2d(x, w, **attributes)\n"
        'opvet.Check("conv2d", last_image, backend="torch", dtypes=["float32"])\n'
    )
    stock = cli("check", "conv2d", "--problems", "layers.txt", "--backend", "torch", report=True)
    assert stock.code == 0
    assert list(stock.statuses.values()) == ["pass"] * 3 + ["unsupported"] * 5
    assert (
        "conv2d@9x12x20x18-w24x4x3x3-s2x1-p1x1-d1x1-g3/torch/cpu/bfloat16/eager" in stock.statuses
    )

    failure = next(
        iter(cli("check", "k.py", "--problems", "layers.txt", report=True).results.values())
    )
    assert [finding["kind"] for finding in failure["details"]["findings"]] == ["backward-value"]
    again = cli(shell=failure["details"]["reproduce"], report=True)
    assert again.statuses == {failure["id"]: "fail"}
    assert cli("check", "exp", "--problems", "layers.txt").code == 2


def test_resolution_that_worsens_or_goes_missing_is_noticed():
    def exp(**resolution):
        return {
            "id": "exp/torch/cpu/float32/eager",
            "status": "pass",
            "details": {"resolution": resolution},
        }

    assert resolutions.worsened([exp(result=1e-7, gradient=1e-7)]) == []
    assert resolutions.worsened([exp(result=1e-6, gradient=1e-7)])
    assert resolutions.worsened([exp(result=1e-7)])
