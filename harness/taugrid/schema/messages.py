"""The messages of a transcript: turns, tool calls and tool results. Field names are stored."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, Self

import orjson

from taugrid_domains.kit.inputs import Json
from taugrid_domains.kit.tasks import Task, get_requestor_side
from taugrid_domains.kit.toolkit import MAX_NESTING, MAX_NUMBER, Side, exceeds_json_limits

Failure = Literal["unavailable", "rate_limit", "timeout", "disconnect"]
"""How a call failed, from the caller's point of view."""
AMBIGUOUS_FAILURES: tuple[Failure, ...] = ("timeout", "disconnect")

_MAX_QUOTED_CHARACTERS = 300
_THINK_BLOCK = re.compile(r"<think>(.*?)(?:</think>|\Z)", re.DOTALL)


def parse_arguments(text: str | bytes) -> Json | None:
    """Parse a call's arguments. Returns {} for blank `text`, and None unless it is a valid JSON object."""
    try:
        arguments = orjson.loads(text) if text.strip() else {}
    except orjson.JSONDecodeError:
        return None
    return arguments if isinstance(arguments, dict) and not exceeds_json_limits(arguments) else None


def format_invalid_arguments_error(text: str) -> str:
    """Return the tool result that a caller receives for unparsable arguments."""
    return (
        f"Error: the arguments must be one valid JSON object, nested at most {MAX_NESTING} deep, with no "
        f"number above {MAX_NUMBER:.0e}. Nothing was done. Received: {text[:_MAX_QUOTED_CHARACTERS]}"
    )


@dataclass(slots=True)
class Usage:
    """The requests, tokens, time and cost of model calls. Instances can be added."""

    requests: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    seconds: float = 0.0
    cost: float | None = 0.0
    """In US dollars. None if a price is unknown."""
    retries: dict[str, int] | None = None
    """The number of retried requests, by cause."""

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.requests + other.requests,
            self.prompt_tokens + other.prompt_tokens,
            self.completion_tokens + other.completion_tokens,
            self.seconds + other.seconds,
            None if self.cost is None or other.cost is None else self.cost + other.cost,
            dict(Counter(self.retries) + Counter(other.retries)) if other.retries else self.retries,
        )


@dataclass(slots=True)
class ToolCall:
    """A request to call one tool."""

    name: str
    arguments: Json | None
    """None if the caller's text could not be parsed."""
    id: str = ""
    text: str | None = None
    """The arguments as a model wrote them."""
    echo: Json | None = None
    """Provider fields that go back to the model that made the call."""

    @classmethod
    def from_text(cls, name: str, text: str, id: str = "") -> Self:
        """Create a call from JSON `text`. Its `arguments` are None if `text` is invalid."""
        return cls(name, parse_arguments(text), id, text)


@dataclass(slots=True)
class Turn:
    """One message from the agent or the user: text, tool calls, or both."""

    text: str | None = None
    calls: list[ToolCall] = field(default_factory=list)
    side: Side = "agent"
    reasoning: str | None = None
    """Never shown to the other side, the stop-marker check or the scorer."""
    raw: str | None = None
    """The reply as written, where a strategy parsed the text or calls out of it."""
    echo: Json | None = None
    """Provider fields that go back to the model that wrote the turn."""
    cut_off: bool = False
    given: bool = False
    """Whether the turn is the greeting or part of the task's history, and so was not generated."""
    usage: Usage | None = None
    at: float = 0.0
    """Seconds from the start of the episode."""
    type: Literal["turn"] = "turn"

    @property
    def has_text(self) -> bool:
        return bool(self.text and not self.text.isspace())


@dataclass(slots=True)
class Result:
    """The result of a tool call, as the caller received it."""

    content: str
    error: bool = False
    side: Side = "agent"
    tool: str = ""
    call_id: str = ""
    failure: Failure | None = None
    retry_after: float | None = None
    key: str | None = None
    """The idempotency key, which identifies the call in the ledger. None if the call was never sent."""
    given: bool = False
    seconds: float = 0.0
    at: float = 0.0
    type: Literal["result"] = "result"

    @property
    def ambiguous(self) -> bool:
        """Whether the call failed in a way that leaves unknown whether the tool ran."""
        return self.failure in AMBIGUOUS_FAILURES


Message = Turn | Result


def build_opening(task: Task, greeting: str) -> list[Message]:
    """Return an episode's initial messages: the task's history if it has one, and otherwise `greeting`."""
    messages: list[Message] = []
    tool_names_by_id: dict[str, str] = {}
    for entry in task.history:
        if entry.role == "tool":
            side, tool = get_requestor_side(entry.requestor), tool_names_by_id.get(entry.id, "")
            messages.append(Result(entry.content or "", entry.error, side, tool, entry.id, given=True))
        else:
            calls = [ToolCall(call.name, call.arguments, call.id) for call in entry.tool_calls or []]
            tool_names_by_id |= {call.id: call.name for call in calls}
            messages.append(Turn(entry.content, calls, get_requestor_side(entry.role), given=True))
    return messages or [Turn(greeting, given=True)]


@dataclass(slots=True)
class LeakedTurn(Turn):
    """An imported turn whose reasoning another harness delivered as part of the message.

    `text` excludes the reasoning, and is all that the verified score reads.
    """

    leaked: str = ""
    """The text including the reasoning, as the other side and the original scorer received it."""


def get_delivered_text(turn: Turn) -> str | None:
    """Return the text that the other side received, including any leaked reasoning."""
    return turn.leaked if isinstance(turn, LeakedTurn) else turn.text


def split_reasoning(content: str) -> tuple[str, list[str]]:
    """Split `content` into its visible text and the contents of its <think> blocks."""
    if "think>" not in content:
        return content, []
    parts = _THINK_BLOCK.split(content)
    # Some chat templates put the opening tag in the prompt, so the reply has only the closing one.
    leading_reasoning, _, visible_text = "".join(parts[::2]).rpartition("</think>")
    return visible_text.strip(), [
        piece.strip() for piece in (leading_reasoning, *parts[1::2]) if piece.strip()
    ]


def system(content: str) -> Json:
    """Return an OpenAI-style system message."""
    return {"role": "system", "content": content}
