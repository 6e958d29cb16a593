"""Who approved a change, according to the CI system."""

import os
import re
from pathlib import Path

import msgspec

from opvet import files, git
from opvet.errors import UsageError

_HASH = re.compile("[0-9a-f]{40}|[0-9a-f]{64}")


class _User(msgspec.Struct):
    login: str


class _Review(msgspec.Struct):
    user: _User | None
    state: str
    commit_id: str | None
    submitted_at: str | None = None

    def __post_init__(self) -> None:
        self.state = self.state.upper()  # Webhooks spell it in lower case.


_documents = msgspec.json.Decoder(list[_Review | list[_Review]]).decode_lines


def same_person(name: str) -> str:
    return name.strip().removeprefix("@").lower()


def approvers(path: Path, commit: str, root: Path, notes: list[str]) -> set[str]:
    """Read GitHub's list of reviews for those whose last word is approval of this commit."""
    place = Path(os.path.realpath(path))
    top = git.find_top_level(place.parent)
    if top and git.run(top, "--literal-pathspecs", "ls-files", "--", str(place)):
        raise UsageError(
            f"{path}: this file is in the repository, where the author can write it",
            "fetch the reviews in the CI job, to a place outside the checkout",
        )
    try:
        # Older versions of gh write one list for each page, one after another.
        documents = _documents(files.read_text(path))
        if not documents:
            raise msgspec.DecodeError("it is empty")
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError(
            f"{path}: not a list of GitHub reviews: {error}",
            "save the output of gh api --paginate repos/OWNER/REPO/pulls/NUMBER/reviews",
        ) from error
    if not _HASH.fullmatch(commit):
        commit = git.commit(git.top_level(root), commit)
    pages = (page for document in documents for page in document)
    reviews = [one for page in pages for one in (page if isinstance(page, list) else [page])]
    if all(review.submitted_at for review in reviews if review.state != "PENDING"):
        reviews.sort(key=lambda review: review.submitted_at or "")
    # A comment leaves the reviewer's earlier verdict standing.
    last = {
        same_person(review.user.login): review
        for review in reviews
        if review.user and review.state not in ("COMMENTED", "PENDING")
    }
    approved = {name: one.commit_id for name, one in last.items() if one.state == "APPROVED"}
    notes += [
        f"the approval by {name} does not count: it is of commit {other!s:.12}, not {commit:.12}"
        for name, other in approved.items()
        if other != commit
    ]
    return {name for name, other in approved.items() if other == commit}
