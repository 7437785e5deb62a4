"""An episode that an outage interrupted continues from its last completed turn, or restarts visibly."""

import asyncio
import json
import textwrap
import zlib
from itertools import count

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import taugrid
from support.cli import run_cli as run_cli
from support.models import build_error_response, build_tool_calls
from support.todo_dataset import CREATE, READ, STOP, build_task, write_todo_dataset
from taugrid.schema.messages import Turn
from taugrid.tool_client.client import RemoteEpisode
from taugrid.util.errors import Outage

OUTAGE = build_error_response(503, "Down.")
STATEFUL_AGENT = """
    import taugrid

    class Agent:
        def __init__(self, model):
            self.model = model
            self.turns = []

        async def reply(self, view):
            self.turns.append(await self.model.chat(view.chat(), view.tools))
            return self.turns[-1]
"""


def write_agent(directory, source):
    (directory / "agent.py").write_text(textwrap.dedent(source))
    return f"{directory / 'agent.py'}:Agent"


def get_content(episode):
    return [
        (message.side, message.text, message.calls) if isinstance(message, Turn) else message.content
        for message in episode.transcript
    ]


def get_interruptions(episode):
    return [(item.ending, item.message_count, item.restarted) for item in episode.interruptions]


def fail_call(monkeypatch, method_name, call_index):
    """Make one call of a `RemoteEpisode` method raise `Outage`."""
    method, indexes = getattr(RemoteEpisode, method_name), count()

    async def fail_once(*arguments):
        if next(indexes) == call_index:
            raise Outage("connection refused", permanent=True)
        return await method(*arguments)

    monkeypatch.setattr(RemoteEpisode, method_name, fail_once)


@pytest.fixture
def run(run_evaluation, tmp_path):
    defaults = {"dataset": write_todo_dataset(tmp_path), "save_to": tmp_path / "run", "max_retries": 0}
    return lambda **overrides: run_evaluation(**defaults | overrides)


def test_model_outage_keeps_completed_turns_and_database_state(run, models):
    roles = models.configure_role(
        "agent", [build_tool_calls(CREATE), OUTAGE, "Done."]
    ) | models.configure_role("user", ["Hello.", STOP])
    assert run(**roles).episodes[0].ending == "agent_outage"
    results = run(**roles)
    [episode] = results.episodes
    assert (episode.reward, [entry.committed for entry in episode.ledger]) == (1, [True])
    assert (len(models.requests["agent"]), len(models.requests["user"])) == (3, 2)
    assert models.requests["agent"][2] == models.requests["agent"][1]
    assert get_interruptions(episode) == [("agent_outage", 4, False)]
    assert (episode.usage["agent"].requests, episode.usage["user"].requests) == (2, 2)
    metrics = taugrid.metrics(results)
    assert (metrics["continuations"], metrics["restarts"]) == (1, 0)


def test_wrong_write_before_an_outage_is_not_resampled(run, models):
    wrong_write = ("create_task", {"user_id": "ada", "title": "Wrong"})
    replies = [build_tool_calls(wrong_write), OUTAGE, build_tool_calls(CREATE), "Done."]
    roles = models.configure_role("agent", replies) | models.configure_role("user", ["Hello.", STOP])
    assert [run(**roles).episodes[0].reward for _ in range(3)] == [None, 0, 0]


@settings(max_examples=12, suppress_health_check=list(HealthCheck))
@given(
    agent=st.sampled_from(["tool-calling", "retry", "enhanced"]),
    failed_indexes=st.sets(st.integers(0, 11), min_size=1, max_size=3),
    seed=st.integers(0, 1000),
)
def test_continued_episode_equals_uninterrupted_episode(
    run, models, tmp_path_factory, agent, failed_indexes, seed
):
    def get_reply(body):
        turn_count = sum(message["role"] == "assistant" for message in body["messages"])
        checksum = zlib.crc32(json.dumps(body["messages"]).encode())
        if body["model"] == "user":
            return f"Please handle request number {checksum} quickly." if turn_count < 4 else STOP
        return [build_tool_calls(READ), build_tool_calls(CREATE, READ), "Anything else?", "Understood."][
            checksum % 4
        ]

    def run_to_completion(failed_indexes):
        indexes = count()

        def generate_reply(body):
            return OUTAGE if next(indexes) in failed_indexes else get_reply(body)

        options = models.configure_role("agent", generate_reply) | models.configure_role(
            "user", generate_reply
        )
        options |= {"agent": agent, "persona": "typos", "seed": seed, "max_steps": 30}
        options |= {"faults": "chaos", "time_scale": 0, "save_to": tmp_path_factory.mktemp("run")}
        options |= {"context_budget": 300} if agent == "enhanced" else {}
        while not (episode := run(**options).episodes[0]).scored:
            pass
        return episode

    expected, actual = run_to_completion(set()), run_to_completion(failed_indexes)
    assert get_content(actual) == get_content(expected)
    assert (actual.ending, actual.ledger) == (expected.ending, expected.ledger)
    assert not any(interruption.restarted for interruption in actual.interruptions)


@pytest.mark.parametrize(
    ("method_name", "call_index"), [("call_tool", 0), ("call_tool", 1), ("get_outcome", 0)]
)
def test_tool_server_outage_repeats_no_model_request(run, models, monkeypatch, method_name, call_index):
    fail_call(monkeypatch, method_name, call_index)
    roles = models.configure_role("agent", [build_tool_calls(CREATE, READ), "Done."]) | models.configure_role(
        "user", ["Hello.", STOP]
    )
    assert run(**roles).episodes[0].ending == "tool_outage"
    assert run(**roles).episodes[0].reward == 1
    assert (len(models.requests["agent"]), len(models.requests["user"])) == (2, 2)


def test_outage_during_replay_keeps_the_whole_transcript(run, models, monkeypatch):
    fail_call(monkeypatch, "call_tool", 1)
    roles = models.configure_role("agent", [build_tool_calls(CREATE), "Done."]) | models.configure_role(
        "user", ["Hello.", OUTAGE, STOP]
    )
    first, second, third = (run(**roles).episodes[0] for _ in range(3))
    assert (second.ending, second.transcript) == ("tool_outage", first.transcript)
    assert (third.reward, len(models.requests["agent"])) == (1, 2)


def test_agent_failure_stays_zero_when_the_outcome_request_fails(run, models, monkeypatch):
    fail_call(monkeypatch, "get_outcome", 0)
    roles = models.configure_role("agent", [build_error_response(400, "prompt is too long"), "Done."]) | {
        "user": "scripted"
    }
    assert [(item.ending, item.reward) for item in (run(**roles).episodes[0] for _ in range(2))] == [
        ("context_overflow", 0)
    ] * 2


def test_scripted_participants_continue(run, monkeypatch, tmp_path):
    fail_call(monkeypatch, "call_tool", 1)
    options = {
        "dataset": write_todo_dataset(tmp_path, tasks=[build_task(actions=[CREATE, READ])]),
        "agent": "oracle-careful",
    }
    assert run(**options).episodes[0].ending == "tool_outage"
    [episode] = run(**options).episodes
    assert (episode.reward, [entry.tool for entry in episode.ledger]) == (1, ["create_task", "get_users"])


def test_stateful_agent_restarts_and_keeps_the_earlier_attempt(run, models, tmp_path):
    options = models.configure_role(
        "agent", [build_tool_calls(READ), OUTAGE, build_tool_calls(CREATE), "Done."]
    )
    options |= {"agent": write_agent(tmp_path, STATEFUL_AGENT), "user": "scripted"}
    [earlier], [episode] = run(**options).episodes, run(**options).episodes
    assert (episode.reward, get_interruptions(episode)) == (1, [("agent_outage", 4, True)])
    assert (episode.discarded_transcripts, episode.usage["agent"].requests) == ([earlier.transcript], 3)
    assert (
        "0 continued from the last completed turn, 1 restarted" in run_cli("metrics", tmp_path / "run").stdout
    )
    assert "→ get_users" in run_cli("show", tmp_path / "run", "0", "--full").stdout


@pytest.mark.parametrize(
    ("old", "new", "restarted"),
    [
        ("class Agent:", "class Agent:\n        stateless = True", False),
        ("self.turns = []", "self.turns = []; self.stateless = False", True),
    ],
)
def test_stateless_attribute_decides_between_continuation_and_restart(
    run, models, tmp_path, old, new, restarted
):
    options = models.configure_role("agent", [build_tool_calls(READ), OUTAGE, "Done."])
    options |= {"agent": write_agent(tmp_path, STATEFUL_AGENT.replace(old, new)), "user": "scripted"}
    run(**options)
    assert get_interruptions(run(**options).episodes[0]) == [("agent_outage", 4, restarted)]


def test_different_tool_result_restarts_the_episode(run, models, monkeypatch):
    roles = models.configure_role(
        "agent", [build_tool_calls(READ), OUTAGE, build_tool_calls(CREATE), "Done."]
    ) | {"user": "scripted"}
    run(**roles)
    call = RemoteEpisode.call_tool

    async def append_timestamp(*arguments):
        result = await call(*arguments)
        result.content += " at noon"
        return result

    monkeypatch.setattr(RemoteEpisode, "call_tool", append_timestamp)
    [episode] = run(**roles).episodes
    assert (episode.reward, get_interruptions(episode)) == (1, [("agent_outage", 4, True)])
    assert [entry.tool for entry in episode.ledger] == ["create_task"]


def test_early_stop_keeps_the_turns_of_running_episodes(run, models, tmp_path):
    tasks = [
        build_task("0", user_scenario={"instructions": "Slow."}),
        *(build_task(str(index)) for index in range(1, 20)),
    ]
    requests_started, has_progress = count(), asyncio.Event()

    async def generate_reply(body):
        if "Slow." not in str(body["messages"]):
            await has_progress.wait()
            return OUTAGE
        if next(requests_started) == 0:
            return build_tool_calls(CREATE)
        has_progress.set()
        return await asyncio.Future()

    options = {"dataset": write_todo_dataset(tmp_path, tasks=tasks), "user": "scripted", "max_concurrency": 2}
    stopped = run(**options, **models.configure_role("agent", generate_reply)).episodes[0]
    assert (stopped.task_id, stopped.scored, len(stopped.transcript)) == ("0", False, 4)
    assert run(**options, **models.configure_role("agent", ["Done."])).episodes[0].reward == 1


async def never_reply(body):
    await asyncio.Future()


def test_episode_timeout_cancels_a_pending_request(run, models):
    [episode] = run(**models.configure_role("agent", never_reply), user="scripted", timeout=0.2).episodes
    assert (episode.ending, episode.reward) == ("timeout", 0)


def test_episode_timeout_cancels_a_pending_tool_call(run, tmp_path):
    faults = {"rules": [{"kind": "latency", "median_ms": 600_000}]}
    [episode] = run(agent="oracle", faults=faults, timeout=1).episodes
    assert (episode.ending, episode.reward) == ("timeout", 0)
    assert "time limit" in run_cli("diagnose", tmp_path / "run").stdout


def test_episode_timeout_during_an_outage_is_not_scored(run, models):
    options = models.configure_role(
        "agent", [build_error_response(503, "Down.", **{"retry-after": "200"}), "Done."]
    )
    options |= {"user": "scripted", "timeout": 5, "max_retries": 1}
    results = run(**options)
    assert (results.episodes[0].ending, results.episodes[0].reward) == ("agent_outage", None)
    assert taugrid.metrics(run(**options))["retries"] == {"agent": {"server_error": 1}}
