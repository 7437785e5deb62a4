"""Opening the SQL databases of runs and tool servers."""

import re
from contextlib import suppress

import sqlalchemy as sa

from taugrid.util import sqlite
from taugrid.util.extras import require_module
from taugrid.util.redaction import register_secrets, remove_secrets
from taugrid_domains.kit.inputs import BadInput, expand_path

POOL_SIZE = 10

_POSTGRES_DRIVER = "postgresql+psycopg"
_URL_PATTERN = re.compile(r"://|^postgres[\w+]*:", re.IGNORECASE)
# Without these, a query to a server that has gone down blocks until the kernel's TCP timeout.
_CONNECTION_TIMEOUTS = {
    "connect_timeout": "5",
    "tcp_user_timeout": "15000",
    "keepalives_idle": "5",
    "keepalives_interval": "5",
}
_SCHEMA_LOCK_ID = 0x7461_7567


def parse_database_url(text: str) -> sa.URL:
    """Parse a SQLite file's path or a postgresql:// URL, and register any password for redaction.

    Raises:
        BadInput: `text` is neither. The message never quotes `text`.
    """
    register_secrets({"url": text})
    # A DSN with a password must not become the name of a file.
    if not _URL_PATTERN.search(text) and remove_secrets(text) == text:
        return build_sqlite_url(expand_path(text))
    with suppress(sa.exc.ArgumentError, ValueError):
        url = sa.make_url(text)
        # With a second @, part of the password would be parsed as the host.
        if url.drivername in ("postgresql", "postgres", _POSTGRES_DRIVER) and text.count("@") <= 1:
            return url.set(drivername=_POSTGRES_DRIVER)
    raise BadInput(
        "the database must be a SQLite file's path, or postgresql://USER:PASSWORD@HOST:PORT/NAME. "
        "Write an @ in the password as %40."
    )


def format_database_name(url: sa.URL) -> str:
    """Return a database's name for messages, without the password or options, which may hold a secret."""
    if url.get_backend_name() == "sqlite":
        return str(url.database)
    return sa.URL.create(
        "postgresql", url.username, None, url.host, url.port, url.database
    ).render_as_string()


def get_error_reason(error: sa.exc.DBAPIError) -> str:
    """Return the first line of the driver's message. Later lines may quote stored values."""
    return str(error.orig).partition("\n")[0]


def is_disk_failure(error: sa.exc.DBAPIError) -> bool:
    """Return whether SQLite reported a full disk or an I/O error. A full disk can cause either."""
    return getattr(error.orig, "sqlite_errorname", "").startswith(("SQLITE_FULL", "SQLITE_IOERR"))


def create_engine(
    url: sa.URL, format_table: sa.Table | None = None, *, write_ahead_log: bool = False
) -> sa.Engine:
    """Create an engine for SQLite or PostgreSQL.

    Args:
        url: The database, from `parse_database_url` or `build_sqlite_url`.
        format_table: The table that identifies a SQLite file as ours, so that its journal mode may change.
        write_ahead_log: Whether SQLite uses WAL mode. Only for a file on a local disk that is never copied.

    Raises:
        BadInput: `url` is PostgreSQL's, and the `postgres` extra is not installed.
    """
    # Parameters hold transcripts and side credentials, so errors must not quote them.
    if url.get_backend_name() == "sqlite":
        engine = sa.create_engine(url, hide_parameters=True, connect_args={"factory": sqlite.Connection})
        name = None if format_table is None else format_table.name
        sa.event.listen(
            engine,
            "connect",
            lambda connection, _: connection.configure(name, write_ahead_log=write_ahead_log),
        )
        return engine
    require_module("psycopg", "a PostgreSQL database")
    # The ping replaces connections that a restart of the server has broken.
    url = url.set(query=_CONNECTION_TIMEOUTS | dict(url.query))
    return sa.create_engine(url, hide_parameters=True, pool_pre_ping=True, pool_size=POOL_SIZE)


def build_sqlite_url(path: object) -> sa.URL:
    return sa.URL.create("sqlite", database=str(path))


def define_format_table(metadata: sa.MetaData, name: str) -> sa.Table:
    """Add the one-row table that holds a database's format version to `metadata`."""
    return sa.Table(name, metadata, sa.Column("version", sa.Integer, primary_key=True))


def check_format(connection: sa.Connection, table: sa.Table, version: int, location: object) -> None:
    """Raise `BadInput`, naming `location`, if the format `table` holds a version other than `version`."""
    stored_version = connection.scalar(sa.select(table.c.version))
    if stored_version not in (None, version):
        raise BadInput(
            f"{location} has format {stored_version}, and this taugrid reads format {version}. "
            "Upgrade taugrid."
        )


def create_schema(engine: sa.Engine, table: sa.Table, version: int, location: object) -> None:
    """Create any missing tables of `table.metadata`, and record the format version.

    Args:
        engine: The database.
        table: The format table, from `define_format_table`.
        version: The format version that this code reads and writes.
        location: The database's name in error messages.

    Raises:
        BadInput: The database has another format version, or belongs to another application.
    """
    # If several processes start together, one creates the tables while the others wait.
    with engine.begin() as connection:
        if engine.dialect.name == "postgresql":
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_SCHEMA_LOCK_ID)))
        if table.name in (table_names := sa.inspect(connection).get_table_names()):
            check_format(connection, table, version, location)
        elif table_names:
            raise BadInput(f"{location} is another application's database. Use a different one, or move it.")
        if engine.dialect.name == "sqlite":
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        table.metadata.create_all(connection)
        if connection.scalar(sa.select(table.c.version)) is None:
            connection.execute(table.insert(), {"version": version})
