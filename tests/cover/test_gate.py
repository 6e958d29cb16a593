"""Verdicts on changes in real git repositories."""

import pytest

COMPONENTS = """
    [cover]
    exclude = ["third_party"]
    [cover.components.compiler]
    include = ["src/cinn"]
    exclude = ["src/cinn/generated"]
    threshold = 50
    owners = ["ada", "@Grace"]
    [cover.components.xpu]
    include = ["*/xpu/*"]
"""


def test_missed_lines_fail_with_their_numbers_and_covered_ones_pass(work, cli):
    work.start({"src/a.cc": work.code(3)})
    work.commit({"src/a.cc": work.code(7)})
    data = work.trace({"src/a.cc": {2: 0, 3: 0, 4: 1, 5: 0, 6: 0, 7: 1}})
    failed = cli("cover", "gate", data, "--base", "main", cwd=work.root, report=True)
    assert (failed.code, failed.statuses) == (9, {"default/cpp": "fail"})
    assert "2 of 4 changed lines covered (50%), 90% needed" in failed.stdout
    assert "src/a.cc:5-6: missed" in failed.stdout
    passed = work.gate(work.trace({"src/a.cc": {2: 0, 3: 0, 4: 1, 5: 1, 6: 1, 7: 1}}))
    assert (passed.code, passed.counts) == (0, (4, 4, {}))


@pytest.mark.parametrize(
    ("covered", "measured", "minimum", "code"),
    [
        (188, 209, "90", 9),
        (9, 10, "90", 0),
        (57, 100, "57", 0),
        (2, 3, "66.67", 9),
        (7, 8, "87.5%", 0),
    ],
)
def test_threshold_is_compared_exactly(work, covered, measured, minimum, code):
    work.start()
    work.commit({"a.cc": work.code(measured)})
    data = work.trace({"a.cc": {n: int(n <= covered) for n in range(1, measured + 1)}})
    answer = work.gate(data, "--min", minimum)
    assert answer.code == code
    assert covered != 188 or "(89.95%)" in answer.output


@pytest.mark.parametrize("minimum", ["0.9", "101", "-1", "nan", "ninety"])
def test_minimum_must_be_a_percentage(work, minimum):
    work.gate("data.info", "--min", minimum).refused("percentage")


def test_every_component_and_language_is_gated_apart(work):
    work.start({"opvet.toml": COMPONENTS})
    cpp = ["src/cinn/a.cc", "src/cinn/xpu/b.cc", "src/other.cc"]
    skipped = ["src/cinn/generated/c.cc", "third_party/d.cc"]
    work.commit({**dict.fromkeys(cpp + skipped, work.code(2)), "src/cinn/e.py": "x = 1\n"})
    data = {cpp[0]: {1: 1, 2: 1}, cpp[1]: {1: 1, 2: 0}, cpp[2]: {2: 1}, "src/cinn/e.py": {1: 0}}
    answer = work.gate(work.trace(data))
    assert answer.statuses == {
        "compiler/cpp": "pass",
        "compiler/python": "fail",
        "default/cpp": "pass",
        "xpu/cpp": "fail",
    }
    assert answer.results["compiler/cpp"]["details"]["measured"] == 4
    assert answer.report["details"]["exempt"] == dict.fromkeys(skipped, "excluded")
    assert not any("matches no file" in note for note in answer.report["notes"])


def test_pattern_that_matches_nothing_is_reported_and_its_files_are_still_gated(work):
    work.start({"opvet.toml": '[cover.components.cinn]\ninclude = ["src/cin"]\n'})
    work.commit({"src/cinn/a.cc": work.code(2)})
    answer = work.gate(work.trace({"src/cinn/a.cc": {2: 0}}))
    assert answer.statuses == {"default/cpp": "fail"}
    assert 'cinn: include pattern "src/cin" matches no file' in answer.output


def test_settings_in_a_subfolder_start_from_it(work, monkeypatch):
    settings = '[tool.opvet.cover.components.lib]\ninclude = ["src/lib"]\nthreshold = 0\n'
    work.start({"sub/pyproject.toml": settings})
    work.commit({"sub/src/lib/a.cc": work.code(2), "src/lib/b.cc": work.code(2)})
    monkeypatch.chdir("sub")
    answer = work.gate(work.trace({"sub/src/lib/a.cc": {2: 0}, "src/lib/b.cc": {2: 0}}))
    assert answer.statuses == {"default/cpp": "fail", "lib/cpp": "pass"}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("[cover]\ntreshold = 80", ["main:opvet.toml:2", '"threshold"']),
        ("[cover]\nthreshold = 0.9", ["main:opvet.toml:2", "percentage"]),
        ("[cover]\nthreshold = 120", ["main:opvet.toml:2"]),
        ("[cover.components.a]\ninclude = []", ["main:opvet.toml:2"]),
        ('[cover.components.default]\ninclude = ["a"]', ["directly in [cover]"]),
    ],
)
def test_bad_settings_name_their_line(work, settings, words):
    work.start({"opvet.toml": settings})
    work.gate("data.info").refused(*words)


@pytest.mark.parametrize(
    ("name", "text"), [("new.cc", "int f() { return 1; }\n"), ("new.py", "x = 1\n")]
)
def test_new_file_without_data_fails_whatever_the_ratio(work, name, text):
    work.start()
    work.commit({name: text, "big.cc": work.code(99)})
    answer = work.gate(work.trace({"big.cc": dict.fromkeys(range(1, 100), 1)}), "--min", "0")
    assert answer.code == 9
    assert f"no coverage data for {name}" in answer.output


def test_record_without_lines_is_no_data(work):
    work.start()
    work.commit({"a.cc": work.code(2)})
    assert work.gate(work.trace({"a.cc": {}})).details["no_data"] == ["a.cc"]


def test_changes_that_owe_nothing_pass_saying_so(work):
    old = {
        name: work.code(9 + n)
        for n, name in enumerate(["gone.cc", "moved.cc", "cut.cc", "note.cc"])
    }
    work.start({**old, "gone.cc": "void gone() { x(); }\n", "doc.py": "x = 1\n"})
    (work.root / "gone.cc").unlink()
    (work.root / "moved.cc").rename(work.root / "there.cc")
    (work.root / "link.cc").symlink_to("cut.cc")
    work.commit(
        {
            "README.md": "More.\n",
            "cut.cc": work.code(3),
            "note.cc": old["note.cc"].replace("{\n", "{\n  // Why.\n  /* And\n  how(); */\n"),
            "doc.py": '"""What\nthis is."""\n# Why.\nx = 1\n',
            "api.h": "#pragma once\nint f(int x);\nstruct S {\n  int g() const;\n};\n",
            "tests/helper.cc": work.code(2),
            "src/op_test.cc": work.code(2),
            "src/test_op.py": "x = 1\n",
        }
    )
    answer = work.gate(work.trace({"there.cc": {2: 0}}))
    assert (answer.code, answer.counts) == (0, (0, 0, {}))
    assert "no changed line owes a test" in answer.output
    assert answer.report["details"]["exempt"] == {
        "README.md": "not C++ or Python",
        "gone.cc": "deleted",
        "there.cc": "renamed",
        "link.cc": "a link or a submodule",
        "cut.cc": "no line added",
        **dict.fromkeys(["note.cc", "doc.py", "api.h"], "no executable line changed"),
        **dict.fromkeys(["tests/helper.cc", "src/op_test.cc", "src/test_op.py"], "a test"),
    }


@pytest.mark.parametrize("name", ["latest_op.cc", "src/contest/a.cc", "attest.cc", "test_x_d/a.cc"])
def test_source_with_test_inside_its_name_is_gated(work, name):
    work.start()
    work.commit({name: work.code(2)})
    assert work.gate(work.trace({name: {2: 0}})).code == 9


def test_tests_setting_replaces_the_usual_names(work):
    work.start({"opvet.toml": '[cover]\ntests = ["checks"]\n'})
    work.commit({"checks/a.cc": work.code(2), "tests/b.cc": work.code(2)})
    assert work.gate(work.trace({"tests/b.cc": {2: 0}})).counts == (1, 0, {"tests/b.cc": [2]})


def test_empty_change_judges_nothing(work):
    work.start({"a.cc": work.code(2)})
    data = work.trace({"a.cc": {2: 1}})
    assert work.gate(data).code == 5
    assert work.cover("gate", data, "--diff", work.data("", "empty.diff")).code == 5


def test_missing_or_empty_inputs_are_errors_even_for_a_change_to_docs(work):
    work.start()
    work.commit({"README.md": "More.\n"})
    work.gate(work.out / "absent.info").refused("absent.info", "cannot read")
    work.gate(work.data("")).refused("empty")
    work.gate(work.data("TN:\n")).refused("empty")
    work.gate(work.root).refused("no .gcno")
    work.cover("gate", work.data("x"), "--diff", "absent.diff").refused("absent.diff")
    work.cover("gate", work.data("x")).refused("--base")
    work.gate(work.data("x"), "--diff", "a.diff").refused("not both")


def test_uncommitted_edits_count_and_untracked_sources_are_named(work):
    work.start({"a.cc": work.code(2)})
    work.write({"a.cc": work.code(3), "loose.cc": work.code(2)})
    answer = work.gate(work.trace({"a.cc": {2: 1, 3: 0}}))
    assert answer.counts == (1, 0, {"a.cc": [3]})
    assert "git does not track them: loose.cc" in answer.output


def test_markers_exclude_lines_and_are_listed(work):
    work.start()
    source = """\
        void f() {
          a();  // LCOV_EXCL_LINE
          // GCOVR_EXCL_START
          b();
          /* GCOVR_EXCL_STOP */
          c();  // LCOV_UNREACHABLE_LINE
          d("// LCOV_EXCL_LINE");
          e();  // LCOV_EXCL_BR_LINE
          g('"');  // LCOV_EXCL_LINE
        }
    """
    work.commit({"a.cc": source})
    answer = work.gate(work.trace({"a.cc": dict.fromkeys([2, 4, 6, 7, 8, 9], 0)}))
    assert answer.counts == (2, 0, {"a.cc": [7, 8]})
    assert "a.cc:2,4,6,9: excluded by markers" in answer.output


def test_exclusion_that_never_ends_is_an_error(work):
    work.start()
    work.commit({"a.cc": "// LCOV_EXCL_START\n" + work.code(2)})
    work.gate(work.trace({"a.cc": {3: 0}})).refused("a.cc:1", "never ended")


def test_data_of_another_version_of_the_source_is_stale(work):
    work.start()
    work.commit({"a.cc": "void f() {\n}\n"})
    work.gate(work.trace({"a.cc": {1: 1, 9: 1}})).refused("a.cc:9", "stale", "only 2 lines")
    record = "SF:a.cc\nDA:1,1,{}\nDA:2,1,{}\nend_of_record\n"
    for brace in ("cbb184dd8e05c9709e5dcaedaa0495cf", "y7GE3Y4FyXCeXcrtqgSVzw"):
        work.gate(work.data(record.format(brace, brace))).refused("a.cc:1", "checksum")
        assert work.gate(work.data(f"SF:a.cc\nDA:2,1,{brace}\nend_of_record\n")).code == 0


def test_diff_of_another_version_of_the_source_is_stale(work):
    work.start({"a.cc": work.code(2)})
    work.commit({"a.cc": work.code(3)})
    diff = work.data(work.git("diff", "main") + "\n", "change.diff")
    work.write({"a.cc": "// Moved down.\n" + work.code(3)})
    work.cover("gate", work.trace({"a.cc": {3: 1, 4: 0}}), "--diff", diff).refused("stale diff")


def test_diff_alone_is_enough_without_the_sources(work):
    patch = "--- a/{0}\n+++ b/{0}\n@@ -4,0 +5,2 @@\n+\n+  {1}\n"
    data = work.trace({"/ci/src/a.cc": {6: 1}})

    def gate(*values):
        return work.cover("gate", data, "--diff", work.data(patch.format(*values), "a.diff"))

    assert gate("src/a.cc", "x = 1;").counts == (1, 1, {})
    data = work.trace({"src/a.cc": {6: 1}})
    assert gate("src/b.cc", "int x = 1;").counts == (1, 0, {"src/b.cc": [6]})
    assert gate("src/b.h", "int f(int x);").code == 0
    assert gate("src/b.py", "return x").counts == (1, 0, {"src/b.py": [6]})


def test_junit_and_html_carry_the_verdict(work):
    work.start()
    work.commit({"<b>.cc": work.code(2)})
    junit, page = work.out / "r.xml", work.out / "r.html"
    assert work.gate(work.trace({"<b>.cc": {2: 0}}), "--junit", junit, "--html", page).code == 9
    assert 'failures="1"' in junit.read_text()
    assert "&lt;b&gt;.cc:2: missed" in page.read_text()


def test_sources_of_the_docs_owe_nothing_unless_measured_or_claimed(work):
    work.start({"opvet.toml": '[cover.components.demo]\ninclude = ["docs/demo"]\n'})
    work.commit({"docs/conf.py": "x = 1\n"})
    data = work.trace({"docs/run.py": {1: 0}})
    assert work.gate(data).report["details"]["exempt"] == {"docs/conf.py": "documentation"}
    work.commit(dict.fromkeys(["docs/run.py", "docs/demo/a.py", "src/docs/b.py"], "x = 1\n"))
    results = work.gate(data).results
    assert list(results["default/python"]["details"]["missing"]) == ["docs/run.py", "src/docs/b.py"]
    assert results["demo/python"]["status"] == "fail"


@pytest.mark.parametrize("root", ["src", ".."])
def test_root_above_or_below_that_of_the_diff_is_an_error(work, root):
    work.start({"src/a.cc": work.code(2)})
    work.commit({"src/a.cc": work.code(3)})
    diff = work.data(work.run("git", "diff", "main"), "change.diff")
    data = work.trace({work.root / "src/a.cc": {3: 1}})
    work.cover("gate", data, "--diff", diff, "--root", root).refused("not src/a.cc", "--root")


def test_usual_slips_name_their_cure(work):
    data = work.trace({"a.cc": {2: 1}})
    work.gate(data).refused("not a git repository", "--root")
    work.start()
    work.cover("gate", data, "--base", "main...HEAD").refused("is a range")
    work.cover("extract", data, "*/src/*", "-o", work.out / "x.info").refused("--include")


def test_approval_of_another_commit_is_explained(work):
    work.start({"opvet.toml": '[cover]\nowners = ["ada"]\n'})
    work.commit({"a.cc": work.code(2)})
    old = work.git("rev-parse", "main")
    review = f'[{{"user": {{"login": "ada"}}, "state": "APPROVED", "commit_id": "{old}"}}]'
    answer = work.gate(work.trace({"a.cc": {2: 0}}), "--reviews", work.data(review, "r.json"))
    assert answer.code == 9
    assert f"approval by ada does not count: it is of commit {old[:12]}" in answer.output
