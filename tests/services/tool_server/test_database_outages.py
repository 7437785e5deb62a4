"""A tool server survives an outage of its PostgreSQL database."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

import pytest

from support.callers import CallResult
from support.postgres import PASSWORD, start_postgres
from support.servers import start_tool_server
from support.todo_list import CREATE, CREATED, LIST, TODO_LIST, count_added_tasks


@pytest.fixture(scope="module")
def postgres():
    with start_postgres() as server:
        yield server


def test_calls_fail_during_database_outage_and_recover(postgres, call, caplog):
    with start_tool_server([TODO_LIST], postgres.create_database()) as server:
        episode = server.open_episode("repot")
        assert call(episode["agent"], *CREATE, key="a").content == CREATED
        postgres.stop()
        try:
            assert call(episode["agent"], *CREATE, key="b").status == 500
        finally:
            postgres.start()
        assert "task_3" in call(episode["agent"], *CREATE, key="b").content
        assert count_added_tasks(server, episode) == len(server.get_ledger(episode)) == 2
    assert "the database failed" in caplog.text
    assert PASSWORD not in caplog.text
    assert "Traceback" not in caplog.text


def test_database_restart_between_calls_fails_no_call(postgres, call):
    with start_tool_server([TODO_LIST], postgres.create_database()) as server:
        episode = server.open_episode("repot")
        postgres.stop()
        postgres.start()
        assert call(episode["agent"], *LIST).status == 200


@contextmanager
def start_commit_dropping_proxy(port):
    """Yield a proxy's port, and an event that makes the proxy drop the next commit's acknowledgement."""
    drop_next_ack = threading.Event()

    class RelayHandler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as database, suppress(OSError):
                while data := (source := select.select([self.request, database], [], [])[0][0]).recv(1 << 16):
                    if source is database and b"COMMIT" in data and drop_next_ack.is_set():
                        return drop_next_ack.clear()
                    (self.request if source is database else database).sendall(data)
            return None

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), RelayHandler) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield proxy.server_address[1], drop_next_ack
        finally:
            proxy.shutdown()


def test_commit_with_lost_acknowledgement_is_not_repeated(postgres, call):
    with start_commit_dropping_proxy(postgres.port) as (port, drop_next_ack):
        url = postgres.create_database().replace(f":{postgres.port}/", f":{port}/")
        with start_tool_server([TODO_LIST], url) as server:
            episode = server.open_episode("repot")
            drop_next_ack.set()
            assert call(episode["agent"], *CREATE, key="a").status == 500
            # A call with a new key gets task_3 only if the unacknowledged commit succeeded.
            assert "task_3" in call(episode["agent"], *CREATE, key="b").content
            drop_next_ack.set()
            assert call(episode["agent"], *CREATE, key="c").status == 500
            assert "task_4" in call(episode["agent"], *CREATE, key="c").content
            assert call(episode["agent"], *CREATE, key="a") == CallResult(200, CREATED, error=False)
            assert count_added_tasks(server, episode) == len(server.get_ledger(episode)) == 3
