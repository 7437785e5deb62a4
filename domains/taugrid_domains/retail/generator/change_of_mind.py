"""An intent in which the customer withdraws one request at confirmation and makes another."""

from taugrid_domains.retail.generator.addresses import request_order_address_change
from taugrid_domains.retail.generator.exchanges import request_exchange, request_item_change
from taugrid_domains.retail.generator.payments import request_payment_change
from taugrid_domains.retail.generator.read_only import request_shipped_order_change
from taugrid_domains.retail.generator.refunds import (
    request_cancellation,
    request_final_sale_return,
    request_return,
)
from taugrid_domains.retail.generator.request import Intent, RetailRequest

_WITHDRAWN_AND_FINAL_INTENTS: tuple[tuple[Intent, Intent], ...] = (
    (request_cancellation, request_item_change),
    (request_cancellation, request_order_address_change),
    (request_cancellation, request_payment_change),
    (request_order_address_change, request_cancellation),
    (request_item_change, request_cancellation),
    (request_return, request_exchange),
    (request_exchange, request_return),
    (request_exchange, request_final_sale_return),
)


def withdraw_and_replace_request(request: RetailRequest) -> None:
    withdrawn_intent: Intent
    final_intent: Intent
    # A shipped order allows no request to withdraw, so that case needs two different orders.
    if uses_different_orders := request.draw_bool(0.7):
        withdrawn_intent = request.pick_one([request_cancellation, request_order_address_change])
        final_intent = request.pick_one(
            [
                request_cancellation,
                request_order_address_change,
                request_shipped_order_change,
                request_shipped_order_change,
            ]
        )
    else:
        withdrawn_intent, final_intent = request.pick_one(_WITHDRAWN_AND_FINAL_INTENTS)
    claimed_before = set(request.claimed_keys)
    final_intent(request)
    final_order_ids = {request.orders[0]["order_id"]}
    excluded_order_ids = (
        final_order_ids if uses_different_orders else set(request.user["orders"]) - final_order_ids
    )
    withdrawn = request.create_sibling()
    # Disable complications: a refusal response would contradict the withdrawal.
    withdrawn.difficulty = "easy"
    withdrawn.claimed_keys = claimed_before | excluded_order_ids
    withdrawn_intent(withdrawn)
    request.prepend_withdrawn_request(withdrawn)
    request.claimed_keys |= withdrawn.claimed_keys - excluded_order_ids
