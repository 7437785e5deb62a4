"""Diagnosis of required writes, calls and facts that an episode omitted."""

import re
from collections.abc import Sequence

from taugrid.diagnosis.calls import RecordedCall
from taugrid.diagnosis.causes import Explanation, format_call, get_target_id
from taugrid.diagnosis.leaks import is_stopped_by_leak
from taugrid.diagnosis.writes import describe_wrong_argument, find_order_violation, find_wrong_arguments
from taugrid.schema.editions import STOP, TRANSFER_TOOL
from taugrid.schema.episode import Episode
from taugrid.schema.messages import Turn
from taugrid.scoring.anomalies import contains_tool_call
from taugrid.util.formatting import format_count, truncate_text
from taugrid_domains.kit.tasks import Action, Task

_CONFIRMATION_REQUEST_PATTERN = re.compile(
    r"\b(confirm|proceed|go ahead|shall i|should i|like me to|want me to|yes)\b", re.IGNORECASE
)
_AGREEMENT_PATTERN = re.compile(
    r"\b(yes|yeah|yep|i confirm|confirmed(?=[.,!])|go ahead|please (proceed|do|process|use|cancel|book)"
    r"|let['’]s (do|proceed|go))\b(?!,? (that['’]s|that is|that will be|that['’]ll be) (all|it|everything))",
    re.IGNORECASE,
)
_DENIAL_PATTERN = re.compile(r"\W*no\b", re.IGNORECASE)


def diagnose_missing_write(
    episode: Episode, calls: Sequence[RecordedCall], missing_actions: Sequence[Action], *, solo: bool
) -> Explanation:
    """Explain why `missing_actions` were never attempted. If `solo`, the agent makes the user's calls too."""
    first_action = missing_actions[0]
    call_text = format_call(first_action.name, first_action.arguments)
    if len(missing_actions) > 1:
        call_text += f" (and {format_count(len(missing_actions) - 1, 'more write')})"
    side = "agent" if solo else first_action.side
    if unsent_call := _find_unsent_call(episode, missing_actions):
        return unsent_call
    if blocking_event := find_blocking_event(episode, calls, f"the {side} called {call_text}"):
        return blocking_event
    if transfer := next((call for call in calls if call.tool == TRANSFER_TOOL and call.applied), None):
        sentence = f"The agent transferred the customer without calling {call_text}."
        return Explanation.from_call(transfer, "early_transfer", sentence)
    if _is_stopped_on_agreement(episode):
        sentence = f"The user agreed and hung up in one turn, before the {side} could call {call_text}."
        return Explanation("user_hung_up", sentence, len(episode.transcript) - 1)
    return Explanation(
        "missing_write" if side == "agent" else "missing_user_step", f"The {side} never called {call_text}."
    )


def find_failed_attempt(action: Action, task: Task, calls: Sequence[RecordedCall]) -> Explanation | None:
    """Explain the first attempt at the reference write `action`, which never took effect."""
    target_id = get_target_id(action.arguments)
    attempts = [
        call
        for call in calls
        if call.tool == action.name
        and (call.failed_by_fault or call.refused)
        and not call.applied
        and get_target_id(call.arguments) in (target_id, None)
    ]
    if not attempts:
        return None
    correct_attempts = [
        call
        for call in attempts
        if call.arguments is not None and not find_wrong_arguments(action.arguments, call.arguments)
    ]
    attempts = correct_attempts or attempts
    call = next((call for call in attempts if call.refused), attempts[0])
    if call.failed_by_fault:
        return _explain_unrecovered_fault(call)
    error_text = truncate_text(call.result.content if call.result else "").rstrip(".")
    if not correct_attempts:
        sentence = f"{describe_wrong_argument(action, call)}, and was refused ({error_text})."
        return Explanation.from_call(call, "wrong_argument", sentence)
    if violation := find_order_violation(action, call, task, calls):
        return violation.explanation
    sentence = (
        f"{format_call(call.tool, call.arguments)} had the right values and was refused ({error_text})."
    )
    return Explanation.from_call(call, "refused_write", sentence)


def find_blocking_event(
    episode: Episode, calls: Sequence[RecordedCall], omitted_step: str
) -> Explanation | None:
    """Find a leaked stop marker, an unrecovered fault or an unparsed call that prevented a required step.

    `omitted_step` describes that step, as a clause that can follow "before".
    """
    if is_stopped_by_leak(episode):
        sentence = f"A stop marker inside the user's reasoning ended the episode before {omitted_step}."
        return Explanation("leaked_stop", sentence, len(episode.transcript) - 1)
    return find_unrecovered_fault(calls) or _find_final_unparsed_call(episode, calls, omitted_step)


def find_unrecovered_fault(calls: Sequence[RecordedCall]) -> Explanation | None:
    """Find the first call that a fault failed or garbled, and that was never retried successfully."""
    unrecovered_calls: dict[object, RecordedCall] = {}
    for call in calls:
        if call.kind == "write" and call.applied:
            unrecovered_calls.pop(call.identity, None)
        elif call.failed_by_fault or call.fault == "garbled":
            unrecovered_calls.setdefault(call.identity, call)
        else:
            unrecovered_calls.pop(call.identity, None)
    return next(map(_explain_unrecovered_fault, unrecovered_calls.values()), None)


def _explain_unrecovered_fault(call: RecordedCall) -> Explanation:
    call_text = format_call(call.tool, call.arguments)
    fault = call.fault or (call.result and call.result.failure)
    sentence = f"A fault ({fault}) failed {call_text}, and the {call.side} never retried it successfully."
    return Explanation.from_call(call, "unrecovered_fault", sentence)


def _is_stopped_on_agreement(episode: Episode) -> bool:
    """Return whether the user confirmed the agent's proposal and ended the episode in the same turn."""
    match episode.transcript[-2:]:
        case [Turn(side="agent", text=str(question)), Turn(side="user", text=str(answer))]:
            return bool(
                STOP in answer
                and _CONFIRMATION_REQUEST_PATTERN.search(question)
                and _AGREEMENT_PATTERN.search(answer)
                and not _DENIAL_PATTERN.match(answer)
            )
    return False


def _find_unsent_call(episode: Episode, missing_actions: Sequence[Action]) -> Explanation | None:
    """Find a call of one of `missing_actions` in the text of an agent message."""
    tool_names = "|".join(re.escape(action.name) for action in missing_actions if action.side == "agent")
    call_pattern = re.compile(rf"""(?:["']name["']\s*:\s*["']|<function=|<tool_call>\s*)({tool_names})\b""")
    for position, turn in enumerate(episode.transcript if tool_names else ()):
        text = isinstance(turn, Turn) and turn.side == "agent" and not turn.calls and turn.text
        if text and (match := call_pattern.search(text)):
            sentence = f"The agent wrote its call of {match[1]} into a message, so it never ran."
            return Explanation("unsent_call", sentence, position)
    return None


def find_final_unparsed_position(episode: Episode, calls: Sequence[RecordedCall]) -> int | None:
    """Return the position of the agent's first unparsed tool call after its last parsed one."""
    start = max((call.position for call in calls if call.side == "agent"), default=0)
    for position, turn in enumerate(episode.transcript[start:], start):
        if isinstance(turn, Turn) and turn.side == "agent" and contains_tool_call(turn):
            return position
    return None


def _find_final_unparsed_call(
    episode: Episode, calls: Sequence[RecordedCall], omitted_step: str
) -> Explanation | None:
    if (position := find_final_unparsed_position(episode, calls)) is None:
        return None
    sentence = f"The agent wrote an unparsed tool call into a message, and stopped before {omitted_step}."
    return Explanation("unsent_call", sentence, position)
