"""Write a run as τ¹ results."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from taugrid.formats import extension
from taugrid.formats.files import stream_json_array
from taugrid.participants.base import View
from taugrid.schema.editions import RULES
from taugrid.schema.episode import GRADED_ENDINGS, Episode
from taugrid.schema.messages import Message, Result, Turn, get_delivered_text, system
from taugrid.schema.results import ResultStream, is_placeholder
from taugrid_domains.kit.inputs import Json
from taugrid_domains.kit.tasks import Task


def _assign_task_numbers(task_ids: Iterable[str]) -> dict[str, int]:
    """Map task ids to τ¹'s integer ids: the numeric suffix ("train-7" is 7) if unique, else the index."""
    suffixes = {task_id: task_id.rpartition("-")[2] for task_id in task_ids}
    if all(suffix.isdecimal() and len(suffix) < 10 for suffix in suffixes.values()):
        numbers = {task_id: int(suffix) for task_id, suffix in suffixes.items()}
        if len(set(numbers.values())) == len(numbers):
            return numbers
    return {task_id: index for index, task_id in enumerate(suffixes)}


def _to_delivered_message(message: Message) -> Message:
    if not isinstance(message, Turn):
        return message
    has_separate_reasoning = message.reasoning and get_delivered_text(message) == message.text
    echo = {"reasoning_content": message.reasoning} if has_separate_reasoning else None
    calls = [replace(call, echo=None) for call in message.calls]
    return Turn(get_delivered_text(message), calls, message.side, echo=echo)


def _build_chat(episode: Episode, task: Task, policy: str) -> list[Json]:
    """Return the agent's chat history in tool-calling form, regardless of the agent strategy."""
    view = View("agent", policy, [], {}, RULES["tau1"])
    for message in episode.transcript:
        if task.history or not message.given:
            view.observe_message(_to_delivered_message(message))
    return [system(policy), *({"content": None} | entry for entry in view.chat())] if view.messages else []


def _build_info(episode: Episode, task: Task) -> Json:
    actions = [{"name": action.name, "kwargs": action.arguments} for action in task.actions]
    info: Json = {"source": None, "user_cost": None, "reward_info": None}
    if not is_placeholder(task):
        info["task"] = {
            "user_id": getattr(task, "user_id", ""),
            "actions": actions,
            "instruction": str(task.user_scenario.instructions),
            "outputs": task.criteria.communicate_info or [],
        }
    if episode.transcript:
        last_message = episode.transcript[-1]
        info["source"] = last_message.tool if isinstance(last_message, Result) else last_message.side
    if episode.ending in GRADED_ENDINGS and episode.scored:
        fact_results = {
            check.subject: check.met for check in episode.checks if check.component == "COMMUNICATE"
        }
        database_matches = all(check.met for check in episode.checks if check.component == "DB")
        grading = (
            {"r_outputs": float(all(fact_results.values())), "outputs": fact_results}
            if fact_results
            else {"r_actions": float(database_matches), "gt_data_hash": ""}
        )
        info["reward_info"] = {"reward": episode.reward, "info": grading, "actions": actions}
    elif episode.ending != "max_steps":
        info["error"] = episode.problem or episode.ending
    # The agent's chat shows neither the user's calls nor which messages came with the task.
    user_called = any(
        isinstance(message, Turn) and message.side == "user" and message.calls
        for message in episode.transcript
    )
    return info | {
        extension.KEY: extension.pack_episode(episode, with_transcript=user_called or bool(task.history))
    }


def _generate_records(results: ResultStream) -> Iterator[Json]:
    numbers = _assign_task_numbers(results.tasks)
    for index, episode in enumerate(results.episodes):
        info = _build_info(episode, task := results.tasks[episode.task_id])
        if not index:  # The format has no header.
            tasks = [planned_task.model_dump(exclude_unset=True) for planned_task in results.tasks.values()]
            info["taugrid_run"] = {"info": extension.pack_run(results.info), "tasks": tasks}
        yield {
            "task_id": numbers[episode.task_id],
            "reward": episode.reward or 0.0,
            "info": info,
            "traj": _build_chat(episode, task, results.info.policy or ""),
            "trial": episode.trial,
        }


def write_tau1(results: ResultStream) -> Iterator[bytes]:
    return stream_json_array(_generate_records(results))
