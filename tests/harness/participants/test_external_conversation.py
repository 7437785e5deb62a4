"""The MCP endpoint, tested through the URL of `--agent external`."""

import asyncio
import json
import re
import threading
from contextlib import asynccontextmanager, suppress

import httpx
import pytest
from mcp import Client, MCPError

import taugrid
from support.callers import MCP_HEADERS
from support.models import build_tool_calls
from support.servers import TOKEN
from support.todo_dataset import (
    CREATE,
    POLICY,
    READ,
    STOP,
    build_task,
    get_tool_results,
    get_turns,
    write_todo_dataset,
)
from taugrid.data.catalog import find_dataset

START, SAY, END = "start_conversation", "send_message_to_user", "end_conversation"


class AgentClient:
    def __init__(self, url, client, run):
        self.url, self.client, self.run = url, client, run

    async def __call__(self, name, arguments=None):
        result = await self.client.call_tool(name, arguments)
        self.error, self.over = result.is_error, result.meta["taugrid/over"]
        return [block.text for block in result.content]

    async def episodes(self):
        assert await self(START) == ["No customers are left. Stop here."]
        return (await self.run).episodes


@pytest.fixture
def connect_agent(server_for, models, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TAUGRID_TOKEN", TOKEN)

    @asynccontextmanager
    async def start(user=("Add a task.", STOP), edition="fresh", tasks=None, **settings):
        dataset = write_todo_dataset(tmp_path, edition, tasks)
        settings |= models.configure_role("user", user) | {"probe": False, "save_to": tmp_path / "run"}
        server = server_for(find_dataset(str(dataset))).url
        run = asyncio.create_task(
            taugrid.run_async(dataset=dataset, agent="external", server=server, **settings)
        )
        try:
            while not (pasted := re.search(r'\{"mcpServers.*', capsys.readouterr().err)):
                assert not run.done(), run.result()
                await asyncio.sleep(0.02)
            url = json.loads(pasted[0])["mcpServers"]["taugrid"]["url"]
            async with Client(url) as client:
                yield AgentClient(url, client, run)
        finally:
            run.cancel()
            with suppress(asyncio.CancelledError):
                await run

    return start


async def test_endpoint_offers_policy_and_tools_but_not_the_task(connect_agent):
    async with connect_agent() as agent:
        client = agent.client
        tools = (await client.list_tools()).tools
        [resource] = (await client.list_resources()).resources
        assert (await client.read_resource(resource.uri)).contents[0].text == POLICY
        assert client.instructions.endswith(POLICY)
        with pytest.raises(MCPError):
            await client.read_resource("taugrid://task")
        read_only = {tool.name: tool.annotations.read_only_hint for tool in tools}
        assert [read_only[name] for name in (READ[0], CREATE[0], START, SAY, END)] == [True, *[False] * 4]
        assert "check_notifications" not in read_only
        assert not re.search("secret task|Repot", f"{tools} {resource} {client.instructions}")
        await agent(START)
        assert "fern" not in (await agent("check_notifications"))[0]
        assert agent.error


async def test_tasks_are_served_in_turn_and_stray_calls_touch_none(connect_agent):
    async with connect_agent(
        ["Add a task.", STOP, "Me too."], tasks=[build_task("a"), build_task("b")]
    ) as agent:
        assert START in (await agent(*CREATE))[0]
        assert agent.error
        assert await agent(START) == await agent(START) == ["Add a task."]
        await agent(*CREATE)
        received_text, notice = await agent(SAY, {"message": "Done."})
        assert (received_text, agent.over, START in notice) == (STOP, True, True)
        assert await agent(*CREATE) == [notice]
        assert agent.error
        assert await agent(START) == ["Me too."]
        assert "No customers are left" in (await agent(END))[0]
        record = await agent.episodes()
    assert [(item.ending, item.reward, len(item.ledger)) for item in record] == [
        ("user_stop", 1, 1),
        ("agent_stop", 0, 0),
    ]


@pytest.mark.parametrize("edition", ["fresh", "tau2", "tau1"])
async def test_end_conversation_is_graded_and_its_message_counts(connect_agent, models, edition):
    async with connect_agent(edition=edition, tasks=[build_task(facts=["task_2"])]) as agent:
        assert await agent(START) == ["Add a task."]
        await agent(*CREATE)
        await agent(END, {"message": "It is task_2"})
        assert (agent.error, agent.over) == (False, True)
        [episode] = await agent.episodes()
    assert (episode.ending, episode.reward, episode.verified) == ("agent_stop", 1, 1)
    assert len(models.requests["user"]) == 1


async def test_calls_made_at_once_each_get_their_own_result(connect_agent):
    async with connect_agent() as agent:
        await agent(START)
        titles = [f"title {number}" for number in range(6)]
        calls_made = await asyncio.gather(
            *(agent(CREATE[0], CREATE[1] | {"title": title}) for title in titles)
        )
        assert [json.loads(text)["title"] for [text] in calls_made] == titles
        await agent(END)
        [episode] = await agent.episodes()
    assert [entry.committed for entry in episode.ledger] == [True] * 6


@pytest.mark.parametrize("answered_before_the_retry", [False, True])
async def test_message_retried_after_a_client_timeout_is_delivered_once(
    connect_agent, models, answered_before_the_retry
):
    requests_sent, may_answer = threading.Event(), threading.Event()

    async def user(body):
        if body["messages"][-1]["content"] == "Which?":
            requests_sent.set()
            await asyncio.to_thread(may_answer.wait)
        return f"Reply {len(models.requests['user'])}"

    async with connect_agent(user) as agent:
        await agent(START)
        first = asyncio.create_task(agent(SAY, {"message": "Which?"}))
        await asyncio.to_thread(requests_sent.wait)
        first.cancel()
        await asyncio.wait([first])
        await agent.client.list_resources()
        if answered_before_the_retry:
            may_answer.set()
            await agent(*READ)
        retry = asyncio.create_task(agent(SAY, {"message": "Which?"}))
        await agent.client.list_resources()
        may_answer.set()
        assert await retry == ["Reply 2"]
        assert await agent(SAY, {"message": "Which?"}) == ["Reply 3"]


async def test_start_during_a_conversation_returns_its_history(connect_agent):
    history = [
        {"role": "user", "content": "Who is there?"},
        {"role": "assistant", "tool_calls": [{"id": "1", "name": "get_users", "arguments": {}}]},
        {"role": "tool", "id": "1", "content": "only Ada"},
        {"role": "assistant", "content": "Ada is."},
    ]
    async with connect_agent(tasks=[build_task(initial_state={"message_history": history})]) as agent:
        [instructions] = await agent(START)
    assert instructions.split("\n\n")[1:] == [
        "[customer] Who is there?",
        "[you called get_users] {}",
        "[get_users returned] only Ada",
        "[you] Ada is.",
        "[customer] Add a task.",
    ]


async def test_user_tool_calls_are_hidden_from_the_agent(connect_agent):
    async with connect_agent(["Hello.", build_tool_calls(("check_notifications", {})), "I looked."]) as agent:
        await agent(START)
        assert await agent(SAY, {"message": "Please look."}) == ["I looked."]
        assert "check_notifications" not in (await agent(START))[0]
        await agent(END)
        [episode] = await agent.episodes()
    assert [(entry.side, entry.tool) for entry in episode.ledger] == [("user", "check_notifications")]


@pytest.mark.parametrize(("edition", "over"), [("tau1", True), ("tau2", False)])
async def test_only_tau1_ends_at_the_transfer(connect_agent, edition, over):
    async with connect_agent(edition=edition) as agent:
        await agent(START)
        await agent("transfer_to_human_agents", {"summary": "Help"})
        assert (agent.error, agent.over) == (False, over)
        await agent(END)
        [episode] = await agent.episodes()
    assert episode.ending == ("transferred" if over else "agent_stop")


async def test_malformed_messages_and_calls_count_toward_the_error_limit(connect_agent):
    mistakes = [(SAY, {"text": "Hi"}), (SAY, {"message": " "}), (END, {"message": 7}), ("no such", {})]
    async with connect_agent(max_errors=len(mistakes)) as agent:
        await agent(START)
        for mistake in mistakes:
            await agent(*mistake)
            assert agent.error
        assert agent.over
        [episode] = await agent.episodes()
    assert (episode.ending, episode.reward, len(get_tool_results(episode))) == ("too_many_errors", 0, 4)


async def test_step_limit_applies(connect_agent):
    async with connect_agent(["More."], max_steps=4) as agent:
        await agent(START)
        await agent(*CREATE)
        await agent(SAY, {"message": "Done."})
        assert agent.over
        [episode] = await agent.episodes()
    assert (episode.ending, episode.reward, len(get_turns(episode))) == ("max_steps", 0, 2)


@pytest.mark.parametrize(("limit", "ending"), [("idle_timeout", "abandoned"), ("timeout", "timeout")])
async def test_idle_timeout_applies_only_after_the_start(connect_agent, limit, ending):
    async with connect_agent(**{limit: 0.2}) as agent:
        await asyncio.sleep(0.4)
        assert (await agent(START))[0] == "Add a task."
        while not agent.over:  # A repeated start is no turn, so it does not reset the timeout.
            await agent(START)
        [episode] = (await agent.run).episodes
    assert (episode.ending, episode.reward) == (ending, 0)


async def test_stopped_run_resumes_at_the_unfinished_task(connect_agent):
    tasks = [build_task("a"), build_task("b")]
    for number in (1, 2):
        async with connect_agent(["Add a task."], tasks=tasks) as agent:
            await agent(START)
            await agent(*CREATE)
            await agent(END)
            if number == 1:
                await agent(START)
                await agent(*CREATE)
            else:
                record = await agent.episodes()
    assert [(item.task_id, item.reward) for item in record] == [("a", 1), ("b", 1)]


async def test_url_the_host_and_the_origin_are_checked(connect_agent):
    ask = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    async with (
        connect_agent(mcp_listen="127.0.0.1:0", mcp_host="localhost") as agent,
        httpx.AsyncClient() as http,
    ):

        async def get_status(url=agent.url, **headers):
            return (await http.post(url, json=ask, headers=MCP_HEADERS | headers)).status_code

        assert agent.url.startswith("http://localhost:")
        assert await get_status() == await get_status(Origin="http://localhost:6274") == 200
        assert await get_status(agent.url.replace("/mcp", "x/mcp")) == 404
        assert await get_status(Host="other.test") == 421
        assert await get_status(Origin="http://other.test") == 403
