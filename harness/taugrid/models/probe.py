"""Test requests to a model before a run, so that a misconfiguration fails within seconds."""

import asyncio
import logging
import re
from collections.abc import Sequence
from dataclasses import replace

from taugrid.models.adaptation import starts_with_user
from taugrid.models.model import Model
from taugrid.models.provider import ContextOverflowError, RequestRejectedError
from taugrid.models.truncation import PromptTruncatedError, is_count_suspicious
from taugrid.schema.episode import Role
from taugrid.util.errors import Outage, RequestTimeoutError, ServerUnreachableError
from taugrid_domains.kit.inputs import BadInput, Json

TOOL_PARSER_HINT = (
    "For vLLM, start the server with --enable-auto-tool-choice and the model's --tool-call-parser."
)

_MAX_RETRIES = 3
_SLOW_WARNING_SECONDS = 30
_GENERATION_TIMEOUT_SECONDS = 20
_TOOL_CALL_PROMPT = "Use one of your tools now, with made-up arguments if it needs any. Say nothing else."
_TEXT_PROMPT = "Reply with the word OK."
_MISSING_API_KEY = re.compile(r"api[ _-]?key|credentials", re.IGNORECASE)
_TOOLS_REJECTED = re.compile(
    r"tool.choice|tool.call.parser|--jinja|not support (tool|function)"
    r"|(tools?|tool (use|call\w*)|function call\w*)\W{0,2} ((is|are) )?(not |un)(supported|enabled)",
    re.IGNORECASE,
)
_DEFAULT_PARAMETER = re.compile(r"\b(temperature|seed|stream_options)\b")

log = logging.getLogger(__name__)


def _get_rejection_hint(
    model_flag: str, rejection: RequestRejectedError, messages: Sequence[Json], *, has_tools: bool
) -> str:
    text, arguments_flag = str(rejection).lower(), f"{model_flag}-args"
    if rejection.cause == "quota":
        return f"Add credit to the provider's account, or choose another {model_flag}."
    if "/responses" in text:
        return f"Name the model openai/responses/NAME in {model_flag}, to use the Responses API."
    if has_tools and _TOOLS_REJECTED.search(text):
        return f"The server does not accept tools. {TOOL_PARSER_HINT}"
    if parameter := _DEFAULT_PARAMETER.search(text):
        return f'To send no {parameter[0]}, put "{parameter[0]}": null in {arguments_flag}.'
    if rejection.status in (404, 405) or "model" in text:
        return (
            f"Check that {model_flag} is PROVIDER/MODEL with a name that the server knows (it lists them at "
            "/v1/models), and that any api_base ends in /v1."
        )
    if messages and not starts_with_user(messages):
        return f'If the server requires a user message first, put "user_first": true in {arguments_flag}.'
    return f"Check {model_flag} and {arguments_flag}."


def _get_hint(model_flag: str, outage: Outage, messages: Sequence[Json], *, has_tools: bool) -> str:
    status = outage.status if isinstance(outage, RequestRejectedError) else None
    if status in (401, 403) or _MISSING_API_KEY.search(str(outage)):
        return f"Set the provider's API key in the environment or in .env, or choose another {model_flag}."
    if isinstance(outage, RequestRejectedError):
        return _get_rejection_hint(model_flag, outage, messages, has_tools=has_tools)
    if isinstance(outage, RequestTimeoutError):
        return "Check that the server is not stuck. If it is only slow, raise --request-timeout."
    return f"Check that the server is up, and that api_base in {model_flag}-args is its address."


async def _send_probes(
    model: Model,
    tools: Sequence[Json],
    messages: Sequence[Json],
    tool_choice: str | None,
    *,
    expects_call: bool,
) -> bool:
    """Return False if the model was asked for a tool call and answered without one."""
    messages = messages or [{"role": "user", "content": _TEXT_PROMPT}]
    turn = await model.chat(messages, tools, tool_choice=tool_choice)
    token_count = model.usage.prompt_tokens
    is_count_constant = False
    if expects_call and not turn.calls:
        question = {"role": "user", "content": _TOOL_CALL_PROMPT}
        turn = await model.chat([question], tools[:1], tool_choice=tool_choice)
        is_count_constant = turn.usage is not None and turn.usage.prompt_tokens == token_count
    if model.truncation_check and not is_count_constant and is_count_suspicious(messages, tools, token_count):
        await model.truncation_check.verify_token_count(messages, tools, model.count_prompt_tokens)
    return not expects_call or bool(turn.calls) or turn.cut_off


async def probe_model(
    role: Role,
    model: Model,
    tools: Sequence[Json],
    messages: Sequence[Json] = (),
    tool_choice: str | None = None,
    *,
    model_flag: str | None = None,
    description: str | None = None,
) -> None:
    """Check that `model` accepts a request and reads the whole prompt.

    Args:
        role: The model's role. An agent with `tools` is also asked for a call; none is only a warning.
        model: The model to check. Its usage is unchanged.
        tools: The tool schemas to send.
        messages: The messages to send. The default asks for one word.
        tool_choice: The `tool_choice` to send.
        model_flag: The flag that names the model, for hints. The default is `--{role}-llm`.
        description: What messages call the model. The default is "{role} model".

    Raises:
        ServerUnreachableError: The server did not respond.
        BadInput: The server rejected the request or truncated the prompt.
    """
    model_flag, description = model_flag or f"--{role}-llm", description or f"{role} model"
    subject = f"the {description} {model.name}"
    if model.provider.address:
        subject += f" at {model.provider.address}"
    probed_model = replace(
        model.for_episode(model.seed),
        retry=replace(model.retry, max_retries=min(model.retry.max_retries, _MAX_RETRIES)),
        generation_timeout=_GENERATION_TIMEOUT_SECONDS,
        # A copy, so that exceeding the probe's short timeout does not make the run's requests streamed.
        stream_mode=replace(model.stream_mode),
    )
    warning_timer = asyncio.get_running_loop().call_later(
        _SLOW_WARNING_SECONDS, log.warning, "still waiting for %s", subject
    )
    try:
        expects_call = role == "agent" and bool(tools)
        if not await _send_probes(probed_model, tools, messages, tool_choice, expects_call=expects_call):
            log.warning(
                "%s answered without the tool call that it was asked for. %s", subject, TOOL_PARSER_HINT
            )
    except ContextOverflowError as overflow:
        raise BadInput(
            f"{subject} cannot fit even the first request: {overflow}\n"
            "Serve it with a longer context (vLLM: --max-model-len), or lower max_tokens."
        ) from None
    except PromptTruncatedError as truncation:
        raise BadInput(f"{subject} cannot be used: {truncation}.") from None
    except Outage as outage:
        hint = _get_hint(model_flag, outage, messages, has_tools=bool(tools))
        error_type = BadInput if isinstance(outage, RequestRejectedError) else ServerUnreachableError
        raise error_type(f"{subject} did not answer: {outage}\n{hint}") from None
    finally:
        warning_timer.cancel()
