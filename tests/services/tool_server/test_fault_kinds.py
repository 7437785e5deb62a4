"""What the caller sees of each fault, and what the database holds afterwards."""

import json
import time

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from support.callers import CallResult, ToolCaller
from support.servers import wait_until
from support.todo_list import (
    COMPLETE,
    CREATE,
    CREATED,
    DISMISS,
    LIST,
    NOTIFICATIONS,
    TRANSFER,
    count_added_tasks,
)

SUCCESS = CallResult(200, CREATED, error=False)
FAILURES = [
    ({"kind": "unavailable"}, 503, "temporarily unavailable", False),
    ({"kind": "rate_limit"}, 429, "rate limit", False),
    ({"kind": "timeout", "hold_ms": 1}, 504, "timed out", False),
    ({"kind": "disconnect"}, None, "", False),
    ({"kind": "downtime"}, 503, "temporarily unavailable", False),
    ({"kind": "lost_reply", "hold_ms": 1}, 504, "timed out", True),
    ({"kind": "lost_reply", "looks_like": "disconnect"}, None, "", True),
]


@pytest.fixture
def open_with_faults(server):
    return lambda *rules, **scales: server.open_episode("repot", faults={"rules": rules, **scales})


def get_ledger_faults(server, episode):
    return [entry["fault"] for entry in server.get_ledger(episode)]


@pytest.mark.parametrize(("side", "write"), [("agent", CREATE), ("user", DISMISS)], ids=["agent", "user"])
@pytest.mark.parametrize(
    ("rule", "status", "expected_message", "applied"),
    FAILURES,
    ids=[failure[0]["kind"] for failure in FAILURES],
)
def test_failure_has_expected_status_and_database_effect(
    server, call, open_with_faults, side, write, rule, status, expected_message, applied
):
    episode = open_with_faults(rule | {"side": side})
    result = call(episode[side], *write)
    assert (result.status, result.error, expected_message in result.content) == (status, True, True)
    assert bool(server.get_outcome(episode)["changes"]) == applied
    (entry,) = server.get_ledger(episode)
    assert (entry["side"], entry["fault"], entry["committed"]) == (side, rule["kind"], applied)


@pytest.mark.parametrize(
    ("rule", "status", "added_count"),
    [
        ({"kind": "latency", "median_ms": 600}, 200, 1),
        ({"kind": "timeout", "hold_ms": 600}, 504, 0),
        ({"kind": "lost_reply", "hold_ms": 600}, 504, 1),
    ],
)
def test_delay_is_real_and_scaled(server, call, open_with_faults, rule, status, added_count):
    episode = open_with_faults(rule, time_scale=0.1)
    start_time = time.perf_counter()
    assert call(episode["agent"], *CREATE).status == status
    assert time.perf_counter() - start_time >= 0.055
    assert [(entry["fault"], entry["delay_ms"]) for entry in server.get_ledger(episode)] == [
        (rule["kind"], 60)
    ]
    assert count_added_tasks(server, episode) == added_count


def test_delay_does_not_block_other_calls_of_the_episode(server, call, open_with_faults):
    episode = open_with_faults({"kind": "latency", "median_ms": 600_000, "tools": "writes"})
    with pytest.raises(httpx.ReadTimeout), httpx.Client(timeout=0.1) as short_timeout_client:
        ToolCaller(short_timeout_client, call.transport)(episode["agent"], *CREATE)
    wait_until(lambda: server.get_ledger(episode))
    assert "task_2" in call(episode["agent"], *LIST).content


def test_rate_limit_sets_retry_after_headers(call, open_with_faults):
    episode = open_with_faults({"kind": "rate_limit", "retry_after_ms": 5000}, time_scale=0.5)
    headers = call.post(episode["agent"], *CREATE).headers
    assert (headers["Retry-After"], headers["Retry-After-Ms"]) == ("3", "2500")


def test_duplicate_writes_twice_and_replies_once(server, call, open_with_faults):
    episode = open_with_faults({"kind": "duplicate"})
    assert call(episode["agent"], *CREATE) == SUCCESS
    assert [(entry["fault"], entry["applied"]) for entry in server.get_ledger(episode)] == [("duplicate", 2)]
    assert count_added_tasks(server, episode) == 2


def test_stale_read_returns_state_before_last_write(server, call, open_with_faults):
    episode = open_with_faults({"kind": "stale_read", "limit": 1})
    for tool_call in (LIST, CREATE, CREATE):
        call(episode["agent"], *tool_call)
    stale, fresh = (json.loads(call(episode["agent"], *LIST).content)[0]["tasks"] for _ in range(2))
    assert (stale, fresh) == (["task_1", "task_2"], ["task_1", "task_2", "task_3"])
    assert get_ledger_faults(server, episode) == [None, None, None, "stale_read", None]
    assert count_added_tasks(server, episode) == 2


@pytest.mark.parametrize("mode", ["truncated", "empty"])
def test_garbled_truncates_output_of_applied_write(server, call, open_with_faults, mode):
    episode = open_with_faults({"kind": "garbled", "mode": mode})
    result = call(episode["agent"], *CREATE)
    assert (result.status, result.error, result.content == "") == (200, False, mode == "empty")
    assert CREATED[:-1].startswith(result.content)
    assert (get_ledger_faults(server, episode), count_added_tasks(server, episode)) == (["garbled"], 1)


@pytest.mark.parametrize(("rename", "name"), [(None, "taskId"), ({"task_id": "ref"}, "ref")])
def test_schema_drift_renames_fields_in_the_reply_only(server, call, open_with_faults, rename, name):
    episode = open_with_faults({"kind": "schema_drift", "rename": rename})
    assert call(episode["agent"], *CREATE).content == CREATED.replace("task_id", name)
    assert server.get_outcome(episode)["changes"]["tasks"] == {"task_2": json.loads(CREATED)}
    assert get_ledger_faults(server, episode) == ["schema_drift"]


@pytest.mark.parametrize("kind", ["latency", "stale_read", "garbled", "schema_drift"])
def test_read_faults_apply_to_user_side(server, call, open_with_faults, kind):
    episode, clean = (
        open_with_faults({"kind": kind, "side": "user", "tools": "reads"}, time_scale=0.01),
        open_with_faults(),
    )
    for opened in (episode, clean):
        call(opened["user"], *DISMISS)
        call(opened["agent"], *LIST)
    result, clean_result = (call(opened["user"], *NOTIFICATIONS) for opened in (episode, clean))
    assert (result == clean_result) == (kind == "latency")
    assert get_ledger_faults(server, episode) == [None, None, kind]
    assert server.get_outcome(episode)["changes"] == server.get_outcome(clean)["changes"]


def test_downtime_fails_matching_calls_for_its_call_count(call, open_with_faults):
    episode = open_with_faults({"kind": "downtime", "calls": 3, "limit": 1, "tools": "writes"})
    statuses = [
        call(episode["agent"], *tool_call).status for tool_call in (CREATE, LIST, COMPLETE, CREATE, CREATE)
    ]
    assert statuses == [503, 200, 503, 503, 200]


def test_downtime_in_seconds_expires(server, call, open_with_faults):
    episode = open_with_faults({"kind": "downtime", "seconds": 0.1, "limit": 1})
    start_time = time.perf_counter()
    wait_until(lambda: call(episode["agent"], *CREATE) == SUCCESS)
    assert time.perf_counter() - start_time >= 0.1
    assert count_added_tasks(server, episode) == 1


@pytest.mark.parametrize(
    ("kind", "tool_call", "applied"), [("schema_drift", TRANSFER, 1), ("duplicate", ("create_task", {}), 0)]
)
def test_ledger_records_fault_that_has_no_effect(server, call, open_with_faults, kind, tool_call, applied):
    episode = open_with_faults({"kind": kind, "limit": 1})
    assert call(episode["agent"], *tool_call) == call(episode["agent"], *tool_call)
    assert [(entry["fault"], entry["applied"]) for entry in server.get_ledger(episode)] == [
        (kind, applied),
        (None, applied),
    ]


def test_fault_profile_can_be_replaced_in_open_episode(server, call, episode):
    def put_profile(profile):
        return server.control.put(f"/episodes/{episode['id']}/faults", json=profile).status_code

    def get_statuses():
        return [call(episode["agent"], *LIST).status for _ in range(2)]

    single_failure = {"rules": [{"kind": "unavailable", "limit": 1}]}
    assert get_statuses() == [200, 200]
    assert (put_profile(single_failure), get_statuses()) == (200, [503, 200])
    assert (put_profile(single_failure), get_statuses()) == (200, [503, 200])
    assert (put_profile({"rules": [{"kind": "rate_limit"}]}), get_statuses()) == (200, [429, 429])
    assert (put_profile({"rules": [{"kind": "rate_limt"}]}), get_statuses()) == (422, [429, 429])
    assert (put_profile("none"), get_statuses()) == (200, [200, 200])


def get_counters(client, server):
    families = text_string_to_metric_families(client.get(f"{server.url}/metrics").text)
    return {
        (sample.name, str(sample.labels)): sample.value
        for family in families
        for sample in family.samples
        if sample.name.endswith(("_total", "_count"))
    }


@pytest.mark.parametrize("imitated", ["timeout", "disconnect"])
def test_lost_reply_is_indistinguishable_from_imitated_failure(
    server, call, client, open_with_faults, imitated
):
    def observe_call(rule):
        episode, before = open_with_faults(rule, time_scale=0.005), get_counters(client, server)
        try:
            response = call.post(episode["agent"], *CREATE)
            headers = [pair for pair in response.headers.raw if pair[0] != b"date"]
            raw_response = response.status_code, headers, response.content
        except httpx.TransportError as error:
            raw_response = repr(error)
        increments = {
            name: value - before.get(name, 0) for name, value in get_counters(client, server).items()
        }
        return (raw_response, increments, server.get_ledger(episode)[0]["delay_ms"]), count_added_tasks(
            server, episode
        )

    real, lost = (
        observe_call({"kind": imitated}),
        observe_call({"kind": "lost_reply", "looks_like": imitated}),
    )
    assert real[0] == lost[0]
    assert (real[1], lost[1]) == (0, 1)
