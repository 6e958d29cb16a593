"""What becomes of the output files when something goes wrong."""

import json
import os
import resource
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

EVERY_FORM = ["--json", "r.json", "--junit", "r.xml", "--html", "r.html"]


def suite(*commands):
    Path("s.sh").write_text("\n".join(["# opvet: one command per line", *commands]))
    return ["run", "s.sh", "--devices=cpu"]


@pytest.fixture
def earlier_pass(opvet, store):
    assert opvet("report", store("old.json", "a pass"), *EVERY_FORM).exit_code == 0
    return Path("r.json").read_text()


@pytest.mark.parametrize(
    "slip", ["run absent", "run s.sh --tiemout", "rnu s.sh", "--quiet run", "run s.sh -j none"]
)
def test_a_command_that_cannot_start_leaves_an_error_report(opvet, earlier_pass, slip):
    others = {path: path.read_bytes() for path in Path().iterdir() if path.stem != "r"}
    outcome = opvet(*slip.split(), "--json=r.json", *EVERY_FORM[2:])
    assert outcome.exit_code == 2
    (result,) = json.loads(Path("r.json").read_text())["results"]
    assert result["message"] == f"could not run: {outcome.stderr[7:-1]}"
    assert 'errors="1"' in Path("r.xml").read_text()
    assert "could not run" in Path("r.html").read_text()
    assert {path: path.read_bytes() for path in Path().iterdir() if path.stem != "r"} == others
    assert opvet("report", "r.json").exit_code != 0


def test_a_matrix_does_not_outlast_a_command_that_cannot_start(opvet):
    Path("claims.toml").write_text('[ops]\nrelu = ["float32"]')
    outputs = ["--markdown", "m.md", "--csv", "m.csv"]
    for claims, expected in [("claims.toml", "relu"), ("absent.toml", "could not run")] * 2:
        opvet("support", "--claims", claims, *outputs)
        assert all(expected in Path(name).read_text() for name in outputs[1::2])


def test_a_command_that_is_killed_at_once_leaves_no_earlier_pass(cli, earlier_pass):
    Path("k.py").write_text("import os\nos.kill(os.getpid(), 9)")
    assert cli("check", "k.py", "-j0", "--json", "r.json").code == -9
    assert json.loads(Path("r.json").read_text())["interrupted"]


PROJECT = {
    "opvet.toml": """
        support.claims = ["claims.toml", "src"]
        check = { targets = ["k.py"], baselines = ["known.toml"] }
        run = { paths = ["t"], history = "h.json", devices = ["cpu"] }
        tuning = { problems = ["layers.txt"], db = ["db"], arch = ["gfx906_60"], rocm = "6.2" }
    """,
    "claims.toml": '[ops]\nrelu = ["float32"]',
    "known.toml": '[[known]]\nid = "x"\nkinds = ["value"]\nreason = "keep me"',
    "h.json": '{"schema":1,"seconds":{}}',
    "k.py": "import helper",
    "helper.py": "SCALE = 2",
    "layers.txt": "MIOpenDriver conv -n 16 -c 64 -H 28 -W 28 -k 32 -y 1 -x 1 -F 1",
    "db/gfx906_60.HIP.fdb.txt": "",
    "src/k.cc": "PD_REGISTER_KERNEL(relu, CPU, ALL_LAYOUT, K, float) {}",
    "t/__init__.py": "",
    "t/test_a.py": "def test_a(): pass",
    "t/cases.json": '{"shapes": [1, 2]}',
    "coverage.xml": '<?xml version="1.0"?>\n<coverage></coverage>',
    "index.html": "<!doctype html>\n<title>Our site</title>",
    "README.md": "# Our kernels",
    "sizes.csv": "m,n\n8,8",
    "build.sh": "make",
    "notes.txt": "keep me",
    "c.info": "SF:src/k.cc\nDA:1,1\nend_of_record\n",
}


@pytest.mark.parametrize(
    "arguments",
    [
        "support --json claims.toml",
        "support --markdown src/k.cc",
        "support --backend numpy --write-claims known.toml",
        "check --html opvet.toml",
        "check --json helper.py",
        "check --tiemout --json known.toml",
        "run --junit t/test_a.py",
        "run --junit t/__init__.py",
        "run --json t/cases.json",
        "run --json h.json",
        "tuning audit --json db/gfx906_60.HIP.fdb.txt",
        "tuning audit --script helper.py",
        "gate --junit coverage.xml",
        "check --html index.html",
        "support --markdown README.md",
        "support --csv sizes.csv",
        "tuning audit --script build.sh",
        "cover capture c.info -o notes.txt",
        "cover capture c.info -o src/k.cc",
    ],
)
def test_no_output_replaces_what_may_be_read(opvet, arguments):
    for name, text in PROJECT.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    outcome = opvet(*arguments.split())
    assert outcome.exit_code == 2
    assert "may be an input" in outcome.stderr or "--tiemout" in outcome.stderr
    assert {name: Path(name).read_text() for name in PROJECT} == PROJECT


@pytest.mark.parametrize(
    ("form", "name", "text"),
    [
        ("json", "tmp.Xa81", ""),
        ("json", "r.json", "junk"),
        ("json", "out", '{\n "schema": 1,\n "command": "ru'),
        ("json", "r.json", '{"results": [], "schema": 1}'),
        ("junit", "r.xml", '<?xml version="1.0"?>\n<testsuite name="ctest"/>'),
        ("html", "r.html", '<!doctype html>\n<meta name="generator" content="opvet">'),
    ],
)
def test_an_output_replaces_its_like(opvet, store, form, name, text):
    Path(name).write_text(text)
    assert opvet("report", store("old.json", "a pass"), f"--{form}", name).exit_code == 0
    assert Path(name).read_text() != text


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize("arguments", ["--help", "run s.sh --devices=cpu", "check abs -j0"])
def test_a_full_stdout_is_an_error(cli, arguments, unbuffered):
    suite("true")
    outcome = cli(shell=f"opvet {arguments} >/dev/full", env={"PYTHONUNBUFFERED": unbuffered})
    assert outcome.code == 2
    assert outcome.stderr == "error: stdout: cannot write: No space left on device\n"


def test_an_error_keeps_the_results_before_it(cli):
    words = " ".join(suite("true", "sleep 60"))
    outcome = cli(shell=f"opvet {words} -j1 >/dev/full", report=True)
    assert outcome.statuses == {"true": "pass", "run": "error"}


def test_a_base_that_is_nested_too_deeply_is_named(opvet):
    details = '{"x":' + "[" * 100_000 + "]" * 100_000 + "}"
    result = f'{{"id":"a","status":"pass","details":{details}}}'
    Path("deep.json").write_text(f'{{"schema":1,"results":[{result}]}}')
    outcome = opvet(*suite("true"), "--base", "deep.json")
    assert (outcome.exit_code, "deep.json: nested" in outcome.stderr) == (2, True)


def test_listing_leaves_the_earlier_report(opvet, earlier_pass):
    assert opvet(*suite("true"), "--list", "--json", "r.json").exit_code == 0
    assert Path("r.json").read_text() == earlier_pass


@pytest.mark.parametrize(
    "arguments",
    [
        "report old.json --json r.json --html ./r.json",
        "report old.json --json r.json --junit link",
        "report old.json r.json --json r.json",
        "report old.json --earlier r.json --html r.json",
        "run s.sh --baseline r.json --json r.json",
        "run s.sh --base r.json --json r.json",
        "run s.sh --history new.json --json new.json",
        "tuning audit resnet50 --script new.sh --junit new.sh",
    ],
)
def test_an_output_may_not_replace_another_file_of_the_command(opvet, store, arguments):
    before = Path(store("r.json", "a pass")).read_text()
    Path("link").symlink_to("r.json")
    outcome = opvet(*arguments.split())
    assert outcome.exit_code == 2
    assert "give each its own file" in outcome.stderr
    assert Path("r.json").read_text() == before


@pytest.mark.parametrize("path", ["s.sh/r.html", "/proc/r.html", "locked/r.html"])
def test_an_unwritable_path_is_found_before_any_test_runs(opvet, path):
    Path("locked").mkdir(0o500)
    if path.startswith("locked") and os.access("locked", os.W_OK):
        pytest.skip("this user may write anywhere")
    outcome = opvet(*suite("touch ran"), "--html", path)
    assert outcome.exit_code == 2
    assert outcome.stderr.startswith(f"error: {path}: cannot write: ")
    assert not Path("ran").exists()


@pytest.mark.parametrize("room", [0, 5000])
def test_a_full_disk_keeps_the_earlier_file_and_writes_what_fits(store, earlier_pass, room):
    page = Path("r.html").read_text()
    done = subprocess.run(
        [sys.executable, "-B", "-m", "opvet", "report", store("b.json", "b fail"), *EVERY_FORM],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2
    assert "cannot write: File too large" in done.stderr
    assert Path("r.html").read_text() == page
    assert ('"fail"' in Path("r.json").read_text()) == bool(room)
    assert not list(Path().glob(".r.*"))


def test_no_writer_shows_a_secret_that_a_test_printed(opvet):
    value = "made-up-0123456789"
    outcome = opvet(
        *suite("echo using $SERVICE_TOKEN; exit 1"),
        *("--fail-on", value, *EVERY_FORM),
        SERVICE_TOKEN=value,
        GITHUB_ACTIONS="true",
        GITHUB_STEP_SUMMARY="r.md",
    )
    assert outcome.exit_code == 8
    written = [path.read_text() for path in Path().glob("r.*")]
    assert len(written) == 4
    for text in (outcome.output, *written):
        assert value not in text
        assert "using [REDACTED]" in text


def test_no_record_of_a_run_keeps_a_secret(opvet):
    value = "made-up-0123456789"
    Path("test_a.py").write_text("import os\ndef test(): assert not os.environ['A_TOKEN']")
    arguments = [*suite(f"echo {value}; ! mkdir once"), "test_a.py"]
    assert opvet(*arguments, A_TOKEN=value).exit_code == 8
    kept = [path.read_text() for path in Path(".opvet").rglob("*") if path.is_file()]
    assert "[REDACTED]\n" in kept
    assert not [text for text in kept if value in text]
    again = opvet(*arguments, "--rerun-failed", A_TOKEN=value)
    assert "1 passed, 1 failed" in again.stdout


KERNEL = """
import ctypes, os, numpy as np, opvet
def kernel(x):
    print("::error::from Python", os.environ["A_TOKEN"])
    ctypes.CDLL(None).puts(b"from C " + os.environb[b"A_TOKEN"])
    return np.exp(x) + len("made-up-0123456789")
opvet.Check("exp", kernel, backend="numpy", dtypes=["float32"])
"""


@pytest.mark.parametrize("jobs", ["-j0", "-j1"])
def test_what_a_kernel_prints_and_its_scripts_are_filtered(cli, jobs):
    Path("k.py").write_text(KERNEL)
    outcome = cli("check", "k.py", jobs, "--scripts=s", env={"A_TOKEN": "made-up-0123456789"})
    assert {"\\::error::from Python [REDACTED]", "from C [REDACTED]"} <= {
        *outcome.stdout.splitlines()
    }
    scripts = [path.read_text() for path in Path("s").iterdir()]
    assert scripts
    assert "made-up" not in "".join([outcome.stdout, outcome.stderr, *scripts])


def test_an_error_shows_no_secret_and_no_workflow_command(opvet):
    outcome = opvet("report", "made-up-0123456789\n::error::x", A_TOKEN="made-up-0123456789")
    assert outcome.stderr.startswith("error: [REDACTED]\n\\::error::x")


def test_a_secret_in_an_id_stays_out_of_a_reproduce_command_that_works(cli):
    env = {"A_TOKEN": "made-up \xe9'(0123456789"}
    Path("test_a.py").write_text(
        "import os, pytest\n@pytest.mark.parametrize('t', [os.environ['A_TOKEN']])\n"
        "def test(t): assert 0"
    )
    outcome = cli("run", "test_a.py", "--devices=cpu", env=env)
    assert "0123456789" not in outcome.stdout
    words = shlex.split(outcome.stdout.partition("reproduce: ")[2].splitlines()[0])
    assert cli(*words[1:], env=env).code == 8


def test_what_a_kernels_exit_handler_prints_is_filtered(cli):
    handler = "import atexit\natexit.register(print, 'leaving', os.environ['A_TOKEN'])"
    Path("k.py").write_text(KERNEL + handler)
    outcome = cli("check", "k.py", "-j0", env={"A_TOKEN": "made-up-0123456789"})
    assert (outcome.code, outcome.stderr.count("Traceback")) == (1, 0)
    assert outcome.stdout.endswith("leaving [REDACTED]\n")


def test_an_output_that_is_given_twice_keeps_no_earlier_pass(opvet, earlier_pass):
    assert opvet("run", "absent", "--json", "r.json", "--json=./r.json").exit_code == 2
    assert "could not run" in Path("r.json").read_text()
