"""Large cases, at small sizes: the thresholds are lowered to a few thousand elements."""

import math
import re

import numpy as np
import pytest
import torch
from torch.nn import functional

import opvet
from opvet.checking.cases import room
from opvet.checking.compare import answer
from opvet.checking.compare.large import referee, sliced, slicing


@pytest.fixture(autouse=True)
def slices(monkeypatch):
    """Gives the number of slices of each case that was cut."""
    monkeypatch.setattr(answer, "LARGE", 5000)
    monkeypatch.setattr(slicing, "SLICE_WORK", 1000)
    monkeypatch.setattr(referee, "PIECE_WORK", 2000)
    monkeypatch.setattr(referee, "_MOST_WORK", 20_000)
    counts = []

    def counted(steps):
        counts.append(len(found := slicing.slices(steps)))
        return found

    monkeypatch.setattr(sliced, "slices", counted)
    torch.manual_seed(0)
    return counts


def both_passes(kernel, inputs, dtype):
    """The arguments of assert_matches, from a kernel that computes in float32 and rounds."""
    inputs = [x.to(dtype) if x.is_floating_point() else x for x in inputs]
    wide = [x.float().clone().requires_grad_() if x.is_floating_point() else x for x in inputs]
    result = kernel(*wide)
    result.backward((upstream := torch.randn(result.shape).to(dtype)).float())
    gradients = [x.grad.to(dtype) if x.requires_grad else None for x in wide]
    return inputs, result.detach().to(dtype), {"upstream": upstream, "gradients": gradients}


def targets(rows, classes, marker):
    chosen = torch.randint(1, classes, (rows,))
    chosen[rows // 2 :: 3] = marker
    return chosen


def attention(q, k, v):
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)


def padded_loss(x, target):
    return functional.cross_entropy(x, target, ignore_index=0)


def norm(x, weight):
    return functional.rms_norm(x, x.shape[-1:], weight, 1e-6)


def network(x, up, down):
    return (x @ up).relu() @ down


randn = torch.randn
PROBLEMS = {
    "matmul": ("matmul", torch.matmul, lambda: [randn(200, 40), randn(40, 48)]),
    "loss": (
        "cross_entropy",
        functional.cross_entropy,
        lambda: [randn(96, 200), targets(96, 200, -100)],
    ),
    "padding": (padded_loss, padded_loss, lambda: [randn(96, 200), targets(96, 200, 0)]),
    "attention": (attention, attention, lambda: [randn(1, h, 40, 24) for h in (8, 4, 4)]),
    "norm": (norm, norm, lambda: [randn(3, 50, 128), randn(128)]),
    "network": (network, network, lambda: [randn(300, 32), randn(32, 40) / 6, randn(40, 32) / 6]),
    "numpy": (
        lambda x: np.tanh(x).cumsum(1),
        lambda x: x.tanh().cumsum(1),
        lambda: [randn(300, 64)],
    ),
}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("name", PROBLEMS)
def test_sound_kernel_passes_and_a_loss_in_any_tensor_fails_at_its_place(name, dtype, slices):
    reference, kernel, make = PROBLEMS[name]
    inputs, result, options = both_passes(kernel, make(), dtype)
    opvet.assert_matches(reference, inputs, result, **options)
    assert slices[0] > 2
    for tensor in (result, *(each for each in options["gradients"] if each is not None)):
        flat = tensor.view(-1)
        # Targets that are ignored leave rows of zeros.
        end = int(flat.nonzero()[-1]) + 1
        lost = slice(max(end - 64, 0), end)
        right, flat[lost] = flat[lost].clone(), 0
        with pytest.raises(AssertionError, match="value: ") as failure:
            opvet.assert_matches(reference, inputs, result, **options)
        flat[lost] = right
        if tensor.ndim:
            index = re.search(r"at \[(.*?)\]", str(failure.value))[1].split(", ")
            assert np.ravel_multi_index(tuple(map(int, index)), tensor.shape) in range(
                end - 64, end
            )


@pytest.mark.parametrize("row", [0, 77, 199])
@pytest.mark.parametrize("value", [0, np.nan, np.inf])
def test_one_wrong_element_shows_in_any_slice(row, value):
    x = randn(200, 70)
    result = x.exp()
    result[row, 69] = value
    with pytest.raises(AssertionError, match=rf"at \[{row}, 69\]"):
        opvet.assert_matches("exp", x, result)


def test_small_lean_and_small_row_show():
    x = randn(200, 64).bfloat16()
    with pytest.raises(AssertionError):
        opvet.assert_matches(torch.sinh, x, (x.float().sinh() * 1.012).bfloat16())
    x[150] *= 1e-4
    result = x.sinh()
    result[150] *= 2
    with pytest.raises(AssertionError, match=r"at \[150, "):
        opvet.assert_matches(torch.sinh, x, result)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("scale", [1e-3, 1e-8, 1e-25])
@pytest.mark.parametrize("reference", ["sinh", torch.sinh])
def test_an_element_that_its_neighbours_dwarf_shows(reference, scale, dtype):
    x = randn(200, 70).to(dtype)
    x[:, 67] *= scale
    opvet.assert_matches(reference, x, result := x.sinh())
    result[171, 67] = 0
    with pytest.raises(AssertionError, match=r"at \[171, 67\]"):
        opvet.assert_matches(reference, x, result)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("reference", ["sinh", torch.sinh])
def test_a_run_that_the_other_runs_dwarf_shows(reference, dtype):
    x = randn(200, 64).to(dtype)
    x[171, :32] *= 1e-9
    opvet.assert_matches(reference, x, result := x.sinh())
    result[171, :32] = 0
    with pytest.raises(AssertionError, match=r"at \[171, "):
        opvet.assert_matches(reference, x, result)


def test_a_small_column_of_a_product_shows():
    x, y = randn(200, 40), randn(40, 48)
    y[:, 5] *= 1e-3
    inputs, result, _ = both_passes(torch.matmul, [x, y], torch.bfloat16)
    opvet.assert_matches(torch.matmul, inputs, result)
    result[10:20, 5] = 0
    with pytest.raises(AssertionError, match=r"at \[1\d, 5\]"):
        opvet.assert_matches(torch.matmul, inputs, result)


def test_small_values_lost_in_one_long_row_show():
    x, target = randn(4, 20_000), torch.randint(20_000, (4,))
    inputs, loss, options = both_passes(functional.cross_entropy, [x, target], torch.bfloat16)
    options["gradients"][0][2, 640:704] = 0
    with pytest.raises(AssertionError, match=r"at \[2, "):
        opvet.assert_matches(functional.cross_entropy, inputs, loss, **options)


def rows(x):
    return torch.arange(len(x))[:, None]


@pytest.mark.parametrize(
    ("reference", "by_slices"),
    [
        (lambda x: x / max(x.norm() / 100, 1), lambda x: x),
        (lambda x: torch.where(rows(x) > 290, -x, x), lambda x: x),
        (lambda x: x * (2 if len(x) > 250 else 1), lambda x: x),
        (lambda x: x * (2 if x.numel() > 15_000 else 1), lambda x: x),
        (lambda x: x / len(x), lambda x: x / 4),
        (lambda x: x - x.mean() / 100, lambda x: x),
        (lambda x: x.square().mean().sqrt(), lambda x: x.square().mean(1).sqrt().mean()),
    ],
    ids=["clipping", "late rows", "length", "size", "scale", "faint mean", "root of a mean"],
)
def test_axis_that_only_seems_apart_gives_no_alarm_and_no_pass(reference, by_slices):
    x = randn(300, 64) + 1
    opvet.assert_matches(reference, x, reference(x))
    with pytest.raises(AssertionError, match="value: "):
        opvet.assert_matches(reference, x, by_slices(x))


def in_jax(reference):
    jnp = pytest.importorskip("jax.numpy")
    return lambda x: reference(jnp.asarray(x), jnp), jnp.asarray


LANGUAGES = {
    "numpy": lambda f: (lambda x: f(x, np), lambda x: x),
    "jax": in_jax,
    "torch": lambda f: (lambda x: f(x, torch), torch.from_numpy),
    "torch, on values": lambda f: (lambda x: f(x, torch) if x.sum() else x, torch.from_numpy),
}


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize(
    "formula",
    [
        lambda x, xp: x * (2 if math.prod(x.shape) > 15_000 else 1),
        lambda x, xp: xp.tanh(x) if math.prod(x.shape) > 15_000 else x * 1,
        lambda x, xp: xp.where(x > 0, x, 0.5 if math.prod(x.shape) > 15_000 else 0.0),
    ],
    ids=["number", "step", "fill"],
)
def test_a_branch_that_only_a_vast_size_takes_is_seen(language, formula, monkeypatch):
    monkeypatch.setattr(slicing, "_ALWAYS_CHECKED", 0)
    monkeypatch.setattr(slicing, "_CHECKED_IN_DOUBT", 0)
    (reference, given), x = LANGUAGES[language](formula), randn(300, 64).numpy()
    by_slices = np.concatenate([formula(half, np) for half in np.split(x, 2)])
    opvet.assert_matches(reference, given(x), given(formula(x, np)))
    with pytest.raises(AssertionError, match="value: "):
        opvet.assert_matches(reference, given(x), given(by_slices))


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize("always", [0, 10**9])
def test_a_branch_for_large_sizes_that_changes_one_element_is_seen(language, always, monkeypatch):
    def formula(x, xp):
        return xp.clip(x * 2, -20, 20) if math.prod(x.shape) > 15_000 else x * 2

    monkeypatch.setattr(slicing, "_ALWAYS_CHECKED", always)
    (reference, given), x = LANGUAGES[language](formula), randn(300, 64).numpy()
    x[157, 3] = 11
    opvet.assert_matches(reference, given(x), given(formula(x, np)))
    with pytest.raises(AssertionError, match="value: "):
        opvet.assert_matches(reference, given(x), given(x * 2))


@pytest.mark.parametrize("language", LANGUAGES)
def test_slices_need_an_outline_or_room_for_a_whole_run(language, monkeypatch, slices):
    monkeypatch.setattr(slicing, "_ALWAYS_CHECKED", 0)
    reference, given = LANGUAGES[language](lambda x, xp: xp.tanh(xp.exp(x) + 1))
    x = randn(3000, 64).numpy()
    arguments = reference, given(x), given(np.tanh(np.exp(x) + 1))
    opvet.assert_matches(*arguments)
    assert max(slices) > 100
    monkeypatch.setattr(room, "memory", lambda: 20 * x.size)
    if language in ("jax", "torch"):
        opvet.assert_matches(*arguments)
    else:
        with pytest.raises(AssertionError, match="must vouch for its slices would take"):
            opvet.assert_matches(*arguments)


def test_mean_that_counts_ignored_targets_fails():
    x, target = randn(96, 200), targets(96, 200, -100)
    wrong = functional.cross_entropy(x, target, reduction="none").mean()
    with pytest.raises(AssertionError, match="too small"):
        opvet.assert_matches(functional.cross_entropy, (x, target), wrong)


def test_reference_that_writes_leaves_the_inputs_alone():
    x = randn(300, 64)
    opvet.assert_matches(lambda x: x.mul_(2).sigmoid(), x, (2 * x).sigmoid())


def lose_a_tile(result):
    if result.numel() > 15_000:
        result = result.clone()
        result[256:272, 32:48] = 0
    return result


def test_shapes_and_examples_state_resolution_and_place(check, slices):
    options = {"shapes": [(300, 64)]}
    passed = check("tanh", torch.tanh, **options)
    assert passed.status == "pass"
    assert max(slices) > 2
    assert passed.details["evidence"]["backward"]["judged"] > 300 * 64
    assert 0 < passed.details["resolution"]["result"] < 1e-4
    for failed in (
        check("tanh", lambda x: lose_a_tile(x.tanh()), **options),
        check(torch.tanh, lambda x: lose_a_tile(x.tanh()), example=randn(300, 64)),
    ):
        row, column = failed.details["findings"][0]["worst"]["index"]
        assert 256 <= row < 272
        assert 32 <= column < 48


def test_second_derivatives_are_judged_whole(check):
    result = check(torch.tanh, torch.tanh, example=randn(300, 20), order=2)
    assert result.status == "pass", result.message


def test_case_that_cannot_fit_is_refused_with_its_size(check, monkeypatch):
    result = check("softmax", lambda x: x.softmax(-1), shapes=[(2**20, 2**20)])
    assert result.status == "error"
    assert re.search(r"would take about [\d,.]+ GB.*\nhint: give a smaller shape", result.message)
    monkeypatch.setattr(room, "memory", lambda: 10**9)
    x = randn(100_000, 1)
    with pytest.raises(AssertionError, match=r"has no slices, would take about \d+\.\d GB"):
        opvet.assert_matches(lambda x: (x - x.T).tril().amax(1), x, x[:, 0])


def test_long_work_shows_progress(monkeypatch, capsys):
    monkeypatch.setattr(sliced, "_QUIET_SECONDS", 0)
    opvet.assert_matches("exp", x := randn(200, 70), x.exp())
    assert re.search(r"judging a large case, slice 2 of \d+", capsys.readouterr().err)


def test_a_product_with_a_batch_is_not_cut_into_its_terms(slices, monkeypatch):
    monkeypatch.setattr(slicing, "SLICE_WORK", 1 << 21)
    x, y = torch.rand(16, 256, 1024), torch.rand(1024, 256)
    opvet.assert_matches(lambda x, y: x @ y, (x, y), x @ y)
    assert max(slices) <= 16


def test_a_large_weight_that_changes_between_two_judgements_is_read_again():
    weight, x = torch.randn(1024, 1024), torch.randn(2100, 1024)

    def reference(x):
        return x @ weight.T

    opvet.assert_matches(reference, x, earlier := reference(x))
    weight.data[500] *= 1.01
    opvet.assert_matches(reference, x, reference(x))
    with pytest.raises(AssertionError, match=r"500\]"):
        opvet.assert_matches(reference, x, earlier)


def test_group_norm_is_cut_along_its_batch(slices, monkeypatch):
    monkeypatch.setattr(slicing, "_ALWAYS_CHECKED", 0)
    monkeypatch.setattr(slicing, "_CHECKED_IN_DOUBT", 0)
    x = randn(40, 6, 20, 20)
    opvet.assert_matches(lambda x: functional.group_norm(x, 2), x, functional.group_norm(x, 2))
    assert max(slices) >= 20


def test_a_convolution_with_a_bias_of_its_own_takes_the_quick_way(monkeypatch):
    alike, runs_alike = [], sliced.Sliced._runs_alike
    monkeypatch.setattr(
        sliced.Sliced, "_runs_alike", lambda *args: alike.append(runs_alike(*args)) or alike[-1]
    )
    layer, x = torch.nn.Conv2d(3, 4, 3).requires_grad_(False), randn(20, 3, 20, 20)
    opvet.assert_matches(lambda x: layer(x), x, layer(x))
    assert alike == [True]
    with pytest.raises(AssertionError, match="value: "):
        opvet.assert_matches(lambda x: layer(x), x, layer(x) - layer.bias[:, None, None])
