"""How compose.yaml resolves the settings in .env. tests/real_vllm passes the resulting commands to vLLM."""

import re

import pytest

from compose.settings import SETTINGS, resolve_services
from support.reference import REPOSITORY


def test_env_example_lists_every_setting():
    referenced_names = re.findall(
        r"\$\{([A-Z_]+)|^ +([A-Z_]+):$", (REPOSITORY / "compose.yaml").read_text(), re.MULTILINE
    )
    assert {"".join(groups) for groups in referenced_names} | {"COMPOSE_PROFILES"} == dict(SETTINGS).keys()


def test_env_example_shows_the_defaults():
    compose = (REPOSITORY / "compose.yaml").read_text()
    defaults = set(re.findall(r"\$\{([A-Z_]+):?-([^${}]+)\}", compose))
    assert defaults
    assert defaults <= dict(reversed(SETTINGS)).items()


@pytest.mark.parametrize(
    ("profile", "models"), [("", set()), ("gpu", {"agent-model", "user-model"}), ("cpu", {"cpu-model"})]
)
def test_profile_starts_its_models(profile, models):
    assert {name for name in resolve_services(COMPOSE_PROFILES=profile) if name.endswith("-model")} == models


def test_adapter_and_gpu_settings_apply_to_one_model():
    services = resolve_services(
        COMPOSE_PROFILES="gpu", AGENT_LORAS="a=/adapters/a b=/adapters/b", USER_GPUS="1,2"
    )
    agent, user = services["agent-model"], services["user-model"]
    assert agent["command"][-3:] == ["--lora-modules", "a=/adapters/a", "b=/adapters/b"]
    assert ["--enable-lora" in each["command"] for each in (agent, user)] == [True, False]
    assert [each["environment"]["CUDA_VISIBLE_DEVICES"] for each in (agent, user)] == ["0", "1,2"]


def test_compose_and_dockerfile_default_to_the_same_python():
    default = re.search(
        r"^ARG PYTHON_IMAGE=(.*)", (REPOSITORY / "services/Dockerfile").read_text(), re.MULTILINE
    )[1]
    services = resolve_services()
    builds = [services[name]["build"] for name in ("secrets", "tool-server-image")]
    assert [build["args"]["PYTHON_IMAGE"] for build in builds] == [default, default]
