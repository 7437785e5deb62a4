"""Packages the sweep file, and the files that it refers to, as a volume for the shard pods."""

import posixpath
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import yaml

from taugrid.data.catalog import OFFICIAL, get_canonical_name, list_stored_datasets
from taugrid.faults.profile import load_presets
from taugrid.runner.config import PATH_SETTINGS
from taugrid.runner.plan import RunPlan
from taugrid.sweeps.k8s import base
from taugrid.sweeps.k8s.options import KubernetesOptions
from taugrid.sweeps.k8s.resources import SweepNames
from taugrid.sweeps.plan import Sweep
from taugrid.util.hashing import compute_fingerprint
from taugrid.util.redaction import remove_secrets
from taugrid_domains.kit.inputs import BadInput, Json, expand_path, read_text

MOUNT_PATH = "/sweep"

_SWEEP_FILE_KEY = "sweep.yaml"
_MAX_BYTES = 1 << 20  # The Kubernetes limit for a ConfigMap or a Secret.
_GENERATED_DATASETS = tuple(f"fresh-{domain}" for domain in base.DOMAINS)
_CUSTOM_IMAGE_HINT = "Build an image that contains it (see docs/kubernetes.md), and set k8s.image."


class SweepVolume:
    """The projected volume that holds a sweep's files.

    Relative paths keep their original spelling, because run names are derived from them.

    Attributes:
        sweep_file_path: The path of the sweep file inside a pod.
        source: The volume source for a pod spec.
        fingerprint: A hash of the contents, excluding secrets.
        manifests: The ConfigMap, plus a Secret if the sweep file contains credentials.
    """

    def __init__(self, sweep: Sweep, options: KubernetesOptions, names: SweepNames, parallelism: int) -> None:
        _check_image_contents(sweep, options)
        files = _read_referenced_files(sweep)
        config = _build_pod_config(sweep, names, parallelism)

        # Nest the sweep file deep enough that every "../" path stays inside the volume.
        directory = "in/" * max((PurePosixPath(path).parts.count("..") for path in files), default=0)
        texts_by_path = {posixpath.normpath(directory + path): text for path, text in files.items()}
        keys_by_path = {path: f"file-{index}" for index, path in enumerate(texts_by_path)}
        file_data = {keys_by_path[path]: text for path, text in texts_by_path.items()}
        config_data = {_SWEEP_FILE_KEY: yaml.safe_dump(config, sort_keys=False, allow_unicode=True)}
        _check_size(file_data | config_data)

        has_secrets = remove_secrets(config) != config
        name = names.config_name
        file_items = [{"key": key, "path": path} for path, key in keys_by_path.items()]
        config_item = {"key": _SWEEP_FILE_KEY, "path": f"{directory}.{_SWEEP_FILE_KEY}"}
        sources = [{"configMap": {"name": name, "items": file_items}}] if file_items else []
        sources.append({"secret" if has_secrets else "configMap": {"name": name, "items": [config_item]}})

        self.sweep_file_path = f"{MOUNT_PATH}/{config_item['path']}"
        self.source: Json = {"projected": {"sources": sources}}
        self.fingerprint = compute_fingerprint([texts_by_path, str(remove_secrets(config))])
        public_data = file_data if has_secrets else file_data | config_data
        self.manifests = [names.build_manifest("v1", "ConfigMap", name, data=public_data)]
        if has_secrets:
            self.manifests.append(names.build_manifest("v1", "Secret", name, stringData=config_data))


def _iterate_string_settings(sweep: Sweep) -> Iterator[tuple[str, str]]:
    """Yield the name and unresolved value of each string-valued setting."""
    for settings in (sweep.file.settings, *(run.cell for run in sweep.runs)):
        yield from ((name, value) for name, value in settings.items() if isinstance(value, str))


def _uses_builtin_dataset(plan: RunPlan) -> bool:
    """Return whether the default image can download or generate the plan's dataset."""
    if (name := get_canonical_name(plan.settings.dataset)) in OFFICIAL:
        return not getattr(plan.dataset.manifest, "modified", None)
    return name in _GENERATED_DATASETS and name not in list_stored_datasets()


def _check_image_contents(sweep: Sweep, options: KubernetesOptions) -> None:
    """Reject a dataset or agent that exists only on the local machine."""
    for name, value in _iterate_string_settings(sweep):
        if name == "dataset" and any(
            (root / expand_path(value) / "dataset.json").exists() for root in (sweep.path.parent, Path())
        ):
            raise BadInput(
                f"the dataset {value} is a local directory, which pods cannot read. {_CUSTOM_IMAGE_HINT} "
                "Then refer to the dataset by name."
            )
        if name == "agent" and ".py:" in value:
            raise BadInput(
                f"the agent {value} is a local file, which pods cannot read. {_CUSTOM_IMAGE_HINT} "
                "Then refer to the agent as module:Class."
            )
    if "image" in options.model_fields_set:
        return
    for plan in (run.plan for run in sweep.runs):
        if not _uses_builtin_dataset(plan):
            raise BadInput(
                f"the dataset {plan.settings.dataset} is not in the default image. {_CUSTOM_IMAGE_HINT}"
            )
        if plan.agent.source:
            raise BadInput(
                f"the agent {plan.settings.agent} is not in the default image. {_CUSTOM_IMAGE_HINT}"
            )


def _check_size(data: dict[str, str]) -> None:
    if (byte_count := sum(len(text.encode()) for text in data.values())) > _MAX_BYTES:
        raise BadInput(
            f"the sweep file and the files that it refers to total {byte_count:,} bytes, and the ConfigMap "
            f"limit is {_MAX_BYTES:,}. Move the largest file into a dataset. {_CUSTOM_IMAGE_HINT}"
        )


def _read_referenced_files(sweep: Sweep) -> dict[str, str]:
    """Return the text of each file that a setting refers to, keyed by the setting's value."""
    files = {}
    for name, path in _iterate_string_settings(sweep):
        if name not in PATH_SETTINGS or name == "dataset" or path in files:
            continue
        resolved_path = sweep.path.parent / path
        if name == "faults" and path in load_presets() and not resolved_path.exists():
            continue
        parts = PurePosixPath(path).parts
        if path.startswith(("/", "~")) or ".." in parts[parts.count("..") :]:
            raise BadInput(
                f"{name}: the path {path} cannot be recreated in a pod. "
                f"Use a normalized path relative to {sweep.path.parent}."
            )
        files[path] = read_text(resolved_path if resolved_path.exists() else Path(path))
    return files


def _build_pod_config(sweep: Sweep, names: SweepNames, parallelism: int) -> Json:
    """Return the sweep file's content with in-cluster URLs and per-pod concurrency limits."""
    config = sweep.file.model_dump(exclude_unset=True, exclude={"k8s"})
    for model_name, entry in config.get("models", {}).items():
        if "vllm" in entry:
            # A pod compares these keys with those of the stored run.
            vllm_config = {key: value for key, value in entry["vllm"].items() if key in ("args", "image")}
            entry |= {"vllm": vllm_config, "api_base": names.get_api_base(model_name)}
        if "max_concurrency" in entry:
            entry["max_concurrency"] = max(entry["max_concurrency"] // parallelism, 1)
    cluster_urls = {domain: base.get_tool_server_url(domain) for domain in base.list_required_domains(sweep)}
    return config | {"servers": cluster_urls | sweep.file.servers}
