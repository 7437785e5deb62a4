"""Building blocks of a sweep's manifests: object names, labels, and restricted pod and container specs."""

import re

from taugrid.sweeps import vllm
from taugrid.sweeps.k8s.base import COMPONENT_LABEL
from taugrid.util.hashing import compute_fingerprint
from taugrid_domains.kit.inputs import Json

# With the fingerprint and a shard index appended, a name must fit in a 63-character hostname.
_MAX_PREFIX_LENGTH = 44


class SweepNames:
    """Derives the names and labels of one sweep's Kubernetes objects.

    Attributes:
        config_name: The name of the ConfigMap, and of the Secret if there is one, that holds the sweep file.
        labels: The labels that select every object of the sweep.
    """

    def __init__(self, sweep_name: str, namespace: str) -> None:
        self._sweep_name = sweep_name
        self._namespace = namespace
        self.config_name = self._build_name("sweep")
        self.labels = {"taugrid/sweep": self.config_name}

    def _build_name(self, category: str, *suffixes: str) -> str:
        parts = [category, self._sweep_name[:16], *suffixes]
        prefix = re.sub(r"[^a-z0-9]+", "-", "-".join(parts).lower())[:_MAX_PREFIX_LENGTH].rstrip("-")
        return f"{prefix}-{compute_fingerprint([self._sweep_name, *suffixes])[:8]}"

    def get_job_name(self, stage_name: str) -> str:
        return self._build_name("stage", stage_name)

    def get_deployment_name(self, model_name: str) -> str:
        """Return the name of the model's Deployment, which is also the name of its Service."""
        return self._build_name("model", model_name)

    def get_api_base(self, model_name: str) -> str:
        """Return the in-cluster URL of the model's OpenAI-compatible API."""
        return f"http://{self.get_deployment_name(model_name)}:{vllm.PORT}/v1"

    def get_pod_selector(self, workload_name: str) -> dict[str, str]:
        """Return the labels that select the pods of a Job or Deployment."""
        return self.labels | {"taugrid/part": workload_name}

    def get_pod_labels(self, workload_name: str, component: str) -> dict[str, str]:
        """Return the pod selector plus the component label, which the network policies match."""
        return self.get_pod_selector(workload_name) | {COMPONENT_LABEL: component}

    def build_manifest(self, api_version: str, kind: str, name: str, **fields: object) -> Json:
        """Return a manifest with the sweep's namespace and labels, and with `fields` at its top level."""
        metadata = {"name": name, "namespace": self._namespace, "labels": self.labels}
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def escape_variable_references(argument: str) -> str:
    """Escape `$`, because Kubernetes expands `$(NAME)` in a command and the variable may hold a secret."""
    return argument.replace("$", "$$")


def build_secret_variable(variable_name: str, secret_name: str, key: str, *, optional: bool = False) -> Json:
    """Return an `env` entry whose value is `key` of the Secret `secret_name`."""
    return {
        "name": variable_name,
        "valueFrom": {"secretKeyRef": {"name": secret_name, "key": key, "optional": optional}},
    }


def build_pod_template(labels: dict[str, str], security_context: Json, **spec: object) -> Json:
    """Return a pod template that meets the `restricted` Pod Security Standard.

    Args:
        labels: The pod's labels.
        security_context: Additional `securityContext` fields, such as `runAsUser`.
        **spec: Additional fields of the pod spec.
    """
    return {
        "metadata": {"labels": labels},
        "spec": {
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "securityContext": {
                "runAsNonRoot": True,
                **security_context,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            **spec,
        },
    }


def build_container(name: str, image: str, *, read_only_root: bool, **spec: object) -> Json:
    """Return an unprivileged container spec with the additional fields in `spec`."""
    return {
        "name": name,
        "image": image,
        **spec,
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": read_only_root,
        },
    }
