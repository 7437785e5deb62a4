"""Host and Origin checks. Every request goes to loopback, regardless of its headers."""

import pytest

from support.servers import start_tool_server
from support.todo_list import CREATE, TODO_LIST


@pytest.mark.parametrize(
    "host",
    ["localhost:1", "LOCALHOST", "[::1]:8700", "192.0.2.7:8700", "retail:8700", "telecom", "harness:8600"],
)
def test_default_hosts_are_allowed_and_used_in_urls(server, host):
    response = server.control.post("/episodes", json={"task_id": "repot"}, headers={"Host": host})
    assert response.json()["agent"]["url"].lower().startswith(f"http://{host.lower()}/")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "rebound.example"}, 421),
        ({"Host": "localhost.example:8700"}, 421),
        ({"Host": "127.0.0.1.example"}, 421),
        ({"Host": "other.example@localhost"}, 421),
        ({"Host": "["}, 421),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "http://192.0.2.7"}, 403),
        ({"Origin": "null"}, 403),
    ],
    ids=str,
)
def test_unknown_host_or_origin_is_rejected_on_every_route_type(server, episode, headers, status):
    agent = episode["agent"]
    for url in ("/episodes", "/metrics", "/mcp", agent["mcp_url"], f"{agent['url']}/tools/{CREATE[0]}"):
        response = server.control.post(url, json=CREATE[1], headers=headers)
        assert response.status_code == status
        assert "TAUGRID_ALLOWED_HOSTS" in response.json()["detail"]
    assert server.get_ledger(episode) == []


def test_same_origin_and_loopback_origin_are_allowed(server):
    for headers in (
        {"Host": "retail:8700", "Origin": "http://retail:8700"},
        {"Origin": "http://localhost:6274"},
    ):
        assert server.control.get("/info", headers=headers).status_code == 200


@pytest.mark.parametrize(
    ("setting", "statuses"),
    [("Tools.example:443, *.lab.example", [200, 200, 421, 200]), ("*", [200, 200, 200, 403])],
)
def test_allowed_hosts_variable_adds_hosts(tmp_path, monkeypatch, setting, statuses):
    monkeypatch.setenv("TAUGRID_ALLOWED_HOSTS", setting)
    header_sets = [{"Host": name} for name in ("tools.example", "a.lab.example:80", "other.example")]
    header_sets.append({"Origin": "https://tools.example"})
    with start_tool_server([TODO_LIST], tmp_path / "episodes.sqlite") as server:
        assert [
            server.control.get("/info", headers=headers).status_code for headers in header_sets
        ] == statuses
