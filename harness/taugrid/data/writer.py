"""Serialize dataset files, and write a dataset directory atomically with a receipt of file hashes."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock
from pydantic import ValidationError

from taugrid.util.hashing import compute_sha256
from taugrid_domains.kit.inputs import BadInput, Json
from taugrid_domains.kit.receipt import RECEIPT_FILE, Receipt


@dataclass(frozen=True)
class ToolDefinition:
    schema: Json
    kind: str
    mutates_state: bool


def serialize_json(content: object) -> bytes:
    """Serialize `content`. The dataset fingerprint covers these bytes, so the layout must not change."""
    return (json.dumps(content, indent=1) + "\n").encode()


def serialize_tools(
    agent_tools: Sequence[ToolDefinition], user_tools: Sequence[ToolDefinition] = ()
) -> bytes:
    """Return the content of tools.json."""
    kinds = {
        tool.schema["function"]["name"]: {"kind": tool.kind, "mutates_state": tool.mutates_state}
        for tool in (*agent_tools, *user_tools)
    }
    return serialize_json(
        {
            "agent": [tool.schema for tool in agent_tools],
            "user": [tool.schema for tool in user_tools],
            "kinds": kinds,
        }
    )


def get_lock_path(directory: Path) -> Path:
    return directory.parent / f".{directory.name}.lock"


@contextmanager
def lock_directory(directory: Path, hint: str) -> Iterator[None]:
    """Hold an exclusive lock on `directory`.

    Raises:
        BadInput: An `OSError` occurred while locking or inside the block. `hint` ends the message.
    """
    try:
        directory.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(get_lock_path(directory)):
            yield
    except OSError as error:
        raise BadInput(f"cannot write {directory}: {error.strerror}. {hint}") from None


def find_foreign_files(directory: Path) -> list[str]:
    """Return the names of the files that `write_dataset` did not write, or that were modified since."""
    try:
        recorded_hashes = Receipt.model_validate_json((directory / RECEIPT_FILE).read_bytes()).files
    except (OSError, ValidationError):
        return sorted(path.name for path in directory.iterdir())
    return sorted(
        path.name
        for path in directory.iterdir()
        if path.name != RECEIPT_FILE
        and not (path.is_file() and recorded_hashes.get(path.name) == compute_sha256(path.read_bytes()))
    )


def write_dataset(directory: Path, files: Mapping[str, bytes], *, repository: str, commit: str) -> None:
    """Replace `directory` atomically. The caller must hold `lock_directory` and check `find_foreign_files`.

    Args:
        directory: The dataset directory, which need not exist.
        files: File contents by file name.
        repository: The origin of the files, for the receipt.
        commit: The revision of `repository`, for the receipt.
    """
    hashes = {name: compute_sha256(data) for name, data in files.items()}
    receipt = Receipt(repository=repository, commit=commit, files=hashes)
    files = {**files, RECEIPT_FILE: serialize_json(receipt.model_dump())}
    if directory.exists() and files == {path.name: path.read_bytes() for path in directory.iterdir()}:
        return  # Skip an identical rewrite, because a run may be reading the directory.
    with TemporaryDirectory(dir=directory.parent, prefix=f".{directory.name}-") as temporary_directory:
        new_directory, old_directory = Path(temporary_directory, "new"), Path(temporary_directory, "old")
        new_directory.mkdir()
        for name, data in files.items():
            (new_directory / name).write_bytes(data)
        try:
            if directory.exists():
                directory.rename(old_directory)
            new_directory.rename(directory)
        finally:
            if old_directory.exists() and not directory.exists():
                old_directory.rename(directory)
