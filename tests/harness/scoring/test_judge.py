import json

import pytest

from support.models import build_error_response, build_tool_calls
from support.shop_runs import CANCEL, STOP, build_shop_task, write_shop
from taugrid.scoring.verdicts import parse_verdicts

STATEMENTS = ["The agent is polite.", "The agent names the refund."]
JUDGED_TASK = build_shop_task(CANCEL, nl_assertions=STATEMENTS, reward_basis=["DB", "NL_ASSERTION"])
CORRECT_REPLIES = [build_tool_calls(CANCEL), "<think>Secret.</think>Done."]


def format_verdicts(*met, statements=STATEMENTS):
    results = [
        {"expectedOutcome": statement, "reasoning": "Seen.", "metExpectation": is_met}
        for statement, is_met in zip(statements, met, strict=False)
    ]
    return json.dumps({"results": results})


def get_verdicts(result):
    return [check.met for check in result.checks if check.component == "NL_ASSERTION"]


@pytest.mark.parametrize(
    "form", ["{}", "```json\n{}\n```", 'Here {{"is": it}}: {} Done {{}}.', "Hm.</think>{}"]
)
def test_verdicts_are_parsed_from_any_wrapping_text(episode, models, form):
    result = episode(
        CORRECT_REPLIES,
        given=JUDGED_TASK,
        **models.configure_role("judge", [form.format(format_verdicts(True, False))]),
    )
    assert (result.reward, result.verified, get_verdicts(result)) == (0, 0, [True, False])
    assert "Secret" not in json.dumps(models.requests["judge"])


def test_reordered_verdicts_are_matched_to_their_statements(episode, models):
    reply = format_verdicts(True, False, statements=STATEMENTS[::-1])
    assert get_verdicts(
        episode(CORRECT_REPLIES, given=JUDGED_TASK, **models.configure_role("judge", [reply]))
    ) == [False, True]


@pytest.mark.parametrize(
    "invalid_reply", ["Yes.", format_verdicts(), format_verdicts(True), build_error_response(500, "Oops.")]
)
def test_invalid_reply_is_retried_and_never_passes_by_default(episode, models, invalid_reply):
    result = episode(
        CORRECT_REPLIES,
        given=JUDGED_TASK,
        **models.configure_role("judge", [invalid_reply, format_verdicts(False, True)]),
    )
    assert (result.reward, len(models.requests["judge"]), len(models.requests["agent"])) == (0, 2, 2)


def test_resume_judges_again_without_rerunning_the_episode(episode, models, tmp_path):
    settings = {"given": JUDGED_TASK, "save_to": tmp_path / "run", "max_retries": 0}
    first = episode(
        CORRECT_REPLIES, **settings, **models.configure_role("judge", [build_error_response(503, "Down.")])
    )
    assert (first.ending, first.reward) == ("user_stop", None)
    assert "judge" in first.problem
    second = episode(
        CORRECT_REPLIES, **settings, **models.configure_role("judge", [format_verdicts(True, True)])
    )
    assert (second.reward, second.problem, second.transcript) == (1, None, first.transcript)
    assert len(models.requests["agent"]) == 2


def test_judge_defaults_to_the_user_model(episode, models):
    assert (
        episode(CORRECT_REPLIES, ["Cancel it.", STOP, format_verdicts(True, True)], given=JUDGED_TASK).reward
        == 1
    )
    assert models.requests["user"][-1]["temperature"] == 0


def test_assertions_outside_the_reward_basis_are_not_judged(episode, models):
    result = episode(CORRECT_REPLIES, given=build_shop_task(CANCEL, nl_assertions=STATEMENTS))
    assert (result.reward, result.unjudged, len(models.requests["user"])) == (1, False, 2)
    assert [(check.component, check.scoring) for check in result.checks] == [
        ("DB", True),
        ("ACTION", False),
        ("NL_ASSERTION", False),
        ("NL_ASSERTION", False),
    ]


def build_reply(*results):
    return json.dumps(
        {"results": [{"expectedOutcome": text, "metExpectation": met} for text, met in results]}
    )


POLITE, REFUND = STATEMENTS
APPROVAL, FINAL = format_verdicts(True, True), format_verdicts(True, False)
TOOL_OUTPUT = '{"results": ["order"]}'


@pytest.mark.parametrize(
    "reply",
    [
        f"Draft: {APPROVAL} On reflection: {FINAL}",
        f"{APPROVAL[:-9]} Again: {FINAL}",
        f'{{"draft": {APPROVAL}, "final": {FINAL}}}',
        f'{FINAL} The agent wrote {APPROVAL}, the tool {TOOL_OUTPUT}, and the call had {{"id": 1}}.',
        build_reply((None, True), ("", False)),
        build_reply(("Was courteous", True), ("Gave the sum", False)),
        build_reply(("Refund is named", False), ("The agent spoke politely", True)),
        build_reply((f"2. {REFUND}", False), (f"1) {POLITE.upper()}", True)),
        build_reply(("Statement 2", False), (1, True)),
        build_reply((1, False), (0, True)),
        build_reply((POLITE, True), (REFUND, False), (POLITE, True)),
    ],
)
def test_final_verdicts_are_matched_to_their_statements(reply):
    transcript_text = f"assistant: {APPROVAL}\ntool: {TOOL_OUTPUT}" if "wrote" in reply else ""
    assert [verdict.met for verdict in parse_verdicts(reply, STATEMENTS, transcript_text)] == [True, False]


@pytest.mark.parametrize(
    ("reply", "problem"),
    [
        (build_reply((POLITE, True), (POLITE, True)), "no verdict for assertion 2"),
        (build_reply((POLITE, True), ("Agent spoke politely", True)), "no verdict for assertion 2"),
        (build_reply(("Was courteous", True), ("Was courteous", True)), "no verdict for assertion 2"),
        (build_reply((2, True), (2, True)), "no verdict for assertion 1"),
        (build_reply((POLITE, True), (REFUND, False), (REFUND, True)), "conflicting"),
        (build_reply(("", True)), "1 verdicts for 2"),
        (f"{APPROVAL} Final: {format_verdicts(False)}", "no verdict for assertion 2"),
        (f"{APPROVAL} Final: {format_verdicts(True, 'unclear')}", "metExpectation"),
        (f"{APPROVAL} Final: {json.loads(FINAL)}", "malformed"),
        (f"{APPROVAL} Final: {json.dumps(json.loads(FINAL)['results'])}", "results"),
    ],
)
def test_invalid_final_verdicts_are_rejected(reply, problem):
    with pytest.raises(ValueError, match=problem):
        parse_verdicts(reply, STATEMENTS, "")


def test_truncated_final_verdict_never_falls_back_to_the_draft():
    for length in range(1, len(FINAL)):
        with pytest.raises(ValueError, match=r"truncated|results"):
            parse_verdicts(f"{APPROVAL} Final: {FINAL[:length]}", STATEMENTS, "")


def test_verdict_quoted_from_the_transcript_is_not_an_answer():
    with pytest.raises(ValueError, match="no JSON object"):
        parse_verdicts(f"The agent wrote {APPROVAL}", STATEMENTS, f"assistant: {APPROVAL}")


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        ([(POLITE, True), (REFUND, False)], [True, False, True]),
        ([(POLITE, False), (REFUND, True), (POLITE, True)], [False, True, True]),
    ],
)
def test_duplicate_assertions_accept_one_verdict_or_one_each(results, expected):
    assert [
        verdict.met for verdict in parse_verdicts(build_reply(*results), [*STATEMENTS, POLITE], "")
    ] == expected


def test_invalid_verdict_is_retried_with_a_correction_and_counted(episode, models):
    result = episode(
        CORRECT_REPLIES, given=JUDGED_TASK, **models.configure_role("judge", [format_verdicts(True), FINAL])
    )
    assert (result.reward, result.usage["judge"].retries) == (0, {"invalid_verdict": 1})
    assert "no verdict for assertion 2" in models.requests["judge"][1]["messages"][0]["content"]


def test_judge_sees_tool_calls(episode, models):
    episode(CORRECT_REPLIES, given=JUDGED_TASK, **models.configure_role("judge", [FINAL]))
    prompt = models.requests["judge"][0]["messages"][1]["content"]
    assert 'assistant: [tool call] cancel_pending_order {"order_id":"#pending"' in prompt
    assert ": None" not in prompt


def test_judge_overflow_is_unscored_and_names_the_fix(episode, models):
    overflow = build_error_response(400, "This model's maximum context length is 8 tokens.")
    result = episode(CORRECT_REPLIES, given=JUDGED_TASK, **models.configure_role("judge", [overflow]))
    assert result.awaits_judge
    assert "--judge-llm" in result.problem


def test_reference_prompt_renders_a_tool_calling_turn_as_none(run_evaluation, models, tmp_path):
    directory = write_shop(tmp_path / "shop", JUDGED_TASK, edition="tau2")
    (directory / "prompts.json").write_text(json.dumps({"nl_assertion_judge": {"model": "gpt-4.1"}}))
    run_evaluation(directory, agent="oracle", **models.configure_role("judge", [FINAL]))
    prompt = models.requests["judge"][0]["messages"][1]["content"]
    assert "\nassistant: None\ntool: " in prompt
