import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.callers import MCP_HEADERS, CallResult
from support.servers import TOKEN
from support.todo_list import CREATE, CREATED, DISMISS, LIST, SCENARIO, TODO_LIST, count_added_tasks
from taugrid_services.tool_server.app import MAX_BODY_BYTES


def test_each_side_lists_only_its_tools(client, episode):
    for side in ("agent", "user"):
        assert client.get(f"{episode[side]['url']}/tools").json() == TODO_LIST.get_schemas(side) != []


def test_result_tool_error_and_unknown_tool_all_return_200(call, episode):
    agent = episode["agent"]
    assert call(agent, *CREATE) == CallResult(200, CREATED, error=False)
    assert call(agent, "create_task", {"user_id": "bo", "title": ""}) == CallResult(
        200, "Error: User bo not found"
    )
    unknown = call(agent, "fly", {})
    assert (unknown.status, unknown.error, "fly" in unknown.content) == (200, True, True)


def test_side_cannot_call_other_side_tools_or_helpers(server, call, episode):
    assert call(episode["agent"], *DISMISS).error
    assert call(episode["user"], *CREATE).error
    assert call(episode["user"], "add_notification", {"notification_id": "n2", "message": "Hi"}).error
    assert server.get_outcome(episode)["changes"] == {}


def test_episode_id_and_token_are_not_side_keys(server, call, episode):
    for key in (episode["id"], TOKEN, "%00"):
        url = f"{server.url}/sides/{key}"
        assert call({"url": url, "mcp_url": f"{url}/mcp"}, *LIST).status == 404


def test_episodes_are_isolated(server, call, episode):
    other = server.open_episode("repot")
    initial_result = call(other["agent"], *LIST)
    call(episode["agent"], *CREATE, key="1")
    assert call(other["agent"], *LIST, key="1") == initial_result != call(episode["agent"], *LIST)
    assert call(server.open_episode("repot")["agent"], *LIST) == initial_result


def test_concurrent_calls_on_one_episode_are_serialized(server, call, episode):
    with ThreadPoolExecutor(16) as pool:
        replies = list(pool.map(lambda _: call(episode["agent"], *CREATE), range(32)))
    assert {json.loads(reply.content)["task_id"] for reply in replies} == {f"task_{n}" for n in range(2, 34)}
    assert count_added_tasks(server, episode) == len(server.get_ledger(episode)) == 32


MALFORMED_BODIES = [
    b"{",
    b"[]",
    b"null",
    b"\xff\xfe",
    b"[" * 100_000,
    b'{"user_id": "ada", "title": NaN}',
    b'{"user_id": "ada", "title": 1e999}',
    b'{"user_id": "ada", "title": ' + b"9" * 5000 + b"}",
    b'{"user_id": "ada", "title": "\\ud800"}',
    b'{"user_id": "ada", "title": ' + b"[" * 150 + b"]" * 150 + b"}",
    b'{"user_id": ["ada"], "title": "Repot"}',
    b'{"user_id": "\\u0000", "title": "Repot"}',
    b'{"user_id": "ada", "title": "Repot", "db": 1}',
]


@pytest.mark.parametrize("body", MALFORMED_BODIES, ids=range(len(MALFORMED_BODIES)))
def test_malformed_arguments_return_error_and_change_nothing(server, client, episode, body):
    response = client.post(f"{episode['agent']['url']}/tools/create_task", content=body)
    assert (response.status_code, response.json()["error"]) == (200, True)

    params = b'{"name": "create_task", "arguments": %b}' % body
    message = b'{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": %b}' % params
    headers = MCP_HEADERS | {"Content-Type": "application/json"}
    response = client.post(episode["agent"]["mcp_url"], content=message, headers=headers)
    assert response.status_code < 500
    assert "error" in response.json() or response.json()["result"]["isError"]
    assert server.get_outcome(episode)["changes"] == {}


@pytest.mark.parametrize("name", ["", "a/b", "%00", "%ff", "%7Bname%7D", "τ", "x" * 5000], ids=range(7))
def test_malformed_tool_name_is_an_unknown_tool(server, client, episode, name):
    response = client.post(f"{episode['agent']['url']}/tools/{name}", headers={"Idempotency-Key": b"\xff"})
    assert (response.status_code, response.json()["error"]) == (200, True)
    assert len(server.get_ledger(episode)) == 1


def test_empty_body_means_no_arguments(client, episode):
    assert client.post(f"{episode['agent']['url']}/tools/get_users").json()["error"] is False


def test_oversized_body_is_rejected(server, call, client, episode):
    arguments = {"user_id": "ada", "title": "x" * MAX_BODY_BYTES}
    assert call.post(episode["agent"], "create_task", arguments).status_code == 413
    url = episode["agent"]["mcp_url"] if call.transport == "mcp" else f"{episode['agent']['url']}/tools/x"
    chunked_body = iter([json.dumps(arguments).encode()])
    headers = MCP_HEADERS | {"Content-Type": "application/json"}
    assert client.post(url, content=chunked_body, headers=headers).status_code == 413
    assert server.get_ledger(episode) == []


def test_public_routes_reveal_nothing_private(server, call, client):
    episode = server.open_episode("repot", faults={"rules": [{"kind": "lost_reply", "hold_ms": 0}]})
    call(episode["agent"], *CREATE)
    call(episode["agent"], "made_up_tool", {})
    call(episode["user"], *DISMISS)
    call(server.open_episode("repot", solo=True)["agent"], *DISMISS)
    pages = [client.get(f"{server.url}/{page}") for page in ("healthz", "metrics", "openapi.json")]
    assert [page.status_code for page in pages] == [200] * 3
    assert 'taugrid_tool_calls_total{reply="timeout",side="agent",tool="create_task"}' in pages[1].text
    keys = [episode[side]["url"].rsplit("/", 1)[1] for side in ("agent", "user")]
    for private_value in [
        TOKEN,
        episode["id"],
        *keys,
        "repot",
        SCENARIO,
        "lost_reply",
        DISMISS[0],
        "made_up_tool",
    ]:
        assert not any(private_value in page.text for page in pages), private_value
