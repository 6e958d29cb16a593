import contextlib
import warnings

import pytest
import torch

torch.set_num_threads(1)


@pytest.fixture
def planted():
    """Override a CPU kernel with itself and a fault, which changes its first result in place."""

    @contextlib.contextmanager
    def plant(func, fault):
        sound = torch.library.get_kernel(func, "CPU")

        def kernel(keys, *args, **kwargs):
            result = sound.call_boxed(keys, *args, **kwargs)
            results = result if isinstance(result, tuple) else [result]
            fault(next(each for each in results if each is not None), *args)
            return result

        with torch.library._scoped_library("aten", "IMPL") as library:
            with warnings.catch_warnings(action="ignore"):
                library.impl(func, kernel, "CPU", with_keyset=True)
            yield

    return plant
