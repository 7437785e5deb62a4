"""Tests of the failure classifier and the `diagnose` command."""

import json

import pytest

from support import todo_dataset
from support.cli import run_cli, run_cli_json
from support.models import build_tool_calls
from support.result_files import (
    build_agent_message,
    build_simulation,
    build_tau1_call,
    build_tau1_crash,
    build_tau1_episode,
    build_tau2_call,
    build_tau2_results,
    build_tau2_task,
    build_user_message,
    save_json,
    write_shop_dataset,
)
from support.shop_runs import CANCEL, LOOK_UP, STOP, build_shop_task, write_shop
from support.small_shop import (
    build_address_call,
    build_cancel_call,
    build_item_change_call,
    build_return_call,
)
from taugrid.diagnosis import Evidence, collect_findings, diagnose, open_evidence
from taugrid.schema.episode import Check, Episode
from taugrid.schema.messages import Result, ToolCall, Turn
from taugrid.schema.results import Results, RunInfo
from taugrid_domains.kit.inputs import BadInput
from taugrid_domains.kit.tasks import Task

TRANSFER = ("transfer_to_human_agents", {"summary": "Help."})


def diagnose_single_episode(results):
    [episode] = results.episodes
    return diagnose(Evidence(results), episode)


@pytest.fixture
def diagnose_tau2_episode(tmp_path):
    """Return a function that diagnoses a failed τ² episode, given its reference calls and actual calls."""

    def diagnose_episode(
        reference, *calls, final_agent_text="Done.", answer=STOP, ending="user_stop", **criteria
    ):
        task = build_shop_task(*reference, **criteria)
        messages = [
            message
            for call in calls
            for message in (build_tau2_call(*call) if isinstance(call, tuple) else call)
        ]
        simulation = build_simulation(messages, 0.0, ending=ending, said=final_agent_text)
        simulation["messages"][-1] = build_user_message(answer)
        file = save_json(tmp_path / "results.json", build_tau2_results([simulation], [task]))
        evidence = open_evidence(file, str(write_shop_dataset(tmp_path, "tau2", [task])))
        return diagnose(evidence, evidence.results.episodes[0])

    return diagnose_episode


def build_refused_call(call, error_text="Error: no"):
    call_message, result_message = build_tau2_call(*call)
    return [call_message, result_message | {"content": error_text, "error": True}]


def test_wrong_argument_diagnosis_names_call_and_field(diagnose_tau2_episode):
    diagnosis = diagnose_tau2_episode([CANCEL], LOOK_UP, build_cancel_call(reason="ordered by mistake"))

    assert (diagnosis.cause, diagnosis.position, diagnosis.call) == ("wrong_argument", 4, 0)
    assert 'reason "ordered by mistake" instead of "no longer needed"' in diagnosis.sentence
    assert [(difference.field, difference.actual) for difference in diagnosis.differences] == [
        ("cancel_reason", "ordered by mistake")
    ]


@pytest.mark.parametrize(
    ("reference", "calls", "cause", "position"),
    [
        ([], [CANCEL], "unwanted_write", 2),
        ([CANCEL], [CANCEL, build_return_call(["red"])], "unwanted_write", 4),
        ([CANCEL], [build_address_call()], "wrong_write", 2),
        ([CANCEL], [LOOK_UP], "missing_write", None),
        ([CANCEL], [build_refused_call(LOOK_UP, "Error: 503 Service Unavailable")], "unrecovered_fault", 2),
        ([CANCEL], [LOOK_UP, TRANSFER], "early_transfer", 4),
        ([CANCEL], [build_refused_call(build_cancel_call(reason="bored"))], "wrong_argument", 2),
        (
            [build_address_call(), CANCEL],
            [CANCEL, build_refused_call(build_address_call())],
            "wrong_order",
            2,
        ),
        (
            [CANCEL],
            [[build_agent_message(json.dumps({"name": CANCEL[0]})), build_user_message("What?")]],
            "unsent_call",
            2,
        ),
        # The order of the items changes nothing, so the later write is the cause.
        (
            [build_return_call(["red", "blue"])],
            [build_return_call(["blue", "red"]), CANCEL],
            "unwanted_write",
            4,
        ),
        # A refused call that was corrected is not the cause.
        (
            [CANCEL, build_return_call(["red"])],
            [build_refused_call(build_cancel_call(reason="bored")), CANCEL],
            "missing_write",
            None,
        ),
        # The reference call is itself refused, so omitting it changes nothing.
        ([build_cancel_call("#delivered"), build_address_call()], [], "missing_write", None),
    ],
)
def test_cause_follows_from_comparing_writes_with_reference(
    diagnose_tau2_episode, reference, calls, cause, position
):
    diagnosis = diagnose_tau2_episode(reference, *calls)

    assert (diagnosis.cause, diagnosis.position) == (cause, position)
    assert "cancel_pending_order on #delivered" not in diagnosis.sentence


@pytest.mark.parametrize(
    ("question", "answer", "cause"),
    [
        ("Shall I cancel it?", f"Yes, please do. {STOP}", "user_hung_up"),
        ("Shall I cancel it?", f"No, please do nothing. {STOP}", "missing_write"),
        ("Would you like me to do anything else?", f"Yes, that's all. {STOP}", "missing_write"),
        ("I cannot cancel it.", f"Yes, I see. {STOP}", "missing_write"),
        ("Shall I cancel it?", f"<think>Then I say {STOP}</think>Go on.", "leaked_stop"),
    ],
)
def test_cause_of_missing_write_depends_on_last_exchange(diagnose_tau2_episode, question, answer, cause):
    assert diagnose_tau2_episode([CANCEL], final_agent_text=question, answer=answer).cause == cause


def test_refused_write_diagnosis_quotes_tool_error(tmp_path):
    simulation = build_simulation(
        build_refused_call(CANCEL, "Error: locked"), 0.0, db_check={"db_match": False}
    )

    [failure] = collect_findings(
        open_evidence(save_json(tmp_path / "results.json", build_tau2_results([simulation])))
    )["failures"]

    assert failure["cause"] == "refused_write"
    assert "Error: locked" in failure["sentence"]


def test_missing_fact_diagnosis_quotes_fact(diagnose_tau2_episode):
    diagnosis = diagnose_tau2_episode([CANCEL], CANCEL, communicate_info=["20.4"])

    assert (diagnosis.cause, diagnosis.sentence) == ("missing_fact", 'The agent never stated "20.4".')


def test_omitted_required_transfer_is_missing_action(diagnose_tau2_episode):
    assert diagnose_tau2_episode([TRANSFER], reward_basis=["ACTION"]).cause == "missing_action"


def test_failure_of_only_official_score_is_scoring_bug(diagnose_tau2_episode):
    swaps = (
        build_item_change_call(["red", "blue"], ["green", "gold"]),
        build_item_change_call(["blue", "red"], ["gold", "green"]),
    )

    assert diagnose_tau2_episode([swaps[0]], swaps[1]).cause == "scoring_bug"


def test_limit_is_loop_only_if_repetition_continues_to_end(diagnose_tau2_episode):
    distinct_calls = [("calculate", {"expression": f"{number} + 1"}) for number in range(9)]

    looping = diagnose_tau2_episode([CANCEL], *[LOOK_UP] * 4, ending="max_steps", answer="Well?")
    recovered = diagnose_tau2_episode(
        [CANCEL], *[LOOK_UP] * 3, *distinct_calls, LOOK_UP, ending="max_steps", answer="Well?"
    )

    assert (looping.cause, looping.position) == ("loop", 4)
    assert recovered.cause == "limit"


def test_recorded_reward_is_kept_if_replay_passes(tmp_path):
    file = save_json(
        tmp_path / "results.json", build_tau2_results([build_simulation(build_tau2_call(), 0.75)])
    )

    evidence = open_evidence(file, str(write_shop_dataset(tmp_path, "tau2", [build_tau2_task()])))

    assert evidence.results.episodes[0].reward == 0.75
    assert diagnose_single_episode(evidence.results).cause == "unexplained"
    assert "a different outcome for 1 episode" in evidence.notes[0]


def test_file_without_dataset_is_diagnosed_from_transcripts(tmp_path):
    episodes = [
        build_tau1_episode(build_tau1_call(*build_cancel_call(reason="ordered by mistake")), 0.0),
        build_tau1_crash(task_id=1),
    ]

    findings = collect_findings(open_evidence(save_json(tmp_path / "results.json", episodes)))

    assert [(failure["cause"], failure["differences"]) for failure in findings["failures"]] == [
        ("wrong_argument", []),
        ("crash", []),
    ]
    assert "not replayed" in findings["notes"][0]


def test_unknown_domain_is_diagnosed_by_tool_names(tmp_path):
    simulation = build_simulation([], 0.0, db_check={"db_match": False})
    file = save_json(tmp_path / "results.json", build_tau2_results([simulation], domain="banking"))

    assert collect_findings(open_evidence(file))["failures"][0]["cause"] == "missing_write"


def test_open_evidence_rejects_nonexistent_dataset(tmp_path):
    with pytest.raises(BadInput, match="no dataset"):
        open_evidence(
            save_json(tmp_path / "results.json", build_tau2_results([build_simulation()])), "nowhere"
        )


def test_leaks_are_counted_by_side(tmp_path):
    leaked_simulation = build_simulation(
        [build_agent_message("<think>Hm.</think>Which?"), build_user_message("<think>Lie.</think>That.")] * 2
    )
    file = save_json(
        tmp_path / "results.json", build_tau2_results([leaked_simulation, build_simulation(trial=1)])
    )

    leaks = collect_findings(open_evidence(file))["leaks"]

    assert leaks == {"episodes": 1, "agent_turns": 2, "user_turns": 2, "ended_by_leak": 0}


def test_missing_user_step_takes_precedence_over_harmless_extra_write():
    step = {"requestor": "user", "name": "toggle_roaming"}
    task = Task.model_validate(build_shop_task() | {"evaluation_criteria": {"actions": [step]}})
    transcript = [Turn(calls=[ToolCall("reboot_device", {})], side="user"), Result("Done", side="user")]
    checks = [Check("ENV_ASSERTION", "assert_can_send_mms {}", True, False, False)]
    episode = Episode("0", 0, "user_stop", reward=0.0, checks=checks, transcript=transcript)

    diagnosis = diagnose_single_episode(Results("run", RunInfo(domain="telecom"), {"0": task}, [episode]))

    assert (diagnosis.cause, diagnosis.sentence) == (
        "missing_user_step",
        "The user never called toggle_roaming.",
    )


@pytest.mark.parametrize(
    ("rule", "attempts", "cause", "position"),
    [
        ({"kind": "lost_reply", "hold_ms": 1, "limit": 1}, 2, "doubled_write", 4),
        ({"kind": "duplicate"}, 1, "doubled_write", 2),
        ({"kind": "unavailable"}, 2, "unrecovered_fault", 2),
    ],
)
def test_fault_diagnosis_uses_ledger(run_evaluation, models, tmp_path, rule, attempts, cause, position):
    profile = save_json(tmp_path / "faults.json", {"rules": [rule]})
    roles = models.configure_role(
        "agent", [*[build_tool_calls(todo_dataset.CREATE)] * attempts, "Done."]
    ) | models.configure_role("user", ["Hi.", STOP])

    diagnosis = diagnose_single_episode(
        run_evaluation(todo_dataset.write_todo_dataset(tmp_path), faults=profile, **roles)
    )

    assert (diagnosis.cause, diagnosis.position) == (cause, position)
    assert "fault" in diagnosis.sentence


def test_unsent_call_does_not_misalign_ledger(run_evaluation, models, tmp_path):
    profile = save_json(tmp_path / "faults.json", {"rules": [{"kind": "duplicate"}]})
    replies = [build_tool_calls(("create_task", "{oops"), todo_dataset.CREATE), "Done."]
    roles = models.configure_role("agent", replies) | models.configure_role("user", ["Hi.", STOP])

    diagnosis = diagnose_single_episode(
        run_evaluation(todo_dataset.write_todo_dataset(tmp_path), faults=profile, **roles)
    )

    assert (diagnosis.cause, diagnosis.position, diagnosis.call) == ("doubled_write", 2, 1)


def test_judged_check_diagnosis_quotes_assertion(run_evaluation, models, tmp_path):
    task = build_shop_task(nl_assertions=["It apologises."], reward_basis=["NL_ASSERTION"])
    verdict = json.dumps({"results": [{"metExpectation": False}]})
    roles = (
        models.configure_role("agent", ["No."])
        | models.configure_role("user", ["Hi.", STOP])
        | models.configure_role("judge", [verdict])
    )

    diagnosis = diagnose_single_episode(run_evaluation(write_shop(tmp_path / "shop", task), **roles))

    assert (diagnosis.cause, diagnosis.sentence) == (
        "judged_check",
        'The judge found this unmet: "It apologises.".',
    )


@pytest.mark.parametrize(
    ("ending", "reward", "cause"),
    [
        ("context_overflow", 0.0, "overflow"),
        ("abandoned", 0.0, "no_reply"),
        ("agent_error", 0.0, "crash"),
        ("timeout", 0.0, "limit"),
        ("agent_outage", None, None),
        ("user_stop", 1.0, None),
    ],
)
def test_ending_determines_cause_and_only_failures_are_diagnosed(ending, reward, cause):
    episode = Episode("0", 0, ending, reward=reward)

    diagnosis = diagnose_single_episode(
        Results("run", RunInfo(domain="retail"), {"0": Task.model_validate(build_shop_task())}, [episode])
    )

    assert (diagnosis and diagnosis.cause) == cause


def test_diagnose_command_works_without_dataset(run_evaluation, tmp_path):
    dataset = write_shop(tmp_path / "shop", build_shop_task(CANCEL), build_shop_task(id="1"))
    run_evaluation(dataset, agent="noop", save_to=tmp_path / "run")
    dataset.rename(tmp_path / "moved")

    findings = run_cli_json("diagnose", tmp_path / "run")
    text = run_cli("diagnose", tmp_path / "run", "--tools").stdout

    assert (findings["scored"], findings["failed"], findings["notes"], findings["review"]) == (2, 1, [], None)
    assert findings["failures"][0]["differences"][0]["id"] == "#pending"
    assert "1 of 2 scored episodes failed" in text
    assert "The agent never called cancel_pending_order on #pending." in text
    assert "baseline" in text
