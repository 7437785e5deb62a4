"""Reads the status of pods, Jobs and Deployments from the objects that the API server returns."""

from taugrid.sweeps.k8s.client import Cluster
from taugrid.util.redaction import redact_secrets
from taugrid_domains.kit.inputs import Json

_START_ERROR_REASONS = (
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "CreateContainerConfigError",
)


def get_name(manifest: Json) -> str:
    return str(manifest["metadata"]["name"])


def is_terminating(manifest: Json) -> bool:
    return "deletionTimestamp" in manifest["metadata"]


def find_condition(manifest: Json, condition_type: str, status: str = "True") -> Json | None:
    """Return the entry of `status.conditions` that has this type and status, if any."""
    for condition in manifest.get("status", {}).get("conditions", []):
        if (condition["type"], condition["status"]) == (condition_type, status):
            return dict(condition)
    return None


def is_job_finished(job: Json) -> bool:
    return bool(find_condition(job, "Complete") or find_condition(job, "Failed"))


def is_deployment_ready(deployment: Json) -> bool:
    """Return whether the Deployment's current generation has a ready replica."""
    status = deployment["status"]
    is_current = status.get("observedGeneration") == deployment["metadata"]["generation"]
    return bool(is_current and status.get("updatedReplicas") and status.get("readyReplicas"))


def _list_container_statuses(pod: Json) -> list[Json]:
    return [*pod["status"].get("initContainerStatuses", []), *pod["status"].get("containerStatuses", [])]


def get_start_error(pod: Json) -> str | None:
    """Return the image or configuration error that prevents a container from starting, if any."""
    for container in _list_container_statuses(pod):
        if (waiting := container["state"].get("waiting", {})).get("reason") in _START_ERROR_REASONS:
            return f"{waiting['reason']}: {waiting.get('message', container['image'])}"
    return None


def get_pending_reason(pod: Json) -> str | None:
    """Return the pod's start error, or else the reason that it is unschedulable, if any."""
    return get_start_error(pod) or (find_condition(pod, "PodScheduled", "False") or {}).get("message")


def find_failed_container(pod: Json) -> Json | None:
    """Find a container that has failed and is not running again.

    Returns:
        The container's `terminated` state with `name` and `restarts` added, or None.
    """
    for container in _list_container_statuses(pod):
        is_crash_looping = container["state"].get("waiting", {}).get("reason") == "CrashLoopBackOff"
        terminated = container["lastState" if is_crash_looping else "state"].get("terminated")
        if terminated and (is_crash_looping or terminated["exitCode"]):
            return dict(terminated, name=container["name"], restarts=container["restartCount"])
    return None


def format_log_tail(cluster: Cluster, pod: Json, secrets: Json) -> str:
    """Describe the pod's exit status and the end of its log, with the values in `secrets` redacted."""
    failed_container = find_failed_container(pod) or {}
    log = cluster.read_log(
        get_name(pod), failed_container.get("name") or pod["spec"]["containers"][0]["name"]
    )
    heading = f"The pod {get_name(pod)}"
    if failed_container:
        heading += f" exited with status {failed_container['exitCode']}"
    if reason := failed_container.get("reason") or pod["status"].get("reason"):
        heading += f" ({reason})"
    if not log:
        return f"{heading}. No log is available."
    return f"{heading}. End of its log:\n{redact_secrets(log, secrets).rstrip()}"
