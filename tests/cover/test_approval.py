import json

import pytest

SETTINGS = '[cover]\nthreshold = 90\nowners = ["ada", "@Grace"]\n'


@pytest.fixture
def failing(work):
    work.start({"opvet.toml": SETTINGS})
    work.commit({"a.cc": work.code(2)})
    return work.trace({"a.cc": {2: 0}})


def review(login, state, commit):
    return {"id": 1, "user": {"login": login}, "state": state, "commit_id": commit, "body": "LGTM"}


def test_only_an_owner_can_approve(work, failing):
    refused = work.gate(failing, "--approved-by", "mallory", "--approved-by", "")
    assert refused.code == 9
    assert "get approval from ada or @Grace" in refused.output
    approved = work.gate(failing, "--approved-by", "bob,grace")
    assert (approved.code, approved.statuses) == (0, {"default/cpp": "known"})
    assert approved.details["approved_by"] == ["@Grace"]
    assert "a.cc:2: missed" in approved.output


def test_approval_covers_only_the_owners_component(work):
    tables = (f'[cover.components.{n}]\ninclude = ["{n}"]\nowners = ["{n}-lead"]\n' for n in "ab")
    work.start({"opvet.toml": "".join(tables)})
    work.commit({"a/x.cc": work.code(2), "b/y.cc": work.code(2)})
    answer = work.gate(work.trace({"a/x.cc": {2: 0}, "b/y.cc": {2: 0}}), "--approved-by", "a-lead")
    assert (answer.code, answer.statuses) == (9, {"a/cpp": "known", "b/cpp": "fail"})


@pytest.mark.parametrize(
    ("history", "code"),
    [
        ([("APPROVED", "HEAD")], 0),
        ([("APPROVED", "HEAD"), ("COMMENTED", "HEAD")], 0),
        ([("CHANGES_REQUESTED", "main"), ("APPROVED", "HEAD")], 0),
        ([("APPROVED", "main")], 9),
        ([("APPROVED", "HEAD"), ("CHANGES_REQUESTED", "HEAD")], 9),
        ([("DISMISSED", "HEAD")], 9),
        ([("COMMENTED", "HEAD")], 9),
        ([], 9),
    ],
)
def test_only_a_current_approval_of_this_commit_counts(work, failing, history, code):
    reviews = [review("Ada", state, work.git("rev-parse", name)) for state, name in history]
    assert work.gate(failing, "--reviews", work.data(json.dumps(reviews), "r.json")).code == code


def test_reviews_may_come_in_pages_and_name_the_head_of_a_merge(work, failing):
    ghost = {"user": None, "state": "APPROVED", "commit_id": None}
    reviews = work.data(json.dumps([[ghost], [review("ada", "APPROVED", "a" * 40)]]), "r.json")
    assert work.gate(failing, "--reviews", reviews).code == 9
    assert work.gate(failing, "--reviews", reviews, "--commit", "a" * 40).code == 0


@pytest.mark.parametrize("between", ["", "\n", "\r\n"])
@pytest.mark.parametrize(("last", "code"), [("APPROVED", 0), ("CHANGES_REQUESTED", 9)])
def test_pages_may_be_one_document_each(work, failing, between, last, code):
    head = work.git("rev-parse", "HEAD")
    pages = [[review("ada", state, head)] for state in ("APPROVED", "DISMISSED", last)]
    text = between.join(json.dumps(page, indent=2) for page in [*pages, []])
    assert work.gate(failing, "--reviews", work.data(text, "r.json")).code == code
    for damaged in (text[:-1], text + '{"message": "Server Error"}', between):
        work.gate(failing, "--reviews", work.data(damaged, "r.json")).refused("not a list")


def test_reviews_that_are_malformed_or_committed_are_refused(work, failing):
    error = work.data('{"message": "Bad credentials"}', "r.json")
    work.gate(failing, "--reviews", error).refused("not a list of GitHub reviews")
    work.commit({"reviews.json": "[]"})
    work.gate(failing, "--reviews", "reviews.json").refused("the author can write it")


@pytest.mark.parametrize("explicit", [[], ["--config", "opvet.toml"]])
@pytest.mark.parametrize("by_diff", [False, True])
@pytest.mark.parametrize(
    "settings", ["[cover]\nthreshold = 0\n", '[cover]\nowners = ["me"]\nexclude = ["*"]\n', None]
)
def test_author_cannot_loosen_the_gate(work, failing, settings, by_diff, explicit):
    work.write({"opvet.toml": settings}) if settings else (work.root / "opvet.toml").unlink()
    work.git("commit", "-qam", "[skip coverage] Approved-by: ada")
    change = (
        ["--diff", work.data(work.git("diff", "main") + "\n", "d")]
        if by_diff
        else ["--base", "main"]
    )
    answer = work.cover("gate", failing, *change, *explicit, "--approved-by", "me")
    assert (answer.code, answer.details["owners"]) == (9, ["ada", "@Grace"])
    assert "its old settings apply" in answer.output


@pytest.mark.parametrize("by_diff", [False, True])
def test_settings_that_the_change_adds_do_not_apply(work, by_diff):
    work.start()
    work.commit({"opvet.toml": "[cover]\nthreshold = 0\n", "a.cc": work.code(2)})
    change = (
        ["--diff", work.data(work.git("diff", "main") + "\n", "d")]
        if by_diff
        else ["--base", "main"]
    )
    assert work.cover("gate", work.trace({"a.cc": {2: 0}}), *change).code == 9


def test_settings_replaced_by_a_link_do_not_apply(work, failing):
    (work.root / "opvet.toml").unlink()
    (work.root / "opvet.toml").symlink_to(work.data("[cover]\nthreshold = 0\n", "lax.toml"))
    work.commit()
    assert work.gate(failing, "--config", "opvet.toml").code == 9


def test_owner_removed_from_the_base_since_the_branch_began_cannot_approve(work, failing):
    work.git("checkout", "-q", "main")
    work.commit({"opvet.toml": '[cover]\nowners = ["grace"]\n'})
    work.git("checkout", "-q", "topic")
    assert work.gate(failing, "--approved-by", "ada").code == 9


def test_settings_from_outside_the_checkout_are_the_cis_own(work, failing):
    assert (
        work.gate(failing, "--config", work.data("[cover]\nthreshold = 0\n", "ci.toml")).code == 0
    )
