"""Detect turns that indicate a misconfigured model server or a model's formatting errors."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Literal

from taugrid.schema.messages import Message, Turn

Anomaly = Literal[
    "unparsed_tool_call",
    "unparsed_invalid_json",
    "user_unparsed_tool_call",
    "malformed_tool_call",
    "reasoning_only_reply",
    "discarded_reply",
    "user_repeats_agent",
]

_MIN_DISCARDED_TOKENS = 8
_MIN_REPEATED_CHARACTERS = 80

_JSON_CALL = re.compile(r"""\{\s*["']name["']\s*:\s*["'][\w.-]+["']\s*,\s*["'](?:arguments|parameters)["']""")
# The markup of Hermes and GLM, Qwen3-Coder, Mistral, Llama, Kimi, DeepSeek, MiniMax and gpt-oss.
_CALL_MARKUP = re.compile(
    r"</?tool_call>|<function=|\[TOOL_CALLS\]|<\|python_tag\|>|<\|tool_call|<｜tool▁call|<invoke name="
    r"|to=functions\."
)


def contains_tool_call(turn: Turn) -> bool:
    """Return whether the text of `turn` contains a tool call that was not parsed, and so not executed."""
    if turn.calls or not turn.text:
        return False
    return bool(_CALL_MARKUP.search(turn.text) or _JSON_CALL.search(turn.text))


def _has_invalid_json(text: str) -> bool:
    if not (call := _JSON_CALL.search(text)):
        return False
    try:
        json.JSONDecoder().raw_decode(text, call.start())
    except (ValueError, RecursionError):
        return True
    return False


def is_reasoning_only(turn: Turn) -> bool:
    """Return whether `turn` finished with reasoning, but with no text and no tool call."""
    return bool(turn.reasoning) and not (turn.calls or turn.has_text or turn.cut_off)


def _is_discarded(turn: Turn) -> bool:
    """Return whether the model generated tokens and the server returned none of them."""
    token_count = turn.usage.completion_tokens if turn.usage else 0
    return token_count >= _MIN_DISCARDED_TOKENS and not (turn.calls or turn.has_text or turn.cut_off)


def count_user_repetitions(transcript: Sequence[Message]) -> int:
    """Count the user's messages that begin with a long copy of part of the agent's previous message."""
    return sum(
        isinstance(previous, Turn)
        and isinstance(turn, Turn)
        and (previous.side, turn.side) == ("agent", "user")
        and len(prefix := (turn.text or "")[:_MIN_REPEATED_CHARACTERS]) == _MIN_REPEATED_CHARACTERS
        and prefix in (previous.text or "")
        for previous, turn in pairwise(transcript)
    )


def detect_anomalies(transcript: Sequence[Message]) -> Iterator[Anomaly]:
    for turn in transcript:
        if isinstance(turn, Turn) and not turn.given:
            yield from _detect_turn_anomalies(turn)
    for _ in range(count_user_repetitions(transcript)):
        yield "user_repeats_agent"


def _detect_turn_anomalies(turn: Turn) -> Iterator[Anomaly]:
    if turn.side == "user":
        if contains_tool_call(turn):
            yield "user_unparsed_tool_call"
    elif contains_tool_call(turn):
        yield "unparsed_tool_call"
        if _has_invalid_json(turn.text or ""):
            yield "unparsed_invalid_json"
    elif is_reasoning_only(turn):
        yield "reasoning_only_reply"
    elif _is_discarded(turn):
        yield "discarded_reply"
    else:
        for call in turn.calls:
            if call.arguments is None:
                yield "malformed_tool_call"
