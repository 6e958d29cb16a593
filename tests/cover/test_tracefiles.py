"""Reading lcov and Cobertura files, and merge and extract."""

import gzip
from collections import Counter

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

CLEAN = (
    "TN:\nSF:a.cc\nFN:1,f\nFN:5,g\nFNDA:2,f\nFNDA:0,g\nFNF:2\nFNH:1\nBRDA:2,0,0,2\nBRDA:2,0,1,0\n"
    "BRDA:6,0,0,-\nBRF:3\nBRH:1\nDA:1,2\nDA:2,2\nDA:6,0\nLF:3\nLH:2\nend_of_record\n"
)
XML = """<?xml version="1.0"?><!DOCTYPE coverage SYSTEM "coverage-04.dtd">
<coverage><sources>{}</sources><packages><package><classes><class filename="a.cc">
<methods><method name="f" signature="(int, int)"><lines><line number="1" hits="3"/>
<line number="2" hits="3"/></lines></method></methods>
<lines><line number="1" hits="3"/><line number="2" hits="3" condition-coverage="50% (1/2)"/>
<line number="3" hits="0"/></lines></class></classes></package></packages></coverage>"""

shared_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def record(*lines):
    return "\n".join(["SF:a.cc", *lines, "end_of_record\n"])


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN.removeprefix("TN:\n").rstrip(),
        CLEAN.replace("\n", " \n\n# SF:b.cc\n"),
        CLEAN.replace("LF:3", "LF:99").replace("DA:1,2\nDA:2,2", "DA:2,1\nDA:1,2.0\nDA:2,1"),
        CLEAN.replace("LH:2", "LH:3"),
        CLEAN.replace("FN:1,f\nFN:5,g", "FN:1,3,f\nFN:5,7,g"),
        CLEAN.replace(
            "FN:1,f\nFN:5,g\nFNDA:2,f\nFNDA:0,g", "FNL:0,1,3\nFNA:0,2,f\nFNL:1,5\nFNA:1,0,g"
        ),
    ],
)
@pytest.mark.parametrize("job", ["merge", "extract"])
def test_forms_of_one_tracefile_agree(work, job, text):
    assert work.export(job, work.data(text)) == CLEAN


def test_compressed_and_piped_tracefiles(work, cli):
    packed = gzip.compress(CLEAN.encode())
    assert work.export("merge", work.data(packed, "a.info.gz")) == CLEAN
    work.cover("merge", work.data(packed[:-9], "b.info.gz"), "-o", "x").refused("truncated")
    piped = cli(shell=f"cat {work.data(CLEAN)} | opvet cover merge /dev/stdin -o /dev/stdout")
    assert piped.stdout == CLEAN


@shared_folder
@given(st.data())
def test_merge_is_the_sum_of_any_records(work, data):
    row = st.tuples(st.sampled_from(["DA", "DA", "FNDA"]), st.integers(1, 6), st.integers(0, 2**64))
    records = data.draw(st.lists(st.tuples(st.sampled_from("ab"), st.lists(row)), min_size=1))
    sums, text = {"DA": {}, "FNDA": {}}, ""
    for path, rows in records:
        text += f"SF:{path}\n" + "".join(f"FN:{n},{n}f\n" for tag, n, _ in rows if tag == "FNDA")
        totals = {tag: files.setdefault(path, Counter()) for tag, files in sums.items()}
        for tag, n, count in rows:
            text += f"DA:{n},{count}\n" if tag == "DA" else f"FNDA:{count},{n}f\n"
            totals[tag][n if tag == "DA" else f"{n}f"] += count
        text += "end_of_record\n"
    merged = work.export("merge", work.data(text))
    assert {tag: work.tagged(merged, tag) for tag in sums} == sums


@shared_folder
@given(st.sampled_from([CLEAN, XML]), st.integers(0, 500), st.integers(0, 9), st.binary(max_size=3))
def test_damaged_input_never_crashes(work, text, place, length, noise):
    place %= len(text)
    damaged = text.encode()[:place] + noise + text.encode()[place + length :]
    assert work.cover("merge", work.data(damaged), "-o", work.out / "x.info").code in (0, 2)


def test_records_across_and_beyond_the_read_window(work):
    files = {
        f"f{n}.cc": dict.fromkeys(range(1, size), n)
        for n, size in enumerate([9] * 4000 + [70000, 2])
    }
    assert work.tagged(work.export("merge", work.trace(files))) == files


def test_truncation_anywhere_is_found_even_in_a_record_that_is_not_wanted(work):
    work.start()
    work.commit({"b.cc": work.code(2)})
    whole = "SF:b.cc\nDA:2,1\nend_of_record\n"
    for cut in range(len("TN:\nS"), len(CLEAN) - 1, 7):
        work.gate(work.data(whole + CLEAN[:cut])).refused("data.info:", "truncated")
    for joined in (CLEAN[:40] + "\n" + whole, whole + CLEAN[30:] + whole, whole + CLEAN[30:]):
        work.gate(work.data(joined)).refused("data.info:", "truncated")


@pytest.mark.parametrize(
    "line",
    [
        "DA:2",
        "DA:2,x",
        "DA:x,1",
        "DA:-2,1",
        "DA:2,1DA:3,1",
        "DA:2,nan",
        "FN:2",
        "FNA:7,1,f",
        "2,1",
        "DA:2,1SF:b",
    ],
)
@pytest.mark.parametrize("job", ["merge", "extract"])
def test_malformed_line_is_named_and_nothing_is_overwritten(work, job, line):
    earlier = work.data("earlier", "out.info")
    data = work.data(record("DA:1,1", line, "DA:3,1"))
    work.cover(job, data, "-o", earlier).refused("data.info:3", line)
    assert earlier.read_text() == "earlier"


def test_negative_counts_are_clamped_before_they_are_added(work):
    assert "DA:1,3\n" in work.export("merge", work.data(record("DA:1,3") + record("DA:1,-5")))
    assert "negative" in work.said


def test_large_counts_never_overflow(work):
    assert "DA:1,6096487029\n" in work.export("merge", work.data(record("DA:1,6096487029")))
    assert "note" not in work.said
    assert f"DA:1,{2**65 - 2}\n" in work.export("merge", work.data(record(f"DA:1,{2**64 - 1}") * 2))
    assert "wrapped" in work.said


def test_names_with_commas_and_end_lines_that_disagree(work):
    text = record("FN:3,f<a, b>", "FNDA:1,f<a, b>") + record("FN:3,9,f<a, b>", "FNDA:2,f<a, b>")
    assert "FN:3,f<a, b>\nFNDA:3,f<a, b>\nFNF:1\n" in work.export("merge", work.data(text))


def test_branches_and_conditions_add_up(work):
    one = record("BRDA:1,0,0,-", "BRDA:1,0,1,-", "BRDA:2,e0,f(a, b),1", "MCDC:1,2,t,1,0,f(a, b)")
    merged = work.export("merge", work.data(one + one.replace("0,0,-", "0,0,4")))
    assert work.tagged(merged, "BRDA")["a.cc"] == {"1,0,0": "4", "1,0,1": "-", "2,e0,f(a, b)": "2"}
    assert "MCDC:1,2,t,2,0,f(a, b)\nMCF:1\nMCH:1" in merged


@pytest.mark.parametrize("lines", [("VER:1", "VER:2"), ("DA:1,1,aaa", "DA:1,1,bbb")])
def test_runs_of_different_sources_do_not_merge(work, lines):
    work.cover("merge", work.data("".join(map(record, lines))), "-o", "x").refused("stale")


def test_extract_selects_by_pattern_and_reports_idle_ones(work):
    names = ["/r/cinn/a.cc", "/r/cinn/a_test.cc", "/r/cinn/latest_op.cc", "/r/phi/b.cc"]
    data = work.trace({name: {1: 1} for name in names})
    for options in (["--include", "*/cinn/*"], ["--include", "cinn/*", "--root", "/r"]):
        text = work.export("extract", data, *options, "--exclude", "*_test.cc", "--exclude", "xpu")
        assert list(work.tagged(text)) == [names[0], names[2]]
        assert 'pattern "xpu" matches no file' in work.said
    work.cover("extract", data, "--include", "xpu", "-o", "x.info").refused("no file", '"xpu"')
    assert not (work.root / "x.info").exists()


def test_input_given_twice_counts_once(work):
    assert work.export("merge", work.data(CLEAN), work.out) == CLEAN


def test_capture_applies_branch_markers(work):
    lines = [
        "a(); // LCOV_EXCL_BR_LINE",
        "b(); // LCOV_EXCL_EXCEPTION_BR_LINE",
        "c(); // LCOV_EXCL_LINE",
    ]
    work.write({"a.cc": "\n".join(lines)})
    rows = [f"BRDA:{n},0,0,1\nBRDA:{n},e0,1,0\nDA:{n},1" for n in (1, 2, 3)]
    text = work.export("capture", work.data(record("FN:3,c", "FNDA:1,c", *rows)))
    assert work.tagged(text, "BRDA")["a.cc"] == {"2,0,0": "1"}
    assert work.tagged(text)["a.cc"] == {1: 1, 2: 1}
    assert "FN" not in text


@pytest.mark.parametrize(
    ("sources", "path"),
    [("", "a.cc"), ("<source/>", "a.cc"), ("<source>\n C:\\w\\ </source>", "C:/w/a.cc")],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_cobertura_counts_each_line_once(work, sources, path, encoding):
    text = work.export("merge", work.data(XML.format(sources).encode(encoding), "c.xml"))
    assert work.tagged(text) == {path: {1: 3, 2: 3, 3: 0}}
    assert work.tagged(text, "FNDA")[path] == {"f(int, int)": 3}
    assert "BRF:2\nBRH:1" in text


def test_cobertura_root_is_the_one_that_has_the_file(work):
    work.start()
    work.commit({"x/a.cc": work.code(3)})
    data = work.data(XML.format("<source>/w/y</source><source>/w/x</source>"), "c.xml")
    assert work.gate(data).counts == (3, 2, {"x/a.cc": [3]})
    work.commit({"y/a.cc": work.code(3)})
    work.gate(data).refused("ambiguous")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (XML[:-20], "not valid XML"),
        (XML.replace(' hits="0"', ""), "hits"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><coverage/>', "entity"),
        ("<testsuites/>", "<testsuites>"),
        ("<coverage/>", "empty"),
        ('{"meta": {}}', "not a UTF-8 tracefile"),
    ],
)
def test_bad_xml_is_refused(work, text, cause):
    work.cover("merge", work.data(text, "c.xml"), "-o", "x").refused("c.xml", cause)
