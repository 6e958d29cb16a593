"""The revision that a change is measured against, when the command names none."""

import os
from collections.abc import Mapping
from pathlib import Path

import msgspec

from opvet import files, git
from opvet.errors import UsageError

_COMMITS = ("CI_MERGE_REQUEST_TARGET_BRANCH_SHA", "CI_MERGE_REQUEST_DIFF_BASE_SHA")
_BRANCHES = (
    "GITHUB_BASE_REF",
    "CHANGE_TARGET",  # Jenkins
    "BUILDKITE_PULL_REQUEST_BASE_BRANCH",
    "SYSTEM_PULLREQUEST_TARGETBRANCH",  # Azure
    "BITBUCKET_PR_DESTINATION_BRANCH",
)
_USUAL = [
    f"{remote}{branch}"
    for remote in ("upstream/", "origin/", "")
    for branch in ("HEAD", "main", "master", "develop")
    if remote or branch != "HEAD"
]


class _Group(msgspec.Struct):
    base_sha: str


class _Repository(msgspec.Struct):
    default_branch: str = ""


class _Event(msgspec.Struct):
    """The parts of a GitHub event that name a base."""

    merge_group: _Group | None = None
    repository: _Repository | None = None
    ref: str | None = None
    before: str | None = None


def find(root: Path, environ: Mapping[str, str] = os.environ) -> tuple[str, str] | None:
    """Return a revision and the reason for it. What a CI system names may not be fetched yet."""
    return _from_ci(environ) or _from_branches(root)


def _from_ci(environ: Mapping[str, str]) -> tuple[str, str] | None:
    for name in _COMMITS:
        if commit := environ.get(name):
            return commit, name
    for name in _BRANCHES:
        if branch := environ.get(name):
            return f"origin/{branch.removeprefix('refs/heads/')}", name
    # A push to the default branch is its own change. One to another branch is part of a longer one.
    if (default := environ.get("CI_DEFAULT_BRANCH")) and environ.get("CI_COMMIT_BRANCH") == default:
        return _pushed_onto(environ.get("CI_COMMIT_BEFORE_SHA"), "CI_COMMIT_BEFORE_SHA")
    kind, path = environ.get("GITHUB_EVENT_NAME"), environ.get("GITHUB_EVENT_PATH")
    if not path or kind not in ("push", "merge_group"):
        return None
    try:
        event = msgspec.json.decode(files.read_text(Path(path)), type=_Event)
    except msgspec.DecodeError as error:
        raise UsageError(f"{path}: not a GitHub event: {error}", "give --base REV") from error
    if event.merge_group:
        return event.merge_group.base_sha, "the merge queue"
    if event.repository and event.ref == f"refs/heads/{event.repository.default_branch}":
        return _pushed_onto(event.before, "the push")
    return None


def _pushed_onto(commit: str | None, reason: str) -> tuple[str, str] | None:
    """A first push has only zeros for the commit before it."""
    return (commit, reason) if commit and commit.strip("0") else None


def _from_branches(root: Path) -> tuple[str, str] | None:
    listing = git.run(
        root,
        "for-each-ref",
        "--format=%(HEAD)%00%(refname:lstrip=2)%00%(upstream:lstrip=2)%00%(symref:lstrip=2)",
        "refs/heads",
        "refs/remotes",
    )
    rows = [line.split("\0") for line in os.fsdecode(listing).split("\n")[:-1]]
    names = {name: target or name for _, name, _, target in rows}
    for current, name, upstream, _ in rows:
        # A branch's own copy on the server would hide all that has been pushed.
        if current == "*" and upstream in names and not upstream.endswith(f"/{name}"):
            return upstream, "the upstream branch"
    return next(((names[name], "the default branch") for name in _USUAL if name in names), None)
