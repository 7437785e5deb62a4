"""Converting between local files and a harness service: submissions and downloads."""

from pathlib import Path
from typing import NamedTuple

import orjson
from pydantic import TypeAdapter

from taugrid.faults.profile import load_presets, load_profile
from taugrid.remote.client import ServiceClient
from taugrid.runner.settings import RunSettings
from taugrid.schema.results import RunInfo
from taugrid.store.directory import lock_run_directory
from taugrid.store.run_store import get_episode_adapter
from taugrid_domains.kit.dataset import TaskFile
from taugrid_domains.kit.inputs import BadInput, Json, read_json, read_text

# The key in `RunInfo.operation` that marks a directory as the copy of a service run.
_SERVICE_RUN_KEY = "service_run"


class DownloadResult(NamedTuple):
    episode_count: int
    planned_count: int


def download_run(service: ServiceClient, run_id: str, directory: Path) -> DownloadResult:
    """Copy the run `run_id` into `directory`, or update an earlier copy.

    Raises:
        BadInput: `directory` contains a different run.
    """
    plan = service.get_plan(run_id)
    info = TypeAdapter(RunInfo).validate_python(plan["info"])
    info.operation[_SERVICE_RUN_KEY] = run_id
    with lock_run_directory(directory) as store:
        if (stored_info := store.get_run_info()) and stored_info.operation.get(_SERVICE_RUN_KEY) != run_id:
            raise BadInput(f"{directory} holds another run. Set -o to a different directory.")
        store.save_run_info(info, {task["id"]: task for task in plan["tasks"]})
        episodes = (
            get_episode_adapter().validate_json(orjson.dumps(episode))
            for episode in service.iterate_episodes(run_id)
        )
        store.add_episodes(episodes, replace_unscored=True)
        return DownloadResult(len(store.get_episode_statuses()), len(plan["tasks"]) * info.trials)


def build_submission(settings: RunSettings) -> Json:
    """Build the body of `POST /runs`. Files are inlined, because the service cannot read local paths."""
    body = settings.model_dump(mode="json", exclude_unset=True)
    if isinstance(settings.tasks, str):
        content = read_json(Path(settings.tasks))
        TaskFile(content, settings.tasks, strict=True)  # Validates the shape of the file.
        body["tasks"] = content["tasks"] if isinstance(content, dict) else content
    if (policy := body.pop("policy", None)) is not None:
        body["policy_text"] = read_text(Path(policy))
    if isinstance(settings.faults, str) and settings.faults not in load_presets():
        body["faults"] = load_profile(settings.faults).to_json()
    return body
