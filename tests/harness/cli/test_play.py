"""`taugrid play`, and runs with a human participant."""

import json
import os
import pty
import signal
import subprocess

import pytest

from support.cli import COMMAND, run_cli, run_cli_json
from support.servers import TOKEN
from support.todo_dataset import STOP, build_task, write_todo_dataset
from taugrid import load
from taugrid.data.catalog import find_dataset


@pytest.fixture
def dataset_flags(tmp_path, server_for, monkeypatch):
    """The flags that name a dataset and its running server."""
    monkeypatch.setenv("TAUGRID_TOKEN", TOKEN)
    directory = write_todo_dataset(tmp_path, tasks=[build_task("0"), build_task("idle", [])])
    return ["--dataset", str(directory), "--server", server_for(find_dataset(str(directory))).url]


def test_human_agent_calls_tools_and_typos_are_not_recorded(dataset_flags, tmp_path):
    user_input = [
        *("", "/tools", "/creat_task", "/create_task 'open", "/create_task {", "/get_users {}"),
        *("/create_task user_id=ada title='Repot'", "It is there."),
    ]
    argv = ["play", *dataset_flags, "--as=agent", "--user=scripted", "--save-to", tmp_path / "kept"]
    process = run_cli(*argv, input="\n".join(user_input))
    assert process.stdout.startswith("Task 0: reward 1, verified 1")
    for expected in (
        "Be kind",
        "create_task(user_id: string",
        'Did you mean "create_task"',
        '"title": "Repot"',
    ):
        assert expected in process.stderr
    run = load(tmp_path / "kept")
    assert [entry.tool for entry in run.episodes[0].ledger] == ["get_users", "create_task"]
    assert "human agent" in run.info.labels
    assert "already contains a run" in run_cli(*argv, status=2).stderr


def test_human_user_sees_scenario_and_failure_reason(dataset_flags, models):
    models.configure_role("agent", ["No \x1b[2J way."])
    agent = ["--agent-llm=openai/agent", "--agent-llm-args", json.dumps({"api_base": models.url})]
    process = run_cli("play", *dataset_flags, *agent, input="/check_notifications\nAdd it.\n/stop\n")
    for expected in ("secret task", "The fern is dry", "No  [2J way."):
        assert expected in process.stderr
    assert "Be kind" not in process.stderr
    assert "reward 0" in process.stdout
    assert "tasks task_2" in process.stdout
    assert models.requests["agent"][-1]["messages"][-1] == {"role": "user", "content": "Add it."}


@pytest.mark.parametrize("user_input", ["Hello.\n", "/quit\n/stop\n"])
def test_quitting_early_gives_no_score(dataset_flags, user_input):
    process = run_cli("play", *dataset_flags, "--agent=noop", input=user_input, status=1)
    assert process.stdout == ""
    assert "no score" in process.stderr


def test_ctrl_c_at_prompt_exits_cleanly(dataset_flags):
    pty_master, pty_slave = pty.openpty()
    argv = [*COMMAND, "play", *dataset_flags, "--agent=noop"]
    with subprocess.Popen(argv, stdin=pty_slave, stderr=subprocess.PIPE, text=True) as process:
        stderr = ""
        while not stderr.endswith("user> "):
            character = process.stderr.read(1)
            assert character, stderr
            stderr += character
        process.send_signal(signal.SIGINT)
        assert process.stderr.read().strip() == "You quit before the episode ended, so there is no score."
    os.close(pty_master)
    os.close(pty_slave)
    assert process.returncode == 1


def test_run_with_human_user_keeps_finished_episodes_and_resumes(dataset_flags, tmp_path):
    argv = ["run", *dataset_flags, "--agent=noop", "--user=human", "--save-to", tmp_path / "run"]
    assert "the input ended" in run_cli(*argv, input=f"{STOP}\n", status=2).stderr
    run_metrics = run_cli_json(*argv, input="/stop\n")
    assert (run_metrics["scored"], run_metrics["pass_hat_k"]["1"]) == (2, 0.5)


def test_strategy_flag_for_human_side_is_rejected(dataset_flags):
    assert "--as user makes you the user" in run_cli("play", *dataset_flags, "--user=llm", status=2).stderr
