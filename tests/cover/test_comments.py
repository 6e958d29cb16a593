"""An edit to the comment on a line of code owes nothing; any other edit to it does."""

import pytest

CPP = "void f() {{\n  {}\n}}\n"
PYTHON = "def f():\n    {}\n"


def gate(work, name, old, new, counts, through):
    work.start({name: old.encode()})
    work.commit({name: new.encode()})
    data = work.trace({name: counts})
    if through == "base":
        return work.gate(data)
    diff = work.data(work.run("git", "diff", "main"), "change.diff")
    return work.cover("gate", data, "--diff", diff)


@pytest.mark.parametrize(
    ("name", "old", "new", "code"),
    [
        ("a.cc", "g(1);", "g(1);  // Why.", 0),
        ("a.cc", "g(1);  // It's old.", "g(1);", 0),
        ("a.cc", "g(0, 1);", "g(0, /*n=*/1);", 0),
        ("a.cc", "g(1);  // Why.", "g(2);  // Why.", 9),
        ("a.cc", "// g(1);", "g(1);", 9),
        ("a.cc", 'g("http://a");', 'g("http://b");', 9),
        ("a.cc", 'g(R"x(" // a)x");', 'g(R"x(" // b)x");', 9),
        ("a.py", "g(1)", "g(1)  # noqa: it's fine", 0),
        ("a.py", "g('#a')", "g('#b')", 9),
        ("a.py", 'g("""" #a""")', 'g("""" #b""")', 9),
        ("a.py", "g(4 // 2)", "g(4 // 3)", 9),
    ],
)
def test_only_the_comment_may_differ(work, name, old, new, code):
    form = CPP if name == "a.cc" else PYTHON
    assert gate(work, name, form.format(old), form.format(new), {2: 0}, "base").code == code


@pytest.mark.parametrize("through", ["base", "diff"])
def test_each_edit_is_taken_by_itself_wherever_the_lines_moved(work, through):
    old = "void f() {\n  a();\n  b();\n  c();\n  k();\n  d();  // Old.\n  l();\n  e();\n}\n"
    new = "void f() {\n  n();\n  a();\n  k();\n  // New.\n  d();\n  l();\n  E();  // Why.\n}\n"
    answer = gate(work, "a.cc", old, new, dict.fromkeys([2, 3, 4, 6, 7, 8], 0), through)
    assert answer.counts == (2, 0, {"a.cc": [2, 8]})


def test_marker_added_to_a_line_is_still_listed(work):
    old, new = CPP.format("g();"), CPP.format("g();  // LCOV_EXCL_LINE")
    answer = gate(work, "a.cc", old, new, {2: 0}, "base")
    assert answer.report["details"]["exempt"] == {"a.cc": "excluded by markers"}
