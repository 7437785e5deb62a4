"""Tests specific to fresh-retail. test_fresh_datasets.py tests the properties of every generated dataset."""

import json
import re
from collections import Counter
from functools import cache

import pytest

from taugrid_domains.kit.runtime.environment import LocalEpisode, TaskEnvironment
from taugrid_domains.kit.runtime.executor import ToolExecutor
from taugrid_domains.retail.generator import generate


@cache
def build_executor(seed, difficulty):
    return ToolExecutor(generate(seed, difficulty=difficulty))


@pytest.fixture(params=[(0, "medium"), (1, "hard"), (20260, "easy")], ids=str)
def executor(request):
    return build_executor(*request.param)


@pytest.fixture
def db(executor):
    return executor.dataset.load_databases()[0]


@pytest.fixture
def tasks(executor):
    return list(executor.dataset.tasks.values())


def to_cents(dollars):
    return round(dollars * 100)


def list_writes(executor, task):
    return [action for action in task.actions if executor.dataset.kinds[action.name] == "write"]


def run_actions(executor, task, actions):
    episode = LocalEpisode(TaskEnvironment(executor, task))
    outputs = [episode.call_tool("agent", action.name, action.arguments) for action in actions]
    return outputs, episode.compute_outcome()


def get_caller_id(task):
    """Return the user id that the reference solution looks up, or None if identification fails."""
    user_ids = (action.arguments["user_id"] for action in task.actions if action.name == "get_user_details")
    return next(user_ids, None)


def test_customers_have_unique_credentials(db):
    users = db["users"].values()
    assert (len(db["users"]), len(db["products"]), len(db["orders"])) == (500, 50, 1000)
    assert len({user["email"].lower() for user in users}) == 500
    assert len({(*user["name"].values(), user["address"]["zip"]) for user in users}) == 500


def test_variants_differ_in_id_options_and_price(db):
    ids = [
        record_id
        for product_id, product in db["products"].items()
        for record_id in [product_id, *product["variants"]]
    ]
    assert len(set(ids)) == len(ids)
    for product in db["products"].values():
        variants = product["variants"].values()
        assert len({variant["price"] for variant in variants}) == len(variants)
        assert len({str(variant["options"]) for variant in variants}) == len(variants)


def test_orders_are_consistent_with_owners_catalog_and_payments(db):
    assert sorted(order_id for user in db["users"].values() for order_id in user["orders"]) == sorted(
        db["orders"]
    )
    for order_id, order in db["orders"].items():
        owner = db["users"][order["user_id"]]
        assert order_id in owner["orders"]
        for item in order["items"]:
            variant = db["products"][item["product_id"]]["variants"][item["item_id"]]
            assert (item["price"], item["options"]) == (variant["price"], variant["options"])
        kinds = [entry["transaction_type"] for entry in order["payment_history"]]
        assert kinds == (["payment", "refund"] if order["status"] == "cancelled" else ["payment"])
        for entry in order["payment_history"]:
            assert entry["payment_method_id"] in owner["payment_methods"]
            assert to_cents(entry["amount"]) == sum(to_cents(item["price"]) for item in order["items"])
        assert bool(order["fulfillments"]) == (order["status"] in ("processed", "delivered"))


def test_splits_share_no_task_and_no_customer(executor):
    dataset = executor.dataset
    train, test = dataset.get_split("train"), dataset.get_split("test")
    assert sorted(train + test) == sorted(dataset.get_split("base")) == sorted(dataset.tasks)
    callers = [
        {get_caller_id(dataset.tasks[task_id]) for task_id in split} - {None} for split in (train, test)
    ]
    assert callers[0].isdisjoint(callers[1])


@pytest.mark.parametrize("split", ["train", "test"])
def test_split_covers_every_write_tool_and_complication(split):
    executor = build_executor(0, "medium")
    tasks = [executor.dataset.tasks[task_id] for task_id in executor.dataset.get_split(split)]
    used_tools = {action.name for task in tasks for action in list_writes(executor, task)}
    assert used_tools == {name for name, kind in executor.dataset.kinds.items() if kind == "write"}
    assert {category for task in tasks for category in task.categories} >= {
        *("several-requests", "condition", "fallback", "change-of-mind", "split-payment"),
        *("fact", "pressure", "refusal", "identity-failed"),
    }


def test_reference_succeeds_with_writes_in_either_order(executor, tasks):
    for task in tasks:
        for actions in (task.actions, list_writes(executor, task)[::-1]):
            outputs, outcome = run_actions(executor, task, actions)
            assert [output.content for output in outputs if output.error] == []
            assert outcome.differences == outcome.verified_differences == []


def test_task_fails_with_no_action_or_a_dropped_write(executor, tasks):
    for task in tasks:
        required_writes = list_writes(executor, task)
        assert task.criteria.reward_basis == ["DB", "COMMUNICATE"]
        assert required_writes or (task.criteria.communicate_info and "identity-failed" in task.categories)
        for dropped in required_writes:
            assert run_actions(executor, task, [write for write in required_writes if write is not dropped])[
                1
            ].differences


def test_arguments_come_from_scenario_or_earlier_results(executor, tasks):
    for task in tasks:
        outputs, _ = run_actions(executor, task, task.actions)
        for visible_text in (str(task.user_scenario), task.ticket):
            visible_text += executor.dataset.get_policy()
            for action, output in zip(task.actions, outputs, strict=True):
                for value in action.arguments.values():
                    assert all(
                        element in visible_text for element in (value if isinstance(value, list) else [value])
                    )
                visible_text += output.content


def derive_answers(executor, task, db):
    """Return the numbers that an agent could derive from the results of the reference calls."""
    outputs, outcome = run_actions(executor, task, task.actions)
    output_text = " ".join(output.content for output in outputs) + json.dumps(outcome.changes)
    answers = {abs(float(number)) for number in re.findall(r"\d+\.\d+|\d{12}", output_text)}
    for order_id, order in outcome.changes.get("orders", {}).items():
        prices = {item["item_id"]: to_cents(item["price"]) for item in db["orders"][order_id]["items"]}
        answers.add(sum(prices[item_id] for item_id in order["return_items"] or []) / 100)
    return answers


def test_facts_are_derivable_from_tools_and_absent_from_scenario(executor, tasks, db):
    for task in tasks:
        for fact in task.criteria.communicate_info:
            assert re.fullmatch(r"[1-9]\d{0,2}\.\d[1-9]|\d{12}", fact)
            assert fact not in str(task.user_scenario) + executor.dataset.get_policy()
            assert float(fact) in derive_answers(executor, task, db)


def test_reference_obeys_rules_that_tools_do_not_enforce(executor, tasks, db):
    final_sale = re.search(r"once delivered:\s(.+?)\.", executor.dataset.get_policy())[1].split(", ")
    assert set(final_sale) < {product["name"] for product in db["products"].values()}
    for task in tasks:
        for action in list_writes(executor, task):
            arguments = action.arguments
            record = db["orders"][arguments["order_id"]] if "order_id" in arguments else arguments
            assert record["user_id"] == get_caller_id(task)
            if "address" in action.name:
                assert arguments["country"] == "USA" and "PO Box" not in arguments["address1"]
            if "delivered" in action.name:
                returned_names = {
                    item["name"] for item in record["items"] if item["item_id"] in arguments["item_ids"]
                }
                assert returned_names.isdisjoint(final_sale)


def test_product_description_identifies_exactly_one_order():
    dataset = build_executor(1, "hard").dataset
    tasks, db = dataset.tasks.values(), dataset.load_databases()[0]
    descriptions = [
        (task, name)
        for task in tasks
        for name in re.findall(r"order (?:with|that includes|containing) the ((?:[A-Z]\w+ ?)+)", task.ticket)
    ]
    assert descriptions
    for task, name in descriptions:
        orders = [db["orders"][order_id] for order_id in db["users"][get_caller_id(task)]["orders"]]
        assert sum(name.strip() in [item["name"] for item in order["items"]] for order in orders) == 1


def test_unverified_caller_matches_no_account():
    executor = build_executor(0, "medium")
    unverified_tasks = [
        task for task in executor.dataset.tasks.values() if "identity-failed" in task.categories
    ]
    assert unverified_tasks
    for task in unverified_tasks:
        introduction = task.ticket.splitlines()[0]
        first, last = re.search(r"(?:name is|They are) (\w+) (\w+)\.", introduction).groups()
        lookups = [
            ("find_user_id_by_email", {"email": email}) for email in re.findall(r"\S+@\S+\w", introduction)
        ]
        lookups += [
            ("find_user_id_by_name_zip", {"first_name": first, "last_name": last, "zip": zip_code})
            for zip_code in re.findall(r"zip code (\d+)", introduction)
        ]
        assert lookups
        episode = LocalEpisode(TaskEnvironment(executor, task))
        for tool, arguments in lookups:
            assert episode.call_tool("agent", tool, arguments).content == "Error: User not found"


def test_scenario_uses_second_person_and_ticket_uses_third_person(tasks):
    for task in tasks:
        assert not re.search(r"(?i)\b(they|them|their)\b|[\[\]|{}]", str(task.user_scenario))
        assert not re.search(r"(?i)\b(you|your)\b|[\[\]|{}]", task.ticket)


def test_tasks_have_distinct_writes(executor, tasks):
    counts = Counter(
        str(sorted(str(action.arguments) for action in required_writes))
        for task in tasks
        if (required_writes := list_writes(executor, task))
    )
    assert max(counts.values()) == 1


def list_request_lines(executor):
    return [(task, line) for task in executor.dataset.tasks.values() for line in task.ticket.splitlines()[1:]]


def test_withdrawn_request_has_no_refusal_response():
    withdrawn_texts = [
        line.partition("But when asked to confirm")[0]
        for _, line in list_request_lines(build_executor(1, "hard"))
        if "But when asked to confirm" in line
    ]
    assert withdrawn_texts
    assert [text for text in withdrawn_texts if "still refused" in text] == []
