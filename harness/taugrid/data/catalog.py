"""Resolve a dataset name or directory to a `Dataset`."""

import os
import shlex
from pathlib import Path

import platformdirs

from taugrid_domains.kit.dataset import Dataset, Manifest
from taugrid_domains.kit.generation import generate, list_generated_domains
from taugrid_domains.kit.inputs import (
    BadInput,
    expand_path,
    read_bytes,
    read_json,
    suggest_name,
    wrap_validation_errors,
)
from taugrid_domains.kit.plugins.discovery import DOMAINS_VARIABLE, ENTRY_POINT_GROUP
from taugrid_domains.kit.registry import find_custom_domains, load_domain

OFFICIAL = ("tau2-retail", "tau2-airline", "tau2-telecom", "tau2-mock", "tau1-retail", "tau1-airline")
_TAU2_NAMES = {
    **{name.removeprefix("tau2-"): name for name in OFFICIAL if name.startswith("tau2-")},
    "telecom-workflow": "tau2-telecom",
}


def get_cache_directory() -> Path:
    return expand_path(os.environ.get("TAUGRID_CACHE") or platformdirs.user_cache_dir("taugrid"))


def _list_configured_directories() -> list[Path]:
    entries = os.environ.get("TAUGRID_DATA", "").split(os.pathsep)
    return [expand_path(directory) for directory in entries if directory]


def get_search_path() -> list[Path]:
    """Return the directories in TAUGRID_DATA and then the cache directory, in order of precedence."""
    return [*_list_configured_directories(), get_cache_directory()]


def get_canonical_name(name: str) -> str:
    """Map a τ² domain name, such as "retail", to its dataset name. Other names are returned unchanged."""
    return _TAU2_NAMES.get(name, name)


def list_generated_datasets() -> dict[str, str]:
    """Map the name of each dataset that is generated on demand to its domain."""
    return {f"fresh-{domain}": domain for domain in list_generated_domains()}


def _is_dataset(directory: Path) -> bool:
    # Path.is_file raises on a directory without search permission, such as a volume's lost+found.
    return os.path.isfile(directory / "dataset.json")  # noqa: PTH113


def read_manifest(directory: Path) -> Manifest:
    with wrap_validation_errors(str(directory / "dataset.json")):
        return Manifest.model_validate(read_json(directory / "dataset.json"))


def _find_datasets_in(entry: Path) -> dict[str, Path]:
    """Map names to dataset directories for one search path entry, which may itself be a dataset."""
    children = sorted(entry.iterdir()) if os.path.isdir(entry) else []  # noqa: PTH112
    datasets = {directory.name: directory for directory in children if _is_dataset(directory)}
    if _is_dataset(entry):
        datasets |= dict.fromkeys((read_manifest(entry).name, entry.resolve().name), entry)
    return datasets


def list_stored_datasets() -> dict[str, Path]:
    """Map the name of each dataset on the search path, or of a custom domain, to its directory."""
    datasets = {
        name: directory
        for entry in reversed(get_search_path())
        for name, directory in _find_datasets_in(entry).items()
    }
    return datasets | {
        name: directory
        for name, plugin in find_custom_domains().items()
        if (directory := plugin.data_directory) and _is_dataset(directory)
    }


def _reject_domain_without_dataset(name: str, path: Path) -> None:
    if plugin := find_custom_domains().get(name):
        load_domain(name)
        raise BadInput(
            f"the {name} domain has no dataset in {plugin.data_directory}. Specify a dataset directory."
        )
    project_file = path / "pyproject.toml"
    if os.path.isfile(project_file) and ENTRY_POINT_GROUP.encode() in read_bytes(project_file):  # noqa: PTH113
        raise BadInput(
            f"{path} contains code, which a dataset path never runs. If you trust this domain, "
            f"set {DOMAINS_VARIABLE}={shlex.quote(str(path.resolve()))} and use the domain name as "
            "the dataset."
        )


def _reject_existing_path(path: Path) -> None:
    if path.is_dir():
        raise BadInput(
            f"{path} has no dataset.json, so it is not a dataset directory. docs/datasets.md lists the "
            "files, and `taugrid data pull NAME --from CHECKOUT` creates them from a τ¹ or τ² checkout."
        )
    if path.exists():
        raise BadInput(
            f"{path} is a file, not a dataset directory. Specify the directory that contains dataset.json."
        )


def find_dataset(name_or_directory: str) -> Dataset:
    """Load a dataset, downloading or generating it if necessary.

    Args:
        name_or_directory: A dataset directory, or the name of an official, generated, stored or custom
            dataset.

    Raises:
        BadInput: The dataset does not exist, is invalid, or cannot be downloaded.
    """
    path = expand_path(name_or_directory)
    if _is_dataset(path):
        return Dataset.from_directory(path)
    name = get_canonical_name(name_or_directory)
    directories = list_stored_datasets()
    if directory := directories.get(name) or directories.get(name_or_directory):
        return Dataset.from_directory(directory)
    if name not in OFFICIAL and not name.startswith("fresh-"):
        _reject_domain_without_dataset(name, path)
    generated_domains = list_generated_datasets()
    if name in generated_domains:
        return generate(generated_domains[name])
    # A download would silently mask an invalid dataset in TAUGRID_DATA.
    for entry in _list_configured_directories():
        _reject_existing_path(entry / name)
    if name in OFFICIAL:
        from taugrid.data.upstream.pull import pull_dataset

        return pull_dataset(name, get_cache_directory() / name, only_if_missing=True)
    _reject_existing_path(path)
    known_names = dict.fromkeys([*OFFICIAL, *generated_domains, *directories])
    raise BadInput(f'there is no dataset "{name_or_directory}". {suggest_name(name, known_names)}')
