"""The MCP endpoint, tested with the official client."""

import mcp
import pytest

from support.todo_list import CREATE, CREATED, DISMISS, LIST, TODO_LIST, count_added_tasks


@pytest.fixture(params=[{}, {"mode": "legacy"}], ids=["modern", "legacy"])
def create_client(request):
    return lambda urls: mcp.Client(urls["mcp_url"], **request.param)


@pytest.mark.parametrize("side", ["agent", "user"])
async def test_client_lists_side_tools_with_schemas(create_client, episode, side):
    async with create_client(episode[side]) as client:
        tools = (await client.list_tools()).tools
    listed = [
        {"name": tool.name, "description": tool.description, "parameters": tool.input_schema}
        for tool in tools
    ]
    assert listed == [schema["function"] for schema in TODO_LIST.get_schemas(side)]
    assert all(tool.annotations.read_only_hint == (TODO_LIST.kinds[tool.name] != "write") for tool in tools)


async def test_mcp_calls_share_state_and_ledger_with_http(create_client, server, client, episode):
    async with create_client(episode["agent"]) as session:
        created = await session.call_tool(*CREATE)
        listed = await session.call_tool("get_users")
        rejected = await session.call_tool(*DISMISS)
    assert (created.content[0].text, created.is_error, rejected.is_error) == (CREATED, False, True)
    assert (
        client.post(f"{episode['agent']['url']}/tools/get_users").json()["content"] == listed.content[0].text
    )
    assert [entry["committed"] for entry in server.get_ledger(episode)] == [True, False, False, False]


@pytest.mark.parametrize(
    ("rule", "expected_message", "added_count"),
    [
        ({"kind": "unavailable"}, "temporarily unavailable", 0),
        ({"kind": "rate_limit"}, "rate limit", 0),
        ({"kind": "timeout", "hold_ms": 1}, "timed out", 0),
        ({"kind": "lost_reply", "hold_ms": 1}, "timed out", 1),
    ],
)
async def test_session_survives_injected_failure(create_client, server, rule, expected_message, added_count):
    episode = server.open_episode("repot", faults={"rules": [rule | {"limit": 1}]})
    async with create_client(episode["agent"]) as client:
        with pytest.raises(mcp.MCPError, match=expected_message):
            await client.call_tool(*CREATE)
        assert not (await client.call_tool(*LIST)).is_error
    assert count_added_tasks(server, episode) == added_count


async def test_dropped_connection_raises_and_is_not_retried(create_client, server):
    episode = server.open_episode(
        "repot", faults={"rules": [{"kind": "lost_reply", "looks_like": "disconnect"}]}
    )
    with pytest.raises((ExceptionGroup, mcp.MCPError)):
        async with create_client(episode["agent"]) as client:
            await client.call_tool(*CREATE)
    assert count_added_tasks(server, episode) == 1
