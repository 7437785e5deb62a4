"""Audit the tasks and run them against a real tool server. No model is needed."""

from pathlib import Path

import pytest

import taugrid
from taugrid.audit import audit
from taugrid.data.catalog import find_dataset


@pytest.fixture(autouse=True)
def register_domain(monkeypatch):
    monkeypatch.setenv("TAUGRID_DOMAINS", str(Path(__file__).parents[1]))


def test_audit_has_no_findings():
    assert audit(find_dataset("clinic")).findings == []


@pytest.mark.parametrize(("agent", "reward"), [("oracle", 1), ("noop", 0)])
def test_oracle_passes_and_noop_agent_fails(agent, reward, tmp_path):
    results = taugrid.run(dataset="clinic", agent=agent, user="scripted", save_to=tmp_path / "run")
    assert {episode.reward for episode in results.episodes} == {reward}
