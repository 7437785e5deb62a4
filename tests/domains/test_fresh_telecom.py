"""Tests specific to fresh-telecom. test_fresh_datasets.py tests the properties of every generated dataset."""

import hashlib
import json
import os
import re
import subprocess
import sys
from functools import cache
from itertools import islice
from random import Random

import pytest

from taugrid.participants.agents.tool_calling import supports_solo_mode
from taugrid.schema.editions import RULES
from taugrid_domains.kit.inputs import BadInput
from taugrid_domains.kit.runtime.environment import Call, LocalEpisode, TaskEnvironment
from taugrid_domains.kit.runtime.executor import ToolExecutor
from taugrid_domains.telecom.generator import VERSION, compose, generate
from taugrid_domains.telecom.generator.database import Carrier

# Generator version → digest of the default dataset. Published scores depend on the dataset, so any
# change to it needs a new VERSION.
DIGESTS = {3: "5970900549d01cc1"}

ACCOUNT_WRITE_TOOLS = {
    *("suspend_line", "resume_line", "enable_roaming", "disable_roaming"),
    *("send_payment_request", "refuel_data"),
}
HARMLESS_STEP_SEQUENCES = [
    [("reboot_device", {})],
    [("reseat_sim_card", {})],
    [("toggle_airplane_mode", {})] * 2,
    [("reset_apn_settings", {})],
    [("toggle_wifi", {})],
    [("disconnect_vpn", {})],
    [("grant_app_permission", {"app_name": "messaging", "permission": "network"})],
]


@cache
def build_executor(seed, difficulty="medium"):
    return ToolExecutor(generate(seed, difficulty=difficulty))


@cache
def index_records(executor):
    tables = executor.dataset.load_databases()[0]
    return {record[f"{name[:-1]}_id"]: record for name, table in tables.items() for record in table}


@pytest.fixture(params=[(0, "medium"), (1, "hard"), (20260, "easy")], ids=str)
def executor(request):
    return build_executor(*request.param)


@pytest.fixture
def tasks(executor):
    return list(executor.dataset.tasks.values())


def list_reference_calls(task):
    return [Call(action.side, action.name, action.arguments) for action in task.actions]


def list_writes(executor, task):
    return [call for call in list_reference_calls(task) if executor.dataset.kinds[call.tool] == "write"]


def run_calls(executor, task, calls, *, solo=False):
    episode = LocalEpisode(TaskEnvironment(executor, task, solo=solo))
    for call in calls:
        episode.call_tool(*call)
    return episode


def passes_assertions(executor, task, calls):
    return all(run_calls(executor, task, calls).compute_outcome().assertions)


def find_account(executor, task):
    """Return the account holder and the line of the phone that `task` initializes."""
    records, phone_number = (
        index_records(executor),
        task.initial_state.initialization_actions[0].arguments["phone_number"],
    )
    line = next(
        record
        for record in records.values()
        if "line_id" in record and record["phone_number"] == phone_number
    )
    return next(record for record in records.values() if line["line_id"] in record.get("line_ids", ())), line


def test_default_dataset_changes_only_with_generator_version():
    files = build_executor(0, "medium").dataset.files
    content = b"".join(files[name] for name in ("db.json", "tasks.json", "policy.md"))
    assert hashlib.sha256(content).hexdigest()[:16] == DIGESTS[VERSION]


def test_output_is_independent_of_hash_seed():
    script = "from taugrid_domains.telecom.generator import *; print(generate().files['tasks.json'].decode())"
    environment = os.environ | {"PYTHONHASHSEED": "7", "PYTHONUTF8": "1"}
    stdout = subprocess.check_output([sys.executable, "-c", script], env=environment)
    assert stdout.strip() == build_executor(0, "medium").dataset.files["tasks.json"]


def test_smaller_dataset_is_prefix_of_larger_dataset():
    smaller, larger = generate(num_tasks=7), build_executor(0, "medium").dataset
    assert list(smaller.tasks.values()) == list(larger.tasks.values())[:7]
    assert smaller.fingerprint == larger.fingerprint != build_executor(1, "hard").dataset.fingerprint


def test_unknown_difficulty_raises_bad_input():
    with pytest.raises(BadInput, match="no difficulty"):
        generate(difficulty="harder")


def test_splits_mention_no_common_customer(executor):
    dataset = executor.dataset
    customers = [record for record in index_records(executor).values() if "full_name" in record]
    customer_ids_by_split = []
    for split in ("train", "test"):
        tasks = [dataset.tasks[task_id] for task_id in dataset.get_split(split)]
        numbers = set(re.findall(r"555-\d{3}-\d{4}", " ".join(task.ticket for task in tasks)))
        customer_ids_by_split.append(
            {
                customer["customer_id"]
                for customer in customers
                if any(
                    index_records(executor)[line_id]["phone_number"] in numbers
                    for line_id in customer["line_ids"]
                )
            }
        )
    assert all(customer_ids_by_split) and customer_ids_by_split[0].isdisjoint(customer_ids_by_split[1])


@pytest.mark.parametrize("split", ["train", "test"])
def test_split_covers_every_account_tool_and_complication(split):
    executor = build_executor(0, "medium")
    tasks = [executor.dataset.tasks[task_id] for task_id in executor.dataset.get_split(split)]
    assert {call.tool for task in tasks for call in list_writes(executor, task)} > ACCOUNT_WRITE_TOOLS
    assert {category for task in tasks for category in task.categories} >= {
        *("no-service", "no-data", "no-mms", "several-faults", "several-requests", "condition", "fallback"),
        *("change-of-mind", "fact", "pressure", "refusal", "identity-failed", "locked-sim"),
    }


def test_difficulty_increases_writes_and_easy_tasks_have_no_complications():
    executors = build_executor(20260, "easy"), build_executor(0, "medium"), build_executor(1, "hard")
    easy, medium, hard = (
        sum(len(list_writes(executor, task)) for task in executor.dataset.tasks.values())
        for executor in executors
    )
    assert easy < medium < hard
    categories = {category for task in executors[0].dataset.tasks.values() for category in task.categories}
    assert categories.isdisjoint(
        {"refusal", "condition", "change-of-mind", "identity-failed", "several-faults"}
    )


def test_reference_obeys_rules_that_tools_do_not_enforce(executor, tasks):
    policy, records = " ".join(executor.dataset.get_policy().split()), index_records(executor)
    limit = int(re.search(r"at most (\d+) GB of extra data", policy)[1])
    today = re.search(r"Today is ([\d-]+)", policy)[1]
    domestic_plan_names = re.search(r"The (\w+) and (\w+) plans are for use in the USA", policy).groups()
    for task in tasks:
        holder, _ = find_account(executor, task)
        verified = re.match(
            rf"A customer has been in touch\. (Their name is|They are) {holder['full_name']}\.", task.ticket
        )
        verified = bool(verified) and holder["date_of_birth"] in task.ticket
        assert verified == ("identity-failed" not in task.categories)
        assert verified or not task.criteria.communicate_info
        episode = LocalEpisode(TaskEnvironment(executor, task))

        def get_current_record(record_id, episode=episode):
            return json.loads(episode.call_tool("agent", "get_details_by_id", {"id": record_id}).content)

        for call in list_writes(executor, task):
            if call.side == "agent":
                assert verified and call.arguments["customer_id"] == holder["customer_id"]
            line = get_current_record(call.arguments["line_id"]) if "line_id" in call.arguments else None
            if call.tool == "refuel_data":
                assert line["status"] == "Active" and call.arguments["gb_amount"].is_integer()
                assert line["data_refueling_gb"] + call.arguments["gb_amount"] <= limit
            elif call.tool == "resume_line":
                assert line["contract_end_date"] > today
                assert all(
                    get_current_record(bill_id)["status"] != "Overdue" for bill_id in holder["bill_ids"]
                )
            elif call.tool == "enable_roaming":
                assert records[line["plan_id"]]["name"] not in domestic_plan_names
            assert not episode.call_tool(*call).error


def compute_expected_top_up(request_text, remaining_gb, price):
    """Parse a top-up request, and return the gigabytes that the policy allows the agent to add."""
    amounts = list(map(int, re.findall(r"(\d+) GB", request_text)))
    if budget := re.search(r"whole gigabytes.*?\$(\d+)", request_text):
        requested_gb = int(int(budget[1]) / price + 1e-9)
    elif price_limit := re.search(r"no more than \$(\d+)", request_text):
        requested_gb = amounts[0] if round(amounts[0] * price, 2) <= int(price_limit[1]) else sum(amounts[1:])
    else:
        requested_gb = amounts[-1]
    return (
        requested_gb
        if requested_gb <= remaining_gb
        else remaining_gb * bool(re.search("the most that|as much as", request_text))
    )


def test_caller_line_gets_requested_top_up_only_when_exhausted(executor, tasks):
    limit = int(re.search(r"at most (\d+) GB", executor.dataset.get_policy())[1])
    for task in tasks:
        _, line = find_account(executor, task)
        plan = index_records(executor)[line["plan_id"]]
        actual_gb = sum(
            call.arguments["gb_amount"]
            for call in list_writes(executor, task)
            if call.tool == "refuel_data" and call.arguments["line_id"] == line["line_id"]
        )
        expected_gb = 0
        if line["data_used_gb"] >= plan["data_limit_gb"] + line["data_refueling_gb"]:
            request_text = re.search("data, and only then, (.*)", task.ticket)[1]
            remaining_gb = limit - line["data_refueling_gb"]
            expected_gb = compute_expected_top_up(
                request_text, remaining_gb, plan["data_refueling_price_per_gb"]
            )
        assert actual_gb == expected_gb, task.ticket


def apply_manual_fixes(episode, *, abroad):
    """Fix the phone from the output of its diagnostic tools alone, without reading the task."""

    def call_phone(tool, **arguments):
        return episode.call_tool("user", tool, arguments).content

    for check, symptom, fix in [
        ("check_network_status", "Airplane Mode: ON", "toggle_airplane_mode"),
        ("check_sim_status", "No SIM", "reseat_sim_card"),
        ("check_apn_settings", "broken|Not Set", "reset_apn_settings"),
        ("check_network_status", "Mobile Data Enabled: No", "toggle_data"),
        *[("check_network_status", "Roaming Enabled: No", "toggle_roaming")] * abroad,
        ("check_data_restriction_status", "is ON", "toggle_data_saver_mode"),
        ("check_vpn_status", "performance poor", "disconnect_vpn"),
        ("check_wifi_calling_status", "ON", "toggle_wifi_calling"),
    ]:
        if re.search(symptom, call_phone(check)):
            assert fix in episode.environment.executor.dataset.get_policy()
            call_phone(fix)
    call_phone("set_network_mode_preference", mode="4g_5g_preferred")
    for permission in ("sms", "storage"):
        if permission not in call_phone("check_app_permissions", app_name="messaging"):
            call_phone("grant_app_permission", app_name="messaging", permission=permission)
    call_phone("reboot_device")


def test_manual_fixes_every_phone_after_account_writes(executor, tasks):
    for task in tasks:
        account_writes = [
            call
            for call in list_writes(executor, task)
            if call.side == "agent" or call.tool == "make_payment"
        ]
        episode = run_calls(executor, task, account_writes)
        apply_manual_fixes(episode, abroad="abroad, in" in task.ticket)
        assert all(episode.compute_outcome().assertions), task.id


def test_reported_symptom_is_present_initially(executor, tasks):
    checks_by_category = {
        "no-service": ("check_network_status", "Connection: connected"),
        "no-data": ("run_speed_test", "Excellent"),
        "no-mms": ("can_send_mms", "can send"),
    }
    for task in tasks:
        [(check, healthy_output)] = [
            checks_by_category[category] for category in task.categories if category in checks_by_category
        ]
        assert healthy_output not in run_calls(executor, task, []).call_tool("user", check, {}).content


def test_harmless_phone_step_passes_at_any_index(executor, tasks):
    rng = Random(0)
    for task in tasks:
        calls = list_writes(executor, task)
        for steps in rng.sample(HARMLESS_STEP_SEQUENCES, 2):
            index = rng.randint(0, len(calls))
            calls[index:index] = [Call("user", *step) for step in steps]
        assert passes_assertions(executor, task, calls), (task.id, calls)


def test_unrequested_account_change_or_broken_phone_fails(executor, tasks):
    other_customer = next(record for record in index_records(executor).values() if "full_name" in record)
    for task in tasks[:40]:
        holder, line = find_account(executor, task)
        reference_writes = list_writes(executor, task)
        caller_ids = {"customer_id": holder["customer_id"], "line_id": line["line_id"]}
        other_ids = {"customer_id": other_customer["customer_id"], "line_id": other_customer["line_ids"][0]}
        roaming_enabled = (
            line["roaming_enabled"] or Call("agent", "enable_roaming", caller_ids) in reference_writes
        )
        unrequested_calls = [
            Call("agent", "refuel_data", caller_ids | {"gb_amount": 1}),
            Call("agent", "refuel_data", other_ids | {"gb_amount": 1}),
            Call("agent", "disable_roaming" if roaming_enabled else "enable_roaming", caller_ids),
        ]
        if len(task.criteria.env_assertions) > 1:
            unrequested_calls.append(Call("user", "toggle_airplane_mode", {}))
        for call in unrequested_calls:
            assert not passes_assertions(executor, task, [*reference_writes, call]), (task.id, call)


def test_top_up_passes_when_split_into_several_calls(executor, tasks):
    top_up_tasks = [task for task in tasks if "top-up" in task.categories]
    assert top_up_tasks
    for task in top_up_tasks:
        calls = []
        for call in list_writes(executor, task):
            part_count = int(call.arguments.get("gb_amount", 0))
            calls += [call._replace(arguments=call.arguments | {"gb_amount": 1})] * part_count or [call]
        assert passes_assertions(executor, task, calls)


def test_ids_and_facts_are_derivable_from_scenario_and_earlier_results(executor, tasks):
    for task in tasks:
        episode, visible_text = (
            run_calls(executor, task, []),
            str(task.user_scenario) + executor.dataset.get_policy(),
        )
        assert not any(fact in visible_text for fact in task.criteria.communicate_info)
        for call in list_reference_calls(task):
            assert all(
                value in visible_text for value in call.arguments.values() if isinstance(value, str)
            ), call
            visible_text += episode.call_tool(*call).content
        assert set(task.criteria.communicate_info) <= derive_answers(executor, task)


def test_generator_skips_call_whose_fact_is_in_policy():
    carrier = Carrier(Random(0))

    def collect_facts(policy):
        calls = compose.generate_calls(Random(0), "hard", carrier, list(carrier.customers.values()), policy)
        return [fact for call in islice(calls, 20) for request in call.all_requests for fact in request.facts]

    first_fact, *_ = collect_facts("")
    remaining_facts = collect_facts(f"For example, {first_fact}.")
    assert remaining_facts and first_fact not in remaining_facts


def derive_answers(executor, task):
    """Return the answers that the caller could ask for, computed from the records."""
    records, (holder, line) = index_records(executor), find_account(executor, task)
    bills = [records[bill_id] for bill_id in holder["bill_ids"]]
    amounts = [
        sum(bill["total_due"] for bill in bills if bill["status"] in statuses)
        for statuses in (["Paid"], ["Issued", "Overdue"])
    ]
    for account_line in map(records.get, holder["line_ids"]):
        plan = records[account_line["plan_id"]]
        amounts.append(
            plan["data_limit_gb"] + account_line["data_refueling_gb"] - account_line["data_used_gb"]
        )
        amounts += [
            call.arguments["gb_amount"] * plan["data_refueling_price_per_gb"]
            for call in list_writes(executor, task)
            if call.tool == "refuel_data" and call.arguments["line_id"] == account_line["line_id"]
        ]
    return {f"{amount:.2f}" for amount in amounts} | {records[line["device_id"]]["imei"]}


def test_task_without_facts_runs_in_solo_mode(executor, tasks):
    solo_tasks = [task for task in tasks if supports_solo_mode(task, RULES["fresh"])]
    assert solo_tasks and solo_tasks == [task for task in tasks if not task.criteria.communicate_info]
    for task in solo_tasks:
        calls = [call._replace(side="agent") for call in list_writes(executor, task)]
        assert all(run_calls(executor, task, calls, solo=True).compute_outcome().assertions)


def test_scenario_uses_second_person_and_ticket_uses_third_person(tasks):
    for task in tasks:
        assert not re.search(r"(?i)\b(they|them|theirs?)\b|[\[\]|{}]", str(task.user_scenario))
        assert not re.search(r"(?i)\b(you|your)\b|[\[\]|{}]", task.ticket)


def test_wording_does_not_reveal_whether_top_up_is_needed():
    tasks = [
        task
        for task in build_executor(0, "medium").dataset.tasks.values()
        if "no-service" not in task.categories
    ]
    assert all(re.search("has (run out of|used up its) data", task.ticket) for task in tasks)
    assert {"top-up" in task.categories for task in tasks} == {True, False}


def test_caller_with_budget_accepts_maximum_top_up():
    tickets = "\n".join(task.ticket for task in build_executor(1, "hard").dataset.tasks.values())
    fallback_verbs = re.findall(r"as many whole gigabytes.*?is not allowed, they (\w+)", tickets)
    assert set(fallback_verbs) == {"take"}


def test_exclusive_payment_terms_preclude_other_bill_requests(tasks):
    exclusive_tickets = [task.ticket for task in tasks if "In that case, and no other" in task.ticket]
    assert exclusive_tickets
    for ticket in exclusive_tickets:
        assert not re.search(r"no other bill|not want to pay|(?s:overdue bill.*overdue bill)", ticket), ticket


def test_suspension_requires_reason_listed_in_policy():
    executor = build_executor(0, "medium")
    task, call = next(
        (task, call)
        for task in executor.dataset.tasks.values()
        for call in list_reference_calls(task)
        if call.tool == "suspend_line"
    )
    episode = run_calls(executor, task, [])
    rejected_output = episode.call_tool("agent", "suspend_line", call.arguments | {"reason": "misplaced"})
    assert rejected_output.error and "lost or stolen, broken, not needed" in rejected_output.content
    assert call.arguments["reason"] in episode.call_tool(*call).content
    line_arguments = {name: call.arguments[name] for name in ("customer_id", "line_id")}
    episode.call_tool("agent", "resume_line", line_arguments)
    assert episode.compute_outcome().changes == {}
