"""An exclusive lock on a run store. Two services on one store would execute, and pay for, each run twice."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import filelock
import sqlalchemy as sa

from taugrid.util import sql
from taugrid_domains.kit.inputs import BadInput

_ADVISORY_LOCK_ID = 0x7461_7573
_LOCK_TIMEOUT_SECONDS = 2
_CHECK_INTERVAL_SECONDS = 2
# These make PostgreSQL release the lock of a service whose machine has become unreachable.
_KEEPALIVES = {"tcp_keepalives_idle": "10", "tcp_keepalives_interval": "5", "tcp_keepalives_count": "3"}

log = logging.getLogger(__name__)


def lock_run_store(url: sa.URL) -> AbstractContextManager[None]:
    """Return a context manager that holds the store's lock. The lock is also released if the process dies.

    Raises:
        BadInput: On entry, if another service holds the lock.
    """
    return _hold_file_lock(url) if url.get_backend_name() == "sqlite" else _hold_advisory_lock(url)


@contextmanager
def _hold_file_lock(url: sa.URL) -> Iterator[None]:
    lock = filelock.FileLock(f"{Path(str(url.database)).resolve()}.lock", timeout=_LOCK_TIMEOUT_SECONDS)
    try:
        acquired_lock = lock.acquire()
    except filelock.Timeout:
        raise _build_in_use_error(url) from None
    with acquired_lock:
        yield


@contextmanager
def _hold_advisory_lock(url: sa.URL) -> Iterator[None]:
    engine, stop_event = sql.create_engine(url), threading.Event()
    try:
        with engine.connect() as connection:
            if not _try_lock(connection):
                time.sleep(_LOCK_TIMEOUT_SECONDS)
                if not _try_lock(connection):
                    raise _build_in_use_error(url)
            renewal_thread = threading.Thread(target=_renew_lock, args=(connection, url, stop_event))
            renewal_thread.start()
            try:
                yield
            finally:
                stop_event.set()
                renewal_thread.join()
    finally:
        engine.dispose()


def _try_lock(connection: sa.Connection) -> bool:
    """Return whether `connection` acquired the advisory lock or already held it."""
    try:
        for name, value in _KEEPALIVES.items():
            connection.execute(sa.select(sa.func.set_config(name, value, False)))
        return bool(connection.scalar(sa.select(sa.func.pg_try_advisory_lock(_ADVISORY_LOCK_ID))))
    finally:
        connection.rollback()  # Keeps the lock. A broken connection reconnects only after a rollback.


def _renew_lock(connection: sa.Connection, url: sa.URL, stop_event: threading.Event) -> None:
    """Reacquire the lock periodically, because a database restart releases it."""
    is_held = True
    while not stop_event.wait(_CHECK_INTERVAL_SECONDS):
        with suppress(sa.exc.DBAPIError):
            was_held, is_held = is_held, _try_lock(connection)
            if was_held and not is_held:
                log.error("%s", _build_in_use_error(url))


def _build_in_use_error(url: sa.URL) -> BadInput:
    return BadInput(
        f"another taugrid service is using {sql.format_database_name(url)}. Submit to that one, stop it, "
        "or name another run store with --database."
    )
