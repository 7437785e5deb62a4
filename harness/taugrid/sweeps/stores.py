"""Opens the stores of a sweep's runs: one directory per run, or one database shared by all shards."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

import sqlalchemy as sa

from taugrid.runner.domain_behavior import find_behavior_changes
from taugrid.runner.merge import merge_stores
from taugrid.runner.resume import find_changed_settings, get_resumed_models, record_run
from taugrid.runner.run_info import build_run_info
from taugrid.store.directory import lock_run_directory
from taugrid.store.run_store import FILE_NAME, RunStore, create_store_engine, create_tables, open_store
from taugrid.store.sweep_index import SweepIndexEntry, write_index
from taugrid.sweeps.plan import Sweep, SweepRun
from taugrid.util import sql
from taugrid.util.env import read_secret
from taugrid.util.errors import Outage
from taugrid.util.network import raise_open_file_limit
from taugrid_domains.kit.inputs import BadInput, Json

Stores = Mapping[SweepRun, RunStore]


def check_unchanged(run: SweepRun, store: RunStore, *, even_if_empty: bool = False) -> None:
    """Check that `run` can resume the run recorded in `store`.

    Args:
        run: The planned run.
        store: The run's store, which may be empty.
        even_if_empty: Also reject changes to a run that has no episodes. By default such a run may change,
            so that a mistake found by the model probe can be fixed.

    Raises:
        BadInput: The settings or the domain's behaviour differ from the recorded ones.
    """
    if not (stored_info := store.get_run_info()):
        return
    info = build_run_info(run.plan)
    differences = find_changed_settings(stored_info, info) or find_behavior_changes(store, info)
    if differences and (even_if_empty or store.get_episode_statuses()):
        heading = f"{store.location} contains a run with different settings:"
        hint = (
            "Restore the settings to resume the run. To start over, move its directory or, in a shared "
            'store, change the sweep\'s "name".'
        )
        raise BadInput("\n".join([heading, *differences, hint]))


def check_directories(sweep: Sweep) -> None:
    """Raise `BadInput` if `sweep.directory` has a single run or an incompatible sweep. Writes nothing."""
    if (sweep.directory / FILE_NAME).exists():
        raise BadInput(f"{sweep.directory} contains a single run. Choose another directory with --save-to.")
    for run in sweep.runs:
        if (sweep.directory / run.name / FILE_NAME).exists():
            with open_store(sweep.directory / run.name) as store:
                check_unchanged(run, store)


@contextmanager
def open_directory_stores(sweep: Sweep) -> Iterator[Stores]:
    """Lock and open each run's directory, creating it if needed, and write the sweep index."""
    raise_open_file_limit()
    with ExitStack() as stack:
        stores = {
            run: stack.enter_context(lock_run_directory(sweep.directory / run.name)) for run in sweep.runs
        }
        for run, store in stores.items():
            check_unchanged(run, store)
        write_index(sweep.directory, [SweepIndexEntry(name=run.name, cell=run.cell) for run in sweep.runs])
        yield stores


def get_shared_database_url() -> sa.URL:
    """Return the URL in `TAUGRID_DATABASE`. Raises `BadInput` if it is unset or malformed."""
    if not (raw_url := read_secret("TAUGRID_DATABASE")):
        raise BadInput("the shared store needs a database URL. Set TAUGRID_DATABASE to a postgresql:// URL.")
    return sql.parse_database_url(raw_url)


@contextmanager
def _open_stores_by_name(
    sweep: Sweep, run_names: Sequence[str], url: sa.URL
) -> Iterator[dict[str, RunStore]]:
    engine, location = create_store_engine(url), sql.format_database_name(url)
    try:
        create_tables(engine, location)
        run_ids = {name: f"{sweep.name}/{name}" for name in run_names}
        yield {name: RunStore(engine, f"{location} ({run_id})", run_id) for name, run_id in run_ids.items()}
    except sa.exc.DBAPIError as error:
        raise Outage(f"the run store at {location} is unavailable: {sql.get_error_reason(error)}") from None
    finally:
        engine.dispose()


@contextmanager
def open_shared_stores(sweep: Sweep, url: sa.URL) -> Iterator[Stores]:
    """Open each run's store in the database at `url`. Raises `Outage` if the database is unavailable."""
    with _open_stores_by_name(sweep, [run.name for run in sweep.runs], url) as stores:
        yield {run: stores[run.name] for run in sweep.runs}


def read_shared_records(sweep: Sweep, run_names: Sequence[str], url: sa.URL) -> dict[str, Json]:
    """Return the model settings recorded in the database at `url`, by run name."""
    with _open_stores_by_name(sweep, run_names, url) as stores:
        return {name: get_resumed_models(store) for name, store in stores.items()}


def save_run_infos(runs: Sequence[SweepRun], stores: Stores) -> None:
    """Record each run's settings and tasks. Nothing is written if any run fails `check_unchanged`."""
    for run in runs:
        check_unchanged(run, stores[run])
    for run in runs:
        record_run(stores[run], build_run_info(run.plan), run.plan.task_json)


def collect_results(sweep: Sweep, url: sa.URL) -> None:
    """Copy the sweep's runs from the database at `url` into `sweep.directory`."""
    with open_shared_stores(sweep, url) as shared_stores, open_directory_stores(sweep) as local_stores:
        save_run_infos(sweep.runs, local_stores)
        for run in sweep.runs:
            check_unchanged(run, shared_stores[run])
            merge_stores([shared_stores[run]], local_stores[run])
