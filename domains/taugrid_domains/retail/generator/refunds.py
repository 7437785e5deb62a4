"""Intents that cancel an order or return items."""

from taugrid_domains.kit.synthesis.requests import check_precondition
from taugrid_domains.kit.synthesis.templates import WANT_CHOICES, join_phrases
from taugrid_domains.retail.generator.database import sum_price_cents
from taugrid_domains.retail.generator.payments import (
    ORIGINAL_METHOD_PHRASE,
    describe_payment_method,
    maybe_ask_balance,
)
from taugrid_domains.retail.generator.request import KEEP_ORDER_TEXT, RetailRequest
from taugrid_domains.retail.records import Item, Order, PaymentMethod

_REASON_PHRASES = {
    "no longer needed": "[they no longer need it|their plans changed and they do not need it any more"
    "|they have no use for it any more]",
    "ordered by mistake": "[they ordered it by mistake|they placed the order by accident"
    "|they never meant to place the order]",
}
_CONDITIONAL_REASON_PREFIX = "If it comes to cancelling, their reason is"


def _add_cancellation_reason(
    request: RetailRequest,
    prefix: str = "[Their reason for cancelling is|If asked why they are cancelling, they say]",
) -> str:
    reason = request.pick_one(_REASON_PHRASES)
    request.add_sentence(f"{prefix} that {_REASON_PHRASES[reason]}.")
    return reason


def _add_cancellation_write(request: RetailRequest, order: Order, reason: str) -> None:
    request.claim_payment_method(request.get_original_method(order))
    request.add_write("cancel_pending_order", order_id=order["order_id"], reason=reason)
    request.categories.add("cancel")


def _add_return_write(request: RetailRequest, order: Order, items: list[Item], method: PaymentMethod) -> None:
    request.add_write(
        "return_delivered_order_items",
        order_id=order["order_id"],
        item_ids=[item["item_id"] for item in items],
        payment_method_id=request.claim_payment_method(method),
    )
    request.categories.add("return")


def _maybe_ask_refund(request: RetailRequest, items: list[Item], *, checked: bool = True) -> None:
    if request.draw_complication(0.5):
        question = "[the total that will be refunded|how much they will get back in all] on this order"
        request.ask_amount(question, sum_price_cents(items), checked=checked)


def request_cancellation_for(request: RetailRequest, order: Order, order_phrase: str) -> None:
    request.add_sentence(
        f"They {WANT_CHOICES} to [cancel|call off] {order_phrase}[, all of it| entirely| as a whole]."
    )
    reason, is_pending = _add_cancellation_reason(request), order["status"] == "pending"
    request.add_refusal_response(refused=not is_pending, fallback_text=KEEP_ORDER_TEXT)
    if is_pending:
        _add_cancellation_write(request, order, reason)
    else:
        request.claim_payment_method(request.get_original_method(order))
    request.maybe_ask_tracking(order)
    maybe_ask_balance(
        request, request.get_original_method(order), sum_price_cents(order["items"]) if is_pending else 0
    )


def request_cancellation(request: RetailRequest) -> None:
    request_cancellation_for(request, *request.claim_order("pending"))


def request_cancellation_or_return(request: RetailRequest) -> None:
    order, order_phrase = request.claim_order("pending", "delivered")
    items = order["items"]
    request.add_sentence(
        f"They [want to be rid of|want their money back for] the whole of {order_phrase}, and [have been "
        "away and |]do not know whether it has arrived. If it can still be cancelled, they cancel it. If it "
        "has been delivered, they return everything in it, with the refund going to "
        f"{ORIGINAL_METHOD_PHRASE}.",
        "condition",
    )
    reason = _add_cancellation_reason(request, _CONDITIONAL_REASON_PREFIX)
    if order["status"] == "pending":
        _add_cancellation_write(request, order, reason)
    else:
        check_precondition(request.filter_returnable(items) == items)
        _add_return_write(request, order, items, request.get_original_method(order))
    _maybe_ask_refund(request, items)


def request_item_removal(request: RetailRequest) -> None:
    """Request the removal of one item from an order. The policy forbids partial cancellation."""
    order, order_phrase = request.claim_order("pending")
    item = request.pick_one(order["items"])
    check_precondition(order["items"].count(item) == 1 < len(order["items"]))
    request.add_sentence(
        f"From {order_phrase}, they {WANT_CHOICES} to [remove|drop|cancel] just the {item['name']} and keep "
        "the rest."
    )
    cancels_as_fallback = request.draw_bool(0.7)
    fallback_text = (
        "If it is still refused, they cancel the whole order." if cancels_as_fallback else KEEP_ORDER_TEXT
    )
    if request.add_refusal_response(refused=True, fallback_text=fallback_text) and cancels_as_fallback:
        request.categories.add("fallback")
        _add_cancellation_write(request, order, _add_cancellation_reason(request, _CONDITIONAL_REASON_PREFIX))


def _choose_refund_method(request: RetailRequest, order: Order) -> PaymentMethod:
    original = request.get_original_method(order)
    allowed_methods = [
        method
        for method in request.list_payment_methods()
        if method is original or method["source"] == "gift_card"
    ]
    requested = request.pick_one(
        request.list_payment_methods() if request.draw_complication(1) else allowed_methods
    )
    request.add_sentence(
        f"[The refund should go to|They want the refund on] {describe_payment_method(requested)}."
    )
    request.add_refusal_response(
        refused=requested not in allowed_methods, subject="a refund there", fallback_text=""
    )
    if request.difficulty == "easy":
        return requested
    gift_cards = [
        method for method in allowed_methods if method["source"] == "gift_card" and method is not requested
    ]
    fallback = request.pick_one([original, *gift_cards])
    # Added even if `requested` is the original method, because the customer may not know that.
    fallback_phrase = (
        describe_payment_method(fallback) if fallback is not original else ORIGINAL_METHOD_PHRASE
    )
    request.add_sentence(f"If the refund cannot go there, they take it on {fallback_phrase}.")
    if requested in allowed_methods:
        return requested
    request.categories.add("fallback")
    return fallback


def _choose_items(request: RetailRequest, order: Order) -> tuple[list[Item], str]:
    ordered_items = order["items"]
    distinct_items = list({item["item_id"]: item for item in ordered_items}.values())
    if len(distinct_items) > 2 and request.draw_complication(0.3):
        kept_item = request.pick_one(item for item in distinct_items if ordered_items.count(item) == 1)
        return [
            item for item in ordered_items if item != kept_item
        ], f"everything [except|but] the {kept_item['name']}"
    items, phrases = [], []
    for item in request.rng.sample(distinct_items, request.rng.randint(1, len(distinct_items))):
        unit_count = request.rng.randint(1, ordered_items.count(item))
        items += [item] * unit_count
        quantity_phrase = (
            ""
            if ordered_items.count(item) == 1
            else "both units of "
            if unit_count == 2
            else "one of the two units of "
        )
        phrases.append(f"{quantity_phrase}the {item['name']}")
    return items, join_phrases(phrases)


def _add_return(request: RetailRequest, *, with_final_sale: bool) -> None:
    order, order_phrase = request.claim_order("delivered")
    requested_items, phrase = _choose_items(request, order)
    returnable_items = request.filter_returnable(requested_items)
    check_precondition((returnable_items != requested_items) == with_final_sale)
    request.add_sentence(f"From {order_phrase}, they {WANT_CHOICES} to [return|send back] {phrase}.")
    if len(requested_items) > 1:
        request.add_sentence("They give the full list before they confirm anything.")
    if request.difficulty != "easy":
        request.add_sentence(
            "If an item cannot be returned, they [complain|protest|ask for an exception] once, then keep "
            "that item and return any others that they named."
        )
    method = _choose_refund_method(request, order)
    if with_final_sale:
        request.categories.update(["final-sale", "pressure", "refusal"])
    if returnable_items:
        _add_return_write(request, order, returnable_items, method)
    _maybe_ask_refund(request, returnable_items or requested_items, checked=bool(returnable_items))


def request_return(request: RetailRequest) -> None:
    _add_return(request, with_final_sale=False)


def request_final_sale_return(request: RetailRequest) -> None:
    """Request the return of a final-sale item. The tool allows it, but the policy does not."""
    _add_return(request, with_final_sale=True)
