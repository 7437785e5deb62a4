"""The Docker backend for sweeps: serves each stage's models with vLLM containers on the local engine.

Agent models run one stage at a time. User and judge models keep running between stages.
"""

from __future__ import annotations

import asyncio
import logging
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from itertools import combinations
from pathlib import Path

from yarl import URL

from taugrid.sweeps import vllm
from taugrid.sweeps.config import DEFAULT_VLLM_IMAGE
from taugrid.sweeps.local import SweepExecutor
from taugrid.sweeps.plan import Sweep, SweepRun, SweepStage, prefix_errors
from taugrid.sweeps.vllm import ServedModel, has_flag
from taugrid.util.errors import Outage
from taugrid.util.extras import is_installed, require_module
from taugrid.util.http import HttpClient
from taugrid.util.redaction import redact_secrets
from taugrid.util.terminal import print_status
from taugrid_domains.kit.inputs import BadInput, Json, expand_path

# --dry-run imports this module without the sweeps extra.
if is_installed("docker"):
    import docker
    from docker.errors import DockerException, ImageNotFound, NotFound
    from docker.models.containers import Container
    from docker.types import DeviceRequest, Mount
    from docker.utils import parse_repository_tag

SWEEP_LABEL = "taugrid.sweep"

_CACHE_VOLUME = "taugrid-model-cache"
_FORWARDED_VARIABLES = ("HF_TOKEN", "HF_ENDPOINT", "HF_HUB_OFFLINE")
_MEMORY_FLAGS = ("--gpu-memory-utilization", "--kv-cache-memory-bytes")
_LOG_TAIL_LINES = 40
_POLL_INTERVAL_SECONDS = 0.5

log = logging.getLogger(__name__)


class ContainerManager:
    """Starts and removes one sweep's vLLM containers, each identified by its model's name.

    Args:
        client: A client of the local Docker engine.
        sweep_id: The value of `SWEEP_LABEL` on this sweep's containers.
    """

    def __init__(self, client: docker.DockerClient, sweep_id: str) -> None:
        self._client = client
        self._sweep_id = sweep_id
        self._api_key = secrets.token_urlsafe(32)
        self._containers: dict[str, Container] = {}

    async def start_container(self, model: ServedModel) -> None:
        """Start the model's container, pulling its image if needed, and wait until it is healthy.

        Raises:
            Outage: The container failed or timed out. The message includes the end of its log.
        """
        self.remove_container(model.name)
        try:
            await self._ensure_image(model.image)
            self._containers[model.name] = self._create_container(model)
            self._containers[model.name].start()
            await self._wait_until_healthy(model)
        except (DockerException, Outage) as error:
            reason = f"{getattr(error, 'explanation', None) or error}{self.format_log_tail(model.name)}"
            self.remove_container(model.name)
            raise Outage(f"the model {model.name} failed to start: {reason}") from None

    def is_running(self, model_name: str) -> bool:
        with suppress(KeyError, NotFound):
            self._containers[model_name].reload()
            return self._containers[model_name].status == "running"
        return False

    def get_connection_arguments(self, model_name: str) -> Json:
        """Return the `api_base` and `api_key` of a running container."""
        return {"api_base": f"{self._get_url(model_name)}/v1", "api_key": self._api_key}

    def format_log_tail(self, model_name: str) -> str:
        """Return the container's last log lines, redacted and each preceded by a newline, or "" if none."""
        with suppress(KeyError, DockerException):
            text = self._containers[model_name].logs(tail=_LOG_TAIL_LINES).decode(errors="replace")
            lines = redact_secrets(text, {"api_key": self._api_key}).splitlines()
            return "".join(f"\n  {model_name} | {line}" for line in lines)
        return ""

    def remove_container(self, model_name: str) -> None:
        with suppress(KeyError, NotFound):
            self._containers.pop(model_name).remove(force=True, v=True)

    def remove_all_containers(self) -> None:
        """Remove every container that has this sweep's label, including those of earlier invocations."""
        for container in self._client.containers.list(
            all=True, filters={"label": f"{SWEEP_LABEL}={self._sweep_id}"}, ignore_removed=True
        ):
            with suppress(NotFound):
                container.remove(force=True, v=True)

    def _get_url(self, model_name: str) -> str:
        if not (bindings := self._containers[model_name].ports.get(f"{vllm.PORT}/tcp")):
            raise Outage(f"the container's port {vllm.PORT} is not published")
        return f"http://127.0.0.1:{bindings[0]['HostPort']}"

    async def _ensure_image(self, image: str) -> None:
        with suppress(ImageNotFound):
            self._client.images.get(image)
            return
        print_status(f"Pulling {image}.")
        repository, tag = parse_repository_tag(image)
        for event in self._client.api.pull(repository, tag or "latest", stream=True, decode=True):
            if "error" in event:
                raise Outage(event["error"])
            await asyncio.sleep(0)  # A cancellation point for Ctrl-C.

    def _create_container(self, model: ServedModel) -> Container:
        gpus = model.config.gpus
        weight_mounts = [
            Mount(mount_path, str(directory), "bind", read_only=True)
            for mount_path, directory in model.weight_directories.items()
        ]
        forwarded_variables = {name: os.environ[name] for name in _FORWARDED_VARIABLES if name in os.environ}
        return self._client.containers.create(
            model.image,
            model.arguments,
            entrypoint=["vllm", "serve"],
            labels={SWEEP_LABEL: self._sweep_id, "taugrid.model": model.name},
            environment=vllm.ENVIRONMENT | forwarded_variables | {"VLLM_API_KEY": self._api_key},
            ports={f"{vllm.PORT}/tcp": ("127.0.0.1", 0)},
            mounts=[_build_cache_mount(), *weight_mounts],
            device_requests=[DeviceRequest(device_ids=gpus, capabilities=[["gpu"]])] if gpus else [],
            shm_size="8g",
        )

    async def _wait_until_healthy(self, model: ServedModel) -> None:
        timeout_seconds = model.config.start_timeout
        deadline = time.monotonic() + timeout_seconds
        async with HttpClient() as http:
            while self.is_running(model.name):
                with suppress(Outage):
                    url = URL(f"{self._get_url(model.name)}/health")
                    if (await http.send_request("GET", url, headers={}, timeout_seconds=5)).ok:
                        return
                if time.monotonic() > deadline:
                    raise Outage(
                        f"the container was not healthy within start_timeout ({timeout_seconds:g} s)."
                    )
                await asyncio.sleep(_POLL_INTERVAL_SECONDS)
        exit_code = self._containers[model.name].attrs["State"]["ExitCode"]
        raise Outage(f"the container exited with status {exit_code}.")


def _build_cache_mount() -> Mount:
    # A volume by default, because vLLM would leave root-owned files in the user's Hugging Face cache.
    source = os.environ.get("MODEL_CACHE") or _CACHE_VOLUME
    if "/" in source:
        return Mount(vllm.CACHE_PATH, str(expand_path(source).resolve()), "bind")
    return Mount(vllm.CACHE_PATH, source)


@contextmanager
def _open_container_manager(sweep_directory: Path) -> Iterator[ContainerManager]:
    """Connect to Docker, and remove the sweep's containers on entry and on exit.

    The caller holds the locks in `sweep_directory`, so any existing container belongs to a killed invocation.
    """
    require_module("docker", "--backend docker")
    if not (os.environ.get("DOCKER_HOST") or "unix:").startswith("unix:"):
        raise BadInput("DOCKER_HOST is not a local socket. Run the sweep on the machine with the GPUs.")
    try:
        client = docker.from_env()
    except DockerException as error:
        raise BadInput(f"cannot connect to Docker: {error}. Start it, or use --backend local.") from None
    with closing(client):
        containers = ContainerManager(client, str(sweep_directory.resolve()))
        try:
            containers.remove_all_containers()
            try:
                yield containers
            finally:
                containers.remove_all_containers()
        except DockerException as error:
            raise Outage(f"Docker failed: {error}") from None


def get_served_models(sweep: Sweep) -> dict[str, ServedModel]:
    """Return the models that the Docker backend starts, by name.

    Raises:
        BadInput: There are none, one has no GPUs, or two that run concurrently would each fill the same GPU.
    """
    with prefix_errors(sweep.path):
        models = {name: ServedModel(sweep, name) for stage in sweep.stages for name in stage.models}
        if not models:
            raise BadInput('no run uses a model with a "vllm" section. Add one, or use --backend local.')
        for model in models.values():
            if model.image == DEFAULT_VLLM_IMAGE and not model.config.gpus:
                raise BadInput(f"models.{model.name}.vllm.gpus is not set. List its GPUs, as in: gpus: [0]")
        _check_gpu_conflicts(sweep.stages, models)
    return models


def _check_gpu_conflicts(stages: list[SweepStage], models: dict[str, ServedModel]) -> None:
    shared_models = [name for name in models if not any(name in stage.exclusive_models for stage in stages)]
    for stage in stages:
        for pair in combinations([*shared_models, *stage.exclusive_models], 2):
            first, second = (models[name].config for name in pair)
            common_gpus = sorted(set(first.gpus) & set(second.gpus))
            if common_gpus and not (has_flag(first, *_MEMORY_FLAGS) and has_flag(second, *_MEMORY_FLAGS)):
                raise BadInput(
                    f"{' and '.join(pair)} would both allocate nearly all memory of GPU {common_gpus[0]}. "
                    f"Assign different GPUs, or set {_MEMORY_FLAGS[0]} for both."
                )


class _StageRunner:
    """Starts a stage's models, executes its runs, and removes the models that no later stage needs."""

    def __init__(self, executor: SweepExecutor, containers: ContainerManager) -> None:
        self._executor = executor
        self._containers = containers
        self._models = get_served_models(executor.sweep)
        self._failed_models: set[str] = set()

    async def run_stage(self, stage: SweepStage) -> None:
        runs = [run for run in stage.runs if self._executor.count_remaining([run])]
        for name in stage.models:  # Sequential, because vLLM measures the free GPU memory as it starts.
            if any(name in run.models.values() for run in runs):
                await self._ensure_running(name)
                runs = [run for run in runs if self._failed_models.isdisjoint(run.models.values())]
        runs = list(map(self._add_container_endpoints, runs))
        await self._executor.execute_runs(runs, all_or_none=False)
        if self._executor.count_remaining(runs):
            self._log_exited_containers(stage)
        for name in stage.exclusive_models:
            self._containers.remove_container(name)

    async def _ensure_running(self, model_name: str) -> None:
        """Start the model's container. A failure is logged, and the model is not started again."""
        if model_name in self._failed_models or self._containers.is_running(model_name):
            return
        print_status(f"Starting {model_name}.")
        try:
            await self._containers.start_container(self._models[model_name])
        except Outage as error:
            log.error("%s", error)
            self._failed_models.add(model_name)

    def _add_container_endpoints(self, run: SweepRun) -> SweepRun:
        models = dict(run.plan.models)
        for role, name in run.models.items():
            if name in self._models:
                arguments = models[role].arguments | self._containers.get_connection_arguments(name)
                models[role] = replace(models[role], arguments=arguments)
        return replace(run, plan=replace(run.plan, models=models))

    def _log_exited_containers(self, stage: SweepStage) -> None:
        for name in stage.models:
            if not self._containers.is_running(name) and (log_tail := self._containers.format_log_tail(name)):
                log.error("the container of the model %s has exited.%s", name, log_tail)


async def run_with_docker(executor: SweepExecutor, stages: list[SweepStage]) -> None:
    """Run `stages` in order until the budget is exhausted. Runs whose model fails to start are skipped.

    Raises:
        BadInput: There is no local Docker engine.
        Outage: The Docker engine failed.
    """
    with _open_container_manager(executor.sweep.directory) as containers:
        stage_runner = _StageRunner(executor, containers)
        for stage in stages:
            if not executor.budget.exhausted:
                await stage_runner.run_stage(stage)
