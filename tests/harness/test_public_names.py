"""The names that users' programs depend on. Renaming or removing one is a breaking change."""

import dataclasses
import inspect
import logging
import pkgutil
import subprocess
import sys
import tomllib
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import get_args, get_type_hints

import gymnasium
import pytest

import taugrid
from taugrid.runner.settings import RunSettings
from taugrid_domains.kit import Domain
from taugrid_domains.kit.plugins.discovery import ENTRY_POINT_GROUP

EXPORTS = """
    AsyncEnv BadInput Env Episode Model Outage Result Results Task ToolCall Turn View
    averages compare frame load metrics run run_async system
"""

# The space-separated attributes of each module or class.
MEMBERS = {
    "taugrid": EXPORTS,
    "taugrid:Model": "chat",
    "taugrid:View": "policy tools kinds messages chat",
    "taugrid:Turn": "text calls reasoning raw given echo at",
    "taugrid:ToolCall": "name arguments echo",
    "taugrid:Result": "content error tool failure ambiguous retry_after given at",
    "taugrid:Results": "episodes tasks info source",
    "taugrid:Episode": "task_id trial ending reward verified checks differences transcript ledger usage",
    "taugrid:Env": "reset step close task_ids episode",
    "taugrid:AsyncEnv": "reset step close task_ids episode",
    "taugrid.audit": "audit",
    "taugrid.data.catalog": "find_dataset",
    "taugrid.diagnosis": "diagnose open_evidence",
    "taugrid.training": "AsyncEnv Env",
    "taugrid_domains.kit": "Database Domain Quirk Refusal Table Toolkit Whole",
    "taugrid_domains.kit:Table": "require",
    "taugrid_domains.kit:Toolkit": "read write helper add",
    "taugrid_domains.kit.common_tools": "transfer_to_human_agents",
    "taugrid_domains.kit.dataset": "Dataset",
    "taugrid_domains.kit.generation": "generate Difficulty check_options pack resource",
    "taugrid_domains.kit.inputs": "Json",
    "taugrid_domains.kit.task_format": "split_tasks",
}

# The space-separated parameters that callers may pass by keyword.
PARAMETERS = {
    "taugrid:load": "source transcripts",
    "taugrid:metrics": "prices categories",
    "taugrid:ToolCall": "name arguments",
    "taugrid:Env": "dataset side reward on_outage",
    "taugrid:AsyncEnv": "dataset side reward on_outage",
    "taugrid_domains.kit:Domain": "name database agent user unordered",
    "taugrid_domains.kit.generation:check_options": "seed num_tasks difficulty",
}

RUN_SETTINGS = """
    dataset task_split_name task_set_name task_ids num_tasks tasks policy policy_text num_trials seed agent
    agent_command idle_timeout mcp_listen mcp_host agent_llm agent_llm_args few_shot_displays_path
    context_budget user persona user_llm user_llm_args judge_llm judge_llm_args max_steps max_errors
    max_faults timeout enforce_communication_protocol faults fault_intensity time_scale transport server
    max_concurrency workers provider_limit max_retries retry_delay request_timeout probe save_to shard
    auto_resume log_level verbose_logs llm_log_mode
"""

CUSTOM_AGENT = """
import taugrid

class Agent:
    def __init__(self, model):
        assert isinstance(model, taugrid.Model)

    async def reply(self, view):
        assert isinstance(view, taugrid.View)
        return taugrid.Turn("Custom reply.")
"""


def get_member_names(owner):
    field_names = (
        [field.name for field in dataclasses.fields(owner)] if dataclasses.is_dataclass(owner) else []
    )
    return {*dir(owner), *field_names}


def test_package_exports_exactly_the_public_names():
    assert sorted(taugrid.__all__) == sorted(EXPORTS.split())
    for name in taugrid.__all__:
        # A subpackage with the same name would replace the function.
        assert getattr(taugrid, name).__name__ == name


def test_package_import_loads_no_submodule():
    script = "import sys, taugrid; print([name for name in sys.modules if name.startswith('taugrid')])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "['taugrid']\n"


@pytest.mark.parametrize("owner", MEMBERS)
def test_public_members_exist(owner):
    assert set(MEMBERS[owner].split()) <= get_member_names(pkgutil.resolve_name(owner))


@pytest.mark.parametrize("function", PARAMETERS)
def test_public_parameters_exist(function):
    assert set(PARAMETERS[function].split()) <= set(
        inspect.signature(pkgutil.resolve_name(function)).parameters
    )


def test_run_settings_keep_their_fields():
    assert set(RUN_SETTINGS.split()) <= set(RunSettings.model_fields)


@pytest.mark.parametrize(
    ("function", "attributes"),
    [
        ("taugrid.audit:audit", "findings"),
        ("taugrid.diagnosis:open_evidence", "results"),
        ("taugrid.diagnosis:diagnose", "task_id cause sentence"),
    ],
)
def test_returned_objects_keep_their_attributes(function, attributes):
    return_type = get_type_hints(pkgutil.resolve_name(function))["return"]
    result_class = (get_args(return_type) or [return_type])[0]  # Unwraps `X | None`.
    assert set(attributes.split()) <= get_member_names(result_class)


def test_custom_agent_receives_model_and_view(run_evaluation, models, tmp_path):
    (tmp_path / "agent.py").write_text(CUSTOM_AGENT)
    model_settings = models.configure_role("agent", ["Unused."])
    results = run_evaluation(
        agent=f"{tmp_path}/agent.py:Agent", user="scripted", num_tasks=1, **model_settings
    )
    assert isinstance(results, taugrid.Results)
    assert "Custom reply." in [message.text for message in results.episodes[0].transcript]


@pytest.mark.parametrize("name", ["airline", "retail", "telecom"])
def test_builtin_domain_exports_domain_and_generator(name):
    assert isinstance(import_module(f"taugrid_domains.{name}").DOMAIN, Domain)
    assert callable(import_module(f"taugrid_domains.{name}.generator").generate)


@pytest.mark.parametrize(
    ("environment_id", "side"), [("taugrid/Agent-v0", "agent"), ("taugrid/User-v0", "user")]
)
def test_training_import_registers_environment(environment_id, side):
    import_module("taugrid.training")
    spec = gymnasium.spec(environment_id)
    assert (pkgutil.resolve_name(spec.entry_point), spec.kwargs) == (taugrid.Env, {"side": side})


def test_library_loggers_are_children_of_taugrid_logger():
    import_module("taugrid.api")
    loggers = {
        value.name
        for name, module in list(sys.modules.items())
        if name.startswith("taugrid.")
        for value in vars(module).values()
        if isinstance(value, logging.Logger)
    }
    assert {name.partition(".")[0] for name in loggers} == {"taugrid"}


def test_entry_points_keep_their_names():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))["project"]
    assert callable(pkgutil.resolve_name(project["scripts"]["taugrid"]))
    commands = project["entry-points"]["taugrid.commands"]
    assert set(commands) == {"serve", "service"}
    for module in map(import_module, commands.values()):
        assert {"add_arguments", "execute"} <= get_member_names(module)
    assert ENTRY_POINT_GROUP == "taugrid.domains"
    assert find_spec("taugrid_services.make_secrets")
