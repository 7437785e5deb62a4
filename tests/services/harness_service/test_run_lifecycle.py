import signal
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import psutil
import pytest

from support.models import build_error_response
from support.postgres import start_postgres
from support.servers import TOKEN, find_free_port, start_tool_server, wait_until
from support.service import SERVICE_TOKEN

TASK_IDS = ["a", "b/c", "d:[e]|f"]


def has_one_score(run):
    return run["scored"] == 1


def list_descendants(service):
    return psutil.Process(service.process.pid).children(recursive=True)


def have_exited(processes):
    def is_alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return not any(map(is_alive, processes))


def test_runs_in_one_store_have_separate_episodes_and_metrics(start_test_service, database):
    with start_test_service(TAUGRID_DATABASE=database) as service:
        oracle, noop = service.submit_run(agent="oracle", num_trials=2), service.submit_run(agent="noop")
        assert {"state": "done", "planned": 6, "scored": 6}.items() <= service.wait_for_end(oracle).items()
        assert service.wait_for_end(noop)["state"] == "done"
        assert [run["settings"]["agent"] for run in service.get("/runs")["runs"]] == ["noop", "oracle"]
        assert [run["scored"] for run in service.get("/runs", limit=1, offset=1)["runs"]] == [6]
        assert service.get(f"{oracle}/metrics")["pass_hat_k"] == {"1": 1, "2": 1}
        assert service.get(f"{noop}/metrics")["pass_hat_k"] == {"1": 0}

        pages = [service.get(f"{oracle}/episodes", limit=3)]
        pages.append(service.get(f"{oracle}/episodes", limit=3, after=pages[0]["next"]))
        episodes = [episode for page in pages for episode in page["episodes"]]
        assert pages[1]["next"] is None
        assert [(episode["task_id"], episode["trial"]) for episode in episodes] == [
            (task_id, trial) for task_id in TASK_IDS for trial in (0, 1)
        ]
        assert not any(episode["transcript"] for episode in episodes)
        for task_id in TASK_IDS:
            full_episode = service.get(f"{oracle}/episodes/{quote(task_id, safe='')}/1")
            assert (full_episode["task_id"], full_episode["trial"], full_episode["reward"]) == (task_id, 1, 1)
            assert full_episode["transcript"] and [call["committed"] for call in full_episode["ledger"]] == [
                True
            ]

        for missing_path in (
            f"{noop}/episodes/a/1",
            f"{noop}/episodes/%00/0",
            "/runs/nothing",
            "/runs/%00/events",
        ):
            assert service.api.get(missing_path).status_code == 404
        assert service.api.get(f"{noop}/episodes", params={"after": "a"}).status_code == 422
        assert service.api.post(f"{noop}/cancel").status_code == 409
        assert service.api.post(f"{noop}/resume").json()["state"] == "done"


def test_cancelled_run_keeps_episodes_frees_its_slot_and_resumes(
    start_test_service, agent, blocking_run_settings
):
    with start_test_service("--max-runs", 1) as service:
        run = service.submit_run(**blocking_run_settings)
        service.wait_for_run(run, has_one_score)
        wait_until(lambda: agent.holding)
        cancelled_in_queue, queued = service.submit_run(agent="noop"), service.submit_run(agent="oracle")
        assert service.get(queued)["state"] == "queued"
        assert service.api.post(f"{cancelled_in_queue}/cancel").json()["state"] == "cancelled"
        assert service.get(f"{cancelled_in_queue}/metrics")["scored"] == 0

        workers = list_descendants(service)
        cancelled = service.api.post(f"{run}/cancel").json()
        assert (cancelled["state"], cancelled["scored"]) == ("cancelled", 1)
        assert len(workers) == 1 and have_exited(workers)
        assert service.wait_for_end(queued)["state"] == "done"

        agent.release()
        service.api.post(f"{run}/resume")
        assert service.wait_for_end(run)["scored"] == 3
        assert agent.episodes == 4  # Only the interrupted episode runs twice.
        assert service.get(cancelled_in_queue)["scored"] == 0


@pytest.mark.parametrize("stop_signal", [signal.SIGKILL, signal.SIGTERM])
def test_run_resumes_automatically_after_restart(
    start_test_service, database, agent, blocking_run_settings, stop_signal
):
    with start_test_service("--database", database, "--max-runs", 1) as service:
        run, queued = service.submit_run(**blocking_run_settings), service.submit_run(agent="oracle")
        event_stream = service.stream_events(run)
        next(filter(has_one_score, event_stream))
        wait_until(lambda: agent.holding)
        first = service.get(f"{run}/episodes/a/0")
        workers = list_descendants(service)
        service.process.send_signal(stop_signal)
        assert service.process.wait(60) == (0 if stop_signal == signal.SIGTERM else -stop_signal)
        wait_until(lambda: have_exited(workers))
        event_stream.close()
        assert service.log.read_text() == ""
    agent.release()
    with start_test_service("--database", database) as service:
        assert [service.wait_for_end(run_path)["state"] for run_path in (run, queued)] == ["done", "done"]
        assert service.get(f"{run}/metrics")["passed"] == 3
        assert service.get(f"{run}/episodes/a/0") == first
        assert agent.episodes == 4


def test_local_tool_server_exits_with_the_service(start_test_service, agent, blocking_run_settings):
    with start_test_service(TAUGRID_SERVERS="") as service:
        service.wait_for_run(service.submit_run(**blocking_run_settings), has_one_score)
        workers = list_descendants(service)
        assert any("serve" in process.cmdline() for process in workers)
        assert not any(SERVICE_TOKEN in process.environ().values() for process in workers)
        service.process.kill()
        wait_until(lambda: have_exited(workers))


def test_resumed_run_waits_for_tool_server_and_keeps_its_faults(
    start_test_service, shop, agent, blocking_run_settings, tmp_path
):
    port, episodes = find_free_port(), tmp_path / "episodes.sqlite"
    servers = f"retail=http://127.0.0.1:{port}"
    faults = {"rules": [{"kind": "latency", "median_ms": 1}]}
    with (
        start_tool_server([shop], episodes, port=port, faults=faults),
        start_test_service(TAUGRID_SERVERS=servers) as service,
    ):
        run = service.submit_run(**blocking_run_settings)
        service.wait_for_run(run, has_one_score)
    agent.release()
    with start_test_service(TAUGRID_SERVERS=servers) as service:
        waiting = service.wait_for_run(run, lambda current: current["message"])
        assert waiting["state"] == "running" and "TAUGRID_SERVERS" in waiting["message"]
        response = service.api.post("/runs", json={"dataset": "shop", "agent": "noop"})
        assert response.status_code == 503 and "TAUGRID_SERVER_TOKEN_RETAIL" in response.text
        assert TOKEN not in response.text
        with start_tool_server([shop], episodes, port=port):
            assert {"state": "done", "message": None}.items() <= service.wait_for_end(run).items()
        episodes = service.get(f"{run}/episodes")["episodes"]
        assert [episode["resilience"]["faults"] for episode in episodes] == [{"latency": 1}] * 3


def test_run_survives_store_outage(start_test_service, agent, blocking_run_settings):
    with (
        start_postgres() as postgres,
        start_test_service(TAUGRID_DATABASE=postgres.create_database()) as service,
    ):
        run = service.submit_run(**blocking_run_settings)
        service.wait_for_run(run, has_one_score)
        postgres.stop()
        agent.release()
        wait_until(lambda: "the run store failed" in service.log.read_text())
        assert service.api.get(run).status_code == 503
        assert service.get("/healthz") == {"status": "ok"}
        postgres.start()
        assert {"state": "done", "scored": 3}.items() <= service.wait_for_end(run).items()


def test_failed_run_is_isolated_and_resumable(start_test_service, models, agent, blocking_run_settings):
    with start_test_service() as service:
        killed = service.submit_run(**blocking_run_settings)
        service.wait_for_run(killed, has_one_score)
        [process] = list_descendants(service)
        process.kill()
        assert "killed by signal 9" in service.wait_for_end(killed)["message"]

        agent.release()
        models.models["agent"] = [build_error_response(500, "overloaded")]
        unstarted, unscored = (
            service.submit_run(**blocking_run_settings | {"probe": True}),
            service.submit_run(**blocking_run_settings),
        )
        failed = service.wait_for_end(unstarted)
        assert (failed["state"], failed["bad_input"]) == ("failed", True)
        assert "overloaded" in failed["message"]
        assert {"state": "incomplete", "unscored": 3}.items() <= service.wait_for_end(unscored).items()

        models.models["agent"] = agent
        for run in (killed, unscored):
            service.api.post(f"{run}/resume")
        for run in (killed, unscored):
            assert {"state": "done", "scored": 3, "unscored": 0}.items() <= service.wait_for_end(run).items()


def test_run_fails_if_dataset_changed_before_resume(
    start_test_service, shop_directory, blocking_run_settings, tmp_path
):
    copy = tmp_path / "datasets" / "shop"
    copy.mkdir(parents=True)
    for file in shop_directory.iterdir():
        (copy / file.name).write_bytes(file.read_bytes())
    with start_test_service(TAUGRID_DATA=str(copy.parent)) as service:
        run = service.submit_run(**blocking_run_settings)
        service.wait_for_run(run, has_one_score)
    (copy / "policy.md").write_text("Refuse everything.")
    with start_test_service(TAUGRID_DATA=str(copy.parent)) as service:
        final_run = service.wait_for_end(run)
        assert (final_run["state"], final_run["scored"]) == ("failed", 1)
        assert "policy: the content has changed" in final_run["message"]


def test_service_responds_while_planning_a_submission(start_test_service, model_list_server):
    model_list_server.may_respond.clear()
    with (
        start_test_service(TAUGRID_AGENT_API_BASE=model_list_server.url) as service,
        ThreadPoolExecutor() as pool,
    ):
        submission = pool.submit(service.submit_run, user="scripted")
        wait_until(lambda: model_list_server.request_headers)
        assert service.get("/healthz") == {"status": "ok"}
        assert service.get("/runs") == {"runs": []}
        model_list_server.may_respond.set()
        assert service.get(f"{submission.result()}/plan")["info"]["agent_llm"] == "hosted_vllm/base"
