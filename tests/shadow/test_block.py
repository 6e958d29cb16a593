"""`with opvet.shadow()`, on small models with random weights."""

import re
import runpy
import threading

import msgspec
import pytest
import torch
from torch import nn
from torch.nn import functional

import opvet
from opvet import recording
from opvet.checking.calls import operators, pieces
from opvet.checking.calls.ledger import OperatorDetails

aten = torch.ops.aten


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(4, 8, 3, 2, 1, groups=2, bias=False), nn.BatchNorm2d(8), nn.MaxPool2d(2)
        )
        self.embed, self.norm = nn.Embedding(11, 16), nn.LayerNorm(16)
        self.drop, self.act, self.head = nn.Dropout(0.3), nn.SiLU(), nn.Linear(16, 11)

    def forward(self, images, tokens):
        x = self.norm(self.stem(images).flatten(2) * self.embed(tokens))
        heads = x.unflatten(2, (2, 8)).transpose(1, 2)
        mixed = functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
        logits = self.head(self.act(self.drop(mixed.transpose(1, 2).flatten(2))))
        return functional.cross_entropy(logits.flatten(0, 1), tokens.flatten())


def trainer(half=False, **options):
    torch.manual_seed(0)
    model, batch = Net(), (torch.randn(3, 4, 16, 16), torch.randint(11, (3, 8)))
    optimizer = torch.optim.AdamW(model.head.parameters(), **options)

    def step():
        with torch.autocast("cpu", torch.bfloat16, enabled=half):
            loss = model(*batch)
        loss.backward()
        optimizer.step()
        return [*model.state_dict().values(), *(p.grad for p in model.parameters()), torch.rand(1)]

    return step


def names(results):
    return {result.id.partition("/")[0] for result in results}


def by_name(report):
    return {result.id.partition("/")[0]: result for result in report.results}


@pytest.mark.parametrize(("half", "options"), [(False, {"foreach": True}), (True, {"fused": True})])
def test_a_sound_step_passes_and_is_not_disturbed(half, options):
    alone, step = trainer(half, **options)(), trainer(half, **options)
    with opvet.shadow() as report:
        watched = step()
    assert all(map(torch.equal, alone, watched))
    assert report.ok, report.failures
    assert names(r for r in report.results if r.status == "skipped") == {"rand"}
    details = [msgspec.convert(result.details, OperatorDetails) for result in report.results]
    calls = sorted((call for each in details for call in each.calls), key=lambda call: call.number)
    assert list(dict.fromkeys(c.pass_ for c in calls)) == ["forward", "backward", "optimizer"]
    assert ("convolution_backward", "stem.0") in {(c.operator, c.module) for c in calls}


def scaled(result, *_):
    result.data.copy_(torch.from_numpy(result.numpy(force=True) * 1.001))


def lost_element(result, *_):
    result[(-1,) * result.ndim] = 0.5


@pytest.mark.parametrize(
    ("func", "fault", "module"),
    [
        # The references of other operators multiply too.
        (aten.sigmoid.default, scaled, None),
        (aten.silu_backward.default, scaled, "act"),
        (aten.native_layer_norm.default, lost_element, "norm"),
    ],
)
def test_a_faulty_kernel_alone_fails_though_it_is_as_wrong_in_float64(
    planted, tmp_path, func, fault, module
):
    step = trainer()
    with planted(func, fault):
        with opvet.shadow(scripts=tmp_path) as report:
            step()
        if not module:
            # The model never calls it, but the decomposition of silu_backward does.
            assert report.ok
            return
        (failure,) = report.failures
        with pytest.raises(AssertionError):
            runpy.run_path(script := failure.details["findings"][0]["script"])
    with planted(func, lambda *_: None):
        runpy.run_path(script)
    with pytest.raises(SystemExit, match="would not call the kernel"):
        runpy.run_path(script)
    assert failure is report.results[0]
    assert names([failure]) == {func.__name__.partition(".")[0]}
    assert f"in {module}, at " in report.notes[0]
    assert "test_block.py:" in failure.details["source"]


def test_the_faulty_kernel_is_no_excuse_for_itself_beside_a_mask(planted, tmp_path):
    x = torch.randn(6, 6).masked_fill(torch.eye(6, dtype=bool), -torch.inf)
    with planted(aten._softmax.default, scaled), opvet.shadow(scripts=tmp_path) as report:
        x.softmax(-1)
    assert names(report.failures) == {"_softmax"}


@pytest.mark.parametrize("func", [aten.cat.default, aten.index_select.default])
def test_moves_are_not_taken_from_their_own_kernels(planted, tmp_path, func):
    x, index = torch.randn(4, 5), torch.tensor([2, 0])
    with planted(func, lambda out, *_: out[-1].zero_()), opvet.shadow(scripts=tmp_path) as report:
        torch.cat([x, x]).index_select(0, index)
    assert func.__name__.partition(".")[0] in names(report.failures)


def test_a_kernel_that_only_agrees_with_itself_does_not_pass():
    x = torch.randn(16)
    with opvet.shadow() as report:
        torch.fft.rfft(x)
    assert report.verdict == "nothing judged"
    assert "its own CPU kernel" in report.results[0].message


def test_one_wrong_element_in_a_large_call_is_located(planted, tmp_path):
    def fault(out, *_):
        if out.shape == (2100, 2100):
            out[1234, 567] *= 1.01

    x, y = torch.rand(2100, 8), torch.rand(8, 2100)
    with planted(aten.mm.default, fault), opvet.shadow(scripts=tmp_path) as report:
        x @ y
    assert report.failures[0].details["findings"][0]["worst"]["index"] == [1234, 567]


@pytest.mark.parametrize("row", [101, 102, 103])
def test_no_slab_of_a_vast_call_is_left_out(planted, tmp_path, monkeypatch, row):
    monkeypatch.setattr(pieces, "_SLAB", 64)

    def fault(out, x):
        if out.shape == (400, 64):
            out[row, 7] *= 1.01

    x = torch.rand(400, 64)
    with planted(aten.tanh.default, fault), opvet.shadow(scripts=tmp_path) as report:
        x.tanh()
    assert report.failures[0].details["findings"][0]["worst"]["index"] == [row, 7]


def test_strides_and_offsets_make_calls_distinct(planted, tmp_path):
    x = torch.randn(6, 6)
    fault = lambda out, x: x.is_contiguous() or out.zero_()  # noqa: E731
    with planted(aten.tanh.default, fault), opvet.shadow(scripts=tmp_path) as report:
        x.tanh(), x.T.tanh()
    assert [call["status"] for call in report.results[0].details["calls"]] == ["pass", "fail"]
    assert "the same values pass in contiguous tensors" in report.results[0].message


def test_a_kernel_may_not_write_to_its_input(planted, tmp_path):
    x = torch.randn(6)
    with planted(aten.tanh.default, lambda _, x: x.zero_()), opvet.shadow(scripts=tmp_path) as r:
        x.tanh()
    assert r.failures[0].message.startswith("mutation: the kernel overwrote self")


@pytest.mark.parametrize(("every", "failures"), [(None, 0), (1, 1)])
def test_repeats_are_sampled_unless_all_are_asked_for(planted, tmp_path, every, failures):
    inputs = [torch.full((5,), float(number)) for number in range(1, 4)]
    fault = lambda out, x: x[0] == 2 and out.zero_()  # noqa: E731
    with planted(aten.tanh.default, fault), opvet.shadow(every=every, scripts=tmp_path) as report:
        for x in inputs:
            x.tanh()
    assert len(report.failures) == failures
    assert by_name(report)["tanh"].details["made"] == 3


def test_the_first_nan_is_named_even_in_a_repeat_and_masks_and_garbage_are_not():
    x, below = torch.rand(4) + 1, torch.tensor([1.0, -1, 2, 3])
    with opvet.shadow() as report:
        torch.empty(4).fill_(torch.nan).mul_(2)
        x.masked_fill(x > 0, -torch.inf).exp()
        x.log(), below.log(), x / 0
    (first,) = report.details["non_finite"]
    assert (first["made"], first["call"]) == ("NaN", "log([4])")
    assert report.ok
    assert by_name(report)["log"].details["judged"] == 2


def test_an_overflow_is_named_in_a_first_call_in_place():
    x = torch.full((3,), 300.0, dtype=torch.float16)
    with opvet.shadow() as report:
        x.mul_(x.clone())
    assert report.notes[0].startswith("first made an infinity from finite inputs: mul_.Tensor(")


def test_a_harmless_infinity_does_not_hide_a_later_nan():
    x = torch.arange(3.0)
    with opvet.shadow() as report:
        x.log(), (1 - x).sqrt()
    assert [each["made"] for each in report.details["non_finite"]] == ["an infinity", "NaN"]


def test_a_mask_may_not_turn_into_nan_and_later_calls_are_not_blamed(planted, tmp_path):
    x, mask = torch.randn(2, 4, 4), torch.eye(4, dtype=bool)
    fault = lambda out, *_: out.nan_to_num_(neginf=torch.nan)  # noqa: E731
    with planted(aten.masked_fill.Scalar, fault), opvet.shadow(scripts=tmp_path) as report:
        functional.max_pool2d(x.masked_fill(mask, -torch.inf), 2).sgn().softmax(-1)
    assert names(report.failures) == {"masked_fill"}


@pytest.mark.parametrize("biased", [False, True])
def test_random_operators_are_held_to_their_distributions(planted, biased):
    x = torch.empty(4000)
    with planted(aten.normal_.default, lambda out, *_: biased and out.mul_(1.5)):  # noqa: SIM117
        with opvet.shadow() as report:
            x.normal_(), x.bernoulli_(0.2), torch.randint(3, 9, (999,)), torch.randperm(9)
    assert names(report.failures) == ({"normal_"} if biased else set())
    assert all(result.status.judged for result in report.results)


@pytest.mark.parametrize(("name", "value"), [("normal_", -20), ("uniform_", 1.01)])
def test_one_value_outside_a_distribution_fails(planted, name, value):
    x = torch.empty(4000)
    with planted(getattr(aten, name).default, lambda out, *_: out[7:8].fill_(value)):  # noqa: SIM117
        with opvet.shadow() as report:
            getattr(x, name)()
    assert "which its distribution does not reach" in report.failures[0].message


def test_inference_mode_and_threads_are_seen():
    layer, x = nn.Linear(4, 4), torch.randn(2, 4)
    with opvet.shadow() as report:
        with torch.inference_mode(), torch.autocast("cpu"):
            layer(x)
        thread = threading.Thread(target=x.exp)
        thread.start()
        thread.join()
    assert {"addmm/torch/cpu/bfloat16/eager", "exp/torch/cpu/float32/eager"} < {
        result.id for result in report.results if result.status == "pass"
    }


@torch.library.custom_op("shadow_test::twice", mutates_args=())
def twice(x: torch.Tensor, wrong: bool) -> torch.Tensor:
    return x * (2.01 if wrong else 2)


twice.register_fake(lambda x, wrong: torch.empty_like(x))


class Fused(nn.Module):
    def __init__(self, wrong):
        super().__init__()
        self.weight, self.wrong = nn.Parameter(torch.randn(8)), wrong

    def forward(self, x):
        return twice(x, self.wrong) * self.weight


@pytest.mark.parametrize(
    ("references", "name"),
    [
        ({twice: lambda x, wrong: x + x}, "shadow_test::twice"),
        ({Fused: lambda module, x: 2 * x * module.weight}, "module::Fused"),
    ],
)
def test_custom_operators_and_modules_can_be_paired(references, name):
    sound, wrong, x = Fused(False), Fused(True), torch.randn(3, 8)
    with opvet.shadow() as report:
        wrong(x)
    assert "not judged: shadow_test::twice" in report.notes
    for module, status in ((sound, "pass"), (wrong, "fail")):
        with opvet.shadow(references=references) as report:
            module(x)
        assert by_name(report)[name].status == status


def test_a_compiled_module_stays_compiled_and_can_be_paired():
    graphs, x = [], torch.randn(3, 8)
    module = torch.compile(Fused(True), backend=lambda graph, _: graphs.append(graph) or graph)
    references = {"Fused": lambda module, x: 2 * x * module.weight}
    with opvet.shadow(references=references) as report, torch.no_grad():
        module(x)
    assert (len(graphs), names(report.failures)) == (1, {"module::Fused"})


def test_a_reference_that_is_never_used_forbids_a_pass():
    x = torch.ones(3)
    with opvet.shadow(references={"Fussed": abs}) as report:
        x.exp()
    assert report.verdict == "incomplete"


def test_a_block_that_raises_keeps_what_was_judged_and_cannot_pass(tmp_path):
    x = torch.ones(2, 3)
    with pytest.raises(RuntimeError, match="shapes"), opvet.shadow(save=tmp_path) as report:
        x.exp() @ x
    assert [result.status for result in report.results] == ["pass", "skipped"]
    assert not report.ok
    assert not recording.read(tmp_path).complete


def test_shapes_that_never_repeat_take_bounded_room(monkeypatch):
    monkeypatch.setattr("opvet.shadowing.session._MOST_DISTINCT", 3)
    x = torch.ones(50)
    with opvet.shadow() as report:
        for size in range(1, 50):
            x[:size].exp()
    assert (report.details["distinct"], report.details["made"]) == (4, 49)


def test_the_manual_s_python(root):
    (code,) = re.findall(r"(?ms)^```python\n(.*?)^```", (root / "docs/shadow.md").read_text())
    exec(code, names := {})
    assert names["report"].details["distinct_judged"] > 3


def test_a_fallback_for_one_operator_is_no_kernel(monkeypatch):
    """No CPU build has such a device, but vmap registers its fallbacks in the same way."""
    monkeypatch.setattr(operators, "_key", lambda _: "FuncTorchBatched")
    assert operators.falls_back(torch.ops.aten.reflection_pad3d_backward.default, "mps")
    assert not operators.falls_back(torch.ops.aten.exp.default, "mps")
