"""Validating and classifying model arguments, and the default temperature."""

import re
from typing import Annotated, Any

import orjson
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from taugrid_domains.kit.inputs import Json

_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_NUMERIC_ARGUMENTS = {
    *("temperature", "top_p", "top_k", "min_p", "seed", "n"),
    *("max_tokens", "max_completion_tokens", "min_tokens"),
    *("frequency_penalty", "presence_penalty", "repetition_penalty", "repeat_penalty"),
}

DEFAULT_REQUEST_TIMEOUT = 600.0
CONNECTION_ARGUMENTS = frozenset(
    {"api_base", "base_url", "api_key", "headers", "extra_headers", "drop_params"}
)

# What litellm needs to reach a provider, besides CONNECTION_ARGUMENTS.
_PROVIDER_CONNECTION_ARGUMENT = re.compile(
    r"(aws|azure|vertex|watsonx|oci)_\w+|api_(version|type)|organization|project(_id)?|space_id|region_name"
    r"|deployment_id|model_id|base_model|custom_llm_provider|ssl_verify|tenant_id|client_(id|secret)|token"
)
_OPERATIONAL_ARGUMENT = re.compile(
    r"\w*cost\w*|(request|stream)_timeout|stream_options|metadata|user|store|service_tier|keep_alive"
    r"|prompt_cache_\w+|cache_control_injection_points|(allowed_openai|additional_drop)_params"
)


def _parse_json_text(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        return orjson.loads(value)
    except orjson.JSONDecodeError as error:
        raise ValueError(
            f"""not JSON ({error.msg}, at character {error.pos + 1}). Write it like '{{"temperature": 0}}'"""
        ) from None


def _validate_json_values(arguments: Json) -> Json:
    try:
        return dict(orjson.loads(orjson.dumps(arguments)))
    except TypeError as error:
        raise ValueError(f"the arguments must hold only JSON values ({error})") from None


def _convert_numeric_strings(arguments: Json) -> Json:
    """Convert quoted numbers, which some servers ignore in favour of their default."""
    converted = {}
    if isinstance(body := arguments.get("extra_body"), dict):
        converted["extra_body"] = _convert_numeric_strings(body)
    for name, value in arguments.items():
        if name in _NUMERIC_ARGUMENTS and isinstance(value, str):
            if not _NUMBER.fullmatch(value):
                raise ValueError(f"{name} must be a plain number, such as 1 or 0.5")
            converted[name] = orjson.loads(value)
    return arguments | converted


ModelArguments = Annotated[
    Json,
    AfterValidator(_validate_json_values),
    AfterValidator(_convert_numeric_strings),
    BeforeValidator(_parse_json_text),
]


class RequestOptions(BaseModel):
    """The arguments that taugrid implements for every provider, instead of passing them to litellm."""

    timeout: float | None = Field(None, gt=0)
    num_retries: int | None = Field(None, ge=0)
    max_retries: int | None = Field(None, ge=0)
    input_cost_per_token: float | None = Field(None, ge=0)
    output_cost_per_token: float | None = Field(None, ge=0)
    stream: bool | None = None


class HistoryFormat(BaseModel):
    """The arguments that change the message format. None means to infer it from the server's errors."""

    preserve_reasoning: bool | None = None
    user_first: bool | None = None


def is_connection_argument(name: str) -> bool:
    """Return whether the argument `name` sets a provider's address or credentials."""
    return name in CONNECTION_ARGUMENTS or bool(_PROVIDER_CONNECTION_ARGUMENT.fullmatch(name))


def is_sampling_argument(name: str) -> bool:
    """Return whether the argument `name` configures generation, rather than connection, retries or price."""
    is_handled = name in RequestOptions.model_fields or name in HistoryFormat.model_fields
    return not (is_handled or is_connection_argument(name) or _OPERATIONAL_ARGUMENT.fullmatch(name))


def add_default_temperature(arguments: Json | None, temperature: float | None = 0.0) -> Json:
    """Return `arguments` with `temperature` added, unless it is None or a sampling argument is set."""
    arguments = arguments or {}
    if temperature is None or any(map(is_sampling_argument, arguments)):
        return arguments
    return {"temperature": temperature, **arguments}
