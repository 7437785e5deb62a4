"""Payments and refunds for an order."""

from collections import defaultdict
from typing import Literal

from taugrid_domains.kit import Refusal
from taugrid_domains.retail.records import Order, PaymentMethod, Retail


def get_payment_method(db: Retail, order: Order, method_id: str) -> PaymentMethod:
    """Return a payment method of the order's owner. Raises `Refusal` if `method_id` is unknown."""
    methods = db.users[order["user_id"]]["payment_methods"]
    if method_id not in methods:
        raise Refusal("Payment method not found")
    return methods[method_id]


def require_funds(method: PaymentMethod, amount: float, purpose: str) -> None:
    """Raise `Refusal`, naming `purpose`, if `method` is a gift card with a balance below `amount`."""
    if method["source"] == "gift_card" and method["balance"] < amount:
        raise Refusal("Insufficient gift card balance to pay for {purpose}", purpose=purpose)


def record_transaction(
    order: Order, kind: Literal["payment", "refund"], amount: float, method: PaymentMethod
) -> None:
    """Append a payment or refund to the order's history, and update a gift card's balance."""
    order["payment_history"].append(
        {"transaction_type": kind, "amount": amount, "payment_method_id": method["id"]}
    )
    if method["source"] == "gift_card":
        method["balance"] = round(method["balance"] + (amount if kind == "refund" else -amount), 2)


def compute_net_payments(order: Order) -> list[tuple[str, float]]:
    """Return `(method_id, payments - refunds)` for each payment method with a positive total."""
    totals: defaultdict[str, float] = defaultdict(float)
    for entry in order["payment_history"]:
        sign = 1 if entry["transaction_type"] == "payment" else -1
        totals[entry["payment_method_id"]] += sign * entry["amount"]
    return [(method_id, round(total, 2)) for method_id, total in totals.items() if round(total, 2) > 0]
