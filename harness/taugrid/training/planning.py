"""The plan of a run in which the learner replaces one side's model."""

import logging
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from weakref import WeakValueDictionary

from taugrid.data.catalog import find_dataset
from taugrid.runner.participant_config import ParticipantConfig
from taugrid.runner.plan import RunPlan, build_run_plan
from taugrid.runner.settings import RunSettings, normalize_setting_names, parse_settings
from taugrid_domains.kit.dataset import Dataset
from taugrid_domains.kit.inputs import BadInput, Json, suggest_name
from taugrid_domains.kit.toolkit import SIDES, Side

LEARNER = "learner"
"""The name of the model that is never connected."""

_TASK_SELECTION_SETTINGS = ("task_split_name", "task_set_name", "task_ids", "tasks")
_RUN_ONLY_SETTINGS = {
    "num_trials": "each reset runs one episode",
    "shard": "choose an environment's tasks with task_ids",
    "save_to": "an environment stores nothing, and env.episode is its last record",
    "verbose_logs": "the info holds each request",
    "log_level": 'set the level of the "taugrid" logger',
    **dict.fromkeys(
        ("max_concurrency", "workers", "provider_limit"), "an environment runs one episode at a time"
    ),
}

_FILE_SETTINGS = ("dataset", "tasks", "policy", "faults", "few_shot_displays_path")

_plans: WeakValueDictionary[object, RunPlan] = WeakValueDictionary()

log = logging.getLogger(__name__)


def build_learner_settings(side: Side, values: Json) -> RunSettings:
    if side not in SIDES:
        raise BadInput(f'there is no side "{side}". {suggest_name(str(side), SIDES)}')
    normalized = {
        name: value
        for name, value in normalize_setting_names(values, "settings").items()
        if value is not None
    }
    learner_model_settings = dict.fromkeys(
        (f"{side}_llm", f"{side}_llm_args"), f"your actions replace the {side}'s model"
    )
    for name, reason in (_RUN_ONLY_SETTINGS | learner_model_settings).items():
        if name in normalized:
            raise BadInput(f"{name} has no effect here: {reason}. Omit it.")
    return parse_settings(normalized | ({"user": normalized.get("user", "llm")} if side == "user" else {}))


def _check_participants(side: Side, participants: ParticipantConfig) -> None:
    name, spec = (
        (participants.agent_name, participants.agent)
        if side == "agent"
        else (participants.user_name, participants.user)
    )
    if not (spec and spec.uses_model):
        raise BadInput(f"the {side} {name} uses no model, so the learner has no turn. Omit {side}=.")
    if participants.agent.external:
        raise BadInput("an external agent cannot connect to an environment. Choose another agent.")


def _get_default_split(settings: RunSettings, dataset: Dataset) -> Json:
    if any(getattr(settings, name) is not None for name in _TASK_SELECTION_SETTINGS):
        return {}
    if "train" in dataset.splits:
        return {"task_split_name": "train"}
    log.warning("%s has no train split, so these are the tasks that it is evaluated on.", dataset.name)
    return {}


def _build_learner_plan(side: Side, settings: RunSettings) -> RunPlan:
    _check_participants(side, ParticipantConfig(settings.model_copy(update={"persona": None})))
    load_dataset = cache(find_dataset)
    overrides = {f"{side}_llm": LEARNER, **_get_default_split(settings, load_dataset(settings.dataset))}
    plan = build_run_plan(settings.model_copy(update=overrides), load_dataset)
    # The judge is by default the user's model, and a learner must not grade itself.
    plan = replace(plan, models={role: model for role, model in plan.models.items() if model.name != LEARNER})
    criteria = [task.criteria for task in plan.tasks.values()]
    judged_count = sum(bool(item.nl_assertions) and "NL_ASSERTION" in item.reward_basis for item in criteria)
    if judged_count and "judge" not in plan.models:
        log.warning("With no judge_llm, the rewards of %d tasks omit their judged checks.", judged_count)
    return plan


def _get_file_versions(settings: RunSettings) -> tuple[object, ...]:
    versions: list[object] = []
    for value in (getattr(settings, name) for name in _FILE_SETTINGS):
        with suppress(OSError, TypeError, ValueError):  # Most of them name no file.
            files = sorted(path.iterdir()) if (path := Path(value).resolve()).is_dir() else [path]
            versions += [(file, (status := file.stat()).st_mtime_ns, status.st_size) for file in files]
    return tuple(versions)


def get_shared_plan(side: Side, settings: RunSettings) -> RunPlan:
    """Return the plan that all environments with `settings` share, until a file that they name changes."""
    key = side, settings.model_dump_json(exclude={"seed"}), _get_file_versions(settings)
    return _plans.get(key) or _plans.setdefault(key, _build_learner_plan(side, settings))
