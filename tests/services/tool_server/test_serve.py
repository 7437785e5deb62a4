"""`taugrid serve`, as a user runs it."""

import signal
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import psutil
import pytest

from support.callers import MCP_HEADERS, TRANSPORTS, ToolCaller
from support.cli import run_cli
from support.postgres import PASSWORD
from support.server_process import start_server_process
from support.servers import TOKEN, find_free_port, wait_until
from support.todo_list import CREATE, LIST, write_todo_list


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return write_todo_list(tmp_path_factory.mktemp("data") / "todo")


def test_serve_generates_token_and_listens_on_loopback_by_default(dataset, tmp_path):
    with start_server_process(
        "--dataset", dataset, "--no-mcp", cwd=tmp_path, env={"TAUGRID_TOKEN": ""}
    ) as server:
        assert len(server.generated_token) >= 32
        assert server.get_ledger(server.open_episode("repot")) == []
        sockets = psutil.Process(server.process.pid).net_connections()
        assert {connection.laddr.ip for connection in sockets if connection.status == psutil.CONN_LISTEN} == {
            "127.0.0.1"
        }
        assert server.stop(signal.SIGINT) == (130, "Stopped.\n")
    assert [file.name for file in tmp_path.iterdir()] == ["taugrid-server.sqlite"]


def test_environment_sets_default_fault_profile(dataset, tmp_path, client):
    (tmp_path / "faults.yaml").write_text("rules: [{kind: timeout, rate: 0.5}]")
    env = {"TAUGRID_FAULTS": "faults.yaml", "TAUGRID_FAULT_INTENSITY": "2", "TAUGRID_TIME_SCALE": "0.001"}
    with start_server_process("--dataset", dataset, "--no-mcp", cwd=tmp_path, env=env) as server:
        call, episode = ToolCaller(client, "http"), server.open_episode("repot")
        assert {call(episode["agent"], *LIST).status for _ in range(10)} == {504}
        assert server.get_ledger(episode)[0]["delay_ms"] == 2
        assert call(server.open_episode("repot", faults="none")["agent"], *LIST).status == 200


def test_sigterm_releases_delayed_responses_and_exits_cleanly(dataset, tmp_path, client):
    with start_server_process("--dataset", dataset, cwd=tmp_path) as server, ThreadPoolExecutor() as pool:
        assert server.generated_token is None
        rules = [
            {"kind": "latency", "median_ms": 600_000, "tools": "writes"},
            {"kind": "disconnect", "tools": "reads"},
        ]
        episode = server.open_episode("repot", faults={"rules": rules})
        callers = [ToolCaller(client, transport) for transport in TRANSPORTS]
        assert [call(episode["agent"], *LIST).status for call in callers] == [None, None]
        for url in (episode["agent"]["mcp_url"], f"{episode['agent']['url']}/tools/get_users"):
            client.post(url, json="junk")
            client.get(url)
            disconnect_mid_request(httpx.URL(url))
        delayed_calls = [pool.submit(call, episode["agent"], *CREATE) for call in callers]
        wait_until(lambda: sum(entry["committed"] for entry in server.get_ledger(episode)) == 2)
        assert server.stop(signal.SIGTERM) == (0, "")
        assert [future.result().status for future in delayed_calls] == [200, 200]
    assert [file.name for file in tmp_path.iterdir()] == ["taugrid-server.sqlite"]


def disconnect_mid_request(url):
    headers = (
        "Host: localhost\r\nAccept: application/json\r\nContent-Type: application/json\r\nContent-Length: 9"
    )
    with socket.create_connection((url.host, url.port)) as connection:
        connection.sendall(f"POST {url.path} HTTP/1.1\r\n{headers}\r\n\r\n{{".encode())


@pytest.fixture
def get_serve_error(dataset, tmp_path):
    def run_serve(*arguments, **env):
        env |= {"TAUGRID_TOKEN": TOKEN}
        result = run_cli("serve", "-d", dataset, "--port", 0, *arguments, status=2, cwd=tmp_path, env=env)
        assert TOKEN not in result.stdout + result.stderr
        return result.stderr

    return run_serve


def test_port_in_use_is_rejected(get_serve_error):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert "Choose another --port" in get_serve_error("--port", listener.getsockname()[1])


def test_unknown_preset_in_environment_is_rejected(get_serve_error):
    assert 'Did you mean "flaky"?' in get_serve_error(TAUGRID_FAULTS="flakey")


def test_unopenable_database_is_rejected(get_serve_error):
    assert "Name another with --database" in get_serve_error(
        "--database", "no/such/directory/episodes.sqlite"
    )


@pytest.mark.parametrize(
    ("table", "hint"),
    [(None, "Name another"), ("episodes", "Use a different one")],
    ids=["text", "another program's database"],
)
def test_foreign_database_file_is_rejected_and_unchanged(get_serve_error, tmp_path, table, hint):
    file = tmp_path / "existing"
    if table:
        with closing(sqlite3.connect(file)) as connection:
            connection.execute(f"CREATE TABLE {table} (title)")
    else:
        file.write_text("Notes\n" * 100)
    before = file.read_bytes()
    assert hint in get_serve_error("--database", file)
    assert file.read_bytes() == before


def test_token_and_database_url_can_come_from_files(dataset, tmp_path, postgres_url):
    (tmp_path / "token").write_text(f"{TOKEN}\n")
    (tmp_path / "url").write_text(postgres_url)
    env = {"TAUGRID_TOKEN": "", "TAUGRID_TOKEN_FILE": "token", "TAUGRID_DATABASE_FILE": "url"}
    with start_server_process("--dataset", dataset, "--no-mcp", cwd=tmp_path, env=env) as server:
        assert server.generated_token is None
        assert server.get_ledger(server.open_episode("repot")) == []
        assert server.stop(signal.SIGTERM) == (0, "")
    assert {file.name for file in tmp_path.iterdir()} == {"token", "url"}


def test_missing_or_empty_secret_file_is_rejected(get_serve_error, tmp_path):
    assert "TAUGRID_DATABASE_FILE: cannot read" in get_serve_error(TAUGRID_DATABASE_FILE="nothing")
    (tmp_path / "empty").touch()
    assert "is empty" in get_serve_error(TAUGRID_DATABASE_FILE="empty")


def test_database_errors_do_not_show_password(get_serve_error, postgres_url):
    closed_address = f"127.0.0.1:{find_free_port()}"
    for url, expected_message in [
        (postgres_url.replace(PASSWORD, "hunter2"), "authentication failed"),
        (f"postgres://ada@{closed_address}/shop?password=hunter2", f"postgresql://ada@{closed_address}/shop"),
        (f"postgresql://ada:a@hunter2@{closed_address}/shop", "%40"),
        ("postgresql://ada:hunter2/shop", "USER:PASSWORD@HOST"),
        (f"mysql://ada:hunter2@{closed_address}/shop", "USER:PASSWORD@HOST"),
        ("host=127.0.0.1 password=hunter2", "USER:PASSWORD@HOST"),
    ]:
        stderr = get_serve_error(TAUGRID_DATABASE=url)
        assert expected_message in stderr
        assert "hunter2" not in stderr


@pytest.mark.parametrize(("variable", "value"), [("TAUGRID_SANDBOX", "yes"), ("TAUGRID_EXPIRE_AFTER", "-1")])
def test_invalid_setting_in_environment_is_rejected(get_serve_error, variable, value):
    assert f"--{variable.removeprefix('TAUGRID_').lower().replace('_', '-')}:" in get_serve_error(
        **{variable: value}
    )


@pytest.mark.parametrize(
    ("arguments", "status"), [((), 200), (("--sandbox", "off"), 404), (("--host", "0.0.0.0"), 404)], ids=str
)
def test_sandbox_is_on_by_default_only_for_loopback(dataset, tmp_path, client, arguments, status):
    with start_server_process("--dataset", dataset, *arguments, cwd=tmp_path) as server:
        url = httpx.URL(server.url).copy_with(host="127.0.0.1", path="/mcp")
        list_request = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
        assert client.post(url, json=list_request, headers=MCP_HEADERS).status_code == status
