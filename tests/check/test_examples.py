import re

import pytest


@pytest.mark.parametrize(
    ("example", "kind"),
    [
        ("triton_rms_norm", "backward-value"),
        ("c_logsumexp", "spurious-non-finite"),
        ("custom_operator", "backward-value"),
    ],
)
def test_bug_is_found_and_the_fixed_version_passes(cli, root, example, kind):
    outcome = cli("check", root / f"examples/{example}.py", report=True)
    verdicts = {
        (name.split("/")[0].split(":")[1], status) for name, status in outcome.statuses.items()
    }
    assert verdicts == {("faulty", "fail"), ("fixed", "pass")}
    assert f" {kind}: " in outcome.stdout


def test_liger_softmax_in_ten_lines(cli, root):
    path = root / "examples/liger_softmax.py"
    assert len(path.read_text().splitlines()) <= 10
    (result,) = cli("check", path, report=True).results.values()
    assert result["status"] == "pass"
    assert result["details"]["evidence"]["backward"]["judged"] > 10_000


def test_torchao_mx_quantiser_in_ten_lines(cli, root):
    path = root / "examples/torchao_mx.py"
    assert len(path.read_text().splitlines()) <= 10
    arguments = path, "--dtype", "bfloat16"
    (result,) = cli("check", *arguments, report=True).results.values()
    assert result["status"] == "pass"
    assert "judged by what they decode to" in result["message"]


def test_demo_fits_one_screen(cli, root):
    outcome = cli(shell="sh examples/demo.sh", cwd=root)
    assert (outcome.code, outcome.stderr) == (0, "")
    assert re.findall(r"FAIL .*?\] ([\w:]+)/", outcome.stdout) == [
        *("swiglu:FusedSwiGLU", "silu_backward", "sgd", "embedding")
    ]
    assert len(outcome.stdout.splitlines()) <= 45


def test_readme_shows_the_example_and_what_opvet_prints_for_it(cli, root):
    readme = (root / "README.md").read_text()
    code, printed = re.findall(r"```(?:python|text)\n(.*?)```", readme, re.S)[:2]
    source = (root / "examples/swiglu.py").read_text()
    assert all(line in source for line in code.splitlines() if "..." not in line)
    command, _, *lines = printed.splitlines()
    output = cli(shell=command.removeprefix("$ "), cwd=root).stdout
    assert [line for line in lines if line not in output] == []
