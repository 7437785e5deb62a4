"""Builds the Deployment and the Service of a model that vLLM serves."""

import math

from taugrid.sweeps import vllm
from taugrid.sweeps.k8s.base import PROVIDER_KEYS_SECRET
from taugrid.sweeps.k8s.options import KubernetesOptions
from taugrid.sweeps.k8s.resources import (
    SweepNames,
    build_container,
    build_pod_template,
    build_secret_variable,
    escape_variable_references,
)
from taugrid_domains.kit.inputs import BadInput, Json

# The image's `vllm` user, whose directories belong to group 0.
_SECURITY_CONTEXT = {
    "runAsUser": 2000,
    "runAsGroup": 0,
    "fsGroup": 0,
    "fsGroupChangePolicy": "OnRootMismatch",
}
_HOME_DIRECTORY = "/home/vllm"
_PROBE_PERIOD_SECONDS = 10


def build_model_manifests(
    model: vllm.ServedModel, options: KubernetesOptions, names: SweepNames
) -> list[Json]:
    """Return the model's Service and Deployment.

    Raises:
        BadInput: `vllm.args` contains a token, or local weights are outside every path in `k8s.volumes`.
    """
    if vllm.has_flag(model.config, "--hf-token"):
        raise BadInput(
            f"models.{model.name}.vllm.args: --hf-token would expose the token in the pod spec. "
            f"Remove it, and set HF_TOKEN in the Secret {PROVIDER_KEYS_SECRET}."
        )
    name = names.get_deployment_name(model.name)
    volumes, mounts = _build_volumes_and_mounts(model, options)
    template = build_pod_template(
        names.get_pod_labels(name, "model"),
        _SECURITY_CONTEXT,
        nodeSelector=options.vllm_nodes,
        tolerations=[{"key": options.gpu_resource, "operator": "Exists", "effect": "NoSchedule"}],
        containers=[_build_vllm_container(model, options, mounts)],
        volumes=volumes,
    )
    deployment_spec = {
        "replicas": 1,
        "strategy": {"type": "Recreate"},  # A rolling update would need spare GPUs.
        "selector": {"matchLabels": names.get_pod_selector(name)},
        "template": template,
    }
    service_spec = {"selector": names.get_pod_selector(name), "ports": [{"port": vllm.PORT}]}
    return [
        names.build_manifest("v1", "Service", name, spec=service_spec),
        names.build_manifest("apps/v1", "Deployment", name, spec=deployment_spec),
    ]


def _build_vllm_container(model: vllm.ServedModel, options: KubernetesOptions, mounts: list[Json]) -> Json:
    environment = vllm.ENVIRONMENT | {"HOME": _HOME_DIRECTORY}
    probe = {
        "httpGet": {"path": "/health", "port": vllm.PORT},
        "periodSeconds": _PROBE_PERIOD_SECONDS,
        "timeoutSeconds": _PROBE_PERIOD_SECONDS,
    }
    max_startup_failures = math.ceil(model.config.start_timeout / _PROBE_PERIOD_SECONDS)
    gpu_count = len(model.config.gpus) or 1
    return build_container(
        "vllm",
        model.image,
        read_only_root=False,  # vLLM writes compiled kernels to several directories.
        command=["vllm", "serve"],
        args=[escape_variable_references(argument) for argument in model.arguments],
        env=[
            *({"name": name, "value": value} for name, value in environment.items()),
            build_secret_variable("HF_TOKEN", PROVIDER_KEYS_SECRET, "HF_TOKEN", optional=True),
        ],
        ports=[{"containerPort": vllm.PORT}],
        startupProbe=probe | {"failureThreshold": max_startup_failures},
        readinessProbe=probe,
        livenessProbe=probe | {"failureThreshold": 6},
        resources={
            "requests": options.vllm_resources.requests,
            "limits": {options.gpu_resource: str(gpu_count)} | options.vllm_resources.limits,
        },
        volumeMounts=mounts,
    )


def _build_volumes_and_mounts(
    model: vllm.ServedModel, options: KubernetesOptions
) -> tuple[list[Json], list[Json]]:
    volume_names = {claim: f"claim-{index}" for index, claim in enumerate(dict.fromkeys(options.claim_names))}
    volumes: list[Json] = [
        {"name": "shared-memory", "emptyDir": {"medium": "Memory", "sizeLimit": "8Gi"}},
        *([] if options.cache_claim else [{"name": "cache", "emptyDir": {}}]),
        *(
            {"name": name, "persistentVolumeClaim": {"claimName": claim}}
            for claim, name in volume_names.items()
        ),
    ]
    cache_volume = volume_names[options.cache_claim] if options.cache_claim else "cache"
    mounts: list[Json] = [
        {"name": "shared-memory", "mountPath": "/dev/shm"},
        {"name": cache_volume, "mountPath": f"{_HOME_DIRECTORY}/.cache/huggingface"},
        *(
            {"name": volume_names[claim], "mountPath": path, "readOnly": True}
            for path, claim in options.volumes.items()
        ),
    ]
    for mount_path, directory in model.weight_directories.items():
        if (volume_root := next(filter(directory.is_relative_to, options.volumes), None)) is None:
            raise BadInput(
                f"models.{model.name}: {directory} is a local directory, which pods cannot read. Use a hub "
                "id, or copy the directory to a volume, add that to k8s.volumes, and use the mounted path."
            )
        # The local machine mounts the same volume at the same path.
        volume_name = volume_names[options.volumes[volume_root]]
        sub_path = str(directory.relative_to(volume_root))
        mounts.append({"name": volume_name, "mountPath": mount_path, "subPath": sub_path, "readOnly": True})
    return volumes, mounts
