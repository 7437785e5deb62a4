"""Creates, monitors and deletes a sweep's Kubernetes objects."""

import time
from collections.abc import Callable, Collection, Sequence

from taugrid.sweeps.k8s import base
from taugrid.sweeps.k8s.client import Cluster, ObjectNotFoundError
from taugrid.sweeps.k8s.manifests import SHARD_CONTAINER, VERSION_ANNOTATION, SweepManifests
from taugrid.sweeps.k8s.resources import SweepNames
from taugrid.sweeps.k8s.status import (
    find_condition,
    find_failed_container,
    format_log_tail,
    get_name,
    get_pending_reason,
    get_start_error,
    is_deployment_ready,
    is_job_finished,
    is_terminating,
)
from taugrid.sweeps.plan import SweepStage
from taugrid.util.errors import EXIT_BAD_INPUT, Outage
from taugrid.util.terminal import print_status
from taugrid_domains.kit.inputs import BadInput, Json

# In deletion order. Once the ConfigMap is gone, an attached invocation creates no more objects.
ALL_KINDS = ("ConfigMap", "Job", "Deployment", "Service", "Secret")

_POLL_INTERVAL_SECONDS = 1
_DELETION_TIMEOUT_SECONDS = 300


class SweepCancelledError(Outage):
    """Another process deleted the sweep's objects."""

    def __init__(self) -> None:
        super().__init__("the sweep was cancelled. Its episodes are kept. Run the same command to resume it.")


class ShardInputError(BadInput):
    """A pod's status shows that the sweep cannot run. No other error justifies deleting its objects."""


def owners(cluster: Cluster) -> list[str]:
    """Return the instance name of each service that has a token and a database.

    Raises:
        ObjectNotFoundError: k8s/base is not applied to the namespace.
    """
    databases = cluster.list_objects("StatefulSet", {base.COMPONENT_LABEL: "database"})
    if not databases:
        raise ObjectNotFoundError(f"the namespace {cluster.namespace} has no taugrid services")
    return [database["metadata"]["labels"][base.INSTANCE_LABEL] for database in databases]


def check_namespace_ready(cluster: Cluster, domains: Sequence[str], claim_names: Sequence[str]) -> None:
    """Check that the namespace has everything that a sweep depends on.

    Raises:
        BadInput: k8s/base, a Secret or one of `claim_names` is missing.
        Outage: The tool server of one of `domains` is not ready.
    """
    namespace = cluster.namespace
    owners(cluster)
    token_keys = [(base.get_token_secret_name(domain), "token") for domain in domains]
    for secret_name, key in [(base.STORE_NAME, "url"), *token_keys]:
        if key not in cluster.read_secret(secret_name):
            raise BadInput(
                f'the namespace {namespace} has no Secret {secret_name} with the key "{key}". '
                f"Run `python -m taugrid_services.make_secrets --namespace {namespace}`."
            )
    for claim_name in claim_names:
        if not cluster.get("PersistentVolumeClaim", claim_name):
            raise BadInput(
                f"the namespace {namespace} has no PersistentVolumeClaim {claim_name}. "
                "Create it, or correct k8s.volumes or k8s.cache_claim."
            )
    for server_name in map(base.get_tool_server_name, domains):
        if not (cluster.get("Deployment", server_name) or {}).get("status", {}).get("readyReplicas"):
            raise Outage(
                f"the tool server {server_name} is not ready. Wait for it to start, or check "
                f"`kubectl --namespace {namespace} logs deployment/{server_name}`."
            )


def delete_objects(
    cluster: Cluster, names: SweepNames, kinds: Sequence[str], excluded_names: Collection[str] = ()
) -> int:
    """Delete the sweep's objects of the given kinds, and wait until they and their pods are gone.

    Returns:
        The number of objects deleted. A timeout prints a warning and does not raise.
    """
    deleted: set[tuple[str, str]] = set()
    deadline = time.monotonic() + _DELETION_TIMEOUT_SECONDS
    while remaining := [
        (kind, name)
        for kind in kinds
        for manifest in cluster.list_objects(kind, names.labels)
        if (name := get_name(manifest)) not in excluded_names
    ]:
        if time.monotonic() > deadline:
            remaining_names = ", ".join({name for _, name in remaining})
            print_status(f"warning: the cluster is still deleting {remaining_names}.")
            break
        if deleted.issuperset(remaining):
            time.sleep(_POLL_INTERVAL_SECONDS)
        for kind, name in remaining:
            if (kind, name) not in deleted:
                cluster.delete_object(kind, name)
        deleted.update(remaining)
    return len(deleted)


class SweepController:
    """Deploys the models and runs the Job of each stage.

    A method that needs one of the sweep's objects raises `SweepCancelledError` if it has been deleted.
    """

    def __init__(self, cluster: Cluster, manifests: SweepManifests) -> None:
        self._cluster = cluster
        self._manifests = manifests
        self._sweep = manifests.sweep
        self._names = manifests.names
        self._printed_messages: set[str] = set()
        self._failed_models: set[str] = set()

    def find_running_stages(self) -> set[str]:
        """Return the names of the stages that an earlier invocation left running.

        Raises:
            BadInput: A running Job was created from a different version of the sweep's files.
        """
        stages_by_version = {_get_version(job): name for name, job in self._manifests.jobs.items()}
        running_versions = {
            _get_version(job)
            for job in self._cluster.list_objects("Job", self._names.labels)
            if not (is_job_finished(job) or is_terminating(job))
        }
        if running_versions - stages_by_version.keys():
            raise BadInput(
                f"the sweep {self._sweep.name} is running from an earlier version of its files. "
                "Restore the files to re-attach, or stop the sweep with --cancel. Its episodes are kept."
            )
        return {stages_by_version[version] for version in running_versions}

    def validate_manifests(self) -> None:
        """Submit each new object as a server-side dry run, so that no later stage is rejected hours in."""
        for manifest in self._manifests.list_manifests():
            if not self._cluster.get(manifest["kind"], get_name(manifest)):
                self._cluster.create(manifest, dry_run=True)

    def upload_files(self) -> None:
        """Apply the ConfigMap and Secret that the shard pods mount."""
        for manifest in self._manifests.volume.manifests:
            self._cluster.apply_manifest(manifest)

    def get_shared_models(self) -> set[str]:
        """Return the models that stay deployed between stages, except those that failed to load."""
        stages = self._sweep.stages
        shared_models = {
            model for stage in stages for model in stage.models if model not in stage.exclusive_models
        }
        return shared_models - self._failed_models

    def deploy_models(self, stage: SweepStage) -> bool:
        """Deploy the stage's models and wait for them to load.

        Returns:
            Whether every model loaded. If not, the reason has been printed.
        """
        if failed_models := self._failed_models.intersection(stage.models):
            print_status(f"Skipping the stage {stage.name}, which needs {', '.join(sorted(failed_models))}.")
            return False
        self._require_object("ConfigMap", self._names.config_name)
        for model_name in stage.models:
            print_status(f"Waiting for the model {model_name}.")
            for manifest in self._manifests.models[model_name]:
                self._cluster.apply_manifest(manifest)
        for model_name in stage.models:
            if load_error := self._wait_for_model(model_name):
                print_status(
                    f"error: the model {model_name} failed to load, so the stage {stage.name} is skipped. "
                    f"{load_error}"
                )
                self._failed_models.add(model_name)
                return False
        return True

    def delete_models_except(self, model_names: Collection[str]) -> None:
        """Delete every other model, and wait until its GPUs are free."""
        excluded_names = set(map(self._names.get_deployment_name, model_names))
        delete_objects(self._cluster, self._names, ("Deployment", "Service"), excluded_names)

    def start_job(self, stage: SweepStage) -> None:
        """Delete the sweep's earlier Jobs, and create the stage's Job."""
        delete_objects(self._cluster, self._names, ("Job",))
        self._require_object("ConfigMap", self._names.config_name)
        self._cluster.create(self._manifests.jobs[stage.name])

    def wait_for_job(self, stage: SweepStage, on_status: Callable[[Json], None]) -> None:
        """Poll the stage's Job until it finishes. A failed Job prints an error and does not raise.

        Args:
            stage: The stage whose Job is running.
            on_status: Called with the Job's `status` after every poll.

        Raises:
            ShardInputError: A shard rejected its input, or no shard can start.
        """
        job_name = self._names.get_job_name(stage.name)
        failed_pods: dict[str, Json] = {}
        while True:
            job, pods = self._require_object("Job", job_name), self._list_pods(job_name)
            on_status(job["status"])
            self._check_shard_pods(stage, pods)
            for pod in pods:
                if pod["status"]["phase"] == "Failed" and not find_condition(pod, "DisruptionTarget"):
                    failed_pods[get_name(pod)] = pod
            if is_job_finished(job):
                break
            if not job["status"].get("active"):
                self._print_pod_creation_error(stage, job)
            time.sleep(_POLL_INTERVAL_SECONDS)
        if find_condition(job, "Failed"):
            last_pod = max(
                failed_pods.values(), key=lambda pod: pod["metadata"]["creationTimestamp"], default=None
            )
            failed_indexes = job["status"].get("failedIndexes")
            log_tail = self._format_log_tail(last_pod) if last_pod else ""
            print_status(
                f"error: in the stage {stage.name}, shard {failed_indexes} exhausted its retries. {log_tail}"
            )

    def _wait_for_model(self, model_name: str) -> str | None:
        """Poll the model's Deployment. Return None once it is ready, or else the reason that it failed."""
        deployment_name = self._names.get_deployment_name(model_name)
        vllm_config = self._sweep.file.models[model_name].vllm
        assert vllm_config, "every model of a stage has a vllm section"
        deadline = time.monotonic() + vllm_config.start_timeout
        has_timed_out = False
        while not is_deployment_ready(deployment := self._require_object("Deployment", deployment_name)):
            # An evicted pod remains listed next to its replacement.
            pods = [pod for pod in self._list_pods(deployment_name) if pod["status"]["phase"] != "Failed"]
            for pod in pods:
                if start_error := get_start_error(pod):
                    return start_error
                if (find_failed_container(pod) or {}).get("restarts"):
                    return self._format_log_tail(pod)
            replica_error = (find_condition(deployment, "ReplicaFailure") or {}).get("message")
            pending_reason = next(filter(None, map(get_pending_reason, pods)), replica_error)
            self._print_pending_reason(model_name, pending_reason)
            if has_timed_out:
                details = pending_reason or "\n".join(map(self._format_log_tail, pods))
                return f"It was not ready within start_timeout ({vllm_config.start_timeout:g} s). {details}"
            time.sleep(_POLL_INTERVAL_SECONDS)
            # Only a status fetched after the deadline counts, since an API outage can delay any request.
            has_timed_out = time.monotonic() > deadline
        return None

    def _check_shard_pods(self, stage: SweepStage, pods: Sequence[Json]) -> None:
        """Raise `ShardInputError` for a failure that no retry can fix, and print why a pod is pending."""
        all_pending = all(pod["status"]["phase"] == "Pending" for pod in pods)
        for pod in pods:
            container = find_failed_container(pod) or {}
            if (container.get("name"), container.get("exitCode")) == (SHARD_CONTAINER, EXIT_BAD_INPUT):
                raise ShardInputError(
                    f"a shard of the stage {stage.name} rejected its input. {self._format_log_tail(pod)}"
                )
            # If another shard has started, the image and the Secrets are valid, so waiting may help.
            if all_pending and (start_error := get_start_error(pod)):
                raise ShardInputError(
                    f"the shards cannot start. {start_error}\nCheck k8s.image and the Secrets."
                )
            self._print_pending_reason(f"A shard of the stage {stage.name}", get_pending_reason(pod))

    def _print_pod_creation_error(self, stage: SweepStage, job: Json) -> None:
        """Print why the Job cannot create pods, such as an exceeded quota."""
        field_selector = f"involvedObject.uid={job['metadata']['uid']},reason=FailedCreate"
        if events := self._cluster.list_objects("Event", {}, field_selector):
            message = events[0]["message"]
            self._print_pending_reason(stage.name, message.partition("forbidden: ")[2] or message)

    def _print_pending_reason(self, subject: str, reason: str | None) -> None:
        """Print each distinct message once."""
        if reason and (message := f"{subject} is waiting: {reason}") not in self._printed_messages:
            self._printed_messages.add(message)
            print_status(message)

    def _require_object(self, kind: str, name: str) -> Json:
        if (manifest := self._cluster.get(kind, name)) is None or is_terminating(manifest):
            raise SweepCancelledError
        return manifest

    def _list_pods(self, workload_name: str) -> list[Json]:
        pods = self._cluster.list_objects("Pod", self._names.get_pod_selector(workload_name))
        return [pod for pod in pods if not is_terminating(pod)]

    def _format_log_tail(self, pod: Json) -> str:
        provider_keys = self._cluster.read_secret(base.PROVIDER_KEYS_SECRET)
        return format_log_tail(self._cluster, pod, {"secrets": list(provider_keys.values())})


def _get_version(job: Json) -> str:
    return str(job["metadata"]["annotations"][VERSION_ANNOTATION])
