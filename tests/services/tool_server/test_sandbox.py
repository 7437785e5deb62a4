import mcp
import pytest

from support.servers import start_tool_server
from support.small_shop import create_shop_executor
from support.todo_list import COMPLETE, CREATE, CREATED, DISMISS, LIST, SCENARIO, TODO_LIST
from taugrid_domains.kit.dataset import Dataset


@pytest.fixture
def server(tmp_path):
    datasets, faults = [TODO_LIST, create_shop_executor().dataset], {"rules": [{"kind": "unavailable"}]}
    with start_tool_server(datasets, tmp_path / "episodes.sqlite", faults=faults, sandbox=True) as running:
        yield running


async def get_tool_text(client, *call):
    return (await client.call_tool(*call)).content[0].text


@pytest.mark.parametrize("options", [{}, {"mode": "legacy"}], ids=["modern", "legacy"])
async def test_sandbox_keeps_changes_until_reset(server, options):
    async with mcp.Client(f"{server.url}/mcp", **options) as client:
        assert await get_tool_text(client, *CREATE) == CREATED
        assert "task_3" in await get_tool_text(client, *CREATE)
        await client.call_tool("reset_sandbox")
        assert await get_tool_text(client, *CREATE) == CREATED


async def test_sandbox_offers_only_agent_tools_and_policy(server):
    async with mcp.Client(f"{server.url}/mcp") as client:
        tools, [resource] = (await client.list_tools()).tools, (await client.list_resources()).resources
        assert (await client.read_resource(resource.uri)).contents[0].text == TODO_LIST.get_policy()
        assert (await client.call_tool(*DISMISS)).is_error
        with pytest.raises(mcp.MCPError, match="only resource"):
            await client.read_resource("taugrid://tasks")
    agent_tools = [schema["function"]["name"] for schema in TODO_LIST.get_schemas("agent")]
    assert [tool.name for tool in tools] == [*agent_tools, "reset_sandbox"]
    assert SCENARIO not in str(tools)


async def test_sandbox_is_isolated_from_episodes(server, call):
    episode = server.open_episode("repot", faults="none")
    call(episode["agent"], *CREATE)
    before = server.get_outcome(episode)
    async with mcp.Client(f"{server.url}/mcp") as client:
        assert "task_2" not in await get_tool_text(client, *LIST)
        assert not (await client.call_tool(*COMPLETE)).is_error
        assert server.get_outcome(episode) == before
        await client.call_tool("reset_sandbox")
    assert server.get_outcome(episode) == before
    assert call(episode["agent"], "reset_sandbox", {}).error


async def test_dataset_query_parameter_selects_dataset(server, client):
    async with mcp.Client(f"{server.url}/mcp?dataset={create_shop_executor().dataset.name}") as session:
        assert "get_order_details" in [tool.name for tool in (await session.list_tools()).tools]
    assert 'no dataset "nope"' in client.post(f"{server.url}/mcp?dataset=nope").json()["detail"]


async def test_datasets_sharing_a_database_keep_separate_policy_prompts_and_changes(tmp_path, client):
    def build_variant(files):
        return Dataset({**TODO_LIST.files, **files}, "variant")

    strict = build_variant({"policy.md": b"Refuse everything."})
    terse = build_variant({"prompts.json": b'{"unknown_tool": "No {name}."}'})
    with start_tool_server([TODO_LIST, strict, terse], tmp_path / "episodes.sqlite", sandbox=True) as server:
        unknown_tool_replies = []
        for suffix, dataset in [("", TODO_LIST), ("-2", strict), ("-3", terse)]:
            async with mcp.Client(f"{server.url}/mcp?dataset={TODO_LIST.name}{suffix}") as session:
                policy = await session.read_resource("taugrid://policy")
                assert policy.contents[0].text == dataset.get_policy()
                assert await get_tool_text(session, *CREATE) == CREATED
                unknown_tool_replies.append(await get_tool_text(session, "fly", {}))
        assert [reply == "No fly." for reply in unknown_tool_replies] == [False, False, True]
        response = client.post(f"{server.url}/mcp?dataset={TODO_LIST.fingerprint}")
        assert "share that fingerprint but not their policy" in response.json()["detail"]
