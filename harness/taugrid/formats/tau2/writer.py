"""Write a run as a τ² `results.json`."""

import uuid
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import takewhile

from taugrid.formats import extension
from taugrid.formats.files import stream_json_object
from taugrid.formats.inference import TAU_2_0_PREFIX
from taugrid.formats.tau2.simulation import ENDINGS, UNPARSED_ARGUMENTS_KEY
from taugrid.schema.editions import RULES
from taugrid.schema.episode import GRADED_ENDINGS, Episode
from taugrid.schema.messages import Message, Result, Turn, get_delivered_text
from taugrid.schema.results import AGENT_NAMES, USER_NAMES, ResultStream, RunInfo
from taugrid.scoring.checks import describe_call
from taugrid_domains.kit.inputs import Json
from taugrid_domains.kit.tasks import Task

_ROLES = {"agent": "assistant", "user": "user"}
_TERMINATION_REASONS = {ending: reason for reason, ending in ENDINGS.items()} | {
    "user_context_overflow": "context_window_exceeded",
    "abandoned": "timeout",
    "transferred": "agent_stop",
    "too_many_faults": "too_many_errors",
}
_NO_RESULT = Result("Error: no result was recorded.", error=True)


def _format_turn(turn: Turn) -> Json:
    role = _ROLES[turn.side]
    calls = [
        {
            "id": call.id,
            "name": call.name,
            "arguments": {UNPARSED_ARGUMENTS_KEY: call.text} if call.arguments is None else call.arguments,
            "requestor": role,
        }
        for call in turn.calls
    ]
    message: Json = {"role": role, "content": get_delivered_text(turn), "tool_calls": calls or None}
    if usage := turn.usage:
        tokens = {"prompt_tokens": usage.prompt_tokens, "completion_tokens": usage.completion_tokens}
        message |= {"cost": usage.cost, "usage": tokens, "generation_time_seconds": usage.seconds}
    if turn.reasoning and get_delivered_text(turn) == turn.text:
        message["raw_data"] = {"choices": [{"message": {"reasoning_content": turn.reasoning}}]}
    return message


def _format_messages(transcript: list[Message]) -> Iterator[Json]:
    """Yield τ² messages.

    τ² requires a result directly after each call, so a missing result becomes an error.
    """
    for index, turn in enumerate(transcript):
        if not isinstance(turn, Turn):
            continue
        yield _format_turn(turn)
        following = transcript[index + 1 : index + 1 + len(turn.calls)]
        results = takewhile(lambda message: isinstance(message, Result), following)
        for call in turn.calls:
            result = next(results, _NO_RESULT)
            assert isinstance(result, Result)
            result_fields = {"content": result.content, "requestor": _ROLES[turn.side], "error": result.error}
            yield {"id": call.id, "role": "tool", **result_fields}


def _build_reward_info(episode: Episode, task: Task) -> Json | None:
    if episode.ending not in GRADED_ENDINGS or not episode.scored:
        return {"reward": episode.reward, "reward_basis": None} if episode.scored else None
    criteria = task.criteria
    actions = {describe_call(action.name, action.arguments): action.model_dump() for action in task.actions}
    assertions = {
        describe_call(assertion.func_name, assertion.arguments): assertion.model_dump()
        for assertion in criteria.env_assertions or []
    }
    info: Json = {"reward": episode.reward, "reward_basis": criteria.reward_basis, "reward_breakdown": {}}
    for check in (check for check in episode.checks if check.met is not None):
        subject, met, check_reward = check.subject, check.met, float(bool(check.met))
        verdict = {"met": met, "justification": check.note or ""}
        if check.scoring:
            breakdown = info["reward_breakdown"]
            breakdown[check.component] = check_reward * breakdown.get(check.component, 1)
        match check.component:
            case "DB":
                info["db_check"] = {"db_match": met, "db_reward": check_reward}
            case "ENV_ASSERTION" if subject in assertions:
                assertion_check = {"env_assertion": assertions[subject], "met": met, "reward": check_reward}
                info.setdefault("env_assertions", []).append(assertion_check)
            case "ACTION" if subject in actions:
                action_check = {
                    "action": actions[subject],
                    "action_match": met,
                    "action_reward": check_reward,
                }
                info.setdefault("action_checks", []).append(action_check)
            case "COMMUNICATE":
                info.setdefault("communicate_checks", []).append({"info": subject, **verdict})
            case "NL_ASSERTION":
                info.setdefault("nl_assertions", []).append({"nl_assertion": subject, **verdict})
    return info


def _compute_end_time(episode: Episode) -> str:
    with suppress(ValueError, OverflowError):
        return (
            datetime.fromisoformat(episode.started or "") + timedelta(seconds=episode.seconds)
        ).isoformat()
    return ""


def _build_simulation(episode: Episode, task: Task, episode_index: int) -> Json:
    identity = f"{episode_index}/{episode.task_id}/{episode.trial}/{episode.started}"
    reason = (
        _TERMINATION_REASONS.get(episode.ending, "agent_error") if episode.scored else "infrastructure_error"
    )
    return {
        "id": str(uuid.uuid5(uuid.NAMESPACE_OID, identity)),
        "task_id": episode.task_id,
        "trial": episode.trial,
        "seed": episode.seed,
        "start_time": episode.started or "",
        "end_time": _compute_end_time(episode),
        "duration": episode.seconds,
        "termination_reason": reason,
        **{f"{role}_cost": usage.cost for role, usage in episode.usage.items() if role != "judge"},
        "reward_info": _build_reward_info(episode, task),
        "messages": [
            message | {"turn_idx": index}
            for index, message in enumerate(_format_messages(episode.transcript))
        ],
        "info": {extension.KEY: extension.pack_episode(episode)},
    }


def _build_header(info: RunInfo) -> Json:
    rules, settings = RULES[info.edition or "tau2"], info.settings
    agents, users = (
        {name: tau2_name for tau2_name, name in names.items()} for names in (AGENT_NAMES, USER_NAMES)
    )
    # τ² grades a run as solo only if it has these two names.
    agent, user = ("solo", None) if info.solo else (info.agent or "unknown", info.user or "unknown")

    def build_participant(role: str, name: str | None, llm: str | None) -> Json:
        return {"implementation": name, "llm": llm, "llm_args": settings.get(f"{role}_llm_args")}

    # τ² drops the extension keys when it saves a file again, and `language` is what marks τ-bench 2.0.
    language = (info.dataset or "").partition(f"{TAU_2_0_PREFIX}{info.domain or 'unknown'}-")[2]
    return {
        **({"language": language} if language else {}),
        "git_commit": "unknown",
        "num_trials": info.trials,
        "max_steps": settings.get("max_steps") or rules.max_steps,
        "max_errors": settings.get("max_errors") or rules.max_errors or rules.max_steps,
        "seed": settings.get("seed"),
        "agent_info": build_participant("agent", agents.get(agent, agent), info.agent_llm),
        "user_info": build_participant("user", users.get(user, user), info.user_llm),
        "environment_info": {"domain_name": info.domain or "unknown", "policy": info.policy or ""},
    }


def write_tau2(results: ResultStream) -> Iterator[bytes]:
    fields = {
        "info": _build_header(results.info),
        extension.KEY: extension.pack_run(results.info),
        "tasks": [task.model_dump() for task in results.tasks.values()],
    }
    simulations = (
        _build_simulation(episode, results.tasks[episode.task_id], episode_index)
        for episode_index, episode in enumerate(results.episodes)
    )
    return stream_json_object(fields, "simulations", simulations)
