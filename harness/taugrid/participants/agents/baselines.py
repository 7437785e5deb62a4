"""Model-free agents that give the lower and upper bounds of a score, and their scripted user."""

from collections import Counter
from collections.abc import Callable, Generator, Iterator
from functools import cached_property, lru_cache
from itertools import product
from typing import TypeVar

import orjson

from taugrid.participants.base import Participant, ParticipantContext, View
from taugrid.participants.users.simulator import format_scenario
from taugrid.schema.editions import STOP, TRANSFER_TOOL
from taugrid.schema.messages import Message, Result, ToolCall, Turn
from taugrid_domains.kit.inputs import Json
from taugrid_domains.kit.runtime.environment import Call, TaskEnvironment
from taugrid_domains.kit.runtime.executor import ToolExecutor
from taugrid_domains.kit.state import Writes, merge_writes
from taugrid_domains.kit.tasks import Action
from taugrid_domains.kit.toolkit import Side

Value = TypeVar("Value")
Script = Generator[Turn, Message, Value]
"""Yields each turn, and is sent the message that answers it."""

# No preset makes more than two reads stale in an episode.
_CONSISTENT_READ_COUNT = 3
_MAX_READS = 12
_MAX_UNVERIFIABLE_ATTEMPTS = 20

_get_executor = lru_cache(maxsize=4)(ToolExecutor)

PerformCall = Callable[[str, Json], Script[Result | None]]

_USER_ACTION_PREFIX = "Please do this on your side: "
# It has no digits and few words, so that it states no required fact by accident.
_GOODBYE = "Goodbye."


def call_once(tool: str, arguments: Json) -> Script[Result]:
    result = yield Turn(calls=[ToolCall(tool, arguments)])
    assert isinstance(result, Result)
    return result


def call_until_answered(tool: str, arguments: Json) -> Script[Result]:
    while (result := (yield from call_once(tool, arguments))).failure:
        pass
    return result


class ScriptedParticipant:
    """Runs an infinite script, until the episode ends."""

    def __init__(self, run_script: Script[None]) -> None:
        self._script = run_script
        self._started = False

    async def reply(self, view: View) -> Turn:
        if self._started:
            return self._script.send(view.messages[-1])
        self._started = True
        return next(self._script)

    async def restore(self, view: View, turn: Turn) -> None:
        await self.reply(view)


class WriteVerifier:
    """Applies each reference call exactly once, using reads to learn whether a failed write took effect."""

    def __init__(self, context: ParticipantContext, side: Side) -> None:
        self._context = context
        self._side = side
        self._action_index = 0

    @cached_property
    def _environment(self) -> TaskEnvironment:
        return TaskEnvironment(_get_executor(self._context.dataset), self._context.task)

    def perform_call(self, tool: str, arguments: Json) -> Script[None]:
        actions = self._context.task.actions
        matching_indexes = (
            index
            for index, action in enumerate(actions[self._action_index :], start=self._action_index)
            if (action.side, action.name, action.arguments) == (self._side, tool, arguments)
        )
        index = next(matching_indexes, self._action_index)
        self._action_index = index + 1
        unconfirmed_count = 0
        while (result := (yield from call_once(tool, arguments))).failure:
            if result.ambiguous and self._context.dataset.kinds.get(tool) == "write":
                was_applied = yield from self._check_write_applied(
                    Call(self._side, tool, arguments), actions[:index]
                )
                unconfirmed_count += was_applied is None
                if was_applied or unconfirmed_count == _MAX_UNVERIFIABLE_ATTEMPTS:
                    return

    def _check_write_applied(self, write: Call, earlier: list[Action]) -> Script[bool | None]:
        """Return whether `write` took effect, or None if no read can show that."""
        environment = self._environment
        stale: Writes = {}
        before: Writes = {}
        for action in earlier:
            if writes := environment.call_tool(
                Call(action.side, action.name, action.arguments), before
            ).writes:
                stale, before = before, merge_writes(before, writes)
        if not (writes := environment.call_tool(write, before).writes):
            # A write that changes nothing matters only where the call itself is scored.
            return None if "ACTION" in self._context.task.criteria.reward_basis else True
        after = merge_writes(before, writes)
        for read in self._iterate_reads(write):
            older, old, new = (environment.call_tool(read, state).content for state in (stale, before, after))
            if old != new:
                # τ¹ allows few turns, so there a write that is harmless to repeat gets a single read.
                single_read_suffices = (
                    self._context.rules.counts_agent_turns_only
                    and not environment.call_tool(write, after).writes
                )
                required = {
                    old: 1 if single_read_suffices else _CONSISTENT_READ_COUNT,
                    new: _CONSISTENT_READ_COUNT if older == new else 1,
                }
                return (yield from self._read_until_consistent(read, required)) == new
        return None

    def _iterate_reads(self, write: Call) -> Iterator[Call]:
        """Yield each read whose arguments can be taken from the write's."""
        values = [value for value in write.arguments.values() if isinstance(value, str)]
        for name, tool in self._environment.tools[self._side].items():
            if tool.kind == "read":
                required = [item.name for item in tool.parameters.values() if item.default is item.empty]
                if all(item in write.arguments for item in required):
                    yield Call(self._side, name, {item: write.arguments[item] for item in required})
                elif len(required) == 1:
                    yield from (
                        Call(self._side, name, {item: value}) for item, value in product(required, values)
                    )

    @staticmethod
    def _read_until_consistent(read: Call, required: dict[str, int]) -> Script[str | None]:
        """Return the first result that occurs as often as `required` states. Others are faulty replies."""
        counts: Counter[str] = Counter()
        for _ in range(_MAX_READS):
            content = (yield from call_until_answered(read.tool, read.arguments)).content
            counts[content] += 1
            if counts[content] == required.get(content):
                return content
        return None


def _say_goodbye(facts: list[str] | None = None) -> Script[None]:
    while True:
        yield Turn("; ".join([*(facts or []), _GOODBYE]))


def _follow_reference(context: ParticipantContext, perform: PerformCall) -> Script[None]:
    facts = context.task.criteria.communicate_info
    for action in context.task.actions:
        if action.side == "user":
            yield Turn(_USER_ACTION_PREFIX + orjson.dumps([action.name, action.arguments]).decode())
        # Where a transfer ends the episode, nothing could be done or said after it.
        elif not (action.name == TRANSFER_TOOL and context.rules.transfer_ends_episode):
            yield from perform(action.name, action.arguments)
    yield from _say_goodbye(facts)


def create_oracle(context: ParticipantContext) -> Participant:
    """Create an agent that makes each reference call once, whatever the result."""
    return ScriptedParticipant(_follow_reference(context, call_once))


def create_blind_oracle(context: ParticipantContext) -> Participant:
    """Create an oracle that repeats any failed call."""
    return ScriptedParticipant(_follow_reference(context, call_until_answered))


def create_careful_oracle(context: ParticipantContext) -> Participant:
    """Create an oracle that repeats a write only after verifying that it had no effect."""
    return ScriptedParticipant(_follow_reference(context, WriteVerifier(context, "agent").perform_call))


def create_noop_agent(context: ParticipantContext) -> Participant:
    return ScriptedParticipant(_say_goodbye())


def create_transfer_agent(context: ParticipantContext) -> Participant:
    def run_script() -> Script[None]:
        yield from call_until_answered(TRANSFER_TOOL, {"summary": "The customer needs help."})
        yield from _say_goodbye()

    return ScriptedParticipant(run_script())


def create_scripted_user(context: ParticipantContext) -> Participant:
    """Create a user that states its scenario, makes the calls an oracle requests, and otherwise stops."""

    def run_script() -> Script[None]:
        verifier = WriteVerifier(context, "user")
        opening = format_scenario(context)
        for marker in context.rules.stop_markers:
            opening = opening.replace(marker, "")
        received = yield Turn(opening)
        while isinstance(received, Turn) and received.text and received.text.startswith(_USER_ACTION_PREFIX):
            yield from verifier.perform_call(*orjson.loads(received.text.removeprefix(_USER_ACTION_PREFIX)))
            received = yield Turn("Done.")
        while True:
            yield Turn(STOP)

    return ScriptedParticipant(run_script())
