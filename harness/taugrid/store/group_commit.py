"""Committing rows off the event loop, with one transaction for all rows that arrive during a commit."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress

from taugrid_domains.kit.inputs import Json

_CANCELLATION_TIMEOUT_SECONDS = 10


class GroupCommitter:
    """Passes batches of rows to `commit_rows` on a background thread."""

    def __init__(self, commit_rows: Callable[[list[Json]], None]) -> None:
        self._commit_rows = commit_rows
        self._lock = threading.Lock()
        self._pending: list[tuple[Json, Future[None]]] = []
        self._is_running = False

    async def commit_row(self, row: Json) -> None:
        """Return once `row` is committed. Cancellation also waits for the commit, up to a timeout."""
        future: Future[None] = Future()
        future.set_running_or_notify_cancel()
        with self._lock:
            if not self._is_running:
                # A daemon, so that a locked or frozen database cannot keep the process from exiting.
                threading.Thread(target=self._commit_pending, name="taugrid-commit", daemon=True).start()
                self._is_running = True
            self._pending.append((row, future))
        committed = asyncio.wrap_future(future)
        try:
            await asyncio.shield(committed)
        except asyncio.CancelledError:
            with suppress(Exception):  # The cancellation takes precedence over a failure.
                await asyncio.wait_for(committed, _CANCELLATION_TIMEOUT_SECONDS)
            raise

    def _take_batch(self) -> list[tuple[Json, Future[None]]]:
        with self._lock:
            batch, self._pending = self._pending, []
            self._is_running = bool(batch)
        return batch

    def _commit_pending(self) -> None:
        while batch := self._take_batch():
            try:
                self._commit_rows([row for row, _ in batch])
            except Exception as error:
                for _, future in batch:
                    future.set_exception(error)
            else:
                for _, future in batch:
                    future.set_result(None)
