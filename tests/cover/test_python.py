"""Real runs of coverage.py."""

import sys

import pytest

MODULE = '''\
    import sys


    def scale(x):
        """Scale x."""
        if x < 0:
            raise ValueError(
                # Say why.
                "negative",
            )
        return 2 * x


    def debug():  # pragma: no cover
        print("debug")


    def later():
        return 0


    if len(sys.argv) > 1:
        later()
    else:
        scale(1)
'''


def coverage(work, *arguments):
    return work.run(sys.executable, "-m", "coverage", *arguments)


def test_data_file_xml_and_tracefile_agree_with_coverage_itself(work):
    work.start()
    work.commit({"pkg/op.py": MODULE})
    coverage(work, "run", "--branch", "pkg/op.py")
    coverage(work, "xml")
    coverage(work, "lcov")
    before = (work.root / ".coverage").read_bytes()
    for data in (".coverage", "coverage.xml", "coverage.lcov"):
        assert work.gate(data).counts == (10, 7, {"pkg/op.py": [7, 19, 23]})
    ours, theirs = work.export("capture", ".coverage"), (work.root / "coverage.lcov").read_text()
    assert list(work.tagged(ours).values()) == list(work.tagged(theirs).values())
    assert list(work.tagged(ours, "FNDA").values()) == [{"scale": 1, "later": 0}]
    assert "BRF:4\nBRH:2" in ours
    assert "BRF:4\nBRH:2" in theirs
    assert (work.root / ".coverage").read_bytes() == before


def test_changed_continuation_line_owes_its_statement_and_a_comment_in_it_does_not(work):
    work.start({"op.py": MODULE})
    coverage(work, "run", "op.py")
    coverage(work, "xml")
    for data in (".coverage", "coverage.xml"):
        work.write({"op.py": MODULE.replace("negative", "below zero")})
        assert work.gate(data).counts == (1, 0, {"op.py": [7]})
        work.write({"op.py": MODULE.replace("Say why", "Explain").replace("Scale x", "Double x")})
        assert work.gate(data).counts == (0, 0, {})


def test_parallel_files_add_up_and_stay(work):
    work.start()
    work.commit({"op.py": MODULE})
    coverage(work, "run", "-p", "op.py")
    coverage(work, "run", "-p", "--branch", "op.py", "later")
    files = sorted(work.root.glob(".coverage.*"))
    for data in (files, [work.root]):
        assert work.gate(*data).counts == (10, 9, {"op.py": [7]})
    assert sorted(work.root.glob(".coverage*")) == files


def test_projects_own_exclusions_apply(work):
    work.start({".coveragerc": "[report]\nexclude_also = raise ValueError\n"})
    work.commit({"op.py": MODULE})
    coverage(work, "run", "op.py")
    assert work.gate(".coverage").details["missing"] == {"op.py": [19, 23]}


def test_truncated_or_stale_data_is_refused(work):
    work.start()
    work.commit({"op.py": MODULE})
    coverage(work, "run", "op.py")
    whole = (work.root / ".coverage").read_bytes()
    for size in (100, 4096, len(whole) - 512, len(whole) - 1):
        work.gate(work.data(whole[:size], "cut")).refused("cut", "truncated")
    work.write({"op.py": "    # Moved down.\n" + MODULE})
    work.gate(".coverage").refused("stale")


def test_line_of_a_string_that_looks_like_a_comment_is_not_stale(work):
    work.start()
    work.commit({"op.py": 'x = 1\ntext = f"""\n# {x}\n"""\n'})
    coverage(work, "run", "op.py")
    assert work.gate(".coverage").counts == (2, 2, {})


def test_function_added_after_the_run_is_missed(work):
    work.start({"op.py": "x = 1\n"})
    work.commit({"op.py": "x = 1\ndef f():\n    return x\n"})
    assert work.gate(work.trace({"op.py": {1: 1}})).counts == (2, 0, {"op.py": [2, 3]})


@pytest.mark.parametrize("text", [b"print 'old'\n", b"x = '\xff'\n", b"x = 1\0\n"])
def test_source_that_does_not_parse_is_judged_line_by_line(work, text):
    work.start({"b.py": "x = 1\n"})
    work.commit({"a.py": text})
    for data in ({"a.py": {1: 0}}, {"b.py": {1: 1}}):
        answer = work.gate(work.trace(data))
        assert answer.counts == (1, 0, {"a.py": [1]})
        assert "cannot parse" in answer.output
