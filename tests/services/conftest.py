import logging

import httpx
import pytest

from support.callers import TRANSPORTS, ToolCaller
from support.postgres import postgres_server, postgres_url  # noqa: F401
from support.todo_list import TODO_LIST


@pytest.fixture
def server(server_for, caplog):
    yield server_for(TODO_LIST)
    assert not [
        record.getMessage() for record in caplog.get_records("call") if record.levelno >= logging.ERROR
    ]


@pytest.fixture(scope="session")
def client():
    """An HTTP client without credentials."""
    with httpx.Client(timeout=60) as client:
        yield client


@pytest.fixture(params=TRANSPORTS)
def call(request, client):
    """Calls a tool, over each transport in turn."""
    return ToolCaller(client, request.param)


@pytest.fixture
def episode(server):
    return server.open_episode("repot")
