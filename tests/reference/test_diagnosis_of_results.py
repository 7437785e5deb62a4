"""Diagnosis of the published results files."""

import json
from functools import cache

import pytest

from support.reference import SHARED, needs_shared
from taugrid.cli.text.diagnosis import format_diagnosis, format_episode
from taugrid.diagnosis import collect_findings, diagnose, open_evidence
from taugrid.formats.load import open_source
from taugrid.schema.episode import is_success

pytestmark = needs_shared

RESULT_NAMES = sorted(file.name.removesuffix(".json.gz") for file in (SHARED / "results").glob("*.json.gz"))
# The recorded rewards in these files do not follow from their conversations and tasks.
INCONSISTENT_RESULT_NAMES = (
    "tau1-retail-toolcalling-grok-3-fractional",
    "tau2-airline-toolorchestra-mislabelled",
)


def get_results_path(name):
    return SHARED / "results" / f"{name}.json.gz"


@cache
def load_evidence(name):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TAUGRID_DATA", str(SHARED / "datasets"))
        return open_evidence(get_results_path(name))


@pytest.mark.parametrize("name", RESULT_NAMES)
def test_every_failure_has_cause_and_keeps_recorded_reward(name):
    evidence, recorded = load_evidence(name), open_source(get_results_path(name)).episodes
    findings = json.loads(json.dumps(collect_findings(evidence), allow_nan=False))

    assert [episode.reward for episode in evidence.results.episodes] == [
        episode.reward for episode in recorded
    ]
    assert findings["failed"] == sum(not is_success(episode.reward) for episode in recorded)
    assert bool(findings["notes"]) == (name in INCONSISTENT_RESULT_NAMES)
    assert any(row["cause"] == "unexplained" for row in findings["causes"]) == (
        name in INCONSISTENT_RESULT_NAMES
    )
    summary = format_diagnosis(findings, examples=1, whole_views=True)
    assert all(row["cause"] in summary for row in findings["causes"])
    for episode in evidence.results.episodes:
        diagnosis = diagnose(evidence, episode)
        text = format_episode(evidence, episode, diagnosis, reasoning=False, full=False)
        assert text.count("<== first wrong step") == (
            diagnosis is not None and diagnosis.position is not None
        )


@pytest.mark.parametrize(
    ("name", "task_id", "cause", "position"),
    [
        ("tau1-retail-toolcalling-gpt-4.1-mini", "99", "wrong_argument", 42),
        ("tau1-retail-toolcalling-gpt-4.1-mini", "98", "wrong_order", 26),
        ("tau1-retail-toolcalling-gpt-4.1-mini", "113", "limit", None),
        ("tau1-airline-react-grok-4-fast-nonreasoning", "2", "unsent_call", 38),
        ("tau1-retail-toolcalling-grok-3-fractional", "80", "unrecovered_fault", 10),
        ("tau2-airline-qwen2.5-7b", "42", "unwanted_write", 48),
        ("tau2-airline-qwen2.5-7b", "19", "no_reply", 6),
        ("tau2-airline-gpt-5.4", "37", "early_transfer", 18),
        ("tau2-retail-gpt-4.1", "36", "wrong_write", 30),
    ],
)
def test_diagnosis_matches_model_labelled_cause(name, task_id, cause, position):
    evidence = load_evidence(name)
    [episode] = [episode for episode in evidence.results.episodes if episode.task_id == task_id]

    diagnosis = diagnose(evidence, episode)

    assert (diagnosis.cause, diagnosis.position) == (cause, position)


def test_leaks_of_reasoning_model_are_counted():
    leaks = collect_findings(load_evidence("tau1-retail-react-qwen3-8b-partial"))["leaks"]

    assert (leaks["episodes"], leaks["user_turns"], leaks["ended_by_leak"]) == (18, 73, 5)
