"""Recovering a run store that was copied without its journal after a crash in mid-commit.

SQLite writes a commit's pages in ascending order, so the header of such a copy counts pages that it lacks.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import count
from pathlib import Path
from typing import Any

import orjson

_MAX_CONSECUTIVE_UNREADABLE_ROWS = 10_000
_JSON_COLUMNS = ("info", "tasks", "summary", "detail")


def read_intact_rows(path: Path, table: str) -> Iterator[dict[str, Any]]:
    """Yield the complete rows of `table`. No row is ever deleted, so rowids are consecutive."""
    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?immutable=1", uri=True)) as connection:
        connection.row_factory = sqlite3.Row
        connection.execute("PRAGMA writable_schema = ON")  # SQLite then accepts a wrong page count.
        last_intact_rowid = 0
        for rowid in count(1):
            if rowid - last_intact_rowid > _MAX_CONSECUTIVE_UNREADABLE_ROWS:
                return
            with suppress(sqlite3.DatabaseError, orjson.JSONDecodeError):
                query = f"SELECT * FROM {table} WHERE rowid = ?"
                for row in map(dict, connection.execute(query, [rowid]).fetchall()):
                    for name in row.keys() & _JSON_COLUMNS:
                        orjson.loads(row[name])
                    last_intact_rowid = rowid
                    yield row
