"""No preset makes a task unsolvable, and a blind retry duplicates writes."""

import pytest

from support.reference import SHARED, needs_shared
from taugrid.data.catalog import list_generated_datasets
from taugrid.faults.profile import load_presets

OFFICIAL = ["tau1-retail", "tau2-retail", "tau1-airline", "tau2-airline", "tau2-telecom"]
DATASETS = [
    *list_generated_datasets(),
    *(pytest.param(SHARED / "datasets" / name, id=name, marks=needs_shared) for name in OFFICIAL),
]
HALF_LOST_REPLIES = {"rules": [{"kind": "lost_reply", "tools": "writes", "rate": 0.5}]}
PROFILES = {name: profile for name, profile in load_presets().items() if profile["rules"]} | {
    "half-lost": HALF_LOST_REPLIES
}


def assert_careful_oracle_passes(run_evaluation, dataset, faults):
    run = run_evaluation(dataset, agent="oracle-careful", faults=faults, time_scale=0, max_concurrency=8)
    assert len(run.episodes) == len(run.tasks) >= 50
    assert [episode.task_id for episode in run.episodes if (episode.reward, episode.verified) != (1, 1)] == []
    return [entry for episode in run.episodes for entry in episode.ledger if entry.fault]


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("dataset", DATASETS)
def test_careful_oracle_solves_every_task(run_evaluation, dataset, profile):
    assert assert_careful_oracle_passes(run_evaluation, dataset, PROFILES[profile])


@needs_shared
def test_scripted_user_recovers_from_faults(run_evaluation):
    rules = [rule | {"side": "user"} for rule in PROFILES["chaos"]["rules"]]
    faulted_calls = assert_careful_oracle_passes(
        run_evaluation, SHARED / "datasets" / "tau2-telecom", {"rules": rules}
    )
    assert {("user", "lost_reply"), ("user", "stale_read")} <= {
        (entry.side, entry.fault) for entry in faulted_calls
    }


@needs_shared
def test_careful_oracle_passes_when_every_write_reply_is_lost(run_evaluation):
    rules = [{"kind": "lost_reply", "tools": "writes"}]
    assert assert_careful_oracle_passes(run_evaluation, SHARED / "datasets" / "tau2-retail", {"rules": rules})


@needs_shared
def test_blind_oracle_duplicate_bookings_appear_in_differences(run_evaluation):
    run = run_evaluation(
        SHARED / "datasets" / "tau2-airline", agent="oracle-blind", faults=HALF_LOST_REPLIES, time_scale=0
    )

    def count_extra_bookings(episode):
        committed_count = sum(entry.committed for entry in episode.ledger if entry.tool == "book_reservation")
        return committed_count - sum(
            action.name == "book_reservation" for action in run.tasks[episode.task_id].actions
        )

    double_booked_episodes = [episode for episode in run.episodes if count_extra_bookings(episode) > 0]
    assert double_booked_episodes
    for episode in double_booked_episodes:
        assert (episode.reward, episode.verified) == (0, 0)
        assert any(
            difference.table == "reservations"
            and difference.expected is None
            and difference.actual["reservation_id"] == difference.id
            for difference in episode.differences
            if not difference.field
        )
