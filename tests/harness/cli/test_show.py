"""Tests of the `show` command."""

import sqlite3
from contextlib import closing

import pytest

from support import todo_dataset
from support.cli import run_cli, run_cli_json
from support.models import build_tool_calls
from support.result_files import (
    build_agent_message,
    build_simulation,
    build_tau2_call,
    build_tau2_results,
    build_tau2_task,
    build_user_message,
    save_json,
    write_shop_dataset,
)
from support.small_shop import build_cancel_call
from support.synthetic_runs import build_results
from taugrid.store.run_store import open_store


@pytest.fixture
def source_arguments(tmp_path):
    """Return the command-line arguments for a results file with one pass and one failure."""
    messages = [
        build_agent_message("<think>Pondering.</think>Why?\x1b[2J\n   9 user   Forged."),
        *build_tau2_call("check_status_bar", {}, side="user"),
        build_user_message("Because."),
        *build_tau2_call(*build_cancel_call(reason="ordered by mistake")),
    ]
    simulations = [build_simulation(build_tau2_call()), build_simulation(messages, 0.0, trial=1)]
    file = save_json(tmp_path / "results.json", build_tau2_results(simulations, trials=2))
    return "--dataset", write_shop_dataset(tmp_path, "tau2", [build_tau2_task()]), file


def test_show_prints_calls_of_both_sides_state_and_diagnosis(source_arguments):
    text = run_cli("show", *source_arguments, "0", "--trial", 1).stdout

    assert "   3 user   → check_status_bar {}" in text
    assert '"reason":"ordered by mistake"}  <== first wrong step' in text
    assert 'cancel_reason: expected "no longer needed", actual "ordered by mistake"' in text
    assert "NOT MET" in text
    assert "Diagnosis: wrong_argument" in text
    assert "Pondering" not in text
    assert "\x1b" not in text
    assert "\n   9 user   Forged." not in text


def test_reasoning_flag_prints_reasoning(source_arguments):
    assert "Pondering." in run_cli("show", *source_arguments, "0", "--trial", 1, "--reasoning").stdout


def test_json_diagnosis_position_indexes_transcript(source_arguments):
    output = run_cli_json("show", *source_arguments, "0", "--trial", 1)

    turn = output["episode"]["transcript"][output["diagnosis"]["position"]]
    assert turn["calls"][output["diagnosis"]["call"]]["name"] == "cancel_pending_order"
    assert output["review"] is None


def test_show_without_task_id_lists_episodes(source_arguments):
    rows = run_cli_json("show", *source_arguments)["episodes"]

    assert [(row["outcome"], row["cause"]) for row in rows] == [
        ("passed", None),
        ("failed", "wrong_argument"),
    ]
    assert "wrong_argument" in run_cli("show", *source_arguments).stdout


@pytest.mark.parametrize(
    ("arguments", "hint"), [(["7"], "Choose from: 0."), (["0", "--trial", 5], "from: 0, 1.")]
)
def test_show_rejects_unknown_task_or_trial(source_arguments, arguments, hint):
    assert hint in run_cli("show", *source_arguments, *arguments, status=2).stderr


def test_show_reads_only_requested_task(tmp_path):
    results = build_results(["11", "10"])
    with open_store(tmp_path, write=True) as store:
        store.save_run_info(results.info, {name: task.model_dump() for name, task in results.tasks.items()})
        for episode in results.episodes:
            store.add_episode(episode)
    assert "Choose from: 0, 1." in run_cli("show", tmp_path, "7", status=2).stderr
    with closing(sqlite3.connect(tmp_path / "run.sqlite")) as database, database:
        database.execute("UPDATE run_episodes SET detail = 'unreadable' WHERE task_id = '0'")

    assert "task 1, trial 1: failed" in run_cli("show", tmp_path, "1", "--trial", 1).stdout


def test_fault_marker_shows_applied_count(run_evaluation, models, tmp_path):
    profile = save_json(tmp_path / "faults.json", {"rules": [{"kind": "lost_reply", "hold_ms": 1}]})
    roles = models.configure_role(
        "agent", [build_tool_calls(todo_dataset.CREATE), "Done."]
    ) | models.configure_role("user", ["Hi.", todo_dataset.STOP])
    run_evaluation(
        todo_dataset.write_todo_dataset(tmp_path), faults=profile, save_to=tmp_path / "run", **roles
    )

    text = run_cli("show", tmp_path / "run", "0").stdout

    assert "[FAULT lost_reply, applied 1×]" in text
    assert "task 0, trial 0: passed" in text
