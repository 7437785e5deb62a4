"""The interface of a participant, its view of an episode, and its lifecycle."""

import json
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from taugrid.models.model import Model
from taugrid.schema.editions import RULES, EditionRules
from taugrid.schema.episode import Ending
from taugrid.schema.messages import Message, Result, ToolCall, Turn
from taugrid.util.retry import RetryPolicy
from taugrid_domains.kit.dataset import Dataset
from taugrid_domains.kit.inputs import Json
from taugrid_domains.kit.tasks import Task
from taugrid_domains.kit.toolkit import Kind, Side

DEFAULT_CONTEXT_BUDGET = 8000

CallTool = Callable[[Side, ToolCall], Awaitable[Result]]


class ChatRequest(NamedTuple):
    """The messages and function schemas of one model request."""

    messages: list[Json]
    tools: list[Json]


@dataclass
class View:
    """The part of an episode that one side can see."""

    side: Side
    policy: str
    """Empty for the user."""
    tools: list[Json]
    """OpenAI function schemas."""
    kinds: Mapping[str, Kind]
    """The kind of each tool, such as `read` or `write`."""
    rules: EditionRules
    messages: list[Message] = field(default_factory=list)
    """This side's turns and tool results, and the other side's messages."""

    def observe_opening(self, opening: Sequence[Message]) -> None:
        """Add the messages that precede the first turn."""
        is_agent_greeting = self.side == "agent" and len(opening) == 1 and opening[0].side == "agent"
        for message in opening if self.rules.agent_sees_greeting or not is_agent_greeting else []:
            self.observe_message(message)

    def observe_message(self, message: Message) -> None:
        if message.side == self.side:
            self.messages.append(message)
        elif isinstance(message, Turn) and not message.calls:
            self.messages.append(Turn(message.text, side=message.side))

    def chat(self, messages: Iterable[Message] | None = None) -> list[Json]:
        """Return `messages`, by default all, in OpenAI's chat format with this side as the assistant."""
        return [
            self._to_chat_message(message) for message in (self.messages if messages is None else messages)
        ]

    def _to_chat_message(self, message: Message) -> Json:
        if isinstance(message, Result):
            chat_message: Json = {"role": "tool", "content": message.content, "tool_call_id": message.call_id}
            return chat_message | {"name": message.tool} if self.rules.results_repeat_name else chat_message
        if message.side != self.side:
            return {"role": "user", "content": message.text}
        chat_message = {"role": "assistant", **(message.echo or {})}
        if message.text is not None:
            chat_message["content"] = message.text
        if message.calls:
            chat_message["tool_calls"] = [self._to_tool_call(call) for call in message.calls]
        return chat_message

    def _to_tool_call(self, call: ToolCall) -> Json:
        # Invalid JSON is never resent, since servers parse the history and would reject the request.
        original_text = self.rules.arguments_resent_as_written and call.arguments and call.text
        function = {"name": call.name, "arguments": original_text or json.dumps(call.arguments or {})}
        chat_message = {"id": call.id, "type": "function", "function": function, **(call.echo or {})}
        return chat_message | {"name": call.name} if self.rules.calls_repeat_name else chat_message


class Participant(Protocol):
    """An agent or a user. Each episode has its own instance.

    A participant that keeps state defines `restore(view, turn)`, or sets `resumable` to False.
    """

    async def reply(self, view: View) -> Turn: ...


async def restore_turn(participant: Participant, view: View, turn: Turn) -> None:
    """Update the state of `participant` as if `reply(view)` had just returned `turn`."""
    if restore := getattr(participant, "restore", None):
        await restore(view, turn)


def is_resumable(participant: Participant) -> bool:
    """Whether `restore_turn` can bring a new instance to the present state of `participant`."""
    return getattr(participant, "resumable", True)


@dataclass(frozen=True)
class ParticipantContext:
    """The inputs from which a participant is built for one episode."""

    dataset: Dataset
    task: Task
    seed: int
    """The seed of the trial."""
    optional_model: Model | None = None
    time_scale: float = 1.0
    examples: Sequence[str] = ()
    """The conversations that a few-shot agent draws from."""
    context_budget: int = DEFAULT_CONTEXT_BUDGET
    trial: int = 0
    retry: RetryPolicy = field(default_factory=RetryPolicy)
    """The backoff for a custom agent whose own client fails."""

    @property
    def model(self) -> Model:
        assert self.optional_model is not None, "this participant has uses_model=False"
        return self.optional_model

    @property
    def rules(self) -> EditionRules:
        return RULES[self.dataset.edition]


@dataclass(frozen=True)
class RunContext:
    """The inputs from which a `ParticipantProvider` is built for one run."""

    dataset: Dataset
    policy: str
    directory: Path
    episode_timeout: float | None
    idle_timeout: float
    agent_command: str | None
    mcp_listen: str | None
    mcp_host: str | None


class ParticipantProvider(Protocol):
    """Supplies one side's participant for each episode of a run."""

    def start_run(self, episode_count: int, /) -> None:
        """Called before the first of `episode_count` episodes, once the run's directory exists."""

    def open_participant(self, context: ParticipantContext, /) -> AbstractAsyncContextManager[Participant]:
        """Return a context that yields the participant once it is ready, and releases it on exit."""


@dataclass(frozen=True)
class InProcessProvider:
    build: Callable[[ParticipantContext], Participant]

    def start_run(self, episode_count: int) -> None:
        """An in-process participant needs no preparation."""

    def open_participant(self, context: ParticipantContext) -> AbstractAsyncContextManager[Participant]:
        return nullcontext(self.build(context))


def wrap_call_tool(participant: Participant, call_tool: CallTool) -> CallTool:
    """Return `call_tool`, wrapped by the method of this name if `participant` has one."""
    wrap: Callable[[CallTool], CallTool] | None = getattr(participant, "wrap_call_tool", None)
    return wrap(call_tool) if wrap else call_tool


def _require_provider(context: ParticipantContext) -> Participant:
    raise TypeError("this participant has no `build`. Get it from `ParticipantSpec.open`.")


def _accept_any_task(task: Task, rules: EditionRules) -> bool:
    return True


@dataclass(frozen=True)
class ParticipantSpec:
    """How to create a kind of participant, and which settings and tasks it supports."""

    build: Callable[[ParticipantContext], Participant] = _require_provider
    """Creates an in-process participant."""
    open_provider: Callable[[RunContext], AbstractAsyncContextManager[ParticipantProvider]] | None = None
    """Takes the place of `build` for a participant that holds resources, such as a server or a process."""
    uses_model: bool = True
    native_tools: bool = True
    """Whether the model is offered tools through the API."""
    label: str | None = None
    """A caveat that is shown beside the scores in every output."""
    solo: bool = False
    """Whether the agent works with no user, from a ticket, with both sides' tools."""
    supports_task: Callable[[Task, EditionRules], bool] = _accept_any_task
    """Runs skip the tasks for which this returns False."""
    task_requirements: str = ""
    """The condition of `supports_task`, for messages."""
    baseline: bool = False
    """Whether the user defaults to the scripted one."""
    interactive: bool = False
    """Whether episodes must run one at a time, as for a person."""
    external: bool = False
    """Whether the agent is a separate program that connects over MCP."""
    uses_examples: bool = False
    uses_context_budget: bool = False
    source: Sequence[str] = ()
    """The text of each source file of a custom agent."""

    def open(self, context: RunContext) -> AbstractAsyncContextManager[ParticipantProvider]:
        """Return a context that holds the participant's resources for one run."""
        if self.open_provider:
            return self.open_provider(context)
        return nullcontext(InProcessProvider(self.build))


@dataclass(slots=True)
class FinalTurn(Turn):
    """The message with which an agent ends the conversation. The user does not reply to it."""


class EpisodeEndedError(Exception):
    """Raised by a participant or the loop to end the episode immediately."""

    def __init__(self, ending: Ending, problem: str | None = None) -> None:
        self.ending: Ending = ending
        self.problem = problem
