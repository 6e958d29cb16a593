"""The perf-db in its SQLite form, read and written as the records of the text form."""

import os
import shutil
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from opvet import compression, files
from opvet.errors import UsageError
from opvet.tuning.problem import PERF_COLUMNS, PERF_KEY
from opvet.tuning.records import Records, perf_items

_NUMBERS, _TEXTS = PERF_COLUMNS[:-3], PERF_COLUMNS[-3:]
_SCHEMA = f"""
CREATE TABLE config (id INTEGER PRIMARY KEY ASC,
    {", ".join(f"{name} TEXT NOT NULL" for name in _TEXTS)},
    {", ".join(f"{name} INT NOT NULL" for name in _NUMBERS)});
CREATE UNIQUE INDEX idx_config ON config({", ".join(_TEXTS + _NUMBERS)});
CREATE TABLE perf_db (id INTEGER PRIMARY KEY ASC,
    solver TEXT NOT NULL, config INTEGER NOT NULL, params TEXT NOT NULL);
CREATE UNIQUE INDEX idx_perf_db ON perf_db(solver, config);
"""
_SPELL_KEY = f"printf('{'x'.join(['%d'] * 21 + ['%s'] * 3)}', {', '.join(PERF_COLUMNS)})"
_FEW_KEYS = 10_000
"""Up to here, narrowing the query by the keys' values costs less than spelling every row's key."""


def holds(path: Path) -> bool:
    """Whether the file is a SQLite database."""
    return next(compression.chunks(path), b"").startswith(b"SQLite format 3\0")


def journal(path: Path) -> Path | None:
    """Find the log without which the database of a running or killed program is not whole."""
    logs = (Path(f"{os.path.realpath(path)}-{kind}") for kind in ("wal", "journal"))
    return next((log for log in logs if os.path.isfile(log) and log.stat().st_size), None)


def read(path: Path, keys: Collection[str] | None = None) -> tuple[Records, set[str]]:
    """Read the records, at least those of `keys`, and every solver that the file names."""
    narrow = "1"
    if keys is not None and len(keys) <= _FEW_KEYS:
        columns = zip(
            _NUMBERS[:10], zip(*(key.split("x") for key in keys), strict=False), strict=False
        )
        narrow = " AND ".join(f"{name} IN ({','.join(set(v))})" for name, v in columns) or "0"
    with _opened(path) as database:
        spelled = dict(database.execute(f"SELECT id, {_SPELL_KEY} FROM config WHERE {narrow}"))
        # No index starts with perf_db.config, so one scan serves all keys.
        rows = database.execute(
            "SELECT config, group_concat(solver || ':' || params, ';') FROM perf_db"
            f" WHERE config IN (SELECT id FROM config WHERE {narrow}) GROUP BY config"
        )
        records = {spelled[config]: record for config, record in rows if record}
        return records, {row[0] for row in database.execute("SELECT DISTINCT solver FROM perf_db")}


@contextmanager
def _opened(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        with files.cannot("read", path), ExitStack() as stack:
            # Even a read-only connection to a user's database leaves files beside it. An immutable
            # one does not, but is blind to the journal. So one with a journal is read in a copy.
            if (log := journal(path)) or compression.is_packed(path):
                copy = stack.enter_context(compression.plain_copy(path))
                if log:
                    shutil.copyfile(log, f"{copy}-{log.name.rpartition('-')[2]}")
                address = copy.as_uri()
            else:
                files.require_whole_database(path, str(path))
                address = f"{path.absolute().as_uri()}?mode=ro&immutable=1"
            yield stack.enter_context(closing(sqlite3.connect(address, uri=True)))
    except (sqlite3.Error, UnicodeDecodeError, KeyError) as error:
        raise UsageError(f"{path}: not a readable MIOpen perf-db: {error}") from error


def render(records: Records, path: Path) -> bytes:
    """Make the content of a database with MIOpen's schema, to be written to `path`."""
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(_SCHEMA)
        add = f"INSERT INTO config ({', '.join(PERF_COLUMNS)}) VALUES ({', '.join('?' * 24)})"
        for key, record in records.items():
            if not PERF_KEY.fullmatch(key) or key.endswith("xTF32"):
                raise UsageError(f"{path}: the SQLite form cannot hold {key}", "write a .udb.txt")
            try:
                config = database.execute(add, key.split("x")).lastrowid
            except sqlite3.IntegrityError as error:
                raise UsageError(f"{path}: {key} is another spelling of an earlier key") from error
            database.executemany(
                "INSERT INTO perf_db (config, solver, params) VALUES (?, ?, ?)",
                ((config, *item.split(":", 1)) for item in perf_items(record).values()),
            )
        database.commit()
        return database.serialize()
