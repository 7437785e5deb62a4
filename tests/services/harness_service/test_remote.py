import json
import os
import signal
import subprocess
from functools import partial

import pytest

from support import cli
from support.servers import find_free_port, wait_until
from support.shop_runs import CANCEL, build_shop_task
from taugrid import load


@pytest.fixture
def run_remote(service, tmp_path):
    return partial(cli.run_cli, "remote", env=service.env, cwd=tmp_path)


def start_follower(service, *arguments):
    return subprocess.Popen(
        [*cli.COMMAND, "remote", *arguments],
        env=os.environ | service.env,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_submit_prints_summary_and_list_shows_run(run_remote):
    summary = run_remote("submit", "-d", "shop", "--agent", "oracle", "--num-trials", 2).stdout
    assert "6 planned, 6 scored" in summary
    newest = json.loads(run_remote("list", "--json").stdout)["runs"][0]
    assert f"Run {newest['id']} is done" in summary
    assert run_remote("list").stdout.splitlines()[2].split()[:5] == [
        newest["id"],
        "done",
        "6/6",
        "shop",
        "oracle",
    ]


def test_submit_uploads_local_files_and_export_returns_whole_run(run_remote, tmp_path):
    (config_directory := tmp_path / "study").mkdir()
    (config_directory / "tasks.json").write_text(
        json.dumps({"tasks": [build_shop_task(CANCEL, id="custom")]})
    )
    (config_directory / "policy.md").write_text("Be brief.\u2028Be kind.")
    (config_directory / "faults.yaml").write_text("rules: [{kind: unavailable, limit: 1}]")
    (config_directory / "run.yaml").write_text(
        "{dataset: shop, agent: oracle-careful, tasks: tasks.json, policy: policy.md, faults: faults.yaml}"
    )
    flags = ["--config", config_directory / "run.yaml", "--num-trials", 101, "--time-scale", 0, "--json"]
    metrics = json.loads(run_remote("submit", *flags).stdout)
    assert (metrics["state"], metrics["passed"]) == ("done", 101)

    run_remote("export", metrics["id"], "-o", "copy")
    copy = load(tmp_path / "copy")
    assert (list(copy.tasks), copy.info.policy) == (["custom"], "Be brief.\u2028Be kind.")
    assert [episode.resilience.faults for episode in copy.episodes] == [{"unavailable": 1}] * 101
    assert all(episode.transcript and episode.ledger for episode in copy.episodes)

    export_result = run_remote("export", metrics["id"], "--format", "tau2", "-o", "results.json", "--json")
    assert (
        json.loads(export_result.stdout)["episodes"] == len(load(tmp_path / "results.json").episodes) == 101
    )

    other = json.loads(run_remote("submit", "-d", "shop", "--agent", "noop", "--no-follow", "--json").stdout)
    assert "holds another run" in run_remote("export", other["id"], "-o", "copy", status=2).stderr
    assert len(load(tmp_path / "copy").episodes) == 101


def test_export_writes_training_data_with_local_dataset(run_remote, tmp_path):
    run = json.loads(
        run_remote("submit", "-d", "fresh-airline", "--agent=oracle", "--num-tasks=5", "--json").stdout
    )
    export = partial(run_remote, "export", run["id"], "-o", "chats.jsonl")
    assert "--include-baselines" in export("--format=sft", status=1).stdout
    counts = json.loads(export("--format=sft", "--include-baselines", "--json").stdout)
    rows = map(json.loads, (tmp_path / "chats.jsonl").read_text().splitlines())
    assert ([row["task_id"] for row in rows], counts["left_out"]["test_split"]) == (["0", "2", "4"], 2)
    stderr = export("--format=sft", "--dataset=fresh-retail", status=2).stderr
    assert f"error: {run['id']} is a run of the airline domain" in stderr
    assert "--format sft only" in export("--format=csv", "--include-test", status=2).stderr


def test_run_can_be_followed_cancelled_and_resumed(start_test_service, agent, blocking_run_settings):
    with start_test_service() as service:
        run_remote = partial(cli.run_cli, "remote", env=service.env)
        run = service.submit_run(**blocking_run_settings)
        run_id = service.wait_for_run(run, lambda current: current["scored"])["id"]
        with start_follower(service, "follow", run_id) as follower:
            assert "Following" in follower.stderr.readline()
            follower.send_signal(signal.SIGINT)
            assert f"remote cancel {run_id}" in follower.communicate(timeout=60)[1]
        assert service.get(run)["state"] == "running"
        assert "cancelled: 1 of 3" in run_remote("cancel", run_id).stdout
        assert f"remote resume {run_id}" in run_remote("follow", run_id, status=1).stderr
        agent.release()
        assert json.loads(run_remote("resume", run_id, "--json").stdout)["passed"] == 3


def test_follow_survives_service_restart(start_test_service, agent, blocking_run_settings):
    port = find_free_port()
    with start_test_service("--port", port) as service:
        run_id = service.submit_run(**blocking_run_settings).removeprefix("/runs/")
        follower = start_follower(service, "follow", run_id, "--json")
        assert "Following" in follower.stderr.readline()
        wait_until(lambda: agent.holding)
    with follower:
        try:
            assert "Lost the connection" in follower.stderr.readline()
            agent.release()
            with start_test_service("--port", port):
                output, _ = follower.communicate(timeout=120)
        finally:
            follower.kill()
    assert (follower.returncode, json.loads(output)["passed"]) == (0, 3)


def test_run_that_cannot_start_exits_with_bad_input(start_test_service, models):
    with start_test_service() as service:
        model = ["--agent-llm=openai/absent", f"--agent-llm-args={json.dumps({'api_base': models.url})}"]
        arguments = ["remote", "submit", "-d", "shop", "--user", "scripted", "--json", *model]
        result = cli.run_cli(*arguments, env=service.env, status=2)
    assert result.stdout == "" and "`absent` does not exist" in result.stderr


def test_bad_input_errors_have_hints(run_remote, service, server_for, shop):
    assert "remote export" in run_remote("submit", "-d", "shop", "--save-to", "here", status=2).stderr
    assert "cannot read" in run_remote("submit", "-d", "shop", "--policy", "absent.md", status=2).stderr
    assert "remote list" in run_remote("follow", "nothing", status=2).stderr
    for token in ("", "wrong", "é"):
        assert (
            "TAUGRID_TOKEN" in run_remote("list", env=service.env | {"TAUGRID_TOKEN": token}, status=2).stderr
        )
    assert "--service" in run_remote("list", "--service", server_for(shop).url, status=2).stderr
    unreachable_url = f"http://127.0.0.1:{find_free_port()}"
    assert "taugrid service" in run_remote("--service", unreachable_url, "list", status=1).stderr
