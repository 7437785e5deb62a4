"""A run, a sweep and an environment terminate even if their tool server is suspended with SIGSTOP."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager, suppress

import psutil
import pytest

import taugrid
from support.cli import COMMAND
from support.servers import TOKEN, wait_until
from support.shop_runs import write_shop
from taugrid.store.run_store import open_store

SETTINGS = {"dataset": "shop", "agent": "oracle", "num_trials": 100_000}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TAUGRID_TOKEN", TOKEN)
    write_shop(tmp_path / "shop")


@contextmanager
def start_command(*arguments):
    with subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def freeze_process(process):
    process.suspend()
    try:
        yield
    finally:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def count_episodes(directory):
    if not (directory / "run.sqlite").exists():
        return 0
    with open_store(directory) as store:
        return len(store.get_episode_statuses()) if store.get_run_info() else 0


@pytest.mark.parametrize(
    ("command", "signal_number"), [("run", signal.SIGINT), ("run", signal.SIGTERM), ("sweep", signal.SIGINT)]
)
def test_signal_ends_command_and_its_frozen_child(command, signal_number, tmp_path):
    settings = {name: value for name, value in SETTINGS.items() if name != "agent"}
    content = SETTINGS if command == "run" else {"matrix": {"agent": ["oracle"]}, "settings": settings}
    (tmp_path / "study.yaml").write_text(json.dumps(content))
    directory = tmp_path / ("out" if command == "run" else "out/oracle")
    arguments = ["--config=study.yaml"] if command == "run" else ["study.yaml"]
    with start_command(command, *arguments, "--save-to=out") as process:
        episode_count = wait_until(lambda: count_episodes(directory))
        [server] = psutil.Process(process.pid).children()
        with freeze_process(server):
            process.send_signal(signal_number)
            assert process.wait(60) == 1
            assert not server.is_running()
    assert count_episodes(directory) >= episode_count


def test_signal_ends_run_whose_external_server_is_frozen(tmp_path):
    (tmp_path / "study.yaml").write_text(json.dumps(SETTINGS))
    with start_command("serve", "--dataset=shop", "--port=0", "--no-mcp") as server:
        url = server.stdout.readline().split()[-1]
        with start_command("run", "--config=study.yaml", f"--server={url}", "--save-to=out") as process:
            episode_count = wait_until(lambda: count_episodes(tmp_path / "out"))
            with freeze_process(psutil.Process(server.pid)):
                process.send_signal(signal.SIGINT)
                assert process.wait(60) == 1
    assert count_episodes(tmp_path / "out") >= episode_count


def test_environment_close_ends_its_frozen_child():
    earlier_children = set(psutil.Process(os.getpid()).children())
    environment = taugrid.Env("shop", user="scripted")
    environment.reset()
    [server] = set(psutil.Process(os.getpid()).children()) - earlier_children
    with freeze_process(server):
        environment.close()
        assert not server.is_running()
