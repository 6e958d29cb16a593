"""Suites as people save them, and properties of their readers."""

from contextlib import suppress
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opvet.errors import UsageError
from opvet.run import cmake_regex, progress
from opvet.run.suites import commands, ctest_listing, gtest

HEADER = commands.HEADER


@pytest.fixture(scope="module")
def read_list(tmp_path_factory):
    path = tmp_path_factory.mktemp("lists") / "list.sh"

    def read_list(text):
        path.write_bytes(text.encode())
        return [(command.id, command.argv[:-1]) for command in commands.load(path)]

    return read_list


words = st.text("ab é測#'=", min_size=1).map(str.strip).filter(bool)


@given(
    st.lists(st.tuples(st.none() | words, words)),
    st.sampled_from(["", "\ufeff"]),
    st.sampled_from(["\n", "\r\n", " \t\n", "\n\n", "\n# why\n"]),
    st.sampled_from([HEADER, HEADER.upper(), "#opvet:  one command per line."]),
)
def test_a_command_list_reads_alike_however_it_is_saved(read_list, entries, mark, end, header):
    lines = ["#!/bin/bash -e", header]
    for name, word in entries:
        lines += [f"# name: {name}"] * bool(name) + [f"echo {word}"]
    assert read_list(mark + end.join(lines)) == [
        (name or f"echo {word}", ["/bin/bash", "-e", "-c", f"echo {word}"])
        for name, word in entries
    ]


@given(st.lists(st.sampled_from([HEADER, "#!", "# name:", *"\n\r\0\\&;= a"])))
def test_any_text_is_a_command_list_or_is_refused(read_list, pieces):
    with suppress(UsageError):
        read = read_list("".join(pieces))
        assert HEADER in pieces
        assert all(name and argv[-1] and "\0" not in "".join(argv) for name, argv in read)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("echo \\", "go on to the next line"),
        ("./test &", "background"),
        ("a\0b", "NUL"),
        *(
            (line, "would not reach the other lines")
            for line in ("set -e", "cd build", "export A=1;", 'A="b c"', ". ./env.sh")
        ),
    ],
)
def test_a_line_that_would_mean_something_else_alone_is_refused(read_list, line, cause):
    with pytest.raises(UsageError, match=f"list.sh:2: .*{cause}"):
        read_list(f"{HEADER}\n{line}\ntrue")


def test_lines_that_only_look_like_those_are_commands(read_list):
    lines = ["cd a && ./t", "A=1 ./t", "A=$(./t)", "./t 2>&1", "a & wait", "echo \\\\", "setup"]
    assert [name for name, _ in read_list("\n".join([HEADER, *lines]))] == lines


def test_a_script_without_the_header_above_its_commands_is_refused(read_list):
    with pytest.raises(UsageError, match=r"list\.sh:2: not a command list"):
        read_list(f"#!/bin/sh\ntrue\n{HEADER}")


def test_suites_saved_on_windows_in_a_folder_of_any_name(run, ctests, tmp_path):
    (folder := tmp_path / "mé tests 測試").mkdir()
    suites = {
        "CTestTestfile.cmake": 'add_test("a 測" true)\nadd_test(b false)\nadd_test(c false)\n'
        'set_tests_properties(b PROPERTIES\nWILL_FAIL "ON")\n',
        "liste é.sh": f'#!/bin/sh\n{HEADER}\n# name: d é\ntest -f "$0"\nexit 1\n',
    }
    for name, text in suites.items():
        (folder / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert run(folder.name, folder / "liste é.sh").statuses == {
        **dict.fromkeys(["a 測", "b", "d é"], "pass"),
        **dict.fromkeys(["c", "exit 1"], "fail"),
    }


names = st.text("Ab_0/", min_size=1)


@given(
    st.dictionaries(names, st.lists(names, min_size=1, max_size=3), max_size=4),
    st.sampled_from(["", "  # GetParam() = a.", "  # TypeParam = int"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_a_googletest_listing_gives_each_case(suites, remark, end):
    lines = ["Running main() from gtest_main.cc"]
    for suite, cases in suites.items():
        lines += [f"{suite}.{remark}", *(f"  {case}{remark}" for case in cases)]
    listed = gtest.names_in(end.join(lines))
    assert listed == [f"{suite}.{case}" for suite, cases in suites.items() for case in cases]


@given(
    table=st.dictionaries(words, st.floats(0, 1e6).map(lambda x: float(f"{x:.6f}"))),
    end=st.sampled_from(["\n", "\r\n"]),
    mark=st.sampled_from(["", "\ufeff"]),
)
def test_ctests_records_read_alike_however_they_are_saved(tmp_path_factory, table, end, mark):
    folder = tmp_path_factory.getbasetemp() / "records"
    (path := folder / "Testing/Temporary/CTestCostData.txt").parent.mkdir(
        parents=True, exist_ok=True
    )
    rows = [f"{name} 1 {seconds}" for name, seconds in table.items()]
    path.write_bytes((mark + end.join([*rows, "---", "failed"])).encode())
    (folder / "DartConfiguration.tcl").write_bytes(f"{mark}TimeOut: 7{end}".encode())
    assert (ctest_listing.costs(folder), ctest_listing.default_timeout(folder)) == (table, 7)


@given(st.text(r"a\^$.|?*+()[]{}- é"))
def test_any_pattern_compiles_or_is_refused_and_any_name_can_be_escaped(text):
    with suppress(UsageError):
        cmake_regex.option("-R", text).search(text)
    exact = cmake_regex.Regex(f"^{cmake_regex.escape(text)}$")
    assert exact.search(text)
    assert not exact.search(f"{text}a")


def test_listed_ids_hold_no_secret_and_no_command_but_still_serve_as_a_base(run, write):
    write("a.sh", f"{HEADER}\n# name: ::error::\x1b[2J\ntrue\ntrue s3cr3t-v4lue-0123\n")
    listing = run("a.sh", "--list", env={"API_TOKEN": "s3cr3t-v4lue-0123"})
    assert "s3cr3t" not in listing.stdout
    assert listing.stdout.startswith("\\::error::\\x1b[2J\n")
    outcome = run("a.sh", "--base", write("base.txt", listing.stdout))
    assert "new" not in outcome.results["::error::\x1b[2J"]["details"]


def test_progress_holds_no_secret_and_no_command(monkeypatch, capsys):
    monkeypatch.setattr(progress, "describe", lambda runner: ["cpu s3cr3t\n##[error]\x1b"])
    progress.Progress(lambda line: line.replace("s3cr3t", "*")).update(SimpleNamespace(clock=61))
    assert capsys.readouterr().err == "cpu *\\n##\\[error]\\x1b\n"
