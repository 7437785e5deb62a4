"""Parsing an OpenAI-style completion into a turn: text, tool calls and reasoning."""

import secrets
from typing import Any

import orjson

from taugrid.models.provider import SERVER_FINISH_REASONS, ModelOutageError
from taugrid.schema.messages import ToolCall, Turn, Usage, split_reasoning
from taugrid.util.errors import Outage
from taugrid_domains.kit.inputs import Json
from taugrid_domains.kit.toolkit import exceeds_json_limits

MAX_TURN_BYTES = 4 << 20
MAX_CALLS = 1000
MALFORMED_CALL = "malformed_call"
"""The name of the placeholder for a call that the provider could not parse."""
SIGNED_FIELDS = ("thinking_blocks", "reasoning_details", "reasoning_items")
"""Signed or encrypted reasoning. Providers reject a later request that lacks it."""
PARSE_ERRORS = (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError)

_TRUNCATED_TEXT_LENGTH = 10_000
_MAX_TOKEN_COUNT = 10**12
_REASONING_FIELDS = ("reasoning", "reasoning_content")
_ECHOED_FIELDS = (*SIGNED_FIELDS, "phase", "extra_content", "provider_specific_fields")
_CUT_OFF_FINISH_REASONS = frozenset({"length", "max_tokens", "model_length", "repetition"})
_SIGNED_CALL_FIELDS = ("extra_content", "provider_specific_fields")


def _extract_text(content: Any, part_type: str) -> str:
    """Return the text of type `part_type` in `content`, which is a string or a list of typed parts."""
    if isinstance(content, list):
        return "".join(
            _extract_text(part.get(part_type), "text") for part in content if part.get("type") == part_type
        )
    return str(content) if content and part_type == "text" else ""


def _select_fields(source: Json, names: tuple[str, ...]) -> Json | None:
    return {
        name: value for name in names if (value := source.get(name)) and not exceeds_json_limits(value)
    } or None


def _make_call_id() -> str:
    # Nine letters and digits is the only id format that every provider accepts.
    return secrets.token_hex(5)[:9]


def make_malformed_call(generation: str) -> ToolCall:
    """Create the placeholder for a tool call that the provider could not parse from `generation`."""
    return ToolCall(MALFORMED_CALL, None, _make_call_id(), generation)


def is_malformed(turn: Turn) -> bool:
    """Return whether the provider reported the turn's call as an error."""
    return any(call.name == MALFORMED_CALL and call.arguments is None for call in turn.calls)


def _parse_call(raw_call: Json) -> ToolCall:
    function = raw_call["function"]
    arguments = function.get("arguments") or ""
    text = arguments if isinstance(arguments, str) else orjson.dumps(arguments).decode()
    call = ToolCall.from_text(
        str(function.get("name") or ""), text, str(raw_call.get("id") or _make_call_id())
    )
    call.echo = _select_fields(raw_call, _SIGNED_CALL_FIELDS)
    return call


def _get_token_count(usage: Json, name: str) -> int:
    count = int(usage.get(name) or 0)
    return count if 0 <= count <= _MAX_TOKEN_COUNT else 0


def _parse_turn(completion: Json, *, preserve_reasoning: bool) -> Turn:
    choice = completion["choices"][0]
    if (finish_reason := str(choice.get("finish_reason")).lower()) in SERVER_FINISH_REASONS:
        raise ModelOutageError(
            "server_error", f'the server aborted the request (finish_reason "{finish_reason}")'
        )
    message = choice["message"]
    visible_text, inline_reasoning = split_reasoning(
        _extract_text(message.get("content") or message.get("refusal"), "text")
    )
    field_reasoning = next(
        (_extract_text(message[name], "text") for name in _REASONING_FIELDS if message.get(name)), ""
    )
    calls = [_parse_call(raw_call) for raw_call in message.get("tool_calls") or []]
    reasoning_parts = [field_reasoning, _extract_text(message.get("content"), "thinking"), *inline_reasoning]
    usage = completion.get("usage") or {}
    return Turn(
        text=visible_text or None,
        calls=calls,
        reasoning="\n\n".join(filter(None, reasoning_parts)) or None,
        # A model that is in the middle of using tools needs its plain reasoning back too.
        echo=_select_fields(
            message, _ECHOED_FIELDS + (_REASONING_FIELDS if calls or preserve_reasoning else ())
        ),
        cut_off=finish_reason in _CUT_OFF_FINISH_REASONS,
        usage=Usage(
            1, _get_token_count(usage, "prompt_tokens"), _get_token_count(usage, "completion_tokens")
        ),
    )


def _limit_turn_size(turn: Turn) -> Turn:
    """Truncate an oversized turn and mark it as cut off. Raises `TypeError` if it cannot be serialised."""
    if len(turn.calls) <= MAX_CALLS and len(orjson.dumps(turn)) <= MAX_TURN_BYTES:
        return turn
    text, reasoning = (value and value[:_TRUNCATED_TEXT_LENGTH] for value in (turn.text, turn.reasoning))
    return _limit_turn_size(Turn(text, reasoning=reasoning, cut_off=True, usage=turn.usage))


def parse_completion(completion: Json, *, preserve_reasoning: bool = False) -> Turn:
    """Convert an OpenAI-style completion to a turn.

    Args:
        completion: The response body.
        preserve_reasoning: Whether to resend plain reasoning even if the turn has no tool call.

    Raises:
        Outage: `completion` is malformed, or the server aborted the request.
    """
    try:
        return _limit_turn_size(_parse_turn(completion, preserve_reasoning=preserve_reasoning))
    except PARSE_ERRORS:
        raise Outage("the reply is not a chat completion") from None
