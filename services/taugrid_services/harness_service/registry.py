"""The table of submitted runs and their states, in the same database as their episodes."""

import secrets
import time
from collections.abc import Collection, Mapping

import orjson
import sqlalchemy as sa
from sqlmodel import Field, SQLModel

from taugrid.schema.results import RunInfo
from taugrid.schema.service_api import ACTIVE, Run, State
from taugrid.store.run_store import RunStore, count_episodes, create_store_engine, create_tables
from taugrid.util import sql
from taugrid.util.redaction import redact_secrets
from taugrid_domains.kit.inputs import Json
from taugrid_domains.kit.state import to_json_text
from taugrid_services.common.app import NotFoundError
from taugrid_services.harness_service.validation import CONTENT_SETTINGS


class _Row(SQLModel):
    metadata = sa.MetaData()


class SubmissionRow(_Row, table=True):
    __tablename__ = "run_submissions"

    id: str = Field(primary_key=True)
    submitted: float = Field(sa_type=sa.Double, index=True)
    settings: str
    content: str
    planned: int = Field(sa_type=sa.BigInteger)
    state: str = Field(index=True)
    message: str | None
    bad_input: bool
    warnings: str


_TABLE = _Row.metadata.tables["run_submissions"]
_SELECT_RUNS = sa.select(*(column for column in _TABLE.c if column.name != "content"))


class RunRegistry:
    """The service's runs. Every method blocks on the database, so async code must call it in a thread."""

    def __init__(self, url: sa.URL) -> None:
        self.url = url
        self._engine = create_store_engine(url)

    def create_tables(self) -> None:
        create_tables(self._engine, sql.format_database_name(self.url))
        _Row.metadata.create_all(self._engine)

    def close(self) -> None:
        self._engine.dispose()

    def get_store(self, run_id: str) -> RunStore:
        return RunStore(self._engine, f"run {run_id}", run_id)

    def add_run(self, submission: Json, info: RunInfo, tasks: Mapping[str, Json]) -> Run:
        """Queue a validated `submission` under a new id, with its plan's `info` and `tasks` by id."""
        run_id = secrets.token_hex(6)
        content = {name: submission[name] for name in CONTENT_SETTINGS if name in submission}
        row = {
            "id": run_id,
            "submitted": time.time(),
            "settings": to_json_text(
                {name: value for name, value in submission.items() if name not in content}
            ),
            "content": to_json_text(content),
            "planned": len(tasks) * info.trials,
            "state": "queued",
            "bad_input": False,
            "warnings": "[]",
        }
        self.get_store(run_id).save_run_info(info, tasks)
        with self._engine.begin() as connection:
            connection.execute(_TABLE.insert(), row)
        return self.get_run(run_id)

    def get_submission(self, run_id: str) -> Json:
        """Return the settings that `add_run` stored, including the `CONTENT_SETTINGS`."""
        query = sa.select(_TABLE.c.settings, _TABLE.c.content).where(_TABLE.c.id == run_id)
        with self._engine.connect() as connection:
            settings, content = connection.execute(query).one()
        return {**orjson.loads(settings), **orjson.loads(content)}

    def _query_runs(self, query: sa.Executable) -> list[Run]:
        with self._engine.connect() as connection:
            rows = connection.execute(query).mappings().all()
        counts = count_episodes(self._engine, [row["id"] for row in rows])
        return [
            Run.model_validate(
                dict(row)
                | {name: orjson.loads(row[name]) for name in ("settings", "warnings")}
                | {"scored": counts[row["id"], True], "unscored": counts[row["id"], False]}
            )
            for row in rows
        ]

    def get_run(self, run_id: str) -> Run:
        """Return a run, or raise `NotFoundError`."""
        if not run_id.isalnum() or not (runs := self._query_runs(_SELECT_RUNS.where(_TABLE.c.id == run_id))):
            raise NotFoundError("the service has no such run. `taugrid remote list` shows its runs.")
        return runs[0]

    def list_runs(self, limit: int, offset: int = 0) -> list[Run]:
        """Return runs, newest first."""
        return self._query_runs(
            _SELECT_RUNS.order_by(_TABLE.c.submitted.desc(), _TABLE.c.id).limit(limit).offset(offset)
        )

    def list_active_runs(self) -> dict[str, State]:
        """Return each active run's state by id, in execution order: interrupted runs, then queued ones."""
        query = sa.select(_TABLE.c.id, _TABLE.c.state).where(_TABLE.c.state.in_(ACTIVE))
        with self._engine.connect() as connection:
            rows = connection.execute(query.order_by(_TABLE.c.state == "queued", _TABLE.c.submitted))
            return {row.id: row.state for row in rows}

    def transition_run(
        self,
        run_id: str,
        from_states: Collection[State],
        state: State,
        message: str | None = None,
        *,
        bad_input: bool = False,
        warnings: list[str] | None = None,
    ) -> bool:
        """Change a run's state atomically, and return whether it changed.

        Args:
            run_id: The run to update.
            from_states: The update applies only if the run is in one of these states.
            state: The new state.
            message: The reason for the state. Secrets are redacted.
            bad_input: Whether the submission caused a failure.
            warnings: Replaces the stored warnings, unless None. Secrets are redacted.
        """
        values = {"state": state, "message": message and redact_secrets(message), "bad_input": bad_input}
        if warnings is not None:
            values["warnings"] = to_json_text(list(map(redact_secrets, warnings)))
        update = _TABLE.update().where(_TABLE.c.id == run_id, _TABLE.c.state.in_(from_states)).values(values)
        with self._engine.begin() as connection:
            return bool(connection.execute(update).rowcount)
