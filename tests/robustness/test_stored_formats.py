"""Data stored by an earlier version still loads, gives the same metrics, and resumes."""

import csv
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import httpx
import orjson
import pytest

import taugrid
from support.models import build_tool_calls
from support.servers import TOKEN, start_tool_server
from support.shop_runs import CANCEL, LOOK_UP, STOP
from taugrid.cli.main import main
from taugrid.data.catalog import find_dataset
from taugrid.report.sweep import build_sweep_summary
from taugrid.runner.config import read_config
from taugrid.store.sweep_index import SweepIndexEntry, write_index

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "format-1"


@pytest.fixture(autouse=True)
def fixture_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURE_DIRECTORY, tmp_path / "copy"))


def query_rows(database, query):
    with closing(sqlite3.connect(database)) as connection:
        return connection.execute(query).fetchall()


def is_subset(stored, loaded):
    """Return whether every value of `stored` is in `loaded`. A later version may add fields."""
    if isinstance(stored, dict):
        return all(name in loaded and is_subset(value, loaded[name]) for name, value in stored.items())
    if isinstance(stored, list):
        return len(stored) == len(loaded) and all(map(is_subset, stored, loaded))
    return stored == loaded


def test_stored_run_loads_with_recorded_metrics():
    stored = query_rows("run/run.sqlite", "SELECT summary, detail FROM run_episodes ORDER BY trial, task_id")
    results = taugrid.load("run")
    loaded = json.loads(orjson.dumps(results.episodes))
    assert is_subset([json.loads(summary) | json.loads(detail) for summary, detail in stored], loaded)
    assert [episode.reward for episode in results.episodes] == [1, 0, 0, 1, 0, None]
    assert {episode.persona for episode in results.episodes} == {"terse"}
    expected = {
        "planned": 6,
        "scored": 5,
        "pass_hat_k": {"1": pytest.approx(1 / 3)},
        "endings": {"user_stop": 5, "agent_outage": 1},
        "usage": {"agent": {"requests": 15, "prompt_tokens": 1500}, "user": {"completion_tokens": 110}},
        "resilience": {"faults": {"unavailable": 5, "latency": 5}, "recovered": 5},
    }
    assert is_subset(expected, taugrid.metrics(results))


def test_stored_run_resumes_only_unscored_episode(run_evaluation, models):
    before = taugrid.load("run").episodes
    agent = models.configure_role("agent", [build_tool_calls(LOOK_UP), "It is pending."])
    user = models.configure_role("user", ["Where is my order?", STOP])
    settings = read_config(Path("run.yaml")) | {"save_to": "run"} | agent | user
    after = run_evaluation(**settings).episodes
    assert (after[:5], after[5].reward, len(models.requests["agent"])) == (before[:5], 1, 2)


def test_stored_sweep_keeps_metrics_and_accepts_more_trials(server_for, monkeypatch):
    def get_scores_by_run():
        return {
            run["name"]: (run["scored"], run["pass_hat_k"]["1"])
            for run in build_sweep_summary(Path("sweep"))["runs"]
        }

    expected = {
        "task_ids-463f29_oracle": (2, 1),
        "task_ids-038966_oracle": (1, 1),
        "task_ids-463f29_noop": (2, 0),
        "task_ids-038966_noop": (1, 1),
    }
    assert get_scores_by_run() == expected
    before = taugrid.load("sweep/task_ids-463f29_noop").episodes

    monkeypatch.setenv("TAUGRID_SERVER_TOKEN_RETAIL", TOKEN)
    servers = f"servers: {{retail: '{server_for(find_dataset('small')).url}'}}"
    file = Path("sweep.yaml")
    file.write_text(file.read_text().replace("num_trials: 1", "num_trials: 2") + servers)
    assert main(["sweep", "sweep.yaml", "--save-to", "sweep"]) == 0
    assert get_scores_by_run() == {name: (2 * scored, score) for name, (scored, score) in expected.items()}
    assert taugrid.load("sweep/task_ids-463f29_noop").episodes[:2] == before


def test_sweeps_with_different_axes_merge_into_one_table():
    shutil.copytree("sweep/task_ids-463f29_noop", "other/noop")
    write_index(Path("other"), [SweepIndexEntry(name="noop", cell={"seed": 300, "agent": "noop"})])
    assert main(["merge", "sweep", "other", "-o", "whole"]) == 0
    *_, last = csv.DictReader(Path("whole/table.csv").read_text("utf-8-sig").splitlines())
    assert (last["run"], last["agent"], last["seed"], last["scored"]) == ("noop", "noop", "300", "2")


def test_tool_server_continues_stored_episode():
    [(episode_id, key)] = query_rows("tool-server.sqlite", "SELECT id, agent_key FROM episodes")
    with start_tool_server([find_dataset("small")], "tool-server.sqlite", mcp=False) as server:
        url = f"{server.url}/sides/{key}/tools/{CANCEL[0]}"
        repeated = httpx.post(url, json=CANCEL[1], headers={"Idempotency-Key": "1"}).json()
        without_key = httpx.post(url, json=CANCEL[1]).json()
        outcome = server.get_outcome({"id": episode_id})
    assert (json.loads(repeated["content"])["status"], without_key["error"]) == ("cancelled", True)
    assert outcome["changes"] == outcome["expected"] != {}
    assert is_subset({"fault": "lost_reply", "committed": True}, outcome["calls"][0])
