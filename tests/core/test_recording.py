import json
import subprocess
import sys

import pytest

from opvet import recording
from opvet.errors import UsageError
from opvet.recording import Call, Constant, Recording, Tensor

X = Tensor((2, 3), (1, 2), "float32", "cpu", -1.5, 2)
CALL = Call(
    operator="aten::_foreach_add_",
    overload="Scalar",
    pass_="optimizer",
    device="cpu",
    dtype="float32",
    arguments={"self": [X, X], "scalar": Constant("float", "-inf")},
    count=3,
)


def test_a_recording_reads_back_without_numeric_libraries(tmp_path):
    made = Recording(torch="2.11", steps=3, calls=[CALL, CALL])
    recording.write(tmp_path, made)
    assert recording.read(tmp_path) == made
    assert (CALL.name, list(CALL.tensors())) == ("_foreach_add_.Scalar", [X, X])
    code = (
        "import sys; from opvet import recording; recording.read(sys.argv[1]);"
        "assert {'numpy', 'torch'}.isdisjoint(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.update(schema=2), "has schema 2"),
        (lambda d: d.pop("format"), "not a recording"),
        (lambda d: d.update(calls=[]), "holds no call"),
        (lambda d: d["calls"][0].update(values="../x.npz"), r"calls\[0\].values"),
        (lambda d: d["calls"][0]["arguments"]["self"][0].update(strides=[1]), "one stride"),
    ],
)
def test_a_damaged_recording_is_refused(tmp_path, change, message):
    recording.write(tmp_path, Recording(calls=[CALL]))
    document = json.loads((tmp_path / "calls.json").read_text())
    change(document)
    (tmp_path / "calls.json").write_text(json.dumps(document))
    with pytest.raises(UsageError, match=message):
        recording.read(tmp_path)
