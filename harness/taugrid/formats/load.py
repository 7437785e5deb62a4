"""Load a run or a results file, and find the dataset that it was run on."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from taugrid.data.catalog import find_dataset
from taugrid.formats.files import (
    RUN_FILE,
    find_main_file,
)
from taugrid.formats.inference import attach_dataset, check_replay_support, is_tau_2_0, summarize_episodes
from taugrid.formats.pooling import get_pooled_domains
from taugrid.schema.episode import GRADED_ENDINGS
from taugrid.schema.results import Results, ResultStream
from taugrid_domains.kit.dataset import Dataset
from taugrid_domains.kit.inputs import BadInput
from taugrid_domains.kit.plugins.discovery import DOMAINS_VARIABLE
from taugrid_domains.kit.registry import list_domain_names


def _find_run_directory(path: Path) -> Path | None:
    return (
        file.parent if (file := find_main_file(path)) and file.name == RUN_FILE and file.is_file() else None
    )


def open_source(
    path: Path, dataset: Dataset | None = None, *, transcripts: bool = True, task_id: str | None = None
) -> Results:
    """Load a run or a results file into memory, with its recorded scores.

    Args:
        path: A run directory, or results in any supported format.
        dataset: Supplies the tasks that a results file lacks.
        transcripts: If False, episodes have empty transcripts, which saves memory.
        task_id: Load only this task's episodes from a run. A results file is always loaded whole.

    Raises:
        BadInput: The source is missing, invalid or too large.
    """
    if directory := _find_run_directory(path):
        from taugrid.store.run_store import open_store

        with open_store(directory) as store:
            return store.load_results(transcripts=transcripts, task_id=task_id)
    # Imported here because the readers are slow to import, and a run directory needs none of them.
    from taugrid.formats.detection import import_results

    try:
        results = import_results(path)
    except MemoryError:
        raise BadInput(
            f"{path} does not fit in memory. Raise the memory limit, split the file, or save it in "
            "τ²'s directory form."
        ) from None
    summarize_episodes(results)
    if not transcripts:
        for episode in results.episodes:
            episode.transcript = []
    if any(episode.scored and episode.verified is None for episode in results.episodes):
        for episode in results.episodes:  # A metric over a subset would be mistaken for the run's.
            episode.verified = episode.do_nothing = episode.immediate_transfer = None
    return attach_dataset(results, dataset) if dataset else results


@contextlib.contextmanager
def stream_source(path: Path, *, transcripts: bool = True) -> Iterator[ResultStream]:
    """Like `open_source`, but reads a run's episodes lazily, so that a run of any size fits in memory."""
    if directory := _find_run_directory(path):
        from taugrid.store.run_store import open_store

        with open_store(directory) as store:
            yield store.stream_results(transcripts=transcripts)
    else:
        yield open_source(path, transcripts=transcripts)


def _has_fingerprint_mismatch(results: ResultStream, dataset: Dataset) -> bool:
    fingerprint: str = results.info.settings.get("fingerprints", {}).get("data", dataset.fingerprint)
    return fingerprint != dataset.fingerprint


def load_named_dataset(results: ResultStream, name: str) -> Dataset:
    """Load the dataset `name`. Raises `BadInput` if `results` has another domain or cannot be replayed."""
    check_replay_support(results)
    info = results.info
    # A bare domain name normally selects the τ² dataset, which is never correct for a τ¹ file.
    dataset = find_dataset(f"tau1-{name}" if info.edition == "tau1" and name in list_domain_names() else name)
    if info.dataset and info.domain not in (None, dataset.domain):
        raise BadInput(
            f"{results.source} is a run of the {info.domain} domain, and {dataset.name} is for "
            f"{dataset.domain}. Omit or correct --dataset."
        )
    return dataset


def find_source_dataset(results: ResultStream, name: str | None) -> Dataset | None:
    """Load the dataset `name` or, if `name` is None, the dataset that `results` was run on.

    Returns:
        None if no episode needs a dataset.

    Raises:
        BadInput: The dataset is unknown or unavailable, or has changed since the run.
    """
    info = results.info
    if name is not None:
        return load_named_dataset(results, name)
    check_replay_support(results)
    if not any(results.episodes):
        return None
    if domains := get_pooled_domains(results):
        raise BadInput(f"{results.source} has episodes of {', '.join(domains)}. Select one with --dataset.")
    if info.dataset is None:
        if not any(episode.ending in GRADED_ENDINGS for episode in results.episodes):
            return None
        hint = f" Its calls are those of the {info.domain} domain." if info.domain else ""
        raise BadInput(f"{results.source} does not name its dataset.{hint} Specify it with --dataset.")
    if info.domain not in list_domain_names():
        raise BadInput(
            f'{results.source} is a run of the domain "{info.domain}", which taugrid does not have. '
            f"It can replay {', '.join(list_domain_names())}. "
            f"If it is a custom domain, install it or add its project directory to {DOMAINS_VARIABLE}. "
            "`taugrid metrics` reads the file without a replay."
        )
    try:
        dataset = find_dataset(info.origin if info.origin and Path(info.origin).is_dir() else info.dataset)
    except BadInput as error:
        raise BadInput(
            f"{error}\n{results.source} needs {info.dataset}. Specify its directory with --dataset."
        ) from None
    if _has_fingerprint_mismatch(results, dataset):
        raise BadInput(
            f"the database or tools of {dataset.origin} are not those that {results.source} was run on. "
            "Set --dataset to the correct dataset, or to this one to skip the check."
        )
    return dataset


def find_dataset_mismatches(results: ResultStream, dataset: Dataset) -> list[str]:
    """Return the reasons why a replay on `dataset` may not reproduce the recorded rewards."""
    if is_tau_2_0(results.info.dataset):
        return ["The source is from τ-bench 2.0."]
    if results.info.edition not in (None, dataset.edition):
        return [
            f"The source was run under {results.info.edition} rules, "
            f"and is scored here under {dataset.edition} rules."
        ]
    if _has_fingerprint_mismatch(results, dataset):
        return [f"The database or tools of {dataset.origin} are not those that the source was run on."]
    return []
