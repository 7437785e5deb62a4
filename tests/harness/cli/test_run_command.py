"""`taugrid run` and `taugrid demo` as processes."""

import asyncio
import json
import os
import signal
import subprocess
from contextlib import suppress

import psutil
import pytest

import taugrid
from support.cli import COMMAND, run_cli, run_cli_json
from support.models import build_error_response, start_scripted_model
from support.servers import wait_until
from support.shop_runs import CANCEL, build_shop_task, write_shop


def load_episodes(directory):
    with suppress(taugrid.BadInput):
        return taugrid.load(directory).episodes
    return []


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_demo_separates_baselines_and_suggests_next_command(tmp_path):
    output = run_cli("demo", "--save-to", "kept runs", cwd=tmp_path).stdout
    assert "taugrid run --dataset fresh-retail --agent-llm" in output
    run_metrics = run_cli_json("demo", "--save-to", "kept runs", cwd=tmp_path)
    clean, faulty = (
        {agent: run["pass_hat_k"]["1"] for agent, run in run_metrics[kind].items()} for kind in run_metrics
    )
    assert (clean["oracle"], clean["noop"], clean["transfer"]) == (1, 0, 0)
    assert faulty["oracle"] < faulty["oracle-careful"] == 1
    blind, careful = (run_metrics["faulty"][f"oracle-{kind}"]["resilience"] for kind in ("blind", "careful"))
    assert blind["blind_retries"] > careful["blind_retries"] == 0


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_stopped_run_cleans_up_and_resumes(tmp_path, fresh_retail, signal_number):
    (tmp_path / "tasks.json").write_bytes(fresh_retail.files["tasks.json"])
    (temporary_directory := tmp_path / "tmp").mkdir()
    with start_scripted_model(tmp_path / "tasks.json", "--latency", "0.01") as model:
        argv = ["run", "-d", "fresh-retail", "--num-tasks=60", *model.flags, f"--save-to={tmp_path / 'run'}"]
        environment = os.environ | {"TMPDIR": str(temporary_directory)}
        with subprocess.Popen(
            [*COMMAND, *argv], stderr=subprocess.PIPE, text=True, env=environment
        ) as process:
            wait_until(lambda: load_episodes(tmp_path / "run"))
            children = psutil.Process(process.pid).children(recursive=True)
            process.send_signal(signal_number)
            stderr = process.stderr.read()
        wait_until(lambda: not any(map(is_alive, children)))
        stored_episodes = load_episodes(tmp_path / "run")
        initial_request_count = model.get_stats()["requests"]["user"]
        run_metrics = run_cli_json(*argv)
        request_count = model.get_stats()["requests"]["user"] - initial_request_count

    assert children
    assert not list(temporary_directory.iterdir())
    assert signal_number == signal.SIGKILL or (process.returncode == 1 and "same command to resume" in stderr)
    assert 0 < len(stored_episodes) < 60
    assert (run_metrics["episodes"], run_metrics["passed"]) == (60, 60)
    assert all(episode in load_episodes(tmp_path / "run") for episode in stored_episodes)
    assert request_count == 8 * (60 - len(stored_episodes)) + 1  # Eight turns per episode, plus the probe.


def test_unscored_episodes_appear_in_summary_and_exit_status(tmp_path, models):
    write_shop(tmp_path / "shop", build_shop_task(CANCEL, id="0"), build_shop_task(id="1"))
    models.configure_role("agent", [build_error_response(503, "Down\x1b[2J."), "No."])
    flags = [
        "--agent-llm=hosted_vllm/agent",
        "--user=scripted",
        "--no-probe",
        "--max-retries=0",
        "--max-concurrency=1",
    ]
    (tmp_path / ".env").write_bytes(f"\ufeffHOSTED_VLLM_API_BASE={models.url}\r\n".encode())
    process = run_cli("run", "--dataset", "shop", *flags, "--save-to", "run", cwd=tmp_path, status=1)
    assert "2 planned, 1 scored, 1 unscored" in process.stdout
    assert "INCOMPLETE" in process.stdout
    assert "\x1b" not in process.stdout
    assert run_cli("metrics", "run", cwd=tmp_path).stdout.strip() in process.stdout


def test_flags_override_config_file(tmp_path):
    write_shop(
        tmp_path / "my files" / "shop", build_shop_task(CANCEL, id="7"), build_shop_task(CANCEL, id="8")
    )
    config = tmp_path / "my files" / "run.yaml"
    config.write_bytes("\ufeffdomain: shop\r\nagent: noop\r\ntask-ids: [7]\r\nnum_trials: 2 # é\r\n".encode())
    run_metrics = run_cli_json("run", "--config", config, "--agent", "oracle", cwd=tmp_path)
    assert (run_metrics["agent"], run_metrics["tasks"], run_metrics["pass_hat_k"]) == (
        "oracle",
        1,
        {"1": 1, "2": 1},
    )
    assert "baseline" in run_metrics["labels"][0]


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        ([], "--dataset fresh-retail"),
        (["-d", "fresh-retial"], 'Did you mean "fresh-retail"?'),
        (["-d", "shop", "--agent", "orcale"], 'Did you mean "oracle"?'),
        (["-d", "shop", "--task-ids", "9"], 'no task "9"'),
        (["-d", "shop", "--num-trials", "0"], "num_trials"),
        (["-d", "shop", "--agent-llm-args", "{temperature: 0}"], "not JSON"),
        (["-d", "shop", "--agent-llm", "hosted_vllm/x", "--user", "scripted"], "HOSTED_VLLM_API_BASE"),
        (["-d", "shop", "--agent", "noop", "--agent-llm", "x"], "uses no model"),
        (["-d", "shop", "--agent", "noop", "--save-to", "shop/db.json"], "--save-to"),
        (["-d", "shop", "--agent", "noop", "--server", "http://127.0.0.1:1"], "TAUGRID_TOKEN"),
        (["-d", "broken", "--agent", "noop"], "users ada"),
        (["-d", "shop", "--user-persona", "{}"], "never uses it"),
        (["--config", "typo.yaml"], 'Did you mean "num_trials"?'),
    ],
)
def test_bad_input_names_cause_and_creates_no_run(tmp_path, argv, message):
    write_shop(tmp_path / "shop")
    (write_shop(tmp_path / "broken") / "db.json").write_text(json.dumps({"users": {"ada": {}}}))
    (tmp_path / "typo.yaml").write_text("num_trails: 2")
    assert message in run_cli("run", *argv, cwd=tmp_path, status=2).stderr
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("settings", "expected_concurrency"),
    [
        ({"max_concurrency": 3}, 3),
        ({"max_concurrency": 3, "workers": 2}, 6),
        ({"max_concurrency": 9, "provider_limit": "hosted_vllm=2,gemini=1"}, 2),
    ],
)
def test_concurrency_matches_settings(run_evaluation, models, settings, expected_concurrency):
    pending_requests, pending_counts = [], []
    limit_reached = asyncio.Event()

    async def reply_as_agent(_):
        pending_requests.append(None)
        pending_counts.append(len(pending_requests))
        if len(pending_requests) == expected_concurrency:
            await asyncio.sleep(0.1)  # Lets any episode beyond the limit start.
            limit_reached.set()
        await limit_reached.wait()
        pending_requests.pop()
        return "No."

    run_evaluation(
        num_tasks=12, user="scripted", **models.configure_role("agent", reply_as_agent), **settings
    )
    assert max(pending_counts) == expected_concurrency
