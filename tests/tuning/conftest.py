import bz2
import sqlite3
from contextlib import closing

import pytest

from opvet.tuning.audit import Audit
from opvet.tuning.settings import Settings

COLUMNS = (
    "spatial_dim in_channels in_h in_w in_d fil_h fil_w fil_d out_channels batchsize pad_h pad_w"
    " pad_d conv_stride_h conv_stride_w conv_stride_d dilation_h dilation_w dilation_d bias"
    " group_count layout data_type direction"
)


@pytest.fixture(autouse=True)
def _no_real_miopen(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("ROCM_PATH", str(tmp_path / "rocm"))
    for name in ("MIOPEN_SYSTEM_DB_PATH", "MIOPEN_USER_DB_PATH", "PYTORCH_MIOPEN_SUGGEST_NHWC"):
        monkeypatch.delenv(name, raising=False)


class Site:
    """Small databases about forward 3x3 layers that differ only in their batch."""

    def __init__(self, root):
        self.root = root

    def command(self, batch):
        return f"MIOpenDriver conv -n {batch} -c 8 -H 10 -W 12 -k 16 -p 1 -q 1 -F 1"

    def key(self, batch):
        return f"8-10-12-3x3-16-10-12-{batch}-1x1-1x1-1x1-0-NCHW-FP32-F"

    def perf_key(self, batch):
        return f"2x8x10x12x1x3x3x1x16x{batch}x1x1x0x1x1x0x1x1x0x0x1xNCHWxFP32xF"

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = content.encode() if isinstance(content, str) else content
        path.write_bytes(bz2.compress(content) if path.suffix == ".bz2" else content)
        return path

    def find_db(self, name, times):
        """`times` maps each batch to its solvers' times."""
        lines = (
            f"{self.key(batch)}="
            + ";".join(f"{s}:{ms},0,miopenConvolutionFwdAlgoDirect" for s, ms in solvers.items())
            for batch, solvers in times.items()
        )
        return self.write(name, "".join(f"{line}\n" for line in lines))

    def perf_db(self, name, parameters):
        """`parameters` maps each batch to its solvers' parameters."""
        if ".txt" in name:
            spell = self.key if ".cd.pdb" in name else self.perf_key
            lines = (
                f"{spell(batch)}=" + ";".join(f"{s}:{p}" for s, p in solvers.items())
                for batch, solvers in parameters.items()
            )
            return self.write(name, "".join(f"{line}\n" for line in lines))
        with closing(sqlite3.connect(":memory:")) as database:
            columns = ", ".join(f"{column} INT" for column in COLUMNS.split())
            database.execute(f"CREATE TABLE config (id INTEGER PRIMARY KEY, {columns})")
            database.execute(
                "CREATE TABLE perf_db (id INTEGER PRIMARY KEY, solver, config, params)"
            )
            for batch, solvers in parameters.items():
                row = [batch, *self.perf_key(batch).split("x")]
                database.execute(f"INSERT INTO config VALUES ({','.join('?' * 25)})", row)
                for solver, text in solvers.items():
                    database.execute(
                        "INSERT INTO perf_db VALUES (NULL,?,?,?)", (solver, batch, text)
                    )
            database.commit()
            return self.write(name, database.serialize())

    def standard(self, perf="gfx906_60.db.txt", folder="db"):
        """Batches 1 to 4 are tuned, untunable, missing and unlisted."""
        slow = {"GemmFwdRest": 2, "ConvAsm3x3U": 1}
        times = {1: slow, 2: {"ConvAsm3x3U": 2, "GemmFwdRest": 1}, 3: slow}
        self.find_db(f"{folder}/gfx906_60.HIP.fdb.txt", times)
        self.perf_db(f"{folder}/{perf}", {1: {"ConvAsm3x3U": "1,2"}, 3: {"ConvOclDirectFwd": "4"}})
        self.write("layers.txt", "".join(f"{self.command(batch)}\n" for batch in (1, 2, 3, 4)))

    def audit(self, *batches, **settings):
        problems = [self.command(batch) for batch in batches or (1, 2, 3, 4)]
        settings = {"problems": problems, "db": ["db"], "arch": ["gfx906_60"], **settings}
        return Audit(Settings(**settings)).report

    def verdicts(self, *batches, **settings):
        return [result.details["verdict"] for result in self.audit(*batches, **settings).results]

    def snapshot(self):
        return {path: path.read_bytes() for path in self.root.rglob("*") if path.is_file()}


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)
