import pytest

import taugrid
from support.models import build_tool_calls
from support.reference import SHARED, needs_shared
from support.shop_runs import CANCEL, LOOK_UP, build_shop_task, write_shop
from support.small_shop import build_address_call
from support.synthetic_runs import build_results
from taugrid.formats.rescore import rescore_source
from taugrid.schema.episode import CallCounts, Check, Recall
from taugrid.scoring.credit import CREDIT_FUNCTIONS
from taugrid_domains.kit.diff import Difference, Progress, compute_progress
from taugrid_domains.kit.tasks import Task


def compute_credits(episode, task):
    return {name: credit(episode, Task.model_validate(task)) for name, credit in CREDIT_FUNCTIONS.items()}


def test_credit_for_two_of_three_facts_and_the_correct_state(episode):
    task = build_shop_task(CANCEL, communicate_info=["11", "22", "33"])
    result = episode([build_tool_calls(CANCEL), "11 and 22."], given=task)
    assert (result.reward, compute_credits(result, task)) == (
        0,
        {"per_check": 0.75, "count_weighted": 0.25, "changes": 1},
    )


def test_episode_that_hits_a_limit_gets_no_credit(episode):
    result = episode([build_tool_calls(CANCEL), build_tool_calls(LOOK_UP)], max_steps=5)
    assert (result.ending, result.progress.made) == ("max_steps", result.progress.expected)
    assert set(compute_credits(result, build_shop_task(CANCEL)).values()) == {0}


def test_half_of_the_writes_earn_partial_change_credit(episode):
    task = build_shop_task(build_address_call(), CANCEL)
    result = episode([build_tool_calls(CANCEL), "Done."], given=task)
    assert 0 < result.progress.made < result.progress.expected
    assert compute_credits(result, task)["changes"] == result.progress.made / result.progress.expected
    assert result.recall == Recall(0, 0, 2, 1)


def test_unexpected_changes_reduce_change_credit(episode):
    result = episode([build_tool_calls(build_address_call()), build_tool_calls(CANCEL), "Done."])
    expected, made, unwanted = result.progress.expected, result.progress.made, result.progress.unwanted
    assert (made, unwanted > 0) == (expected, True)
    assert compute_credits(result, build_shop_task(CANCEL))["changes"] == max(made - unwanted, 0) / expected


def test_wrong_fields_in_a_new_record_or_list_count_as_one_missed_change():
    def build_differences(*locations):
        return [Difference("orders", *location.split(":"), None, None) for location in locations]

    expected_changes = build_differences("new:", "old:items[0].price", "old:items[1].price", "old:status")
    assert compute_progress(
        expected_changes, build_differences("new:cabin", "new:seat", "old:items[2]", "other:")
    ) == Progress(3, 1, 1)


def test_recall_ignores_errors_and_faults(episode):
    failing_call = ("get_order_details", {"order_id": "#none"})
    result = episode(
        [build_tool_calls(failing_call), build_tool_calls(LOOK_UP), build_tool_calls(CANCEL), "Sorry."],
        given=build_shop_task(LOOK_UP, LOOK_UP, CANCEL),
        faults={"rules": [{"kind": "unavailable", "tools": "writes"}]},
    )
    assert result.recall == Recall(reads=2, reads_made=1, writes=1, writes_made=1)
    assert result.activity.calls == {"agent": CallCounts(made=3, errors=1, faulted=1)}


def test_breakdowns_need_no_transcripts_and_match_the_replay(run_evaluation, tmp_path):
    tasks = [
        build_shop_task(LOOK_UP, id="a") | {"categories": ["look", "easy"]},
        build_shop_task(CANCEL, id="b") | {"categories": ["easy"]},
        build_shop_task(LOOK_UP, build_address_call(), CANCEL, id="c"),
    ]
    run = run_evaluation(write_shop(tmp_path / "shop", *tasks), agent="noop")
    run_metrics = taugrid.metrics(taugrid.load(run.source, transcripts=False))
    assert run_metrics == taugrid.metrics(rescore_source(tmp_path / "run-0").rescored)

    def get_scores(name):
        return {group: entry["score"] for group, entry in run_metrics[name].items()}

    assert get_scores("by_category") == {"easy": 0.5, "look": 1, "uncategorised": 0}
    assert get_scores("by_writes") == {"0": 1, "1": 0, "2": 0}
    assert get_scores("by_complexity") == {"Q1": 0.5, "Q4": 0}
    assert run_metrics["complexity_weighted"]["score"] == pytest.approx(1 / 5)
    assert run_metrics["partial_credit"]["changes"]["score"] == pytest.approx(1 / 3)
    assert run_metrics["reference_recall"]["writes"] == {"expected": 3, "made": 0, "recall": 0}


def test_metrics_accepts_custom_categories():
    categories = {"0": "refund", "1": ["refund", "trick"]}
    by_category = taugrid.metrics(build_results("101"), categories=categories)["by_category"]
    assert {name: entry["tasks"] for name, entry in by_category.items()} == {
        "refund": 2,
        "trick": 1,
        "uncategorised": 1,
    }


def test_credit_is_none_if_any_episode_lacks_it():
    run = build_results("10")
    run.episodes[1].checks = [Check("COMMUNICATE", "7", True, True, None)]
    assert taugrid.metrics(run)["partial_credit"]["per_check"] is None
    run.episodes[1].checks.append(Check("DB", "final state", True, False, None))
    assert taugrid.metrics(run)["partial_credit"]["per_check"]["score"] == 0.75


@needs_shared
@pytest.mark.parametrize("name", ["tau2-airline-gpt-5.4", "tau1-retail-toolcalling-gpt-4.1-mini"])
def test_rescoring_a_published_file_adds_change_credit(name):
    rescoring = rescore_source(
        SHARED / "results" / f"{name}.json.gz", str(SHARED / "datasets" / "-".join(name.split("-")[:2]))
    )
    recorded, replayed = map(taugrid.metrics, (rescoring.recorded, rescoring.rescored))
    assert recorded["partial_credit"]["changes"] is None
    assert recorded["reference_recall"] == replayed["reference_recall"]
    assert all(
        recorded["pass_hat_k"]["1"] <= entry["score"] < 1 for entry in replayed["partial_credit"].values()
    )
