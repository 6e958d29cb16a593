"""`opvet shadow SCRIPT`, and `opvet check` on its recording. Each run imports PyTorch anew."""

import json

import pytest

from opvet import recording
from opvet.checking.calls.replay import recorded_cells
from opvet.checking.declare.check import Selection
from opvet.errors import UsageError

ON_THE_DEVICE = """
import os, sys
os.environ["TOY_DEVICE"] = "h100 lost-tail"
import torch
from torch.utils.data import DataLoader

print(__name__, sys.argv[1:])
for batch in DataLoader(torch.ones(2, 5000), num_workers=1, multiprocessing_context="fork"):
    x = batch[0].to("toy").requires_grad_()
    x.exp().mul(2).sum().backward()
sys.exit(3)
"""


def test_the_example_names_its_fault(cli, root, tmp_path):
    example = root / "examples/shadow_model.py"
    outcome = cli("shadow", "--json", "r.json", "--html", "r.html", "--scripts", ".", example)
    report = json.loads((tmp_path / "r.json").read_text())
    failed = [result["id"] for result in report["results"] if result["status"] == "fail"]
    assert (outcome.code, failed) == (1, ["silu_backward/torch/cpu/float32/eager"])
    assert outcome.stdout.startswith("step 1: loss")
    assert "step 1, backward, in 2.act, at " in outcome.stdout
    assert "AssertionError" in cli(shell="python silu_backward_*.py").stderr


def test_a_second_device_with_a_forking_loader_and_an_exit(cli, root, tmp_path):
    (tmp_path / "train.py").write_text(ON_THE_DEVICE)
    (tmp_path / "its.json").write_text("{}")
    env = {"PYTHONPATH": str(root / "tests/gpu/stand_in"), "OMP_NUM_THREADS": "1"}
    options = "--json", "r.json", "--save", "calls", "--scripts", "."
    outcome = cli("shadow", *options, "train.py", "--json", "its.json", env=env)
    report = json.loads((tmp_path / "r.json").read_text())
    failed = {r["id"]: r["status"] for r in report["results"] if r["status"] in ("fail", "error")}
    assert failed == {"exp/torch/toy:0/float32/eager": "fail", "train.py": "error"}
    assert outcome.stdout.startswith("__main__ ['--json', 'its.json']\n")
    assert (tmp_path / "its.json").read_text() == "{}"
    assert "exp" in report["details"]["fell_back"]
    calls = recording.read(tmp_path / "calls").calls
    assert [call.name for call in calls if call.values] == ["exp"]
    assert ("mul.Tensor", "backward") in {(call.name, call.pass_) for call in calls}


TRITON = """
import os
os.environ["TRITON_INTERPRET"] = "1"
import torch, triton, triton.language as tl

@triton.jit
def double(x, out, N: tl.constexpr):
    tl.store(out + tl.arange(0, N), tl.load(x + tl.arange(0, N)) * 2.01)

@triton.jit
def clear(x):
    tl.store(x, 0)

double[(1,)](torch.ones(16), out := torch.empty(16), N=16)
clear[(1,)](out)
"""


def test_triton_kernels_are_named_or_paired(cli, tmp_path):
    pytest.importorskip("triton")
    (tmp_path / "train.py").write_text(TRITON)
    (tmp_path / "pairs.py").write_text('REFERENCES = {"double": lambda x, y, n: y.copy_(2 * x)}')
    outcome = cli("shadow", "-q", "--references", "pairs.py", "train.py")
    assert "first wrong call: triton::double([16], [16])" in outcome.stdout
    assert "forward, at train.py:14" in outcome.stdout
    assert "not judged: triton::clear" in outcome.stdout


def test_a_crash_keeps_what_was_judged(cli, tmp_path):
    (tmp_path / "train.py").write_text("import os, torch\ntorch.ones(3).exp()\nos.abort()\n")
    outcome = cli("shadow", "--json", "r.json", "train.py")
    results = json.loads((tmp_path / "r.json").read_text())["results"]
    assert (outcome.code, [r["status"] for r in results]) == (1, ["pass", "pass", "crash"])


def test_a_script_that_calls_no_operator_does_not_pass(cli, tmp_path):
    (tmp_path / "train.py").write_text("print('hello')\n")
    assert cli("shadow", "train.py").code == 5


@pytest.fixture
def saved(tmp_path):
    import torch

    import opvet

    x = torch.rand(40, 9).requires_grad_()
    with opvet.shadow(save=tmp_path, save_values=True):
        torch.nn.functional.layer_norm(x.tanh(), (9,)).sin().sum().backward()
        torch._foreach_norm([x.grad, x.grad[0]])
    return tmp_path


def replayed(folder, *words, **selection):
    cells, _ = recorded_cells(str(folder), words, Selection(**selection), {})
    return {cell.id: cell.run() for cell in cells}


def test_a_replay_finds_what_the_model_s_own_values_did_not_show(saved, planted):
    import torch

    results = replayed(saved, dtypes=["bfloat16"])
    assert {result.status for result in results.values()} == {"pass"}
    with planted(torch.ops.aten.tanh.default, lambda out, x: out.masked_fill_(x > 44, torch.nan)):
        (result,) = replayed(saved, "tanh").values()
    assert result.status == "fail"
    assert "on hard values" in result.message


def test_damaged_values_are_refused(saved):
    for path in saved.glob("*.npz"):
        path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(UsageError, match="not the values of tanh"):
        replayed(saved, "tanh")


def test_check_takes_a_recording(cli, saved):
    outcome = cli("check", saved, "tanh", "--mode", "graph", "-j", 0, report=True)
    assert outcome.statuses == {"tanh/torch/cpu/float32/graph": "pass"}


def test_stock_layers_with_rules_of_their_own_replay_without_an_alarm(tmp_path):
    import torch

    import opvet

    with opvet.shadow(save=tmp_path) as report:
        x = torch.randn(2, 8, 4, 4).bfloat16().requires_grad_()
        torch.nn.GroupNorm(4, 8)(x).square().sum().backward()
        torch.nn.LSTM(8, 8)(torch.randn(3, 2, 8))[0].sum().backward()
        p = torch.rand(16, requires_grad=True)
        torch.nn.functional.binary_cross_entropy(p, torch.rand(16).round()).backward()
        torch.nn.EmbeddingBag(5, 4, sparse=True)(torch.tensor([[0, 1], [2, 1]])).sum().backward()
    results = [*report.results, *replayed(tmp_path).values()]
    assert [(each.id, each.message) for each in results if each.status.fails] == []
    passed = [each.id.partition("/")[0] for each in results if each.status == "pass"]
    assert passed.count("native_group_norm_backward") == passed.count("binary_cross_entropy") == 2


@pytest.mark.parametrize(("spoiled", "fails"), [(3, False), (0, True)], ids=["workspace", "output"])
def test_a_recurrent_layer_may_leave_anything_in_its_workspace(spoiled, fails):
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode

    import opvet

    class Spoil(TorchDispatchMode):
        armed = True

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            results = func(*args, **kwargs or {})
            if self.armed and func is torch.ops.aten.mkldnn_rnn_layer.default:
                self.armed = False
                results[spoiled].add_(1)
            return results

    with Spoil() as mode, opvet.shadow() as report:
        torch.nn.LSTM(8, 8)(torch.randn(3, 2, 8))
    assert not mode.armed
    assert [each.id.partition("/")[0] for each in report.failures] == ["mkldnn_rnn_layer"] * fails


def test_a_failure_shows_the_options_of_its_call(planted):
    import torch

    import opvet

    with planted(torch.ops.aten.gelu.default, lambda out, x: out.mul_(2)), opvet.shadow() as report:
        torch.nn.functional.gelu(torch.ones(8), approximate="tanh")
    assert "with: approximate='tanh'" in report.failures[0].message


def test_a_script_that_cannot_register_the_kernel_does_not_pass(cli, tmp_path):
    (tmp_path / "model.py").write_text(
        "import torch\n"
        "library = torch.library.Library('aten', 'IMPL')\n"
        "library.impl('silu', lambda x: x * x.sigmoid() * 1.01, 'CPU')\n"
        "torch.nn.functional.silu(torch.randn(8))\n"
    )
    assert cli("shadow", "--scripts", ".", "model.py").code == 1
    script = cli(shell="python silu_*.py")
    assert script.code == 1
    assert "Register it above, as at" in script.stderr
