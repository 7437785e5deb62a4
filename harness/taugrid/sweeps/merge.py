"""Merges the output directories of shards, for `taugrid merge`."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from taugrid.runner.merge import get_common_info, merge_stores
from taugrid.store.directory import lock_run_directory
from taugrid.store.run_store import FILE_NAME, open_store
from taugrid.store.sweep_index import SweepIndexEntry, is_sweep, read_index, write_index
from taugrid.util.network import raise_open_file_limit
from taugrid_domains.kit.inputs import BadInput


def merge_directories(sources: Sequence[Path], target: Path) -> None:
    """Merge the shards of one run, or of one sweep, into `target`.

    Args:
        sources: The shards' directories: all runs, or all sweeps.
        target: A new directory, or the result of an earlier merge of the same run or sweep.

    Raises:
        BadInput: The directories are not shards of the same run or sweep. Nothing is written.
    """
    # A glob such as runs/study* may also match the target.
    sources = [source for source in sources if source.resolve() != target.resolve()]
    if not sources:
        raise BadInput(
            f"the output directory {target} is the only source. "
            "Pass the shards' directories, and a different directory with -o."
        )
    for source in sources:
        if not _is_run_or_sweep(source):
            raise BadInput(
                f"{source} is not the directory of a run or a sweep. Pass the shards' directories."
            )
    directories = [*sources, *filter(_is_run_or_sweep, [target])]
    if len(set(map(is_sweep, directories))) > 1:
        sweep, run = next(filter(is_sweep, directories)), next(filter(_is_run, directories))
        raise BadInput(f"{sweep} contains a sweep, and {run} a single run. Merge only shards of one command.")
    if is_sweep(sources[0]):
        entries = {entry.name: entry for directory in directories for entry in read_index(directory)}
        _merge_sweeps(sources, target, list(entries.values()))
    else:
        _merge_runs({target: sources})


def _is_run(directory: Path) -> bool:
    return (directory / FILE_NAME).is_file()


def _is_run_or_sweep(directory: Path) -> bool:
    return _is_run(directory) or is_sweep(directory)


def _merge_sweeps(sources: Sequence[Path], target: Path, entries: Sequence[SweepIndexEntry]) -> None:
    sources_by_target = {
        target / entry.name: run_sources
        for entry in entries
        if (run_sources := [source / entry.name for source in sources if _is_run(source / entry.name)])
    }
    _merge_runs(sources_by_target)
    write_index(target, _fill_missing_axes([entry for entry in entries if _is_run(target / entry.name)]))


def _merge_runs(sources_by_target: Mapping[Path, Sequence[Path]]) -> None:
    """Merge each target's sources into it. Every target is validated before any is written."""
    raise_open_file_limit()
    for target, sources in sources_by_target.items():
        with ExitStack() as stack:
            directories = [*sources, *filter(_is_run, [target])]
            if not get_common_info([stack.enter_context(open_store(path)) for path in directories]):
                raise BadInput(f"{sources[0]} contains no run yet. Run that shard first.")
    for target, sources in sources_by_target.items():
        with ExitStack() as stack:
            stores = [stack.enter_context(open_store(source)) for source in sources]
            merge_stores(stores, stack.enter_context(lock_run_directory(target)))


def _fill_missing_axes(entries: Sequence[SweepIndexEntry]) -> list[SweepIndexEntry]:
    """Give every cell the same axes, since a sweep can gain an axis between merges."""
    axes = {axis: None for entry in entries for axis in entry.cell}
    return [SweepIndexEntry(name=entry.name, cell=axes | entry.cell) for entry in entries]
