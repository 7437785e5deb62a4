"""sweep.json, which marks a directory as a sweep and lists each run with its cell in the matrix."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from taugrid.util.errors import raise_if_resource_exhausted
from taugrid_domains.kit.inputs import BadInput, Json, read_json, wrap_validation_errors

FILE_NAME = "sweep.json"


class SweepIndexEntry(BaseModel):
    name: str = Field(pattern=r"^[^./\\][^/\\]*$")
    """The name of the run's directory."""
    cell: Json


class _SweepIndex(BaseModel):
    format: Literal[1] = 1
    runs: list[SweepIndexEntry]


def is_sweep(directory: Path) -> bool:
    return (directory / FILE_NAME).is_file()


def read_index(directory: Path) -> list[SweepIndexEntry]:
    """Return the runs of the sweep in `directory`. Raises `BadInput` if the index is missing or invalid."""
    with wrap_validation_errors(str(directory / FILE_NAME)):
        return _SweepIndex.model_validate(read_json(directory / FILE_NAME)).runs


def write_index(directory: Path, entries: Sequence[SweepIndexEntry]) -> None:
    """Write the index atomically.

    Raises:
        BadInput: `directory` is not writable.
        Outage: The disk is full, or a resource limit is reached.
    """
    temporary_path = directory / f".{FILE_NAME}"
    try:
        temporary_path.write_text(_SweepIndex(runs=list(entries)).model_dump_json(indent=2), encoding="utf-8")
        temporary_path.replace(directory / FILE_NAME)
    except OSError as error:
        raise_if_resource_exhausted(error, directory / FILE_NAME)
        raise BadInput(f"cannot write to {directory}: {error.strerror}. Choose another --save-to.") from None


def expand_sweep_paths(paths: Sequence[Path]) -> list[Path]:
    """Return `paths`, with each sweep directory replaced by the directories of its runs."""
    return [
        run_path
        for path in paths
        for run_path in ([path / entry.name for entry in read_index(path)] if is_sweep(path) else [path])
    ]
