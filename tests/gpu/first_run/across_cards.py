"""A small suite for `opvet run`: tests get their own cards, whose tensor cores fit the model."""

import os

import pytest
import torch

import opvet

DEVICE = os.environ.get("FIRST_RUN_DEVICE", "cuda")


def test_it_sees_only_its_own_card():
    assert getattr(torch, DEVICE).device_count() == 1


@pytest.mark.cards(2)
def test_the_second_card_is_made_current():
    def kernel(x):
        assert getattr(torch, DEVICE).current_device() == 1
        return x.abs()

    assert opvet.check("abs", kernel, backend="torch", devices=f"{DEVICE}:1", dtypes="float32")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("k", [512, 8192])
def test_long_products_of_positive_terms(dtype, k):
    a, b = torch.rand(32, k).to(DEVICE, dtype), torch.rand(k, 32).to(DEVICE, dtype)
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    opvet.assert_matches("matmul", (a, b), a @ b)


def test_an_example_with_labels_leaves_the_device_working():
    example = torch.randn(8, 10).to(DEVICE), torch.randint(10, (8,)).to(DEVICE)
    loss = torch.nn.functional.cross_entropy
    assert opvet.check(lambda x, y: loss(x, y), loss, example=example, dtypes="float32")
