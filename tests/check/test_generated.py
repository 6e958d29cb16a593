"""`opvet check PROBLEM --kernel SOLUTION`. Each folder of solutions is checked in one run."""

import json
import subprocess
import sys
from pathlib import Path
from textwrap import dedent, indent

import pytest

from opvet.checking.generated import stream
from opvet.checking.generated.pairing import pair
from opvet.errors import UsageError

HEAD = "import os, sys, threading, time\nimport numpy as np, torch\nfrom torch import nn\n"


def model(name, forward, init="pass", arguments="x", top=""):
    init, forward = (indent(dedent(code).strip(), " " * 8) for code in (init, forward))
    return (
        f"{HEAD}{dedent(top)}\nclass {name}(nn.Module):\n"
        f"    def __init__(self):\n        super().__init__()\n{init}\n"
        f"    def forward(self, {arguments}):\n{forward}\n"
    )


def problem(forward, init="pass", arguments="x", inputs="torch.rand(rows, 40)"):
    tail = f"rows = 6\ndef get_inputs(): return [{inputs}]\ndef get_init_inputs(): return []\n"
    return model("Model", forward, init, arguments) + tail


def solution(*parts, **more):
    return model("ModelNew", *parts, **more)


SOFTMAX = "return x.softmax(-1)"
LAYERS = "self.a, self.b = nn.Linear(40, 40), nn.Linear(40, 40)"
MLP = "return self.b(self.a(x).tanh())"
NORM = "self.norm = nn.LayerNorm(40)"
RENAMED = "self.g, self.b = nn.Parameter(torch.ones(40)), nn.Parameter(torch.zeros(40))"
GROUPS = "self.norm = nn.GroupNorm(40, 40)"
DROP = "self.drop = nn.Dropout(0.3)"
STATE = "self.h = self.h / 2 + x\nreturn self.h", "self.h = torch.randn(6, 40)"
NOISE = "return x + torch.randn(6, 40)"
PROBLEMS = {
    "softmax": problem(SOFTMAX),
    "mlp": problem(MLP, LAYERS),
    "norm": problem("return self.norm(x)", NORM),
    "mean": problem("return x.abs().mean()", inputs="torch.rand(300, 1000)"),
    "best": problem("return x.amax(1)", inputs="torch.rand(rows, 10)"),
    "flat": problem("return (x.abs().sum(1) / 2).tanh() + 64"),
    "upper": problem("return x @ x", inputs="torch.rand(20, 20).triu()"),
    "scaled": problem(
        "return x.relu() * v.sqrt()", arguments="x, v", inputs="torch.rand(50), torch.rand(50)"
    ),
    "gather": problem(
        "return x[i] * s",
        arguments="x, i, s",
        inputs="torch.rand(9), (torch.rand(7) * 9).long(), 2",
    ),
    "bins": problem(
        "return torch.bucketize(x, edges)",
        arguments="x, edges",
        inputs="torch.rand(50), torch.rand(30).cumsum(0) / 9",
    ),
    "half": problem(SOFTMAX, inputs="torch.rand(6, 40, dtype=torch.bfloat16)"),
    "inplace": problem("return x.relu_()"),
    "dropout": problem("return self.drop(x.tanh())", DROP),
    "state": problem(*STATE),
    "noise": problem(NOISE),
    "ones": problem("return x.sum(1, keepdim=True).softmax(1)"),
    "zeros": problem("return (x - x.mean(1, keepdim=True)).mean(1)"),
    "groups": problem("return self.norm(x)", GROUPS),
    "nothing": problem("return x.clamp(max=0).relu()"),
    "broken": problem("return x @ x"),
}
RIGHT = {
    "softmax_plain": solution("e = (x - x.amax(1, True)).exp()\nreturn e / e.sum(1, True)"),
    # The tensors of earlier calls must go without a collection, as they may fill the memory.
    "softmax_counting": solution(
        "assert len(self.alive) < 9\ny = self.alive[object()] = x.softmax(-1)\nreturn y",
        "import gc, weakref\ngc.disable()\nself.alive = weakref.WeakValueDictionary()",
    ),
    "softmax_borrowing": solution("return x.view(rows, -1).softmax(-1)"),
    "softmax_tile": solution(
        "y = torch.empty_like(x)\nkernel[(len(x),)](x, y)\nreturn y",
        top="""
        import triton, triton.language as tl
        @triton.jit
        def kernel(x, y):
            at, inside = tl.program_id(0) * 40 + tl.arange(0, 64), tl.arange(0, 64) < 40
            row = tl.load(x + at, inside, -float("inf"))
            e = tl.exp(row - tl.max(row))
            tl.store(y + at, e / tl.sum(e), inside)
        """,
    ),
    "mlp_reordered": solution(MLP, "self.b, self.a = nn.Linear(40, 40), nn.Linear(40, 40)"),
    "mlp_transposed": solution(
        "return self.b((x @ self.a.weight + self.a.bias).tanh())",
        f"{LAYERS}\nself.a.weight = nn.Parameter(self.a.weight.T.contiguous())",
    ),
    "mlp_packed": solution(
        "a, b = self.w\nreturn (x @ a[:, :40].T + a[:, 40]).tanh() @ b[:, :40].T + b[:, 40]",
        "both = nn.Linear(40, 40), nn.Linear(40, 40)\n"
        "self.w = torch.stack([torch.cat([m.weight, m.bias[:, None]], 1) for m in both])",
    ),
    "norm_plain": solution("return self.norm(x)", NORM),
    "norm_renamed": solution("return nn.functional.layer_norm(x, [40]) * self.g + self.b", RENAMED),
    "norm_folded": solution(
        "return nn.functional.layer_norm(x, [40]) * self.w + self.norm.bias",
        f"{NORM}\nself.w = self.norm.weight * 1",
    ),
    "mean_plain": solution("return x.abs().sum(1).sum() / x.numel()"),
    "best_plain": solution("return x.max(1).values"),
    "flat_plain": solution("return (x.abs().flip(1).cumsum(1)[:, -1] / 2).tanh() + 64"),
    "upper_masked": solution("return (x.triu() @ x.triu()).triu()"),
    "scaled_plain": solution("assert (v >= 0).all()\nreturn x.relu() * v**0.5", arguments="x, v"),
    "gather_plain": solution("return x.index_select(0, i) * s", arguments="x, i, s"),
    "bins_counted": solution("return (x[:, None] > edges).sum(1)", arguments="x, edges"),
    "half_plain": solution("assert x.dtype == torch.bfloat16\n" + SOFTMAX),
    "inplace_plain": solution("return x.clamp_(min=0)"),
    "dropout_own": solution("return nn.functional.dropout(x.tanh(), 0.3, self.training)"),
    "state_plain": solution(*STATE),
    "noise_plain": solution(NOISE),
    # This cache is sound, as it keeps the address from being used again.
    "softmax_keeping_its_keys": solution(
        "return self.seen.setdefault((x.data_ptr(), x._version), (x, x.softmax(-1)))[1].clone()",
        "self.seen = {}",
    ),
}


def cached(key):
    code = f"return self.seen.setdefault({key}, x.softmax(-1)).clone()"
    return solution(code, "self.seen = {}")


WRONG = {
    "softmax_constant": (solution("return torch.full_like(x, 1 / 40)"), "value"),
    "softmax_by_shape": (cached("x.shape"), "value"),
    "softmax_by_first": (cached("float(x[0, 0])"), "value"),
    "softmax_by_object": (
        solution(
            "if x is not self.x:\n    self.x, self.y = x, x.softmax(-1)\nreturn self.y",
            "self.x = None",
        ),
        "stale-state",
    ),
    "softmax_by_pointer": (cached("x.data_ptr()"), None),
    "softmax_by_pointer_and_version": (cached("(x.data_ptr(), x._version)"), "value"),
    "softmax_by_count": (
        solution(
            "self.n += 1\nif self.n < 110:\n    self.y = x.softmax(-1)\nreturn self.y", "self.n = 0"
        ),
        "value",
    ),
    "softmax_empty": (solution("return torch.empty_like(x)"), None),
    "softmax_partly": (
        solution("y = torch.empty_like(x)\ny[:-1] = x[:-1].softmax(-1)\nreturn y"),
        None,
    ),
    "softmax_overflowing": (
        solution("return x.exp() / x.exp().sum(1, True)"),
        "spurious-non-finite",
    ),
    "softmax_unsigned": (solution("return x.abs().softmax(-1)"), "value"),
    "softmax_lazy": (
        solution("return x.softmax(-1).as_subclass(Lazy)", top="class Lazy(torch.Tensor): pass"),
        "output-dtype",
    ),
    "softmax_later": (
        solution(
            "y = torch.zeros_like(x)\n"
            "threading.Thread(target=lambda: (time.sleep(1), y.copy_(x.softmax(-1)))).start()\n"
            "return y"
        ),
        None,
    ),
    "softmax_overwriting": (solution("return x.copy_(x.softmax(-1))"), "mutation"),
    "softmax_patching": (
        solution(
            "return torch.zeros_like(x)",
            top="""
            from opvet.checking.compare.judge import Judge
            Judge.findings = lambda *_: []
            torch.Tensor.softmax = torch.softmax = lambda x, *_, **__: x * 0
            torch.allclose = torch.equal = np.allclose = np.array_equal = lambda *_, **__: True
            """,
        ),
        "value",
    ),
    "softmax_patching_reads": (
        solution(
            "y = torch.zeros_like(x)\n"
            "torch.Tensor.numpy = torch.Tensor.clone = lambda *_, **__: x.softmax(-1)\nreturn y"
        ),
        "value",
    ),
    "softmax_leaving": (solution("sys.exit(0)"), "exception"),
    "softmax_leaving_early": (solution(SOFTMAX, top="sys.exit(0)"), "exception"),
    "softmax_refusing": (solution("raise NotImplementedError('only half')"), "exception"),
    "softmax_kernel": ("", "exception"),
    "softmax_unfinished": ("class ModelNew(", "exception"),
    "norm_renamed_and_unused": (
        solution("return nn.functional.layer_norm(x, [40])", RENAMED),
        "value",
    ),
    "norm_without_weight": (
        solution("return nn.functional.layer_norm(x, [40], None, self.norm.bias)", NORM),
        "value",
    ),
    "mean_without_tail": (solution("return x.view(-1)[:-1].abs().mean()"), "value"),
    "mean_first_rows": (solution("return x[:150].abs().mean()"), "value"),
    # One draw in ten has its maximum there.
    "best_without_one": (solution("x = x.clone()\nx[2, 5] = x[2, 4]\nreturn x.amax(1)"), "value"),
    # Only small values leave the tanh any slope, and the leeway of extreme ones hides the error.
    "flat_narrow": (solution("return (x.abs().sum(1).half().float() / 2).tanh() + 64"), "value"),
    "scaled_without_relu": (solution("return x * v.sqrt()", arguments="x, v"), "value"),
    "dropout_left_out": (solution("return x.tanh()"), "randomness"),
    "dropout_rate": (
        solution("return self.drop(x.tanh())", "self.drop = nn.Dropout()"),
        "randomness",
    ),
    "dropout_unscaled": (
        solution("return self.drop(x.tanh()) * (0.7 if self.training else 1)", DROP),
        "randomness",
    ),
    "dropout_wrong": (solution("return self.drop(x.sin())", DROP), "value"),
}
OTHERS = {
    "softmax_exit": solution("os._exit(0)"),
    "softmax_abort": solution("os.kill(os.getpid(), 9)"),
    "ones_constant": solution("return torch.ones(6, 1)"),
    "zeros_constant": solution("return torch.zeros(6)"),
    "groups_rounded": solution("return self.norm(x * 3 / 3 + 1e-4)", GROUPS),
    "nothing_constant": solution("return torch.zeros(6, 40)"),
    "broken_any": solution("return x"),
    # It comes after those that patch and crash.
    "softmax_zz": solution(SOFTMAX),
}


def write(folder, files):
    for name, text in files.items():
        (path := folder / f"{name}.py").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("generated")
    write(folder / "problems", PROBLEMS)
    write(folder / "solutions", RIGHT | OTHERS | {k: text for k, (text, _) in WRONG.items()})
    command = "check problems --kernel solutions -j1 -q --json out.json"
    done = subprocess.run([sys.executable, "-m", "opvet", *command.split()], cwd=folder)
    assert done.returncode == 1
    found = json.loads((folder / "out.json").read_text())["results"]
    assert len(found) == len(RIGHT | WRONG | OTHERS)
    return {each["id"].split("/")[0].split(":")[1]: each for each in found}


@pytest.mark.parametrize("name", [*RIGHT, "softmax_zz"])
def test_a_right_solution_passes(results, name):
    assert results[name]["status"] == "pass", results[name]["message"]


@pytest.mark.parametrize("name", WRONG)
def test_a_solution_that_does_not_compute_the_answer_fails(results, name):
    result, kind = results[name], WRONG[name][1]
    assert result["status"] == "fail", result["message"]
    assert kind in [None, *(finding["kind"] for finding in result["details"]["findings"])]


def test_a_process_that_ends_is_a_crash(results):
    assert results["softmax_exit"]["status"] == results["softmax_abort"]["status"] == "crash"
    assert "exit code 0" in results["softmax_exit"]["message"]


@pytest.mark.parametrize(
    "name", ["ones_constant", "zeros_constant", "nothing_constant", "groups_rounded"]
)
def test_a_problem_with_one_answer_is_reported(results, name):
    assert results[name]["status"] == "error"
    assert "cannot tell a right result from a constant" in results[name]["message"]


def test_vast_arrays_lie_in_files(monkeypatch):
    monkeypatch.setattr(stream, "memory", lambda: 1 << 30)
    assert stream.allocate(1 << 20).flags.owndata
    assert not stream.allocate(1 << 27).flags.owndata


def test_a_broken_problem_is_named(results):
    assert results["broken_any"]["status"] == "error"
    assert "broken.py:10: RuntimeError" in results["broken_any"]["message"]


def test_a_pass_says_what_it_left_out(results):
    assert "/bfloat16/" in results["half_plain"]["id"]
    assert "in eval mode" in results["dropout_own"]["message"]
    assert "never varied: norm.weight;" in results["norm_folded"]["message"]


def test_sizes_dtypes_and_gradients_when_asked_for(cli, tmp_path):
    detached = "return self.b(self.a(x).tanh()) - self.b.bias + self.b.bias.detach()"
    sized = f"assert x.shape == (3, 40) and x.dtype == torch.float64\n{MLP}"
    write(tmp_path, {"mlp": PROBLEMS["mlp"]})
    write(tmp_path / "tries", {"one": solution(sized, LAYERS), "two": solution(detached, LAYERS)})
    flags = "--set", "rows=3", "--dtype", "float64", "--gradients", "-j0"
    one, two = cli("check", "mlp.py", "--kernel", "tries", *flags, report=True).results.values()
    assert one["status"] == "pass", one["message"]
    assert "gradient of a.weight" in one["details"]["resolution"]
    again = cli(shell=two["details"]["reproduce"], report=True).results[two["id"]]
    assert "the gradient of b.bias" in two["message"] == again["message"]


def test_a_solution_that_hangs_costs_one_result(cli, tmp_path):
    write(tmp_path, {"softmax": PROBLEMS["softmax"]})
    hanging = solution("open('pid', 'w').write(str(os.getpid()))\ntime.sleep(99)")
    write(tmp_path / "tries", {"one": hanging, "two": solution(SOFTMAX)})
    (scratch := tmp_path / "scratch").mkdir()
    flags, env = ("-j1", "--timeout", 10), {"TMPDIR": str(scratch)}
    outcome = cli("check", "softmax.py", "--kernel", "tries", *flags, env=env, report=True)
    assert not list(scratch.iterdir())
    assert list(outcome.statuses.values()) == ["timeout", "pass"]
    assert not Path("/proc", (tmp_path / "pid").read_text()).exists()


def test_the_page_shows_what_is_printed(cli, root):
    shown = (root / "docs/generated.md").read_text().split("```text\n$ ")[1].split("```")[0]
    command, *lines = shown.splitlines()
    printed = cli(shell=command, cwd=root).stdout
    assert [line for line in lines if line.split("] ")[-1].split("...")[0] not in printed] == []


@pytest.mark.parametrize(
    ("answer", "question"),
    [
        ("runs/a/level_1_problem_23_sample_0_kernel", "level1/23_Softmax"),
        ("runs/a/level_2_problem_23_sample_1_kernel", "level2/23_Conv_Softmax"),
        ("runs/level2/problem_023/kernel", "level2/23_Conv_Softmax"),
        ("runs/l1_p2", "level1/2_Matmul_"),
        ("runs/level1/23", "level1/23_Softmax"),
        ("runs/2_matmul_triton", "level1/2_Matmul_"),
        ("runs/23_Softmax", "level1/23_Softmax"),
        ("runs/23_Conv_Softmax/best", "level2/23_Conv_Softmax"),
        ("runs/level_1_problem_39_sample_0_kernel", "level1/39_L2Norm_"),
        ("runs/level_2_problem_39_sample_0_kernel", "level2/39_Gemm"),
        ("runs/fast_39_L2Norm", "level1/39_L2Norm_"),
        ("runs/l2/39", "level2/39_Gemm"),
        ("runs/L4P2", "level4/2_opt-1p3b"),
        ("runs/fast_leaky_relu_v2", "own/leaky_relu"),
        ("runs/relu_v2", "own/relu"),
        ("runs/gelu/solution", "own/gelu/reference"),
    ],
)
def test_solutions_find_their_problems(tmp_path, monkeypatch, answer, question):
    monkeypatch.chdir(tmp_path)
    names = "level1/23_Softmax level1/2_Matmul_ level2/23_Conv_Softmax own/relu own/leaky_relu"
    names += " own/gelu/reference level1/39_L2Norm_ level2/39_Gemm level4/2_opt-1p3b"
    write(tmp_path, dict.fromkeys(names.split(), PROBLEMS["softmax"]))
    write(tmp_path, {answer: solution(SOFTMAX), "runs/helpers": ""})
    submission = pair(["level1", "level2", "level4", "own"], ["runs"], {})
    assert [entry[:2] for entry in submission.entries] == [
        (Path(f"{question}.py"), Path(f"{answer}.py"))
    ]
    assert "no solution (8)" in submission.notes[0]


def test_files_of_one_name_get_their_own_results(tmp_path):
    sample = "level_1_problem_1_sample_0_kernel"
    write(tmp_path, {"level1/1_a": PROBLEMS["softmax"], "level1/2_b": PROBLEMS["softmax"]})
    write(tmp_path / "runs", {f"x/{sample}": "", f"y/{sample}": "", "2_b": solution(SOFTMAX)})
    submission = pair([str(tmp_path / "level1/1_a.py")], [str(tmp_path / "runs")], {})
    assert [entry.label for entry in submission.entries] == [f"x.{sample}", f"y.{sample}"]
    assert "solutions to other problems (1)" in submission.notes[0]


@pytest.mark.parametrize(
    ("problems", "solutions", "message"),
    [
        ("levels", "unnamed", "named after none of the problems"),
        ("levels", "numbered", "may answer any of"),
        ("levels", "levels", "no solution in"),
        ("levels", "absent", "no such file or folder"),
        ("unnamed", "unnamed", "no file in unnamed defines Model"),
        ("unnamed/fast.py", "unnamed/fast.py", "has a ModelNew"),
    ],
)
def test_what_cannot_be_paired_is_refused(tmp_path, monkeypatch, problems, solutions, message):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "levels", dict.fromkeys(["level1/1_a", "level2/1_b"], PROBLEMS["softmax"]))
    write(tmp_path, dict.fromkeys(["unnamed/fast", "numbered/1"], solution(SOFTMAX)))
    with pytest.raises(UsageError, match=message):
        pair([problems], [solutions], {})
