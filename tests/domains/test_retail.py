import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.small_shop import (
    AWAY,
    HOME,
    PRICES,
    apply_calls,
    build_address_call,
    build_cancel_call,
    build_exchange_call,
    build_item_change_call,
    build_payment_call,
    build_return_call,
    create_shop_environment,
    read_order,
)

EDITIONS = ["tau1", "tau2", "fresh"]


def run_calls(*calls, edition="fresh"):
    return apply_calls(create_shop_environment(edition), *calls)


def get_reply(episode, tool, **arguments):
    return episode.call_tool("agent", tool, arguments).content


def get_balance(episode, card="gift"):
    return json.loads(get_reply(episode, "get_user_details", user_id="ada"))["payment_methods"][card][
        "balance"
    ]


def get_payment_history(episode):
    return [tuple(entry.values()) for entry in read_order(episode)["payment_history"]]


def get_items(episode):
    return [
        (item["item_id"], item["options"]["color"], item["price"]) for item in read_order(episode)["items"]
    ]


def test_user_lookup_ignores_case_and_uses_the_current_zip_code():
    episode = run_calls(("modify_user_address", {"user_id": "ada", **AWAY, "zip": "97401"}))
    name = {"first_name": "ADA", "last_name": "okoro"}
    assert get_reply(episode, "find_user_id_by_email", email="ada@EXAMPLE.com") == "ada"
    assert get_reply(episode, "find_user_id_by_name_zip", **name, zip="97401") == "ada"
    assert get_reply(episode, "find_user_id_by_name_zip", **name, zip=HOME["zip"]) == "Error: User not found"
    assert read_order(episode)["address"] == HOME


def test_catalog_lookup_by_product_and_by_item():
    episode = run_calls()
    assert get_reply(episode, "list_all_product_types") == '{"Mug": "mug"}'
    product = json.loads(get_reply(episode, "get_product_details", product_id="mug"))
    assert json.loads(get_reply(episode, "get_item_details", item_id="gone")) == product["variants"]["gone"]
    assert get_reply(episode, "get_item_details", item_id="mug") == "Error: Item not found"


def test_gift_card_balance_updates_on_each_payment_and_refund():
    assert get_balance(run_calls(build_payment_call("gift"))) == 4.6
    assert get_balance(run_calls(build_payment_call("gift"), build_cancel_call())) == 25
    assert get_balance(run_calls(build_item_change_call(["red"], ["green"], "gift"))) == 5.1
    assert get_balance(run_calls(build_item_change_call(["blue"], ["red"], "empty")), "empty") == 0.2


def test_exchange_is_recorded_without_a_payment():
    episode = run_calls(build_exchange_call(["red", "blue"], ["green", "red"], "gift"))
    order = read_order(episode, "#delivered")
    assert (order["status"], order["exchange_price_difference"]) == ("exchange requested", 19.7)
    assert (order["exchange_items"], order["exchange_new_items"]) == (["blue", "red"], ["green", "red"])
    assert get_balance(episode) == 25


@pytest.mark.parametrize("method", ["card", "gift"])
def test_return_accepts_the_original_method_or_a_gift_card(method):
    episode = run_calls(build_return_call(["red", "blue"], method))
    order = read_order(episode, "#delivered")
    assert (order["status"], order["return_items"]) == ("return requested", ["blue", "red"])
    assert (order["return_payment_method_id"], get_balance(episode)) == (method, 25)


@pytest.mark.parametrize(
    ("calls", "refusal"),
    [
        ([build_cancel_call("#unknown")], "Order not found"),
        ([build_cancel_call("#processed")], "Non-pending order cannot be cancelled"),
        ([build_cancel_call(reason="too dear")], "Invalid reason"),
        (
            [build_item_change_call(["red"], ["green"]), build_cancel_call()],
            "Non-pending order cannot be cancelled",
        ),
        ([build_address_call("#delivered")], "Non-pending order cannot be modified"),
        ([build_payment_call("card")], "should be different from the current one"),
        ([build_payment_call("theirs")], "Payment method not found"),
        ([build_payment_call("empty")], "Insufficient gift card balance"),
        ([build_payment_call("gift"), build_payment_call("paypal")], "exactly one payment"),
        ([build_item_change_call(["red"], ["green"]), build_payment_call("paypal")], "exactly one payment"),
        (
            [build_item_change_call(["red"], ["green"]), build_item_change_call(["blue"], ["red"])],
            "Non-pending order",
        ),
        ([build_item_change_call(["red", "red"], ["green", "green"])], "red not found"),
        ([build_item_change_call(["red", "blue"], ["green"])], "should match"),
        ([build_item_change_call(["red", "blue"], ["green", "gone"])], "gone not found or available"),
        ([build_item_change_call(["red"], ["teapot"])], "Variant not found"),
        ([build_item_change_call(["red"], ["gold"], "gift")], "Insufficient gift card balance"),
        ([build_exchange_call(["red"], ["gold"], "gift")], "Insufficient gift card balance"),
        (
            [build_exchange_call(["red"], ["green"], order_id="#pending")],
            "Non-delivered order cannot be exchanged",
        ),
        (
            [build_exchange_call(["red"], ["green"]), build_return_call(["blue"])],
            "Non-delivered order cannot be returned",
        ),
        ([build_return_call(["red"], "paypal")], "should be the original payment method"),
        ([build_return_call(["green"])], "Some item not found"),
        ([build_return_call("red")], "Invalid arguments for return_delivered_order_items: item_ids"),
        ([("cancel_pending_order", {"order_id": "#pending"})], "reason: Field required"),
        ([("cancel_pending_order", build_cancel_call()[1] | {"why": ""})], "there is no argument 'why'"),
        ([("modify_user_address", {"user_id": "ada", **AWAY, "zip": 97401})], "zip: Input should be"),
        ([("refund_everything", {})], "Tool 'refund_everything' not found"),
    ],
)
def test_rejected_call_reports_the_reason_and_writes_nothing(calls, refusal):
    episode = run_calls(*calls[:-1])
    before = episode.compute_outcome().changes
    output = episode.call_tool("agent", *calls[-1])
    assert output.error and output.content.startswith("Error: ") and refusal in output.content
    assert output.writes == {}
    assert episode.compute_outcome().changes == before


@pytest.mark.parametrize("edition", EDITIONS)
def test_item_change_applies_the_last_variant_only_in_tau2(edition):
    first_item = ("green", "gold", 500) if edition == "tau2" else ("green", "green", 30)
    episode = run_calls(build_item_change_call(["red", "blue"], ["green", "gold"]), edition=edition)
    assert get_items(episode) == [first_item, ("gold", "gold", 500)]


@pytest.mark.parametrize("edition", EDITIONS)
def test_price_difference_is_rounded_only_in_fresh(edition):
    last_payment = get_payment_history(run_calls(build_item_change_call(["red"], ["blue"]), edition=edition))[
        -1
    ]
    assert last_payment == ("payment", 0.2 if edition == "fresh" else 0.20000000000000107, "card")


@pytest.mark.parametrize("edition", EDITIONS)
def test_crossed_item_swap_takes_effect_only_in_fresh(edition):
    episode = run_calls(build_item_change_call(["red", "blue"], ["blue", "red"]), edition=edition)
    assert [item[0] for item in get_items(episode)] == (
        ["blue", "red"] if edition == "fresh" else ["red", "blue"]
    )


@pytest.mark.parametrize("edition", EDITIONS)
def test_cancellation_refunds_the_net_payment_only_in_fresh(edition):
    refunded_methods = ["gift"] if edition == "fresh" else ["card", "gift", "card"]
    refunds = get_payment_history(
        run_calls(build_payment_call("gift"), build_cancel_call(), edition=edition)
    )[3:]
    assert refunds == [("refund", 20.4, method) for method in refunded_methods]


@pytest.mark.parametrize("edition", EDITIONS)
@pytest.mark.parametrize(
    ("calls", "accepted_in"),
    [
        ([build_item_change_call(["red"], ["red"])], ["tau1"]),
        ([build_item_change_call(["red"], ["green"]), build_address_call()], ["tau2", "fresh"]),
        ([build_return_call([])], ["tau1", "tau2"]),
        ([build_exchange_call([], [])], ["tau1", "tau2"]),
        ([build_item_change_call([], [])], ["tau1", "tau2"]),
    ],
)
def test_call_acceptance_depends_on_the_edition(calls, accepted_in, edition):
    output = run_calls(*calls[:-1], edition=edition).call_tool("agent", *calls[-1])
    assert output.error == (edition not in accepted_in)


def test_tau1_uses_its_refusal_wording_and_does_not_normalize_records():
    tau1, tau2 = run_calls(edition="tau1"), run_calls(edition="tau2")
    assert tau1.call_tool("agent", *build_cancel_call("#unknown")).content == "Error: order not found"
    assert (
        tau1.call_tool("agent", *build_exchange_call(["red"], ["x"])).content
        == "Error: new item x not found or available"
    )
    assert (repr(get_balance(tau1)), repr(get_balance(tau2))) == ("25", "25.0")
    assert "cancel_reason" not in read_order(tau1) and read_order(tau2)["cancel_reason"] is None


colors = st.lists(st.sampled_from(list(PRICES)), min_size=1, max_size=2)
methods = st.sampled_from(["card", "gift", "empty", "paypal"])
pending_calls = st.one_of(
    st.sampled_from([build_cancel_call(), build_address_call()]),
    st.builds(build_payment_call, methods),
    st.builds(build_item_change_call, st.sampled_from([["red"], ["blue"], ["blue", "red"]]), colors, methods),
)


@given(st.lists(pending_calls, max_size=6))
def test_fresh_net_payments_always_equal_the_order_total(calls):
    episode = run_calls()
    for call in calls:
        episode.call_tool("agent", *call)
    paid = dict.fromkeys(["card", "gift", "empty", "paypal"], 0)
    for kind, amount, method in get_payment_history(episode):
        paid[method] += amount if kind == "payment" else -amount
    owed = 0 if read_order(episode)["status"] == "cancelled" else sum(item[2] for item in get_items(episode))
    assert sum(paid.values()) == pytest.approx(owed, abs=1e-9)
    assert 0 <= get_balance(episode) == pytest.approx(25 - paid["gift"])
