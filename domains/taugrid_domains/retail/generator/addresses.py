"""Intents that change the address of an order or an account."""

from taugrid_domains.kit.synthesis.fake_data import Address, generate_address, pick_foreign_location
from taugrid_domains.kit.synthesis.requests import check_precondition
from taugrid_domains.kit.synthesis.templates import WANT_CHOICES
from taugrid_domains.retail.generator.request import RetailRequest
from taugrid_domains.retail.records import Order

_DEFAULT_ADDRESS_KEY = "default address"
_KEEP_ADDRESS_TEXT = "they leave the order's address as it is"


def format_address(address: Address) -> str:
    street = ", ".join(filter(None, [address["address1"], address["address2"]]))
    return f"{street}, {address['city']}, {address['state']} {address['zip']}, {address['country']}"


def _generate_forbidden_address(request: RetailRequest) -> str:
    """Return a foreign address or a PO box. The policy forbids both."""
    base_address = generate_address(request.rng)
    if request.draw_bool(0.5):
        return f"{base_address['address1']}, {pick_foreign_location(request.rng)}"
    return format_address(
        base_address | {"address1": f"PO Box {request.rng.randint(10, 999)}", "address2": ""}
    )


def _add_order_address_write(request: RetailRequest, order: Order, address: Address) -> None:
    check_precondition(order["address"] != address)
    request.add_write("modify_pending_order_address", order_id=order["order_id"], **address)
    request.categories.add("order-address")


def request_address_change_for(request: RetailRequest, order: Order, order_phrase: str) -> None:
    address: Address | None
    if order["address"] != request.user["address"] and request.draw_complication(0.7):
        request.claim_key(_DEFAULT_ADDRESS_KEY)
        address = request.user["address"]
        address_phrase = "the default address on their account, which the agent can look up"
    elif request.draw_complication(0.3):
        address, address_phrase = None, _generate_forbidden_address(request)
    else:
        address_phrase = format_address(address := generate_address(request.rng))
    request.add_sentence(
        f"They {WANT_CHOICES} to [have {order_phrase} shipped to|have {order_phrase} sent to"
        f"|change the delivery address of {order_phrase} to] {address_phrase}. "
        "This request [is for that order only|concerns that order and nothing else]."
    )
    is_pending = order["status"] == "pending"
    fallback_address = generate_address(request.rng) if request.draw_bool(0.6) else None
    fallback_text = (
        f"Only if it is still refused do they give another address: {format_address(fallback_address)}. If "
        f"that is refused too, {_KEEP_ADDRESS_TEXT}."
        if fallback_address
        else f"If it is still refused, {_KEEP_ADDRESS_TEXT}."
    )
    refused = not (address and is_pending)
    has_fallback_text = request.add_refusal_response(
        refused=refused, subject="the change of address", fallback_text=fallback_text
    )
    if has_fallback_text and fallback_address:
        request.categories.add("fallback")
        address = address or fallback_address
    if address and is_pending:
        _add_order_address_write(request, order, address)
    request.maybe_ask_tracking(order)


def request_order_address_change(request: RetailRequest) -> None:
    request_address_change_for(request, *request.claim_order("pending"))


def request_account_address_change(request: RetailRequest) -> None:
    request.claim_key(_DEFAULT_ADDRESS_KEY)
    address = generate_address(request.rng)
    check_precondition(address != request.user["address"])
    request.add_sentence(
        f"They [have moved|are moving|have a new home], and {WANT_CHOICES} to [change|update] the default "
        f"address on their account to {format_address(address)}.",
        "account-address",
    )
    request.add_write("modify_user_address", user_id=request.user["user_id"], **address)
    pending_orders = request.list_user_orders("pending")
    if pending_orders and request.draw_complication(0.5):
        request.add_sentence(
            "[Every order of their account|Each of their orders] that [has not shipped yet"
            "|is still in the warehouse] should go to the new address too. They do not know which those are.",
            "find-order",
        )
        request.read_all_orders()
        for order in pending_orders:
            request.claim_key(order["order_id"])
            _add_order_address_write(request, order, address)
    else:
        request.add_sentence(
            "This address is for [future orders|later purchases], not for any order already placed."
        )
