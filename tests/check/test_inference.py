"""What an example means: the `inputs=` that is guessed from it, and that cases keep to it."""

import itertools

import numpy as np
import pytest
import torch
from torch import nn, rand, randn, tensor
from torch.nn import functional

import opvet
from opvet import Domain, Input

# The examples in the parameters are drawn on import.
torch.manual_seed(0)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def guessed(reference, *example, **options):
    source = next(
        opvet.Check(reference, reference, example=example, **options).cells()
    ).target.guess
    inputs = eval(f"dict({source})", {"opvet": opvet})["inputs"]
    return {name: Input(each) if isinstance(each, str) else each for name, each in inputs.items()}


def calls_of(reference, **options):
    """The arguments that a kernel gets."""
    calls = []

    def kernel(*arguments, **attributes):
        calls.append([a.detach().clone() if torch.is_tensor(a) else a for a in arguments])
        return reference(*arguments, **attributes)

    options = {"dtypes": ["float32"], "gradients": False, "backend": "torch"} | options
    (result,) = opvet.check(reference, kernel, **options).results
    assert result.status == "pass", result.message
    return calls


def scan(x, decay):
    state, states = 0, []
    for step, kept in zip(x, decay, strict=True):
        states.append(state := state * kept + step)
    return torch.stack(states)


def segment_sums(x, offsets):
    sums = functional.pad(x, (0, 0, 1, 0)).cumsum(0)
    return sums[offsets[1:].long()] - sums[offsets[:-1].long()]


def paged(cache, table, lengths):
    rows = zip(table, lengths.tolist(), strict=True)
    return torch.stack([cache[pages].flatten(0, 1)[:n].sum(0) for pages, n in rows])


PAGED = randn(12, 4, 5), torch.randperm(12)[:9].view(3, 3), tensor([7, 12, 2])


@pytest.mark.parametrize(
    ("reference", "values", "low", "high"),
    [
        (lambda x, y: scan(x, y.exp()), -rand(12), -4, 0),
        (lambda x, y: scan(x, (-y).exp()), rand(12), 0, 4),
        (scan, rand(12), 0, 1),
        (lambda x, y: functional.binary_cross_entropy(y, x[:, 0].sigmoid()), rand(12), 0, 1),
        (lambda x, y: x * (y[:, None] + 1e-5).rsqrt(), rand(12), 0, None),
        (lambda x, y: x + y[:, None], rand(12), None, None),
    ],
    ids=["log-gates", "time steps", "decays", "probabilities", "variances", "mere rand"],
)
def test_sign_and_range_are_kept_only_where_they_matter(reference, values, low, high):
    _, second = guessed(reference, randn(12, 3), values).values()
    assert (second.low, second.high) == (low, high)


@pytest.mark.parametrize(
    ("kind", "make"),
    [
        ("probabilities", lambda x: x.softmax(-1)),
        ("log-probabilities", lambda x: x.log_softmax(-1)),
        ("unit", lambda x: functional.normalize(x, dim=-1)),
        (None, lambda x: x.sort().values),
        ("halves", lambda x: x[:, :5].repeat(1, 2)),
        ("pairs", lambda x: x[:, :5].repeat_interleave(2, 1)),
        (None, lambda x: x),
    ],
)
def test_kind_of_row_is_recognised(kind, make):
    assert guessed(lambda x: x * 2, make(randn(3, 10)))["x"].rows == kind


def test_sizes_that_depend_on_each_other_vary_together():
    def grouped(q, k):
        return q + k.repeat_interleave(len(q) // len(k), 0)

    assert [each.shape for each in guessed(grouped, randn(12, 7), randn(2, 7)).values()] == [
        "n1*n2 n",
        "n1 n",
    ]
    heads = guessed(lambda x, w: x.view(len(x), *w.shape) * w, randn(7, 12), randn(3, 4))
    assert set(heads["x"].shape.split()[1].split("*")) == set(heads["w"].shape.split())
    window = guessed(lambda s, w: functional.pad(s, (0, 1)) * w, randn(5, 7), randn(5, 8))
    assert window["w"].shape == window["s"].shape + "+1"


def test_number_follows_its_size_only_if_the_reference_needs_that():
    calls = calls_of(lambda x, width: x.view(len(x), width) * 2, example=(randn(3, 8), 8))
    assert len({width for x, width in calls}) > 5


def test_table_lengths_and_markers_are_recognised():
    cache, table, lengths = guessed(paged, *PAGED).values()
    pages, size, _ = cache.shape.split()
    assert (table.index, table.distinct) == (pages, True)
    assert set(lengths.lengths.split("*")) == {size, table.shape.split()[1]}

    def loss(logits, labels):
        return functional.cross_entropy(logits, labels, ignore_index=-7, reduction="none")

    def plain(logits, labels):
        return functional.cross_entropy(logits.reshape(-1, logits.shape[-1]), labels)

    example = randn(6, 10), tensor([1, 1, 4, 9, 0, 3])
    assert list(guessed(loss, *example)["labels"].also) == [-7]
    assert not guessed(plain, *example)["labels"].also


def test_index_of_a_loop_over_experts_is_found_though_nothing_raises():
    def experts(x, w, ids):
        return sum((ids == number)[:, None] * x * each for number, each in enumerate(w))

    inputs = guessed(experts, randn(9, 5), randn(4, 5), tensor([0, 1, 2, 2, 1, 0, 0, 1, 2]))
    assert inputs["ids"].index == inputs["w"].shape.split()[0]


def test_slots_of_a_cache_never_repeat():
    def store(rows, cache, slots):
        cache[slots] = rows

    calls = calls_of(store, example=(randn(3, 5), randn(40, 5), tensor([7, 30, 2])))
    assert all(len(set(slots.tolist())) == len(slots) for *_, slots in calls)
    assert max(len(slots) for *_, slots in calls) > 100


def test_offsets_stay_valid_and_cover_the_hard_splits():
    def reference(x, cu, max_seqlen):
        return segment_sums(x, cu)

    calls = calls_of(reference, example=(randn(20, 3), tensor([0, 7, 20]).int(), 13))
    for x, cu, longest in calls:
        assert (cu.dtype, cu[0], cu[-1], cu.diff().max()) == (torch.int32, 0, len(x), longest)
        assert cu.diff().min() >= 0
    lengths = [cu.diff().tolist() for _, cu, _ in calls]
    assert any(len(each) == 1 and each[0] > 1000 for each in lengths)
    assert any(0 in each for each in lengths)


def test_keys_stay_no_shorter_than_their_queries():
    def reference(q, k, cu_q, cu_k):
        return segment_sums(q, cu_q) + segment_sums(k, cu_k)

    example = randn(9, 3), randn(20, 3), tensor([0, 4, 9]), tensor([0, 7, 20])
    calls = calls_of(reference, example=example, domain=Domain(nonempty=True))
    assert all(((k.diff() >= q.diff()) & (q.diff() > 0)).all() for *_, q, k in calls)


def test_example_runs_first_with_its_own_strides():
    seen, x = [], randn(6, 10)[:, 2:9].T
    opvet.check(
        torch.exp,
        lambda x: seen.append((x.stride(), x.tolist())) or x.exp(),
        example=x,
        dtypes=["float32"],
    )
    assert seen[0] == (x.stride(), x.tolist())


def test_guess_pasted_beside_the_example_gives_the_same_cases():
    first = calls_of(paged, example=PAGED)
    second = calls_of(paged, example=PAGED, inputs=guessed(paged, *PAGED))
    assert len(first) == len(second)
    assert all(torch.equal(a[1], b[1]) for a, b in zip(first, second, strict=True))


@pytest.mark.parametrize("framework", [torch, np])
def test_state_that_the_reference_updates_must_be_updated(check, kinds, framework):
    def step(p, g):
        p -= 0.5 * g

    example = tuple(framework.asarray(randn(4, 8).numpy()) for _ in range(2))
    options = {"example": example, "backend": framework.__name__}
    assert check(step, step, **options).status == "pass"
    assert "value" in kinds(check(step, lambda p, g: None, **options))


def test_reference_that_works_in_place_on_what_it_returns_asks_no_such_thing(check):
    assert check(lambda x: x.relu_(), torch.relu, example=randn(4, 8)).status == "pass"


def test_input_stays_float32_where_the_reference_needs_that(check):
    def reference(x, w):
        return x.float() @ w

    result = check(reference, reference, "bfloat16", example=(randn(4, 8), randn(8, 3)))
    assert result.status == "pass"
    assert "w kept float32" in result.message


def test_multiple_is_kept_if_the_kernel_raises_but_not_if_it_errs(check, kinds):
    def chunked(x):
        return x.unflatten(1, (-1, 64)).flatten(1) * 2 if len(x) else x * 2

    def lossy(x):
        return x * 2 * (torch.arange(x.shape[1]) < x.shape[1] // 64 * 64)

    result = check(lambda x: x * 2, chunked, example=randn(3, 128))
    assert result.status == "pass"
    assert "unless x.shape[1] is a multiple of 64" in result.message
    assert kinds(check(lambda x: x * 2, lossy, example=randn(3, 128))) >= {"value"}


def test_lists_of_tensors(check, kinds):
    def reference(xs, named):
        return [x * named["scale"] for x in xs]

    def first_only(xs, named):
        return [xs[0] * named["scale"], xs[1] * 1]

    inputs = {"xs": ["a", "b c"], "named": {"scale": ""}}
    example = [randn(3), randn(4, 5)], {"scale": randn(())}
    for options in ({"example": example}, {"inputs": inputs}):
        assert check(reference, reference, **options).status == "pass"
        assert "value" in kinds(check(reference, first_only, **options))


def test_function_makes_each_problem_and_is_called_again_to_shrink(check):
    def make(rng, rows=4, n=6):
        assert n % 2 == 0
        return randn(rows, n), torch.from_numpy(rng.permutation(n)), n

    def reference(x, order, n):
        assert sorted(order.tolist()) == list(range(n))
        return x[:, order]

    def kernel(x, order, n):
        return x[:, order.clamp(max=99)]

    assert check(reference, reference, example=make).status == "pass"
    first, again = (check(reference, kernel, example=make) for _ in range(2))
    assert first.status == "fail", first.message
    rows, n = first.details["findings"][0]["input"]["shapes"][0]
    assert (rows, 100 < n < 140) == (1, True)
    assert first.message == again.message


def test_buffers_and_width_of_a_module_vary(check, kinds):
    class Ignoring(nn.BatchNorm1d):
        def forward(self, x):
            return x * (1 + self.eps) ** -0.5 * self.weight + self.bias

    reference, example = nn.BatchNorm1d(6).eval(), randn(8, 6)
    assert "value" in kinds(check(reference, Ignoring(6).eval(), example=example))
    assert check(reference, nn.BatchNorm1d(6).eval(), example=example).status == "pass"

    class Norm(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.ones(64))
            self.register_buffer("steps", torch.arange(8.0))

        def forward(self, x):
            return x / x.shape[-1] * self.weight

    class Holding(Norm):
        def __init__(self):
            super().__init__()
            self.width = 64

        def forward(self, x):
            return x / self.width * self.weight

    assert "value" in kinds(check(Norm(), lambda x, w: x / 64 * w, example=randn(4, 64)))
    message = check(Norm(), Holding(), example=randn(4, 64)).message
    assert message.split("; ")[1] == "never varied: x.shape[1], the buffer steps"


def test_described_structures_hold():
    def reference(x, w, counts, order):
        return x.sum() + w.sum() + counts.sum() + order.sum()

    inputs = {
        "x": "h*g b+1",
        "w": Input("h|1 g", rows="probabilities"),
        "counts": Input("b", counts="h*g"),
        "order": Input("g", index="g", distinct=True),
    }
    calls = calls_of(reference, inputs=inputs, domain=Domain(finite=True))
    for x, w, counts, order in calls:
        assert (counts.sum(), len(counts) + 1) == x.shape
        assert sorted(order.tolist()) == list(range(w.shape[1]))
        assert torch.allclose(w.sum(1), torch.ones(len(w)))
    assert any(len(w) == 1 and len(x) > w.shape[1] for x, w, *_ in calls)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": {"x": "a+b"}}, 'cannot read the axis "a\\+b"'),
        ({"inputs": {"x": Input("n", offsets="m")}}, "dimension"),
        ({"inputs": {"x": Input("n", index="n", lengths="n")}}, "both index and lengths"),
        ({"inputs": {"x": Input("n", distinct=True)}}, "no index="),
        ({"inputs": {"x": Input("n", rows="stochastic")}}, "kind of row"),
        ({"inputs": {"x": Input("9", index="4", distinct=True)}}, "must hold 9"),
        ({"inputs": {"x": "n n"}, "example": randn(2, 3)}, r"shape \(2, 3\) in the example"),
        ({"inputs": {"x": Input("n", low=0)}, "example": -rand(3)}, "outside low and high"),
        ({"example": lambda rng, n: randn(n)}, "sizes with defaults"),
        ({"example": randn(3), "overwrites": ["y"]}, "tensor"),
    ],
)
def test_bad_description_is_named(options, message):
    with pytest.raises(opvet.UsageError, match=message):
        opvet.check(lambda x: x * 2, lambda x: x * 2, backend="torch", **options)


def test_one_limit_holds_for_every_dimension():
    limits = Domain(max_size={"*": 20, 0: 3})
    calls = calls_of(torch.mm, example=(randn(2, 5), randn(5, 7)), domain=limits)
    assert np.max([(*a.shape, *b.shape) for a, b in calls], 0).tolist() == [3, 20, 20, 20]


@pytest.mark.parametrize(
    ("reference", "kernel", "example"),
    [
        (lambda x: x.sort().values, lambda x: x * 1, torch.arange(24.0)),
        (torch.abs, torch.neg, -rand(24)),
        (lambda a, b: a @ b, lambda a, b: a @ b.abs(), (randn(3, 4), torch.eye(4))),
        (lambda p, g: p.sub_(g) * 0 + g, lambda p, g: g * 1, (randn(8), torch.zeros(8))),
        (lambda x: x > 0, lambda x: x >= 0, randn(8)),
        (lambda x: {"p": 2 * x, "q": 3 * x}, lambda x: {"q": 2 * x, "p": 3 * x}, randn(8)),
    ],
    ids=["arange", "negative", "eye", "zero update", "booleans", "swapped keys"],
)
def test_easy_example_hides_nothing(check, reference, kernel, example):
    assert check(reference, kernel, example=example, gradients=False).status == "fail"
    assert check(reference, reference, example=example, gradients=False).status == "pass"


def test_pass_names_the_range_and_the_order_that_it_kept(check):
    def reference(x, edges, p):
        return torch.searchsorted(edges, x) * p.log()

    example = randn(5), torch.linspace(-3, 3, 14), rand(5)
    message = check(reference, reference, example=example, gradients=False).message
    assert "kept edges in rows (ascending), p in [" in message


def test_dicts_are_matched_by_key_and_complex_inputs_meet(check):
    def reference(a, b):
        return {"sum": a + b, "product": a * b}

    def kernel(a, b):
        return {"product": a * b, "sum": a + b}

    example = tuple(randn(2, 8, dtype=torch.complex64))
    assert check(reference, kernel, "complex64", example=example).status == "pass"
    opvet.assert_matches(reference, example, kernel(*example))


def test_both_operands_are_broadcast_on_each_axis():
    calls = calls_of(lambda a, b: a + b, example=(randn(5, 7), randn(1, 7)))
    ways = {
        tuple((m > n) - (m < n) for m, n in zip(a.shape, b.shape, strict=True)) for a, b in calls
    }
    assert ways >= set(itertools.product((-1, 0, 1), repeat=2))
