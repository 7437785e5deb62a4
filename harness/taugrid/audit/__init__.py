"""Checks that find unreliable tasks in a dataset. They need no model and no server."""

from collections.abc import Sequence

from taugrid.audit.checks import (
    TaskSimulator,
    find_accidental_facts,
    find_empty_checks,
    find_reference_failures,
    find_trivial_passes,
)
from taugrid.audit.dataset_checks import find_duplicates, find_unsolved_tasks
from taugrid.audit.findings import Audit, AuditFinding
from taugrid.audit.ordering import find_order_dependence
from taugrid.schema.results import Results
from taugrid_domains.kit.dataset import Dataset
from taugrid_domains.kit.inputs import BadInput
from taugrid_domains.kit.runtime.environment import TaskEnvironment
from taugrid_domains.kit.runtime.executor import ToolExecutor

__all__ = ["Audit", "AuditFinding", "audit"]

_TASK_CHECKS = (
    find_trivial_passes,
    find_reference_failures,
    find_order_dependence,
    find_accidental_facts,
    find_empty_checks,
)


def audit(dataset: Dataset, runs: Sequence[Results] = ()) -> Audit:
    """Audit every task in every split of `dataset`.

    Args:
        dataset: The dataset to audit.
        runs: Runs of `dataset`. A task that is scored and never passed in them is also a finding.

    Raises:
        BadInput: `dataset` has no tasks, or one of `runs` is a run of another dataset.
    """
    if not dataset.tasks:
        raise BadInput(f"{dataset.origin} has no tasks to audit. Add tasks to its tasks.json.")
    executor = ToolExecutor(dataset)
    findings, notes = find_unsolved_tasks(dataset, runs)
    valid_tasks = []
    for task_id in dataset.tasks:
        try:
            simulator = TaskSimulator(TaskEnvironment(executor, dataset.tasks[task_id]))
            findings += [
                AuditFinding(kind, task_id, detail)
                for check_task in _TASK_CHECKS
                for kind, detail in check_task(simulator)
            ]
        except BadInput as error:  # One broken task must not hide the findings of the others.
            findings.append(AuditFinding("broken", task_id, str(error)))
        else:
            valid_tasks.append(simulator.task)
    findings += find_duplicates(dataset, valid_tasks)
    return Audit(dataset.name, len(dataset.tasks), findings, notes)
