"""--base keeps check and support to the operators that a change touches."""

import subprocess

import pytest

from opvet.support.touched import Touched


def kernel(name, body):
    function = f"{name.title()}Kernel"
    return (
        f"template <typename T> void {function}(T* x) {{ {body} }}\n"
        f"PD_REGISTER_KERNEL({name}, XPU, ALL_LAYOUT, {function}, float) {{}}\n"
    )


FILES = {
    "k/exp.cc": kernel("exp", "step(1);"),
    "k/softmax.cc": kernel("softmax", "Exponent(x);"),
    "k/abs.cc": kernel("abs", "step(2);"),
    "k/sqrt.cc": kernel("sqrt", "step(4);"),
    "k/norm.cc": kernel("norm", "paddle::experimental::sqrt(x);"),
    "k/unit.cc": kernel("unit", 'KernelFactory::Instance().SelectKernel("norm", key);'),
    "k/wrap.h": "inline void Exponent(float* x) { ExpKernel<float>(x); }\n",
    "xpu2.cc": 'XPUOpMap m{{"abs", XPUKernelSet({FLOAT32})},\n{"exp", XPUKernelSet({FLOAT32})}};\n'
    "int limit() { return 1; }\n",
    "claims.toml": '[ops]\nabs = ["float32"]\nexp = ["float32"]\n',
    "README.md": "About.\n",
}


@pytest.fixture
def edit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "k").mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    commit = "git -c user.name=t -c user.email=t@example.invalid commit -qm base"
    subprocess.run(f"git init -q && git add . && {commit}", shell=True, check=True)

    def edit(name, old, new):
        assert old in FILES[name]
        (tmp_path / name).write_text(FILES[name].replace(old, new))

    return edit


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (("k/abs.cc", "2", "3"), "abs"),
        (("k/exp.cc", "1", "3"), "exp softmax"),
        (("k/sqrt.cc", "4", "3"), "unit"),
        (("xpu2.cc", "FLOAT32})}}", "FLOAT32, INT8})}}"), "exp"),
        (("claims.toml", 'abs = ["float32"]\n', ""), "abs"),
        (("README.md", "About", "On"), ""),
        (("k/wrap.h", "inline", "static"), "abs exp softmax unit other"),
        (("xpu2.cc", "return 1", "return 2"), "abs exp softmax unit other"),
    ],
)
def test_what_a_change_touches(edit, change, expected):
    edit(*change)
    touched = Touched("HEAD", ["k", "xpu2.cc", "claims.toml"], [])
    names = ("abs", "exp", "softmax", "unit", "other")
    assert [name for name in names if touched.has([f"{name}_grad"])] == expected.split()


def test_the_commands(edit, cli):
    check = "check", "--claims=claims.toml", "--base=HEAD"
    assert cli(*check).code == 5
    edit("claims.toml", 'abs = ["float32"]', 'abs = ["float32", "float64"]')
    outcome = cli(*check, "--dtype=float32", report=True)
    assert (outcome.code, {name.split("/")[0] for name in outcome.results}) == (0, {"abs"})
    outcome = cli("support", "--claims", "claims.toml", "k", "--base=HEAD", report=True)
    assert {name.split("/")[0] for name in outcome.results} == {"abs"}
