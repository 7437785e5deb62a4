"""The Docker backend on a real engine, with a fake vLLM image."""

import json
import signal
import subprocess
import threading
import time
from contextlib import closing
from pathlib import Path

import docker
import pytest

import taugrid as api
from support.cli import COMMAND, run_cli
from support.postgres import skip_missing_dependency
from support.servers import wait_until
from taugrid.sweeps.docker import SWEEP_LABEL

IMAGE = "taugrid-stand-in/vllm"
BASE_IMAGE = "taugrid-stand-in/python"


@pytest.fixture(scope="module")
def docker_client():
    try:
        client = docker.from_env()
    except docker.errors.DockerException:
        skip_missing_dependency("a running Docker engine")
    with closing(client):
        build_arguments = {"PYTHON_IMAGE": BASE_IMAGE} if client.images.list(BASE_IMAGE) else {}
        client.images.build(
            path=str(Path(__file__).with_name("fake_vllm")), tag=IMAGE, buildargs=build_arguments, rm=True
        )
        yield client


@pytest.fixture
def container_filter(docker_client, tmp_path, monkeypatch):
    """The Docker filter that matches this test's containers, which are removed afterwards."""
    (tmp_path / "cache").mkdir()
    monkeypatch.setenv("MODEL_CACHE", str(tmp_path / "cache"))
    label_filter = {"label": f"{SWEEP_LABEL}={tmp_path / 'runs/study'}"}
    yield label_filter
    for container in docker_client.containers.list(all=True, filters=label_filter):
        container.remove(force=True)


@pytest.fixture
def container_events(docker_client, container_filter):
    """A live list of (action, model name). The engine's event history is too short to query afterwards."""
    filters = container_filter | {"event": ["start", "destroy"]}
    events = []

    def collect_events(stream):
        for event in stream:
            events.append((event["Action"], event["Actor"]["Attributes"]["taugrid.model"]))

    with closing(docker_client.events(since=time.time(), filters=filters, decode=True)) as stream:
        threading.Thread(target=collect_events, args=[stream], daemon=True).start()
        yield events


@pytest.fixture
def write_docker_sweep(write_sweep):
    def write_file(*agent_models, start_timeout=60, agents=("act", "react")):
        models = {
            name: {"model": f"hosted_vllm/{name}", "vllm": {"image": IMAGE, "start_timeout": start_timeout}}
            for name in {"customer", "first", *agent_models} - {"tuned"}
        }
        models["tuned"] = {"base": "first", "lora": "org/adapter"}
        settings = {"user_llm": "customer", "max_retries": 0}
        return write_sweep(
            settings, models=models, matrix={"agent_llm": list(agent_models), "agent": list(agents)}
        )

    return write_file


def test_agent_models_run_in_sequence_despite_failures_while_the_user_model_keeps_running(
    docker_client, container_filter, container_events, write_docker_sweep, tmp_path
):
    path = write_docker_sweep("first", "broken", "tuned", "crashing", "second")
    result = run_cli(
        "sweep", path, "--backend=docker", "--json", status=1, env={"HF_TOKEN": "hf_not_for_logs"}
    )
    wait_until(lambda: ("destroy", "customer") in container_events)
    agent_events = [
        (action, name)
        for name in ("first", "broken", "crashing", "second")
        for action in ("start", "destroy")
    ]
    assert container_events == [("start", "customer"), *agent_events, ("destroy", "customer")]

    scored = {run["cell"]["agent_llm"]: run["scored"] for run in json.loads(result.stdout)["runs"]}
    assert scored == {"first": 6, "tuned": 6, "broken": 0, "crashing": 0, "second": 6}
    agent_text = api.load(tmp_path / "runs/study/act_tuned").episodes[0].transcript[2].text
    assert agent_text == "I am tuned."
    assert "broken | torch.OutOfMemoryError" in result.stderr
    assert "crashing | EngineDeadError" in result.stderr
    assert "with the token [hidden]" in result.stderr

    start_time = time.time()
    run_cli("sweep", write_docker_sweep("first", "tuned", "second"), "--backend=docker")
    assert not list(docker_client.events(start_time, time.time(), container_filter)), (
        "a finished model is not started again"
    )


def test_model_without_tool_parser_still_runs_text_agents(container_filter, write_docker_sweep):
    result = run_cli(
        "sweep",
        write_docker_sweep("first", agents=("tool-calling", "act")),
        "--backend=docker",
        "--json",
        status=1,
    )
    assert [run["scored"] for run in json.loads(result.stdout)["runs"]] == [0, 6]
    assert "--enable-auto-tool-choice" in result.stderr


def interrupt_sweep(docker_client, container_filter, path, signal_number):
    """Signal the sweep once two containers are running, and return its stderr."""
    with subprocess.Popen(
        [*COMMAND, "sweep", path, "--backend=docker"], stderr=subprocess.PIPE, text=True
    ) as process:
        while len(docker_client.containers.list(filters=container_filter)) < 2:
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.1)
        process.send_signal(signal_number)
        return process.communicate()[1]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_interrupted_sweep_removes_its_containers(
    docker_client, container_filter, write_docker_sweep, signal_number
):
    assert "Run the same command to resume" in interrupt_sweep(
        docker_client, container_filter, write_docker_sweep("stuck"), signal_number
    )
    assert not docker_client.containers.list(all=True, filters=container_filter)


def test_next_invocation_removes_orphaned_containers_and_times_out_a_stuck_model(
    docker_client, container_filter, write_docker_sweep
):
    interrupt_sweep(docker_client, container_filter, write_docker_sweep("stuck"), signal.SIGKILL)
    assert len(docker_client.containers.list(filters=container_filter)) == 2
    result = run_cli("sweep", write_docker_sweep("stuck", start_timeout=4), "--backend=docker", status=1)
    assert "not healthy within start_timeout" in result.stderr
    assert not docker_client.containers.list(all=True, filters=container_filter)
