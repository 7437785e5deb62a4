"""Tests of the tool usage views."""

import json
import math

import pytest

from support.shop_runs import CANCEL, LOOK_UP
from taugrid.diagnosis import Evidence, compute_tool_stats
from taugrid.schema.episode import Check, Episode
from taugrid.schema.messages import Result, ToolCall, Turn
from taugrid.schema.results import Results, RunInfo

LOOK_UP_OTHER_ORDER = ("get_order_details", {"order_id": "#other"})


def build_call_messages(call, content="{}", side="agent", **result):
    return [Turn(calls=[ToolCall(*call)], side=side), Result(content, side=side, tool=call[0], **result)]


def build_episode(*calls, task_id="0", reward=1.0, **fields):
    transcript = [message for call in calls for message in call]
    return Episode(task_id, 0, "user_stop", reward=reward, transcript=transcript, **fields)


def compute_views(*episodes):
    views = compute_tool_stats(Evidence(Results("run", RunInfo(domain="retail"), {}, list(episodes))))
    return json.loads(json.dumps(views, allow_nan=False))


def test_usage_view_reports_call_counts_and_concentration():
    usage = compute_views(
        build_episode(*[build_call_messages(LOOK_UP)] * 2),
        build_episode(build_call_messages(LOOK_UP), build_call_messages(CANCEL), reward=0.0),
    )["usage"]

    assert [
        (row["calls"], row["episodes"], row["episode_pass_rate"]) for row in usage["tables"]["tools"]
    ] == [
        (3, 2, 0.5),
        (1, 1, 0.0),
    ]
    assert usage["figures"]["gini"] == pytest.approx(0.25)
    assert usage["figures"]["entropy"] == pytest.approx(-0.75 * math.log(0.75) - 0.25 * math.log(0.25))


def test_errors_view_counts_refused_writes_and_excludes_faults():
    errors = compute_views(
        build_episode(
            build_call_messages(CANCEL, "Error: Order #W1 not found", error=True),
            build_call_messages(CANCEL, "Error: Order #W2 not found", error=True),
            build_call_messages(CANCEL, "Error: timed out", error=True, failure="timeout"),
            build_call_messages(CANCEL),
            build_call_messages(CANCEL),
        )
    )["errors"]["tables"]

    assert errors["kinds"] == [
        {"side": "agent", "kind": "write", "calls": 5, "errors": 2, "error_rate": 0.5, "faulted": 1}
    ]
    assert errors["types"] == [{"type": "not found", "errors": 2}]
    assert [row["message"] for row in errors["messages"]] == ["Error: Order … not found"]


def test_error_interval_is_wider_if_errors_cluster_by_task():
    def compute_interval_width(is_error):
        episodes = [
            build_episode(
                *(build_call_messages(LOOK_UP, error=is_error(task, call)) for call in range(10)),
                task_id=str(task),
            )
            for task in range(20)
        ]
        metrics = compute_views(*episodes)["errors"]["figures"]
        assert metrics["lowest_error_rate"] < metrics["error_rate"] == 0.2 < metrics["highest_error_rate"]
        return metrics["highest_error_rate"] - metrics["lowest_error_rate"]

    assert compute_interval_width(lambda task, call: task < 4) > 1.5 * compute_interval_width(
        lambda task, call: call < 2
    )


@pytest.mark.parametrize(
    ("is_error", "trend"),
    [
        (lambda day: day > 10, "rising"),
        (lambda day: day % 2 == 0, "none shown"),
        (lambda day: False, "none shown"),
    ],
)
def test_trend_is_reported_only_if_significant(is_error, trend):
    episodes = [
        build_episode(build_call_messages(LOOK_UP, error=is_error(day)), started=f"2026-01-{day:02}")
        for day in range(20, 0, -1)
    ]

    assert compute_views(*episodes)["errors"]["figures"]["trend"] == trend


def test_missed_reference_call_is_not_tool_error():
    checks = [Check("ACTION", 'cancel_pending_order {"order_id":"#1"}', False, False, None)]

    views = compute_views(build_episode(build_call_messages(LOOK_UP), checks=checks))

    assert views["errors"]["figures"]["errors"] == 0
    assert [(row["kind"], row["missed"]) for row in views["reference"]["tables"]["tools"]] == [("write", 1)]


def test_sequences_view_separates_repeats_from_retries_within_each_episode():
    metrics = compute_views(
        build_episode(
            build_call_messages(LOOK_UP),
            build_call_messages(LOOK_UP_OTHER_ORDER),
            build_call_messages(LOOK_UP_OTHER_ORDER),
        ),
        build_episode(
            build_call_messages(LOOK_UP_OTHER_ORDER, failure="unavailable"),
            build_call_messages(LOOK_UP_OTHER_ORDER),
            build_call_messages(CANCEL),
        ),
    )["sequences"]["figures"]

    assert metrics == {
        "pairs": 4,
        "same_tool_rate": 0.75,
        "identical_rate": 0.25,
        "episodes_with_repeats": 1,
        "retries_after_faults": 1,
    }


def test_speed_view_lists_slow_calls_with_position():
    speed = compute_views(
        build_episode(
            build_call_messages(LOOK_UP, seconds=0.01),
            build_call_messages(CANCEL, seconds=2.0),
            build_call_messages(LOOK_UP, seconds=0.03),
        )
    )["speed"]

    assert speed["figures"]["median_ms"] == pytest.approx(30)
    assert [(row["tool"], row["position"]) for row in speed["tables"]["slowest"]] == [(CANCEL[0], 2)]


def test_speed_view_has_no_metrics_without_call_times():
    assert compute_views(build_episode(build_call_messages(LOOK_UP)))["speed"]["figures"] == {}


def test_payloads_view_computes_complexity_and_sensitive_arguments():
    arguments = {"items": [1], "api_key": "x" * 101, "keyboard": 1}
    size = len(json.dumps(arguments, separators=(",", ":")))

    payloads = compute_views(build_episode(build_call_messages(("calculate", arguments))))["payloads"]

    assert payloads["tables"]["tools"][0]["complexity"] == pytest.approx(0.3 + 0.2 + 0.15 + 0.1 * size / 1024)
    assert payloads["figures"]["sensitive_arguments"] == "api_key"
    assert payloads["figures"]["complexity_error_correlation"] is None


def test_views_exclude_unscored_episodes_and_still_have_answer():
    views = compute_views(build_episode(build_call_messages(LOOK_UP), reward=None))

    assert len(views) == 6
    assert all(view["answer"] and not view["figures"] for view in views.values())
