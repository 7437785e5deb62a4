"""The requests that taugrid sends to models, against those of an installed τ¹ and τ²."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from support.models import build_tool_calls, start_fake_models
from support.reference import SHARED, load_official_dataset, needs_shared
from support.todo_dataset import STOP, format_text_action, format_text_response

PYTHON = os.environ.get("TAUGRID_TEST_REFERENCE_PYTHON")
CHECKOUTS = os.environ.get("TAUGRID_TEST_CHECKOUTS")
JUDGE = "gpt-4.1-2025-04-14"
ROLES = ("agent", "user", JUDGE)

pytestmark = [
    needs_shared,
    pytest.mark.skipif(
        not (PYTHON and CHECKOUTS),
        reason="needs a Python with both references in TAUGRID_TEST_REFERENCE_PYTHON, "
        "and the directory of their tau1 and tau2 checkouts in TAUGRID_TEST_CHECKOUTS",
    ),
]

FIND_USER = ("find_user_id_by_name_zip", {"first_name": "Yusuf", "last_name": "Rossi", "zip": "19122"})
GET_ORDER = ("get_order_details", {"order_id": "#W2378156"})
GET_MISSING_ORDER = ("get_order_details", {"order_id": "#Ωnone"})
RETAIL_USER = ["I need help, s'il vous plaît — now.", "Yusuf Rossi, 19122.", f"Thanks. {STOP}"]
RETAIL_AGENT = [
    "Who are you?",
    build_tool_calls(FIND_USER, content="One moment."),
    build_tool_calls(GET_ORDER, GET_MISSING_ORDER),
    build_tool_calls(GET_MISSING_ORDER),
    build_tool_calls(("no_such_tool", {})),
    "All done.",
]
ROAMING_TASK_ID = "[mobile_data_issue]user_abroad_roaming_enabled_off[PERSONA:None]"
GET_CUSTOMER = ("get_customer_by_phone", {"phone_number": "555-123-2002"})
TELECOM_USER = [
    "My data is down.",
    build_tool_calls(("check_status_bar", {}), ("toggle_roaming", {})),
    build_tool_calls(("run_speed_test", {})),
    "It works.",
    STOP,
]
TELECOM_AGENT = [build_tool_calls(GET_CUSTOMER), "Turn roaming on.", "Goodbye."]


@pytest.fixture(scope="module")
def models():
    with start_fake_models() as fake_models:
        yield fake_models


@pytest.fixture(scope="module")
def run_reference(models, tmp_path_factory):
    """A function that runs one episode in τ¹ or τ² and returns its reward."""
    directory = tmp_path_factory.mktemp("reference")
    (directory / "tau2").symlink_to(Path(CHECKOUTS).resolve() / "tau2" / "data" / "tau2")
    environment = os.environ | {
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "OPENAI_API_KEY": "none",
        "OPENAI_API_BASE": models.url,
        "TAU2_DATA_DIR": str(directory),
    }
    command = [PYTHON, Path(__file__).with_name("drive_reference.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=directory, env=environment, **pipes) as driver:

        def run_episode(edition, **settings):
            print(json.dumps([edition, settings]), file=driver.stdin, flush=True)
            return float(next(line for line in driver.stdout if line.startswith("reward ")).split()[1])

        yield run_episode


def normalize_request(request):
    """Drop empty message fields, and serialize the tools so that their key order is compared."""
    empty = (None, {"refusal": None})  # τ¹ sends back litellm's reply objects, unset fields and all.
    messages = [
        {name: value for name, value in message.items() if value not in empty}
        for message in request["messages"]
    ]
    return request | {"messages": messages, "tools": json.dumps(request.get("tools"))}


def record_requests(models, scripts, run_episode, *, is_warm_up=lambda request: False):
    """Call `run_episode`, and return its reward and each role's requests."""
    recorded = {role: [] for role in ROLES}

    def reply_to_request(request):
        if is_warm_up(request):
            return "User Response: true"
        role = request["model"]
        recorded[role].append(normalize_request(request))
        reply = scripts[role][len(recorded[role]) - 1]
        return reply if isinstance(reply, str) else dict(reply)

    models.models = dict.fromkeys(ROLES, reply_to_request)
    reward = run_episode()
    assert {role: len(recorded[role]) for role in scripts} == {role: len(scripts[role]) for role in scripts}
    return reward, recorded


@pytest.fixture
def record_both(models, run_reference, run_evaluation, monkeypatch):
    """A function that returns the reference's and taugrid's requests, and asserts equal rewards."""
    monkeypatch.setenv("OPENAI_API_BASE", models.url)
    monkeypatch.setenv("TAUGRID_DATA", str(SHARED / "datasets"))

    def record_episodes(scripts, reference_settings, taugrid_settings, **options):
        reference_reward, reference_requests = record_requests(
            models, scripts, lambda: run_reference(**reference_settings), **options
        )
        taugrid_reward, taugrid_requests = record_requests(
            models, scripts, lambda: run_evaluation(**taugrid_settings).episodes[0].reward
        )
        assert taugrid_reward == reference_reward
        return reference_requests, taugrid_requests

    return record_episodes


@pytest.fixture
def compare_tau1(record_both):
    def record_conversation(agent_script, user_script, agent="tool-calling", user="llm", **shared_settings):
        reference_settings = {
            "edition": "tau1",
            "model": "agent",
            "user_model": "user",
            "task_ids": [0],
            **shared_settings,
        }
        taugrid_settings = {
            "dataset": "tau1-retail",
            "agent_llm": "openai/agent",
            "user_llm": "openai/user",
            **shared_settings,
        }
        return record_both(
            {"agent": agent_script, "user": user_script},
            reference_settings | {"agent_strategy": agent, "user_strategy": user},
            taugrid_settings | {"task_ids": ["0"], "agent": agent, "user": user},
            # τ¹ asks its user for a first line, with no instruction, whenever it builds an environment.
            is_warm_up=lambda request: request["model"] == "user" and "Instruction: " not in str(request),
        )

    return record_conversation


@pytest.fixture
def compare_tau2(record_both):
    def record_conversation(domain, task_id, scripts, agent="llm_agent"):
        user = "user_simulator" if "user" in scripts else "dummy_user"
        split = "small" if task_id == ROAMING_TASK_ID else "base"
        shared_settings = {"agent": agent, "user": user, "task_split_name": split, "task_ids": [task_id]}
        reference_settings = {
            "edition": "tau2",
            "domain": domain,
            "llm_agent": "openai/agent",
            "llm_user": "openai/user",
        }
        taugrid_settings = {"dataset": domain, "agent_llm": "openai/agent", "judge_llm": f"openai/{JUDGE}"}
        return record_both(
            scripts,
            reference_settings | shared_settings,
            taugrid_settings | shared_settings | ({"user_llm": "openai/user"} if "user" in scripts else {}),
        )

    return record_conversation


def test_tau1_tool_calling_requests_match(compare_tau1):
    expected, actual = compare_tau1(RETAIL_AGENT, RETAIL_USER)
    assert actual == expected


def test_tau1_few_shot_requests_match(compare_tau1, tmp_path):
    # The two harnesses sample differently, so all the examples are identical.
    examples = tmp_path / "examples.jsonl"
    examples.write_text(
        f"{load_official_dataset('tau1-retail').read_text('few_shot.jsonl').splitlines()[0]}\n" * 6
    )
    expected, actual = compare_tau1(
        RETAIL_AGENT, RETAIL_USER, "few-shot", few_shot_displays_path=str(examples)
    )
    assert actual == expected


@pytest.mark.parametrize(("agent", "thought"), [("act", ""), ("react", "Thought:\nOn we go.\n")])
def test_tau1_text_agents_requests_match(compare_tau1, agent, thought):
    not_json = 'Action:\n{"name": respond, "arguments": {"content": "Done."}}'
    script = [
        format_text_response("Who are you?"),
        format_text_action(*FIND_USER),
        format_text_action(*GET_MISSING_ORDER),
        format_text_action("no_such_tool", {}),
        not_json,
    ]
    expected, actual = compare_tau1([thought + reply for reply in script], RETAIL_USER, agent)
    assert actual == expected


def test_tau1_react_user_differs_only_in_keeping_its_thought(compare_tau1):
    thought = "I am in a hurry.\n\nUser Response:\n"
    expected, actual = compare_tau1(
        RETAIL_AGENT, [f"Thought:\n{thought}{line}" for line in RETAIL_USER], user="react"
    )
    assert actual["user"] == expected["user"]
    assert actual["agent"] != expected["agent"]
    assert actual["agent"] == json.loads(json.dumps(expected["agent"]).replace(json.dumps(thought)[1:-1], ""))


def test_tau1_verify_user_differs_only_in_showing_the_draft_as_text(compare_tau1):
    script = ["Hello.", "true", "Wrong.", "false", "Right.", "True", STOP, "true"]
    expected, actual = compare_tau1(["Who are you?", "Done."], script, user="verify")
    for check in expected["user"][1::2]:
        message = check["messages"][0]
        message["content"], replaced = re.subn(r"Message\(content='(.*?)', .*\)", r"\1", message["content"])
        assert replaced == 1
    assert actual == expected


def test_tau1_reflection_user_differs_only_in_forgetting_a_draft_that_was_not_sent(compare_tau1):
    script = ["Hello.", "true", "Wrong.", "false", "Reflection:\nNo.\nResponse:\nTry this.", "Right.", "true"]
    expected, actual = compare_tau1(["Who are you?", "Done."], [*script, STOP, "true"], user="reflection")
    draft, check = expected["user"][len(script) :]
    draft["messages"].remove({"role": "assistant", "content": "Wrong."})
    check["messages"][0]["content"] = check["messages"][0]["content"].replace("Agent: Wrong.\n", "")
    assert actual == expected


def test_tau2_retail_and_judge_requests_match(compare_tau2):
    task = next(
        task for task in load_official_dataset("tau2-retail").tasks.values() if task.criteria.nl_assertions
    )
    verdicts = [
        {"expectedOutcome": statement, "reasoning": "It did.", "metExpectation": True}
        for statement in task.criteria.nl_assertions
    ]
    scripts = {"agent": RETAIL_AGENT, "user": RETAIL_USER, JUDGE: [json.dumps({"results": verdicts})]}
    expected, actual = compare_tau2("retail", task.id, scripts)
    assert actual == expected


@pytest.mark.parametrize("agent", ["llm_agent", "llm_agent_gt"])
def test_tau2_airline_requests_match(compare_tau2, agent):
    script = ["Who are you?", build_tool_calls(("get_user_details", {"user_id": "mia_li_3668"})), "All done."]
    expected, actual = compare_tau2("airline", "20", {"agent": script, "user": RETAIL_USER}, agent)
    assert actual == expected


@pytest.mark.parametrize(
    ("domain", "agent"),
    [("telecom", "llm_agent"), ("telecom-workflow", "llm_agent"), ("telecom", "llm_agent_gt")],
)
def test_tau2_telecom_requests_match_with_user_tool_calls(compare_tau2, domain, agent):
    expected, actual = compare_tau2(
        domain, ROAMING_TASK_ID, {"agent": TELECOM_AGENT, "user": TELECOM_USER}, agent
    )
    assert actual == expected


def test_tau2_mock_requests_match_with_message_history(compare_tau2):
    script = [build_tool_calls(("update_task_status", {"task_id": "task_2", "status": "completed"})), "Done."]
    expected, actual = compare_tau2(
        "mock", "update_task_with_message_history", {"agent": script, "user": ["Close it.", STOP]}
    )
    assert actual == expected


@pytest.mark.parametrize(
    ("domain", "task_id", "calls"),
    [
        ("telecom", ROAMING_TASK_ID, [GET_CUSTOMER, ("toggle_roaming", {})]),
        ("telecom-workflow", ROAMING_TASK_ID, [GET_CUSTOMER, ("toggle_roaming", {})]),
        ("mock", "create_task_1", [("create_task", {"user_id": "user_1", "title": "Important Meeting"})]),
    ],
)
def test_tau2_solo_requests_match(compare_tau2, domain, task_id, calls):
    script = [*map(build_tool_calls, calls), build_tool_calls(("done", {}))]
    expected, actual = compare_tau2(domain, task_id, {"agent": script}, "llm_agent_solo")
    assert actual == expected
