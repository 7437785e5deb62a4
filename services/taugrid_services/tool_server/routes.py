"""The tool server's HTTP routes.

The routes serialize their own JSON for speed, so the response models only document them. A route's `name`
sets its OpenAPI operation id.
"""

from dataclasses import dataclass, fields, replace
from typing import Annotated, Any

from fastapi import APIRouter, Body, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from taugrid.faults.profile import FaultProfile, get_tool_kinds, parse_profile
from taugrid.schema.episode import LedgerEntry
from taugrid_domains.kit.dataset import Dataset
from taugrid_domains.kit.inputs import BadInput, Json
from taugrid_domains.kit.runtime.environment import Outcome
from taugrid_domains.kit.toolkit import exceeds_json_limits
from taugrid_services.common.app import (
    NotFoundError,
    create_authenticated_router,
    create_json_response,
    describe_error_responses,
)
from taugrid_services.tool_server.manager import EpisodeManager
from taugrid_services.tool_server.responses import create_call_response

_KEY_PARAMETER = {"name": "key", "in": "path", "required": True, "schema": {"type": "string"}}
_CALL_TOOL_OPENAPI = {
    "parameters": [
        _KEY_PARAMETER,
        _KEY_PARAMETER | {"name": "name"},
        {"name": "Idempotency-Key", "in": "header", "schema": {"type": "string"}},
    ],
    "requestBody": {"content": {"application/json": {"schema": {"type": "object"}}}},
}


@dataclass
class SideUrls:
    url: str
    mcp_url: str


@dataclass
class Opened:
    id: str
    agent: SideUrls
    user: SideUrls


@dataclass(frozen=True)
class OutcomeWithCalls(Outcome):
    calls: list[LedgerEntry]


@dataclass
class ToolReply:
    content: str
    error: bool


_NOT_FOUND_RESPONSES = describe_error_responses({404: "There is no such episode."})
SIDE_RESPONSES = _NOT_FOUND_RESPONSES | {
    status: {"model": ToolReply, "description": f"An injected fault: {fault}."}
    for status, fault in {429: "a rate limit", 503: "an unavailable service", 504: "a timeout"}.items()
}


class NewEpisode(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    task_id: str
    dataset: str | None = Field(
        None, description="A name or fingerprint. The default is the first one served."
    )
    trial: int = 0
    seed: int = 0
    faults: Json | str | None = Field(None, description="A profile or a preset. The default is the server's.")
    task: Json | None = Field(None, description="A task to use instead of the dataset's task of that id.")
    solo: bool = Field(False, description="Give the agent the user's tools as well.")


def _resolve_task(dataset: Dataset, options: NewEpisode) -> Json:
    if options.task is not None:
        if exceeds_json_limits(options.task):
            raise BadInput("task: the value is nested too deeply, or contains too large a number.")
        return options.task | {"id": options.task_id}
    if options.task_id not in dataset.tasks:
        raise NotFoundError(f'{dataset.name} has no task "{options.task_id[:200]}".')
    return dataset.tasks[options.task_id].model_dump(exclude_unset=True)


def _parse_episode_profile(value: Json | str, dataset: Dataset, *, solo: bool) -> FaultProfile:
    try:
        profile = parse_profile(value, "faults")
    except RecursionError:
        raise BadInput("faults: the value is nested too deeply. Check its brackets.") from None
    profile.validate_tools(get_tool_kinds(dataset, solo=solo), "faults", dataset.name)
    return profile


def create_control_routes(manager: EpisodeManager, token: str) -> APIRouter:
    """Create the routes that open, inspect and delete episodes. They require `token`, which no agent has."""
    router = create_authenticated_router(token, tags=["control"])

    open_errors = describe_error_responses(
        {404: "There is no such task or dataset.", 503: "The server is full."}
    )

    @router.post("/episodes", status_code=201, response_model=Opened, responses=open_errors)
    async def open_episode(options: NewEpisode, request: Request) -> Response:
        """Open an episode, and return each side's URLs."""
        dataset = await manager.datasets.find_dataset(options.dataset)
        if options.task is None:
            manager.datasets.check_tasks_are_unambiguous(options.dataset)
        episode = await manager.open_episode(
            dataset,
            _resolve_task(dataset, options),
            solo=options.solo,
            draw_seed=ascii((options.seed, options.task_id, options.trial)),
            faults=manager.faults
            if options.faults is None
            else _parse_episode_profile(options.faults, dataset, solo=options.solo),
        )
        urls = {side: f"{request.base_url}sides/{key}" for side, key in episode.keys.items()}
        sides = {side: {"url": url, "mcp_url": f"{url}/mcp"} for side, url in urls.items()}
        return create_json_response({"id": episode.id, **sides}, 201)

    @router.get(
        "/episodes/{episode_id}/outcome",
        name="outcome",
        response_model=OutcomeWithCalls,
        responses=_NOT_FOUND_RESPONSES,
    )
    async def get_outcome(episode_id: str) -> Response:
        """Return the state comparison that an episode is scored on, and its ledger without reply contents."""
        episode = await manager.get_by_id(episode_id)
        outcome = episode.compute_outcome()
        outcome_fields = {field.name: getattr(outcome, field.name) for field in fields(outcome)}
        return create_json_response(
            outcome_fields | {"calls": [replace(entry, content=None) for entry in episode.ledger]}
        )

    @router.get(
        "/episodes/{episode_id}/calls",
        name="calls",
        response_model=list[LedgerEntry],
        responses=_NOT_FOUND_RESPONSES,
    )
    async def list_calls(episode_id: str, key: str | None = None) -> Response:
        """Return the ledger, or only the entries with the idempotency key `key`."""
        ledger = (await manager.get_by_id(episode_id)).ledger
        return create_json_response([entry for entry in ledger if key in (None, entry.key)])

    @router.put("/episodes/{episode_id}/faults", response_model=Json, responses=_NOT_FOUND_RESPONSES)
    async def set_faults(episode_id: str, faults: Annotated[Json | str, Body()]) -> Response:
        """Replace the episode's fault profile with a profile or a preset. Rule limits are reset."""
        episode = await manager.get_by_id(episode_id)
        profile = _parse_episode_profile(
            faults, episode.environment.executor.dataset, solo=episode.environment.solo
        )
        await manager.set_faults(episode, profile)
        return create_json_response(profile.to_json())

    @router.delete("/episodes/{episode_id}", status_code=204, responses=_NOT_FOUND_RESPONSES)
    async def delete_episode(episode_id: str) -> Response:
        await manager.delete_episode(episode_id)
        return Response(status_code=204)

    @router.get("/info", name="info")
    async def get_info() -> dict[str, Any]:
        """Return each dataset's fingerprint, each domain's revision, and the default fault profile."""
        fingerprints = await manager.datasets.get_fingerprints()
        revisions = {
            executor.domain.name: executor.domain.revision
            for executor in list(manager.datasets.executors.values())
        }
        return {"datasets": fingerprints, "revisions": revisions, "faults": manager.faults.to_json()}

    return router


def create_side_routes(manager: EpisodeManager) -> APIRouter:
    """Create the routes of a side's tools. The key in the URL is the only credential."""
    router = APIRouter(tags=["side"])

    # This is the hot path, so it bypasses FastAPI's parameter parsing and is documented by hand.
    @router.post("/sides/{key}/tools/{name:path}", response_model=ToolReply, openapi_extra=_CALL_TOOL_OPENAPI)
    async def call_tool(request: Request) -> Response:
        """Call a tool with the body as its arguments. A tool error is a 200 with `error` true."""
        episode, side = await manager.get_by_key(request.path_params["key"])
        idempotency_key = request.headers.get("idempotency-key") or None
        tool, body = request.path_params["name"], await request.body()
        entry = await manager.call_tool(episode, side, tool, body, idempotency_key)
        return create_call_response(entry, {"content": entry.content, "error": entry.error})

    @router.get("/sides/{key}/tools")
    async def list_tools(key: str) -> Response:
        """Return this side's tools as OpenAI function schemas."""
        episode, side = await manager.get_by_key(key)
        return create_json_response(episode.environment.schemas[side])

    return router
