"""Selection of a run's tasks and policy."""

import json

import pytest

from support.shop_runs import CANCEL, build_shop_task, write_shop
from taugrid import BadInput


@pytest.fixture
def shop(tmp_path):
    directory = write_shop(tmp_path / "shop", *(build_shop_task(CANCEL, id=name) for name in "abcd"))
    (directory / "split_tasks.json").write_text(json.dumps({"base": ["c", "a", "b"], "small": ["d", "b"]}))
    return directory


@pytest.mark.parametrize(
    ("settings", "expected_ids"),
    [
        ({}, "abc"),
        ({"num_tasks": 2}, "ab"),
        ({"task_split_name": "small"}, "bd"),
        ({"task_set_name": "retail_small"}, "bd"),
        ({"task_ids": ["d", "a"]}, "ad"),
    ],
)
def test_tasks_run_in_file_order(run_evaluation, shop, settings, expected_ids):
    assert [episode.task_id for episode in run_evaluation(shop, agent="noop", **settings).episodes] == list(
        expected_ids
    )


def test_task_outside_the_named_split_is_rejected(run_evaluation, shop):
    with pytest.raises(BadInput, match='small split of small has no task "a"'):
        run_evaluation(shop, agent="noop", task_split_name="small", task_ids=["a"])


@pytest.mark.parametrize(
    "custom_task",
    [
        build_shop_task(CANCEL, id=0, communicate_info=["20.4"]),
        {
            "instruction": "Cancel.",
            "actions": [{"name": CANCEL[0], "kwargs": CANCEL[1]}],
            "outputs": ["20.4"],
        },
    ],
)
def test_custom_tasks_may_be_in_either_format(run_evaluation, shop, tmp_path, custom_task):
    (tmp_path / "mine.json").write_text(json.dumps([custom_task]))
    oracle_results, noop_results = (
        run_evaluation(shop, agent=agent, tasks=tmp_path / "mine.json") for agent in ("oracle", "noop")
    )
    assert [
        (episode.task_id, episode.reward) for episode in (*oracle_results.episodes, *noop_results.episodes)
    ] == [
        ("0", 1),
        ("0", 0),
    ]
    assert "own tasks" in oracle_results.info.labels


def test_custom_policy_is_sent_to_the_agent(episode, models, tmp_path):
    (tmp_path / "policy.md").write_text("Répondez {en} français.", encoding="utf-8-sig")
    episode(["Bonjour."], policy=tmp_path / "policy.md")
    assert (
        "<policy>\nRépondez {en} français.\n</policy>"
        in models.requests["agent"][0]["messages"][0]["content"]
    )
