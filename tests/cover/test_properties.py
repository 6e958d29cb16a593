"""Seeded properties of the parsers."""

import json

from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from opvet.cover import approval, owed
from opvet.cover.formats import cobertura, lcov
from opvet.cover.record import combine
from opvet.cover.source.file import Source

RECORD = (
    b"\nFN:1,f\nFN:5,g\nFNDA:2,f\nFNDA:0,g\nDA:1,2\nDA:2,2\nBRDA:2,0,0,2\nBRDA:2,e0,1,0"
    b"\nDA:6,0\nBRDA:6,0,0,-\nDA:7,1\nLF:4\nLH:3"
)
NOISE = [b"", *(bytes([byte]) for byte in b",\n-019DA:e .\t"), b"\nDA:", b",3", b"\nBRDA:"]
EDITS = st.lists(
    st.tuples(st.integers(1, len(RECORD)), st.integers(0, 3), st.sampled_from(NOISE)), max_size=3
)
COMMIT = "a" * 40

shared_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def read(text):
    try:
        return combine([lcov.parse(text, "data", [])], "a.cc")
    except lcov.BadLineError:
        return None


@settings(max_examples=200)
@given(EDITS)
@example([(RECORD.index(b"\nDA:2,2"), 7, b",3\nDA:4")])
@example([(RECORD.index(b"\nFNDA:0,g"), 9, b",2\nFNDA:g")])
@example([(RECORD.index(b"DA:2,2"), 3, b"D1A:")])
def test_reading_a_record_by_columns_equals_reading_it_by_lines(edits):
    text = RECORD
    for place, length, noise in edits:
        text = text[:place] + noise + text[place + length :]
    # No column holds an indented line.
    record = read(text)
    assert record == read(text.replace(b"\n", b"\n "))
    if record:
        assert lcov.render(read(lcov.render(record))) == lcov.render(record)


SITES = st.tuples(
    st.integers(1, 3), st.sampled_from(["0", "e0"]), st.sampled_from(["0", "f(a, b)"])
)


@given(st.lists(st.lists(st.tuples(SITES, st.sampled_from(["-", 0, 1, 2**64]))), min_size=1))
def test_branches_add_up_in_any_order(runs):
    runs, totals = [runs[0], *runs], {}
    for site, count in (row for run in runs for row in run):
        known = totals.get(site, "-")
        totals[site] = count if known == "-" else known if count == "-" else known + count

    def spell(rows):
        return [f"BRDA:{line},{block},{arm},{count}" for (line, block, arm), count in rows]

    records = [lcov.parse("\n".join(["", *spell(run)]).encode(), "data", []) for run in runs]
    written = lcov.render(combine(records, "a.cc")).decode().splitlines()
    assert sorted(row for row in written if "BRDA" in row) == sorted(spell(totals.items()))
    if totals:
        assert f"BRH:{sum(count not in ('-', 0) for count in totals.values())}" in written


@shared_folder
@given(st.dictionaries(st.text("aé &'核", min_size=1), st.dictionaries(*[st.integers(1, 99)] * 2)))
def test_cobertura_keeps_every_name_and_count(tmp_path, files):
    classes = "".join(
        f'<class filename="x{name.replace("&", "&amp;")}.c"><lines>'
        + "".join(f'<line hits="{hits}" number="{line}"/>' for line, hits in counts.items())
        + "</lines></class>"
        for name, counts in files.items()
    )
    path = tmp_path / "c.xml"
    path.write_bytes(f"<coverage>{classes}</coverage>".encode())
    entries = cobertura.read(path, "c.xml", bool, [])
    assert {one.paths[0][1:-2]: one.load(path).by_line() for one in entries} == files


@shared_folder
@given(
    st.lists(
        st.tuples(
            st.sampled_from(
                ["APPROVED", "approved", "CHANGES_REQUESTED", "DISMISSED", "commented"]
            ),
            st.sampled_from([COMMIT, "b" * 40, None]),
        ),
        max_size=5,
    ),
    st.randoms(),
)
def test_only_the_last_verdict_approves_in_any_order_of_reviews(tmp_path, history, random):
    reviews = [
        {"user": {"login": "Ada"}, "state": state, "commit_id": commit, "submitted_at": f"{time}"}
        for time, (state, commit) in enumerate(history)
    ]
    random.shuffle(reviews)
    path = tmp_path / "reviews.json"
    path.write_text(json.dumps(reviews, indent=1), encoding="utf-8-sig", newline="\r\n")
    verdicts = [(state.upper(), commit) for state, commit in history if state != "commented"]
    approved = verdicts[-1:] == [("APPROVED", COMMIT)]
    assert approval.approvers(path, COMMIT, tmp_path, []) == ({"ada"} if approved else set())


TOKENS = [
    *'{}();<>=:"\\fx\n\n\0',
    *("[]", 'R"(', ')"', "/*", "*/", "//", "M_M", "struct", "namespace", "__device__", "def"),
    *("\r\n", "\n#if A\n", "\n#else\n", "\n#endif\n", "void f() {\n"),
]


@shared_folder
@given(st.lists(st.sampled_from(TOKENS)), st.sampled_from(["a.cu", "a.h", "a.py"]), st.booleans())
def test_any_source_owes_only_lines_that_it_has(tmp_path, tokens, name, known):
    source = Source(" ".join(tokens).encode())
    lines = list(range(1, len(source.lines) + 1))
    record = read(b"\nDA:1,1") if known else None
    found = owed.judge(name, lines, source, record, tmp_path, [])
    assert {*found.counts, *found.unmeasurable} <= set(lines)
    assert all(line == 1 and known for line, count in found.counts.items() if count)
