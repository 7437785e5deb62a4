"""Stricter than the end-to-end conformance check: texts and end states are compared byte for byte."""

import json
import re
from functools import cache

import pytest

from support.reference import load_binding_cases, load_cases, load_official_executor, needs_shared
from taugrid_domains.kit.runtime.environment import LocalEpisode, TaskEnvironment
from taugrid_domains.telecom.database import USER

pytestmark = needs_shared

DATASETS = ["tau1-retail", "tau2-retail", "tau1-airline", "tau2-airline", "tau2-telecom", "tau2-mock"]
NEW_BILL_ID = re.compile(r"\bB[0-9a-f]{8}\b")


def serialize_changes(changes):
    """Return each record as text, with the bill ids that τ² draws at random masked."""
    return sorted(
        NEW_BILL_ID.sub("B?", json.dumps([table, record_id, record], sort_keys=True))
        for table, records in changes.items()
        for record_id, record in records.items()
    )


def get_recorded_changes(name, case):
    agent, user = (case["changed"].get(side) or {} for side in ("agent", "user"))
    if name == "tau2-telecom":
        user = {table: {USER: record} for table, record in user.items()}
    return agent | user


def mask_versions(content):
    """Mask the parts of a reply that depend on the version of pydantic or Python, or on a random bill id."""
    content = re.sub(r"cannot use '\w+' as a [\w ]+ \((.*)\)", r"\1", content)
    return NEW_BILL_ID.sub("B?", re.sub(r"pydantic\.dev/[\d.]+", "", content))


def is_exact(step):
    return step.get("exact", True) and not step.get("off_schema")


@pytest.mark.parametrize("name", DATASETS)
def test_tool_results_and_final_state_match_the_reference(name):
    executor = load_official_executor(name)
    get_environment = cache(lambda task_id: TaskEnvironment(executor, executor.dataset.tasks[task_id]))
    compared_text_count = compared_verdict_count = 0
    for case in load_binding_cases(name):
        episode = LocalEpisode(get_environment(case["task_id"]))
        steps = [step for step in case["steps"] if "tool" in step]
        for step in steps:
            output = episode.call_tool(step["side"], step["tool"], step["arguments"])
            assert output.error == step["error"], (case["id"], step, output.content)
            if is_exact(step):
                assert output.content == step["content"], (case["id"], step["tool"])
                compared_text_count += 1
        outcome = episode.compute_outcome()
        assert serialize_changes(outcome.changes) == serialize_changes(get_recorded_changes(name, case)), (
            case["id"]
        )
        criteria = episode.environment.task.criteria
        state_is_scored = criteria.actions is not None or criteria.env_assertions is not None
        if state_is_scored and all(map(is_exact, steps)):
            assert (not outcome.differences) == case["components"]["db"], case["id"]
            assert outcome.assertions == (case["components"].get("env_assertions") or []), case["id"]
            compared_verdict_count += 1
    assert compared_text_count > 100
    assert compared_verdict_count > 50


@pytest.mark.parametrize("name", DATASETS)
def test_off_schema_arguments_match_the_reference(name):
    executor = load_official_executor(name)
    off_schema_count = 0
    for case in load_cases(name):
        steps = [step for step in case["steps"] if "tool" in step]
        if case.get("crash") or not any(step.get("off_schema") for step in steps):
            continue
        if "init-data-replaces-user-db" in case.get("quirks", []):
            continue
        # A certificate that is listed twice fits the schema. That booking is rejected atomically.
        if any(step["content"].startswith("Error: 'certificate_") for step in steps):
            continue
        episode = LocalEpisode(TaskEnvironment(executor, executor.dataset.tasks[case["task_id"]]))
        for step in steps:
            output = episode.call_tool(step["side"], step["tool"], step["arguments"])
            assert output.error == step["error"], (case["id"], step, output.content)
            if step.get("off_schema"):
                assert mask_versions(output.content) == mask_versions(step["content"]), case["id"]
                off_schema_count += 1
        assert serialize_changes(episode.compute_outcome().changes) == serialize_changes(
            get_recorded_changes(name, case)
        ), case["id"]
    assert off_schema_count > 10


@pytest.mark.parametrize(
    ("name", "count"), [("tau1-airline", 50), ("tau2-airline", 50), ("tau2-telecom", 2285)]
)
def test_reference_actions_solve_every_task(name, count):
    executor = load_official_executor(name)
    assert len(executor.dataset.tasks) == count
    for task in executor.dataset.tasks.values():
        episode = LocalEpisode(TaskEnvironment(executor, task))
        for action in task.actions:
            episode.call_tool(action.side, action.name, action.arguments)
        outcome = episode.compute_outcome()
        assert outcome.verified_differences == [], task.id
        if name == "tau2-telecom":
            assert set(outcome.assertions) == {True}, task.id
        else:
            assert outcome.differences == [], task.id
