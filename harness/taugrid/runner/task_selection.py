"""Selecting the tasks of a run."""

from collections.abc import Collection, Mapping
from pathlib import Path

from taugrid.data.catalog import get_canonical_name
from taugrid.runner.settings import RunSettings
from taugrid.runner.task_validation import validate_tasks
from taugrid_domains.kit.dataset import Dataset, TaskFile
from taugrid_domains.kit.inputs import BadInput, read_json, suggest_name
from taugrid_domains.kit.tasks import Task


def _get_split_name(settings: RunSettings, dataset: Dataset) -> str | None:
    task_set = settings.task_set_name
    if task_set is None or get_canonical_name(task_set) == dataset.name or task_set == dataset.domain:
        return settings.task_split_name
    splits = {f"{dataset.domain}_{split}": split for split in dataset.splits}
    if task_set not in splits:
        raise BadInput(
            f'{dataset.name} has no task set "{task_set}". '
            + suggest_name(task_set, [dataset.domain, *splits])
        )
    if settings.task_split_name not in (None, splits[task_set]):
        raise BadInput(f"--task-set-name {task_set} names a split. Omit --task-split-name.")
    return splits[task_set]


def _check_tool_names(task: Task, tool_names: Collection[str], source_name: str) -> None:
    """Reject a misspelt reference call, which would change nothing and so let a no-op agent pass."""
    for action in task.actions:
        if action.name not in tool_names:
            raise BadInput(
                f'{source_name} has no tool "{action.name}". {suggest_name(action.name, tool_names)}'
            )


def select_tasks(settings: RunSettings, dataset: Dataset) -> list[Task]:
    """Return the selected tasks in file order. Raises `BadInput` if there is none, or one is invalid."""
    tool_names, split = dataset.kinds, _get_split_name(settings, dataset)
    available_tasks: Mapping[str, Task]
    if settings.tasks is not None:
        if split is not None:
            raise BadInput("a --tasks file has no splits. Choose among its tasks with --task-ids.")
        source_name = settings.tasks if isinstance(settings.tasks, str) else "the list of tasks"
        content = read_json(Path(settings.tasks)) if isinstance(settings.tasks, str) else settings.tasks
        available_tasks = TaskFile(content, source_name, strict=True)
        task_ids = list(available_tasks)
    elif split is None and settings.task_ids:
        source_name, available_tasks = dataset.name, dataset.tasks
        task_ids = list(available_tasks)
    else:
        split = split or dataset.default_split
        source_name, available_tasks, task_ids = (
            f"the {split} split of {dataset.name}",
            dataset.tasks,
            dataset.get_split(split),
        )
    if settings.task_ids:
        requested_ids = set(settings.task_ids)
        if missing_ids := sorted(requested_ids.difference(task_ids)):
            raise BadInput(
                f'{source_name} has no task "{missing_ids[0]}". {suggest_name(missing_ids[0], task_ids)}'
            )
        task_ids = [task_id for task_id in task_ids if task_id in requested_ids]
    if not task_ids:
        raise BadInput(f"{source_name} has no tasks. Add some, or choose another.")
    selected_tasks = [available_tasks[task_id] for task_id in task_ids[: settings.num_tasks]]
    for task in selected_tasks:
        _check_tool_names(task, tool_names, f"{source_name}, task {task.id}: {dataset.name}")
    source_path = f"{dataset.origin}/tasks.json" if settings.tasks is None else source_name
    validate_tasks(selected_tasks, dataset, settings, source_path)
    return selected_tasks
