"""Explain why two scores of one episode differ."""

from collections.abc import Iterator, Mapping, Sequence

from taugrid.schema.episode import GRADED_ENDINGS, Check, Episode
from taugrid.schema.messages import LeakedTurn
from taugrid.scoring.checks import describe_call
from taugrid.scoring.facts import states_fact
from taugrid_domains.kit.diff import Difference
from taugrid_domains.kit.state import to_json_text
from taugrid_domains.kit.tasks import Component, Task

_MAX_LISTED_FIELDS = 6
_MAX_VALUE_LENGTH = 80


def _format_value(value: object) -> str:
    text = "nothing" if value is None else to_json_text(value)
    return text if len(text) <= _MAX_VALUE_LENGTH else f"{text[:_MAX_VALUE_LENGTH]}…"


def _format_differences(differences: Sequence[Difference]) -> Iterator[str]:
    for difference in differences[:_MAX_LISTED_FIELDS]:
        location = " ".join(filter(None, (difference.table, difference.id, difference.field)))
        expected, actual = _format_value(difference.expected), _format_value(difference.actual)
        yield f"{location}: expected {expected}, found {actual}"
    if len(differences) > _MAX_LISTED_FIELDS:
        yield f"and {len(differences) - _MAX_LISTED_FIELDS} more fields"


def _format_check_name(check: Check) -> str:
    return "DB" if check.component == "DB" else f'{check.component} "{check.subject}"'


def _find_graded_task_id(recorded: Episode, tasks: Mapping[str, Task]) -> str | None:
    """Return the id of the task whose actions were checked, if that is not `recorded.task_id`."""

    def describe_actions(task_id: str) -> list[str]:
        return [describe_call(action.name, action.arguments) for action in tasks[task_id].actions]

    checked_actions = [check.subject for check in recorded.checks if check.component == "ACTION"]
    if not checked_actions or checked_actions == describe_actions(recorded.task_id):
        return None
    return next((task_id for task_id in tasks if describe_actions(task_id) == checked_actions), None)


def _list_requirements(task: Task) -> list[str]:
    """Describe the parts of `task` that can affect its reward."""
    criteria, basis = task.criteria, task.criteria.reward_basis
    subjects: dict[Component, list[str]] = {
        "ACTION": [describe_call(action.name, action.arguments) for action in task.actions],
        "ENV_ASSERTION": [
            describe_call(assertion.func_name, assertion.arguments)
            for assertion in criteria.env_assertions or []
        ],
        "COMMUNICATE": criteria.communicate_info or [],
        "NL_ASSERTION": criteria.nl_assertions or [],
    }
    scored_components = {*basis, *(["ACTION"] if "DB" in basis else [])}  # Actions define the expected state.
    return [
        *(f"{component} in its reward basis" for component in basis),
        *(
            f"{component} {subject}"
            for component in subjects
            if component in scored_components
            for subject in subjects[component]
        ),
    ]


def explain_reward_change(
    recorded: Episode, rescored: Episode, recorded_tasks: Mapping[str, Task], task: Task
) -> list[str]:
    """Return the reasons why a replay changed an episode's reward.

    Args:
        recorded: The episode as stored in the source.
        rescored: The same episode after the replay.
        recorded_tasks: The tasks stored in the source, by id.
        task: The task that the replay was scored against.
    """
    reasons = []
    if other_task_id := _find_graded_task_id(recorded, recorded_tasks):
        reasons.append(f"its recorded checks are those of task {other_task_id}, so its task_id looks wrong")
    old_requirements, new_requirements = (
        _list_requirements(recorded_tasks[recorded.task_id]),
        _list_requirements(task),
    )
    reasons += [
        f"the current task drops {requirement}"
        for requirement in old_requirements
        if requirement not in new_requirements
    ]
    reasons += [
        f"the current task adds {requirement}"
        for requirement in new_requirements
        if requirement not in old_requirements
    ]
    if recorded.reward not in (0, 1):
        reasons.append("a reward can only be 0 or 1")
    if rescored.ending not in GRADED_ENDINGS:
        return [*reasons, f"an episode that ends in {rescored.ending} scores 0"]
    scoring_checks = {_format_check_name(check): check for check in rescored.checks if check.scoring}
    for name, check in scoring_checks.items():
        if check.met is False:
            reasons += [
                f"{name} fails",
                *(_format_differences(rescored.differences) if check.component == "DB" else []),
            ]
    for name in (
        _format_check_name(check) for check in recorded.checks if check.scoring and check.met is False
    ):
        if name not in scoring_checks:
            reasons.append(f"{name} failed, and no longer counts")
        elif scoring_checks[name].met:
            reasons.append(f"{name} failed, and now passes")
    return reasons or ["every check passes"]


def _explain_false_pass(check: Check, episode: Episode) -> str:
    if check.component == "ACTION":
        return "no call by the right side, with the right arguments, took effect"
    leaked_turns = (
        turn for turn in episode.transcript if isinstance(turn, LeakedTurn) and turn.side == "agent"
    )
    if any(states_fact(check.subject, turn.leaked) for turn in leaked_turns):
        return "it appears only in the agent's reasoning"
    return "it appears only inside a longer number or word"


def explain_verified_difference(episode: Episode) -> list[str]:
    """Return the reasons why the official and the verified score of `episode` differ."""
    reasons = []
    for check in (check for check in episode.checks if check.scoring and check.met != check.verified):
        summary = f"{_format_check_name(check)} {'passes' if check.met else 'fails'} only officially"
        if check.component == "DB":
            reasons += [
                summary,
                *_format_differences(episode.verified_differences if check.met else episode.differences),
            ]
        else:
            cause = _explain_false_pass(check, episode) if check.met else "it appears in another format"
            reasons.append(f"{summary}: {cause}")
    return reasons
