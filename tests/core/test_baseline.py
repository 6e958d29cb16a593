import pytest

from opvet.baseline import Baseline
from opvet.errors import UsageError
from opvet.results import Result, Status

TEXT = """schema = 1

[[known]]
id = "exp/*/float16/*"
kinds = ["value"]
reason = "tracked upstream"

[[known]]
id = "log[1]"
kinds = ["shape"]
reason = "будет исправлено"
"""


@pytest.fixture
def read(tmp_path):
    def from_text(text=TEXT, encoding="utf-8"):
        path = tmp_path / "known.toml"
        path.write_bytes(text.encode(encoding))
        return Baseline.read(path, lambda result: result.details["kinds"])

    return from_text


def failure(name, *kinds, status=Status.FAIL):
    return Result(name, status, details={"kinds": kinds})


@pytest.mark.parametrize(
    ("result", "status"),
    [
        (failure("exp/torch/cpu/float16/eager", "value"), "known"),
        (failure("exp/torch/cpu/float16/eager", "value", "shape"), "fail"),
        (failure("exp/torch/cpu/bfloat16/eager", "value"), "fail"),
        (failure("exp/torch/cpu/float16/eager", status=Status.ERROR), "error"),
        (failure("log[1]", "shape"), "known"),
        (failure("log1", "shape"), "fail"),
    ],
)
def test_only_listed_kinds_in_listed_results_are_known(read, result, status):
    assert read(TEXT.replace("\n", "\r\n"), "utf-8-sig").apply(result).status == status


def test_entries_that_pass_or_match_nothing_are_reported(read):
    baseline = read()
    baseline.apply(Result("log[1]", Status.PASS))
    assert baseline.notes() == [
        "stale baseline entry: log[1] no longer fails with shape",
        "baseline entries that match nothing judged: exp/*/float16/*",
    ]


def test_rewriting_keeps_entries_for_what_did_not_run(read, tmp_path):
    baseline = read()
    baseline.apply(Result("log[1]", Status.PASS))
    baseline.apply(failure('new "one"', "ties"))
    baseline.write(tmp_path / "new.toml")
    entries = read((tmp_path / "new.toml").read_text()).entries
    assert [(e.id, e.kinds) for e in entries] == [
        ("exp/*/float16/*", ["value"]),
        ('new "one"', ["ties"]),
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            'kinds = ["shape"]',
            'knids = ["shape"]',
            r'known.toml:10: unknown key "knids"(.|\n)*"kinds"',
        ),
        ('kinds = ["shape"]', 'kinds = "shape"', r"known.toml:10: .*array"),
        ("tracked upstream", " ", r"known.toml:6: known.0.reason"),
        ("schema = 1", "schema = 2", r"known.toml:1: schema"),
        ('"log[1]"', "log", r"not valid TOML.*line 9"),
    ],
)
def test_mistake_is_named_with_its_line(read, old, new, message):
    with pytest.raises(UsageError, match=message):
        read(TEXT.replace(old, new))
