"""The tool server's database.

An episode is a row and an append-only log. A call appends one row that holds both its ledger entry and its
writes, so they commit together. The row's number is part of its key: of two replicas that build on the same
state, one fails to append, loads the new events and retries. A server whose commit succeeded without an
acknowledgement does the same, and then finds the call under its idempotency key.
"""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import sqlalchemy as sa
from sqlmodel import Field, SQLModel

from taugrid.util import sql
from taugrid_domains.kit.inputs import Json
from taugrid_domains.kit.state import Records
from taugrid_services.tool_server.mounts import is_on_network

FORMAT_VERSION = 1

Parameters = ParamSpec("Parameters")
Value = TypeVar("Value")


class _Row(SQLModel):
    metadata = sa.MetaData()


class RecordRow(_Row, table=True):
    __tablename__ = "records"

    dataset: str = Field(primary_key=True)
    position: int = Field(primary_key=True)
    table_name: str
    record_id: str
    text: str


class EpisodeRow(_Row, table=True):
    __tablename__ = "episodes"

    id: str = Field(primary_key=True)
    agent_key: str = Field(unique=True)
    user_key: str = Field(unique=True)
    dataset: str
    task: str
    solo: bool
    draw_seed: str
    faults: str
    opened_at: float


class EventRow(_Row, table=True):
    __tablename__ = "events"

    episode_id: str = Field(primary_key=True, foreign_key="episodes.id", ondelete="CASCADE")
    number: int = Field(primary_key=True)
    event: str


_FORMAT_TABLE = sql.define_format_table(_Row.metadata, "tool_server_format")
_RECORDS, _EPISODES, _EVENTS = (_Row.metadata.tables[name] for name in ("records", "episodes", "events"))

# Built once: building a statement costs more than running it.
_ID_OR_KEY = sa.bindparam("id_or_key", type_=sa.String)
_INSERT_EPISODE = _EPISODES.insert()
_INSERT_EVENT = _EVENTS.insert()
_DELETE_EPISODE = _EPISODES.delete().where(_EPISODES.c.id == _ID_OR_KEY)
_COUNT_EPISODES = sa.select(sa.func.count()).select_from(_EPISODES)
_SELECT_EPISODE_BY_ID = _EPISODES.select().where(_EPISODES.c.id == _ID_OR_KEY)
_SELECT_EPISODE_BY_KEY = _EPISODES.select().where(
    (_EPISODES.c.agent_key == _ID_OR_KEY) | (_EPISODES.c.user_key == _ID_OR_KEY)
)
_SELECT_EVENTS = (
    sa.select(_EVENTS.c.event)
    .select_from(
        _EPISODES.outerjoin(
            _EVENTS, (_EVENTS.c.episode_id == _EPISODES.c.id) & (_EVENTS.c.number >= sa.bindparam("start"))
        )
    )
    .where(_EPISODES.c.id == _ID_OR_KEY)
    .order_by(_EVENTS.c.number)
)
_LAST_EVENT_SUBQUERY = (
    sa.select(_EVENTS.c.event)
    .where(_EVENTS.c.episode_id == _EPISODES.c.id)
    .order_by(_EVENTS.c.number.desc())
    .limit(1)
    .scalar_subquery()
)
_SELECT_LAST_EVENTS = sa.select(_EPISODES.c.id, _LAST_EVENT_SUBQUERY).where(
    _EPISODES.c.opened_at < sa.bindparam("before")
)


class Storage:
    """The records, episodes and events in a SQLite or PostgreSQL database. Creates any missing tables."""

    def __init__(self, url: sa.URL) -> None:
        # A commit for each tool call needs WAL mode's speed, and WAL mode is unsafe on a network file system.
        is_local_file = url.get_backend_name() == "sqlite" and not is_on_network(Path(str(url.database)))
        self._engine = sql.create_engine(url, _FORMAT_TABLE, write_ahead_log=is_local_file)
        sql.create_schema(self._engine, _FORMAT_TABLE, FORMAT_VERSION, sql.format_database_name(url))
        # In WAL mode, a SQLite query takes less time than dispatching it to a thread.
        self._runs_inline = is_local_file
        self._thread_pool = ThreadPoolExecutor(sql.POOL_SIZE)

    def close(self) -> None:
        self._thread_pool.shutdown(cancel_futures=True)
        self._engine.dispose()

    def get_records(self, fingerprint: str, load_records: Callable[[], Records]) -> Records:
        """Return a dataset's stored records. If there are none, store the result of `load_records`."""
        query = _RECORDS.select().where(_RECORDS.c.dataset == fingerprint).order_by(_RECORDS.c.position)
        records: Records = {}
        for row in self._execute_statement(query, {})[0]:
            records.setdefault(row.table_name, {})[row.record_id] = row.text
        if records:
            return records
        records = load_records()
        texts = ((table, *record) for table in records for record in records[table].items())
        rows = [
            {
                "dataset": fingerprint,
                "position": position,
                "table_name": table,
                "record_id": record_id,
                "text": text,
            }
            for position, (table, record_id, text) in enumerate(texts)
        ]
        if rows:
            self._try_insert(_RECORDS.insert(), rows)  # A conflict means that a replica stored the same rows.
        return records

    async def add_episode(self, row: Json) -> None:
        await self._run_blocking(self._execute_statement, _INSERT_EPISODE, row)

    async def get_episode(self, id_or_key: str, *, by_key: bool) -> Json | None:
        """Return an episode's row by its id or, with `by_key`, by either side's key."""
        rows, _ = await self._run_blocking(
            self._execute_statement,
            _SELECT_EPISODE_BY_KEY if by_key else _SELECT_EPISODE_BY_ID,
            {"id_or_key": id_or_key},
        )
        return rows[0]._asdict() if rows else None

    async def count_episodes(self) -> int:
        return int((await self._run_blocking(self._execute_statement, _COUNT_EPISODES, {}))[0][0][0])

    async def delete_episode(self, episode_id: str) -> bool:
        """Delete an episode and its events, and return whether it existed."""
        return (
            await self._run_blocking(self._execute_statement, _DELETE_EPISODE, {"id_or_key": episode_id})
        )[1] > 0

    async def list_events(self, episode_id: str, start: int) -> list[str] | None:
        """Return the events from number `start` on, or None if the episode does not exist."""
        rows, _ = await self._run_blocking(
            self._execute_statement, _SELECT_EVENTS, {"id_or_key": episode_id, "start": start}
        )
        return [row.event for row in rows if row.event is not None] if rows else None

    async def list_last_events(self, *, opened_before: float) -> Sequence[tuple[str, str | None]]:
        """Return the id and the last event, if any, of each episode opened before a Unix time."""
        return (
            await self._run_blocking(self._execute_statement, _SELECT_LAST_EVENTS, {"before": opened_before})
        )[0]

    async def append_event(self, episode_id: str, number: int, event: str) -> bool:
        """Store an event. Return False if `number` is already used or the episode does not exist."""
        row = {"episode_id": episode_id, "number": number, "event": event}
        return await self._run_blocking(self._try_insert, _INSERT_EVENT, row)

    async def _run_blocking(
        self, function: Callable[Parameters, Value], *args: Parameters.args, **kwargs: Parameters.kwargs
    ) -> Value:
        if self._runs_inline:
            return function(*args, **kwargs)
        return await asyncio.get_running_loop().run_in_executor(
            self._thread_pool, partial(function, *args, **kwargs)
        )

    def _execute_statement(
        self, statement: sa.Executable, values: Json | list[Json]
    ) -> tuple[Sequence[Any], int]:
        """Run `statement` in a transaction. Return the result rows and the number of rows changed."""
        with self._engine.begin() as connection:
            result = connection.execute(statement, values)
            return (result.all(), 0) if result.returns_rows else ((), result.rowcount)

    def _try_insert(self, statement: sa.Executable, values: Json | list[Json]) -> bool:
        try:
            self._execute_statement(statement, values)
        except sa.exc.IntegrityError:
            return False
        return True
