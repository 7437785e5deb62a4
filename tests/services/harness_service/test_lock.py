import pytest
import sqlalchemy as sa

from support.cli import run_cli
from support.servers import wait_until
from taugrid.util import sql
from taugrid_domains.kit.inputs import BadInput
from taugrid_services.harness_service import lock


def test_second_service_is_rejected_until_first_exits(start_test_service, database, tmp_path):
    with start_test_service("--database", database) as first:
        stderr = run_cli("service", "--port", 0, "--database", database, status=2, cwd=tmp_path).stderr
        assert "another taugrid service" in stderr and "a-password" not in stderr
        assert first.get("/runs") == {"runs": []}
    with lock.lock_run_store(sql.parse_database_url(database)):  # The first was killed.
        pass


def test_lock_is_reacquired_after_postgresql_restart(postgres_server, postgres_url, monkeypatch):
    monkeypatch.setattr(lock, "_CHECK_INTERVAL_SECONDS", 0.05)
    monkeypatch.setattr(lock, "_LOCK_TIMEOUT_SECONDS", 0)
    url = sql.parse_database_url(postgres_url)
    with lock.lock_run_store(url):
        postgres_server.stop()
        postgres_server.start()
        engine = sql.create_engine(url)
        with engine.connect() as connection:
            wait_until(
                lambda: connection.scalar(
                    sa.text("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'")
                )
            )
        engine.dispose()
        with pytest.raises(BadInput, match="another taugrid service"), lock.lock_run_store(url):
            pass
