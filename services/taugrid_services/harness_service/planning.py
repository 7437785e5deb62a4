"""The service's configuration, and building a `RunPlan` from a submission within its limits."""

import asyncio
from dataclasses import dataclass, field, replace

from taugrid.data.catalog import find_dataset
from taugrid.runner.domain_behavior import check_server_revision
from taugrid.runner.plan import RunPlan, build_run_plan
from taugrid.runner.settings import parse_settings
from taugrid.tool_client.client import ToolServerClient
from taugrid.util.env import get_token_variable, read_server_token
from taugrid.util.errors import Outage
from taugrid.util.http import HttpClient, parse_url
from taugrid.util.retry import RetryPolicy
from taugrid_domains.kit.dataset import Dataset
from taugrid_domains.kit.inputs import BadInput, Json, suggest_name
from taugrid_domains.kit.registry import list_domain_names
from taugrid_services.harness_service.model_restrictions import restrict_model


@dataclass(frozen=True)
class ServiceConfig:
    servers: dict[str, str] = field(default_factory=dict)
    """Each domain's tool server URL. A run in any other domain starts a local tool server."""
    allowed_endpoints: list[str] = field(default_factory=list)
    """The URLs that a run may use as `api_base`, besides those in the service's environment."""


def parse_servers(text: str) -> dict[str, str]:
    """Parse `--servers`. Raises `BadInput` for an invalid entry or a missing server token."""
    servers = {}
    for entry in filter(str.strip, text.split(",")):
        domain, separator, address = (part.strip() for part in entry.partition("="))
        if not separator or domain in servers:
            raise BadInput("--servers takes one DOMAIN=URL per domain, as in retail=http://retail:8700,…")
        if domain not in list_domain_names():
            raise BadInput(
                f'--servers: there is no domain "{domain}". {suggest_name(domain, list_domain_names())}'
            )
        parse_url(address, f"the {domain} tool server's address")
        read_server_token(domain)
        servers[domain] = address
    return servers


def parse_endpoints(text: str) -> list[str]:
    """Parse `--allowed-endpoints`. Raises `BadInput` for an invalid URL."""
    endpoints = [entry.strip() for entry in text.split(",") if entry.strip()]
    for endpoint in endpoints:
        parse_url(endpoint, "an allowed endpoint")
    return endpoints


async def check_tool_server(dataset: Dataset, config: ServiceConfig) -> Json | None:
    """Check that the tool server of the dataset's domain serves `dataset`.

    Returns:
        The server's default fault profile, or None if no server is configured for the domain.

    Raises:
        Outage: If the server is unreachable or rejects the service's token.
        BadInput: If the server has a different version of the dataset or its domain.
    """
    domain = dataset.domain
    if domain not in config.servers:
        return None
    async with HttpClient() as http:
        server = ToolServerClient(config.servers[domain], read_server_token(domain), http, RetryPolicy())
        server_label = f"the {domain} tool server at {server.address}"
        try:
            info = await server.get_info()
        except BadInput as error:
            raise Outage(
                f"{server_label} does not answer, or rejects the service's token. Start it, or correct "
                f"TAUGRID_SERVERS or {get_token_variable(domain)} on the service."
            ) from error
    if dataset.fingerprint not in info["datasets"].values():
        raise BadInput(
            f"{server_label} does not have this version of {dataset.name}. "
            f"It serves {', '.join(info['datasets'])}. "
            "Choose one of those, or give the tool server the service's datasets."
        )
    check_server_revision(info, dataset, server_label)
    return dict(info["faults"])


def apply_server_faults(submission: Json, config: ServiceConfig) -> Json:
    """Default `faults` to the tool server's current profile, so that a later change cannot affect the run."""
    if not config.servers:
        return submission
    faults = asyncio.run(check_tool_server(find_dataset(submission["dataset"]), config))
    if faults and faults["rules"] and submission.get("faults") is None:
        return submission | {"faults": faults}
    return submission


def build_submission_plan(
    submission: Json, config: ServiceConfig, recorded_models: Json | None = None
) -> RunPlan:
    """Build the plan of a validated submission, with `restrict_model` applied to entry model.

    Args:
        submission: The result of `validate_submission`.
        config: The service's configuration.
        recorded_models: For a stored run, the models that it recorded.

    Raises:
        BadInput: If the settings, a task id or a model is invalid or not allowed.
    """
    plan = build_run_plan(parse_settings(submission), recorded_models=recorded_models)
    if not all(task_id.isprintable() for task_id in plan.tasks):
        raise BadInput("a task id contains a control character. Use only printable characters.")
    models = {role: restrict_model(model, config.allowed_endpoints) for role, model in plan.models.items()}
    return replace(plan, models=models)
