"""Check an episode against each component of its task's evaluation criteria."""

from collections.abc import Iterator, Sequence

import orjson

from taugrid.schema.editions import TRANSFER_TOOL, EditionRules
from taugrid.schema.episode import GRADED_ENDINGS, Check, Episode, LedgerEntry
from taugrid.schema.messages import Message, Turn, get_delivered_text
from taugrid.scoring.activity import compute_recall, is_call_of, summarize_activity
from taugrid.scoring.facts import contains_fact_substring, states_fact
from taugrid_domains.kit.inputs import Json
from taugrid_domains.kit.runtime.environment import Call, Measurement, StateComparison
from taugrid_domains.kit.tasks import Action, Component, Task

FINAL_STATE = "final state"
IMMEDIATE_TRANSFER = Call("agent", TRANSFER_TOOL, {"summary": "The customer needs help."})


def describe_call(name: str, arguments: Json) -> str:
    """Format a call as the subject of an ACTION or ENV_ASSERTION check."""
    return f"{name} {orjson.dumps(arguments).decode()}"


def _matches_loosely(action: Action, call: LedgerEntry) -> bool:
    """Apply τ²'s rule, which compares only the arguments that are present in `call`."""
    if call.tool != action.name or call.arguments is None:
        return False
    names = call.arguments if action.compare_args is None else action.compare_args
    return all(call.arguments.get(name, ...) == action.arguments.get(name, ...) for name in names)


def _evaluate_checks(
    task: Task,
    rules: EditionRules,
    comparison: StateComparison,
    transcript: Sequence[Message],
    ledger: Sequence[LedgerEntry],
    solo: bool,
) -> Iterator[Check]:
    criteria = task.criteria

    def build_check(component: Component, subject: str, met: bool | None, verified: bool | None) -> Check:
        return Check(
            component,
            subject,
            component in criteria.reward_basis,
            met if rules.loose_checks else verified,
            verified,
        )

    turns = [message for message in transcript if isinstance(message, Turn)]
    if criteria.actions is not None or criteria.env_assertions is not None:
        yield build_check("DB", FINAL_STATE, not comparison.differences, not comparison.verified_differences)
    for assertion, passed in zip(criteria.env_assertions or [], comparison.assertions, strict=True):
        yield build_check(
            "ENV_ASSERTION", describe_call(assertion.func_name, assertion.arguments), passed, passed
        )

    history_calls = [
        LedgerEntry(turn.side, call.name, call.arguments, applied=1)
        for turn in turns
        if turn.given
        for call in turn.calls
    ]
    calls = [*history_calls, *ledger]
    for action in task.actions:
        loose_match = any(_matches_loosely(action, call) for call in calls)
        strict_match = any(call.applied and is_call_of(action, call, solo=solo) for call in calls)
        yield build_check("ACTION", describe_call(action.name, action.arguments), loose_match, strict_match)

    agent_turns = [
        turn
        for turn in turns
        if turn.side == "agent" and (rules.undelivered_text_counts or not (turn.calls or turn.given))
    ]
    for fact in criteria.communicate_info or []:
        loose_match = any(
            contains_fact_substring(fact, text) for turn in agent_turns if (text := get_delivered_text(turn))
        )
        strict_match = any(states_fact(fact, turn.text) for turn in agent_turns if turn.text)
        yield build_check("COMMUNICATE", fact, loose_match, strict_match)
    for statement in criteria.nl_assertions or []:
        yield build_check("NL_ASSERTION", statement, None, None)


def compute_rewards(checks: Sequence[Check]) -> tuple[float, float]:
    """Return the official and the verified score. Unjudged checks are ignored."""
    scoring_checks = [check for check in checks if check.scoring]
    return (
        float(all(check.met is not False for check in scoring_checks)),
        float(all(check.verified is not False for check in scoring_checks)),
    )


def score_episode(
    episode: Episode,
    task: Task,
    rules: EditionRules,
    measurement: Measurement,
    no_op_comparison: StateComparison,
    *,
    solo: bool = False,
) -> None:
    """Set the checks, scores and baseline scores of `episode` in place. Judged checks get no verdict.

    Args:
        episode: A finished episode, with its transcript and ledger.
        task: The task that the episode ran.
        rules: The scoring rules of the dataset's edition.
        measurement: The episode's final state, compared with the expected state.
        no_op_comparison: The same comparison for an agent that makes no calls.
        solo: Whether the agent ran without a user.
    """
    episode.differences, episode.verified_differences = (
        measurement.differences,
        measurement.verified_differences,
    )
    episode.checks = list(
        _evaluate_checks(task, rules, measurement, episode.transcript, episode.ledger, solo)
    )
    episode.reward, episode.verified = (
        compute_rewards(episode.checks) if episode.ending in GRADED_ENDINGS else (0.0, 0.0)
    )
    episode.progress, episode.activity = measurement.progress, summarize_activity(episode)
    episode.recall = compute_recall(episode, task, measurement.action_kinds, solo=solo)
    initial_messages = [message for message in episode.transcript if message.given]
    episode.do_nothing = compute_rewards(
        list(_evaluate_checks(task, rules, no_op_comparison, initial_messages, [], solo))
    )
    transfer_kinds = [
        kind
        for action, kind in zip(task.actions, measurement.action_kinds, strict=True)
        if action.name == TRANSFER_TOOL
    ]
    if not transfer_kinds:
        episode.immediate_transfer = episode.do_nothing
    elif "write" not in transfer_kinds:  # `no_op_comparison` is wrong for a transfer that writes.
        ledger = [LedgerEntry(*IMMEDIATE_TRANSFER, applied=1)]
        episode.immediate_transfer = compute_rewards(
            list(_evaluate_checks(task, rules, no_op_comparison, initial_messages, ledger, solo))
        )
