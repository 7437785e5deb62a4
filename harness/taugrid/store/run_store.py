"""The run store: a run's settings, tasks and episodes in SQL."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields
from functools import cache
from itertools import islice
from operator import attrgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import orjson
import sqlalchemy as sa
from pydantic import TypeAdapter
from sqlmodel import Field, SQLModel

from taugrid.schema.episode import Check, Episode
from taugrid.schema.results import Results, ResultStream, RunInfo
from taugrid.store.group_commit import GroupCommitter
from taugrid.store.recovery import read_intact_rows
from taugrid.store.redaction import redact_episode_secrets, redact_run_info_secrets
from taugrid.util import sql
from taugrid.util.errors import RERUN_HINT, Outage
from taugrid_domains.kit.dataset import TaskFile
from taugrid_domains.kit.inputs import BadInput, Json
from taugrid_domains.kit.state import to_json_text

FORMAT = 1
FILE_NAME = "run.sqlite"

_DEFAULT_RUN_ID = "run"
_BATCH_SIZE = 200
_TRANSCRIPT_BATCH_SIZE = 32
_DETAIL_FIELDS = ("transcript", "ledger", "discarded_transcripts")
_SUMMARY_FIELDS = tuple(field.name for field in fields(Episode) if field.name not in _DETAIL_FIELDS)

log = logging.getLogger(__name__)


class _Row(SQLModel):
    metadata = sa.MetaData()


class RunRow(_Row, table=True):
    __tablename__ = "runs"

    id: str = Field(primary_key=True)
    info: str
    tasks: str


class EpisodeRow(_Row, table=True):
    __tablename__ = "run_episodes"

    run_id: str = Field(primary_key=True, foreign_key="runs.id")
    task_id: str = Field(primary_key=True)
    trial: int = Field(primary_key=True)
    scored: bool
    summary: str
    detail: str
    """The transcript and ledger, stored separately so that computing metrics need not read them."""


_FORMAT_TABLE = sql.define_format_table(_Row.metadata, "run_store_format")
_RUNS, _EPISODES = (_Row.metadata.tables[name] for name in ("runs", "run_episodes"))
_EPISODE_KEY_CONDITION = sa.and_(
    *(_EPISODES.c[name] == sa.bindparam(name) for name in ("run_id", "task_id", "trial"))
)
# Valid in both SQLite and PostgreSQL. Each is one statement, so that many processes can write to one run.
_UPSERT_RUN = sa.text(
    "INSERT INTO runs (id, info, tasks) VALUES (:id, :info, :tasks) "
    "ON CONFLICT (id) DO UPDATE SET info = excluded.info, tasks = excluded.tasks"
)
_UPSERT_EPISODE = sa.text(
    "INSERT INTO run_episodes (run_id, task_id, trial, scored, summary, detail) "
    "VALUES (:run_id, :task_id, :trial, :scored, :summary, :detail) "
    "ON CONFLICT (run_id, task_id, trial) DO UPDATE "
    "SET scored = excluded.scored, summary = excluded.summary, detail = excluded.detail "
    "WHERE NOT run_episodes.scored AND (excluded.scored OR :replace_unscored)"
)


@cache
def get_episode_adapter() -> TypeAdapter[Episode]:
    return TypeAdapter(Episode)


def _parse_episode(summary: str, detail: str | None = None) -> Episode:
    text = summary if detail is None else f"{summary[:-1]},{detail[1:]}"
    # Redacted on reading too, because exports and reports are built from the result.
    return redact_episode_secrets(get_episode_adapter().validate_json(text))


def _parse_row(row: sa.Row[*tuple[Any, ...]]) -> Episode:
    return _parse_episode(row.summary, getattr(row, "detail", None))


def _build_outage(problem: str, error: sa.exc.DBAPIError) -> Outage:
    hint = (
        "Check that its disk has room, and free some"
        if sql.is_disk_failure(error)
        else "Fix the database error"
    )
    return Outage(f"{problem}: {sql.get_error_reason(error)}. {hint}. {RERUN_HINT}")


@dataclass(frozen=True)
class _ReiterableEpisodes:
    create_iterator: Callable[[], Iterator[Episode]]

    def __iter__(self) -> Iterator[Episode]:
        return self.create_iterator()


def _deduplicate_checks(episodes: Iterator[Episode]) -> Iterator[Episode]:
    """Share equal checks to save memory: they are half of a summary, and a task's trials repeat them."""
    get_content = attrgetter(*(field.name for field in fields(Check)))
    unique_checks: dict[object, Check] = {}
    for episode in episodes:
        episode.checks = [unique_checks.setdefault(get_content(check), check) for check in episode.checks]
        yield episode


def _build_sort_key(task_ids: Iterable[str]) -> Callable[[str, int], tuple[int, int]]:
    """Return a key for the order in which episodes are scheduled: by trial, then by task position."""
    positions = {task_id: position for position, task_id in enumerate(task_ids)}
    return lambda task_id, trial: (trial, positions[task_id])


class RunStore:
    """Reads and writes one run in a SQL database.

    No read holds a lock while its rows are parsed or consumed, since that would block the writer.
    A write raises `Outage` if the database is unavailable or the disk is full.

    Args:
        engine: A database that `create_tables` has initialised.
        location: The store's name in messages and results.
        run_id: Selects the run, in a database that holds several.
    """

    def __init__(self, engine: sa.Engine, location: str, run_id: str = _DEFAULT_RUN_ID) -> None:
        self.location = location
        self._engine = engine
        self._run_id = run_id
        self._committer = GroupCommitter(self._commit_rows)

    @contextmanager
    def _begin_write(self) -> Iterator[sa.Connection]:
        try:
            with self._engine.begin() as connection:
                yield connection
        except sa.exc.OperationalError as error:
            raise _build_outage(f"cannot write to {self.location}", error) from None

    def get_run_info(self) -> RunInfo | None:
        """Return the run's metadata, or None if no run has been saved."""
        with self._engine.connect() as connection:
            text = connection.scalar(sa.select(_RUNS.c.info).where(_RUNS.c.id == self._run_id))
        return None if text is None else redact_run_info_secrets(TypeAdapter(RunInfo).validate_json(text))

    def save_run_info(self, info: RunInfo, tasks: Mapping[Any, Json]) -> None:
        """Insert or replace the run's metadata and planned tasks. Only the values of `tasks` are stored."""
        row = {
            "id": self._run_id,
            "info": to_json_text(redact_run_info_secrets(info)),
            "tasks": to_json_text(list(tasks.values())),
        }
        with self._begin_write() as connection:
            connection.execute(_UPSERT_RUN, row)

    def get_tasks(self) -> list[Json]:
        """Return the planned tasks, as passed to `save_run_info`."""
        with self._engine.connect() as connection:
            text = connection.scalar(sa.select(_RUNS.c.tasks).where(_RUNS.c.id == self._run_id))
        return [] if text is None else list(orjson.loads(text))

    def update_run_info(self, update: Callable[[RunInfo], RunInfo]) -> RunInfo:
        """Replace the stored info by `update(info)`, atomically among the processes that write to the run."""
        statement = sa.update(_RUNS).where(_RUNS.c.id == self._run_id)
        with self._begin_write() as connection:
            connection.execute(statement.values(info=_RUNS.c.info))  # Takes the row's write lock.
            text = connection.scalar(sa.select(_RUNS.c.info).where(_RUNS.c.id == self._run_id))
            info = redact_run_info_secrets(update(TypeAdapter(RunInfo).validate_json(text)))
            connection.execute(statement.values(info=to_json_text(info)))
        return info

    def get_episode_statuses(self) -> dict[tuple[str, int], bool]:
        """Map the task id and trial of each stored episode to whether it is scored."""
        columns = _EPISODES.c
        query = sa.select(columns.task_id, columns.trial, columns.scored).where(
            columns.run_id == self._run_id
        )
        with self._engine.connect() as connection:
            return {(task_id, trial): scored for task_id, trial, scored in connection.execute(query).all()}

    def add_episode(self, episode: Episode, *, replace_unscored: bool = False) -> None:
        """Commit an episode. The store keeps one record for each task and trial.

        A scored record is never replaced. An unscored record is replaced by a scored episode or, if
        `replace_unscored` is true, by any episode.
        """
        self.add_episodes([episode], replace_unscored=replace_unscored)

    def add_episodes(self, episodes: Iterable[Episode], *, replace_unscored: bool = False) -> None:
        """Like `add_episode` for many episodes, with one commit for each batch."""
        rows = (self._build_row(episode, replace_unscored) for episode in episodes)
        while batch := list(islice(rows, _BATCH_SIZE)):
            self._commit_rows(batch)

    async def add_episode_async(self, episode: Episode, *, replace_unscored: bool = False) -> None:
        """Like `add_episode`, without blocking the event loop while the disk syncs."""
        await self._committer.commit_row(self._build_row(episode, replace_unscored))

    def _build_row(self, episode: Episode, replace_unscored: bool) -> Json:
        redact_episode_secrets(episode)
        key = {"run_id": self._run_id, "task_id": episode.task_id, "trial": episode.trial}
        summary, detail = (
            to_json_text({name: getattr(episode, name) for name in names})
            for names in (_SUMMARY_FIELDS, _DETAIL_FIELDS)
        )
        return key | {
            "scored": episode.scored,
            "summary": summary,
            "detail": detail,
            "replace_unscored": replace_unscored,
        }

    def _commit_rows(self, rows: list[Json]) -> None:
        with self._begin_write() as connection:
            connection.execute(_UPSERT_EPISODE, rows)

    def copy_from(self, source: "RunStore") -> None:
        """Add every episode of `source` in one transaction, by the rules of `add_episode`."""
        overrides = {"run_id": self._run_id, "replace_unscored": False}
        with self._begin_write() as connection:
            for row in source._scan_rows(transcripts=True):
                connection.execute(_UPSERT_EPISODE, row._asdict() | overrides)

    def _fetch_rows(
        self, query: sa.Select[*tuple[Any, ...]], after: tuple[str, int] | None, limit: int
    ) -> Sequence[sa.Row[*tuple[Any, ...]]]:
        key = _EPISODES.c.task_id, _EPISODES.c.trial
        query = query.add_columns(*key, _EPISODES.c.scored).order_by(*key).limit(limit)
        with self._engine.connect() as connection:
            return connection.execute(query.where(sa.tuple_(*key) > after) if after else query).all()

    def _scan_rows(
        self, *, transcripts: bool, task_id: str | None = None
    ) -> Iterator[sa.Row[*tuple[Any, ...]]]:
        """Yield the rows in order of task id, then of trial, with one short query for each batch."""
        query, after = self._build_episode_query(transcripts), None
        if task_id is not None:
            query = query.where(_EPISODES.c.task_id == task_id)
        while rows := self._fetch_rows(query, after, _TRANSCRIPT_BATCH_SIZE if transcripts else _BATCH_SIZE):
            yield from rows
            after = rows[-1].task_id, rows[-1].trial

    def iterate_summaries(self) -> Iterator[Episode]:
        """Yield the episodes without transcripts, in order of task id, reading one batch at a time."""
        return map(_parse_row, self._scan_rows(transcripts=False))

    def get_episode(self, task_id: str, trial: int) -> Episode:
        [episode] = self._read_episodes([(task_id, trial)])
        return episode

    def _read_episodes(self, keys: Iterable[tuple[str, int]]) -> Iterator[Episode]:
        query = sa.select(_EPISODES.c.summary, _EPISODES.c.detail).where(_EPISODE_KEY_CONDITION)
        with self._engine.connect() as connection:
            for task_id, trial in keys:
                key = {"run_id": self._run_id, "task_id": task_id, "trial": trial}
                yield _parse_episode(*connection.execute(query, key).one())

    def list_episodes(self, after: tuple[str, int] | None, limit: int, *, transcripts: bool) -> list[Episode]:
        """Return one page of episodes, in order of task id, then of trial.

        Args:
            after: The task id and trial that ended the previous page, or None for the first page.
            limit: The maximum number of episodes.
            transcripts: Whether to include transcripts and ledgers.
        """
        return list(map(_parse_row, self._fetch_rows(self._build_episode_query(transcripts), after, limit)))

    def _build_episode_query(self, transcripts: bool) -> sa.Select[*tuple[str, ...]]:
        columns = [_EPISODES.c.summary, *([_EPISODES.c.detail] if transcripts else [])]
        return sa.select(*columns).where(_EPISODES.c.run_id == self._run_id)

    def _load_info_and_tasks(self) -> tuple[RunInfo, TaskFile]:
        if (info := self.get_run_info()) is None:
            raise BadInput(f"{self.location} holds no run yet. Start one there with `taugrid run --save-to`.")
        return info, TaskFile(self.get_tasks(), self.location)

    def stream_results(self, *, transcripts: bool) -> ResultStream:
        """Return the run, with episodes that are read lazily.

        Args:
            transcripts: If true, complete episodes in the order of `load_results`. Otherwise the episodes
                of `iterate_summaries`.

        Raises:
            BadInput: No run has been saved.
        """
        if not transcripts:
            info, tasks = self._load_info_and_tasks()
            # A run in progress may gain tasks after `tasks` was read.
            episodes = _ReiterableEpisodes(
                lambda: (episode for episode in self.iterate_summaries() if episode.task_id in tasks)
            )
            return ResultStream(self.location, info, tasks, episodes)
        keys = list(self.get_episode_statuses())
        info, tasks = self._load_info_and_tasks()
        sort_key = _build_sort_key(tasks)
        keys.sort(key=lambda key: sort_key(*key))
        return ResultStream(
            self.location, info, tasks, _ReiterableEpisodes(lambda: self._read_episodes(keys))
        )

    def load_results(self, *, transcripts: bool = True, task_id: str | None = None) -> Results:
        """Load the run into memory, with episodes in order of trial, then of task.

        Args:
            transcripts: Whether to include transcripts and ledgers.
            task_id: If set, load only this task's episodes.

        Raises:
            BadInput: No run has been saved.
        """
        parsed_episodes = map(_parse_row, self._scan_rows(transcripts=transcripts, task_id=task_id))
        episodes = list(parsed_episodes if transcripts else _deduplicate_checks(parsed_episodes))
        info, tasks = self._load_info_and_tasks()
        sort_key = _build_sort_key(tasks)
        episodes.sort(key=lambda episode: sort_key(episode.task_id, episode.trial))
        return Results(self.location, info, tasks, episodes)


def create_tables(engine: sa.Engine, location: object) -> None:
    """Create the store's tables if they are missing. `location` names the database in error messages.

    Raises:
        BadInput: The database has another format, or belongs to another application.
    """
    sql.create_schema(engine, _FORMAT_TABLE, FORMAT, location)


def count_episodes(engine: sa.Engine, run_ids: Collection[str]) -> Counter[tuple[str, bool]]:
    """Count the episodes of each run. The keys are `(run_id, is_scored)`."""
    group = _EPISODES.c.run_id, _EPISODES.c.scored
    query = sa.select(*group, sa.func.count()).where(_EPISODES.c.run_id.in_(run_ids)).group_by(*group)
    with engine.connect() as connection:
        return Counter({(run_id, scored): count for run_id, scored, count in connection.execute(query)})


def _recover_store(path: Path, target: Path) -> bool:
    """Copy the intact rows of `path` into a new store at `target`. False if `path` has no readable run."""
    if not (runs := list(read_intact_rows(path, _RUNS.name))):
        return False
    with ExitStack() as stack:
        create_tables(engine := _create_engine(target, stack), target)
        with engine.begin() as connection:
            connection.execute(_UPSERT_RUN, runs)
            for row in read_intact_rows(path, _EPISODES.name):
                connection.execute(_UPSERT_EPISODE, row | {"replace_unscored": False})
    log.warning(
        "%s is incomplete, as after a crash in mid-commit if it is copied without its -journal file. "
        "Its intact episodes are used. Resume the run to rerun any that are missing.",
        path,
    )
    return True


def create_store_engine(url: sa.URL) -> sa.Engine:
    """Create an engine for the run store at `url`."""
    return sql.create_engine(url, _FORMAT_TABLE)


def _create_engine(path: Path | str, stack: ExitStack) -> sa.Engine:
    engine = create_store_engine(sql.build_sqlite_url(path))
    stack.callback(engine.dispose)
    return engine


def _open_engine(path: Path, stack: ExitStack, *, write: bool) -> sa.Engine:
    engine = _create_engine(path, stack)
    try:
        has_tables = bool(sa.inspect(engine).get_table_names())
    except sa.exc.DatabaseError as error:
        if getattr(error.orig, "sqlite_errorname", "") != "SQLITE_CORRUPT":
            raise
        # A reader recovers into a temporary file. A writer replaces the file, and keeps the damaged one.
        directory = stack.enter_context(TemporaryDirectory(dir=path.parent if write else None))
        if not (has_tables := _recover_store(path, recovered_path := Path(directory, FILE_NAME))):
            raise
        if write:
            path.replace(path.with_name(f"{FILE_NAME}.damaged"))
        engine = _create_engine(recovered_path.replace(path) if write else recovered_path, stack)
    if write:
        create_tables(engine, path)
    elif has_tables:
        with engine.connect() as connection:
            sql.check_format(connection, _FORMAT_TABLE, FORMAT, path)
    else:  # The writer stopped before it created the tables, so present an empty store.
        create_tables(engine := _create_engine(":memory:", stack), path)
    return engine


@contextmanager
def open_store(directory: Path, *, write: bool = False) -> Iterator[RunStore]:
    """Open the store in a run directory. With `write`, the caller must hold the directory's lock.

    Raises:
        BadInput: The file is inaccessible, or is not a run store of a supported format.
        Outage: The disk is full or failing.
    """
    path = directory / FILE_NAME
    try:
        with ExitStack() as stack:
            yield RunStore(_open_engine(path, stack, write=write), str(directory))
    except sa.exc.DatabaseError as error:
        if sql.is_disk_failure(error):
            raise _build_outage(f"cannot use {path}", error) from None
        raise BadInput(
            f"cannot use {path} as a run store: {error.orig}. Check the file, and that you may write there."
        ) from None
