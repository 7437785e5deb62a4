from concurrent.futures import ThreadPoolExecutor

import pytest

from support.callers import CallResult, ToolCaller
from support.todo_list import CREATE, CREATED, DISMISS, count_added_tasks

SUCCESS = CallResult(200, CREATED, error=False)


def test_repeated_key_returns_first_reply_over_either_transport(server, call, client, episode):
    assert call(episode["agent"], *CREATE, key="a") == SUCCESS
    assert ToolCaller(client, "http")(episode["agent"], *CREATE, key="a") == SUCCESS
    assert ToolCaller(client, "mcp")(episode["agent"], "create_task", {"title": "Other"}, key="a") == SUCCESS
    assert count_added_tasks(server, episode) == len(server.get_ledger(episode)) == 1


def test_different_or_missing_key_makes_a_new_call(server, call, episode):
    for key in ("a", "b", None, None):
        call(episode["agent"], *CREATE, key=key)
    assert count_added_tasks(server, episode) == 4


def test_repeated_key_returns_first_tool_error(call, episode):
    complete_call = "update_task_status", {"task_id": "task_2", "status": "completed"}
    first_reply = call(episode["agent"], *complete_call, key="a")
    call(episode["agent"], *CREATE)
    assert (
        call(episode["agent"], *complete_call, key="a")
        == first_reply
        == CallResult(200, "Error: Task task_2 not found")
    )


def test_keys_are_scoped_per_side(call, episode):
    call(episode["user"], *DISMISS, key="a")
    assert call(episode["agent"], *CREATE, key="a") == SUCCESS


def test_concurrent_repeats_apply_once(server, call):
    episode = server.open_episode("repot", faults={"rules": [{"kind": "latency", "median_ms": 30}]})
    with ThreadPoolExecutor(16) as pool:
        assert set(pool.map(lambda _: call(episode["agent"], *CREATE, key="a"), range(16))) == {SUCCESS}
    assert count_added_tasks(server, episode) == len(server.get_ledger(episode)) == 1


@pytest.mark.parametrize(
    "rule",
    [
        *({"kind": kind} for kind in ("unavailable", "rate_limit", "timeout", "disconnect", "lost_reply")),
        {"kind": "lost_reply", "looks_like": "disconnect"},
        {"kind": "downtime", "calls": 1},
        {"kind": "garbled"},
        {"kind": "schema_drift"},
    ],
    ids=lambda rule: rule["kind"],
)
def test_retry_with_same_key_gets_true_reply_and_writes_once(server, call, rule):
    episode = server.open_episode("repot", faults={"rules": [rule | {"limit": 1}], "time_scale": 0})
    assert call(episode["agent"], *CREATE, key="a") != SUCCESS
    assert [call(episode["agent"], *CREATE, key="a") for _ in range(2)] == [SUCCESS] * 2
    assert count_added_tasks(server, episode) == 1
