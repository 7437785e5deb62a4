"""The API routes for runs, their episodes and their metrics. All require the token."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Annotated, Any

import orjson
import sqlalchemy as sa
from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Body, Depends, HTTPException, Path, Query, Response
from fastapi.sse import EventSourceResponse, ServerSentEvent

from taugrid.analysis.metrics import metrics
from taugrid.runner.run_info import build_run_info
from taugrid.schema.service_api import ACTIVE, Run
from taugrid_domains.kit.inputs import Json
from taugrid_services.common.app import NotFoundError, create_authenticated_router, describe_error_responses
from taugrid_services.harness_service.planning import apply_server_faults, build_submission_plan
from taugrid_services.harness_service.supervisor import Supervisor
from taugrid_services.harness_service.validation import Submission, validate_submission

_POLL_INTERVAL_SECONDS = 0.25
_MAX_CONCURRENT_JOBS = 2
_MAX_TRIAL = 10**9
_NOT_FOUND_RESPONSES = describe_error_responses({404: "There is no such run."})
_EXAMPLE_SUBMISSION = {"dataset": "fresh-retail", "agent": "oracle", "num_tasks": 5}


def _create_response(body: object) -> Response:
    return Response(orjson.dumps(body, option=orjson.OPT_NON_STR_KEYS), media_type="application/json")


def create_run_routes(supervisor: Supervisor, token: str) -> APIRouter:
    """Create the routes under /runs. Blocking and CPU-heavy work runs in threads."""
    router = create_authenticated_router(token, tags=["runs"])
    registry = supervisor.registry
    planning_limiter, reading_limiter = (
        CapacityLimiter(_MAX_CONCURRENT_JOBS),
        CapacityLimiter(_MAX_CONCURRENT_JOBS),
    )

    def load_run(run_id: str) -> Run:
        return registry.get_run(run_id)

    RequestedRun = Annotated[Run, Depends(load_run)]  # noqa: N806

    async def respond_from_thread(build_body: Callable[[], object]) -> Response:
        return await to_thread.run_sync(lambda: _create_response(build_body()), limiter=reading_limiter)

    def queue_submission(raw_settings: Json) -> Run:
        submission = apply_server_faults(validate_submission(raw_settings), supervisor.config)
        plan = build_submission_plan(submission, supervisor.config)
        return registry.add_run(submission, build_run_info(plan), plan.task_json)

    request_schema = {"schema": Submission.model_json_schema(), "example": _EXAMPLE_SUBMISSION}

    @router.post(
        "/runs",
        status_code=201,
        openapi_extra={"requestBody": {"content": {"application/json": request_schema}}},
    )
    async def submit_run(submission: Annotated[dict[str, Any], Body()]) -> Run:
        """Validate and queue a run. The settings are the flags of `taugrid run`, with underscores."""
        run = await to_thread.run_sync(queue_submission, submission, limiter=planning_limiter)
        supervisor.wake_scheduler()
        return run

    @router.get("/runs")
    def list_runs(
        limit: Annotated[int, Query(ge=1, le=1000)] = 100, offset: Annotated[int, Query(ge=0, le=10**9)] = 0
    ) -> dict[str, list[Run]]:
        """List runs, newest first."""
        return {"runs": registry.list_runs(limit, offset)}

    @router.get("/runs/{run_id}", responses=_NOT_FOUND_RESPONSES)
    async def get_run(run: RequestedRun) -> Run:
        return run

    @router.get("/runs/{run_id}/events", response_class=EventSourceResponse, responses=_NOT_FOUND_RESPONSES)
    async def follow_run(run: RequestedRun) -> AsyncIterator[ServerSentEvent]:
        """Stream the run now and after each change, until the run ends or the service stops."""
        last_sent = None
        while not supervisor.shutting_down.is_set():
            if run != last_sent:
                yield ServerSentEvent(data=run, event="run")
                last_sent = run
            if run.state not in ACTIVE:
                return
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)
            with suppress(sa.exc.SQLAlchemyError):  # The run survives a store outage, so keep polling.
                run = await to_thread.run_sync(load_run, run.id)

    @router.post(
        "/runs/{run_id}/cancel",
        responses=_NOT_FOUND_RESPONSES | describe_error_responses({409: "The run has already ended."}),
    )
    async def cancel_run(run: RequestedRun) -> Run:
        """Stop a run. Its finished episodes are kept."""
        await to_thread.run_sync(registry.transition_run, run.id, ACTIVE, "cancelled")
        if (run := await to_thread.run_sync(load_run, run.id)).state != "cancelled":
            raise HTTPException(409, f"run {run.id} is {run.state}, so there is nothing to cancel.")
        await supervisor.stop_run(run.id)
        return await to_thread.run_sync(load_run, run.id)

    @router.post("/runs/{run_id}/resume", responses=_NOT_FOUND_RESPONSES)
    async def resume_run(run: RequestedRun) -> Run:
        """Queue a run again for its missing and unscored episodes. An active or done run is unchanged."""
        await to_thread.run_sync(
            registry.transition_run, run.id, ("cancelled", "incomplete", "failed"), "queued"
        )
        supervisor.wake_scheduler()
        return await to_thread.run_sync(load_run, run.id)

    @router.get("/runs/{run_id}/metrics", responses=_NOT_FOUND_RESPONSES)
    async def get_metrics(run: RequestedRun) -> Response:
        """Return the output of `taugrid metrics --json` for the episodes so far."""
        return await respond_from_thread(
            lambda: metrics(registry.get_store(run.id).stream_results(transcripts=False))
        )

    @router.get("/runs/{run_id}/plan", responses=_NOT_FOUND_RESPONSES)
    async def get_plan(run: RequestedRun) -> Response:
        """Return the run's effective settings and policy as `info`, and its `tasks`."""
        store = registry.get_store(run.id)
        return await respond_from_thread(lambda: {"info": store.get_run_info(), "tasks": store.get_tasks()})

    @router.get("/runs/{run_id}/episodes", responses=_NOT_FOUND_RESPONSES)
    async def list_episodes(
        run: RequestedRun,
        after: Annotated[
            str | None, Query(pattern=r"^[0-9]{1,9}:[^\x00]+$", description="The last page's `next`.")
        ] = None,
        limit: Annotated[int, Query(ge=1, le=1000)] = 100,
        transcripts: Annotated[bool, Query(description="Include transcripts and ledgers.")] = False,
    ) -> Response:
        """Return a page of `episodes`, ordered by task id and trial. `next` is null on the last page."""

        def build_page() -> Json:
            trial, _, task_id = (after or "").partition(":")
            start = (task_id, int(trial)) if after else None
            episodes = registry.get_store(run.id).list_episodes(start, limit + 1, transcripts=transcripts)
            last_episode = episodes[limit - 1] if len(episodes) > limit else None
            cursor = last_episode and f"{last_episode.trial}:{last_episode.task_id}"
            return {"episodes": episodes[:limit], "next": cursor}

        return await respond_from_thread(build_page)

    @router.get(
        "/runs/{run_id}/episodes/{task_id:path}/{trial}",
        responses=describe_error_responses({404: "There is no such run or episode."}),
    )
    def get_episode(
        run: RequestedRun, task_id: str, trial: Annotated[int, Path(ge=0, le=_MAX_TRIAL)]
    ) -> Response:
        """Return one episode with its transcript and ledger."""
        if task_id.isprintable():
            with suppress(sa.exc.NoResultFound):
                return _create_response(registry.get_store(run.id).get_episode(task_id, trial))
        raise NotFoundError(f"run {run.id} has recorded no such task and trial.")

    return router
