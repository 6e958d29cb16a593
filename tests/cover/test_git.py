import difflib
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opvet.errors import UsageError
from opvet.git import diff

TRICKY = [
    b"--i;",
    b"++i;",
    b"-- a/x",
    b"++ b/x",
    b"@@ -1 +1 @@",
    b"",
    b" ",
    b"\\ x",
    b"\x0c",
    b"\xff",
]
PATCH = b"diff --git a/a.c b/a.c\nindex 1..2 100644\n--- a/a.c\n+++ b/a.c\n"
PATCH += b"@@ -1,2 +1,3 @@\n x\n+y\n z\n"
LINES = st.lists(st.sampled_from(TRICKY), max_size=12)


@given(LINES, LINES, st.integers(0, 3))
def test_any_lines_keep_their_numbers_and_the_change_can_be_undone(old, new, context):
    rows = difflib.diff_bytes(
        difflib.unified_diff, old, new, b"a/f", b"b/f", n=context, lineterm=b""
    )
    changes = diff.parse(b"".join(row + b"\n" for row in rows), "patch")
    assert len(changes) == (old != new)
    for change in changes:
        steps = difflib.SequenceMatcher(None, old, new).get_opcodes()
        added = [n + 1 for tag, _, _, a, b in steps if tag != "equal" for n in range(a, b)]
        assert (change.path, change.added) == ("f", added)
        assert change.undo(b"\n".join([*new, b""])) == b"\n".join([*old, b""])


@given(st.integers(0, len(PATCH)), st.integers(0, 9), st.binary(max_size=4))
def test_damaged_diff_never_crashes(place, length, noise):
    try:
        changes = diff.parse(PATCH[:place] + noise + PATCH[place + length :], "patch")
    except UsageError as error:
        changes = [error]
    assert changes


@pytest.mark.parametrize(
    "patch",
    [
        PATCH.replace(b"\n", b"\r\n"),
        b"\xef\xbb\xbf" + PATCH + b"\n\n",
        PATCH.replace(b" a/", b" ").replace(b" b/", b" "),
        PATCH.replace(b" a/", b" i/").replace(b" b/", b" w/"),
        b"From 1 Mon\nSubject: x\n\n- a point\n---\n a.c | 1 +\n\n" + PATCH + b"-- \n2.39.5\n",
        b"--- old/a.c\t2026-01-01\n+++ new/a.c\t2026-01-02\n@@ -1,0 +2 @@\n+y",
        b"--- a.c.orig\n+++ ./a.c\n@@ -1,0 +2 @@\n+y\n\\ No newline at end of file\n",
    ],
)
def test_forms_of_one_diff_agree(patch):
    assert [(one.path, one.added) for one in diff.parse(patch, "patch")] == [("a.c", [2])]


@pytest.mark.parametrize(
    ("patch", "cause"),
    [
        *((b"".join(PATCH.splitlines(True)[:n]), "patch:") for n in range(1, 8)),
        (PATCH + b"+more\n", "more lines"),
        (PATCH + PATCH, "twice"),
        (PATCH.replace(b"\n", b"\r"), "CR alone"),
        (PATCH.replace(b"+++ b/a.c", b"+++ b/a.c~"), "not the file"),
        (b"diff --cc a.c\n", "combined"),
        (b"\x1b[1m" + PATCH.replace(b"\n", b"\n\x1b[m"), "not a unified diff"),
        (PATCH.decode().encode("utf-16"), "UTF-8"),
    ],
)
def test_truncated_or_foreign_diff_is_refused(patch, cause):
    with pytest.raises(UsageError, match=cause):
        diff.parse(patch, "patch")


@pytest.mark.parametrize("name", ["é.c", "a b.c", "dir b/x  y.c", 'q"t\\.c', "b/c.c", "卷积/核.cc"])
def test_awkward_names_are_judged(work, name):
    work.start()
    work.commit({name: work.code(2), "ok.c": work.code(2)})
    data = work.trace({"ok.c": {2: 1}})
    assert work.gate(data).details["no_data"] == [name]
    for option in ("--no-prefix", "--patch"):
        patch = work.data(work.git("diff", option, "main") + "\n", "a.diff")
        assert work.cover("gate", data, "--diff", patch).details["no_data"] == [name]


def test_git_settings_and_attributes_do_not_change_the_result(work, monkeypatch):
    work.start({"old.cc": work.code(30), "sub/a.cc": work.code(3), "crlf.cc": work.code(2)})
    work.git("mv", "old.cc", "new.cc")
    crlf = work.code(2).replace("\n", "\r\n").encode()
    work.commit({"sub/a.cc": work.code(4), "crlf.cc": crlf, ".gitattributes": "*.cc -diff\n"})
    for setting in [
        *("diff.renames=false", "diff.renameLimit=1", "diff.noprefix=true", "diff.external=true"),
        *("diff.mnemonicPrefix=true", "color.ui=always", "diff.context=9", "diff.relative=true"),
        *("core.autocrlf=true", "diff.algorithm=patience", "diff.suppressBlankEmpty=true"),
    ]:
        work.git("config", *setting.split("="))
    monkeypatch.setenv("GIT_DIFF_OPTS", "--unified=7")
    monkeypatch.setenv("GIT_EXTERNAL_DIFF", "true")
    monkeypatch.chdir("sub")
    zeros = {"new.cc": {2: 0}, "sub/a.cc": {3: 0, 4: 0}, "crlf.cc": {2: 0}}
    assert work.gate(work.trace(zeros)).counts == (1, 0, {"sub/a.cc": [4]})


def test_diff_that_hides_a_sources_lines_is_refused_and_a_copy_owes_all(work):
    work.start({"a.cc": work.code(2), "b.cc": work.code(9)})
    work.commit({"c.cc": work.code(9)})
    data = work.trace({"a.cc": {2: 1}, "c.cc": {2: 0, 9: 1}})
    patch = work.data(work.git("diff", "-C", "-C", "main") + "\n", "a.diff")
    assert work.cover("gate", data, "--diff", patch).counts == (2, 1, {"c.cc": [2]})
    work.commit({"a.cc": work.code(3), ".gitattributes": "a.cc binary\n"})
    patch = work.data(work.git("diff", "main") + "\n", "a.diff")
    work.cover("gate", data, "--diff", patch).refused("a.cc", "--text")


def test_submodule_bump_owes_nothing(work):
    work.start()
    (work.root / "vendor").mkdir()
    work.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},vendor")
    work.git("commit", "-qm", "Add a submodule")
    answer = work.gate(work.trace({"a.cc": {1: 1}}))
    assert (answer.code, list(answer.report["details"]["exempt"])) == (0, ["vendor"])


def test_name_that_is_not_utf8_is_judged(work):
    work.start()
    work.commit({os.fsdecode(b"caf\xe9.cc"): work.code(2)})
    data = work.data(b"SF:caf\xe9.cc\nDA:2,0\nend_of_record\n")
    assert work.gate(data).details["measured"] == 1
    assert work.cover("html", data, "-o", work.out / "site").code == 0


def test_work_on_the_base_since_the_branch_began_is_not_owed(work):
    work.start({"a.cc": work.code(5), "b.cc": work.code(2)})
    work.commit({"b.cc": work.code(3)})
    work.git("checkout", "-q", "main")
    work.commit({"a.cc": work.code(2)})
    work.git("checkout", "-q", "topic")
    assert work.gate(work.trace({"a.cc": {5: 0}, "b.cc": {3: 1}})).counts == (1, 1, {})


def test_shallow_clone_is_refused_unless_it_holds_the_merge_base(work):
    work.start()
    work.commit({"a.cc": work.code(2)})
    work.commit()
    data = work.trace({"a.cc": {2: 1}})

    def gate(name, *options):
        work.git("clone", "-q", *options, work.root.as_uri(), work.out / name)
        return work.cover("gate", data, "--base", "origin/main", "--root", work.out / name)

    gate("one", "--depth=1").refused("shallow", "--unshallow")
    gate("tips", "--depth=1", "--no-single-branch").refused("shallow", "--unshallow")
    assert gate("enough", "--depth=3", "--no-single-branch").code == 0


def test_base_must_be_a_revision_of_a_repository(work):
    work.gate("data.info").refused("not a git repository")
    work.start()
    for base in ("nowhere", "--all", ""):
        work.cover("gate", "data.info", f"--base={base}").refused("unknown revision")
