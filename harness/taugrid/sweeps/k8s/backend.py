"""Entry points of the Kubernetes backend: render, run and cancel a sweep."""

import sqlalchemy as sa

from taugrid.sweeps.budget import BudgetTracker
from taugrid.sweeps.k8s import base
from taugrid.sweeps.k8s.client import Cluster
from taugrid.sweeps.k8s.controller import (
    ALL_KINDS,
    ShardInputError,
    SweepCancelledError,
    SweepController,
    check_namespace_ready,
    delete_objects,
)
from taugrid.sweeps.k8s.manifests import SweepManifests
from taugrid.sweeps.k8s.options import parse_options
from taugrid.sweeps.k8s.resources import SweepNames
from taugrid.sweeps.k8s.store import StageProgress, count_remaining_episodes, open_store_url
from taugrid.sweeps.plan import Sweep
from taugrid.sweeps.stores import check_unchanged, collect_results, open_shared_stores, save_run_infos
from taugrid.util.redaction import REDACTED
from taugrid.util.terminal import print_status
from taugrid_domains.kit.inputs import BadInput, Json

_DETACHED_MESSAGE = (
    "The current stage keeps running in the cluster, and its models keep their GPUs. Run the same command "
    "to re-attach and collect the results. Add --cancel to stop it and delete its objects; episodes are kept."
)


def render_manifests(sweep: Sweep) -> list[Json]:
    """Return the manifests that `run_sweep` would apply, with Secret values redacted.

    Prints a warning for each loopback URL in the sweep. Does not contact the cluster.
    """
    manifests = SweepManifests(sweep)
    for message in manifests.iterate_loopback_errors():
        print_status(f"warning: {message}")
    return [_redact_secret_values(manifest) for manifest in manifests.list_manifests()]


def run_sweep(sweep: Sweep) -> None:
    """Run the episodes missing from the cluster's run store, then copy the results to `sweep.directory`.

    Re-attaches to a stage that an earlier invocation left running. The sweep's objects are deleted on
    success and on `ShardInputError`. After any other error they keep running.

    Raises:
        BadInput: The sweep cannot run on a cluster, or the namespace is not set up.
        Outage: The cluster or the run store is unavailable, or the sweep was cancelled.
    """
    manifests = SweepManifests(sweep)
    if message := next(manifests.iterate_loopback_errors(), None):
        raise BadInput(f"{sweep.path}: {message}")
    cluster = Cluster(manifests.options.namespace, manifests.options.context)
    check_namespace_ready(cluster, base.list_required_domains(sweep), manifests.options.claim_names)
    controller = SweepController(cluster, manifests)
    with open_store_url(cluster) as store_url:
        with open_shared_stores(sweep, store_url) as stores:
            for run in sweep.runs:
                check_unchanged(run, stores[run])
        running_stages = controller.find_running_stages()
        controller.validate_manifests()
        controller.upload_files()
        try:
            _run_stages(sweep, controller, running_stages, store_url)
            delete_objects(cluster, manifests.names, ALL_KINDS)
            collect_results(sweep, store_url)
        except ShardInputError:
            delete_objects(cluster, manifests.names, ALL_KINDS)
            raise
        except BaseException as error:
            if not isinstance(error, SweepCancelledError):
                print_status(_DETACHED_MESSAGE)
            raise


def cancel_sweep(sweep: Sweep) -> None:
    """Delete the sweep's objects from the cluster. Its episodes stay in the run store."""
    options = parse_options(sweep)
    cluster = Cluster(options.namespace, options.context)
    if delete_objects(cluster, SweepNames(sweep.name, options.namespace), ALL_KINDS):
        print_status(f"Cancelled {sweep.name}. Its episodes are kept. Run the sweep again to resume it.")
    else:
        print_status(f"The sweep {sweep.name} has no objects in the namespace {options.namespace}.")


def _redact_secret_values(manifest: Json) -> Json:
    if "stringData" not in manifest:
        return manifest
    return manifest | {"stringData": dict.fromkeys(manifest["stringData"], REDACTED)}


def _run_stages(
    sweep: Sweep, controller: SweepController, running_stages: set[str], store_url: sa.URL
) -> None:
    """Run the stages one at a time, beginning with any that is already running."""
    for stage in sorted(sweep.stages, key=lambda stage: stage.name not in running_stages):
        if stage.name in running_stages:
            print_status(f"Attaching to the stage {stage.name}, which is already running.")
        elif not count_remaining_episodes(sweep, stage.runs, store_url):
            continue
        elif exhausted_limit := _get_exhausted_limit(sweep, store_url):
            print_status(f"The budget is spent: {exhausted_limit}.")
            return
        else:
            controller.delete_models_except(controller.get_shared_models().union(stage.exclusive_models))
            if not controller.deploy_models(stage):
                continue
            # Recorded first, so that a pod that resolves different settings fails before its first episode.
            with open_shared_stores(sweep, store_url) as stores:
                save_run_infos(stage.runs, stores)
            controller.start_job(stage)
        controller.wait_for_job(stage, StageProgress(sweep, stage, store_url).print_progress)
        controller.delete_models_except(controller.get_shared_models())


def _get_exhausted_limit(sweep: Sweep, store_url: sa.URL) -> str | None:
    with open_shared_stores(sweep, store_url) as stores:
        return BudgetTracker(sweep, stores).exhausted
