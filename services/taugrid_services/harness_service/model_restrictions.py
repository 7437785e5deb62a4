"""Which models a submitted run may call, with which arguments, and at which endpoints."""

import os
import re
from collections.abc import Collection
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from taugrid.models.arguments import HistoryFormat, RequestOptions
from taugrid.models.discovery import API_BASE_VARIABLES
from taugrid.models.openai_compatible import needs_litellm
from taugrid.runner.model_config import ModelConfig
from taugrid.util.http import parse_url, strip_credentials
from taugrid.util.redaction import remove_secrets
from taugrid_domains.kit.inputs import BadInput, Json, format_validation_error

_ENDPOINT_ARGUMENTS = ("api_base", "base_url")
# The environment variables in which the operator sets the endpoints that may receive a provider's API key.
_ENDPOINT_VARIABLES = {
    "hosted_vllm": (*API_BASE_VARIABLES.values(), "HOSTED_VLLM_API_BASE"),
    "openai": ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
}
_PLACEHOLDER_API_KEY = "EMPTY"

# Other providers load a model in this process, log in at a terminal, or take a host from the model name.
_PATH_PROVIDERS = ("hosted_vllm", "openai", "openrouter", "together_ai", "fireworks_ai", "groq", "deepinfra")
"""Their model names may contain slashes."""
_FLAT_PROVIDERS = ("anthropic", "azure", "bedrock", "gemini", "vertex_ai", "mistral", "deepseek", "xai")
# litellm takes a region, and so a host, from an ARN anywhere in a name.
_NAME_SEGMENT = r"(?![\w.:@+-]*arn:aws|arn:|os\.environ)\w[\w.:@+-]*"
_MODEL_NAME = re.compile(
    rf"({'|'.join(_PATH_PROVIDERS)})(/{_NAME_SEGMENT})+"
    rf"|({'|'.join(_FLAT_PROVIDERS)})/{_NAME_SEGMENT}"
    r"|(gpt-|o\d|claude-)[\w.-]*",
    re.ASCII,
)

_Identifier = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,40}$")]
_ScalarOptions = dict[_Identifier, bool | float | _Identifier | None]


class _SamplingArguments(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repetition_penalty: float | None = None
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    min_tokens: int | None = None
    seed: int | None = None
    stop: str | list[str] | None = None
    stop_token_ids: list[int] | None = None
    logit_bias: dict[_Identifier, float] | None = None
    tool_choice: _Identifier | None = None
    parallel_tool_calls: bool | None = None
    reasoning_effort: _Identifier | None = None
    verbosity: _Identifier | None = None
    enable_thinking: bool | None = None
    thinking: _ScalarOptions | None = None
    reasoning: _ScalarOptions | None = None
    chat_template_kwargs: _ScalarOptions | None = None


class _AllowedArguments(RequestOptions, HistoryFormat, _SamplingArguments):
    api_base: str | None = None
    base_url: str | None = None
    drop_params: bool | None = None
    extra_body: _SamplingArguments = _SamplingArguments()


def validate_model_settings(role: str, name: str, arguments: Json) -> None:
    """Validate a role's model settings before they are stored, even if the run will not use that model.

    Args:
        role: "agent", "user" or "judge".
        name: The model's name, or "" if it is unset.
        arguments: The model's arguments.

    Raises:
        BadInput: If the settings contain a credential, an environment reference or an unlisted argument.
    """
    flag = f"--{role}-llm-args"
    if "://" in name:
        raise BadInput(f"--{role}-llm contains a URL. Write PROVIDER/MODEL, and set api_base in {flag}.")
    if _contains_credential(arguments):
        raise BadInput(
            f"{flag} contains a key, a header or a URL with a credential, and the service stores none. "
            "Remove it: the service uses the keys in its environment."
        )
    if "os.environ/" in str(arguments):
        raise BadInput(f"{flag} refers to the service's environment with os.environ/. Use a literal value.")
    try:
        _AllowedArguments.model_validate(arguments)
    except ValidationError as error:
        raise BadInput(
            f"{flag}: {format_validation_error(error)}. "
            f"The service takes only these arguments: {', '.join(_AllowedArguments.model_fields)}."
        ) from None


def restrict_model(model: ModelConfig, allowed_endpoints: Collection[str]) -> ModelConfig:
    """Return `model` as the service will call it.

    The service's API key goes only to an endpoint that the operator set for the model's provider. Any other
    allowed endpoint gets a placeholder key.

    Raises:
        BadInput: If the model's name or endpoint is not allowed.
    """
    endpoints = {model.arguments[name] for name in _ENDPOINT_ARGUMENTS if model.arguments.get(name)}
    provider, separator, _ = model.name.partition("/")
    if (not endpoints or needs_litellm(model.name)) and not _MODEL_NAME.fullmatch(model.name):
        raise BadInput(
            f'the service does not call "{model.name}". Write PROVIDER/MODEL, with no '
            f"address or region in it. The providers are {', '.join(_PATH_PROVIDERS + _FLAT_PROVIDERS)}."
        )
    if not endpoints:
        return model
    if not separator or provider not in _ENDPOINT_VARIABLES or len(endpoints) > 1:
        raise BadInput(
            "the service takes one api_base for a model, and only for hosted_vllm/NAME or openai/NAME. "
            f'Use one of those prefixes for "{model.name}", or remove its api_base.'
        )
    [endpoint] = endpoints
    if _is_listed(endpoint, _get_operator_endpoints(provider)):
        return model
    all_allowed = [
        *allowed_endpoints,
        *(url for name in _ENDPOINT_VARIABLES for url in _get_operator_endpoints(name)),
    ]
    if not _is_listed(endpoint, all_allowed):
        redacted_endpoint = strip_credentials(parse_url(endpoint, f"the api_base of {model.name}"))
        raise BadInput(
            f"the service may not call {redacted_endpoint}. Its operator can allow that with "
            "--allowed-endpoints or TAUGRID_ALLOWED_ENDPOINTS. "
            f"Allowed now: {', '.join(dict.fromkeys(remove_secrets(all_allowed))) or 'none'}."
        )
    # Without an explicit key, the provider would send the one in the service's environment.
    return ModelConfig(model.name, model.arguments | {"api_key": _PLACEHOLDER_API_KEY})


def _contains_credential(arguments: Json) -> bool:
    urls = (str(arguments.get(name)) for name in _ENDPOINT_ARGUMENTS)
    return remove_secrets(arguments) != arguments or any(re.search("[@?]", url) for url in urls)


def _get_operator_endpoints(provider: str) -> list[str]:
    return [url for name in _ENDPOINT_VARIABLES[provider] if (url := os.environ.get(name, "").strip())]


def _is_listed(endpoint: str, listed_endpoints: Collection[str]) -> bool:
    return any(url.rstrip("/") == endpoint.rstrip("/") for url in listed_endpoints)
