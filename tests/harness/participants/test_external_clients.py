"""Real MCP clients, each in a process of its own."""

import json
import os
import shlex
import subprocess
import sys

import pytest
from filelock import FileLock

from support.cli import run_cli_json
from support.models import start_scripted_model
from support.reference import REPOSITORY
from support.shop_runs import write_shop
from support.todo_dataset import get_tool_results

EVERY_FAILURE = {
    "time_scale": 0.01,
    "rules": [
        *(
            {"kind": kind, "tools": "reads", "limit": 1}
            for kind in ("unavailable", "rate_limit", "timeout", "disconnect")
        ),
        {"kind": "timeout", "tools": "writes", "limit": 1},
        {"kind": "lost_reply", "tools": "writes", "limit": 1},
    ],
}


@pytest.fixture(scope="session")
def python_with_sdk_1(request):
    directory = request.config.cache.mkdir(f"mcp-1-python-{sys.version_info.minor}")
    python, ready = directory / "venv/bin/python", directory / "ready"
    with FileLock(directory / "lock"):
        if not (ready.exists() and python.exists()):
            for command in (
                [sys.executable, "-m", "venv", "--clear", directory / "venv"],
                [python, "-m", "pip", "install", "--quiet", "mcp>=1.24,<2"],
            ):
                process = subprocess.run(command, capture_output=True, text=True, check=False)
                if process.returncode:
                    give_up = pytest.fail if os.environ.get("CI") else pytest.skip
                    give_up(f"cannot install the MCP SDK 1.x: {process.stderr[-500:]}")
            ready.touch()
    return python


@pytest.mark.parametrize("faults", [None, EVERY_FAILURE], ids=["clean", "faulty"])
@pytest.mark.parametrize("major", [1, 2])
def test_each_sdk_finishes_a_scored_episode(major, faults, request, run_evaluation, tmp_path):
    python = request.getfixturevalue("python_with_sdk_1") if major == 1 else sys.executable
    command = shlex.join([str(python), "-P", str(REPOSITORY / "tests/support/sdk_agent.py"), "{mcp_url}"])

    run = run_evaluation(write_shop(tmp_path / "shop"), agent_command=command, user="scripted", faults=faults)

    [episode] = run.episodes
    assert (episode.ending, episode.reward) == ("user_stop", 1), episode.problem
    _, sdk, *lines = (tmp_path / "run-0/agent-logs/task-0-trial-0.log").read_text().splitlines()
    assert sdk.startswith(f"mcp {major}.")
    seen = [json.loads(line) for line in lines][1:-1]
    assert seen == [[item.tool, item.content, item.error] for item in get_tool_results(episode)]
    drawn = [entry.fault for entry in episode.ledger if entry.fault]
    assert drawn == [rule["kind"] for rule in (faults["rules"] if faults else [])]
    if faults:
        timed_out, lost = (item for item in seen if item[0] == "cancel_pending_order")
        assert timed_out == lost
        assert "timed out" in lost[1]


def test_example_agent_passes_every_task(fresh_retail, tmp_path):
    tasks = tmp_path / "tasks.json"
    tasks.write_bytes(fresh_retail.files["tasks.json"])
    with start_scripted_model(tasks) as model:
        agent = [sys.executable, str(REPOSITORY / "examples/mcp_agent.py"), "{mcp_url}"]
        metrics = run_cli_json(
            *("run", "--dataset=fresh-retail", "--num-tasks=2"),
            *(flag for flag in model.flags if not flag.startswith("--agent")),
            f"--agent-command={shlex.join([*agent, '--model=agent', f'--base-url={model.url}'])}",
            cwd=tmp_path,
        )
        assert model.get_stats()["tool_calls"] > 0
    assert (metrics["scored"], metrics["pass_hat_k"]) == (2, {"1": 1})
    assert "outside agent" in metrics["labels"]
