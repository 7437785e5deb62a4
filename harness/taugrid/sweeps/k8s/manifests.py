"""Builds a sweep's manifests: its files, its model servers, and one Indexed Job per stage."""

from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import urlsplit

from taugrid.data.catalog import OFFICIAL, get_canonical_name
from taugrid.sweeps.k8s import base
from taugrid.sweeps.k8s.config_map import MOUNT_PATH, SweepVolume
from taugrid.sweeps.k8s.model_manifests import build_model_manifests
from taugrid.sweeps.k8s.options import parse_options
from taugrid.sweeps.k8s.resources import (
    SweepNames,
    build_container,
    build_pod_template,
    build_secret_variable,
    escape_variable_references,
)
from taugrid.sweeps.plan import Sweep, SweepStage, prefix_errors
from taugrid.sweeps.vllm import ServedModel
from taugrid.util.env import get_token_variable
from taugrid.util.errors import EXIT_BAD_INPUT
from taugrid.util.hashing import compute_fingerprint
from taugrid_domains.kit.inputs import Json

SHARD_CONTAINER = "shard"
VERSION_ANNOTATION = "taugrid/version"

_SECURITY_CONTEXT = {"runAsUser": 10001}
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1", "0.0.0.0")


class SweepManifests:
    """Every Kubernetes object that a sweep creates.

    Attributes:
        volume: The sweep's files, which the shard pods mount.
        models: The Service and Deployment of each served model, by model name.
        jobs: The Job of each stage, by stage name.

    Raises:
        BadInput: The `k8s` section is invalid, or the sweep needs a file that pods cannot read.
    """

    def __init__(self, sweep: Sweep) -> None:
        self.sweep = sweep
        self.options = options = parse_options(sweep)
        self.names = SweepNames(sweep.name, options.namespace)
        # The pods divide each model's max_concurrency, and each pod needs at least one slot.
        concurrency_limits = [
            sweep.file.models[name].max_concurrency for run in sweep.runs for name in run.models.values()
        ]
        self._parallelism = min(filter(None, [options.shards, options.parallelism, *concurrency_limits]))
        with prefix_errors(sweep.path):
            self.volume = SweepVolume(sweep, options, self.names, self._parallelism)
            self.models = {
                name: build_model_manifests(ServedModel(sweep, name), options, self.names)
                for stage in sweep.stages
                for name in stage.models
            }
        self.jobs = {stage.name: self._build_job(stage) for stage in sweep.stages}

    def list_manifests(self) -> list[Json]:
        model_manifests = (manifest for manifests in self.models.values() for manifest in manifests)
        return [*self.volume.manifests, *model_manifests, *self.jobs.values()]

    def iterate_loopback_errors(self) -> Iterator[str]:
        """Yield an error message for each tool server or model whose URL is a loopback address."""
        urls = {f"the {domain} tool server": url for domain, url in self.sweep.file.servers.items()}
        for run in self.sweep.runs:
            for role, model in run.plan.models.items():
                if run.models.get(role) not in self.models:
                    connection = model.connection
                    urls[model.name] = connection.get("api_base") or connection.get("base_url", "")
        for description, url in urls.items():
            with suppress(ValueError):  # The shard pod reports a malformed URL.
                if (host := urlsplit(str(url)).hostname) in _LOOPBACK_HOSTS:
                    yield (
                        f"{description} is at {host}, which inside a pod is the pod itself. Use a URL that "
                        'the cluster can reach or, for a model, add a "vllm" section.'
                    )

    def _build_job(self, stage: SweepStage) -> Json:
        name = self.names.get_job_name(stage.name)
        template = build_pod_template(
            self.names.get_pod_labels(name, "shard"),
            _SECURITY_CONTEXT,
            restartPolicy="Never",
            shareProcessNamespace=True,  # As PID 1, Python would ignore SIGTERM.
            initContainers=self._build_init_containers(),
            containers=[self._build_shard_container(stage)],
            volumes=[
                {"name": "sweep", **self.volume.source},
                {"name": "datasets", "emptyDir": {}},
                {"name": "tmp", "emptyDir": {}},
            ],
        )
        bad_input_exit = {"containerName": SHARD_CONTAINER, "operator": "In", "values": [EXIT_BAD_INPUT]}
        spec = {
            "completionMode": "Indexed",
            "completions": self.options.shards,
            "parallelism": self._parallelism,
            "backoffLimitPerIndex": self.options.retries,
            "podFailurePolicy": {
                "rules": [
                    {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
                    {"action": "FailJob", "onExitCodes": bad_input_exit},
                ]
            },
            "template": template,
        }
        job = self.names.build_manifest("batch/v1", "Job", name, spec=spec)
        version = compute_fingerprint([spec, self.volume.fingerprint])
        job["metadata"]["annotations"] = {VERSION_ANNOTATION: version}
        return job

    def _build_init_containers(self) -> list[Json]:
        """Download the official datasets of all stages, because each pod plans the whole sweep.

        In an init container, a failed download is retried. In the shard container it would fail the Job.
        """
        dataset_names = {get_canonical_name(run.plan.settings.dataset) for run in self.sweep.runs}
        if not (official_names := sorted(dataset_names.intersection(OFFICIAL))):
            return []
        command = ["python", "-m", "taugrid.sweeps.k8s.datasets", *official_names]
        return [
            self._build_harness_container("datasets", command=command, envFrom=[_build_settings_source()])
        ]

    def _build_shard_container(self, stage: SweepStage) -> Json:
        return self._build_harness_container(
            SHARD_CONTAINER,
            command=["taugrid", "sweep", self.volume.sweep_file_path],
            args=[
                *("--shard", f"$(JOB_COMPLETION_INDEX)/{self.options.shards}"),
                f"--stage={escape_variable_references(stage.name)}",
                "--shared-store",
            ],
            envFrom=[
                _build_settings_source(),
                {"secretRef": {"name": base.PROVIDER_KEYS_SECRET, "optional": True}},
            ],
            env=[
                build_secret_variable("TAUGRID_DATABASE", base.STORE_NAME, "url"),
                *(
                    build_secret_variable(
                        get_token_variable(domain), base.get_token_secret_name(domain), "token"
                    )
                    for domain in base.list_required_domains(self.sweep)
                ),
            ],
        )

    def _build_harness_container(self, name: str, **spec: object) -> Json:
        return build_container(
            name,
            self.options.image,
            read_only_root=True,
            **spec,
            workingDir="/tmp",
            resources=self.options.resources.model_dump(),
            volumeMounts=[
                {"name": "sweep", "mountPath": MOUNT_PATH, "readOnly": True},
                {"name": "datasets", "mountPath": "/data"},
                {"name": "tmp", "mountPath": "/tmp"},
            ],
        )


def _build_settings_source() -> Json:
    return {"configMapRef": {"name": base.SETTINGS_CONFIG_MAP, "optional": True}}
