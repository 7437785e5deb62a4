"""A real PostgreSQL server on loopback. Import `postgres_server` and `postgres_url` to use the fixtures."""

import os
import secrets
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import psycopg
import pytest

from support.servers import find_free_port

PASSWORD = "a-password-for-the-tests"


def skip_missing_dependency(dependency):
    """Skip the test. In CI, which installs every dependency, fail it."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {dependency}")


class Postgres:
    def __init__(self, bin_directory, directory):
        self.port = find_free_port()
        self._bin_directory, self._directory = bin_directory, directory
        self._user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL cannot run as root.
        if self._user:
            shutil.chown(directory, self._user)
        (directory / "password").write_text(PASSWORD)
        self._run_program(
            "initdb", "--no-sync", "-E", "UTF8", "-U", "taugrid", "-A", "password", "--pwfile=password"
        )

    def _run_program(self, program, *arguments):
        command = [self._bin_directory / program, "-D", "data", *arguments]
        subprocess.run(command, cwd=self._directory, user=self._user, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        self._run_program("pg_ctl", "start", "-l", "log", "-o", f"-F -h 127.0.0.1 -p {self.port} -k ''")

    def stop(self):
        """Stop immediately, without closing client connections, to simulate a crash."""
        self._run_program("pg_ctl", "stop", "-m", "immediate")

    def get_url(self, database):
        return f"postgresql://taugrid:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def create_database(self):
        name = f"test_{secrets.token_hex(6)}"
        with psycopg.connect(self.get_url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.get_url(name)


@contextmanager
def start_postgres():
    # Debian keeps the server's programs off PATH.
    search_path = [*os.get_exec_path(), *map(str, Path("/usr/lib/postgresql").glob("*/bin"))]
    if not (initdb := shutil.which("initdb", path=os.pathsep.join(search_path))):
        skip_missing_dependency("PostgreSQL's server programs (initdb and pg_ctl)")
    with TemporaryDirectory(prefix="taugrid-postgres-") as directory:
        server = Postgres(Path(initdb).resolve().parent, Path(directory))
        server.start()
        try:
            yield server
        finally:
            server.stop()


@pytest.fixture(scope="session")
def postgres_server():
    with start_postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres_server):
    """The postgresql:// URL of a new, empty database."""
    return postgres_server.create_database()
