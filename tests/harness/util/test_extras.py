"""Behaviour of an installation that has no extra."""

import os
import subprocess
import sys

import pytest
import yaml

from support.cli import run_cli

ORACLE_SWEEP = {"settings": {"dataset": "fresh-retail", "num_tasks": 1}, "matrix": {"agent": ["oracle"]}}
VLLM_SWEEP = {
    "settings": {"dataset": "fresh-retail", "num_tasks": 1, "user_llm": "small"},
    "matrix": {"agent_llm": ["small"]},
    "models": {"small": {"model": "hosted_vllm/org/model", "vllm": {"gpus": [0]}}},
}


@pytest.fixture(autouse=True)
def hide_optional_modules(tmp_path, monkeypatch):
    """Make the extras' modules unimportable in every subprocess, which starts in `tmp_path`."""
    site_directory = tmp_path / "site"
    site_directory.mkdir()
    (site_directory / "sitecustomize.py").write_text(
        "import sys\nsys.modules.update(dict.fromkeys(['docker', 'kubernetes', 'pandas', 'psycopg']))\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(site_directory), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "oracle.yaml").write_text(yaml.safe_dump(ORACLE_SWEEP))
    (tmp_path / "vllm.yaml").write_text(yaml.safe_dump(VLLM_SWEEP))


def run_python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=False)


@pytest.mark.parametrize("backend", ["local", "docker", "k8s"])
def test_dry_run_needs_no_extra(backend):
    assert "small" in run_cli("sweep", "vllm.yaml", "--backend", backend, "--dry-run").stdout


def test_local_sweep_needs_no_extra(tmp_path):
    run_cli("sweep", "oracle.yaml", "--save-to", "results")
    assert (tmp_path / "results/report.html").is_file()


@pytest.mark.parametrize(
    ("command", "extra"),
    [
        ("sweep vllm.yaml --backend docker", "sweeps"),
        ("sweep vllm.yaml --backend k8s", "sweeps"),
        ("sweep vllm.yaml --backend k8s --cancel", "sweeps"),
        ("sweep oracle.yaml --shared-store", "postgres"),
        ("serve --dataset fresh-retail --port 0", "postgres"),
        ("service --port 0", "postgres"),
    ],
)
def test_command_names_the_missing_extra(command, extra, tmp_path):
    # Every address is a socket that does not exist, in case a check is missing.
    environment = {
        "TAUGRID_DATABASE": f"postgresql:///taugrid?host={tmp_path}",
        "DOCKER_HOST": f"unix://{tmp_path}/docker.sock",
        "KUBECONFIG": str(tmp_path / "kubeconfig"),
    }
    result = run_cli(*command.split(), status=2, env=environment)
    assert f"pip install 'taugrid[{extra}]'" in result.stderr


def test_make_secrets_names_the_missing_extra(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    result = run_python("-m", "taugrid_services.make_secrets", "--namespace", "taugrid")
    assert result.returncode == 2, result.stderr
    assert "pip install 'taugrid[sweeps]'" in result.stderr


def test_frame_is_importable_and_names_the_missing_extra_when_called():
    result = run_python("-c", "from taugrid import *\ntry: frame()\nexcept BadInput as error: print(error)")
    assert "pip install 'taugrid[pandas]'" in result.stdout, result.stderr
