import pytest
import torch

import opvet

torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


@pytest.fixture
def check():
    """Check a PyTorch kernel in one dtype, and give that cell's result."""

    def run(operator, kernel=None, dtype="float32", **options):
        (result,) = opvet.check(
            operator, kernel, **{"backend": "torch", **options}, dtypes=[dtype]
        ).results
        return result

    return run


@pytest.fixture
def kinds():
    def of(*results):
        return {
            finding["kind"] for result in results for finding in result.details.get("findings", ())
        }

    return of
