"""Convert the agent's chat history, as τ¹ stores it, to a transcript."""

import json
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

import orjson
from pydantic import BaseModel

from taugrid.formats.inference import build_imported_turn
from taugrid.schema.messages import Message, Result, ToolCall, Turn, split_reasoning
from taugrid_domains.kit.inputs import Json

_RESULT_PREFIX = "API output: "


class _Function(BaseModel):
    name: str
    arguments: str | Json = ""


class _Call(BaseModel):
    id: str | None = None
    function: _Function


class ChatMessage(BaseModel):
    role: Literal["system", "user", "assistant", "tool"]
    content: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[_Call] | None = None


def _parse_call(function: _Function, call_id: str) -> ToolCall:
    arguments = function.arguments
    return ToolCall.from_text(
        function.name, arguments if isinstance(arguments, str) else json.dumps(arguments), call_id
    )


def _parse_text_turn(message: ChatMessage, call_id: str) -> Turn:
    """Parse an act or react turn.

    τ¹ reads the text after the last "Action:" as JSON, or else as a message.
    """
    content = message.content or ""
    preamble, _, action = content.rpartition("Action:")
    text: str | None = action.strip()
    calls = []
    with suppress(ValueError, RecursionError):
        match orjson.loads(action.strip()):
            case {"name": "respond", "arguments": {"content": reply}}:
                text = str(reply)
            case {"name": str(name), "arguments": arguments}:
                text, calls = None, [ToolCall.from_text(name, json.dumps(arguments), call_id)]
    visible_text, inline_reasoning = split_reasoning(preamble)
    reasoning_parts = [
        message.reasoning_content,
        *inline_reasoning,
        visible_text.strip().removeprefix("Thought:").strip(),
    ]
    turn = build_imported_turn("agent", text, calls, "\n\n".join(filter(None, reasoning_parts)))
    turn.raw = content
    return turn


def _build_result(content: str, call: ToolCall) -> Result:
    # τ¹ keeps no error flag.
    return Result(content, content.startswith(("Error", "Unknown action")), "agent", call.name, call.id)


def read_chat(chat: Sequence[ChatMessage], *, actions_in_text: bool) -> list[Message]:
    """Convert a τ¹ chat history to a transcript. Set `actions_in_text` for an act or react agent."""
    transcript: list[Message] = []
    pending_calls: deque[ToolCall] = deque()
    last_turn = Turn()
    for index, message in enumerate(chat):
        content = message.content or ""
        if pending_calls and (message.role == "tool" or (actions_in_text and message.role == "user")):
            result = content.removeprefix(_RESULT_PREFIX) if actions_in_text else content
            transcript.append(_build_result(result, pending_calls.popleft()))
            continue
        # τ¹ runs only a message's first call. A later call is kept only if it has a result.
        del last_turn.calls[max(len(last_turn.calls) - len(pending_calls), 1) :]
        if message.role == "assistant" and actions_in_text:
            last_turn = _parse_text_turn(message, f"call_{index}")
        elif message.role == "assistant":
            calls = [
                _parse_call(call.function, call.id or f"call_{index}_{number}")
                for number, call in enumerate(message.tool_calls or [])
            ]
            last_turn = build_imported_turn("agent", content, calls, message.reasoning_content)
        elif message.role == "user":
            last_turn = build_imported_turn("user", content, [])
        else:
            pending_calls.clear()
            continue
        transcript.append(last_turn)
        pending_calls = deque(last_turn.calls)
    return transcript
