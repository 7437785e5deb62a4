"""End-to-end tests of a custom domain, from `taugrid new-domain` to a report."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import httpx
import pytest

from support.callers import TRANSPORTS, ToolCaller
from support.cli import run_cli, run_cli_json
from support.models import build_tool_calls
from support.reference import REPOSITORY
from support.server_process import start_server_process
from taugrid import load
from taugrid.cli.scaffold import render_project_files, write_project
from taugrid.util.env import read_server_token

CLINIC = REPOSITORY / "examples" / "clinic"
CLINIC_ENV = {"TAUGRID_DOMAINS": str(CLINIC)}
BOOKING_CALL = "book_appointment", {"patient_id": "P1", "slot_id": "S2"}


def run_agent(dataset, agent, directory, *arguments, **options):
    arguments = (
        "--dataset",
        dataset,
        "--agent",
        agent,
        "--user",
        "scripted",
        "--save-to",
        directory,
        *arguments,
    )
    return run_cli("run", *arguments, **options)


def get_metrics(directory):
    return run_cli_json("metrics", directory)


def edit_file(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


@pytest.fixture
def gym_project(tmp_path):
    write_project("gym", tmp_path / "gym")
    return tmp_path / "gym"


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_clinic_passes_with_injected_faults(transport, tmp_path):
    (tmp_path / "lost.yaml").write_text("rules: [{kind: lost_reply, tools: writes, limit: 1, hold_ms: 1}]")
    arguments = "--transport", transport, "--faults", tmp_path / "lost.yaml"
    run_agent("clinic", "oracle-careful", tmp_path / "run", *arguments, env=CLINIC_ENV)
    summary = get_metrics(tmp_path / "run")
    assert (summary["scored"], summary["passed"], summary["do_nothing"]["reward"]) == (5, 5, 0)
    assert summary["tool_calls"]["agent"]["faulted"] == 5


def test_clinic_supports_audit_rescore_and_report(tmp_path):
    assert run_cli_json("audit", "clinic", env=CLINIC_ENV)["clean"]
    run_agent("clinic", "noop", tmp_path / "run", env=CLINIC_ENV)
    audit_report = run_cli_json("audit", "clinic", "--runs", tmp_path / "run", env=CLINIC_ENV, status=1)
    assert len(audit_report["by_kind"]["never_passed"]) == 5
    assert run_cli_json("rescore", tmp_path / "run", env=CLINIC_ENV)["counts"]["same"] == 5
    run_cli("report", tmp_path / "run", "-o", tmp_path / "report.html")  # Needs no domain code.
    assert "late-cancellation" in (tmp_path / "report.html").read_text()


def test_clinic_is_served_with_schemas_derived_from_code(tmp_path):
    with (
        start_server_process("--all-of", "clinic", cwd=tmp_path, env=CLINIC_ENV) as server,
        httpx.Client() as client,
    ):
        for transport in TRANSPORTS:
            episode, call = server.open_episode("book"), ToolCaller(client, transport)
            assert json.loads(call(episode["agent"], *BOOKING_CALL).content)["patient_id"] == "P1"
            assert call(episode["agent"], *BOOKING_CALL).content == "Error: Slot S2 is taken"
            assert server.get_outcome(episode)["differences"] == []
        tools = client.get(f"{episode['agent']['url']}/tools").json()
    booking_schema = next(tool["function"] for tool in tools if tool["function"]["name"] == BOOKING_CALL[0])
    assert booking_schema["description"] == "Book a free slot for a patient."
    assert (
        booking_schema["parameters"]["properties"]["slot_id"]["description"] == "As list_free_slots gives it."
    )


def test_clinic_generator_output_passes_audit_and_is_served(tmp_path):
    directory = tmp_path / "my week"
    summary = run_cli_json(
        "generate", "clinic", "--seed=7", "--num-tasks=20", "-o", directory, env=CLINIC_ENV
    )
    assert summary["splits"] == {"base": 20, "train": 12, "test": 8}
    assert summary["categories"].keys() == {"booking", "no-referral"}
    assert run_cli_json("audit", directory, env=CLINIC_ENV)["clean"]
    with start_server_process("--all-of", "clinic", "--no-mcp", cwd=tmp_path, env=CLINIC_ENV) as server:
        response = server.control.post("/episodes", json={"task_id": "99", "dataset": "fresh-clinic"})
        assert response.status_code == 201


def test_custom_domain_sweep_shards_merge_without_domain_code(tmp_path):
    project = shutil.copytree(CLINIC, tmp_path / "my work" / "clinic")
    (sweep := project.with_name("study.yaml")).write_text(
        "{matrix: {dataset: [clinic, fresh-clinic]}, settings: {agent: oracle, num_tasks: 3}}"
    )
    for shard in "01":
        arguments = sweep, f"--shard={shard}/2", "--save-to", tmp_path / shard
        run_cli("sweep", *arguments, env={"TAUGRID_DOMAINS": str(project)})
    run_cli("merge", tmp_path / "0", tmp_path / "1", "-o", tmp_path / "merged")
    assert [get_metrics(tmp_path / "merged" / name)["passed"] for name in ("clinic", "fresh-clinic")] == [
        3,
        3,
    ]


def test_scaffolded_dockerfile_matches_the_clinic():
    assert render_project_files("clinic")[Path("Dockerfile")] == (CLINIC / "Dockerfile").read_text()


def test_documentation_code_blocks_match_the_clinic_source():
    code_blocks = re.findall(
        r"```python\n(.*?)```", (REPOSITORY / "docs" / "custom-domains.md").read_text(), re.DOTALL
    )
    source = "".join(file.read_text() for file in CLINIC.glob("clinic_domain/*.py"))
    assert code_blocks
    assert [
        part for block in code_blocks for part in block.split("\n\n\n") if part.strip() not in source
    ] == []


def test_scaffolded_project_passes_its_tests(tmp_path):
    scaffolded = run_cli_json("new-domain", "pet-shop", cwd=tmp_path)
    assert scaffolded["folder"] == str(tmp_path / "pet-shop")
    process = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"],
        cwd=scaffolded["folder"],
        capture_output=True,
        text=True,
        check=False,
    )
    assert "3 passed" in process.stdout, process.stdout


def test_installed_domain_is_discovered_by_entry_point(gym_project, tmp_path):
    """Create the installed layout by hand, so that the test needs no build tools."""
    site_packages = tmp_path / "site"
    project = tomllib.loads((gym_project / "pyproject.toml").read_text())
    for package in project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]:
        shutil.copytree(gym_project / package, site_packages / package)
    shutil.rmtree(gym_project)
    (dist_info := site_packages / "gym_domain-0.1.0.dist-info").mkdir()
    (dist_info / "METADATA").write_text("Metadata-Version: 2.1\nName: gym-domain\nVersion: 0.1.0\n")
    target = project["project"]["entry-points"]["taugrid.domains"]["gym"]
    (dist_info / "entry_points.txt").write_text(
        f"[taugrid.domains]\ngym = {target}\ngone = no_such_package\n"
    )
    env = {"PYTHONPATH": os.pathsep.join(filter(None, [str(site_packages), os.environ.get("PYTHONPATH")]))}
    run_agent("gym", "oracle", tmp_path / "run", env=env)
    assert get_metrics(tmp_path / "run")["passed"] == 3
    assert "Reinstall the package" in run_cli("audit", "gone", env=env, status=2).stderr


def test_built_in_datasets_work_alongside_a_custom_domain():
    assert run_cli_json("audit", "fresh-retail", env=CLINIC_ENV)["clean"]


def test_tool_edit_takes_effect_and_blocks_resume_and_rescore(gym_project, tmp_path):
    env, tools = {"TAUGRID_DOMAINS": str(gym_project)}, gym_project / "gym_domain" / "tools.py"
    subprocess.run([sys.executable, "-m", "compileall", "-q", gym_project], check=True)
    run_agent("gym", "oracle", tmp_path / "run", env=env)
    original_stat = tools.stat()
    edit_file(tools, '!= "active"', '== "active"')
    os.utime(
        tools, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns)
    )  # The cached bytecode still looks current.

    assert run_cli_json("audit", "gym", env=env, status=1)["by_kind"]["reference_write_fails"]
    assert "reference action" in run_agent("gym", "oracle", tmp_path / "other", env=env, status=2).stderr
    edit_file(tools, '== "active"', 'not in {"active"}')
    resumed = run_agent("gym", "oracle", tmp_path / "run", "--num-trials", 2, env=env, status=2)
    assert "data: the content has changed" in resumed.stderr
    assert "are not those that" in run_cli("rescore", tmp_path / "run", env=env, status=2).stderr


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_crashing_reference_action_is_reported_as_a_dataset_error(transport, gym_project, tmp_path):
    edit_file(
        gym_project / "gym_domain" / "tools.py", 'member["status"] = "cancelled"', 'member["state"] += "x"'
    )
    arguments = "--transport", transport, "--max-retries", 0
    process = run_agent(
        "gym", "oracle", tmp_path / "run", *arguments, env={"TAUGRID_DOMAINS": str(gym_project)}, status=2
    )
    assert re.search(r"task cancel: .*tools\.py, line \d+: KeyError: 'state'", process.stderr)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_tool_exception_is_returned_to_the_agent_and_the_episode_is_scored(
    transport, gym_project, models, tmp_path
):
    tool = "@agent.read\ndef parse_age(db: Records, age: str) -> int:\n    return int(age)\n\n\n"
    edit_file(
        gym_project / "gym_domain" / "tools.py", "@agent.write\ndef cancel", f"{tool}@agent.write\ndef cancel"
    )
    role = models.configure_role("agent", [build_tool_calls(("parse_age", {"age": "ten"})), "Sorry."])
    arguments = "--agent-llm", role["agent_llm"], "--agent-llm-args", json.dumps(role["agent_llm_args"])
    arguments += "--transport", transport, "--task-ids", "cancel", "--no-probe"
    run_agent("gym", "tool-calling", tmp_path / "run", *arguments, env={"TAUGRID_DOMAINS": str(gym_project)})
    [episode] = load(tmp_path / "run").episodes
    assert episode.reward == 0
    assert re.search(r"tools\.py, line \d+: ValueError: invalid literal", episode.ledger[0].exception)
    assert models.requests["agent"][1]["messages"][-1]["content"] == (
        "Error: parse_age failed, and nothing was changed. "
        "ValueError: invalid literal for int() with base 10: 'ten'"
    )


def test_unlisted_domain_code_never_runs(gym_project, tmp_path):
    run_agent("gym", "oracle", tmp_path / "run", env={"TAUGRID_DOMAINS": str(gym_project)})
    package, marker_file = gym_project / "gym_domain", tmp_path / "imported"
    edit_file(package / "__init__.py", "DOMAIN =", f"open({str(marker_file)!r}, 'w').close()\nDOMAIN =")

    assert "TAUGRID_DOMAINS=" in run_cli("audit", gym_project, status=2).stderr
    assert 'no domain "gym"' in run_cli("audit", package / "data", cwd=gym_project, status=2).stderr
    assert '"gym"' in run_cli("rescore", tmp_path / "run", cwd=gym_project, status=2).stderr
    with start_server_process("--dataset", "clinic", "--no-mcp", cwd=gym_project, env=CLINIC_ENV) as server:
        for dataset_name in ("gym", "gym_domain", str(gym_project), str(package / "data")):
            assert (
                server.control.post(
                    "/episodes", json={"task_id": "cancel", "dataset": dataset_name}
                ).status_code
                == 404
            )
    (gym_project / ".env").write_text("TAUGRID_DOMAINS=.\n")
    assert ".env sets TAUGRID_DOMAINS" in run_cli("audit", package / "data", cwd=gym_project, status=2).stderr
    assert not marker_file.exists()

    run_cli("audit", "gym", env={"TAUGRID_DOMAINS": str(gym_project)})
    assert marker_file.exists()


@pytest.mark.parametrize("name", ["Clinic", "../up", "retail", "tau2-mock", "fresh-gym", ""])
def test_new_domain_rejects_an_invalid_or_reserved_name(name, tmp_path):
    assert f'"{name}"' in run_cli("new-domain", name, cwd=tmp_path, status=2).stderr
    assert list(tmp_path.iterdir()) == []


def test_new_domain_does_not_modify_a_nonempty_directory(gym_project):
    (gym_project / "README.md").write_text("mine")
    assert "-o" in run_cli("new-domain", "gym", "-o", gym_project, status=2).stderr
    assert (gym_project / "README.md").read_text() == "mine"


def test_server_token_variable_replaces_a_hyphen_in_the_domain_name(monkeypatch):
    monkeypatch.setenv("TAUGRID_SERVER_TOKEN_GYM_CLUB", "secret")
    assert read_server_token("gym-club") == "secret"
