"""A resume notices an edit to a file that `--agent-command` names."""

import shlex
import sys
from pathlib import Path

import pytest

import taugrid
from support.shop_runs import CANCEL, build_shop_task, write_shop
from taugrid import BadInput
from taugrid.participants.external.agent_files import find_command_files
from taugrid.sweeps.merge import merge_directories

AGENT_SOURCE = """
import json, os, sys, urllib.request

for name in ("start_conversation", "end_conversation"):
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": {}}}
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    urllib.request.urlopen(urllib.request.Request(sys.argv[1], json.dumps(body).encode(), headers)).read()
for path in sys.argv[2:]:
    if not path.startswith("-"):
        with open(path, "a") as file:
            file.write("# appended\\n")
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("src/bot").mkdir(parents=True)
    for name in ("agent.py", "src/bot/__main__.py", "src/bot/tools.py"):
        Path(name).write_text(AGENT_SOURCE)
    Path("config.yaml").write_text("model: first\n")
    Path(".env").write_text("MODEL=first\nAPI_KEY=first\n")
    Path("history.txt").touch()


@pytest.fixture
def run_agent(run_evaluation, tmp_path):
    dataset = write_shop(tmp_path / "shop", build_shop_task(CANCEL))

    def run_command(arguments="", **settings):
        command = f"{shlex.quote(sys.executable)} agent.py {{mcp_url}} {arguments}"
        return run_evaluation(
            dataset, **{"agent_command": command, "user": "scripted", "save_to": "run"} | settings
        )

    return run_command


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("PYTHON agent.py --config=config.yaml --model gpt", {"agent.py", "config.yaml"}),
        ("env SETTINGS=config.yaml PYTHON agent.py:Agent", {"agent.py", "config.yaml"}),
        ("env PYTHONPATH=src PYTHON -u -m bot", {"bot/__main__.py", "bot/tools.py"}),
        ("sh -c 'cd src && exec PYTHON -m bot.tools'", {"bot/__main__.py", "bot/tools.py"}),
        ("PYTHON -m agent", {"agent.py"}),
        ("PYTHON src/bot", {"src/bot/__main__.py", "src/bot/tools.py"}),
        ("bash -lc 'PYTHON agent.py <config.yaml >>history.txt 2>&1'", {"agent.py", "config.yaml"}),
        ("PYTHON agent.py --log-file history.txt -m bot --directory . " + "x" * 5000, {"agent.py"}),
    ],
    ids=range(8),
)
def test_named_files_are_found(command, expected):
    assert (
        find_command_files(shlex.split(command.replace("PYTHON ", f"{sys.executable} "))).keys() == expected
    )


@pytest.mark.parametrize("name", ["agent.py", "config.yaml", ".env"])
def test_edited_file_is_rejected_until_it_is_restored(run_agent, name):
    arguments, original = "--config=config.yaml --env-file=.env", Path(name).read_text()
    run_agent(arguments)
    Path(name).write_text(f"{original}EDITED=1\n")
    with pytest.raises(BadInput, match=f"{name}, named by --agent-command: the content has changed"):
        run_agent(arguments, num_trials=2)
    Path(name).write_text(original.replace("API_KEY=first", "API_KEY=second"))
    assert len(run_agent(arguments, num_trials=2).episodes) == 2


def test_files_that_the_agent_writes_are_ignored(run_agent):
    for trial_count in (1, 2, 3):
        results = run_agent("history.txt config.yaml created.json", num_trials=trial_count)
    assert (len(results.episodes), Path("created.json").read_text().count("appended")) == (3, 3)


def test_code_that_is_edited_during_a_run_stops_it(run_agent):
    with pytest.raises(BadInput, match=r"agent\.py, named by"):
        run_agent("agent.py", num_trials=2, max_concurrency=1)
    assert taugrid.load("run").episodes == []


def test_merge_rejects_shards_of_an_edited_agent(run_agent):
    run_agent(num_trials=2, shard="0/2", save_to="first")
    Path("agent.py").write_text(f"{AGENT_SOURCE}# edited")
    run_agent(num_trials=2, shard="1/2", save_to="second")
    with pytest.raises(BadInput, match=r"agent\.py, named by"):
        merge_directories([Path("first"), Path("second")], Path("whole"))
