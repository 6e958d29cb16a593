"""An outside package's slips in declaring a backend are named."""

from importlib.metadata import EntryPoint

import pytest

from opvet import backends
from opvet.errors import UsageError


@pytest.mark.parametrize("target", ["NumPy", "BACKEND"], ids=["a class", "another name"])
def test_an_entry_point_must_be_a_backend_of_its_name(monkeypatch, target):
    entry = EntryPoint("mine", f"opvet.backends.numpy.backend:{target}", "opvet.backends")
    monkeypatch.setattr(backends, "_registered", lambda: {"mine": entry})
    with pytest.raises(UsageError, match="is not a backend of that name"):
        backends.load("mine")
