"""Read τ¹ results. The format has no header, so the domain, agent strategy and models are inferred."""

import re
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from taugrid.formats import extension
from taugrid.formats.inference import get_planned_tasks, infer_domain
from taugrid.formats.redaction import summarize_error
from taugrid.formats.tau1.chat import ChatMessage, read_chat
from taugrid.formats.trials import collect_trials, get_trial
from taugrid.models.provider import ContextOverflowError, build_provider_error
from taugrid.schema.editions import STOP, TRANSFER_TOOL
from taugrid.schema.episode import Check, Ending, Episode
from taugrid.schema.messages import Message, Result, Turn
from taugrid.schema.results import Results, RunInfo
from taugrid.scoring.checks import FINAL_STATE
from taugrid_domains.kit.dataset import TaskFile
from taugrid_domains.kit.inputs import Json, wrap_validation_errors

_GREETING = "Hi! How can I help you today?"
_TEST_SPLIT_SIZES = {"retail": 115, "airline": 50}
_TOOLS_HEADING = "\n#Available tools\n"
_FIRST_EXAMPLE = "\n\nExample 1:\n"
_FILE_NAME = re.compile(
    r"(?:tool-calling|act|react|few-shot)-(?P<agent_llm>.+)-\d+\.\d+_range_.+?"
    r"_user-(?P<user_llm>.+)-(?P<user>llm|react|verify|reflection|human)_\d{10}"
)


class _Grading(BaseModel):
    r_actions: float | None = None
    outputs: dict[str, bool] = {}


class _RewardInfo(BaseModel):
    info: _Grading = _Grading()


class _Header(BaseModel):
    info: Json
    tasks: list[Json]


class _Info(BaseModel):
    model_config = ConfigDict(extra="allow")

    task: Json | None = None
    reward_info: _RewardInfo | None = None
    error: str | None = None
    traceback: str | None = None
    taugrid_run: _Header | None = None


class _Record(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    task_id: str = Field(min_length=1)
    trial: int | None = Field(None, ge=0, lt=2**31)
    reward: float
    info: _Info = _Info()
    traj: list[ChatMessage]

    @property
    def prompt(self) -> str:
        return (self.traj[0].content or "") if self.traj and self.traj[0].role == "system" else ""


def _parse_system_prompt(prompt: str) -> tuple[str, str]:
    """Return the name of the agent strategy, and the policy."""
    policy, found, remainder = prompt.partition(_TOOLS_HEADING)
    if found:
        return "react" if "\nThought:\n" in remainder else "act", policy
    policy, found, _ = prompt.partition(_FIRST_EXAMPLE)
    return "few-shot" if found else "tool-calling", policy


def _infer_ending(info: _Info, transcript: list[Message]) -> Ending:
    if info.error is not None:
        return (
            "context_overflow"
            if isinstance(build_provider_error(400, info.error), ContextOverflowError)
            else "agent_error"
        )
    last_message = transcript[-1] if transcript else None
    if isinstance(last_message, Result) and last_message.tool == TRANSFER_TOOL:
        return "transferred"
    stopped = (
        isinstance(last_message, Turn)
        and last_message.side == "user"
        and STOP in (last_message.raw or last_message.text or "")
    )
    return "user_stop" if info.reward_info or stopped else "max_steps"


def _build_checks(grading: _Grading) -> list[Check]:
    checks = [Check("COMMUNICATE", fact, True, met, None) for fact, met in grading.outputs.items()]
    if grading.r_actions is None:  # τ¹ records no database check for a task that has outputs.
        return checks
    return [Check("DB", FINAL_STATE, True, bool(grading.r_actions), None), *checks]


def _build_episode(record: _Record, trial: int) -> Episode:
    info = record.info
    messages = read_chat(
        record.traj, actions_in_text=_parse_system_prompt(record.prompt)[0] in ("act", "react")
    )
    needs_greeting = bool(messages) and messages[0].side == "user"
    episode = Episode(
        record.task_id,
        trial,
        _infer_ending(info, messages),
        problem=summarize_error(info.error),
        reward=record.reward,
        checks=_build_checks(info.reward_info.info) if info.reward_info else [],
        transcript=[Turn(_GREETING, given=True), *messages] if needs_greeting else messages,
    )
    return extension.restore_episode(episode, info.model_extra)


def _infer_run_info(path: Path, prompt: str, results: Results, traceback: str) -> RunInfo:
    agent, policy = _parse_system_prompt(prompt) if prompt else (None, "")
    tools = {action.name for task in results.tasks.values() for action in task.actions}
    domain = infer_domain(tools, policy.lstrip().partition("\n")[0] or traceback)
    file_name_fields = match.groupdict() if (match := _FILE_NAME.match(path.name)) else {}
    labels = list(results.info.labels)
    if len(results.tasks) < (split_size := _TEST_SPLIT_SIZES.get(domain or "", 0)):
        labels.append(f"only {len(results.tasks)} tasks, where τ¹'s {domain} test split has {split_size}")
    return RunInfo(
        dataset=domain and f"tau1-{domain}",
        domain=domain,
        edition="tau1",
        trials=results.info.trials,
        split_size=split_size if len(results.tasks) < split_size else None,
        agent=agent,
        user=file_name_fields.get("user"),
        agent_llm=file_name_fields.get("agent_llm"),
        user_llm=file_name_fields.get("user_llm"),
        labels=labels,
        policy=policy or None,
        operation={"format": "tau1"},
    )


def read_tau1(content: list[Any], path: Path) -> Results:
    episodes = []
    tasks: dict[str, Json] = {}
    prompt = traceback = ""
    header = None
    for number, raw_record in enumerate(content, start=1):
        with wrap_validation_errors(f"{path}, read as τ¹ results, episode {number}"):
            record = _Record.model_validate(raw_record)
            episodes.append(episode := _build_episode(record, get_trial(record.trial)))
        if record.info.task:
            tasks.setdefault(episode.task_id, record.info.task | {"id": episode.task_id})
        prompt, traceback = prompt or record.prompt, traceback or record.info.traceback or ""
        header = header or record.info.taugrid_run
    known_tasks = TaskFile(header.tasks if header else list(tasks.values()), str(path))
    trials = collect_trials(episodes)
    info = RunInfo(trials=trials.trial_count, labels=trials.labels)
    results = Results(str(path), info, get_planned_tasks(known_tasks, episodes), trials.episodes)
    with wrap_validation_errors(str(path)):
        results.info = (
            extension.unpack_run(header.info) if header else _infer_run_info(path, prompt, results, traceback)
        )
    results.info.labels = list(dict.fromkeys(results.info.labels + trials.labels))
    return results
