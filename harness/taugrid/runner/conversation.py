"""The episode loop: turn order, limits and endings."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from taugrid.models.provider import ContextOverflowError
from taugrid.participants.base import CallTool, EpisodeEndedError, FinalTurn, Participant, View, restore_turn
from taugrid.schema.editions import STOP, TRANSFER_TOOL, EditionRules
from taugrid.schema.episode import Ending
from taugrid.schema.messages import Message, Result, ToolCall, Turn
from taugrid.util.errors import Outage
from taugrid_domains.kit.toolkit import Side


@dataclass(frozen=True)
class EpisodeLimits:
    max_steps: int
    max_errors: int | None
    max_faults: int
    timeout: float | None = None
    text_beside_calls_allowed: bool = True


@dataclass(frozen=True)
class ParticipantState:
    participant: Participant
    view: View
    count_retries: Callable[[], int] = lambda: 0
    """Returns how many of this side's requests have been retried so far."""


class ReplayMismatchError(Exception):
    """A recorded call returned a different result, so the recorded database state was not restored."""


def _get_outage_ending(side: Side) -> Ending:
    return "agent_outage" if side == "agent" else "user_outage"


def _get_other_side(side: Side) -> Side:
    return "user" if side == "agent" else "agent"


class Conversation:
    """One episode's turns. With no user in `participants`, the agent works solo."""

    def __init__(
        self,
        participants: Mapping[Side, ParticipantState],
        call_tool: CallTool,
        rules: EditionRules,
        limits: EpisodeLimits,
    ) -> None:
        self.transcript: list[Message] = []
        self._participants = participants
        self._call_tool = call_tool
        self._rules = rules
        self._limits = limits
        self._start_time = time.perf_counter()
        self._step_count = self._error_count = self._fault_count = 0
        self._recorded: deque[Message] = deque()
        self._timeout = asyncio.timeout(None)
        self._pending_turn: tuple[Side, int] | None = None
        """The side whose reply is awaited, and its retry count when that turn began."""

    async def run_until_end(
        self, opening: list[Message], recorded: Sequence[Message] = ()
    ) -> tuple[Ending, str | None]:
        """Run the conversation to its end.

        Args:
            opening: The greeting or the task's own history.
            recorded: What followed `opening` in an interrupted attempt. Its turns are reused, and its calls
                are repeated to restore the database.

        Returns:
            The ending, and its cause if it was abnormal.

        Raises:
            ReplayMismatchError: A call in `recorded` returned a different result.
        """
        self.transcript += opening
        self._recorded.extend(recorded)
        if not opening and not self._rules.counts_agent_turns_only:
            self._step_count -= 1  # A solo agent's first turn replaces the greeting, which is no step.
        for state in self._participants.values():
            state.view.observe_opening(opening)
        try:
            async with self._timeout:
                if not recorded:
                    self._start_clock(0.0)
                while True:
                    requested_ending = await self._run_step(self._get_next_side())
                    if ending := self._get_ending(requested_ending):
                        return ending, None
        except EpisodeEndedError as error:
            return error.ending, error.problem
        except TimeoutError:
            if not self._timeout.expired():
                raise
            return self._classify_timeout()

    def _start_clock(self, elapsed_seconds: float) -> None:
        self._start_time = time.perf_counter() - elapsed_seconds
        if self._limits.timeout is not None:
            self._timeout.reschedule(
                asyncio.get_running_loop().time() + self._limits.timeout - elapsed_seconds
            )

    def _classify_timeout(self) -> tuple[Ending, str | None]:
        """A timeout that expires while a failed request is being retried is an outage."""
        if self._pending_turn:
            side, initial_retry_count = self._pending_turn
            if self._participants[side].count_retries() > initial_retry_count:
                return _get_outage_ending(side), f"the {side} model: --timeout expired during an outage"
        return "timeout", None

    def _get_next_side(self) -> Side:
        if "user" not in self._participants:
            return "agent"
        last_message = self.transcript[-1]
        return (
            _get_other_side(last_message.side)
            if isinstance(last_message, Turn) and not last_message.calls
            else last_message.side
        )

    def _record_message(self, message: Message) -> None:
        if not self._recorded:
            message.at = round(time.perf_counter() - self._start_time, 6)
        else:
            self._recorded.popleft()
            if not self._recorded:
                self._start_clock(message.at)
        self.transcript.append(message)
        for state in self._participants.values():
            state.view.observe_message(message)

    async def _run_step(self, side: Side) -> Ending | None:
        """Run a turn and its tool calls. Return the ending that `side` requested, if any."""
        turn = await self._take_turn(side)
        counts_as_step = side == "agent" or not self._rules.counts_agent_turns_only
        if not turn.calls:
            self._step_count += counts_as_step
            return (
                "agent_stop"
                if isinstance(turn, FinalTurn)
                else self._parse_stop_marker(side, turn.text or "")
            )
        completed_results = [
            result for call in turn.calls if not (result := await self._execute_call(side, call)).failure
        ]
        if completed_results and counts_as_step:
            self._step_count += 1 if self._rules.counts_agent_turns_only else 2
        sent_transfer = any(result.tool == TRANSFER_TOOL and result.key for result in completed_results)
        return "transferred" if sent_transfer and self._rules.transfer_ends_episode else None

    async def _get_reply(self, side: Side) -> Turn:
        state = self._participants[side]
        if self._recorded:
            turn = self._recorded[0]
            if not isinstance(turn, Turn) or turn.side != side:
                raise ReplayMismatchError
            await restore_turn(state.participant, state.view, turn)
            return turn
        self._pending_turn = side, state.count_retries()
        turn = await state.participant.reply(state.view)
        self._pending_turn = None
        return turn

    async def _take_turn(self, side: Side) -> Turn:
        try:
            turn = await self._get_reply(side)
        except ContextOverflowError as overflow:
            raise EpisodeEndedError(
                "context_overflow" if side == "agent" else "user_context_overflow", str(overflow)
            ) from None
        except Outage as outage:
            raise EpisodeEndedError(_get_outage_ending(side), f"the {side} model: {outage}") from None
        turn.side = side
        if self._rules.first_call_only:
            del turn.calls[1:]
        for call_index, call in enumerate(turn.calls):
            call.id = call.id or f"c{len(self.transcript):05}{call_index:03}"
        self._record_message(turn)
        if turn.cut_off or not (turn.calls or turn.has_text):
            agent_ending: Ending = "cut_off" if turn.cut_off else "empty_reply"
            raise (
                EpisodeEndedError(agent_ending)
                if side == "agent"
                else EpisodeEndedError("user_outage", "the user's reply was empty")
            )
        if turn.calls and turn.has_text and not self._limits.text_beside_calls_allowed:
            raise EpisodeEndedError(
                "agent_error" if side == "agent" else "user_error", "text beside a tool call"
            )
        return turn

    async def _execute_call(self, side: Side, call: ToolCall) -> Result:
        start_time = time.perf_counter()
        try:
            result = await self._call_tool(side, call)
        except Outage as outage:
            raise EpisodeEndedError("tool_outage", f"the tool server: {outage}") from None
        result.side, result.tool, result.call_id = side, call.name, call.id
        result.seconds = round(time.perf_counter() - start_time, 6)
        if self._recorded:
            expected = self._recorded[0]
            if not isinstance(expected, Result) or expected.content != result.content:
                raise ReplayMismatchError
            result = expected
        self._record_message(result)
        if result.failure:
            self._fault_count += 1
        else:
            self._error_count += result.error
        return result

    def _parse_stop_marker(self, side: Side, text: str) -> Ending | None:
        if side == "user":
            return "user_stop" if any(marker in text for marker in self._rules.stop_markers) else None
        if "user" in self._participants:
            return None
        if STOP not in text:
            raise EpisodeEndedError("agent_error", "the solo agent sent a message, but there is no user")
        return "agent_stop"

    def _get_ending(self, requested_ending: Ending | None) -> Ending | None:
        limits = self._limits
        if requested_ending and not self._rules.limits_override_stop:
            return requested_ending
        if limits.max_errors is not None and self._error_count >= limits.max_errors:
            return "too_many_errors"
        # Where only the agent's turns count, the user may still answer the last of them.
        user_may_answer = self._rules.counts_agent_turns_only and self._get_next_side() == "user"
        if self._step_count >= limits.max_steps and not user_may_answer:
            return "max_steps"
        if requested_ending:
            return requested_ending
        if self._fault_count >= limits.max_faults:
            return "too_many_faults"
        # A participant that blocks the event loop, or never awaits, cannot be cancelled by `_timeout`.
        elapsed_seconds = 0.0 if self._recorded else time.perf_counter() - self._start_time
        if limits.timeout is not None and elapsed_seconds >= limits.timeout:
            return "timeout"
        return None
