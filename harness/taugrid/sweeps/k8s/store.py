"""Access to the cluster's run store from outside the cluster."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import sqlalchemy as sa

from taugrid.runner.queue import EpisodeQueue
from taugrid.sweeps.k8s import base
from taugrid.sweeps.k8s.client import Cluster, forward_port
from taugrid.sweeps.k8s.options import parse_options
from taugrid.sweeps.plan import Sweep, SweepRun, SweepStage
from taugrid.sweeps.stores import get_shared_database_url, open_shared_stores, read_shared_records
from taugrid.util import sql
from taugrid.util.env import read_secret
from taugrid.util.errors import Outage
from taugrid.util.terminal import print_status
from taugrid_domains.kit.inputs import BadInput, Json

_COUNT_INTERVAL_SECONDS = 30


@contextmanager
def open_store_url(cluster: Cluster) -> Iterator[sa.URL]:
    """Yield a database URL at which this machine can reach the cluster's run store.

    The URL is `TAUGRID_DATABASE` if that is set, and otherwise comes from the store's Secret. An in-cluster
    database is reached through a forwarded port, which closes on exit.

    Raises:
        BadInput: `TAUGRID_DATABASE` is a SQLite file.
    """
    if read_secret("TAUGRID_DATABASE"):
        if (url := get_shared_database_url()).get_backend_name() == "sqlite":
            raise BadInput(
                "TAUGRID_DATABASE is a SQLite file, which cannot be the cluster's run store. Unset it."
            )
        yield url
        return
    url = sql.parse_database_url(cluster.read_secret(base.STORE_NAME)["url"])
    if url.host != base.STORE_NAME:  # An external database.
        yield url
        return
    with forward_port(cluster, base.STORE_POD, base.STORE_PORT) as local_port:
        yield url.set(host="127.0.0.1", port=local_port)


def read_cluster_records(sweep: Sweep, run_names: Sequence[str]) -> dict[str, Json]:
    """Return the model settings recorded in the cluster's run store, by run name."""
    # `run_sweep` reports a cluster that is not set up, after any error in the sweep file.
    with suppress(BadInput):
        options = parse_options(sweep)
        with open_store_url(Cluster(options.namespace, options.context)) as store_url:
            return read_shared_records(sweep, run_names, store_url)
    return {}


def count_remaining_episodes(sweep: Sweep, runs: Sequence[SweepRun], store_url: sa.URL) -> int:
    with open_shared_stores(sweep, store_url) as stores:
        return sum(EpisodeQueue(run.plan, stores[run]).remaining_count for run in runs)


class StageProgress:
    """Prints a stage's episode and shard counts whenever they change."""

    def __init__(self, sweep: Sweep, stage: SweepStage, store_url: sa.URL) -> None:
        self._sweep = sweep
        self._stage = stage
        self._store_url = store_url
        self._planned_count = sum(run.episode_count for run in stage.runs)
        self._last_shard_summary = ""
        self._last_line = ""
        self._next_count_time = 0.0

    def print_progress(self, job_status: Json) -> None:
        """Query the run store if the shard counts have changed or the episode count is stale."""
        succeeded, active, failed = (job_status.get(key, 0) for key in ("succeeded", "active", "failed"))
        shard_summary = f"shards: {succeeded} done, {active} running, {failed} failed attempts"
        if shard_summary == self._last_shard_summary and time.monotonic() < self._next_count_time:
            return
        self._last_shard_summary = shard_summary
        self._next_count_time = time.monotonic() + _COUNT_INTERVAL_SECONDS
        scored_count = "?"
        with suppress(Outage):  # A store outage must not prevent deleting the models after the stage.
            remaining_count = count_remaining_episodes(self._sweep, self._stage.runs, self._store_url)
            scored_count = f"{self._planned_count - remaining_count:,}"
        line = f"{self._stage.name}: {scored_count} of {self._planned_count:,} episodes; {shard_summary}"
        if line != self._last_line:
            self._last_line = line
            print_status(line)
