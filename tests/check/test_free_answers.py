"""Answers that are not unique: tied positions, factorisations, and a user's own criterion."""

import numpy as np
import pytest
import torch

import opvet
from opvet import Domain

SMALL = Domain(max_size={"*": 40})
ROWS = Domain(max_size={0: 16, 1: 64}, min_size={1: 3})


def randn(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


def last_of_equals(x, k):
    values, positions = x.flip(-1).sort(dim=-1, descending=True, stable=True)
    return values[..., :k], x.shape[-1] - 1 - positions[..., :k]


def route(logits):
    weights, experts = logits.float().softmax(-1).topk(3, -1)
    return weights / weights.sum(-1, keepdim=True), experts.to(torch.int32)


def router(spoil):
    def kernel(logits):
        scores, experts = last_of_equals(logits.float(), 3)
        return scores.softmax(-1), spoil(scores, experts).to(torch.int32)

    return kernel


def twice(scores, experts):
    return torch.where(scores == scores[..., :1], experts[..., :1], experts)


def astray(scores, experts):
    return torch.where(scores == scores.roll(1, -1), experts - 1, experts)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_tied_experts_come_in_any_order_but_only_once(check, kinds, dtype):
    options = {"example": randn(6, 8), "domain": ROWS, "dtype": dtype, "gradients": False}
    assert check(route, router(lambda _, experts: experts), **options).status == "pass"
    assert "names twice" in check(route, router(twice), **options).message
    assert "ties" in kinds(check(route, router(astray), **options))


def test_catalogue_topk_must_point_at_its_values(check):
    def kernel(spoil):
        def topk(x, k):
            values, positions = last_of_equals(x, k)
            return values, spoil(values, positions)

        return topk

    assert check("topk", kernel(lambda _, positions: positions)).status == "pass"
    assert "names twice" in check("topk", kernel(twice)).message
    x, values = torch.tensor([[1.0, 5, 5, 0]]), torch.tensor([[5.0, 5]])
    opvet.assert_matches("topk", x, (values, torch.tensor([[2, 1]])), attributes={"k": 2})
    for positions, text in (([2, 0], "the value is 1, want 5"), ([2, 4], "no position among 4")):
        with pytest.raises(AssertionError, match=text):
            opvet.assert_matches(
                "topk", x, (values, torch.tensor([positions])), attributes={"k": 2}
            )


def test_positions_that_are_all_tied_are_still_judged():
    def reference(x):
        return x.topk(2).indices

    opvet.assert_matches(reference, torch.ones(1, 4), torch.tensor([[3, 1]]))
    with pytest.raises(AssertionError, match="names twice"):
        opvet.assert_matches(reference, torch.ones(1, 4), torch.tensor([[3, 3]]))


def test_unsorted_topk_takes_any_order_with_its_gradient(check):
    def reference(x):
        return x.sigmoid().topk(3, sorted=False)

    def rising(x):
        return [each.flip(-1) for each in x.sigmoid().topk(3)]

    def unpaired(x):
        values, positions = x.sigmoid().topk(3)
        return values, positions.flip(-1)

    options = {"example": randn(6, 8), "domain": ROWS}
    result = check(reference, rising, **options)
    assert result.status == "pass", result.message
    assert "gradient of x" in result.details["resolution"]
    assert check(reference, unpaired, **options).status == "fail"


def signs(values):
    return (-1) ** torch.arange(values.shape[-1])


def flipped_qr(x):
    q, r = torch.linalg.qr(x)
    return q * signs(q), r * signs(q)[:, None]


def flipped_svd(x):
    u, s, vh = torch.linalg.svd(x, full_matrices=False)
    return u * signs(s), s, vh * signs(s)[:, None]


def flipped_eigh(x):
    w, v = torch.linalg.eigh(x)
    return w, v * signs(w)


@pytest.mark.parametrize(
    ("name", "kernel"), [("qr", flipped_qr), ("svd", flipped_svd), ("eigh", flipped_eigh)]
)
def test_flipped_signs_pass_with_their_gradients(check, kinds, name, kernel):
    result = check(name, kernel)
    assert result.status == "pass", result.message
    assert max(result.details["resolution"].values()) < 1e-3
    assert "gradient of x" in result.details["resolution"]
    assert kinds(check(name, lambda x: kernel(x * 1.01 - x.detach() * 0.01))) >= {"backward-value"}


def by_cholesky(x):
    """Forms the square, and so loses orthogonality with the square of the condition number."""
    if x.shape[-2] < x.shape[-1]:
        return torch.linalg.qr(x)
    _q, r = torch.linalg.qr(x)
    r, failed = torch.linalg.cholesky_ex(x.mT @ x, upper=True)
    return torch.linalg.qr(x) if failed.any() else (x @ torch.linalg.inv(r), r)


def half_flipped(x):
    u, s, vh = torch.linalg.svd(x, full_matrices=False)
    return u * signs(s), s, vh


def unpivoted(x):
    p, lower, upper = torch.linalg.lu(x)
    if x.shape[-2:] != (2, 2) or (x[..., 0, 0] == 0).any():
        return p, lower, upper
    ratio = x[1, 0] / x[0, 0]
    lower = torch.tensor([[1, 0], [ratio, 1]])
    return torch.eye(2), lower, torch.linalg.solve(lower, x).triu()


@pytest.mark.parametrize(
    ("name", "kernel", "text"),
    [
        ("qr", by_cholesky, "the columns of Q are not orthonormal"),
        ("qr", lambda x: (torch.linalg.qr(x).Q, torch.linalg.qr(x).R * 1.001), "Q R is not"),
        ("svd", half_flipped, "U S Vh is not the matrix"),
        ("eigh", lambda x: [each.flip(-1) for each in torch.linalg.eigh(x)], "do not ascend"),
        ("cholesky", lambda x: -torch.linalg.cholesky(x), "the diagonal is not positive"),
        ("cholesky", lambda x: torch.linalg.cholesky(x) + x.triu(1), "L Lh is not the matrix"),
        ("lu", lambda x: (torch.linalg.lu(x).P.mT, *torch.linalg.lu(x)[1:]), "P L U is not"),
    ],
)
def test_wrong_factors_fail_by_what_defines_them(check, name, kernel, text):
    assert text in check(name, kernel, gradients=False).message


def test_lu_must_pivot():
    x = torch.tensor([[1e-3, 1.0], [1.0, 1.0]])
    with pytest.raises(AssertionError, match="a pivot is not its column's largest"):
        opvet.assert_matches("lu", x, unpivoted(x))


def test_own_reference_that_returns_factors_is_judged_the_same_way(check):
    def reference(x):
        return torch.linalg.eigh(x + x.mT)

    def leading(x):
        return torch.linalg.svd(x, full_matrices=False).Vh.mT[:, :2]

    options = {"example": randn(6, 6), "domain": SMALL}
    result = check(reference, lambda x: flipped_eigh(x + x.mT), **options)
    assert result.status == "pass", result.message
    assert check(reference, lambda x: flipped_eigh(x + x.mT * 1.001), **options).status == "fail"
    x = randn(9, 5)
    opvet.assert_matches(leading, x, -leading(x))
    with pytest.raises(AssertionError, match="value"):
        opvet.assert_matches(leading, x, leading(x).flip(-1))
    factors = torch.linalg.lu_factor(x)
    opvet.assert_matches(torch.linalg.lu_factor, x, factors)
    with pytest.raises(AssertionError, match="P L U is not"):
        opvet.assert_matches(torch.linalg.lu_factor, x, (factors[0], factors[1].clamp(max=5)))
    q, r = np.linalg.qr(x.numpy())
    opvet.assert_matches(np.linalg.qr, x.numpy(), (-q, -r))


def test_eigenvalues_come_in_any_order():
    x = randn(7, 7)
    values, vectors = torch.linalg.eig(x)
    opvet.assert_matches(torch.linalg.eigvals, x, values.flip(0))
    opvet.assert_matches(torch.linalg.eig, x, (values.flip(0), vectors.flip(1) * 1j))
    with pytest.raises(AssertionError, match="value"):
        opvet.assert_matches(torch.linalg.eig, x, (values.flip(0), vectors))


def test_a_users_function_says_what_all_right_answers_agree_on(check):
    def basis(x):
        return torch.linalg.qr(x).Q * 1

    def other_basis(x):
        return torch.linalg.svd(x, full_matrices=False).U

    def projected(q, x):
        return q @ q.mT @ x, q.mT @ q

    options = {"example": randn(9, 4), "domain": SMALL, "judge_by": projected}
    result = check(basis, other_basis, **options)
    assert result.status == "pass", result.message
    assert "judge_by's value 0" in check(basis, lambda x: other_basis(x).flip(0), **options).message
    assert check(basis, lambda x: other_basis(x) * 1.001, **options).status == "fail"
    assert check(basis, other_basis, **options | {"judge_by": None}).status == "fail"
    with pytest.raises(opvet.UsageError, match="judge_by raises on the reference's own results"):
        check(basis, other_basis, **options | {"judge_by": lambda q: q.missing})


def first_of_equals(values, k):
    return [each[..., :k] for each in values.sort(dim=-1, descending=True, stable=True)]


def within_the_best_groups(logits, top=torch.topk):
    scores = logits.softmax(-1).unflatten(-1, (4, -1))
    chosen = torch.zeros_like(scores[..., 0]).scatter(1, top(scores.max(-1).values, 2)[1], 1)
    return tuple(top(scores.masked_fill(chosen[..., None] == 0, 0).flatten(1), 3))


def in_the_order_of_the_experts(logits, top=torch.topk):
    weights, experts = top(logits.softmax(-1), 2)
    experts, order = experts.sort(-1)
    return weights.gather(-1, order), experts


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("top", [first_of_equals, last_of_equals])
@pytest.mark.parametrize("route", [within_the_best_groups, in_the_order_of_the_experts])
def test_a_router_of_two_steps_may_break_ties_in_either(route, top, dtype):
    logits = torch.randn(12, 400, generator=torch.Generator().manual_seed(0))
    # Many equal scores, few distinct ones, and scores that underflow.
    logits[0], logits[1], logits[2] = 1.5, logits[1].round().clamp(max=1), logits[2] * 3000
    logits = logits.to(dtype).requires_grad_()

    def judge(kernel):
        results, upstream = kernel(logits), torch.linspace(1, 2, 36, dtype=dtype).view(12, 3)
        upstream = upstream[:, : results[0].shape[-1]]
        gradients = torch.autograd.grad(results[0], logits, upstream)
        opvet.assert_matches(
            route, (logits,), results, upstream=(upstream, None), gradients=gradients
        )

    def runners_up(values, k):
        return top(values, k)[0], top(values, k + 1)[1][..., 1:]

    judge(lambda x: route(x, top))
    with pytest.raises(AssertionError, match="result"):
        judge(lambda x: route(x, runners_up))
    with pytest.raises(AssertionError, match="gradient"):
        judge(lambda x: route(x + (x - x.detach()) / 4, top))


def test_a_reference_of_integers_alone_runs_without_autograd(check):
    def median_position(weights):
        totals = torch.cumsum(weights.abs(), -1, out=torch.empty_like(weights))
        return (totals < totals[..., -1:] / 2).sum(-1)

    assert check(median_position, median_position, example=torch.rand(6, 16)).status == "pass"
