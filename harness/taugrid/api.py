"""The top-level Python API: start runs and load results."""

import asyncio
from pathlib import Path

from taugrid.formats.load import open_source
from taugrid.runner.execution import execute_run
from taugrid.runner.resume import plan_run
from taugrid.runner.settings import parse_settings
from taugrid.schema.results import Results

# Re-exported for `taugrid/__init__.pyi`, which cannot import from another distribution.
from taugrid_domains.kit.inputs import BadInput as BadInput
from taugrid_domains.kit.tasks import Task as Task


def load(source: str | Path, *, transcripts: bool = True) -> Results:
    """Load a run directory or a results file.

    Args:
        source: The path of the run directory or file.
        transcripts: Whether to load transcripts. `metrics`, `compare` and `frame` do not need them.

    Raises:
        BadInput: `source` is missing, unreadable or in an unsupported format.
    """
    return open_source(Path(source), transcripts=transcripts)


async def run_async(**settings: object) -> Results:
    """Start or resume a run, and return its results.

    Args:
        **settings: The flags of `taugrid run`, with underscores, such as `num_trials=4`.

    Raises:
        BadInput: A setting is invalid, or conflicts with the stored run.
        Outage: A server is unavailable. Call again with the same settings to resume.
    """
    return load((await execute_run(plan_run(parse_settings(settings)))).directory)


def run(**settings: object) -> Results:
    """Call `run_async` in a new event loop. Inside a running event loop, await `run_async` instead."""
    return asyncio.run(run_async(**settings))
