"""Diagnosis of episodes that ended abnormally: at a limit, by an overflow or by an error."""

from collections import defaultdict
from collections.abc import Sequence

from taugrid.diagnosis.calls import RecordedCall
from taugrid.diagnosis.causes import Cause, Explanation, format_call
from taugrid.diagnosis.omissions import find_unrecovered_fault
from taugrid.schema.episode import Episode
from taugrid.schema.messages import Turn
from taugrid.scoring.anomalies import contains_tool_call, is_reasoning_only
from taugrid.util.formatting import format_count, truncate_text

# A loop is at least this many repeats within this many messages at the end of the transcript.
_MIN_REPEATS = 3
_LOOP_WINDOW_SIZE = 16

_LIMIT_NAMES = {"max_steps": "step limit", "too_many_errors": "error limit", "timeout": "time limit"}
_CAUSES_BY_ENDING: dict[str, tuple[Cause, str]] = {
    "context_overflow": ("overflow", "The conversation exceeded the agent's context"),
    "user_context_overflow": ("overflow", "The conversation exceeded the user model's context"),
    "empty_reply": ("no_reply", "The agent's reply was empty"),
    "cut_off": ("no_reply", "The agent's reply was cut off at its token or time limit"),
    "abandoned": ("no_reply", "The agent stopped responding"),
    "agent_error": ("crash", "The agent raised an error or broke the protocol"),
    "user_error": ("crash", "The user raised an error or broke the protocol"),
    "too_many_faults": ("unrecovered_fault", "Faults failed calls until their limit was reached"),
}


def diagnose_abnormal_ending(episode: Episode, calls: Sequence[RecordedCall]) -> Explanation:
    """Explain an episode whose ending is not in `GRADED_ENDINGS`."""
    if limit_name := _LIMIT_NAMES.get(episode.ending):
        return (
            _find_unparsed_calls(episode, limit_name)
            or _find_loop(episode, calls, limit_name)
            or _explain_limit(episode, calls, limit_name)
        )
    if episode.ending.endswith("context_overflow") and (loop := _find_loop(episode, calls, "context limit")):
        return loop._replace(cause="overflow")
    if episode.ending == "too_many_faults" and (fault := find_unrecovered_fault(calls)):
        return fault
    ending, position = episode.ending, None
    match episode.transcript[-1:]:
        case [Turn(side="agent", given=False) as last_turn] if ending != "user_error":
            position = len(episode.transcript) - 1
            # τ² records an empty reply as an agent error.
            if ending == "agent_error" and not (last_turn.calls or last_turn.has_text):
                ending = "empty_reply"
            if ending == "empty_reply" and is_reasoning_only(last_turn):
                sentence = "The agent's reply held only reasoning, which suggests a wrong reasoning parser."
                return Explanation("no_reply", sentence, position)
    cause, description = _CAUSES_BY_ENDING.get(ending, ("unexplained", f"The episode ended with {ending}"))
    detail = f" ({truncate_text(episode.problem, 200)})" if episode.problem else ""
    return Explanation(cause, f"{description}{detail}.", position)


def _find_unparsed_calls(episode: Episode, limit_name: str) -> Explanation | None:
    """Find repeated tool calls in the agent's message text that continued until the end."""
    indexes = [
        index
        for index, turn in enumerate(episode.transcript)
        if isinstance(turn, Turn) and turn.side == "agent" and contains_tool_call(turn)
    ]
    if len(indexes) < _MIN_REPEATS or indexes[-_MIN_REPEATS] < len(episode.transcript) - _LOOP_WINDOW_SIZE:
        return None
    sentence = (
        f"The agent wrote {len(indexes)} unparsed tool calls into messages, "
        f"until the {limit_name} was reached."
    )
    return Explanation("unsent_call", sentence, indexes[0])


def _find_loop(episode: Episode, calls: Sequence[RecordedCall], limit_name: str) -> Explanation | None:
    """Find the most repeated call (with the same result) or message that continued until the end."""
    # Each occurrence is a turn's position, a call's index in that turn, and a description.
    occurrences_by_key: dict[object, list[tuple[int, int | None, str]]] = defaultdict(list)
    for call in calls:
        if call.result and not call.failed_by_fault:
            description = f"The {call.side} got the same result from {format_call(call.tool, call.arguments)}"
            occurrences_by_key[call.identity, call.result.content].append(
                (call.position, call.number, description)
            )
    for position, turn in enumerate(episode.transcript):
        if isinstance(turn, Turn) and turn.text and not turn.calls:
            description = f'The {turn.side} said "{truncate_text(turn.text, 60)}"'
            occurrences_by_key[turn.side, turn.text].append((position, None, description))
    window_start = len(episode.transcript) - _LOOP_WINDOW_SIZE
    loops = (
        occurrences
        for occurrences in occurrences_by_key.values()
        if len(occurrences) >= _MIN_REPEATS and occurrences[-_MIN_REPEATS][0] >= window_start
    )
    if not (longest_loop := max(loops, key=len, default=None)):
        return None
    position, call_index, description = longest_loop[1]  # The first repeat.
    sentence = f"{description} {len(longest_loop)} times, until the {limit_name} was reached."
    return Explanation("loop", sentence, position, call_index)


def _explain_limit(episode: Episode, calls: Sequence[RecordedCall], limit_name: str) -> Explanation:
    refused_calls = [call for call in calls if call.refused]
    if episode.ending == "too_many_errors" and refused_calls:
        first_call = refused_calls[0]
        sentence = (
            f"The {limit_name} was reached after {format_count(len(refused_calls), 'refused call')}, "
            f"the first of them the {first_call.side}'s {format_call(first_call.tool, first_call.arguments)}."
        )
        return Explanation.from_call(first_call, "limit", sentence)
    check_results = [check.met for check in episode.checks if check.scoring]
    suffix = ", with every check already met" if check_results and all(check_results) else ""
    return Explanation(
        "limit", f"The {limit_name} was reached after {format_count(len(calls), 'call')}{suffix}."
    )
