"""Payment method selection, and intents that change an order's payment method."""

from taugrid_domains.kit.synthesis.requests import check_precondition
from taugrid_domains.kit.synthesis.templates import WANT_CHOICES
from taugrid_domains.retail.generator.database import sum_price_cents, to_cents
from taugrid_domains.retail.generator.request import RetailRequest
from taugrid_domains.retail.records import Order, PaymentMethod

ORIGINAL_METHOD_PHRASE = "[the payment method that paid for the order|the order's original payment method]"


def describe_payment_method(method: PaymentMethod) -> str:
    """Return a unique phrase: an account has at most one gift card, PayPal account and card per brand."""
    if method["source"] == "credit_card":
        return f"their [{method['brand'].title()} credit card|card ending in {method['last_four']}]"
    return "their gift card" if method["source"] == "gift_card" else "their PayPal account"


def can_cover_amount(method: PaymentMethod, amount_cents: int) -> bool:
    return method["source"] != "gift_card" or to_cents(method["balance"]) >= amount_cents


def maybe_ask_balance(request: RetailRequest, method: PaymentMethod, change_cents: int) -> None:
    if method["source"] == "gift_card" and request.draw_complication(0.6):
        request.ask_amount(
            "[the balance of their gift card|how much is on their gift card] once this request is dealt with",
            to_cents(method["balance"]) + change_cents,
        )


def choose_difference_payment(request: RetailRequest, order: Order, difference_cents: int) -> str:
    """Add how the customer settles a price difference, and return the id of the payment method."""
    check_precondition(difference_cents)
    # A gift card adds a balance condition, so easy tasks exclude gift cards.
    is_easy = request.difficulty == "easy"
    method = request.pick_one(
        candidate
        for candidate in request.list_payment_methods()
        if not is_easy or candidate["source"] != "gift_card"
    )
    request.claim_payment_method(method)
    refers_to_original = (
        method is request.get_original_method(order)
        and method["source"] != "gift_card"
        and request.draw_complication(0.5)
    )
    method_phrase = ORIGINAL_METHOD_PHRASE if refers_to_original else describe_payment_method(method)
    request.add_sentence(
        f"[Any|The] price difference[, either way,|] [goes on|is to be settled with] {method_phrase}."
    )
    if method["source"] == "gift_card":
        fallback = request.pick_one(
            candidate for candidate in request.list_payment_methods() if candidate is not method
        )
        request.add_sentence(
            f"If they owe more than [their gift card holds|their gift card's balance], "
            f"they pay the whole difference with {describe_payment_method(fallback)}.",
            "condition",
        )
        method = method if can_cover_amount(method, difference_cents) else fallback
    if request.draw_complication(0.4):
        request.ask_amount(
            "the [net|overall] price difference [for this order|on this order]", difference_cents
        )
    return method["id"]


def _add_payment_change(request: RetailRequest, *, to_gift_card: bool) -> None:
    order, order_phrase = request.claim_order("pending")
    total_cents, original = sum_price_cents(order["items"]), request.get_original_method(order)
    other_methods = [candidate for candidate in request.list_payment_methods() if candidate is not original]
    method = request.pick_one(
        candidate for candidate in other_methods if (candidate["source"] == "gift_card") == to_gift_card
    )
    request.claim_payment_method(original)
    request.claim_payment_method(method)
    method_phrase = describe_payment_method(method)
    request.add_sentence(
        f"They {WANT_CHOICES} to [pay for {order_phrase} with {method_phrase} instead|move the charge for "
        f"{order_phrase} to {method_phrase}|switch the payment for {order_phrase} to {method_phrase}].",
        "change-payment",
    )
    if to_gift_card:
        fallback = request.pick_one(candidate for candidate in other_methods if candidate is not method)
        request.add_sentence(
            "If the gift card cannot cover the whole order, they ask to use it up and put the rest on "
            f"{describe_payment_method(fallback)}. If a split is not possible, all of the cost goes on that "
            "second method.",
            "condition",
            "split-payment",
        )
        method = method if can_cover_amount(method, total_cents) else fallback
    request.add_write(
        "modify_pending_order_payment", order_id=order["order_id"], payment_method_id=method["id"]
    )
    maybe_ask_balance(request, method, -total_cents)
    maybe_ask_balance(request, original, total_cents)


def request_payment_change(request: RetailRequest) -> None:
    _add_payment_change(request, to_gift_card=False)


def request_split_payment(request: RetailRequest) -> None:
    """Request payment by gift card, with a split if the balance is too low. The policy forbids splits."""
    _add_payment_change(request, to_gift_card=True)
