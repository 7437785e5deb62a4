"""Reading a run's settings from a file."""

import os
from pathlib import Path

from taugrid.runner.settings import TEXT_SETTINGS, RunSettings, normalize_setting_names, parse_settings
from taugrid.util.yaml import read_settings
from taugrid_domains.kit.inputs import BadInput, Json

PATH_SETTINGS = ("dataset", "tasks", "policy", "faults", "few_shot_displays_path")
TEXTS = {*TEXT_SETTINGS, "domain", "id", "communicate_info"}
"""The YAML keys whose values are always strings, in settings and in inline tasks."""


def resolve_relative_paths(settings: Json, directory: Path) -> Json:
    """Return `settings` with each file path resolved against `directory`, if the file is there."""
    resolved = {
        name: str(directory / settings[name])
        for name in PATH_SETTINGS
        if isinstance(settings.get(name), str)
        and (directory / settings[name] / ("dataset.json" if name == "dataset" else "")).is_file()
    }
    wrappers, plus, agent = str(settings.get("agent", "")).rpartition("+")
    if (file := agent.rpartition(":")[0]).endswith(".py") and (directory / file).exists():
        resolved["agent"] = f"{wrappers}{plus}{directory / agent}"
    return settings | resolved


def _parse_config(config: object, path: Path) -> Json:
    if not isinstance(config, dict):
        raise BadInput(f'{path} must hold settings, one a line, such as "dataset: fresh-retail".')
    return resolve_relative_paths(normalize_setting_names(config, str(path)), path.parent)


def read_config(path: Path) -> Json:
    return _parse_config(read_settings(path, TEXTS), path)


def load_settings(path: Path, flags: Json) -> RunSettings:
    """`path` is a config file, a run's directory, or the output of `metrics --json` or its `settings`."""
    # Deferred, so that `run --help` does not import the run store.
    from taugrid.runner.rerun import build_rerun_settings, parse_record, read_run_directory

    if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on an overlong name)
        return build_rerun_settings(*read_run_directory(path), flags, path)
    content = read_settings(path, TEXTS)
    if info := parse_record(content, path):
        return build_rerun_settings(info, [], flags, path)
    return parse_settings(_parse_config(content, path) | flags)
