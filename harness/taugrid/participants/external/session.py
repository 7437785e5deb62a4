"""One episode's session with an external agent, which turns the agent's MCP calls into turns."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field

import orjson

from taugrid.participants.base import CallTool, EpisodeEndedError, FinalTurn, View
from taugrid.schema.editions import STOP
from taugrid.schema.messages import Message, Result, ToolCall, Turn
from taugrid.util.mcp import POLICY_URI
from taugrid_domains.kit.inputs import Json
from taugrid_domains.kit.toolkit import Side

START, SAY, END = "start_conversation", "send_message_to_user", "end_conversation"
MAX_MESSAGE_LENGTH = 50_000

GUIDE = (
    f"You are a customer service agent. Call {START} to hear the customer. They hear only what you pass to "
    f"{SAY}, which returns their reply. Make one call at a time, and go on until a result says that the "
    f"conversation is over. Follow the policy below, which is also the resource {POLICY_URI}."
)
NOT_STARTED = f"Error: no conversation has started. Nothing was done. Call {START} first."
BAD_MESSAGE = (
    f'Error: "message" must be text of 1 to {MAX_MESSAGE_LENGTH:,} characters. The customer heard nothing.'
)
OVER = "The conversation is over."
NEXT_CUSTOMER = f"{OVER} Call {START} for the next customer, who has nothing to do with this one."
NO_MORE_CUSTOMERS = "No customers are left. Stop here."

IsDisconnected = Callable[[], Awaitable[bool]]
"""Whether the caller has stopped waiting for the response."""


def _define_function(
    name: str, description: str, message: str | None = None, *, required: bool = False
) -> Json:
    properties = {"message": {"type": "string", "description": message}} if message else {}
    parameters = {"type": "object", "properties": properties, "required": ["message"] if required else []}
    return {"name": name, "description": description, "parameters": parameters}


CONVERSATION_TOOLS = [
    _define_function(
        START,
        "Begin serving a customer, and return what they say. Call it before any other tool. "
        "During a conversation it changes nothing, and returns the conversation so far.",
    ),
    _define_function(
        SAY, "Say something to the customer, and return their reply.", "What you say.", required=True
    ),
    _define_function(
        END,
        "End the conversation for good, once the customer needs nothing more.",
        "Your last words, if any. The customer does not answer them.",
    ),
]


def _format_message_lines(message: Message) -> Iterator[str]:
    if isinstance(message, Result):
        yield f"[{message.tool} returned] {message.content}"
        return
    if message.has_text:
        yield f"[{'you' if message.side == 'agent' else 'customer'}] {message.text}"
    for call in message.calls:
        yield f"[you called {call.name}] {orjson.dumps(call.arguments).decode()}"


def format_recap(messages: Sequence[Message]) -> str:
    """Return the user's message if only a greeting precedes it, or else the whole conversation."""
    *earlier, last = messages
    has_only_greeting = len(earlier) <= 1 and all(
        message.given and message.side == "agent" for message in earlier
    )
    if has_only_greeting and isinstance(last, Turn):
        return last.text or ""
    return "\n\n".join(
        [
            "The conversation so far:",
            *(line for message in messages for line in _format_message_lines(message)),
        ]
    )


@dataclass(frozen=True)
class ToolResponse:
    texts: list[str]
    error: bool = False
    over: bool = False


@dataclass
class _Request:
    call: ToolCall
    response: asyncio.Future[ToolResponse] = field(default_factory=asyncio.Future)
    is_delivered: bool = False


def _build_turn(call: ToolCall) -> Turn:
    if call.name in (SAY, END) and call.arguments is not None:
        message = call.arguments.get("message")
        message = "" if message is None else message
        if isinstance(message, str) and len(message) <= MAX_MESSAGE_LENGTH:
            if call.name == END:
                return FinalTurn(message if STOP in message else f"{message} {STOP}".strip())
            if message.strip():
                return Turn(message)
    return Turn(calls=[call])


class ExternalAgentSession:
    """Calls become turns one at a time, in the order that they arrive."""

    resumable = False

    def __init__(self, idle_timeout: float, timeout: float | None, closing_text: str = OVER) -> None:
        self.started = self.is_closed = False
        self.disconnect_reason: str | None = None
        """Why the agent disconnected or timed out, if it did."""
        self._idle_timeout = idle_timeout
        self._timeout = timeout
        self._closing_text = closing_text
        self._clock = asyncio.get_running_loop().time
        self._deadline = float("inf")
        self._pending: asyncio.Queue[_Request | EpisodeEndedError] = asyncio.Queue()
        self._current: _Request | None = None
        self._last_message: _Request | None = None
        self._view: View | None = None
        self._delivered_count = 0

    async def handle_call(self, name: str, arguments: Json, is_disconnected: IsDisconnected) -> ToolResponse:
        call = ToolCall.from_text(name.encode(errors="replace").decode(), json.dumps(arguments))
        # Only a message is deduplicated. A run must observe a write that is repeated blindly.
        request = self._last_message
        if not (name == SAY and request and not request.is_delivered and request.call.text == call.text):
            if self.is_closed:
                return ToolResponse([self._closing_text], error=name != END, over=True)
            if not self.started and name != START:
                return ToolResponse([NOT_STARTED], error=True)
            if not self.started and self._timeout is not None:
                self._deadline = self._clock() + self._timeout
            self.started = True
            self._pending.put_nowait(request := _Request(call))
            if name == SAY:
                self._last_message = request
        response = await asyncio.shield(request.response)
        if not await is_disconnected():
            request.is_delivered = True
        return response

    def mark_disconnected(self, error: EpisodeEndedError) -> None:
        """End the episode with `error`, after the calls that are already queued."""
        self._pending.put_nowait(error)

    async def wait_for_start(self) -> None:
        try:
            self._current = await self._get_next_request(self._clock())
        except EpisodeEndedError as error:
            self._pending.put_nowait(error)

    async def reply(self, view: View) -> Turn:
        self._view = view
        # Asking for the conversation again takes no step, so it must not reset the idle timeout.
        idle_since = self._clock()
        while True:
            self._respond_to_current()
            self._current = request = await self._get_next_request(idle_since)
            if request.call.name != START:
                self._delivered_count = len(view.messages) + 1
                return _build_turn(request.call)

    def wrap_call_tool(self, call_tool: CallTool) -> CallTool:
        """Return `call_tool`, with a malformed message as a tool error that counts like any other."""

        async def call_validated_tool(side: Side, call: ToolCall) -> Result:
            if side == "agent" and call.name in (SAY, END):
                return Result(BAD_MESSAGE, error=True)
            return await call_tool(side, call)

        return call_validated_tool

    def close(self) -> None:
        """Respond to every pending call. The response omits the ending, which could reveal the score."""
        self.is_closed = True
        self._respond_to_current()
        while not self._pending.empty():
            if isinstance(request := self._pending.get_nowait(), _Request):
                request.response.set_result(
                    ToolResponse([self._closing_text], error=request.call.name != END, over=True)
                )

    async def _get_next_request(self, idle_since: float) -> _Request:
        idle_deadline = idle_since + self._idle_timeout
        try:
            async with asyncio.timeout_at(min(idle_deadline, self._deadline)):
                request = await self._pending.get()
        except TimeoutError:
            request = (
                EpisodeEndedError(
                    "timeout", "the agent was silent when the episode's time ran out (--timeout)"
                )
                if self._deadline < idle_deadline
                else EpisodeEndedError(
                    "abandoned", f"the agent took no turn for {self._idle_timeout:g} seconds (--idle-timeout)"
                )
            )
        if isinstance(request, EpisodeEndedError):
            self.disconnect_reason = request.problem
            raise request
        return request

    def _respond_to_current(self) -> None:
        if (request := self._current) is None:
            return
        self._current = None
        messages = self._view.messages if self._view else []
        texts, error = [], False
        if request.call.name == START:
            texts = [format_recap(messages)] if messages else []
        elif new_messages := messages[self._delivered_count :]:
            last = new_messages[-1]
            texts, error = (
                ([last.content], last.error) if isinstance(last, Result) else ([last.text or ""], False)
            )
        elif request.call.name not in (SAY, END):
            error = True
        request.response.set_result(
            ToolResponse([*texts, self._closing_text] if self.is_closed else texts, error, self.is_closed)
        )
