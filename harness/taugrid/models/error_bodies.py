"""Extracting the error from a provider's response, for `build_provider_error` to classify."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import orjson

from taugrid.models.provider import NO_STATUS, build_provider_error, classify_error
from taugrid.util.http import parse_retry_after
from taugrid_domains.kit.inputs import Json

Redact = Callable[[str], str]

_MAX_ERROR_CHARACTERS = 20_000
_NORMAL_FINISH_REASONS = frozenset({"", "stop", "tool_calls", "length"})
_STATUS_BY_ERROR_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
}
_DELAY_IN_MESSAGE = re.compile(r"(?:retry|try again) (?:in|after) (\d+(?:\.\d+)?) ?s", re.IGNORECASE)
_GENERATION_IN_MESSAGE = re.compile(
    r"raw='(.*)', err=|Malformed function call: (.*)|parse input at pos \d+: (.*)", re.DOTALL
)


def parse_body(content: str | bytes) -> Any:
    """Return the JSON value in `content`, or else its text."""
    with suppress(orjson.JSONDecodeError):
        return orjson.loads(content)
    return content if isinstance(content, str) else content.decode(errors="replace")


def _get_error_fields(body: Any) -> Json:
    if isinstance(body, list) and body:  # Gemini's OpenAI-compatible endpoint wraps the body in a list.
        body = body[0]
    if not isinstance(body, dict):
        return {"message": body}
    if isinstance(error := body.get("error"), dict):
        return error
    return {**body, "message": body.get("message") or error}


def _get_message(error: Json) -> str:
    message = str(error.get("message") or error.get("detail") or error)
    metadata = error.get("metadata")  # OpenRouter puts the upstream provider's error here.
    return f"{message}: {metadata['raw']}" if isinstance(metadata, dict) and "raw" in metadata else message


def _get_inner_status(error: Json) -> int:
    for name in ("code", "status", "status_code", "http_status_code"):
        if re.fullmatch("[45][0-9][0-9]", value := str(error.get(name))):
            return int(value)
    return _STATUS_BY_ERROR_TYPE.get(str(error.get("type")), NO_STATUS)


def _get_retry_delay(error: Json, message: str) -> float | None:
    with suppress(AttributeError, StopIteration, TypeError, ValueError):  # google.rpc.RetryInfo
        delays = (detail["retryDelay"] for detail in error.get("details", ()) if "retryDelay" in detail)
        return float(next(delays).removesuffix("s"))
    return float(match[1]) if (match := _DELAY_IN_MESSAGE.search(message)) else None


def read_error(status: int, body: Any, headers: Mapping[str, str], redact: Redact) -> Exception:
    """Return the exception for an error `body`. If `status` is `NO_STATUS`, use the status in the body."""
    error = _get_error_fields(body)
    message = redact(_get_message(error))[:_MAX_ERROR_CHARACTERS]
    if not (generation := error.get("failed_generation")):
        generation = "".join(match.groups("")) if (match := _GENERATION_IN_MESSAGE.search(message)) else ""
    return build_provider_error(
        status or _get_inner_status(error),
        message,
        parse_retry_after(headers) or _get_retry_delay(error, message),
        code=" ".join(str(error[name]) for name in ("code", "type", "error_type") if error.get(name)),
        generation=redact(str(generation))[:_MAX_ERROR_CHARACTERS],
    )


def get_first_choice(body: Json, name: str = "choices") -> Json:
    """Return the first object in the list `body[name]`, or {} if there is none."""
    choices = body.get(name)
    return choices[0] if isinstance(choices, list) and choices and isinstance(choices[0], dict) else {}


def get_finish_reason(body: Json) -> str:
    """Return the native finish reason, in OpenAI's, Gemini's, Anthropic's or Bedrock's format."""
    choice = get_first_choice(body)
    return str(
        choice.get("native_finish_reason")
        or choice.get("finish_reason")
        or get_first_choice(body, "candidates").get("finishReason")
        or body.get("stop_reason")
        or body.get("stopReason")
        or ""
    )


def check_body(body: Any, redact: Redact) -> None:
    """Raise the error, if any, that the body of a 200 response or a stream chunk reports."""
    if not isinstance(body, dict):
        return
    reason = get_finish_reason(body)
    if reason not in _NORMAL_FINISH_REASONS and classify_error(NO_STATUS, reason) in (
        "malformed_call",
        "overflow",
    ):
        message = get_first_choice(body, "candidates").get("finishMessage") or reason
        raise read_error(NO_STATUS, {"code": reason, "message": message}, {}, redact)
    for part in (body, get_first_choice(body)):
        if part.get("error") or part.get("object") == "error":
            raise read_error(NO_STATUS, part, {}, redact)
