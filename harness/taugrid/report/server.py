"""The live report, for `taugrid view` and the harness service. It updates while a run is in progress."""

import secrets
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

import orjson
from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request, Response
from starlette.middleware.trustedhost import TrustedHostMiddleware

from taugrid.diagnosis import Evidence, open_evidence
from taugrid.formats.files import RUN_FILE, find_main_file
from taugrid.report.page import render_content, render_page
from taugrid.report.runs import RunReport, format_run_letter
from taugrid.store.run_store import RunStore, open_store
from taugrid_domains.kit.inputs import BadInput

# Seconds of cooldown per second spent reading the sources, so that viewing a run barely slows it.
_COOLDOWN_FACTOR = 3

_RESPONSE_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class LiveSource(NamedTuple):
    """A run or results file that may change while it is viewed."""

    get_version: Callable[[], object]
    """Returns a cheap value that changes whenever the source does."""
    load_evidence: Callable[[], Evidence]


def get_store_version(store: RunStore) -> object:
    """Return a value that changes whenever the run in `store` does."""
    return store.get_run_info(), store.get_episode_statuses()


def create_path_source(path: Path, dataset: str | None = None) -> LiveSource:
    """Create the live source of the run directory or results file at `path`."""

    def get_version() -> object:
        if (file := find_main_file(path)) is None or not file.is_file():
            return None
        if file.name != RUN_FILE:
            return file.stat().st_mtime_ns, file.stat().st_size
        with open_store(file.parent) as store:
            return get_store_version(store)

    return LiveSource(get_version, lambda: open_evidence(path, dataset))


class Snapshot(NamedTuple):
    version: str
    runs: list[RunReport]


class LiveRuns:
    """A thread-safe cache of the reports of live sources."""

    def __init__(self, sources: Sequence[LiveSource]) -> None:
        self._sources = sources
        self._reports: dict[int, tuple[object, RunReport]] = {}
        self._version = ""
        self._cooldown_end = 0.0
        self._lock = threading.Lock()

    def get_snapshot(self) -> Snapshot:
        """Return the current reports. Outside the cooldown, the sources that changed are reloaded first."""
        with self._lock:
            if (start_time := time.monotonic()) >= self._cooldown_end:
                for index, source in enumerate(self._sources):
                    source_version = source.get_version()
                    if index not in self._reports or self._reports[index][0] != source_version:
                        self._reports[index] = (
                            source_version,
                            RunReport(format_run_letter(index), source.load_evidence()),
                        )
                        self._version = secrets.token_hex(8)
                self._cooldown_end = time.monotonic() + _COOLDOWN_FACTOR * (time.monotonic() - start_time)
            return Snapshot(self._version, [run for _, run in self._reports.values()])


def create_html_response(page: str, status: int = 200) -> Response:
    return Response(page.encode(errors="replace"), status, _RESPONSE_HEADERS, "text/html")


def _create_json_response(body: object, status: int = 200) -> Response:
    return Response(orjson.dumps(body), status, _RESPONSE_HEADERS, "application/json")


def create_page_routes(get_live_runs: Callable[..., LiveRuns]) -> APIRouter:
    """Create the routes of a live page.

    Args:
        get_live_runs: A FastAPI dependency. It may take path parameters from the router's prefix.
    """
    router = APIRouter(include_in_schema=False)

    def get_snapshot(live_runs: Annotated[LiveRuns, Depends(get_live_runs)]) -> Snapshot:
        return live_runs.get_snapshot()

    CurrentSnapshot = Annotated[Snapshot, Depends(get_snapshot)]  # noqa: N806

    @router.get("/")
    def get_page(snapshot: CurrentSnapshot) -> Response:
        return create_html_response(render_page(snapshot.runs, version=snapshot.version))

    @router.get("/content")
    def get_content(snapshot: CurrentSnapshot, since: str = "") -> Response:
        return _create_json_response(
            None if since == snapshot.version else render_content(snapshot.runs, version=snapshot.version)
        )

    @router.get("/episode")
    def get_episode(snapshot: CurrentSnapshot, key: str) -> Response:
        for run in snapshot.runs:
            if report := run.episodes.get(key):
                return _create_json_response(report.build_detail())
        raise HTTPException(404, "there is no such episode.")

    @router.get("/search")
    def search_episodes(snapshot: CurrentSnapshot, run: str, text: str) -> Response:
        query = text.lower()
        episodes = (
            item for report in snapshot.runs if report.letter == run for item in report.episodes.items()
        )
        return _create_json_response([key for key, episode in episodes if query in episode.search_text])

    return router


async def _handle_unreadable_source(_: Request, error: Exception) -> Response:
    return _create_json_response({"detail": str(error)}, 503)


def create_view_app(live_runs: LiveRuns, prefix: str) -> FastAPI:
    """Create the app of `taugrid view`, which serves `live_runs` under `prefix` to loopback host names."""
    app = FastAPI(openapi_url=None)
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"], www_redirect=False)
    app.add_exception_handler(BadInput, _handle_unreadable_source)
    app.include_router(create_page_routes(lambda: live_runs), prefix=prefix)
    return app
