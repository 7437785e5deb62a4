"""The provider for every model that `openai_compatible` does not handle. Importing this module is slow."""

import asyncio
import logging
import os
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, suppress
from copy import deepcopy
from functools import cache, partial
from http import HTTPStatus
from typing import Any

import httpx

from taugrid.models.arguments import is_sampling_argument
from taugrid.models.error_bodies import Redact, check_body, get_finish_reason, parse_body, read_error
from taugrid.models.provider import SERVER_FINISH_REASONS, ContextOverflowError, RequestRejectedError
from taugrid.util.errors import Outage, RequestTimeoutError
from taugrid.util.http import ConnectionFailedError
from taugrid.util.redaction import redact_secrets, remove_secrets
from taugrid_domains.kit.inputs import Json

# These must be set before litellm is imported. Otherwise it downloads files and searches for a .env to load.
os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
os.environ.setdefault("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "True")
os.environ.setdefault("LITELLM_MODE", "PRODUCTION")

import litellm

litellm.suppress_debug_info = True  # It would print to standard output.
litellm.disable_hf_tokenizer_download = True

_PLACEHOLDER_API_KEY = "EMPTY"
# The provider_specific_fields that litellm's Responses API bridge reads back.
_RESPONSES_FIELDS = ("phase", "openai_responses_replay", "persistent_reasoning_items")

log = logging.getLogger(__name__)


def get_provider_name(model_name: str) -> str:
    """Return the provider that litellm routes `model_name` to, or `model_name` if litellm knows none."""
    with suppress(litellm.exceptions.BadRequestError):
        return str(litellm.get_llm_provider(model_name)[1])
    return model_name


def _find_dropped_arguments(model_name: str, arguments: Json) -> list[str]:
    """Return the sampling arguments that have no effect on the request that litellm builds."""
    model, provider, *_ = litellm.get_llm_provider(model_name)
    arguments = {name: value for name, value in arguments.items() if value is not None}

    def map_arguments(omitted_name: str | None = None) -> Json:
        options = {name: deepcopy(value) for name, value in arguments.items() if name != omitted_name}
        options |= {"model": model.removeprefix("responses/"), "custom_llm_provider": provider}
        return dict(litellm.utils.get_optional_params(**options, drop_params=True))

    # Providers rename arguments, so a missing name alone does not show that an argument was dropped.
    mapped_arguments = map_arguments()
    return [
        name
        for name in sorted(filter(is_sampling_argument, arguments))
        if name not in mapped_arguments and map_arguments(name) == mapped_arguments
    ]


@cache  # Several roles, or the runs of a sweep, may use the same model.
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def _allow_streaming(model_name: str) -> None:
    """Register the model, since litellm's Responses API bridge streams only the models in its table."""
    provider, separator, name = model_name.partition("/responses/")
    if separator and not {name, f"{provider}/{name}"} & litellm.model_cost.keys():
        entry = {"litellm_provider": provider, "mode": "responses", "supports_native_streaming": True}
        litellm.register_model({f"{provider}/{name}": entry})


class _WireResponse:
    """The body of a successful response as the provider sent it, from litellm's logging callback."""

    def __init__(self) -> None:
        self.body: Json = {}

    def record(self, details: Json) -> None:
        text = details.get("original_response")
        if isinstance(text, str) and isinstance(body := parse_body(text), dict):
            self.body = body


def _get_causes(error: BaseException | None) -> Iterator[BaseException]:
    seen_ids = set()
    while error and id(error) not in seen_ids:
        seen_ids.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _translate_error(error: Exception, redact: Redact, timeout_seconds: float) -> Exception:
    """Convert a litellm error. Prefer the HTTP response, since litellm changes statuses and drops fields."""
    causes = list(_get_causes(error))
    for cause in reversed(causes):
        if isinstance(cause, httpx.HTTPStatusError):
            with suppress(httpx.ResponseNotRead):
                response = cause.response
                return read_error(
                    response.status_code, parse_body(response.content), response.headers, redact
                )
    if isinstance(error, TimeoutError | litellm.exceptions.Timeout):
        return RequestTimeoutError(f"no answer within {timeout_seconds:g} s")
    if any(isinstance(cause, httpx.TransportError | ConnectionError) for cause in causes):
        return ConnectionFailedError(f"the connection failed: {redact(str(error))}")
    bodies = (body for cause in causes if isinstance(body := getattr(cause, "body", None), dict))
    status = getattr(error, "status_code", None)
    if isinstance(status, int) and status < HTTPStatus.BAD_REQUEST:
        return Outage("the reply is not a chat completion")
    translated = read_error(
        status if isinstance(status, int) else 400,
        next(bodies, None) or str(error),
        getattr(error, "litellm_response_headers", None) or {},
        redact,
    )
    if isinstance(translated, RequestRejectedError) and isinstance(
        error, litellm.exceptions.ContextWindowExceededError
    ):
        return ContextOverflowError(str(translated))
    return translated


def _to_wire_format(response: Any, wire_body: Json, redact: Redact) -> Json:
    """Convert a completion or a chunk to JSON, restoring the fields that litellm renames or replaces."""
    body: Json = response.model_dump(warnings=False)
    body["model"] = (
        wire_body.get("model")
        or wire_body.get("modelVersion")
        or response._hidden_params.get("provider_response_model")
    )
    for choice in body["choices"][:1]:
        choice |= choice.pop("provider_specific_fields", None) or {}
        reason = get_finish_reason(wire_body) or get_finish_reason(body)
        if reason.lower() in SERVER_FINISH_REASONS:
            choice["finish_reason"] = reason
        if message := choice.get("message"):
            fields = message.pop("provider_specific_fields", None) or {}
            message["reasoning_details"] = message.get("reasoning_details") or fields.get("reasoning_details")
            message["provider_specific_fields"] = {
                name: fields[name] for name in _RESPONSES_FIELDS if fields.get(name)
            }
    check_body(body, redact)
    return body


class LitellmProvider:
    """A `NetworkProvider` that sends requests through litellm.

    Args:
        name: The litellm model name.
        connection: The model's `CONNECTION_ARGUMENTS`.
        direct_base_url: The address of an OpenAI-compatible server, which may need no API key.
    """

    def __init__(self, name: str, connection: Json, direct_base_url: str | None = None) -> None:
        self.address: str | None = remove_secrets(
            direct_base_url or connection.get("api_base") or connection.get("base_url")
        )
        self._name = name
        self._connection = connection
        self._options = {"model": name, "drop_params": True, **connection, "num_retries": 0, "max_retries": 0}
        if direct_base_url:
            api_key = connection.get("api_key") or os.environ.get(f"{name.partition('/')[0].upper()}_API_KEY")
            self._options |= {"api_base": direct_base_url, "api_key": api_key or _PLACEHOLDER_API_KEY}

    def warn_about_dropped_arguments(self, parameters: Json) -> None:
        """Log the sampling arguments in `parameters` that litellm will silently omit from requests."""
        if not self._options["drop_params"]:
            return
        with suppress(Exception):  # The first request reports an unknown provider or an invalid argument.
            if dropped_names := _find_dropped_arguments(self._name, parameters):
                _warn_once(
                    f"litellm does not send {', '.join(dropped_names)} to {self._name} with these arguments, "
                    "so the provider's default applies. To silence this warning, set each to null."
                )

    async def create_completion(self, request: Json, timeout_seconds: float) -> tuple[Json, float | None]:
        redact, wire_response = self._get_redactor(request), _WireResponse()
        try:
            async with asyncio.timeout(timeout_seconds):
                response = await litellm.acompletion(
                    **self._options, **request, timeout=timeout_seconds, logger_fn=wire_response.record
                )
        except Exception as error:  # litellm raises the types of many libraries.
            if not any(isinstance(cause, httpx.HTTPStatusError) for cause in _get_causes(error)):
                check_body(wire_response.body, redact)
            raise _translate_error(error, redact, timeout_seconds) from None
        check_body(wire_response.body, redact)
        # litellm reports 0.0 for some models whose price it does not know.
        cost = response._hidden_params.get("response_cost") or None
        return _to_wire_format(response, wire_response.body, redact), cost

    async def stream_completion(self, request: Json, timeout_seconds: float) -> AsyncGenerator[Json, None]:
        _allow_streaming(self._name)
        redact, chunks = self._get_redactor(request), []
        async with aclosing(self._read_chunks(request, timeout_seconds)) as received_chunks:
            async for chunk in received_chunks:
                chunks.append(chunk)
                body = _to_wire_format(chunk, {}, redact)
                if get_finish_reason(body).lower() in SERVER_FINISH_REASONS:
                    yield body
                    return
                yield body
        if not (response := litellm.stream_chunk_builder(chunks)):
            raise Outage("the stream was empty")
        yield _to_wire_format(response, {}, redact)

    async def _read_chunks(self, request: Json, timeout_seconds: float) -> AsyncGenerator[Any, None]:
        try:
            response = await litellm.acompletion(**self._options, **request, timeout=timeout_seconds)
            async with aclosing(response):
                async for chunk in response:
                    yield chunk
        except Exception as error:
            raise _translate_error(error, self._get_redactor(request), timeout_seconds) from None
        # litellm ends an interrupted stream with a synthetic finish_reason.
        if not (response.received_finish_reason or response.intermittent_finish_reason):
            raise Outage("the stream ended without a finish_reason")

    def get_cost(self, usage: Json) -> float | None:
        with suppress(Exception):  # litellm raises a plain Exception for a model that has no price.
            if sum(litellm.cost_per_token(self._name, prompt_tokens=1, completion_tokens=1)):
                return float(sum(litellm.cost_per_token(self._name, usage_object=litellm.Usage(**usage))))
        return None

    def _get_redactor(self, request: Json) -> Redact:
        return partial(redact_secrets, arguments=self._connection | request)
