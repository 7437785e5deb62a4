"""Exclusive write access to a run directory."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import filelock

from taugrid.store.run_store import RunStore, open_store
from taugrid.util.errors import raise_if_resource_exhausted
from taugrid_domains.kit.inputs import BadInput


@contextmanager
def lock_run_directory(directory: Path) -> Iterator[RunStore]:
    """Create and lock `directory`, and yield its store, open for writing.

    Raises:
        BadInput: Another process holds the lock, or the directory is not writable.
        Outage: The disk is full, or a resource limit is reached.
    """
    with ExitStack() as stack:
        try:
            directory.mkdir(parents=True, exist_ok=True)
            stack.enter_context(filelock.FileLock(directory / "run.lock", blocking=False))
        except filelock.Timeout:
            raise BadInput(
                f"another taugrid process is writing to {directory}. "
                "Wait for it, or choose another --save-to."
            ) from None
        except OSError as error:
            raise_if_resource_exhausted(error, directory)
            raise BadInput(
                f"cannot write to {directory}: {error.strerror}. Choose another directory with --save-to."
            ) from None
        yield stack.enter_context(open_store(directory, write=True))
