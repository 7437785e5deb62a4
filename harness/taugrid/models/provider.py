"""The provider protocols, and the classification of provider errors."""

import re
from collections.abc import AsyncGenerator, Container
from typing import NamedTuple, Protocol

from taugrid.util.errors import Outage, RequestTimeoutError
from taugrid.util.http import ConnectionFailedError
from taugrid_domains.kit.inputs import Json

NO_STATUS = 0
"""The status of an error that has none: one inside a 200 response or a stream."""
SERVER_FINISH_REASONS = frozenset(
    {"error", "abort", "aborted", "cancelled", "insufficient_system_resource", "network_error", "timeout"}
)

_MAX_QUOTED_CHARACTERS = 600


class ContextOverflowError(Exception):
    """The conversation exceeds the model's context window."""


class InvalidGenerationError(Exception):
    """The provider reported the model's output as an error."""


class MalformedCallError(InvalidGenerationError):
    """The provider could not parse the model's tool call. The message is the call, if it was returned."""


class BlockedOutputError(InvalidGenerationError):
    """The provider's content filter removed the model's output."""


class ModelOutageError(Outage):
    """A failed model request, with the `cause` that its retry is counted under."""

    def __init__(
        self, cause: str, message: str, *, permanent: bool = False, retry_after: float | None = None
    ) -> None:
        super().__init__(message, permanent=permanent, retry_after=retry_after)
        self.cause = cause


class RequestRejectedError(ModelOutageError):
    """The provider rejected the request, so an identical retry cannot succeed."""

    def __init__(self, status: int, message: str, cause: str = "rejected") -> None:
        super().__init__(cause, _add_status(status, message), permanent=True)
        self.status = status


class _ClassificationRule(NamedTuple):
    cause: str
    statuses: Container[int]
    pattern: re.Pattern[str]


def _make_rule(cause: str, statuses: Container[int], *patterns: str) -> _ClassificationRule:
    return _ClassificationRule(cause, statuses, re.compile("|".join(patterns), re.IGNORECASE))


_ANY_STATUS = range(1000)
_SERVER_STATUSES = frozenset({NO_STATUS, *range(500, 1000)})
_REQUEST_STATUSES = frozenset({NO_STATUS, 400, 413, 422, 424})
# A server that renders a chat template reports the template's exception as a 500.
_TEMPLATE_STATUSES = _REQUEST_STATUSES | {500}

# The first rule that matches the status and the text (error code, type and message) decides.
_RULES = (
    _make_rule(
        "quota", _ANY_STATUS, "insufficient_quota", "credit balance is too low", "insufficient balance"
    ),
    _make_rule("quota", {402}),
    _make_rule("rate_limit", {429}),
    # Before the other patterns, since these messages quote the model's output.
    _make_rule(
        "malformed_call",
        _ANY_STATUS,
        "tool_use_failed|output_parse_failed|tool call validation failed",  # Groq
        r"error parsing tool call|XML syntax error on line|expected element type <",  # Ollama
        r"failed to parse (tool call|input at pos)|output that does not match the expected",  # llama.cpp
        "malformed_(function_call|response)|unexpected_tool_call|too_many_tool_calls",  # Gemini
        "malformed_(tool_use|model_output)|invalid sequence as part of ToolUse",  # Bedrock
        "invalid[ _]tool[ _]generation|failed to generate (a valid )?tool[ _]call",
        "unexpected tokens remaining in message header",  # vLLM with gpt-oss
    ),
    _make_rule("malformed_call", {500}, r"invalid character '.{1,2}' (after|in string)"),  # Ollama
    _make_rule("blocked_output", _REQUEST_STATUSES, "output blocked by content filter", "output data may"),
    _make_rule("rate_limit", _REQUEST_STATUSES, r"rate[ _]?limit|tokens per min|throttl|too many requests"),
    # The cache that concurrent requests share is full. The same request fits later.
    _make_rule("server_error", _SERVER_STATUSES, "context size has been exceeded", "KV cache"),
    # A 5xx is an overflow only if it has the error code, or states the limit.
    _make_rule(
        "overflow",
        _REQUEST_STATUSES | _SERVER_STATUSES,
        "context_length_exceeded|exceed_context_size_error|model_context_window_exceeded",
        r"maximum (context|prompt) length is \d|prompt is too long: \d|\d tokens\) (exceeds|is longer than)",
        "tokens to keep from the initial prompt",  # LM Studio
    ),
    _make_rule(
        "overflow",
        _REQUEST_STATUSES,
        "context[ _](length|size|window|limit)|max_model_len|maximum model length",
        r"(prompt|input)( is| token length)? too long|prompt exceeds max",
        r"(input|prompt) (length|tokens?)\b.{0,60}\bexceed|maximum (allowed )?input length",
        r"tokens \+ `?max_(new_)?tokens|`inputs` must have less than",  # TGI
        "reduce the length of the messages|exceeded model token limit|too many input tokens",
        "range of input length|too many tokens: |request_too_large",
    ),
    # Rejections that `adaptation.py` can repair.
    _make_rule(
        "stale_reasoning", _REQUEST_STATUSES, "invalid .signature. in .thinking", "invalid_encrypted_content"
    ),
    _make_rule("missing_reasoning", _REQUEST_STATUSES, r"reasoning_content.{0,40}(passed back|is missing)"),
    _make_rule(
        "message_order",
        _TEMPLATE_STATUSES,
        r"first (non-system )?(message|turn).{0,60}\buser|(start|begin) with a user|roles must alternate",
        "at least one (non-system |user )?message|no user query|contents is not specified",
        "function call turn comes immediately after a user turn",
    ),
    _make_rule(
        "stream_required",
        _REQUEST_STATUSES,
        r"requires? stream|only supports? stream|stream\W{0,3} must be (set to )?true|streaming is required",
    ),
    _make_rule("timeout", {408, 504, 524}),
    _make_rule("server_error", _SERVER_STATUSES | {409, 424, 425, 498, 499}),
)
_RETRIED_CAUSES = frozenset({"rate_limit", "server_error", "timeout"})


def _add_status(status: int, message: str) -> str:
    return f"HTTP {status}: {message}" if status else message


def classify_error(status: int, text: str) -> str:
    """Return the cause of the error with this HTTP `status`, whose code and message are in `text`."""
    matches = (rule.cause for rule in _RULES if status in rule.statuses and rule.pattern.search(text))
    return next(matches, "rejected")


def build_provider_error(
    status: int, message: str, retry_after: float | None = None, *, code: str = "", generation: str = ""
) -> Exception:
    """Return the exception for a provider's error.

    Args:
        status: The HTTP status, or `NO_STATUS`.
        message: The error message, already redacted.
        retry_after: The delay in seconds that the provider requested.
        code: The provider's error code and type.
        generation: The model's output, if the error includes it.
    """
    cause = classify_error(status, f"{code} {message}")
    message = message[:_MAX_QUOTED_CHARACTERS]
    if cause == "overflow":
        return ContextOverflowError(message)
    if cause == "malformed_call":
        return MalformedCallError(generation or message)
    if cause == "blocked_output":
        return BlockedOutputError(message)
    if cause in _RETRIED_CAUSES:
        return ModelOutageError(cause, _add_status(status, message), retry_after=retry_after)
    return RequestRejectedError(status, message, cause)


def get_cause(outage: Outage) -> str:
    """Return the cause under which a retry of `outage` is counted."""
    if isinstance(outage, ModelOutageError):
        return outage.cause
    if isinstance(outage, RequestTimeoutError):
        return "timeout"
    return "connection" if isinstance(outage, ConnectionFailedError) else "invalid_response"


class Provider(Protocol):
    """A source of chat completions. Providers do not retry."""

    address: str | None
    """Where the model is served, if that is known. It holds no credential."""

    async def create_completion(self, request: Json, timeout_seconds: float) -> tuple[Json, float | None]:
        """Send one request. Return the OpenAI-style completion, and its cost if the provider knows it."""


class NetworkProvider(Provider, Protocol):
    """A provider that is reached over the network."""

    def stream_completion(self, request: Json, timeout_seconds: float) -> AsyncGenerator[Json, None]:
        """Send one request and yield OpenAI-style chunks. The last may be the whole completion."""

    def get_cost(self, usage: Json) -> float | None:
        """Return the cost of a completion with this OpenAI-style `usage`, if the price is known."""
