"""Finding the stored run that a command resumes, and checking that it may be resumed."""

import logging
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import count
from pathlib import Path
from typing import Any

from taugrid.data.catalog import find_dataset
from taugrid.models.identity import describe_change, find_identity_changes, merge_identity
from taugrid.runner.domain_behavior import find_behavior_changes
from taugrid.runner.model_config import get_recorded_defaults, get_recorded_models, list_unset_settings
from taugrid.runner.participant_config import ParticipantConfig
from taugrid.runner.plan import RunPlan, build_run_plan
from taugrid.runner.run_info import build_run_info
from taugrid.runner.settings import RunSettings, Shard
from taugrid.schema.results import RunInfo
from taugrid.store.run_store import FILE_NAME, RunStore, open_store
from taugrid.util.errors import Outage
from taugrid.util.hashing import compute_fingerprint
from taugrid_domains.kit.diff import find_differing_fields
from taugrid_domains.kit.inputs import BadInput, Json, expand_path

_MAX_STEM_CHARACTERS = 120
_NO_ENDPOINT = "not set"

log = logging.getLogger(__name__)


def _slugify_words(*words: str) -> str:
    return re.sub(r"[^\w.-]+", "-", "-".join(filter(None, words)))


def get_resumed_models(store: RunStore) -> Json:
    """Return the model settings that a resume inherits: only the defaults, if there are no episodes."""
    if (info := store.get_run_info()) is None:
        return {}
    return get_recorded_models(info) if store.get_episode_statuses() else get_recorded_defaults(info)


def read_recorded_models(directory: Path) -> Json:
    if not os.path.isfile(directory / FILE_NAME):  # noqa: PTH113 (the lock reports an unusable path)
        return {}
    with open_store(directory) as store:
        return get_resumed_models(store)


def find_unfinished_runs(
    dataset_name: str, agent_name: str, shard: Shard, trial_count: int
) -> Iterator[tuple[Path, RunInfo]]:
    """Yield the runs in default directories that lack a score in `trial_count` trials."""
    prefix = _slugify_words(dataset_name, agent_name)
    for path in sorted(Path("runs").glob(f"*/{FILE_NAME}")):
        match = re.fullmatch(rf"(.+-[0-9a-f]{{6}}){shard.suffix}(-[0-9]+)?", path.parent.name)
        if match and (match[1].startswith(prefix) or len(match[1]) == _MAX_STEM_CHARACTERS):
            with suppress(BadInput, Outage), open_store(path.parent) as store:
                info, scored_count = store.get_run_info(), sum(store.get_episode_statuses().values())
                if info and scored_count < shard.count_episodes(
                    info.settings.get("num_tasks", 0) * trial_count
                ):
                    yield path.parent, info


def choose_run_directory(plan: RunPlan, info: RunInfo) -> Path:
    """Return `save_to`, or the unfinished run with these settings under runs/, or a new directory there."""
    if save_to := plan.settings.save_to:
        return expand_path(save_to)
    # The hash in a directory's name depends on which settings its version of taugrid recorded.
    unfinished_runs = find_unfinished_runs(
        plan.dataset.name, plan.participants.agent_name, plan.shard, info.trials
    )
    for directory, stored_info in unfinished_runs:
        if not find_changed_settings(stored_info, info):
            return directory
    model_name = (info.agent_llm or "").rpartition("/")[2]
    stem = _slugify_words(
        plan.dataset.name, plan.participants.agent_name, model_name, compute_fingerprint(info.settings)[:6]
    )
    stem = stem[-_MAX_STEM_CHARACTERS:] + plan.shard.suffix
    planned_count = plan.shard.count_episodes(len(plan.tasks) * info.trials)
    for number in count(1):
        directory = Path("runs", stem if number == 1 else f"{stem}-{number}")
        if not (directory / FILE_NAME).exists():
            break
        with open_store(directory) as store:
            stored = store.get_run_info()
            if stored is None or (
                stored.trials <= info.trials and sum(store.get_episode_statuses().values()) < planned_count
            ):
                break
    return directory


def find_changed_settings(stored: RunInfo, info: RunInfo) -> list[str]:
    """Return a line for each change that would make new episodes incomparable with the stored ones."""
    old, new = (record.settings | get_recorded_models(record) for record in (stored, info))
    differences = [
        f"  {name.removeprefix('fingerprints.')}: the content has changed"
        if name.startswith("fingerprints.")
        else describe_change(name, old_value, new_value)
        for name, old_value, new_value in find_differing_fields(old, new, as_text=True)
        if old_value != new_value  # A temperature of 0 equals 0.0.
    ]
    if info.trials < stored.trials:
        differences.append(f"  num_trials: was {stored.trials}, is now {info.trials} (it may only grow)")
    return differences + find_identity_changes(stored, info)


def check_resumable(store: RunStore, info: RunInfo) -> None:
    """Raise `BadInput` if `info` differs from the stored run in anything that affects scores."""
    if (stored := store.get_run_info()) is None:
        return
    if differences := find_changed_settings(stored, info) or find_behavior_changes(store, info):
        raise BadInput(
            "\n".join(
                [
                    f"{store.location} holds a run with other settings:",
                    *differences,
                    "Restore them to resume it, or choose another directory with --save-to.",
                ]
            )
        )
    for warning in list_endpoint_changes(stored, info):
        log.warning("%s", warning)


def record_run(store: RunStore, info: RunInfo, tasks: Mapping[Any, Json]) -> None:
    """Store `info` without losing the identity that an earlier process, or another shard, has stored."""
    stored = store.get_run_info()
    if stored and not find_changed_settings(replace(stored, trials=info.trials), info):
        store.update_run_info(partial(merge_identity, info))
    else:
        store.save_run_info(info, tasks)


def list_endpoint_changes(stored: RunInfo, info: RunInfo) -> list[str]:
    warnings = []
    for name in (name for name in info.operation if name.endswith("_llm_args")):
        old, new = (
            arguments.get("api_base") or arguments.get("base_url") or _NO_ENDPOINT
            for arguments in (stored.operation.get(name, {}), info.operation[name])
        )
        # A record without `unset_settings` also omits an endpoint that came from the environment.
        is_known = old != _NO_ENDPOINT or stored.unset_settings is not None
        if is_known and old.rstrip("/") != new.rstrip("/"):
            warnings.append(f"api_base in {name} was {old} and is now {new}. It must serve the same model.")
    return warnings


def _can_resume(plan: RunPlan, stored: RunInfo) -> bool:
    info = build_run_info(plan)
    if plan.settings.server and plan.settings.faults is None:  # The tool server is not connected yet.
        info.settings["faults"] = stored.settings.get("faults")
    return not find_changed_settings(stored, info)


def _select_defaults(settings: RunSettings, stored: RunInfo) -> Json:
    """Return the recorded values that the stored run's version of taugrid would give `settings`."""
    defaults, unset_names = get_recorded_defaults(stored), list_unset_settings(settings)
    return {
        name: value
        for name, value in defaults.items()
        # Where connection arguments replaced the default sampling, the same command has them too.
        if name in unset_names and (value or getattr(settings, name) or not stored.operation.get(name))
    }


def plan_run(settings: RunSettings) -> RunPlan:
    """Return a plan whose unset model settings are those of the run that it resumes, if there is one."""
    if settings.save_to:
        return build_run_plan(settings, recorded_models=read_recorded_models(expand_path(settings.save_to)))
    load_dataset, agent_name, shard = (
        cache(find_dataset),
        ParticipantConfig(settings).agent_name,
        Shard.from_string(settings.shard),
    )
    unfinished_runs = find_unfinished_runs(
        load_dataset(settings.dataset).name, agent_name, shard, settings.num_trials
    )
    matches: dict[str, tuple[str, RunPlan]] = {}
    for directory, stored in unfinished_runs:
        if defaults := _select_defaults(settings, stored):
            with suppress(BadInput):  # Another command started that run.
                if _can_resume(
                    plan := build_run_plan(settings, load_dataset, recorded_models=defaults), stored
                ):
                    matches.setdefault(
                        compute_fingerprint(get_recorded_models(stored)), (str(directory), plan)
                    )
    if len(matches) > 1:
        directories = ", ".join(directory for directory, _ in matches.values())
        raise BadInput(
            f"several unfinished runs with different models match this command: {directories}. "
            "Choose one with --save-to."
        )
    return next((plan for _, plan in matches.values()), None) or build_run_plan(settings, load_dataset)
