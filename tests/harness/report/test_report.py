"""`taugrid report`, tested without a browser."""

import json

import pytest

from support.cli import run_cli, run_cli_json
from support.pages import extract_embedded_json, extract_visible_text, render_report, write_shop_results
from support.result_files import build_simulation, build_tau2_results, save_json
from taugrid.diagnosis import Evidence
from taugrid.formats.load import open_source
from taugrid.report import write_report
from taugrid.report.comparisons import build_downloads, group_fault_series
from taugrid.report.runs import RunReport, format_run_letter
from taugrid_domains.kit.inputs import BadInput


def test_report_command_prints_counts_and_page_omits_paths_and_keys(tmp_path):
    file = save_json(
        tmp_path / "mine" / "results.json",
        build_tau2_results([build_simulation()], api_key="sk-private-1234"),
    )
    write_shop_results(tmp_path, "other", [True])
    summary = run_cli_json("report", file, "-d", tmp_path / "tau2-retail", "-o", "out/a.html", cwd=tmp_path)
    page = (tmp_path / "out" / "a.html").read_text()
    assert (summary["episodes"], summary["transcripts"], summary["bytes"]) == (1, 1, len(page.encode()))
    assert "<h1>mine</h1>" in page
    assert "sk-private-1234" not in page
    assert str(tmp_path) not in page


def test_report_never_overwrites_source(tmp_path):
    files = [write_shop_results(tmp_path, name, [True]) for name in ("first", "second")]
    original_content = files[1].read_bytes()
    (tmp_path / "report.html").symlink_to(files[1])
    with pytest.raises(BadInput, match="part of a source"):
        render_report(tmp_path, *files)
    assert files[1].read_bytes() == original_content


@pytest.mark.parametrize("command", ["report", "view"])
def test_missing_source_is_rejected_and_previous_report_is_kept(command, tmp_path):
    (tmp_path / "report.html").write_text("earlier")
    assert "cannot read nowhere" in run_cli(command, "nowhere", status=2, cwd=tmp_path).stderr
    assert (tmp_path / "report.html").read_text() == "earlier"


def test_incomplete_run_is_labelled_in_page_and_exports(tmp_path):
    partial_results = write_shop_results(tmp_path, "part", [True, False], task_ids=list("0123"))
    page = render_report(
        tmp_path, partial_results, write_shop_results(tmp_path, "whole", [True] * 4)
    ).read_text()
    assert "cover only 50.0% of the episodes" in extract_visible_text(page)
    assert "anywhere from 25.0% to 75.0%" in extract_visible_text(page)
    assert "PARTIAL" in extract_visible_text(page)
    assert all("INCOMPLETE" in text for text in extract_embedded_json(page, "data")["exports"].values())


def test_sample_prefers_failures_and_is_labelled(tmp_path):
    file = write_shop_results(tmp_path, "run", [True] * 6 + [False] * 2)
    full_page = render_report(tmp_path, file).read_text()
    size = len(
        json.dumps(extract_embedded_json(full_page, "details")["run=A&task=7&trial=0"], separators=(",", ":"))
    )
    page = render_report(tmp_path, file, max_transcript_megabytes=(2 * size + 10) / 1e6).read_text()

    sampled_keys = [
        key for key, detail in extract_embedded_json(page, "details").items() if "transcript" in detail
    ]
    assert sampled_keys == ["run=A&task=6&trial=0", "run=A&task=7&trial=0"]
    assert "sample of the transcripts: 2 of 8" in extract_visible_text(page)
    assert "sample" not in extract_visible_text(full_page)


def test_duplicate_trial_is_listed_twice(tmp_path):
    file = save_json(
        tmp_path / "twice.json", build_tau2_results([build_simulation(), build_simulation(reward=0.0)])
    )
    run = RunReport("A", Evidence(open_source(file)))
    assert [report.episode.outcome for report in run.episodes.values()] == ["passed", "failed"]


def test_review_is_shown_as_model_labelled(models, tmp_path, monkeypatch):
    monkeypatch.setenv("TAUGRID_CACHE", str(tmp_path / "cache"))
    file = write_shop_results(tmp_path, "run", [False])
    verdict = {"summary": "It misheard.", "verdict": "fail", "at_fault": "agent"}
    models.models["reviewer"] = lambda _: json.dumps(verdict | {"category": "other", "misleading": False})
    model = "--llm", "hosted_vllm/reviewer", "--llm-args", json.dumps({"api_base": models.url})
    run_cli("review", file, "-d", tmp_path / "tau2-retail", *model)
    page = render_report(tmp_path, file).read_text()

    assert "Review by hosted_vllm/reviewer model-labelled" in extract_visible_text(page)
    review = extract_embedded_json(page, "details")["run=A&task=0&trial=0"]["review"]
    assert (review["summary"], review["label"]) == ("It misheard.", "model-labelled")


def test_fault_series_groups_runs_that_differ_only_in_intensity(run_evaluation, tmp_path):
    def build_run_report(agent, **faults):
        results = run_evaluation(agent=agent, num_tasks=2, **faults)
        return RunReport("A", Evidence(results))

    flaky = {"faults": "flaky", "time_scale": 0}
    clean, full, half = (
        build_run_report("oracle"),
        build_run_report("oracle", **flaky),
        build_run_report("oracle", **flaky, fault_intensity=0.5),
    )
    lossy, other = build_run_report("oracle", faults="lossy", time_scale=0), build_run_report("noop", **flaky)
    runs = [full, other, clean, lossy, half]
    assert group_fault_series(runs) == [[clean, half, full], [clean, lossy]]
    assert write_report([run.evidence for run in runs], tmp_path / "report.html")["episodes"] == 10


def test_exports_escape_text_and_keep_numbers():
    downloads = build_downloads(
        "t", [{"name": "=1+1", "note": "a\n\\input{x}$ <b>", "change": -2.5, "unknown": None}]
    )
    assert downloads["t.csv"].splitlines()[1].startswith('"\'=1+1",')
    assert downloads["t.csv"].endswith(',-2.5,""\r\n')
    assert r"| a \\input{x}\$ \<b\> |" in downloads["t.md"]
    assert r"a \textbackslash{}input\{x\}\$ \ensuremath{<}b\ensuremath{>}" in downloads["t.tex"]


def test_run_letters_continue_after_z():
    assert [format_run_letter(index) for index in (0, 25, 26, 52)] == ["A", "Z", "AA", "BA"]


def test_demo_prints_path_of_report_that_outlives_its_runs(tmp_path):
    last_line = run_cli("demo", cwd=tmp_path).stdout.splitlines()[-1]
    report = tmp_path / "runs" / "demo.html"
    assert last_line.endswith(str(report))
    assert "Success against fault intensity" in extract_visible_text(report.read_text())
    assert "Unrecovered fault" in extract_visible_text(report.read_text())
