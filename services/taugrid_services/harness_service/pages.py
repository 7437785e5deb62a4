"""The HTML report pages of the service's runs. All require the token."""

import hmac
import secrets
from functools import lru_cache, partial
from pathlib import Path
from typing import Annotated
from urllib.parse import parse_qs

from fastapi import APIRouter, Cookie, Depends, Header, HTTPException, Query, Request, Response
from fastapi.responses import RedirectResponse
from jinja2 import Template

from taugrid.diagnosis import Evidence
from taugrid.report.page import load_templates
from taugrid.report.server import (
    LiveRuns,
    LiveSource,
    create_html_response,
    create_page_routes,
    get_store_version,
)
from taugrid.store.run_store import RunStore
from taugrid_services.harness_service.registry import RunRegistry

_PREFIX = "/view"
_COOKIE_NAME = "taugrid_view"
_MAX_LISTED_RUNS = 100
_MAX_CACHED_REPORTS = 4


def _load_evidence(store: RunStore) -> Evidence:
    return Evidence(store.load_results())


def _matches_secret(value: str, expected: str) -> bool:
    return secrets.compare_digest(value.encode(errors="replace"), expected.encode())


def create_view_routes(registry: RunRegistry, token: str) -> APIRouter:
    """Create the routes under /view. A browser posts `token` once for a cookie that is valid only there."""
    router = APIRouter(prefix=_PREFIX, include_in_schema=False)
    cookie = hmac.new(token.encode(), b"view", "sha256").hexdigest()
    index_template: Template = load_templates().from_string(
        Path(__file__).with_name("pages.html").read_text("utf-8")
    )

    def is_signed_in(
        request_cookie: Annotated[str, Cookie(alias=_COOKIE_NAME)] = "",
        authorization: Annotated[str, Header()] = "",
    ) -> bool:
        return _matches_secret(request_cookie, cookie) or _matches_secret(authorization, f"Bearer {token}")

    SignedIn = Annotated[bool, Depends(is_signed_in)]  # noqa: N806

    def render_sign_in(*, token_rejected: bool = False) -> Response:
        return create_html_response(index_template.render(runs=None, token_rejected=token_rejected), 401)

    @router.get("/")
    def list_runs(signed_in: SignedIn, run: Annotated[list[str] | None, Query()] = None) -> Response:
        if not signed_in:
            return render_sign_in()
        if run:
            run_ids = ",".join(registry.get_run(run_id).id for run_id in run)
            return RedirectResponse(f"{_PREFIX}/{run_ids}/", 303)
        return create_html_response(index_template.render(runs=registry.list_runs(_MAX_LISTED_RUNS)))

    @router.post("/")
    async def sign_in(request: Request) -> Response:
        form = parse_qs((await request.body()).decode(errors="replace"))
        if not _matches_secret(form.get("token", [""])[0].strip(), token):
            return render_sign_in(token_rejected=True)
        response = RedirectResponse(f"{_PREFIX}/", 303)
        is_https = request.url.scheme == "https"
        response.set_cookie(
            _COOKIE_NAME, cookie, path=_PREFIX, secure=is_https, httponly=True, samesite="strict"
        )
        return response

    @lru_cache(_MAX_CACHED_REPORTS)
    def get_live_runs(run_ids: str) -> LiveRuns:
        unique_ids = dict.fromkeys(run_ids.split(","))
        stores = [registry.get_store(registry.get_run(run_id).id) for run_id in unique_ids]
        return LiveRuns(
            [
                LiveSource(partial(get_store_version, store), partial(_load_evidence, store))
                for store in stores
            ]
        )

    def require_live_runs(
        run_ids: str, signed_in: SignedIn, accept: Annotated[str, Header()] = ""
    ) -> LiveRuns:
        if signed_in:
            return get_live_runs(run_ids)
        if "text/html" in accept:
            raise HTTPException(303, headers={"Location": f"{_PREFIX}/"})
        raise HTTPException(401, f"Sign in at {_PREFIX}/, or send the token.", {"WWW-Authenticate": "Bearer"})

    router.include_router(create_page_routes(require_live_runs), prefix="/{run_ids}")
    return router
