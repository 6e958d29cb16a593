import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opvet.cluster.counters import CoverageFile, CoverageReceiver
from opvet.cover.formats import gcda
from opvet.errors import UsageError

SOURCE = """
int never(int n) { return n ? 3 : 4; }
int rarely(int n) { return n * 2; }
int main(int count, char **words) {
  int sum = 0;
  for (int i = 0; i < count * 5; i++) sum += count > 1 ? rarely(i) : 1;
  return count > 9 ? never(sum) : 0;
}
"""


@pytest.fixture(scope="module", params=["gcc", "clang"])
def runs(request, tmp_path_factory):
    """The counters of two runs apart, and what the compiler's own library makes of both."""
    folder = tmp_path_factory.mktemp("gcda")
    (folder / "a.c").write_text(SOURCE)
    if not shutil.which(request.param):
        pytest.skip(f"{request.param} is not installed")
    subprocess.run([request.param, "--coverage", "-c", "a.c"], cwd=folder, check=True)
    if subprocess.run([request.param, "--coverage", "a.o"], cwd=folder).returncode:
        pytest.skip(f"{request.param} lacks its coverage library")

    def counters(*calls):
        (folder / "a.gcda").unlink(missing_ok=True)
        for words in calls:
            subprocess.run([folder / "a.out", *words], cwd=folder, check=True)
        return (folder / "a.gcda").read_bytes()

    return folder, counters(""), counters("x"), counters("", "x")


def test_sums_equal_those_of_the_compilers_library(runs, tmp_path):
    _, first, second, both = runs
    assert len({first, second, both}) == 3
    assert gcda.merge(second, first, "a.gcda") == both
    for content in (first, second):
        gcda.add_to(str(tmp_path / "a.gcda"), content)
    assert (tmp_path / "a.gcda").read_bytes() == both


def test_an_older_builds_counters_are_replaced(runs, tmp_path):
    _, first, second, _ = runs
    (tmp_path / "a.gcda").write_bytes(first[:8] + b"old!" + first[12:])
    gcda.add_to(str(tmp_path / "a.gcda"), second)
    assert (tmp_path / "a.gcda").read_bytes() == second


@pytest.mark.parametrize("fault", ["truncated", "ran another build"])
def test_unsound_counters_are_left_out_and_named(runs, fault):
    folder, first, second, _ = runs
    (path := folder / "a.gcda").write_bytes(first)
    content = second[:-9] if fault == "truncated" else second[:8] + b"else" + second[12:]
    receiver = CoverageReceiver()
    receiver.keep(CoverageFile(str(path), content, str(folder / "a.gcno")), "w")
    assert path.read_bytes() == first
    assert fault in receiver.notes()[0]


@given(st.integers(16, 400), st.binary(max_size=4))
def test_damage_gives_no_traceback(runs, position, noise):
    _, first, second, both = runs
    try:
        merged = gcda.merge(first, second[:position] + noise + second[position + 4 :], "a.gcda")
    except UsageError:
        return
    assert merged[:16] == both[:16]
