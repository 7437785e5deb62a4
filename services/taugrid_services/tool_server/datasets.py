"""The datasets that a tool server serves, from `--dataset` and `--all-of`."""

import asyncio
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from taugrid.data import catalog
from taugrid.faults.profile import FaultProfile, get_tool_kinds
from taugrid_domains.kit.dataset import Dataset
from taugrid_domains.kit.generation import generate
from taugrid_domains.kit.inputs import BadInput, suggest_name
from taugrid_domains.kit.registry import find_custom_domains
from taugrid_domains.kit.runtime.executor import ToolExecutor, get_executor_id, load_records
from taugrid_services.common.app import NotFoundError
from taugrid_services.tool_server.storage import Storage

log = logging.getLogger(__name__)


class _ScanEntry(NamedTuple):
    directory_version: object
    result: Dataset | BadInput | None
    """The dataset, the reason that it cannot be served, or None if it belongs to another domain."""


class DatasetRegistry:
    """Finds served datasets by a selector: a name, a fingerprint, an executor id, or None for the first.

    Args:
        datasets: The datasets to serve in any case.
        storage: Stores each dataset's records.
        faults: The server's default profile. A discovered dataset is served only if the profile fits it.
        domain: If set, also serve every dataset of this domain, including those added later.
    """

    def __init__(
        self, datasets: Sequence[Dataset], storage: Storage, faults: FaultProfile, domain: str | None = None
    ) -> None:
        self.executors: dict[str, ToolExecutor] = {}
        """By `get_executor_id`, and also by fingerprint for the first dataset with that fingerprint.

        An executor outlives a replaced dataset, for the episodes that are still open. Datasets that differ
        only in policy or tasks share an executor, so read those from `find_dataset`, never from
        `ToolExecutor.dataset`.
        """
        self._storage, self._faults, self._domain = storage, faults, domain
        for dataset in datasets:
            self._add_executor(dataset)
        self._explicit_datasets = list(zip(_assign_unique_names(datasets), datasets, strict=True))
        self._served_datasets = self._explicit_datasets
        self._scan_entries: dict[str, _ScanEntry] = {}
        self._scan_lock = asyncio.Lock()
        if domain:
            self._scan_catalog()
            if not self._served_datasets:
                log.warning("There is no dataset to serve yet. %s", self._get_not_found_hint(None))

    async def refresh_datasets(self) -> None:
        """Pick up the domain's new, changed and removed datasets."""
        if self._domain:
            async with self._scan_lock:
                await asyncio.to_thread(self._scan_catalog)

    async def get_fingerprints(self) -> dict[str, str]:
        """Return each served dataset's fingerprint by name, after a refresh."""
        await self.refresh_datasets()
        return {name: dataset.fingerprint for name, dataset in self._served_datasets}

    async def find_with_name(self, selector: str | None) -> tuple[str, Dataset]:
        """Return the served name and the dataset that `selector` matches.

        Raises:
            NotFoundError: If no dataset matches, even after a refresh.
        """
        if self._match_selector(selector) is None:
            await self.refresh_datasets()
        if match := self._match_selector(selector):
            return match
        suffix = f' "{selector[:200]}"' if selector else " yet"
        raise NotFoundError(f"This server has no dataset{suffix}. {self._get_not_found_hint(selector)}")

    async def find_dataset(self, selector: str | None) -> Dataset:
        """Like `find_with_name`, but return only the dataset."""
        return (await self.find_with_name(selector))[1]

    def check_policy_is_unambiguous(self, selector: str | None) -> None:
        """Raise `BadInput` if `selector` is the fingerprint of datasets with different policies."""
        matches = self._filter_by_fingerprint(selector)
        if len({dataset.get_policy() for dataset in matches.values()}) > 1:
            raise BadInput(f"{' and '.join(matches)} share that fingerprint but not their policy. Name one.")

    def check_tasks_are_unambiguous(self, selector: str | None) -> None:
        """Raise `BadInput` if `selector` is the fingerprint of datasets with different tasks."""
        matches = self._filter_by_fingerprint(selector)
        if len({dataset.files["tasks.json"] for dataset in matches.values()}) > 1:
            raise BadInput(f"{' and '.join(matches)} share that fingerprint but not their tasks. Name one.")

    def _filter_by_fingerprint(self, fingerprint: str | None) -> dict[str, Dataset]:
        """Several datasets can match, because a fingerprint covers only records and tools."""
        return {
            name: dataset for name, dataset in self._served_datasets if dataset.fingerprint == fingerprint
        }

    def _match_selector(self, selector: str | None) -> tuple[str, Dataset] | None:
        for name, dataset in self._served_datasets:
            if selector is None or catalog.get_canonical_name(selector) == name:
                return name, dataset
            if selector.startswith(dataset.fingerprint) and selector in (
                dataset.fingerprint,
                get_executor_id(dataset),
            ):
                return name, dataset
        return None

    def _add_executor(self, dataset: Dataset) -> None:
        if (executor_id := get_executor_id(dataset)) in self.executors:
            return
        if sibling := self.executors.get(dataset.fingerprint):
            records = {name: dict(table.texts) for name, table in sibling.shared.items()}
        else:
            records = self._storage.get_records(dataset.fingerprint, partial(load_records, dataset))
        self.executors[executor_id] = ToolExecutor(dataset, records)
        self.executors.setdefault(dataset.fingerprint, self.executors[executor_id])

    def _scan_catalog(self) -> None:
        entries = {}
        directories = dict.fromkeys(catalog.list_generated_datasets()) | catalog.list_stored_datasets()
        # The first dataset is the default. A custom domain defaults to the dataset with the domain's name.
        default_name = self._domain if self._domain in find_custom_domains() else None
        for name, directory in sorted(directories.items(), key=lambda item: item[0] != default_name):
            try:
                version, entry = _get_directory_version(directory), self._scan_entries.get(name)
                if entry is None or entry.directory_version != version:
                    entry = _ScanEntry(version, self._load_dataset(name, directory))
                entries[name] = entry
            except OSError as error:  # `taugrid data pull` may be replacing the directory.
                log.warning("%s is not served: %s", name, error)
        self._scan_entries = entries
        self._served_datasets = self._explicit_datasets + [
            (name, entry.result) for name, entry in entries.items() if isinstance(entry.result, Dataset)
        ]

    def _load_dataset(self, name: str, directory: Path | None) -> Dataset | BadInput | None:
        """Return a `_ScanEntry.result`. An invalid dataset must not keep the others from being served."""
        try:
            if directory:
                domain = catalog.read_manifest(directory).domain
            else:
                domain = catalog.list_generated_datasets()[name]
            if domain != self._domain:
                return None
            dataset = Dataset.from_directory(directory) if directory else generate(domain)
            self._faults.validate_tools(get_tool_kinds(dataset), "the server's faults", dataset.name)
            self._add_executor(dataset)
        except BadInput as error:
            log.warning("%s is not served: %s", name, error)
            return error
        return dataset

    def _get_not_found_hint(self, selector: str | None) -> str:
        name = catalog.get_canonical_name(selector or "")
        if (entry := self._scan_entries.get(name)) and isinstance(entry.result, BadInput):
            return f"It cannot be served: {entry.result}"
        official_names = [official for official in catalog.OFFICIAL if official.endswith(f"-{self._domain}")]
        if name in official_names or (official_names and not self._served_datasets):
            command = f"taugrid data pull {name if name in official_names else official_names[0]}"
            return (
                f"Run `{command}` (with Compose: `docker compose exec harness {command}`). "
                "No restart is needed."
            )
        if not self._served_datasets:
            return f"Put a dataset directory in {catalog.get_cache_directory()}. No restart is needed."
        return suggest_name(selector or "", [name for name, _ in self._served_datasets])


def _get_directory_version(directory: Path | None) -> object:
    """Return a value that changes whenever a file in `directory` changes."""
    files = sorted(directory.iterdir()) if directory else []
    return [(file, (stat := file.lstat()).st_size, stat.st_ctime_ns) for file in files]


def _assign_unique_names(datasets: Sequence[Dataset]) -> Iterator[str]:
    """Datasets generated from different seeds share a name. The second is served as NAME-2."""
    counts: Counter[str] = Counter()
    for dataset in datasets:
        counts[dataset.name] += 1
        yield dataset.name if counts[dataset.name] == 1 else f"{dataset.name}-{counts[dataset.name]}"
