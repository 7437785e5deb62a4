"""Whole runs under faults, and under outages."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import taugrid
from support.callers import TRANSPORTS
from support.disconnecting_proxy import start_disconnecting_proxy
from support.server_process import start_server_process
from support.servers import TOKEN, find_free_port
from support.todo_list import CREATED, TODO_LIST, write_todo_list
from taugrid.faults.rules import RULE_TYPES
from taugrid.runner.execution import execute_run
from taugrid.runner.plan import build_run_plan
from taugrid.runner.settings import parse_settings
from taugrid.schema.messages import Result

CHAOS = {
    "dataset": "fresh-retail",
    "agent": "oracle-careful",
    "faults": "chaos",
    "time_scale": 0.001,
    "num_tasks": 50,
    "num_trials": 4,
}


def get_tool_results(episode):
    return [message for message in episode.transcript if isinstance(message, Result)]


def summarize_episodes(run):
    """Return each episode's scores, ledger and tool results."""
    return {
        (episode.task_id, episode.trial): (
            episode.reward,
            episode.verified,
            episode.ledger,
            [
                (item.content, item.error, item.failure, item.retry_after)
                for item in get_tool_results(episode)
            ],
        )
        for episode in run.episodes
    }


@pytest.fixture(scope="module")
def sequential_summary(server_for, fresh_retail, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TAUGRID_TOKEN", TOKEN)
        options = {"server": server_for(fresh_retail).url, "save_to": tmp_path_factory.mktemp("runs") / "run"}
        run = taugrid.run(**CHAOS, **options, max_concurrency=1)
    assert [episode.reward for episode in run.episodes] == [1] * 200
    assert {entry.fault for item in run.episodes for entry in item.ledger} >= RULE_TYPES.keys() - {
        "duplicate",
        "stale_read",
    }
    return summarize_episodes(run)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_same_seed_gives_the_same_ledgers_at_any_concurrency(run_evaluation, sequential_summary, transport):
    assert (
        summarize_episodes(run_evaluation(**CHAOS, transport=transport, max_concurrency=200))
        == sequential_summary
    )


def test_another_seed_or_trial_gives_other_ledgers(run_evaluation, sequential_summary):
    reseeded = summarize_episodes(run_evaluation(**CHAOS | {"num_tasks": 5, "num_trials": 1}, seed=1))
    for (task_id, trial), summary in reseeded.items():
        assert summary != sequential_summary[task_id, trial] != sequential_summary[task_id, trial + 1]


class FailureTrigger:
    """Calls `inject_failure` once, after a fifth of the run, with many episodes in progress."""

    def __init__(self, inject_failure):
        self.inject_failure = inject_failure
        self.episode_count = 0

    def on_start(self, directory, planned_count, scored_count):
        pass

    def on_episode(self, episode):
        self.episode_count += 1
        if self.episode_count == 10:
            self.inject_failure()


def run_with_failure(inject_failure, **settings):
    """Return the summary of a one-trial run during which `inject_failure` is called."""
    settings |= {"num_trials": 1, "max_concurrency": 20, "retry_delay": 0.05, "max_retries": 20}
    run = asyncio.run(
        execute_run(build_run_plan(parse_settings(CHAOS | settings)), FailureTrigger(inject_failure))
    )
    return summarize_episodes(taugrid.load(run.directory))


@pytest.fixture
def first_trial(sequential_summary):
    return {(task_id, trial): item for (task_id, trial), item in sequential_summary.items() if trial == 0}


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_remote_server_restart_changes_no_result(first_trial, tmp_path, monkeypatch, transport):
    monkeypatch.setenv("TAUGRID_TOKEN", TOKEN)
    arguments = [
        "--dataset",
        "fresh-retail",
        "--port",
        find_free_port(),
        *(["--no-mcp"] * (transport == "http")),
    ]
    with ThreadPoolExecutor() as pool:
        with start_server_process(*arguments, cwd=tmp_path) as first:
            settings = {"server": first.url, "transport": transport, "save_to": tmp_path / "run"}
            run = pool.submit(run_with_failure, first.process.kill, **settings)
            run.add_done_callback(lambda _: first.process.kill())
            first.process.wait()
        with start_server_process(*arguments, cwd=tmp_path) as second:
            assert run.result() == first_trial
            assert "taugrid_tool_calls_total{" in second.control.get("/metrics").text


def test_local_server_restart_changes_no_result(first_trial, tmp_path, caplog):
    def list_local_servers():
        return [item for item in psutil.Process().children() if "--parent-socket" in " ".join(item.cmdline())]

    def kill_server():
        (server,) = list_local_servers()
        server.kill()

    with caplog.at_level(logging.WARNING, "taugrid"):
        assert run_with_failure(kill_server, save_to=tmp_path / "run") == first_trial
    assert [record.getMessage() for record in caplog.records] == ["the tool server ended with status -9"]
    assert list_local_servers() == []


@pytest.fixture(params=TRANSPORTS)
def run_through_proxy(request, run_evaluation, server_for, tmp_path):
    """A function that runs an agent behind a proxy, and returns the episode and the idempotency keys sent."""
    dataset = write_todo_list(tmp_path / "todo")

    def run_episode(disconnects, rule=None, agent="oracle", **settings):
        faults = {"rules": [rule] if rule else [], "time_scale": 0.001}
        with start_disconnecting_proxy(server_for(TODO_LIST).url, disconnects) as proxy:
            run = run_evaluation(
                dataset, server=proxy.url, agent=agent, transport=request.param, faults=faults, **settings
            )
        return run.episodes[0], proxy.keys

    return run_episode


@pytest.mark.parametrize(
    ("kind", "failure", "reward"),
    [
        ("unavailable", "unavailable", 0),
        ("rate_limit", "rate_limit", 0),
        ("timeout", "timeout", 0),
        ("disconnect", "disconnect", 0),
        ("lost_reply", "timeout", 1),
    ],
)
def test_fault_is_shown_and_never_retried(run_through_proxy, kind, failure, reward):
    episode, keys = run_through_proxy([], {"kind": kind, "limit": 1})
    (result,) = get_tool_results(episode)
    assert (result.failure, result.error, keys) == (failure, True, [result.key])
    assert result.retry_after == (0.001 if kind == "rate_limit" else None)
    assert ([entry.fault for entry in episode.ledger], episode.reward) == ([kind], reward)


@pytest.mark.parametrize(
    "disconnects", [["request"], ["reply"], ["request", "request", "reply"]], ids="-".join
)
def test_disconnect_is_retried_transparently_with_the_same_key(run_through_proxy, disconnects):
    episode, keys = run_through_proxy(disconnects)
    (result,) = get_tool_results(episode)
    assert (result.content, result.failure, episode.reward) == (CREATED, None, 1)
    assert keys == [result.key] * (disconnects.count("request") + 1)
    assert [(entry.fault, entry.applied) for entry in episode.ledger] == [(None, 1)]


@pytest.mark.parametrize("disconnect", ["request", "reply"])
def test_disconnect_neither_hides_nor_redraws_a_fault(run_through_proxy, disconnect):
    episode, _ = run_through_proxy([disconnect], {"kind": "unavailable", "limit": 1})
    assert [result.failure for result in get_tool_results(episode)] == ["unavailable"]
    assert [entry.fault for entry in episode.ledger] == ["unavailable"]


def test_persistent_disconnect_leaves_the_episode_unscored(run_through_proxy):
    episode, keys = run_through_proxy(["request"] * 3, max_retries=2)
    assert (episode.ending, episode.reward, len(keys)) == ("tool_outage", None, 3)
    assert "/sides/" not in episode.problem


def test_max_faults_is_separate_from_other_limits(run_through_proxy):
    limits = {"max_errors": 1, "max_steps": 3, "max_faults": 12}
    episode, keys = run_through_proxy([], {"kind": "unavailable"}, "oracle-blind", **limits)
    assert (episode.ending, episode.reward, len(set(keys))) == ("too_many_faults", 0, 12)
