"""Classification of the cause of one failed episode."""

from collections.abc import Sequence

from taugrid.diagnosis.calls import RecordedCall, extract_calls
from taugrid.diagnosis.causes import Diagnosis, Explanation, get_target_id
from taugrid.diagnosis.endings import diagnose_abnormal_ending
from taugrid.diagnosis.evidence import Evidence
from taugrid.diagnosis.omissions import (
    diagnose_missing_write,
    find_blocking_event,
    find_failed_attempt,
    find_final_unparsed_position,
)
from taugrid.diagnosis.writes import WriteDeviation, compare_writes
from taugrid.schema.episode import GRADED_ENDINGS, Check, Episode, is_success
from taugrid.schema.results import is_placeholder
from taugrid.scoring.anomalies import count_user_repetitions
from taugrid.util.formatting import format_count, format_value, truncate_text
from taugrid_domains.kit.diff import Difference
from taugrid_domains.kit.tasks import Action


def diagnose(evidence: Evidence, episode: Episode) -> Diagnosis | None:
    """Determine why `episode`, one of `evidence.results.episodes`, failed.

    Returns None if the episode passed or is unscored.
    """
    if not episode.scored or is_success(episode.reward):
        return None
    return Diagnosis(
        episode.task_id, episode.trial, *_explain_failure(evidence, episode), episode.differences
    )


def _explain_failure(evidence: Evidence, episode: Episode) -> Explanation:
    calls = extract_calls(episode, evidence.kinds)
    if episode.ending not in GRADED_ENDINGS:
        return _add_earlier_causes(diagnose_abnormal_ending(episode, calls), evidence, episode, calls)
    if not episode.transcript or is_placeholder(evidence.results.tasks[episode.task_id]):
        return Explanation("unexplained", "The source lacks the episode's conversation or its task.")
    if (episode.task_id, episode.trial) in evidence.mislabelled_episodes:
        return Explanation(
            "unexplained", "The recorded checks do not match the task, so the task id looks wrong."
        )
    official_failures = [check for check in episode.checks if check.scoring and check.met is False]
    verified_failures = [check for check in official_failures if not check.verified]
    if official_failures and not verified_failures:
        if official_failures[0].component == "DB":
            subject = f"{format_count(len(episode.differences), 'field')} of the final state"
        else:
            subject = format_value(official_failures[0].subject)
        return Explanation(
            "scoring_bug", f"The episode passes the verified score, and fails officially on {subject}."
        )
    failed_state_components = {check.component for check in verified_failures} & {"DB", "ENV_ASSERTION"}
    # τ¹ records no database check for a task that has required facts.
    is_state_unknown = not evidence.has_state and all(check.component != "DB" for check in episode.checks)
    if failed_state_components or is_state_unknown:
        checks_whole_state = failed_state_components != {"ENV_ASSERTION"}
        if explanation := _explain_wrong_state(
            evidence, episode, calls, checks_whole_state=checks_whole_state
        ):
            return explanation
        if failed_state_components:
            return _describe_unexplained_state(episode.verified_differences or episode.differences)
    if verified_failures:
        return _explain_failed_checks(episode, calls, verified_failures)
    reason = "a judged check has no verdict" if episode.unjudged else "no check is known to fail"
    return Explanation("unexplained", f"The recorded reward is {episode.reward:g}, yet {reason}.")


def _affects_records(deviation: WriteDeviation, record_ids: set[str]) -> bool:
    call, action = deviation.call, deviation.expected_action
    target_ids = {get_target_id(call.arguments), action and get_target_id(action.arguments)}
    # The id of a new record appears only in the result.
    content = call.result.content if call.result else ""
    return bool(target_ids & record_ids) or any(f'"{record_id}"' in content for record_id in record_ids)


def _explain_wrong_state(
    evidence: Evidence, episode: Episode, calls: Sequence[RecordedCall], *, checks_whole_state: bool
) -> Explanation | None:
    """Find the write behind a wrong final state. If only assertions are checked, extra writes rarely are."""
    task = evidence.results.tasks[episode.task_id]
    comparison = compare_writes(task, calls, evidence.kinds)
    differing_ids = {difference.id for difference in episode.verified_differences or episode.differences}

    def explain_earliest(
        deviations: list[WriteDeviation], missing_actions: list[Action]
    ) -> Explanation | None:
        candidates = [deviation.explanation for deviation in deviations]
        candidates += filter(None, (find_failed_attempt(action, task, calls) for action in missing_actions))
        if candidates:
            return min(candidates, key=lambda candidate: (candidate.position, candidate.call_index))
        if missing_actions:
            return diagnose_missing_write(episode, calls, missing_actions, solo=evidence.results.info.solo)
        return None

    def select_relevant(deviations: list[WriteDeviation]) -> list[WriteDeviation]:
        return [deviation for deviation in deviations if _affects_records(deviation, differing_ids)]

    # Many deviations from the reference leave the same state, so those on a differing record come first.
    if checks_whole_state:
        likely_deviations = select_relevant(comparison.major_deviations)
        likely_missing = [
            action
            for action in comparison.missing_actions
            if get_target_id(action.arguments) in differing_ids
        ]
    else:
        likely_deviations = [
            deviation
            for deviation in comparison.major_deviations
            if deviation.explanation.cause == "wrong_argument"
        ]
        likely_missing = comparison.missing_actions
    return (
        explain_earliest(likely_deviations, likely_missing)
        or explain_earliest(select_relevant(comparison.minor_deviations), [])
        or explain_earliest(comparison.major_deviations, comparison.missing_actions)
        or explain_earliest(comparison.minor_deviations, [])
    )


def _describe_unexplained_state(differences: Sequence[Difference]) -> Explanation:
    sentence = "The writes match the reference, yet the final state fails its check"
    if differences:
        first = differences[0]
        location = " ".join(filter(None, (first.table, first.id, first.field)))
        sentence += f": {location} is {format_value(first.actual)} instead of {format_value(first.expected)}"
    return Explanation("unexplained", f"{sentence}.")


def _explain_failed_checks(
    episode: Episode, calls: Sequence[RecordedCall], failed_checks: Sequence[Check]
) -> Explanation:
    """Explain a failure whose final state is correct."""
    first_check = failed_checks[0]
    subject = truncate_text(first_check.subject, 200)
    other_count = sum(check.component == first_check.component for check in failed_checks) - 1
    suffix = f" (and {other_count} more)" if other_count else ""
    if first_check.component == "NL_ASSERTION":
        return Explanation("judged_check", f'The judge found this unmet: "{subject}"{suffix}.')
    if first_check.component == "ACTION":
        tool = first_check.subject.partition(" ")[0]
        if attempt := next((call for call in calls if call.tool == tool and not call.failed_by_fault), None):
            return Explanation.from_call(
                attempt, "wrong_argument", f"No call of {tool} matched the required {subject}."
            )
        omission = Explanation("missing_action", f"The required call {tool}{suffix} was never made.")
        return find_blocking_event(episode, calls, f"{tool} was called") or omission
    omission = Explanation("missing_fact", f'The agent never stated "{subject}"{suffix}.')
    return find_blocking_event(episode, calls, f'the agent stated "{subject}"') or omission


def _add_earlier_causes(
    explanation: Explanation, evidence: Evidence, episode: Episode, calls: Sequence[RecordedCall]
) -> Explanation:
    """Add what may have led to an abnormal ending: a repeating user, an unparsed call or a wrong write."""
    position = find_final_unparsed_position(episode, calls)
    if position is not None and (explanation.position is None or position < explanation.position):
        sentence = f"{explanation.sentence} Earlier, the agent wrote a tool call as text, which never ran."
        explanation = Explanation(explanation.cause, sentence, position)
    if repetition_count := count_user_repetitions(episode.transcript):
        repetitions = f"The user model repeated the agent's message {format_count(repetition_count, 'time')}."
        explanation = explanation._replace(sentence=f"{explanation.sentence} {repetitions}")
    task = evidence.results.tasks[episode.task_id]
    if is_placeholder(task) or not any(check.scoring and check.component == "DB" for check in episode.checks):
        return explanation
    differing_ids = {difference.id for difference in episode.verified_differences}
    for deviation in compare_writes(task, calls, evidence.kinds).major_deviations:
        if _affects_records(deviation, differing_ids):
            sentence = f"{explanation.sentence} The state was already wrong: {deviation.explanation.sentence}"
            is_write_earlier = explanation.position is None or deviation.call.position < explanation.position
            earliest = deviation.explanation if is_write_earlier else explanation
            return earliest._replace(cause=explanation.cause, sentence=sentence)
    return explanation
