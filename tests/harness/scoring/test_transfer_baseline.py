"""The immediate-transfer baseline, compared with the no-op baseline."""

import json

import pytest

import taugrid
from support import cli
from support.pages import extract_visible_text, render_report
from support.shop_runs import CANCEL, build_shop_task, write_shop
from taugrid.cli.text.metrics import format_summary


def build_transfer_task(task_id, compare_args, **criteria):
    action = {
        "name": "transfer_to_human_agents",
        "arguments": {"summary": "Help."},
        "compare_args": compare_args,
    }
    return build_shop_task(
        id=task_id, actions=[action], **{"reward_basis": ["DB", "ACTION", "COMMUNICATE"]} | criteria
    )


TASKS = [
    build_transfer_task("any_summary", []),
    build_transfer_task("exact_summary", ["summary"]),
    build_transfer_task("with_fact", [], communicate_info=["7"]),
    build_shop_task(CANCEL, id="write"),
    build_shop_task(id="empty"),
]


@pytest.mark.parametrize("edition", ["fresh", "tau1", "tau2"])
def test_baseline_equals_the_transfer_agents_score(run_evaluation, tmp_path, edition):
    directory = write_shop(tmp_path / "shop", *TASKS, edition=edition)
    expected = {
        episode.task_id: (episode.reward, episode.verified)
        for episode in run_evaluation(directory, agent="transfer").episodes
    }
    episodes = run_evaluation(directory, agent="oracle").episodes
    assert {episode.task_id: episode.immediate_transfer for episode in episodes} == expected
    assert (expected["any_summary"], expected["with_fact"]) == ((1, 1), (0, 0))


@pytest.mark.parametrize("name", ["fresh-retail", "fresh-airline", "fresh-telecom"])
def test_baseline_equals_the_transfer_agents_score_on_generated_datasets(run_evaluation, name):
    episodes = run_evaluation(name, agent="transfer").episodes
    assert {(episode.immediate_transfer, (episode.reward, episode.verified)) for episode in episodes} == {
        ((0, 0), (0, 0))
    }


@pytest.mark.parametrize(("tasks", "is_displayed"), [(TASKS, True), (TASKS[2:], False)])
def test_baseline_is_displayed_only_where_it_is_higher(tmp_path, tasks, is_displayed):
    directory = write_shop(tmp_path / "shop", *tasks)
    sweep = {
        "settings": {"dataset": str(directory), "num_trials": 2},
        "matrix": {"agent": ["oracle", "noop"]},
    }
    (tmp_path / "sweep.yaml").write_text(json.dumps(sweep))
    table = cli.run_cli("sweep", tmp_path / "sweep.yaml", "--save-to", tmp_path / "sweep").stdout
    runs = [path.parent for path in (tmp_path / "sweep").glob("*/run.sqlite")]
    outputs = [
        table,
        format_summary(taugrid.metrics(taugrid.load(runs[0]))),
        extract_visible_text(render_report(tmp_path, *runs).read_text()),
    ]
    assert ["immediate transfer" in output for output in outputs] == [is_displayed] * 3


def test_baseline_is_unknown_if_an_older_episode_lacks_it(run_evaluation, tmp_path):
    results = run_evaluation(write_shop(tmp_path / "shop", *TASKS), agent="noop")
    assert taugrid.metrics(results)["immediate_transfer"] == {"reward": 0.4, "verified": 0.4}
    results.episodes[0].immediate_transfer = None
    assert taugrid.metrics(results)["immediate_transfer"] is None
