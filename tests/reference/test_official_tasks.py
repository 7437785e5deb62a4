"""Task validation and the transfer baseline on the official datasets."""

import json
import shutil
from importlib import resources

import pytest

import taugrid
from support.reference import SHARED, load_official_dataset, load_official_executor, needs_shared
from taugrid.data.catalog import OFFICIAL
from taugrid.runner import task_validation
from taugrid.runner.settings import parse_settings
from taugrid.runner.task_selection import select_tasks
from taugrid.runner.task_validation import compute_dataset_checksum, compute_defect_digest, find_defects
from taugrid_domains.kit.dataset import Dataset
from taugrid_domains.kit.inputs import BadInput, read_json

pytestmark = needs_shared


@pytest.mark.parametrize("name", OFFICIAL)
def test_pinned_digests_match_the_dataset(name):
    executor, tasks = load_official_executor(name), load_official_dataset(name).tasks.values()
    digests = {
        compute_defect_digest(task, defects) for task in tasks if (defects := find_defects(executor, task))
    }
    pinned = read_json(resources.files("taugrid.runner") / "official_tasks.toml")[name]
    assert pinned["checksum"] == compute_dataset_checksum(load_official_dataset(name))
    assert pinned["known_defects"] == sorted(digests)


def test_tasks_of_an_earlier_release_are_accepted():
    tasks = taugrid.load(SHARED / "results" / "tau2-retail-gpt-4.1.json.gz").tasks
    settings = parse_settings({"dataset": "retail", "tasks": [tasks["12"].model_dump(exclude_unset=True)]})
    assert len(select_tasks(settings, load_official_dataset("tau2-retail"))) == 1


@pytest.mark.parametrize("name", OFFICIAL)
def test_unedited_dataset_is_not_loaded(name, monkeypatch):
    monkeypatch.delattr(task_validation, "ToolExecutor")
    assert (
        len(select_tasks(parse_settings({"dataset": name, "num_tasks": 3}), load_official_dataset(name))) == 3
    )


@pytest.mark.parametrize("name", ["tau1-retail", "tau2-retail", "tau2-mock"])
def test_copied_official_tasks_are_accepted(name):
    settings = parse_settings({"dataset": name, "tasks": str(SHARED / "datasets" / name / "tasks.json")})
    assert len(select_tasks(settings, load_official_dataset(name))) == len(load_official_dataset(name).tasks)


def test_edited_dataset_is_rejected_only_for_a_new_defect(tmp_path):
    directory = shutil.copytree(
        SHARED / "datasets" / "tau2-retail", tmp_path / "edited", copy_function=shutil.copyfile
    )
    tasks = json.loads((directory / "tasks.json").read_text())
    tasks[0]["evaluation_criteria"]["actions"][-1]["arguments"]["order_id"] = "#typo"
    (directory / "tasks.json").write_text(json.dumps(tasks))
    dataset = Dataset.from_directory(directory)
    with pytest.raises(BadInput, match=r"edited/tasks\.json, task 0: .*#typo"):
        select_tasks(parse_settings({"dataset": "edited"}), dataset)
    other_ids = [task["id"] for task in tasks[1:]]
    assert len(select_tasks(parse_settings({"dataset": "edited", "task_ids": other_ids}), dataset)) == 113


@pytest.mark.parametrize("name", OFFICIAL)
def test_transfer_baseline_equals_the_transfer_agents_score(name, run_evaluation):
    results = run_evaluation(SHARED / "datasets" / name, agent="transfer")
    assert [episode.immediate_transfer for episode in results.episodes] == [
        (episode.reward, episode.verified) for episode in results.episodes
    ]
    metrics = taugrid.metrics(results)
    assert metrics["immediate_transfer"]["reward"] == pytest.approx(metrics["pass_hat_k"]["1"])
