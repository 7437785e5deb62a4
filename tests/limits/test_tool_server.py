"""The tool server's limits on open episodes and on an episode's log, and their effect on a run."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from limits.mutations import changed
from support.callers import MCP_HEADERS, TRANSPORTS, ToolCaller
from support.models import build_tool_calls
from support.servers import start_tool_server
from support.shop_runs import CANCEL, LOOK_UP, write_shop
from support.todo_list import CREATE, LIST, TODO_LIST, count_added_tasks
from taugrid.data.catalog import find_dataset
from taugrid.formats.rescore import rescore_source
from taugrid_services.tool_server import episode, manager
from taugrid_services.tool_server.manager import EpisodeLimiter


@pytest.fixture
def start_limited_server(monkeypatch, tmp_path):
    """Return a function that starts a server with a limit of three open episodes."""
    monkeypatch.setattr(
        manager, "EpisodeLimiter", lambda _, count_episodes: EpisodeLimiter(3, count_episodes)
    )
    return lambda dataset=TODO_LIST: start_tool_server([dataset], tmp_path / "episodes.sqlite", mcp=False)


def post_episode(server):
    return server.control.post("/episodes", json={"task_id": "repot"})


def test_full_server_rejects_episodes_until_one_is_deleted(start_limited_server):
    with start_limited_server() as server, ThreadPoolExecutor(8) as pool:
        replies = sorted(pool.map(post_episode, [server] * 8), key=lambda reply: reply.status_code)
        assert [reply.status_code for reply in replies] == [201] * 3 + [503] * 5
        assert "--max-episodes" in replies[-1].json()["detail"]
        assert replies[-1].headers["Retry-After"] == "5"
        for _ in range(2):
            server.control.delete(f"/episodes/{replies[0].json()['id']}")
        assert [post_episode(server).status_code for _ in range(2)] == [201, 503]


def test_episode_limit_includes_other_replicas(start_limited_server, monkeypatch):
    with start_limited_server() as first, start_limited_server() as second:
        opened = [first.open_episode("repot") for _ in range(3)]
        assert post_episode(second).status_code == 503
        first.control.delete(f"/episodes/{opened[0]['id']}")
        monkeypatch.setattr(manager, "FULL_RECOUNT_INTERVAL_SECONDS", 0)
        assert [post_episode(second).status_code for _ in range(2)] == [201, 503]


def test_episode_limiter_counts_once_for_many_episodes(monkeypatch):
    counts = []

    async def count_episodes():
        counts.append(1)
        return 0

    async def acquire_all_slots():
        limiter = EpisodeLimiter(manager.MAX_EPISODES, count_episodes)
        for _ in range(100 * 1000):
            await limiter.acquire_slot()
        with pytest.raises(manager.CapacityExceededError):
            await limiter.acquire_slot()

    monkeypatch.setattr(manager, "FULL_RECOUNT_INTERVAL_SECONDS", 60)
    asyncio.run(acquire_all_slots())
    assert len(counts) == 1


def test_run_on_full_server_is_unscored_and_resumes(start_limited_server, run_evaluation, tmp_path):
    shop = write_shop(tmp_path / "shop")
    with start_limited_server(find_dataset(str(shop))) as server:
        open_episodes = [server.open_episode("0") for _ in range(3)]
        settings = {"agent": "oracle", "server": server.url, "save_to": tmp_path / "run", "max_retries": 0}
        [result] = run_evaluation(shop, **settings).episodes
        assert (result.ending, result.reward) == ("tool_outage", None)
        assert "is full" in result.problem
        server.control.delete(f"/episodes/{open_episodes[0]['id']}")
        assert [result.reward for result in run_evaluation(shop, **settings).episodes] == [1]


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_call_beyond_log_limit_is_a_tool_error_and_changes_nothing(server_for, monkeypatch, transport):
    monkeypatch.setattr(episode, "MAX_EVENTS", 2)
    server = server_for(TODO_LIST)
    opened = server.open_episode("repot")
    with httpx.Client() as client:
        call = ToolCaller(client, transport)
        first, _, rejected = (call(opened["agent"], *CREATE, key) for key in "123")
        assert (rejected.status, rejected.error) == (200, True)
        assert "reached its limit" in rejected.content
        assert call(opened["agent"], *CREATE, "1") == first
        assert not call(server.open_episode("repot")["agent"], *LIST).error
    assert (len(server.get_ledger(opened)), count_added_tasks(server, opened)) == (2, 2)
    assert server.control.put(f"/episodes/{opened['id']}/faults", json="none").status_code == 422


def test_log_size_limit_survives_restart(monkeypatch, tmp_path):
    monkeypatch.setattr(episode, "MAX_LOG_BYTES", 10_000)
    with start_tool_server([TODO_LIST], tmp_path / "episodes.sqlite", mcp=False) as first:
        url = first.open_episode("repot")["agent"]["url"].removeprefix(first.url)
        first.control.post(f"{url}/tools/get_users", json={"padding": "é" * 5000})
    with start_tool_server([TODO_LIST], tmp_path / "episodes.sqlite", mcp=False) as second:
        assert "reached its limit" in second.control.post(f"{url}/tools/get_users").json()["content"]


@pytest.mark.parametrize(
    ("edition", "max_errors", "ending"),
    [("fresh", 100, "max_steps"), ("fresh", 3, "too_many_errors"), ("tau1", None, "max_steps")],
)
def test_agent_that_loops_beyond_log_limit_scores_zero(
    run_evaluation, models, monkeypatch, tmp_path, edition, max_errors, ending
):
    monkeypatch.setattr(episode, "MAX_EVENTS", 3)
    roles = models.configure_role(
        "agent", [build_tool_calls(CANCEL), build_tool_calls(LOOK_UP)]
    ) | models.configure_role("user", ["Cancel it."])
    shop = write_shop(tmp_path / "shop", edition=edition)
    [result] = run_evaluation(
        shop, max_steps=20, max_errors=max_errors, save_to=tmp_path / "run", **roles
    ).episodes
    assert (result.ending, result.reward) == (ending, 0)
    assert "reached its limit" in models.requests["agent"][-1]["messages"][-1]["content"]
    assert rescore_source(tmp_path / "run").build_findings()["counts"]["same"] == 1


def test_episode_too_large_for_cache_is_reloaded(monkeypatch, tmp_path):
    monkeypatch.setattr(manager, "_MAX_CACHE_BYTES", 20_000)
    with start_tool_server([TODO_LIST], tmp_path / "episodes.sqlite", mcp=False) as server:
        episodes = [server.open_episode("repot") for _ in range(2)]
        for opened in episodes * 3:
            arguments = CREATE[1] | {"description": "x" * 5000}
            server.control.post(f"{opened['agent']['url']}/tools/{CREATE[0]}", json=arguments)
        assert [count_added_tasks(server, opened) for opened in episodes] == [3, 3]


@pytest.mark.parametrize("version", ["2025-06-18", "2026-07-28"])
def test_extreme_values_in_mcp_call_cause_no_server_error(server_for, version):
    server = server_for(TODO_LIST)
    opened = server.open_episode("repot")
    meta = {
        "io.modelcontextprotocol/protocolVersion": version,
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    params = {"name": CREATE[0], "arguments": CREATE[1], "_meta": meta}
    valid_request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    headers = MCP_HEADERS | {
        "MCP-Protocol-Version": version,
        "Mcp-Method": "tools/call",
        "Mcp-Name": CREATE[0],
    }
    headers["Content-Type"] = "application/json"

    def post_mcp(body):
        return server.control.post(opened["agent"]["mcp_url"], content=body, headers=headers)

    assert not post_mcp(json.dumps(valid_request)).json()["result"]["isError"]
    nested_values = ("[" * depth + "]" * depth for depth in (150, 400, 100_000))
    for value in ['"\\ud800"', "NaN", "1e999", "9" * 30, "9" * 5000, *nested_values]:
        for path in (["id"], ["params", "name"], ["params", "arguments", "title"]):
            reply = post_mcp(json.dumps(changed(valid_request, path, "VALUE")).replace('"VALUE"', value))
            assert reply.status_code < 500, (path, value[:20])
