"""After an operating system failure, a command prints a clear message, and repeating it finishes the work."""

import asyncio
import json
import os
import select
import signal
import socket
import subprocess
from pathlib import Path

import httpx
import pytest

import taugrid
from support.cli import COMMAND
from support.servers import TOKEN, wait_until
from support.shop_runs import CANCEL, build_shop_task, write_shop
from taugrid.cli.commands import demo
from taugrid.cli.main import main
from taugrid.data.catalog import find_dataset
from taugrid.store.directory import lock_run_directory

EPISODE_COUNT = 120
RUN_ARGV = ["run", "--dataset=shop", "--agent=oracle", "--num-trials=20", "--retry-delay=0", "--save-to=run"]
SWEEP_ARGV = ["sweep", "study.yaml", "--save-to=study"]

# Keeps files open while it waits, like an agent with its own HTTP client.
FILE_HOLDING_AGENT = """
import asyncio, os, taugrid

class Agent:
    async def reply(self, view):
        with open(os.devnull), open(os.devnull):
            await asyncio.sleep(0.02)
        return taugrid.Turn("No.")
"""


@pytest.fixture(autouse=True)
def server_flag(tmp_path, monkeypatch, server_for):
    """Create a dataset and a sweep file in the working directory, and return the `--server` flag."""
    monkeypatch.chdir(tmp_path)
    write_shop(tmp_path / "shop", *(build_shop_task(CANCEL, id=str(number)) for number in range(6)))
    url = server_for(find_dataset("shop")).url
    for name in ("TAUGRID_TOKEN", "TAUGRID_SERVER_TOKEN_RETAIL"):
        monkeypatch.setenv(name, TOKEN)
    settings = {"dataset": "shop", "num_trials": 20}
    sweep = {"matrix": {"agent": ["oracle"]}, "settings": settings, "servers": {"retail": url}}
    Path("study.yaml").write_text(json.dumps(sweep))
    return f"--server={url}"


def run_in_shell(script, *argv, status):
    """Run the bash `script`, in which "$@" is the taugrid command, and return its standard error."""
    process = subprocess.run(
        ["bash", "-c", script, "bash", *COMMAND, *argv],
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},  # A limit on file size would truncate bytecode.
        timeout=600,
        check=False,
    )
    assert "Traceback" not in process.stderr, process.stderr
    assert "Exception ignored" not in process.stderr, process.stderr
    assert process.returncode == status, process.stderr
    return process.stderr


def load_rewards(directory):
    return [episode.reward for episode in taugrid.load(directory).episodes]


@pytest.mark.parametrize("command", ["run", "sweep"])
def test_full_disk_keeps_finished_episodes(server_flag, command):
    argv, directory = ([*RUN_ARGV, server_flag], "run") if command == "run" else (SWEEP_ARGV, "study/oracle")
    stderr = run_in_shell('ulimit -f 300; "$@"', *argv, status=1)
    assert f"cannot write to {directory}" in stderr
    assert "Check that its disk has room" in stderr
    stored_episodes = taugrid.load(directory).episodes
    assert 0 < len(stored_episodes) < EPISODE_COUNT
    assert main(argv) == 0
    assert load_rewards(directory) == [1] * EPISODE_COUNT
    assert all(episode in taugrid.load(directory).episodes for episode in stored_episodes)


def test_store_without_tables_is_resumed(server_flag):
    assert main([*RUN_ARGV[:-1], server_flag]) == 0
    [default_directory] = Path("runs").iterdir()
    for directory, argv in (
        (default_directory, [*RUN_ARGV[:-1], server_flag]),
        (Path("study/oracle"), SWEEP_ARGV),
    ):
        directory.mkdir(parents=True, exist_ok=True)
        (directory / "run.sqlite").write_bytes(b"")
        assert main(argv) == 0
        assert load_rewards(directory) == [1] * EPISODE_COUNT


@pytest.mark.parametrize("blocks", [16, 300], ids=["at the start", "midway"])
def test_full_temporary_directory_is_reported(blocks, monkeypatch, tmp_path):
    limit = f"resource.setrlimit(resource.RLIMIT_FSIZE, [{blocks} << 10] * 2)"
    Path("sitecustomize.py").write_text(f"import resource, sys\nif 'serve' in sys.argv: {limit}")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    stderr = run_in_shell('"$@"', *RUN_ARGV, "--max-retries=1", status=1)
    assert "set TMPDIR" in stderr
    assert Path("run").exists() == (blocks > 16)
    assert "--database" not in stderr
    assert not Path("run").exists() or set(load_rewards("run")) <= {1, None}


def test_full_disk_preserves_previous_export(server_flag):
    assert main([*RUN_ARGV, server_flag]) == 0
    Path("out.json").write_text("earlier")
    stderr = run_in_shell('ulimit -f 8; "$@"', "export", "run", "--format=tau2", "-o", "out.json", status=1)
    assert "cannot write out.json: File too large" in stderr
    assert (Path("out.json").read_text(), list(Path().glob(".taugrid-*"))) == ("earlier", [])


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_full_stdout_is_reported():
    assert "Free some space" in run_in_shell('"$@" > /dev/full', "data", "list", status=1)


def test_low_open_file_limit_reduces_concurrency_without_changing_scores(server_flag):
    Path("file_holder.py").write_text(FILE_HOLDING_AGENT)
    argv = [
        *RUN_ARGV,
        server_flag,
        "--agent=file_holder.py:Agent",
        "--user=scripted",
        "--max-concurrency=500",
    ]
    assert "episodes at a time, not 120" in run_in_shell('ulimit -n 100; "$@"', *argv, status=0)
    assert taugrid.metrics(taugrid.load("run"))["endings"] == {"user_stop": EPISODE_COUNT}


POOLING_AGENT = """
import multiprocessing, taugrid
from concurrent.futures import ProcessPoolExecutor

pool = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))

class Agent:
    async def reply(self, view):
        return taugrid.Turn(pool.submit(str, "No.").result())
"""


def test_run_exits_although_agent_keeps_forked_process():
    Path("pooling.py").write_text(POOLING_AGENT)
    run_in_shell(
        'exec "$@"', *RUN_ARGV, "--agent=pooling.py:Agent", "--user=scripted", "--num-trials=1", status=0
    )
    assert load_rewards("run") == [0] * 6


def test_sweep_with_low_open_file_limit_is_rejected_before_start():
    assert "or lower max_concurrency" in run_in_shell('ulimit -n 64; "$@"', *SWEEP_ARGV, status=2)
    assert not Path("study").exists()


def test_model_timeout_leaves_episodes_unscored(run_evaluation, models):
    async def reply_slowly(_):
        await asyncio.sleep(5)
        return "Too late."

    settings = {"user": "scripted", "num_tasks": 2, "save_to": "run", "max_retries": 0}
    episodes = run_evaluation(
        "shop", request_timeout=0.05, **settings, **models.configure_role("agent", reply_slowly)
    ).episodes
    assert [(episode.reward, "within 0.05 s" in episode.problem) for episode in episodes] == [
        (None, True)
    ] * 2
    assert (
        taugrid.metrics(run_evaluation("shop", **settings, **models.configure_role("agent", ["No."])))[
            "scored"
        ]
        == 2
    )


def test_locked_or_unwritable_directory_is_rejected_by_every_writer(server_flag, capsys):
    assert main([*RUN_ARGV, server_flag]) == 0
    Path("file").touch()  # Unlike permissions, this stops root too.
    for argv in ([*RUN_ARGV, server_flag], SWEEP_ARGV, ["merge", "run"]):
        with lock_run_directory(Path("busy")), lock_run_directory(Path("busy-study/oracle")):
            assert main([*argv, "--save-to", "busy-study" if argv is SWEEP_ARGV else "busy"]) == 2
        assert "another taugrid process is writing" in capsys.readouterr().err
        assert main([*argv, "--save-to", "file/inside"]) == 2
        assert "cannot write to file/inside" in capsys.readouterr().err


def test_port_in_use_is_reported(server_flag, capsys):
    assert main([*RUN_ARGV, server_flag]) == 0
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for argv in (["serve", "--dataset=shop"], ["view", "run"]):
            assert main([*argv, f"--port={listener.getsockname()[1]}"]) == 2
            assert "Choose another --port" in capsys.readouterr().err


def test_play_without_stdin_exits_cleanly(server_flag):
    argv = ["play", "--dataset=shop", "--agent=noop", server_flag]
    assert "You quit before the episode ended" in run_in_shell('"$@" <&-', *argv, status=1)


def test_demo_report_uses_temporary_directory_if_working_directory_is_read_only(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert demo._choose_report_directory() == Path("runs")
    monkeypatch.setattr(os, "access", lambda *_: False)  # Root may write anywhere.
    assert demo._choose_report_directory().parent == tmp_path


def test_view_serves_only_its_secret_path_and_exits_on_sigterm(server_flag):
    assert main([*RUN_ARGV, server_flag]) == 0
    argv = [*COMMAND, "view", "run", "--json"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as view:
        try:
            url = httpx.URL(json.loads("".join(view.stdout.readline() for _ in range(3)))["url"])
            paths = [f"{url.path}content", "/", "/content", f"{url.path[:-2]}/content"]
            statuses = [httpx.get(url.join(path), timeout=120).status_code for path in paths]
        finally:
            view.send_signal(signal.SIGTERM)
        assert view.stderr.read() == "Stopped.\n"
    assert statuses == [200, 404, 404, 404]
    assert len(url.path) > 30


def test_sweep_stops_on_sigterm_and_resumes():
    latency_profile = {"rules": [{"kind": "latency", "median_ms": 50}]}
    sweep = json.loads(Path("study.yaml").read_text())
    sweep["settings"] |= {"faults": latency_profile, "max_concurrency": 1}
    Path("study.yaml").write_text(json.dumps(sweep))
    with subprocess.Popen([*COMMAND, *SWEEP_ARGV], stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: sum(file.stat().st_size for file in Path().glob("study/*/run.sqlite")) > 80_000)
        process.send_signal(signal.SIGTERM)
        assert "Run the same command to resume" in process.stderr.read()
    assert (process.returncode, 0 < len(load_rewards("study/oracle")) < EPISODE_COUNT) == (1, True)
    sweep["settings"]["max_concurrency"] = 64
    Path("study.yaml").write_text(json.dumps(sweep))
    assert main(SWEEP_ARGV) == 0
    assert load_rewards("study/oracle") == [1] * EPISODE_COUNT


def test_full_disk_in_custom_agent_is_an_outage(run_evaluation):
    Path("writer.py").write_text(
        FILE_HOLDING_AGENT.replace("await asyncio.sleep(0.02)", "raise OSError(28, 'Full')")
    )
    (episode,) = run_evaluation("shop", agent="writer.py:Agent", user="scripted", num_tasks=1).episodes
    assert (episode.reward, episode.ending) == (None, "agent_outage")


def test_model_timeout_is_logged_before_retry(run_evaluation, models, caplog):
    async def reply_slowly(_):
        await asyncio.sleep(1)
        return "Too late."

    with pytest.raises(taugrid.BadInput, match="raise --request-timeout"):
        run_evaluation(
            "shop",
            user="scripted",
            probe=True,
            request_timeout=0.05,
            **models.configure_role("agent", reply_slowly),
        )
    assert "within 0.05 s; trying again" in caplog.text


def test_signal_does_not_truncate_unbuffered_output(tmp_path):
    dataset = str(write_shop(tmp_path / "shop", build_shop_task(CANCEL)))
    sweep = {"matrix": {"seed": list(range(100))}, "settings": {"dataset": dataset, "agent": "oracle"}}
    (tmp_path / "study.yaml").write_text(json.dumps(sweep))
    argv = [*COMMAND, "sweep", "study.yaml", "--dry-run", "--json"]
    environment = os.environ | {"PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(
        argv, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, pipesize=4096
    ) as process:
        assert select.select([process.stdout], [], [], 120)[0]
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        process.send_signal(signal.SIGCONT)
        output = process.stdout.read()
    assert len(output) > 4096
    assert len(json.loads(output)["runs"]) == 100
