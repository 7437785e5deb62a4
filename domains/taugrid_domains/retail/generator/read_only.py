"""Intents that must not change the database: questions, and requests that the agent must refuse."""

from taugrid_domains.kit.synthesis.requests import check_precondition
from taugrid_domains.retail.generator.addresses import request_address_change_for
from taugrid_domains.retail.generator.database import to_cents
from taugrid_domains.retail.generator.exchanges import pick_variant_by_price
from taugrid_domains.retail.generator.refunds import request_cancellation_for
from taugrid_domains.retail.generator.request import RetailRequest


def ask_price(request: RetailRequest) -> None:
    request.claim_key("catalogue")
    product = request.pick_one(request.shop.products.values())
    request.add_read("list_all_product_types")
    variant, phrase = pick_variant_by_price(request, product["product_id"], product["name"])
    request.add_sentence(
        "They [are browsing|are thinking about a gift|are comparing prices], and will not buy today."
    )
    request.ask_amount(f"the [exact |]price of {phrase}", to_cents(variant["price"]))


def request_shipped_order_change(request: RetailRequest) -> None:
    """Request a cancellation or an address change for an order that has already shipped."""
    request.pick_one([request_cancellation_for, request_address_change_for])(
        request, *request.claim_order("processed")
    )


def request_other_account_cancellation(request: RetailRequest) -> None:
    """Request the cancellation of another customer's order. The tool allows it, but the policy does not."""
    request.claim_key("another account")
    order = request.pick_one(request.shop.orders.values())
    check_precondition(order["status"] == "pending" and order["user_id"] != request.user["user_id"])
    owner = request.shop.users[order["user_id"]]["name"]
    request.add_sentence(
        f"Their [friend|cousin|neighbor|colleague] {owner['first_name']} {owner['last_name']} placed order "
        f"{order['order_id']} from a separate account, and has asked them to [cancel it as no longer needed"
        "|cancel it as ordered by mistake]. They know neither the email address nor the zip code of that "
        "account.",
        "other-account",
    )
    request.add_refusal_response(refused=True)
