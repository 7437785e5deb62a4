"""Every model preset in the repository, through vLLM's own argument parser."""

import json
import re
import subprocess
from pathlib import Path

import httpx
import pytest
import yaml

from compose.settings import EXAMPLE, parse_settings
from real_vllm.installation import PREFIX, REQUIREMENTS, build_environment, require_installation
from real_vllm.launches import (
    create_sweep,
    read_compose_launches,
    read_k8s_sweep_launches,
    read_overlay_launches,
)
from support.reference import REPOSITORY
from taugrid.sweeps import vllm

INVALID_COMMANDS = {
    flag: ["vllm", "serve", "model", "--enable-auto-tool-choice", "--tool-call-parser=hermes", flag]
    for flag in ("--no-such-flag", "--tool-call-parser=unknown", "--reasoning-parser=unknown")
}


def generate_compose_presets():
    yield "compose gpu", read_compose_launches(COMPOSE_PROFILES="gpu")
    yield "compose cpu", read_compose_launches(COMPOSE_PROFILES="cpu")
    for section in EXAMPLE.split("\n\n"):
        if section.startswith("## Example"):
            settings = dict(parse_settings(section))
            yield section.partition("\n")[0], read_compose_launches(COMPOSE_PROFILES="gpu", **settings)


def generate_sweep_presets(directory):
    texts = [(path.name, path.read_text()) for path in REPOSITORY.glob("examples/sweeps/*.yaml")]
    for page in [REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md")]:
        blocks = re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)
        texts += [(f"{page.name} block {index}", block) for index, block in enumerate(blocks)]
    for name, text in texts:
        if "vllm:" in text:  # The Docker backend passes the same `ServedModel` arguments.
            yield name, read_k8s_sweep_launches(create_sweep(directory, yaml.safe_load(text)["models"]))


@pytest.fixture(scope="module")
def launches(tmp_path_factory):
    presets = [
        *generate_compose_presets(),
        *generate_sweep_presets(tmp_path_factory.mktemp("sweep")),
        ("k8s/gpu", read_overlay_launches()),
    ]
    assert {"qwen3.yaml", "sweeps.md block 0", "## Example: one 24 GB GPU"} <= dict(presets).keys()
    assert all(group for _, group in presets)
    return {f"{preset}: {name}": launch for preset, group in presets for name, launch in group.items()}


@pytest.fixture(scope="module")
def parsed(launches, tmp_path_factory):
    require_installation()
    directory = tmp_path_factory.mktemp("commands")
    input_path, output_path = directory / "commands.json", directory / "parsed.json"
    input_path.write_text(
        json.dumps({name: launch.command for name, launch in launches.items()} | INVALID_COMMANDS)
    )
    script = Path(__file__).with_name("parse_commands.py")
    subprocess.run(
        [PREFIX / "bin/python", script, input_path, output_path], env=build_environment(), check=True
    )
    return json.loads(output_path.read_text())


def test_vllm_accepts_every_preset(parsed):
    errors = {name: options["error"] for name, options in parsed["options"].items() if "error" in options}
    assert errors.keys() == INVALID_COMMANDS.keys(), errors


def test_vllm_listens_on_every_interface_at_the_expected_port(launches, parsed):
    for name, launch in launches.items():
        options = parsed["options"][name]
        assert (options["host"], options["port"]) == (None, vllm.PORT), name
        assert {httpx.URL(url).port for url in launch.health_urls} == {vllm.PORT}, name


def test_vllm_knows_every_environment_variable(launches, parsed):
    names = {name for launch in launches.values() for name in launch.environment if name.startswith("VLLM_")}
    assert names
    assert names <= set(parsed["variables"])


def test_every_image_has_the_tested_version(launches):
    (version,) = re.findall(r"^vllm==(.+)", REQUIREMENTS.read_text(), re.MULTILINE)
    tags = {launch.image.rpartition(":")[2].removesuffix("-x86_64") for launch in launches.values()}
    assert tags == {f"v{version}"}
