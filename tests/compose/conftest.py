"""Starts compose.yaml with a unique project name and free ports."""

import json
import secrets
import subprocess
from contextlib import closing

import docker
import httpx
import pytest
from testcontainers.compose import DockerCompose

from compose.settings import command_succeeds, require_compose_plugin
from support.postgres import skip_missing_dependency
from support.reference import REPOSITORY, SHARED, load_official_dataset
from support.servers import find_free_port

PUBLISHED_SERVICES = ("harness", "retail", "airline", "telecom")
BASE_IMAGES = {"PYTHON_IMAGE": "taugrid-stand-in/python", "POSTGRES_IMAGE": "taugrid-stand-in/postgres"}


class Stack:
    def __init__(self, engine, directory, tasks):
        self.engine = engine
        self.project = f"taugrid-test-{secrets.token_hex(4)}"
        self.ports = {service: find_free_port() for service in PUBLISHED_SERVICES}
        (directory / "tasks.json").write_text(json.dumps(tasks))
        settings = {
            "COMPOSE_PROJECT_NAME": self.project,
            "TAUGRID_IMAGE": "taugrid:test",
            "TAUGRID_TOOL_SERVER_IMAGE": "taugrid-tool-server:test",
            "SCRIPTED_TASKS": directory / "tasks.json",
            "AIRLINE_FAULTS": "slow",
            "TAUGRID_TIME_SCALE": 0.01,
            **{f"{service.upper()}_PORT": port for service, port in self.ports.items()},
            **{variable: image for variable, image in BASE_IMAGES.items() if engine.images.list(image)},
        }
        (directory / "env").write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        self.compose = DockerCompose(
            REPOSITORY,
            ["compose.yaml", "tests/compose/stand_ins/compose.yaml", "examples/clinic/compose.override.yaml"],
            env_file=str(directory / "env"),
            profiles=["gpu"],
        )

    def run_compose(self, *arguments, stdin=b""):
        command = [*self.compose.docker_compose_command(), *arguments]
        result = subprocess.run(command, cwd=REPOSITORY, input=stdin, capture_output=True)
        assert result.returncode == 0, (result.stdout + result.stderr).decode()[-5000:]
        return result.stdout.decode()

    def get_container(self, service):
        return self.engine.containers.get(f"{self.project}-{service}-1")

    def run_in_container(self, service, *command):
        status, output = self.get_container(service).exec_run(command)
        assert status == 0, output.decode()
        return output.decode().strip()

    def read_token(self, service):
        return self.run_in_container(service, "cat", "/secrets/own/token")

    def create_client(self, service):
        headers = {"Authorization": f"Bearer {self.read_token(service)}"}
        return httpx.Client(base_url=f"http://127.0.0.1:{self.ports[service]}", headers=headers, timeout=120)


@pytest.fixture
def stack(fresh_retail, tmp_path):
    require_compose_plugin()
    if not command_succeeds("docker", "info"):
        skip_missing_dependency("a running Docker engine")
    datasets = [
        fresh_retail,
        *([load_official_dataset("tau2-airline")] if (SHARED / "datasets").is_dir() else []),
    ]
    tasks = [task for dataset in datasets for task in json.loads(dataset.files["tasks.json"])]
    with closing(docker.from_env()) as engine:
        stack = Stack(engine, tmp_path, tasks)
        stack.run_compose("build")
        try:
            stack.compose.start()
            yield stack
        finally:
            print(stack.run_compose("logs", "--tail=30"))  # pytest shows it if the test failed.
            stack.compose.stop()
