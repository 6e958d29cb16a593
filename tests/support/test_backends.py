"""Claims against real backends: opvet support, opvet check and pytest."""

import tomllib
from pathlib import Path

import numpy as np
import pytest

import opvet
from opvet import backends
from opvet.ops import CATALOGUE
from opvet.support import names, sources

MINE = """
import numpy as np
import opvet

def mine(x):
    if x.dtype == np.complex64:
        raise SystemExit("an unclaimed dtype was run")
    if x.dtype == np.int16:
        raise TypeError("int16 is not supported")
    return np.abs(x)

opvet.Check("abs", mine)
"""


@pytest.fixture
def chip(monkeypatch):
    """NumPy, as a chip whose abs is wrong in int8 and refuses int16."""

    def flawed(x):
        if x.dtype == np.int16:
            raise TypeError("int16 is not supported")
        return x if x.dtype == np.int8 else np.abs(x)

    monkeypatch.setitem(backends.load("numpy").table, "abs", flawed)
    return "support --backend numpy -j 0 --dtype int8 --dtype int16 --dtype int32 --dtype int64"


def test_five_verdicts(chip, here, opvet_here):
    here("c.toml", '[ops]\nabs = ["int8", "int16", "int32"]\nfft = ["int32"]\n')
    outcome = opvet_here(f"{chip} --claims c.toml")
    assert {name: (outcome.statuses[name], *kinds) for name, kinds in outcome.kinds.items()} == {
        "abs/numpy/cpu/int32": ("pass", "right"),
        "abs/numpy/cpu/int8": ("fail", "wrong"),
        "abs/numpy/cpu/int16": ("fail", "refused"),
        "abs/numpy/cpu/int64": ("pass", "unclaimed"),
        "fft/numpy/cpu/int32": ("skipped", "unchecked"),
    }
    assert outcome.results["abs/numpy/cpu/int8"]["details"]["claimed"] == ["c.toml:2"]
    assert opvet_here(f"{chip} --claims c.toml --baseline b.toml --write-baseline").code == 1
    assert opvet_here(f"{chip} --claims c.toml --baseline b.toml").code == 0
    check = "check abs/numpy/cpu/int8/eager -j 0 --baseline b.toml"
    assert list(opvet_here(check).statuses.values()) == ["known"]


def test_written_claims_hold(chip, opvet_here):
    outcome = opvet_here(f"{chip} --op abs --write-claims c.toml")
    assert outcome.kinds["abs/numpy/cpu/int8"] == ["unclaimed-wrong"]
    assert tomllib.loads(Path("c.toml").read_text())["ops"] == {"abs": ["int64", "int32"]}
    assert opvet_here(f"{chip} --claims c.toml").code == 0
    assert opvet_here(f"{chip} --claims c.toml --op abs --write-claims c.toml").code == 2


def test_claim_with_no_form_may_still_be_refused(here, opvet_here, monkeypatch):
    def tanh(x):
        if x.dtype == np.int16:
            raise TypeError("int16 is not supported")
        return np.tanh(x)

    monkeypatch.setitem(backends.load("numpy").table, "tanh", tanh)
    here("c.toml", '[ops]\ntanh = ["int8", "int16"]\n')
    line = "--backend numpy -j 0 --claims c.toml"
    assert opvet_here(f"support {line} --dtype int8 --dtype int16 --dtype int32").kinds == {
        "tanh/numpy/cpu/int16": ["refused"],
        "tanh/numpy/cpu/int8": ["unchecked"],
    }
    statuses = opvet_here(f"check tanh {line}").statuses
    assert statuses["tanh/numpy/cpu/int16/eager"] == "fail"
    assert statuses["tanh/numpy/cpu/int8/eager"] == "skipped"


@pytest.mark.parametrize(
    ("name", "fault", "kind"),
    [
        ("onnxruntime", "Sin would fall back to CPUExecutionProvider", "refused"),
        ("paddle", "device", "refused"),
        ("paddle", "dtype", "refused"),
        ("paddle", "The kernel `sin` is not registered", "refused"),
        ("paddle", "The kernel `full` is not registered", "unchecked"),
    ],
)
def test_fallback_breaks_a_claim(kernels, opvet_here, monkeypatch, name, fault, kind):
    pytest.importorskip(name)

    def absent(*arguments):
        if name == "onnxruntime":
            raise modes.Fallback(fault)
        if fault == "device":
            evidence.demand_device([evidence.Kernel("sin", "float16", "CPU")], "xpu")
        if fault == "dtype":
            evidence.demand_dtype([evidence.Kernel("sin", "float32")], arguments)
        raise RuntimeError(fault)

    if name == "paddle":
        from opvet.backends.paddle import evidence

        monkeypatch.setitem(backends.load("paddle").table, "sin", absent)
    else:
        from opvet.backends.onnx import modes

        monkeypatch.setattr(modes, "Session", absent)
    backend, claims = name.removesuffix("runtime"), kernels("k.cc", "CPU", sin="phi::float16")
    outcome = opvet_here(f"support --backend {backend} -j 0 --dtype float16 --claims {claims}")
    assert outcome.kinds == {f"sin/{backend}/cpu/float16": [kind]}


def test_no_pass_for_claims_that_were_not_judged(chip, here, op_list, opvet_here):
    here("formless.toml", '[ops]\nabs = ["uint16"]\nfft = ["int32"]\n')
    here("other.toml", 'backend = "torch"\n[ops]\nabs = ["int32"]\n')
    assert opvet_here(f"{chip} --claims formless.toml --op abs").code == 5
    assert opvet_here(f"{chip} --claims other.toml").code == 2
    assert opvet_here("check abs -j 0 --claims other.toml").code == 2
    two, three = op_list(abs="int32"), op_list("xpu3_op_list.cc", abs="int16")
    assert opvet_here(f"{chip} --claims {two}").code == 5
    assert opvet_here(f"{chip} --claims {two} {three}").code == 2
    assert opvet_here(f"{chip} --claims {two} {three} --chip xpu2").code == 0
    assert opvet_here(f"{chip} --claims {two} {three} --chip xpu3").code == 1


def test_workers(here, cli):
    here("c.toml", '[ops]\nnegative = ["int8"]\nconv3d = ["float32"]\n')
    line = "support --backend numpy --claims c.toml --dtype int8 --dtype float32 -j 1"
    statuses = cli(*line.split(), report=True).statuses
    assert statuses["negative/numpy/cpu/int8"] == "pass"
    assert statuses["conv3d/numpy/cpu/float32"] == "fail"


def test_forward_and_gradient_are_separate_claims(kernels, opvet_here, monkeypatch):
    pytest.importorskip("torch")
    table = backends.load("torch").table
    monkeypatch.setitem(table, "square", lambda x: x * x.detach())
    kernels("k.cc", "CPU", square="float", square_grad="float")
    outcome = opvet_here("support --backend torch --claims k.cc --dtype float32 -j 0")
    assert outcome.statuses == {
        "square/torch/cpu/float32": "pass",
        "square_grad/torch/cpu/float32": "fail",
    }
    monkeypatch.setitem(table, "square", lambda x: (x * x).detach())
    outcome = opvet_here("support --backend torch --claims k.cc --dtype float32 -j 0")
    assert outcome.kinds["square_grad/torch/cpu/float32"] == ["refused"]
    assert "backward-refused" in opvet_here("check square --backend torch --claims k.cc -j 0").text


def test_paddles_registry_and_refusals(kernels, opvet_here):
    pytest.importorskip("paddle")
    line = "support --backend paddle -j 0 --op sin --dtype float32 --dtype float16"
    assert opvet_here(line).kinds == {
        "sin/paddle/cpu/float32": ["right"],
        "sin_grad/paddle/cpu/float32": ["right"],
    }
    kernels("k.cc", "CPU", sin="phi::float16")
    outcome = opvet_here(f"{line} --claims k.cc")
    assert outcome.kinds["sin/paddle/cpu/float16"] == ["refused"]


def test_onnx_registry_and_fallback(here, opvet_here):
    pytest.importorskip("onnxruntime")
    line = "support --backend onnx -j 0 --op sin --dtype float32 --dtype float16"
    assert opvet_here(line).kinds == {"Sin/onnx/cpu/float32": ["right"]}
    here("c.toml", '[ops]\nsin = ["float16"]\n')
    assert opvet_here(f"{line} --claims c.toml").kinds["sin/onnx/cpu/float16"] == ["refused"]


def test_names_are_those_of_the_catalogue_and_the_frameworks():
    paddle, onnx = pytest.importorskip("paddle"), pytest.importorskip("onnx")
    assert {*names.KERNELS["paddle"], *names.KERNELS["onnx"]} <= CATALOGUE.keys()
    assert all(map(onnx.defs.has, names.KERNELS["onnx"].values()))
    live = {each.claim.name for each in sources.read(["live:paddle"]).registrations}
    assert set(names.KERNELS["paddle"].values()) - live <= {"rms_norm"}
    theirs = {old: paddle.base.core._get_phi_kernel_name(old) for old in names.LEGACY}
    renamed = {old: names.base_of(new) for old, new in theirs.items() if new != old}
    assert len(renamed) > 70
    assert renamed.items() <= names.LEGACY.items()


def test_check_runs_what_is_claimed_and_demands_it(here, opvet_here):
    here("mine.py", MINE)
    here("c.toml", '[ops]\nabs = ["int8", "int16"]\n')
    outcome = opvet_here("check mine.py --claims c.toml -j 0")
    judged = {name.split("/")[3]: s for name, s in outcome.statuses.items() if s != "unsupported"}
    assert judged == {"int8": "pass", "int16": "fail"}
    reproduce = outcome.results["abs:mine/numpy/cpu/int16/eager"]["details"]["reproduce"]
    assert opvet_here(reproduce.removeprefix("opvet") + " -j 0").code == 1
    assert opvet_here("check mine.py --claims c.toml --dtype complex64 -j 0").code == 5


def test_python_takes_claims(here):
    claims = opvet.read_claims(here("c.toml", '[ops]\nabs = ["int8"]\nsofmax = ["float32"]\n'))
    report = opvet.check("abs", claims=claims)
    assert [each.id for each in report.results if each.status.judged] == [
        "abs/numpy/cpu/int8/eager"
    ]
    assert 'did you mean "softmax"' in report.notes[0]
    with pytest.raises(opvet.UsageError, match=r"k\.cc:1"):
        opvet.read_claims(here("k.cc", "PD_REGISTER_KERNEL(abs, CPU, L, F, Odd) {}"))


def test_pytest_takes_claims(here, cli):
    here("test_mine.py", MINE)
    here("c.toml", '[ops]\nabs = ["int8", "int16"]\n')
    line = "pytest -q -p no:cacheprovider --opvet-claims c.toml --opvet-dtype all"
    assert "1 failed, 1 passed, 9 skipped" in cli(shell=line).stdout


def test_check_settings(here, opvet_here):
    here("ci/mine.py", MINE.replace("np.abs(x)", "x"))
    here("ci/b.toml", "schema = 1\n")
    text = """[check]
        targets = ["mine.py", "abs/numpy/cpu/int32/eager"]
        dtypes = ["int8"]
        baselines = ["b.toml"]
        seed = 4
    """
    here("ci/opvet.toml", text)
    outcome = opvet_here("check --config ci/opvet.toml -j 0")
    failing = "abs:mine/numpy/cpu/int8/eager"
    assert outcome.statuses == {"abs/numpy/cpu/int32/eager": "pass", failing: "fail"}
    flagged = opvet_here("check abs --dtype int16 --config ci/opvet.toml -j 0")
    assert flagged.statuses == {"abs/numpy/cpu/int16/eager": "pass"}

    reproduce = outcome.results[failing]["details"]["reproduce"]
    assert reproduce.endswith("--seed 4")
    here("c.toml", '[ops]\nabs = ["float32"]\n')
    here("opvet.toml", '[check]\nbackends = ["torch"]\ndtypes = ["bool"]\nclaims = ["c.toml"]\n')
    assert opvet_here(reproduce.removeprefix("opvet") + " -j 0").statuses == {failing: "fail"}


def test_all_backends_means_all(opvet_here, monkeypatch):
    load = backends.load

    def without_frameworks(name):
        if name != "numpy":
            raise opvet.UsageError(f"the {name} backend needs {name}")
        return load(name)

    monkeypatch.setattr(backends, "load", without_frameworks)
    assert opvet_here("check abs --dtype int8 -j 0 --backend all").code == 2
    outcome = opvet_here("check abs --dtype int8 -j 0 --backend installed")
    assert outcome.code == 0
    assert "left out the torch backend" in outcome.text
