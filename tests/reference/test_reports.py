"""Reports of the published results files."""

import json

import pytest

from support.pages import extract_embedded_json, extract_visible_text
from support.reference import SHARED, needs_shared
from taugrid.diagnosis import open_evidence
from taugrid.formats.load import open_source
from taugrid.report import write_report

pytestmark = needs_shared

FILES = sorted((SHARED / "results").glob("*.json.gz"))


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)
def test_published_file_report_has_score_and_every_episode(file, tmp_path, monkeypatch):
    monkeypatch.setenv("TAUGRID_DATA", str(SHARED / "datasets"))
    expected = json.loads((SHARED / "results" / "expected.json").read_text())[file.name]
    write_report([open_evidence(file)], tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()

    entries, details = (
        extract_embedded_json(page, "data")["runs"]["A"]["episodes"],
        extract_embedded_json(page, "details"),
    )
    assert len(entries) == len(details) == expected["episodes"]
    assert all(entry["cause"] and entry["why"] for entry in entries if entry["outcome"] == "failed")
    assert all("transcript" in detail for detail in details.values())
    if any(episode.scored for episode in open_source(file).episodes):
        assert f"Official pass^1 {expected['pass_hat_k']['1']:.1%}" in extract_visible_text(page)
    else:
        assert "there is no score" in extract_visible_text(page)
        assert "%" not in extract_visible_text(page)


def test_report_of_several_datasets_compares_only_within_dataset(tmp_path):
    write_report([open_evidence(file) for file in FILES if "tau2" in file.name], tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    rows = extract_embedded_json(page, "data")["exports"]["comparison.csv"].splitlines()[1:]
    assert rows
    for row in rows:
        run, other_run = row.split(",")[:2]
        assert any(domain in run and domain in other_run for domain in ("airline", "retail", "telecom"))
    assert "is not compared: it has no scored episode" in extract_visible_text(page)
