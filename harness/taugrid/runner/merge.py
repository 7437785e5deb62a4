"""Merging the stores of a run's shards."""

from collections.abc import Sequence
from dataclasses import replace

from taugrid.models.identity import merge_identity
from taugrid.runner.resume import find_changed_settings
from taugrid.schema.results import RunInfo
from taugrid.store.run_store import RunStore
from taugrid_domains.kit.inputs import BadInput


def get_common_info(stores: Sequence[RunStore]) -> RunInfo | None:
    """Return the run that `stores` are shards of, or None if all are empty.

    Raises:
        BadInput: The stores hold different runs.
    """
    described_stores = [(store, info) for store in stores if (info := store.get_run_info())]
    if not described_stores:
        return None
    reference_store, common_info = max(described_stores, key=lambda item: item[1].trials)
    for store, info in described_stores:
        if differences := find_changed_settings(common_info, replace(info, trials=common_info.trials)):
            heading = f"{store.location} is not a part of the same run as {reference_store.location}:"
            hint = "Merge only shards of one command; `taugrid compare` is for different runs."
            raise BadInput("\n".join([heading, *differences, hint]))
        common_info = merge_identity(common_info, info)
    return common_info


def merge_stores(sources: Sequence[RunStore], target: RunStore) -> None:
    """Copy `sources` into `target`. If several stores hold an episode, the first score is kept."""
    if info := get_common_info([*sources, target]):
        tasks = next(filter(None, (store.get_tasks() for store in [*sources, target])))
        target.save_run_info(info, dict(enumerate(tasks)))
        for source in sources:
            target.copy_from(source)
