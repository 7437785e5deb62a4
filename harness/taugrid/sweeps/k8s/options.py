"""The `k8s` section of a sweep file."""

from typing import Annotated

from pydantic import Field

from taugrid.sweeps.config import ConfigSection
from taugrid.sweeps.plan import Sweep
from taugrid_domains.kit.inputs import wrap_validation_errors

_ObjectName = Annotated[str, Field(pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$", max_length=63)]
_MountPath = Annotated[str, Field(pattern=r"^/[^:]+$")]


class ResourceRequirements(ConfigSection):
    """A container's resource requests and limits, in Kubernetes notation."""

    requests: dict[str, str] = Field(default_factory=dict)
    limits: dict[str, str] = Field(default_factory=dict)


class KubernetesOptions(ConfigSection):
    """The validated `k8s` section. docs/kubernetes.md describes each key."""

    namespace: _ObjectName = "taugrid"
    context: str | None = None
    image: str = Field("taugrid:local", pattern=r"^\S+$")
    shards: int = Field(4, ge=1, le=10_000)
    parallelism: int | None = Field(None, ge=1)
    retries: int = Field(3, ge=0, le=100)
    resources: ResourceRequirements = ResourceRequirements(
        requests={"cpu": "500m", "memory": "1Gi"}, limits={"memory": "4Gi"}
    )
    vllm_resources: ResourceRequirements = ResourceRequirements(requests={"cpu": "2", "memory": "16Gi"})
    vllm_nodes: dict[str, str] = Field(default_factory=dict)
    gpu_resource: str = "nvidia.com/gpu"
    cache_claim: _ObjectName | None = None
    volumes: dict[_MountPath, _ObjectName] = Field(default_factory=dict)
    """The PersistentVolumeClaim to mount at each path in a model pod."""

    @property
    def claim_names(self) -> list[str]:
        """Every PersistentVolumeClaim that the options refer to."""
        return [*self.volumes.values(), *filter(None, [self.cache_claim])]


def parse_options(sweep: Sweep) -> KubernetesOptions:
    """Validate the sweep's `k8s` section.

    Raises:
        BadInput: A key is unknown or a value is invalid.
    """
    with wrap_validation_errors(f"{sweep.path}, k8s"):
        return KubernetesOptions.model_validate(sweep.file.k8s)
