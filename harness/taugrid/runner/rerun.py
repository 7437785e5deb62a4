"""The settings that start a recorded run again."""

import logging
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from pydantic import BaseModel, PositiveInt

from taugrid.data.catalog import find_dataset
from taugrid.participants.registry import find_agent
from taugrid.runner.model_config import ROLES, get_sampling, list_unset_settings
from taugrid.runner.plan import RunPlan, build_run_plan
from taugrid.runner.run_info import build_run_info
from taugrid.runner.settings import RunSettings, normalize_setting_names, parse_settings
from taugrid.schema.editions import RULES
from taugrid.schema.results import RunInfo
from taugrid.store.run_store import FILE_NAME, open_store
from taugrid.util.hashing import compute_fingerprint
from taugrid_domains.kit.dataset import Dataset
from taugrid_domains.kit.inputs import BadInput, Json, wrap_validation_errors

_DERIVED_SETTINGS = {"fingerprints", "num_tasks", "agent_program", *(f"{role}_adapter" for role in ROLES)}
_SELECTION_FLAGS = {"tasks", "task_ids", "task_split_name", "task_set_name", "num_tasks"}
# For each fingerprint: the flags that replace the content on purpose, and how to restore it.
_FINGERPRINT_HINTS = {
    "tasks": (
        {*_SELECTION_FLAGS, "dataset"},
        "give the run's directory as --config, or its tasks with --task-ids or --tasks",
    ),
    "policy": (
        {"policy", "policy_text", "dataset", "agent"},
        "give the run's directory as --config, or its policy with --policy",
    ),
    "examples": ({"few_shot_displays_path", "dataset", "agent"}, "give them with --few-shot-displays-path"),
    "agent": ({"agent"}, "restore the agent's code"),
    "agent_command": ({"agent", "agent_command"}, "give it with --agent-command"),
}
_DATASET_HINT = ({"dataset"}, "give the run's version of the dataset with --dataset")

log = logging.getLogger(__name__)


def _iterate_task_selections(dataset: Dataset, info: RunInfo) -> Iterator[list[str]]:
    """Yield the lists of task ids that a split and the recorded `num_tasks` can select."""
    agent, count = find_agent(info.settings["agent"])[1], info.settings.get("num_tasks")
    for task_ids in [*map(dataset.get_split, dataset.splits), list(dataset.tasks)]:
        yield [
            task_id
            for task_id in task_ids
            if agent.supports_task(dataset.tasks[task_id], RULES[dataset.edition])
        ][:count]
    if count == 1:
        yield from ([task_id] for task_id in dataset.tasks)


def _select_tasks(dataset: Dataset, info: RunInfo, tasks: list[Json]) -> Json:
    if "own tasks" in info.labels:
        return {"tasks": tasks}
    for task_ids in (
        [[str(task["id"]) for task in tasks]] if tasks else _iterate_task_selections(dataset, info)
    ):
        current_tasks = [
            dataset.tasks[task_id].model_dump(exclude_unset=True)
            for task_id in task_ids
            if task_id in dataset.tasks
        ]
        if compute_fingerprint(current_tasks) == info.settings["fingerprints"].get("tasks"):
            return {"task_ids": task_ids}
    return {"tasks": tasks} if tasks else {"num_tasks": info.settings.get("num_tasks")}


def _select_dataset(info: RunInfo) -> str:
    if info.origin and Path(info.origin, "dataset.json").is_file():
        return info.origin
    return str(info.settings["dataset"])


def _convert_settings(info: RunInfo, flags: Json, source: Path) -> Json:
    recorded = {name: value for name, value in info.settings.items() if name not in _DERIVED_SETTINGS}
    settings = normalize_setting_names(recorded, str(source)) | {"dataset": _select_dataset(info)}
    settings |= {"num_trials": info.trials, "faults": settings.get("faults") or "none"}
    if flags.get("agent", settings.get("agent")) != settings.get("agent"):
        agent = find_agent(flags["agent"])[1]
        is_used = {
            **dict.fromkeys(("agent_llm", "agent_llm_args"), agent.uses_model),
            "context_budget": agent.uses_context_budget,
            "idle_timeout": agent.external,
        }
        settings = {name: value for name, value in settings.items() if is_used.get(name, True)}
    for name in (f"{role}_llm_args" for role in ROLES):
        if isinstance(settings.get(name), dict):
            settings[name] = info.operation.get(name, {}) | settings[name]
    return settings


def _check_fingerprints(info: RunInfo, plan: RunPlan, flags: Json, source: Path) -> None:
    current, problems = build_run_info(plan).settings["fingerprints"], []
    for name, recorded in info.settings["fingerprints"].items():
        overriding_flags, hint = _FINGERPRINT_HINTS.get(name, _DATASET_HINT)
        if current.get(name) == recorded:
            continue
        if overriding_flags & flags.keys():
            log.warning("%s: the flags select other content than %s records.", name, source)
        else:
            problems.append(f"  {name}: the content differs from the recorded fingerprint; {hint}")
    if problems:
        raise BadInput("\n".join([f"{source} cannot reproduce its run:", *problems]))


def build_rerun_settings(info: RunInfo, tasks: list[Json], flags: Json, source: Path) -> RunSettings:
    """`tasks` is empty if `source` holds only the recorded settings. `flags` take precedence."""
    with wrap_validation_errors(f"the settings recorded in {source}"):
        _RecordedSettings.model_validate(info.settings, strict=True)
    if "agent_program" in info.settings and not flags.keys() & {"agent", "agent_command"}:
        raise BadInput(
            f"{source} does not store the command that started {info.settings['agent_program']}. "
            "Give it with --agent-command."
        )
    load_dataset, recorded = cache(find_dataset), _convert_settings(info, flags, source)
    settings = recorded | flags
    parsed = parse_settings(settings)
    dataset = load_dataset(parsed.dataset)
    if "dataset" not in flags or dataset.name == info.settings.get("dataset"):
        if not flags.keys() & (_SELECTION_FLAGS - {"num_tasks"}):
            settings = _select_tasks(dataset, info, tasks) | settings
        if not flags.keys() & {"policy", "policy_text"}:
            settings |= _select_policy(dataset, info)
    # Arguments that only say how to reach a model keep its recorded sampling.
    samplings = {
        name: get_sampling(recorded[name])
        for name in list_unset_settings(parsed)
        if isinstance(recorded.get(name), dict)
    }
    settings |= {name: (getattr(parsed, name) or {}) | sampling for name, sampling in samplings.items()}
    plan = build_run_plan(parse_settings(settings), load_dataset)
    for role, model in plan.models.items():
        if samplings.get(name := f"{role}_llm_args") == {}:  # None keeps a default from being sent.
            settings[name] |= dict.fromkeys(get_sampling(model.arguments))
    _check_fingerprints(info, plan, flags, source)
    return parse_settings(settings)


def _select_policy(dataset: Dataset, info: RunInfo) -> Json:
    if "own policy" in info.labels and info.policy:
        return {"policy_text": info.policy}
    solo = find_agent(info.settings["agent"])[1].solo
    manual, workflow = (
        dataset.get_policy(solo=solo, workflow=uses_workflow) for uses_workflow in (False, True)
    )
    if manual != workflow and compute_fingerprint(workflow) == info.settings["fingerprints"].get("policy"):
        return {"dataset": "telecom-workflow"}
    return {}


def read_run_directory(directory: Path) -> tuple[RunInfo, list[Json]]:
    if (directory / FILE_NAME).is_file():
        with open_store(directory) as store:
            if info := store.get_run_info():
                return info, store.get_tasks()
    raise BadInput(f"--config {directory} holds no run. Name a settings file or the directory of one run.")


class _RecordedSettings(BaseModel):
    dataset: str
    agent: str
    num_tasks: PositiveInt
    fingerprints: dict[str, str]


def parse_record(content: object, source: Path) -> RunInfo | None:
    """Return the run in the output of `metrics --json` or in its `settings`, or None for other content."""
    if not isinstance(content, dict):
        return None
    settings = content.get("settings", content)
    if not isinstance(settings, dict) or "fingerprints" not in settings:
        return None
    return RunInfo(settings=settings, trials=content.get("trials") or settings.get("num_trials") or 1)
