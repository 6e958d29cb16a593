import pytest

from opvet import files
from opvet.errors import UsageError


def test_failed_write_leaves_the_old_file_and_no_draft(tmp_path):
    path = tmp_path / "results.json"
    files.write(path, "old")

    def fail_midway():
        with files.writing(path) as stream:
            stream.write(b"new")
            raise OSError(28, "No space left on device")

    with pytest.raises(UsageError, match="No space left"):
        fail_midway()
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [
        ("results.json", "old")
    ]


def test_the_longest_name_can_be_written_and_a_longer_one_is_foreseen(tmp_path):
    files.write(tmp_path / ("n" * 255), "x")
    with pytest.raises(UsageError, match="cannot write: File name too long"):
        files.require_writable(tmp_path / ("n" * 256))
    assert len(list(tmp_path.iterdir())) == 1


def test_a_descriptor_that_leads_to_a_log_is_added_to(tmp_path):
    log = tmp_path / "log"
    with log.open("w") as stream:
        print("earlier", file=stream, flush=True)
        files.write(tmp_path / f"/dev/fd/{stream.fileno()}", "later")
    assert log.read_text() == "earlier\nlater"


def test_a_replaced_file_keeps_its_permissions(tmp_path):
    path = tmp_path / "private"
    path.touch(0o600)
    files.write(path, "new")
    assert path.stat().st_mode & 0o777 == 0o600
