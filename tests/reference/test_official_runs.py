"""Whole runs of the official datasets, over the network."""

import pytest

from support.cli import run_cli_json
from support.models import start_scripted_model
from support.reference import SHARED, needs_shared

pytestmark = needs_shared


def run_official_dataset(tmp_path, *arguments):
    return run_cli_json("run", *arguments, cwd=tmp_path, env={"TAUGRID_DATA": str(SHARED / "datasets")})


@pytest.mark.parametrize("transport", ["http", "mcp"])
@pytest.mark.parametrize(
    ("name", "dataset", "tasks", "requests", "tool_calls"),
    [
        ("retail", "tau2-retail", 114, {"agent": 1348, "user": 912, "judge": 40}, 550),
        ("airline", "tau2-airline", 50, {"agent": 492, "user": 400}, 142),
    ],
)
def test_scripted_model_passes_with_tau2_request_counts(
    tmp_path, transport, name, dataset, tasks, requests, tool_calls
):
    with start_scripted_model(SHARED / "datasets" / dataset / "tasks.json") as model:
        metrics = run_official_dataset(
            tmp_path, "--domain", name, *model.flags, "--transport", transport, "--no-probe"
        )
        stats = model.get_stats()
    assert (metrics["passed"], metrics["planned"], metrics["unjudged"]) == (tasks, tasks, 0)
    assert (stats["requests"], stats["tool_calls"], stats["unrecognised_scenarios"]) == (
        requests,
        tool_calls,
        0,
    )


@pytest.mark.parametrize("transport", ["http", "mcp"])
def test_scripted_model_passes_tau1_retail(tmp_path, transport):
    with start_scripted_model(SHARED / "datasets" / "tau1-retail" / "tasks.json") as model:
        metrics = run_official_dataset(
            tmp_path, "--dataset", "tau1-retail", *model.flags, "--transport", transport
        )
    assert (metrics["passed"], metrics["planned"]) == (115, 115)


def test_faulty_model_passes_without_leaking_reasoning(tmp_path):
    fault_flags = ["--think", "unopened", "--fail-rate", "0.1", "--bad-json-rate", "0.1"]
    with start_scripted_model(SHARED / "datasets" / "tau2-retail" / "tasks.json", *fault_flags) as model:
        metrics = run_official_dataset(tmp_path, "--domain", "retail", *model.flags, "--max-concurrency=114")
        stats = model.get_stats()
    assert metrics["passed"] == 114
    assert stats["faults"].keys() == {"429", "500", "drop", "bad_json"}
    assert not any(stats["think_leaks"].values())


@pytest.mark.parametrize(
    ("arguments", "passed", "planned"),
    [
        (["-d", "tau2-telecom", "--task-split-name", "full", "--agent", "oracle"], 2285, 2285),
        (["-d", "tau2-airline", "--agent", "oracle"], 50, 50),
        (["-d", "tau1-airline", "--agent", "oracle"], 50, 50),
        (["-d", "tau2-airline", "--agent", "noop"], 23, 50),
        (["-d", "tau1-airline", "--agent", "noop"], 19, 50),
    ],
)
def test_baselines_have_expected_pass_counts(tmp_path, arguments, passed, planned):
    metrics = run_official_dataset(tmp_path, *arguments)
    assert (metrics["passed"], metrics["scored"]) == (passed, planned)
    assert metrics["verified_pass_hat_k"] == metrics["pass_hat_k"]
