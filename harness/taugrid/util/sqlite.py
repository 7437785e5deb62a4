"""SQLite connections that wait for locks and use a rollback journal.

A rollback journal keeps every committed row in the database file, and needs no shared memory, which
network file systems lack. Readers and the writer then exclude each other, so read transactions must be short.
"""

import logging
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any, Self, TypeVar

Value = TypeVar("Value")

# Ctrl-C cannot interrupt SQLite's busy timeout, so the timeout is short and the statement is retried.
_BUSY_TIMEOUT_SECONDS = 0.25

_ATTEMPTS_BEFORE_WARNING = 40
_CACHE_SPILL_PAGES = 16_384

log = logging.getLogger(__name__)


def _retry_while_locked(operation: Callable[[], Value], connection: "Connection") -> Value:
    attempts = count(1)
    while True:
        try:
            return operation()
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                raise
        if next(attempts) == _ATTEMPTS_BEFORE_WARNING:
            log.warning(
                "waiting for a lock on %s. Close any other program that has it open.", connection.path
            )


class _Cursor(sqlite3.Cursor):
    connection: "Connection"

    def execute(self, statement: str, parameters: Any = (), /) -> Self:
        return _retry_while_locked(partial(super().execute, statement, parameters), self.connection)

    def executemany(self, statement: str, rows: Any, /) -> Self:
        return _retry_while_locked(partial(super().executemany, statement, rows), self.connection)


class Connection(sqlite3.Connection):
    """A connection that retries statements and commits for as long as the database is locked."""

    def __init__(self, path: str, **options: Any) -> None:
        # A transaction that starts with the write lock cannot deadlock, so it is safe to retry.
        super().__init__(path, **options, timeout=_BUSY_TIMEOUT_SECONDS, isolation_level="IMMEDIATE")
        self.path = path

    def cursor(self) -> sqlite3.Cursor:  # type: ignore[override]
        return super().cursor(_Cursor)

    def commit(self) -> None:
        _retry_while_locked(super().commit, self)

    def configure(self, format_table_name: str | None, *, write_ahead_log: bool) -> None:
        """Enable foreign keys, and set the journal mode if the file is empty or has `format_table_name`."""
        cursor = self.cursor()
        cursor.execute("PRAGMA foreign_keys = ON")
        # In WAL mode, NORMAL syncs only at checkpoints. A rollback journal needs FULL to survive a power cut.
        cursor.execute(f"PRAGMA synchronous = {'NORMAL' if write_ahead_log else 'FULL'}")
        # Spilling would modify the file, and lock readers out, before the commit.
        cursor.execute(f"PRAGMA cache_spill = {_CACHE_SPILL_PAGES}")
        # Leaving WAL mode merges the -wal file. It fails if the file is read-only or in use.
        with suppress(sqlite3.OperationalError):
            table_names = [name for (name,) in cursor.execute("SELECT name FROM sqlite_master")]
            # The mode is stored in the file, which may be another application's.
            if not table_names or format_table_name in table_names:
                self.execute(f"PRAGMA journal_mode = {'WAL' if write_ahead_log else 'DELETE'}").close()
