"""A minimal retail dataset, in any edition."""

import json
from functools import cache

from taugrid_domains.kit.dataset import Dataset
from taugrid_domains.kit.generation import pack
from taugrid_domains.kit.runtime.environment import LocalEpisode, TaskEnvironment
from taugrid_domains.kit.runtime.executor import ToolExecutor
from taugrid_domains.kit.tasks import Task
from taugrid_domains.retail import DOMAIN

HOME = {
    "address1": "1 Ferry Road",
    "address2": "",
    "city": "Reno",
    "country": "USA",
    "state": "NV",
    "zip": "89501",
}
AWAY = HOME | {"address1": "2 Wharf Street"}
PRICES = {"red": 10.1, "blue": 10.3, "green": 30.0, "gold": 500.0, "gone": 9.0}
TASK = {"id": "0", "user_scenario": {"instructions": "You want help."}}


def _build_mug(color):
    return {"item_id": color, "options": {"color": color}, "price": PRICES[color]}


def _build_order(order_id, status):
    return {
        "order_id": order_id,
        "user_id": "ada",
        "address": HOME,
        "items": [{"name": "Mug", "product_id": "mug"} | _build_mug(color) for color in ("red", "blue")],
        "status": status,
        "fulfillments": [],
        "payment_history": [{"transaction_type": "payment", "amount": 20.4, "payment_method_id": "card"}],
    }


DB = {
    "products": {
        "mug": {
            "name": "Mug",
            "product_id": "mug",
            "variants": {color: _build_mug(color) | {"available": color != "gone"} for color in PRICES},
        }
    },
    "users": {
        "ada": {
            "user_id": "ada",
            "name": {"first_name": "Ada", "last_name": "Okoro"},
            "address": HOME,
            "email": "Ada@example.com",
            "payment_methods": {
                "card": {"source": "credit_card", "id": "card", "brand": "visa", "last_four": "1234"},
                "gift": {"source": "gift_card", "id": "gift", "balance": 25},
                "empty": {"source": "gift_card", "id": "empty", "balance": 0},
                "paypal": {"source": "paypal", "id": "paypal"},
            },
            "orders": ["#pending", "#processed", "#delivered"],
        }
    },
    "orders": {
        f"#{status}": _build_order(f"#{status}", status) for status in ("pending", "processed", "delivered")
    },
}


@cache
def create_shop_executor(edition="fresh"):
    files = pack(DOMAIN, db=DB, tasks=[TASK], splits={"base": ["0"]}, policy="Be kind.\nBe quick.\n").files
    manifest = {"name": "small", "domain": "retail", "edition": edition}
    return ToolExecutor(Dataset(files | {"dataset.json": json.dumps(manifest).encode()}, "small"))


def create_shop_environment(edition="fresh", reference=(), **task):
    """`reference` is the task's solution, as (tool, arguments) pairs."""
    criteria = {"actions": [{"name": tool, "arguments": arguments} for tool, arguments in reference]}
    return TaskEnvironment(
        create_shop_executor(edition), Task.model_validate(TASK | {"evaluation_criteria": criteria} | task)
    )


def apply_calls(environment, *calls):
    """Return a new episode after applying `calls`, each of which must succeed."""
    episode = LocalEpisode(environment)
    for call in calls:
        output = episode.call_tool("agent", *call)
        assert not output.error, output.content
    return episode


def read_order(episode, order_id="#pending"):
    return json.loads(episode.call_tool("agent", "get_order_details", {"order_id": order_id}).content)


def build_cancel_call(order_id="#pending", reason="no longer needed"):
    return "cancel_pending_order", {"order_id": order_id, "reason": reason}


def build_address_call(order_id="#pending"):
    return "modify_pending_order_address", {"order_id": order_id, **AWAY}


def build_payment_call(method, order_id="#pending"):
    return "modify_pending_order_payment", {"order_id": order_id, "payment_method_id": method}


def build_return_call(items, method="card", order_id="#delivered"):
    return "return_delivered_order_items", {
        "order_id": order_id,
        "item_ids": items,
        "payment_method_id": method,
    }


def build_item_change_call(old, new, method="card", order_id="#pending"):
    return "modify_pending_order_items", build_return_call(old, method, order_id)[1] | {"new_item_ids": new}


def build_exchange_call(old, new, method="card", order_id="#delivered"):
    return "exchange_delivered_order_items", build_item_change_call(old, new, method, order_id)[1]
