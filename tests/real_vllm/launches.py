"""The vLLM containers that compose, the manifests in k8s/ and sweeps generate."""

import re
import subprocess
from dataclasses import dataclass, field

import yaml

from compose.settings import resolve_services
from k8s.containers import expand
from k8s.control_plane import find_programs
from support.reference import REPOSITORY
from taugrid.sweeps import k8s
from taugrid.sweeps.plan import Sweep


@dataclass
class Launch:
    command: list[str]
    environment: dict[str, str]
    image: str
    health_urls: list[str] = field(default_factory=list)
    """The URLs that the orchestrator probes, as seen from inside the container."""


def read_compose_launches(**settings):
    """The containers of the profile in `COMPOSE_PROFILES`, by service name."""
    return {
        name: Launch(
            [*service["entrypoint"], *service["command"]],
            service["environment"],
            service["image"],
            re.findall(r"http://[^']+", service["healthcheck"]["test"][-1]),
        )
        for name, service in resolve_services(**settings).items()
        if name.endswith("-model")
    }


def _read_container(container):
    environment = {entry["name"]: entry["value"] for entry in container["env"] if "value" in entry}
    port_numbers = {port.get("name"): port["containerPort"] for port in container["ports"]}
    probes = [container[f"{kind}Probe"]["httpGet"] for kind in ("startup", "readiness", "liveness")]
    return Launch(
        [expand(argument, environment) for argument in container["command"] + container["args"]],
        environment,
        container["image"],
        [
            f"http://127.0.0.1:{port_numbers.get(probe['port'], probe['port'])}{probe['path']}"
            for probe in probes
        ],
    )


def _read_deployments(manifests):
    return {
        manifest["metadata"]["name"]: _read_container(container)
        for manifest in manifests
        if manifest["kind"] == "Deployment"
        for container in manifest["spec"]["template"]["spec"]["containers"]
        if container["name"] == "vllm"
    }


def read_overlay_launches():
    """The containers of k8s/gpu, by Deployment name."""
    output = subprocess.check_output([find_programs()["kubectl"], "kustomize", REPOSITORY / "k8s/gpu"])
    return _read_deployments(yaml.safe_load_all(output))


def read_k8s_sweep_launches(sweep):
    return _read_deployments(k8s.render_manifests(sweep))


def create_sweep(directory, models):
    """A sweep whose agents are `models`, the section of that name in a sweep file."""
    settings = {"dataset": "fresh-retail", "num_tasks": 1, "user": "scripted"}
    path = directory / "sweep.yaml"
    path.write_text(
        yaml.safe_dump({"models": models, "matrix": {"agent_llm": [*models]}, "settings": settings})
    )
    return Sweep(path)
