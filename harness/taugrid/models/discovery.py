"""Finding a model's endpoint, and what the server there lists at /v1/models."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http import HTTPStatus

import orjson
from yarl import URL

from taugrid.models.openai_compatible import get_direct_base_url
from taugrid.schema.episode import Role
from taugrid.util.errors import Outage
from taugrid.util.http import (
    HttpClient,
    HttpResponse,
    has_credentials,
    join_path,
    parse_url,
    strip_credentials,
)
from taugrid.util.redaction import remove_secrets
from taugrid_domains.kit.inputs import BadInput, Json

API_BASE_VARIABLES: dict[Role, str] = {
    "agent": "TAUGRID_AGENT_API_BASE",
    "user": "TAUGRID_USER_API_BASE",
    "judge": "TAUGRID_USER_API_BASE",
}

_VLLM_PREFIX = "hosted_vllm/"
_TIMEOUT_SECONDS = 10.0
# llama.cpp's description of the weights. Its n_ctx depends on the server's options.
_WEIGHT_FIELDS = ("n_params", "size", "n_vocab", "n_embd")


def find_endpoint(name: str, connection: Json) -> str | None:
    """Return the model's base URL from `connection` or the environment. The URL may hold a credential."""
    provider = (
        name.partition("/")[0] if "/" in name else "anthropic" if name.startswith("claude") else "openai"
    )
    prefix = provider.upper().removesuffix("_CHAT")
    candidates = (
        connection.get("api_base"),
        connection.get("base_url"),
        *(os.environ.get(f"{prefix}_{suffix}") for suffix in ("BASE_URL", "API_BASE")),
    )
    return next((str(candidate) for candidate in candidates if candidate), None)


async def _request_model_list(
    base_url: URL, provider: str, connection: Json, http: HttpClient, timeout_seconds: float
) -> HttpResponse:
    api_key = str(connection.get("api_key") or os.environ.get(f"{provider.upper()}_API_KEY", "")).strip()
    headers = {"Authorization": f"Bearer {api_key}"} if api_key and not has_credentials(base_url) else {}
    headers |= connection.get("headers", {}) | connection.get("extra_headers", {})
    return await http.send_request(
        "GET",
        join_path(base_url, "models"),
        headers=headers,
        timeout_seconds=min(timeout_seconds, _TIMEOUT_SECONDS),
    )


def _describe_model(entries: list[Json], served_name: str) -> Json:
    by_name = {
        name: candidate
        for candidate in entries
        for name in (*(candidate.get("aliases") or ()), candidate["id"])
    }
    if served_name not in by_name:
        # llama.cpp answers to any name with its only model.
        [entry] = [candidate for candidate in entries if candidate.get("owned_by") == "llamacpp"]
    else:
        entry = by_name[served_name]
    roots = {"root": entry.get("root"), "parent_root": by_name.get(entry.get("parent"), {}).get("root")}
    weights = {name: (entry.get("meta") or {}).get(name) for name in _WEIGHT_FIELDS}
    return {
        **{name: remove_secrets(root) for name, root in roots.items() if root and isinstance(root, str)},
        **{name: value for name, value in weights.items() if value and isinstance(value, int)},
    }


async def fetch_model_report(name: str, connection: Json, http: HttpClient, timeout_seconds: float) -> Json:
    """Return the fields that identify the model's weights, or {} unless a self-hosted server lists them."""
    provider, _, served_name = name.partition("/")
    if base_url := get_direct_base_url(name, connection):
        url = parse_url(base_url, f"the api_base of {name}")
        with suppress(Outage, ValueError, LookupError, TypeError, AttributeError):
            response = await _request_model_list(url, provider, connection, http, timeout_seconds)
            return _describe_model(orjson.loads(response.content)["data"], served_name)
    return {}


async def _list_models(base_url: URL) -> HttpResponse:
    async with HttpClient() as http:
        return await _request_model_list(base_url, "hosted_vllm", {}, http, _TIMEOUT_SECONDS)


def _discover_model_name(base_url: URL, role: Role) -> str:
    with ThreadPoolExecutor(1) as executor:  # The caller may be inside an event loop.
        response = executor.submit(asyncio.run, _list_models(base_url)).result()
    if response.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        raise Outage("the server requires an API key in HOSTED_VLLM_API_KEY")
    if not response.ok:
        raise Outage(f"the server returned HTTP {response.status}")
    try:
        # In vLLM's list, a LoRA adapter has a parent, and the names of one model share a root.
        entries = orjson.loads(response.content)["data"]
        roots = {
            str(entry["id"]): entry.get("root") or entry["id"] for entry in entries if not entry.get("parent")
        }
        model_count = len(set(roots.values()))
    except (ValueError, LookupError, TypeError, AttributeError):
        raise Outage("the response is not a list of models") from None
    if model_count == 1:
        return next(iter(roots))
    if role in roots:
        return role
    if not roots:
        raise Outage("the server lists no models")
    raise BadInput(
        f"the {role}'s server at {strip_credentials(base_url)} has several models: {', '.join(roots)}. "
        f"Choose one with --{role}-llm {_VLLM_PREFIX}NAME."
    )


def resolve_model(role: Role, name: str | None, arguments: Json) -> tuple[str | None, Json]:
    """Return the model's name and arguments, completed from the server in `API_BASE_VARIABLES[role]`.

    Both are unchanged if that variable is unset, `arguments` has an address, or `name` has another provider.

    Raises:
        BadInput: `name` is None, and the server is unreachable or does not identify one model.
    """
    variable = API_BASE_VARIABLES[role]
    base_url = os.environ.get(variable, "").strip()
    if not base_url or arguments.get("api_base") or arguments.get("base_url"):
        return name, arguments
    if name and not name.startswith(_VLLM_PREFIX):
        return name, arguments
    url = parse_url(base_url, variable)
    try:
        return name or _VLLM_PREFIX + _discover_model_name(url, role), arguments | {"api_base": base_url}
    except Outage as outage:
        raise BadInput(
            f"the run names no {role} model, and none was found at {strip_credentials(url)} "
            f"({variable}): {outage}.\n"
            "Start that server (with compose: --profile gpu or --profile cpu) and let it load its model, "
            f"or name a hosted model with --{role}-llm. A baseline such as --agent oracle needs no model."
        ) from None
