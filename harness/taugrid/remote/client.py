"""The HTTP client of the harness service."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, cast
from urllib.parse import quote

import httpx
import orjson

from taugrid.analysis.types import RunMetrics
from taugrid.schema.service_api import ACTIVE, Run
from taugrid.util.errors import Outage
from taugrid.util.http import JSON_HEADERS, parse_url, strip_credentials
from taugrid.util.retry import RetryPolicy
from taugrid_domains.kit.inputs import BadInput, Json

# The service plans a submission before it responds, which may download a dataset.
_REQUEST_TIMEOUT = httpx.Timeout(600, connect=15)
# The event stream sends data at least every 15 seconds.
_FOLLOW_TIMEOUT = httpx.Timeout(60, connect=15)
_RECONNECT_POLICY = RetryPolicy(max_retries=25, delay=0.25)
_RUNS_PER_PAGE = 200
_NO_PROXY_PATTERNS = ("all://127.0.0.1", "all://localhost", "all://[::1]")


class ServiceClient:
    """A synchronous client of the harness service at `address`.

    Methods raise `Outage` for a connection failure or a 5xx response, and `BadInput` for other failures.
    """

    def __init__(self, address: str, token: str) -> None:
        url = parse_url(address, "--service")
        if not (token.isascii() and token.isprintable()):
            raise BadInput("TAUGRID_TOKEN must be plain ASCII text. Copy it again.")
        self.address = strip_credentials(url).rstrip("/")
        self._http = httpx.Client(
            base_url=self.address,
            headers=JSON_HEADERS | {"Authorization": f"Bearer {token}"},
            timeout=_REQUEST_TIMEOUT,
            mounts=dict.fromkeys(_NO_PROXY_PATTERNS),
        )

    def close(self) -> None:
        self._http.close()

    @contextmanager
    def _open_response(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        try:
            with self._http.stream(method, path, **options) as response:
                if not response.is_success:
                    raise self._build_error(response)
                yield response
        except httpx.HTTPError as error:
            raise Outage(
                f"no harness service answers at {self.address}: {error or type(error).__name__}. "
                "Start one with `taugrid service`, or set --service to another URL."
            ) from None
        except ValueError:
            raise BadInput(
                f"{self.address} is not a harness service. Set --service to the URL of one."
            ) from None

    def _build_error(self, response: httpx.Response) -> Exception:
        if response.status_code == httpx.codes.UNAUTHORIZED:
            return BadInput(
                f"the service at {self.address} rejected the token. Set TAUGRID_TOKEN to the service's token."
            )
        message = f"{self.address} returned HTTP {response.status_code}. Check --service."
        if response.status_code == httpx.codes.REQUEST_ENTITY_TOO_LARGE:
            message = "the submission is too large for the service. Send fewer tasks."
        with suppress(ValueError, LookupError, TypeError):
            if (detail := orjson.loads(response.read())["detail"]) != response.reason_phrase:
                message = str(detail)
        return Outage(message) if response.is_server_error else BadInput(message)

    def _request_json(self, method: str, path: str, **options: Any) -> Json:
        with self._open_response(method, path, **options) as response:
            return dict(orjson.loads(response.read()))

    def _request_run(self, method: str, path: str, **options: Any) -> Run:
        with self._open_response(method, path, **options) as response:
            return Run.model_validate_json(response.read())

    def submit_run(self, submission: Json) -> Run:
        return self._request_run("POST", "/runs", content=orjson.dumps(submission))

    def list_runs(self) -> list[Run]:
        """Return all runs, newest first."""
        runs_by_id: dict[str, Run] = {}
        while True:
            page = self._request_json(
                "GET", "/runs", params={"limit": _RUNS_PER_PAGE, "offset": len(runs_by_id)}
            )["runs"]
            runs_by_id |= {run["id"]: Run.model_validate(run) for run in page}
            if len(page) < _RUNS_PER_PAGE:
                return list(runs_by_id.values())

    def get_run(self, run_id: str) -> Run:
        return self._request_run("GET", _build_run_path(run_id))

    def cancel_run(self, run_id: str) -> Run:
        return self._request_run("POST", f"{_build_run_path(run_id)}/cancel")

    def resume_run(self, run_id: str) -> Run:
        return self._request_run("POST", f"{_build_run_path(run_id)}/resume")

    def get_metrics(self, run_id: str) -> RunMetrics:
        return cast(RunMetrics, self._request_json("GET", f"{_build_run_path(run_id)}/metrics"))

    def get_plan(self, run_id: str) -> Json:
        return self._request_json("GET", f"{_build_run_path(run_id)}/plan")

    def iterate_episodes(self, run_id: str) -> Iterator[Json]:
        """Yield every episode of the run, including its transcript."""
        query: Json = {"transcripts": True}
        while True:
            page = self._request_json("GET", f"{_build_run_path(run_id)}/episodes", params=query)
            yield from page["episodes"]
            if page["next"] is None:
                return
            query["after"] = page["next"]

    def follow_run(self, run_id: str, on_disconnect: Callable[[], None]) -> Iterator[Run]:
        """Yield the run's state after each change until the run ends, reconnecting after failures.

        Args:
            run_id: The run to follow.
            on_disconnect: Called once each time the connection is lost.
        """
        failure_count = 0
        while True:
            try:
                with self._open_response(
                    "GET", f"{_build_run_path(run_id)}/events", timeout=_FOLLOW_TIMEOUT
                ) as response:
                    for event in _iterate_events(response):
                        failure_count = 0
                        yield (run := Run.model_validate_json(event))
                        if run.state not in ACTIVE:
                            return
                raise Outage(
                    f"the service at {self.address} stopped. Follow the run again after it restarts."
                )
            except Outage:
                if failure_count >= _RECONNECT_POLICY.max_retries:
                    raise
            if not failure_count:
                on_disconnect()
            time.sleep(_RECONNECT_POLICY.compute_delay(failure_count))
            failure_count += 1


def _build_run_path(run_id: str) -> str:
    return f"/runs/{quote(run_id, safe='', errors='replace')}"


def _iterate_events(response: httpx.Response) -> Iterator[bytes]:
    """Yield the data line of each server-sent event. `iter_lines` would also split lines at U+2028."""
    partial_line = b""
    for chunk in response.iter_bytes():
        *lines, partial_line = (partial_line + chunk).split(b"\n")
        yield from (line.removeprefix(b"data:") for line in lines if line.startswith(b"data:"))
