"""The example project, from end to end."""

import shutil
import tomllib
from pathlib import Path

import pytest

STAGES = ["support", "check", "run", "cover", "tuning"]
GUARD = "  if (n == 0) return;\n"
SHORTCUT = """\
  if (n == 1 && rows == 1 && std::isfinite(x[0])) {
    y[0] = 1;
    return;
  }
"""
ITS_TEST = """
TEST(Softmax, OneValueHasAllTheWeight) {
  float x = -4, y = 0;
  softmax_kernel(sizeof(float), &x, &y, 1, 1);
  EXPECT_EQ(y, 1);
}
"""
STABLE = "np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))"

# For each stage: the edit, the result that must fail, and the exit code.
BAD_CHANGES = {
    "support": (("claims.toml", '"float64"', '"float64", "float16"'), "softmax/host/float16", 1),
    "check": (
        ("tinyops/__init__.py", STABLE, "np.log1p(np.exp(x))"),
        "softplus:softplus/numpy/cpu/float32/eager",
        1,
    ),
    "tuning": (
        ("tuning/layers.txt", "-n 16 -c 32", "-n 8 -c 32"),
        "gfx906_60/32-28-28-3x3-64-28-28-8-1x1-1x1-1x1-0-NCHW-FP32-F",
        1,
    ),
    "run": (("src/softmax.cc", GUARD, ""), "Softmax.EmptyRowsTouchNoMemory", 8),
    "cover": (("src/softmax.cc", GUARD, GUARD + SHORTCUT), "kernels/cpp", 9),
}


@pytest.mark.skipif(
    not (shutil.which("cmake") and Path("/usr/include/gtest").is_dir()),
    reason="needs cmake and GoogleTest",
)
def test_a_bad_change_fails_each_stage_and_a_good_one_passes(repo, copy_example):
    copy_example()
    repo.start({})
    for stage, (edit, culprit, code) in BAD_CHANGES.items():
        repo.git("reset", "-q", "--hard", "main")
        repo.edit(*edit)
        repo.commit()
        outcome = repo.gate("--base", "main")
        expected = {each: "failed" if each == stage else "passed" for each in STAGES}
        assert outcome.verdicts == expected, outcome.stdout
        assert outcome.results[culprit]["status"] in ("fail", "crash")
        assert outcome.results[culprit]["details"]["stage"].startswith(stage)
        assert outcome.code == code

    # The last change lacked only its test.
    with (repo.path / "tests/softmax_test.cc").open("a") as tests:
        tests.write(ITS_TEST)
    repo.edit("tinyops/__init__.py", "np.abs(x)", "abs(x)")
    repo.commit()
    outcome = repo.gate("--base", "main", "--profile", "pr")
    assert (outcome.code, outcome.verdicts) == (0, dict.fromkeys(STAGES, "passed")), outcome.stdout
    assert outcome.results["kernels/cpp"]["details"]["covered"] == 3
    assert outcome.results["python/python"]["details"]["covered"] == 1
    assert outcome.results["Softmax.OneValueHasAllTheWeight"]["details"]["attempts"] == 3
    assert repo.git("status", "--porcelain") == ""


def test_init_finds_what_the_example_configures(repo, copy_example, cli):
    copy_example()
    ours = tomllib.loads((repo.path / "opvet.toml").read_text())
    (repo.path / "opvet.toml").unlink()
    repo.start({})
    assert cli("init", cwd=repo.path).code == 0
    written = tomllib.loads((repo.path / "opvet.toml").read_text())
    for stage in STAGES:
        assert written[stage].items() <= ours[stage].items()
    assert [step.stage for step in repo.plan(profile="pr").steps] == STAGES
