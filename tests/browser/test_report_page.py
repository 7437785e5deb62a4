"""A report file in headless Chromium."""

import csv
import io
import json

from playwright.sync_api import expect

from support.cli import run_cli
from support.pages import render_report, write_shop_results
from support.result_files import CANCELLATION, build_agent_message, build_tau2_call

MARKUP = '</script><img src="x" onerror="window.hit=1"><a href="x">{{7*7}}&amp;'


def test_failure_link_opens_episode_diff_without_network_request(page, tmp_path):
    report = render_report(tmp_path, write_shop_results(tmp_path, "run", [True, False, True, True], trials=2))
    page.goto(report.as_uri())
    expect(page.locator(".headline .big").first).to_have_text("75.0%")
    expect(page.locator(".chart .legendtext").first).to_contain_text("pass^k")

    page.get_by_text("See the 2 failures").click()
    expect(page.locator(".list .row")).to_have_count(2)
    page.locator(".list .row").first.click()

    expect(page.locator(".diff .expected")).to_have_text(json.dumps(CANCELLATION["reason"]))
    expect(page.locator(".diff .actual")).not_to_contain_text(CANCELLATION["reason"])
    expect(page.locator(".call.wrong")).to_contain_text("cancel_pending_order")
    expect(page.locator(".checks")).to_contain_text("unmet")
    assert page.url.endswith("#run=A&task=1&trial=0")
    assert page.request_urls == [report.as_uri()]


def test_content_security_policy_blocks_requests_and_injected_script(page, tmp_path):
    page.goto(render_report(tmp_path, write_shop_results(tmp_path, "run", [True])).as_uri())
    blocked_directives = page.evaluate("""() => new Promise((resolve) => {
        const seen = [];
        addEventListener("securitypolicyviolation", (event) => {
            if (seen.push(event.effectiveDirective) === 3) resolve(seen.sort());
        });
        fetch("beside.txt").catch(() => {});
        new Image().src = "beside.png";
        document.body.append(Object.assign(document.createElement("script"), {text: "window.hit = 1"}));
    })""")
    assert blocked_directives == ["connect-src", "img-src", "script-src-elem"]
    page.close()
    page.console_errors.clear()


def test_fragment_opens_episode_and_keyboard_navigates_grid(page, tmp_path):
    files = [
        write_shop_results(tmp_path, name, [True, False, True], trials=2) for name in ("first", "second")
    ]
    page.goto(render_report(tmp_path, *files).as_uri() + "#run=B&task=2&trial=1")
    expect(page.locator("dialog header")).to_contain_text("Task 2, trial 1")
    expect(page.locator("dialog header")).to_contain_text("second")
    page.keyboard.press("Escape")

    page.locator("#cause-B").focus()
    for key in ("Tab", "ArrowDown", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("dialog[open] h2")).to_contain_text("Task 1, trial 1")
    page.keyboard.press("Escape")
    expect(page.locator("a.cell:focus")).to_have_attribute("href", "#run=B&task=1&trial=1")


def test_search_matches_transcripts_and_combines_with_filters(page, tmp_path):
    page.goto(render_report(tmp_path, write_shop_results(tmp_path, "run", [True, False, True])).as_uri())
    page.get_by_label("Search").fill("FAREWELL number 2")
    expect(page.locator("a.cell:not(.dim)")).to_have_attribute("href", "#run=A&task=2&trial=0")
    page.get_by_label("Outcome").select_option("failed")
    expect(page.locator(".count")).to_have_text("0 of 3 episodes")


def test_markup_is_shown_as_text_and_reasoning_is_collapsed(page, tmp_path):
    messages = [
        build_agent_message(f"<think>musing {MARKUP}</think>{MARKUP}"),
        *build_tau2_call(MARKUP, {MARKUP: MARKUP}, "user"),
    ]
    options = {"trials": 2, "model": MARKUP, "middle": messages, "task_ids": [MARKUP, "__proto__"]}
    names = ("<b>one<img src=x>&lt;", "two")
    page.goto(
        render_report(
            tmp_path, *(write_shop_results(tmp_path, name, [False, True], **options) for name in names)
        ).as_uri()
    )

    expect(page.locator("#overview .legendtext").first).to_have_text(f"A {names[0]}")
    expect(page.locator(".setup").first).to_contain_text(MARKUP)
    page.locator("a.cell.failed").first.click()
    expect(page.locator("dialog h2")).to_contain_text(MARKUP)
    expect(page.locator(".turn.agent .message-text").nth(1)).to_have_text(MARKUP)
    expect(page.locator(".turn.user .tool")).to_have_text(MARKUP)
    expect(page.get_by_text("musing")).to_be_hidden()
    page.locator(".reasoning summary").click()
    expect(page.get_by_text(f"musing {MARKUP}")).to_be_visible()
    assert page.locator("img, a[href=x]").count() == 0
    assert page.evaluate("window.hit") is None


def test_faults_are_marked_and_charted_against_intensity(page, tmp_path):
    profile = tmp_path / "faults.json"
    profile.write_text(json.dumps({"rules": [{"kind": "unavailable", "tools": "writes"}]}))
    run_flags = "run", "--dataset", "fresh-retail", "--agent", "oracle", "--num-tasks", 5, "--save-to"
    run_cli(*run_flags, "clean", cwd=tmp_path)
    run_cli(*run_flags, "faulty", "--faults", profile, cwd=tmp_path)
    run_cli("report", "faulty", "clean", cwd=tmp_path)
    page.goto((tmp_path / "report.html").as_uri())

    expect(page.locator("#scores .tag.caveat").first).to_contain_text("sees the answer")
    chart = page.get_by_role("img", name="Success against fault intensity")
    expect(chart.locator(".point")).to_have_count(2)
    intensities, (clean, faulty) = chart.evaluate("(chart) => [chart.data[0].x, chart.data[0].y]")
    assert intensities == [0, 1]
    assert clean == 1 > faulty
    page.get_by_role("link", name="failed →").click()
    expect(page.locator("#outcome-A")).to_have_value("failed")
    page.locator("a.cell.failed.faulty").first.click()
    expect(page.locator(".call.faulted").first).to_contain_text("fault: unavailable")
    expect(page.locator(".call.faulted").first).to_contain_text("write, not applied")


def test_small_gain_is_not_significant_and_exports_are_escaped(page, tmp_path):
    old_passes = [True] * 69 + [False] * 46
    new_passes = [False] * 12 + [True] * 71 + [False] * 32
    files = (
        write_shop_results(tmp_path, "old", old_passes),
        write_shop_results(tmp_path, "new_50%|&τ", new_passes, model="[x](y)"),
    )
    page.goto(render_report(tmp_path, *files).as_uri())
    expect(page.locator(".tag.no_difference")).to_have_text("no significant difference")
    expect(page.get_by_text("There is no significant difference between A and B")).to_be_visible()

    def download_export(name):
        with page.expect_download() as download:
            page.locator(f'[data-export="{name}"]').click()
        assert download.value.suggested_filename == name
        return download.value.path().read_text("utf-8-sig")

    (row,) = csv.DictReader(io.StringIO(download_export("comparison.csv")))
    assert (row["run"], row["verdict"], row["p (Holm)"]) == (
        "B new_50%|&τ",
        "no significant difference",
        "0.845",
    )
    assert float(row["95% low"]) < 0 < float(row["difference (points)"]) == 1.7
    assert r"| B new\_50%\|\&τ " in download_export("comparison.md")
    assert r"B new\_50\%\textbar{}\&\ensuremath{\tau} " in download_export("comparison.tex")
    assert r"\[x\](y)" in download_export("scores.md")


def test_episode_outside_sample_opens_with_notice(page, tmp_path):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(
        render_report(
            tmp_path, write_shop_results(tmp_path, "run", [False]), max_transcript_megabytes=0
        ).as_uri()
    )
    expect(page.locator("#sample")).to_contain_text("0 of 1")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    page.locator("a.cell").click()
    expect(page.locator(".diff .expected")).to_be_visible()
    expect(page.locator(".conversation")).to_contain_text("omits this transcript")
