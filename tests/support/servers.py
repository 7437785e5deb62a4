"""Real servers on loopback, each in a thread of the test process."""

import socket
import threading
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass

import httpx
import uvicorn

from taugrid.faults.profile import parse_profile
from taugrid.util.sql import parse_database_url
from taugrid_services.tool_server.app import create_app
from taugrid_services.tool_server.datasets import DatasetRegistry
from taugrid_services.tool_server.manager import EpisodeManager
from taugrid_services.tool_server.responses import DroppableProtocol
from taugrid_services.tool_server.storage import Storage

TOKEN = "a-token-for-the-tests"


def wait_until(condition, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"condition was still false after {timeout_seconds} s"
        time.sleep(0.01)
    return value


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def serve_app(app, port=0):
    """Serve an ASGI application, and yield its URL."""
    config = uvicorn.Config(
        app, http=DroppableProtocol, ws="none", log_config=None, timeout_graceful_shutdown=1
    )
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", port), backlog=4096) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        wait_until(lambda: server.started or not thread.is_alive())
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()


@dataclass
class RunningServer:
    url: str
    control: httpx.Client
    """A client that sends the control token."""

    def open_episode(self, task_id, **options):
        response = self.control.post("/episodes", json={"task_id": task_id, **options})
        assert response.status_code == 201, response.text
        return response.json()

    def get_outcome(self, episode):
        return self.control.get(f"/episodes/{episode['id']}/outcome").json()

    def get_ledger(self, episode):
        return self.control.get(f"/episodes/{episode['id']}/calls").json()


@contextmanager
def start_tool_server(datasets, database, *, faults="none", port=0, all_of=None, **options):
    """`database` is a SQLite file or a postgresql:// URL. `options` are those of `create_app`."""
    with closing(Storage(parse_database_url(str(database)))) as storage:
        profile = parse_profile(faults, "faults")
        manager = EpisodeManager(DatasetRegistry(datasets, storage, profile, all_of), storage, profile)
        app = create_app(manager, TOKEN, **options)
        with (
            serve_app(app, port) as url,
            httpx.Client(base_url=url, headers={"Authorization": f"Bearer {TOKEN}"}, timeout=60) as control,
        ):
            yield RunningServer(url, control)
