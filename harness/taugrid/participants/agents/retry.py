"""The `retry` wrapper: it repeats failed calls that are safe to repeat, and adds advice to the others."""

import re
from asyncio import sleep
from dataclasses import dataclass, replace

from taugrid.participants.base import Participant, View, is_resumable, restore_turn
from taugrid.participants.prompting import format_signature, get_functions
from taugrid.schema.messages import Message, Result, ToolCall, Turn
from taugrid.util.retry import RetryPolicy
from taugrid_domains.kit.inputs import suggest_name

MAX_REPEATS = 5

# The official editions answer in Python's and pydantic's words.
_ARGUMENT_ERROR = re.compile(
    r"[Ii]nvalid arguments|(positional|keyword) argument|validation error|' object (has|is) |has no len"
    r"|unsupported operand|not supported between|unhashable type|indices must be"
)
_BACKOFF = RetryPolicy()
_CHECK_FIRST = (
    "This change may or may not have been made. Look at the record with a tool that only reads, "
    "and call again only if the change is not there."
)
_RETRIES_EXHAUSTED = "It failed {attempts} times and changed nothing. Try again later, or tell the customer."
_OUT_OF_ORDER = "It failed at first, so it ran after calls that follow it in this turn."


@dataclass
class _TrackedCall:
    """One of the inner agent's calls, and the last result of it."""

    call: ToolCall
    writes: bool
    result: Result
    attempts: int = 1

    @property
    def repeatable(self) -> bool:
        return self.result.failure is not None and not (self.writes and self.result.ambiguous)

    def is_overtaken_by(self, later: "_TrackedCall") -> bool:
        """Whether `later` ran first, and that can matter."""
        has_run = later.result.failure is None or later.result.ambiguous
        return has_run and later.attempts < self.attempts and (self.writes or later.writes)


def _get_advice(tracked: _TrackedCall, later: list[_TrackedCall], view: View) -> str | None:
    call, result = tracked.call, tracked.result
    if result.failure:
        return _RETRIES_EXHAUSTED.format(attempts=tracked.attempts) if tracked.repeatable else _CHECK_FIRST
    if result.error:
        functions = get_functions(view)
        if call.name not in functions:
            return (
                None
                if call.arguments is None
                else f"There is no such tool. {suggest_name(call.name, functions)}"
            )
        if call.arguments is None or _ARGUMENT_ERROR.search(result.content):
            return (
                f"Correct the arguments and call again. The tool is {format_signature(functions[call.name])}."
            )
    return _OUT_OF_ORDER if any(map(tracked.is_overtaken_by, later)) else None


class _InnerHistory:
    """The inner agent's history: each of its calls once, with the last result and any advice."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.last_turn: Turn | None = None
        """The inner agent's latest turn."""
        self._processed_count = 0
        self._calls: list[_TrackedCall] = []
        self._repeated: list[_TrackedCall] = []

    def get_repeated_calls(self, view: View) -> list[_TrackedCall]:
        """Process `view`, and return the calls to repeat. With none, the inner agent replies next."""
        self._process_new_messages(view)
        self._repeated = [
            tracked_call
            for tracked_call in self._calls
            if tracked_call.repeatable and tracked_call.attempts <= MAX_REPEATS
        ]
        if not self._repeated:
            for index, tracked in enumerate(self._calls, start=1):
                advice = _get_advice(tracked, self._calls[index:], view)
                content = f"{tracked.result.content}\n\n[{advice}]" if advice else tracked.result.content
                self.messages.append(replace(tracked.result, content=content, call_id=tracked.call.id))
            self._calls = []
        return self._repeated

    def _process_new_messages(self, view: View) -> None:
        new_messages, self._processed_count = view.messages[self._processed_count :], len(view.messages)
        results = [message for message in new_messages if isinstance(message, Result)]
        if self._repeated:
            for tracked, result in zip(self._repeated, results, strict=True):
                tracked.result, tracked.attempts = result, tracked.attempts + 1
        elif self.last_turn and self.last_turn.calls:
            self.messages.append(self.last_turn)
            self._calls = [
                _TrackedCall(call, view.kinds.get(call.name) == "write", result)
                for call, result in zip(self.last_turn.calls, results, strict=True)
            ]
        else:
            self.messages += new_messages


class RetryAgent:
    def __init__(self, inner: Participant, time_scale: float) -> None:
        self._inner = inner
        self._time_scale = time_scale
        self._history = _InnerHistory()

    @property
    def resumable(self) -> bool:
        return is_resumable(self._inner)

    async def restore(self, view: View, turn: Turn) -> None:
        history = self._history
        if not history.get_repeated_calls(view):
            await restore_turn(self._inner, replace(view, messages=list(history.messages)), turn)
            history.last_turn = turn

    async def reply(self, view: View) -> Turn:
        history = self._history
        if repeated := history.get_repeated_calls(view):
            await sleep(max(map(self._compute_delay, repeated)))
            return Turn(
                calls=[
                    ToolCall(tracked_call.call.name, tracked_call.call.arguments) for tracked_call in repeated
                ]
            )
        history.last_turn = await self._inner.reply(replace(view, messages=list(history.messages)))
        return history.last_turn

    def _compute_delay(self, failed: _TrackedCall) -> float:
        return max(
            _BACKOFF.compute_delay(failed.attempts - 1) * self._time_scale, failed.result.retry_after or 0
        )


def rebuild_retry_history(view: View) -> list[Message]:
    """Return a finished conversation as the inner agent saw it, up to that agent's last turn."""
    history = _InnerHistory()
    for index, turn in enumerate(view.messages):
        if not isinstance(turn, Turn) or turn.side != view.side or turn.given:
            continue
        if not history.get_repeated_calls(replace(view, messages=view.messages[:index])):
            history.last_turn = turn
    return [*history.messages, history.last_turn] if history.last_turn else []
