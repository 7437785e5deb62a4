"""The server that the Docker backend starts for a model with an adapter and with no tool-call parser."""

import asyncio
from types import SimpleNamespace

import httpx
import pytest

from real_vllm.families import QWEN3
from real_vllm.installation import require_installation
from real_vllm.launches import Launch, create_sweep
from real_vllm.server import VllmServer
from support.shop_runs import CANCEL
from support.todo_dataset import format_text_action, format_text_response
from taugrid.sweeps.docker import ContainerManager
from taugrid.sweeps.vllm import ServedModel
from taugrid_domains.kit.inputs import BadInput

MODELS = {
    "base": {"model": "hosted_vllm/Qwen/Qwen3-8B", "vllm": {"args": "--reasoning-parser qwen3"}},
    "tuned": {"base": "base", "lora": "org/adapter"},
}
SOLUTION = [QWEN3.format_reply(text) for text in (format_text_action(*CANCEL), format_text_response("Done."))]


class ProcessContainer:
    """The part of docker's `Container` that the backend uses, for a process on this machine."""

    def __init__(self, directory):
        self._directory = directory

    def create(self, image, command, *, entrypoint, environment, ports, **_):
        environment = environment | {"VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1"}
        self._launch = Launch([*entrypoint, *command], environment, image)
        (self._container_port,) = ports
        return self

    def start(self):
        self.server = VllmServer(self._launch, QWEN3, self._directory)
        self.ports = {self._container_port: [{"HostPort": self.server.port}]}
        self.status = "running"

    def reload(self):
        assert self.server.get_exit_status() is None, self.server.read_log()

    def logs(self, **_):
        return self.server.read_log().encode()

    def remove(self, **_):
        self.server.stop()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    require_installation()  # Before the backend has a container to remove.
    directory = tmp_path_factory.mktemp("vllm")
    container = ProcessContainer(directory)
    client = SimpleNamespace(containers=container, images=SimpleNamespace(get=lambda image: image))
    containers = ContainerManager(client, "owner")
    try:
        # It returns when the backend's own health check passes.
        asyncio.run(containers.start_container(ServedModel(create_sweep(directory, MODELS), "base")))
        container.server.api_key = containers.get_connection_arguments("base")["api_key"]
        yield container.server
    finally:
        containers.remove_container("base")


@pytest.fixture
def act_settings(server, scripts):
    return {"agent": "act", **scripts.configure_roles(SOLUTION, api_key=server.api_key)}


def test_backend_api_key_is_accepted_and_not_stored(server, run_evaluation, shop, tmp_path, act_settings):
    run = run_evaluation(shop, save_to=tmp_path / "run", verbose_logs=True, **act_settings)
    assert [episode.reward for episode in run.episodes] == [1]
    stored = b"".join(path.read_bytes() for path in (tmp_path / "run").rglob("*") if path.is_file())
    assert server.model_name.encode() in stored
    assert server.api_key.encode() not in stored


def test_probe_reports_wrong_api_key(scripts, run_evaluation, shop):
    with pytest.raises(BadInput, match=r"(?s)401.*API key"):
        run_evaluation(
            shop, agent="act", probe=True, **scripts.configure_roles(SOLUTION, api_key="a-wrong-key")
        )


def test_probe_suggests_tool_call_parser(run_evaluation, shop, act_settings):
    with pytest.raises(
        BadInput, match=r"(?s)HTTP 400.*--enable-auto-tool-choice and the model's --tool-call"
    ):
        run_evaluation(shop, probe=True, **act_settings | {"agent": "tool-calling"})


def test_probe_reports_unknown_model(run_evaluation, shop, act_settings):
    with pytest.raises(BadInput, match=r"(?s)HTTP 404.*/v1/models"):
        run_evaluation(shop, probe=True, **act_settings | {"agent_llm": "hosted_vllm/other"})


def test_discovery_selects_base_model_over_adapter(server, scripts, run_evaluation, shop, monkeypatch):
    monkeypatch.setenv("TAUGRID_AGENT_API_BASE", scripts.start_proxy("agent", SOLUTION))
    monkeypatch.setenv("HOSTED_VLLM_API_KEY", server.api_key)
    run = run_evaluation(shop, agent="act", user="scripted")
    assert run.info.agent_llm == MODELS["base"]["model"]
    assert [episode.reward for episode in run.episodes] == [1]


def test_resume_is_rejected_after_adapter_is_replaced(server, run_evaluation, shop, tmp_path, act_settings):
    settings = act_settings | {"agent_llm": "hosted_vllm/tuned", "save_to": tmp_path / "run"}
    run_evaluation(shop, **settings)
    run = run_evaluation(shop, **settings)
    assert [episode.reward for episode in run.episodes] == [1]
    assert run.info.reported_models["agent"].items() >= {
        ("root", "org/adapter"),
        ("parent_root", server.model_name),
    }
    httpx.post(
        f"{server.url}/v1/load_lora_adapter",
        json={"lora_name": "tuned", "lora_path": "org/other-adapter", "load_inplace": True},
        headers={"Authorization": f"Bearer {server.api_key}"},
        timeout=60,
    ).raise_for_status()
    with pytest.raises(BadInput, match="org/other-adapter"):
        run_evaluation(shop, num_trials=2, **settings)
