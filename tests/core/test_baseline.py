import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opvet.baseline import Baseline
from opvet.errors import UsageError
from opvet.results import Result, Status
from opvet.wildcards import Wildcards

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


@given(st.lists(st.text("ab*", max_size=6), max_size=6), st.text("ab", max_size=8))
def test_patterns_match_as_their_regexes_do(patterns, name):
    regexes = [pattern.replace("*", ".*") for pattern in patterns]
    expected = [n for n, regex in enumerate(regexes) if re.fullmatch(regex, name)]
    assert Wildcards(patterns).matching(name) == expected


def test_many_stars_do_not_make_matching_slow(cli, tmp_path):
    pattern = "*a" * 30 + "*b"
    (tmp_path / "t.sh").write_text(f"# opvet: one command per line\n# name: {'a' * 90}\nfalse")
    (tmp_path / "b.toml").write_text(TEXT.replace("log[1]", pattern))
    (tmp_path / "opvet.toml").write_text(f'run.rule = [{{match = "{pattern}", timeout = 9}}]')
    assert cli(shell="ulimit -t 20; opvet run t.sh --devices cpu --baseline b.toml").code == 8


@pytest.fixture
def check(cli, tmp_path):
    """Check a tanh whose result `y` is spoilt by an expression, against b.toml."""

    def run(expression, *options):
        (tmp_path / "k.py").write_text(
            "import numpy as np, opvet\n"
            f"def k(x): y = np.tanh(x); return np.asarray({expression}, x.dtype)\n"
            'opvet.Check("tanh", k, backend="numpy", dtypes=["float32"])\n'
        )
        env = {"PYTHONDONTWRITEBYTECODE": "1"}
        return cli("check", "k.py", "-j0", "--baseline=b.toml", *options, env=env)

    return run


@pytest.mark.parametrize(
    ("recorded", "worse", "measure"),
    [
        ("y * 1.00001", "y * 2", "error"),
        ("y * 1.00001", "y * (2 if y.size > 999 else 1.00001)", "error"),
        ("y + 1e-5", "y * 1.01 + 1e-5", "error"),
        ("y * 1.00001", "y * np.where(abs(y) < 1e-9, 2, 1.00001)", "excess"),
        ("y * (2 if y.size > 999 else 1)", "y * 2", "share"),
    ],
)
def test_an_entry_accepts_only_the_size_that_it_recorded(check, recorded, worse, measure):
    check(recorded, "--write-baseline")
    assert check(recorded, "--seed=1").code == 0
    outcome = check(worse)
    assert outcome.code == 1
    assert f"worse than in the baseline: value: {measure} " in outcome.stdout
    check(worse, "--write-baseline")
    assert check(worse).code == 0


def test_an_entry_with_no_size_accepts_any_until_it_is_rewritten(check, tmp_path):
    entry = '[[known]]\nid = "tanh:k/numpy/cpu/float32/eager"\nkinds = ["value"]\nreason = "mine"'
    (tmp_path / "b.toml").write_text(entry)
    assert check("y * 2").code == 0
    check("y * 1.00001", "--write-baseline")
    assert 'reason = "mine"' in (tmp_path / "b.toml").read_text()
    assert check("y * 2").code == 1


def test_a_size_for_a_kind_that_is_not_listed_is_a_mistake(read):
    with pytest.raises(UsageError, match=r'known.toml:8: .*"vaule" has a size'):
        read(TEXT + "sizes.vaule = { error = 1e-5 }")


def test_writing_keeps_comments_but_those_of_dropped_entries(read, tmp_path):
    text = (
        "# Ours.\nschema = 1\n\n# The exponentials\n\n"
        '# Goes.\n[[known]]\nid = "a"\nkinds = ["value"]\nreason = "x"\n\n'
        '# Stays.\n[[known]]\nid = "b#1"\nkinds = ["value"]\nreason = "see #7"\n\n# The end.\n'
    )
    baseline = read(text.replace("# Stays.\n", "").replace('#7"', '#7"  # Stays.'))
    baseline.apply(Result("a", Status.PASS))
    baseline.write(path := tmp_path / "known.toml")
    kept = re.sub(r"(?s)# Goes.*?\n\n", "", text).replace('["value"]', '[\n    "value",\n]')
    assert path.read_text() == kept
    read(kept).write(path)
    assert path.read_text() == kept
