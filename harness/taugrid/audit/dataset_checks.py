"""Audit checks over a whole dataset: duplicate tasks, and tasks that no run has passed."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import orjson

from taugrid.audit.findings import AuditFinding
from taugrid.formats.inference import get_current_tasks
from taugrid.formats.load import find_dataset_mismatches
from taugrid.schema.episode import is_success
from taugrid.schema.results import Results, is_placeholder
from taugrid_domains.kit.dataset import Dataset
from taugrid_domains.kit.inputs import BadInput
from taugrid_domains.kit.tasks import Task


def _build_duplicate_key(task: Task) -> tuple[str, bytes]:
    """Return the inputs that the participants receive, with case and whitespace normalised."""
    initial_state = task.initial_state.model_dump(exclude_none=True) if task.initial_state else {}
    scenario = " ".join(f"{task.user_scenario} {task.user_tools}".casefold().split())
    return scenario, orjson.dumps(initial_state, option=orjson.OPT_SORT_KEYS)


def find_duplicates(dataset: Dataset, tasks: Iterable[Task]) -> Iterator[AuditFinding]:
    """Find the `tasks` that repeat an earlier task, or are in both the train and the test split."""
    overlapping_ids = set(dataset.splits.get("train", ())) & set(dataset.splits.get("test", ()))
    first_id_by_key: dict[object, str] = {}
    for task in tasks:
        if (first_id := first_id_by_key.setdefault(_build_duplicate_key(task), task.id)) != task.id:
            yield AuditFinding("duplicate", task.id, f"same scenario and initial state as task {first_id}")
        if task.id in overlapping_ids:
            yield AuditFinding("duplicate", task.id, "in both the train and the test split")


def _map_task_ids(run: Results, dataset: Dataset) -> dict[str, str]:
    """Map the run's task ids to the dataset's. They differ for τ¹, which numbers each split from 0."""
    if run.info.domain in (None, dataset.domain):
        mismatches = find_dataset_mismatches(run, dataset)
    else:
        mismatches = [f"Its domain is {run.info.domain}."]
    dataset_ids = {
        task_id: prefix + task_id
        for task_id, task in get_current_tasks(run, dataset).items()
        for prefix in ("", *(f"{split}-" for split in dataset.splits))
        if (dataset_task := dataset.tasks.get(prefix + task_id))
        and dataset_task.user_scenario == task.user_scenario
    }
    if mismatches or not dataset_ids:
        reason = mismatches[0] if mismatches else "They have no task in common."
        raise BadInput(f"{run.source} is not a run of {dataset.name}. {reason} Remove it from --runs.")
    return dataset_ids


def find_unsolved_tasks(dataset: Dataset, runs: Sequence[Results]) -> tuple[list[AuditFinding], list[str]]:
    """Find the tasks that are scored and never passed in `runs`, which often indicates a defective task.

    Returns:
        The findings, and notes on how well `runs` cover the dataset.

    Raises:
        BadInput: One of `runs` is a run of another dataset.
    """
    scored_counts: Counter[str] = Counter()
    passed_ids: set[str] = set()
    notes = []
    for run in runs:
        dataset_ids = _map_task_ids(run, dataset)
        if any("sees the answer" in label for label in run.info.labels):
            notes.append(f"{run.source} is excluded: its agent, {run.info.agent}, is given the answer.")
            continue
        for episode in run.episodes:
            if episode.scored and (task_id := dataset_ids.get(episode.task_id)):
                scored_counts[task_id] += 1
                if is_success(episode.reward):
                    passed_ids.add(task_id)
        if revised_count := sum(
            not is_placeholder(recorded_task := run.tasks[recorded_id])
            and recorded_task.user_scenario != dataset.tasks[dataset_id].user_scenario
            for recorded_id, dataset_id in dataset_ids.items()
        ):
            notes.append(
                f"{run.source} ran {revised_count} of its tasks with a scenario that has since changed."
            )
    if runs:
        notes.append(
            f"The runs have a scored episode for {len(scored_counts)} of {len(dataset.tasks)} tasks."
        )
    findings = [
        AuditFinding("never_passed", task_id, f"passed in 0 of {scored_counts[task_id]} scored episodes")
        for task_id in dataset.tasks
        if task_id in scored_counts and task_id not in passed_ids
    ]
    return findings, notes
