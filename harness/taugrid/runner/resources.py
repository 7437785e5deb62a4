"""Connecting plans to their models, participants and tool servers."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from taugrid.faults.profile import parse_profile
from taugrid.models.model import Model, create_model
from taugrid.participants.base import RunContext
from taugrid.runner.domain_behavior import check_server_revision
from taugrid.runner.episode import EpisodeRunner
from taugrid.runner.plan import RunPlan
from taugrid.schema.episode import Role
from taugrid.tool_client.client import ToolServerClient
from taugrid.tool_client.local_server import start_local_server
from taugrid.util.env import read_secret
from taugrid.util.http import HttpClient
from taugrid.util.network import raise_open_file_limit
from taugrid_domains.kit.inputs import BadInput, Json


def connect_model(plan: RunPlan, name: str, arguments: Json, http: HttpClient) -> Model:
    return create_model(name, arguments, http, plan.retry, plan.settings.request_timeout)


def _connect_models(plan: RunPlan, http: HttpClient) -> dict[Role, Model]:
    return {
        role: connect_model(plan, model.name, model.arguments, http) for role, model in plan.models.items()
    }


async def connect_tool_server(
    plan: RunPlan, address: str, token: str, http: HttpClient
) -> tuple[ToolServerClient, Json]:
    """Return a client of the running server at `address`, and that server's default fault profile.

    Raises:
        BadInput: The server is unreachable, or serves another dataset or domain revision.
    """
    server = ToolServerClient(address, token, http, plan.retry)
    info = await server.get_info()
    if plan.dataset.fingerprint not in info["datasets"].values():
        qualifier = "another version of " if plan.dataset.name in info["datasets"] else ""
        raise BadInput(
            f"the tool server at {server.address} serves {qualifier}"
            f"{', '.join(info['datasets']) or 'no dataset'}. Start it with --dataset {plan.dataset.origin} "
            "or, if it serves a whole domain, pull that dataset into its search path."
        )
    check_server_revision(info, plan.dataset, f"the tool server at {server.address}")
    return server, info["faults"]


async def connect_configured_server(
    plan: RunPlan, http: HttpClient
) -> tuple[RunPlan, ToolServerClient | None]:
    """Connect to the `server` setting, if it is set. A plan without `faults` takes that server's."""
    if not plan.settings.server:
        return plan, None
    if not (token := read_secret("TAUGRID_TOKEN")):
        raise BadInput("--server needs that server's control token. Set TAUGRID_TOKEN to it.")
    server, default_faults = await connect_tool_server(plan, plan.settings.server, token, http)
    if plan.settings.faults is None:
        source = "the server's faults"
        plan = plan.replace_faults(parse_profile(default_faults, source), source)
    return plan, server


def _create_run_context(plan: RunPlan, directory: Path) -> RunContext:
    settings = plan.settings
    return RunContext(
        plan.dataset,
        plan.policy,
        directory,
        episode_timeout=plan.limits.timeout,
        idle_timeout=plan.participants.idle_timeout,
        agent_command=settings.agent_command,
        mcp_listen=settings.mcp_listen,
        mcp_host=settings.mcp_host,
    )


@asynccontextmanager
async def open_episode_runners(
    runs: Sequence[tuple[RunPlan, ToolServerClient | None, Path]], http: HttpClient
) -> AsyncIterator[list[EpisodeRunner]]:
    """Yield a runner for each run. Call its `check_ready` before its first episode.

    Args:
        runs: The plan, tool server and directory of each run. Runs with no server share a local one.
        http: The client for the models and the local server.
    """
    raise_open_file_limit()
    async with AsyncExitStack() as stack:
        local_server = None
        if local_plans := [plan for plan, server, _ in runs if server is None]:
            origins = list(dict.fromkeys(plan.dataset.origin for plan in local_plans))
            uses_mcp = any(plan.settings.transport == "mcp" for plan in local_plans)
            local_server = await stack.enter_async_context(start_local_server(origins, mcp=uses_mcp))
        runners = []
        for plan, server, directory in runs:
            if server is None:
                assert local_server is not None
                server = ToolServerClient(local_server.address, local_server.token, http, plan.retry)
            models, context = _connect_models(plan, http), _create_run_context(plan, directory)
            providers = {
                side: await stack.enter_async_context(spec.open(context))
                for side, spec in plan.participant_specs.items()
            }
            runners.append(EpisodeRunner(plan, models, providers, server, local_server, directory))
        yield runners


@asynccontextmanager
async def open_episode_runner(plan: RunPlan) -> AsyncIterator[EpisodeRunner]:
    """Yield a runner that is ready, for episodes that are not stored."""
    async with HttpClient() as http:
        plan, server = await connect_configured_server(plan, http)
        async with open_episode_runners([(plan, server, Path())], http) as [runner]:
            await runner.check_ready()
            yield runner
