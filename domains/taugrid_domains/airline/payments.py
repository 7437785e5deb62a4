"""Payments and refunds for a reservation."""

import math
from typing import Annotated

from pydantic import Field, SkipValidation, TypeAdapter
from typing_extensions import TypedDict

from taugrid_domains.airline import argument_models, editions
from taugrid_domains.airline.records import Airline, Payment, PaymentMethod, Reservation, User
from taugrid_domains.kit import Refusal
from taugrid_domains.kit.editions import ARGUMENTS_UNCHECKED, OBJECTS_VALIDATED
from taugrid_domains.kit.toolkit import MAX_NUMBER, coerce_argument
from taugrid_domains.kit.unchecked import validate_fields

_MAX_HISTORY_LENGTH = 4096
"""Each repeated cancellation doubles a payment history, so the length needs a limit."""

_WHOLE_DOLLARS: TypeAdapter[int] = TypeAdapter(Annotated[int, Field(ge=-MAX_NUMBER, le=MAX_NUMBER)])

MethodId = Annotated[
    str, Field(description="The id of one of the customer's payment methods, like 'credit_card_1234567'.")
]


class PaymentShare(TypedDict):
    payment_id: MethodId
    amount: Annotated[int, SkipValidation, Field(description="What this method pays, in whole dollars.")]


def normalize_amount(db: Airline, amount: float) -> float:
    """Convert a caller's `amount` to its stored form. If types are checked, it must be a positive integer."""
    if db.has(ARGUMENTS_UNCHECKED):
        return amount
    whole_dollars = coerce_argument(_WHOLE_DOLLARS, amount, "amount")
    if whole_dollars <= 0:
        raise Refusal("Amount must be positive")
    return whole_dollars


def convert_shares(db: Airline, shares: list[Payment]) -> list[Payment]:
    """Convert a caller's payment `shares` to their stored form."""
    if db.has(ARGUMENTS_UNCHECKED):
        return shares
    return [{**share, "amount": normalize_amount(db, share["amount"])} for share in shares]


def pay_for_booking(db: Airline, user: User, payments: list[Payment], price: float) -> None:
    """Charge `payments` to the payment methods of `user`. A certificate is consumed entirely.

    Raises:
        Refusal: A method is unknown or has too low a balance, or the amounts do not sum to `price`.
    """
    methods = user["payment_methods"]
    charged_by_method: dict[str, float] = {}
    for payment in payments:
        method_id, amount = payment["payment_id"], payment["amount"]
        if (method := methods.get(method_id)) is None:
            raise Refusal("Payment method {id} not found", id=method_id)
        if not db.has(editions.GIFT_CARD_OVERDRAW):
            amount = charged_by_method[method_id] = charged_by_method.get(method_id, 0) + amount
        if method["source"] != "credit_card" and method["amount"] < amount:
            raise Refusal("Not enough balance in payment method {id}", id=method_id)
    if (paid := _sum_amounts([payment["amount"] for payment in payments])) != price:
        raise Refusal(
            "Payment amount does not add up, total price is {price}, but paid {paid}", price=price, paid=paid
        )
    for payment in payments:
        if (method := methods.get(payment["payment_id"])) is None:
            raise Refusal("Certificate {id} can be used only once", id=payment["payment_id"])
        if method["source"] == "certificate":
            del methods[payment["payment_id"]]
        elif method["source"] == "gift_card":
            method["amount"] -= payment["amount"]


def _sum_amounts(amounts: list[float]) -> float:
    # sum() rounds floats differently before Python 3.12.
    return total if isinstance(total := sum(amounts), int) else math.fsum(amounts)


def pay_for_change(db: Airline, reservation: Reservation, method_id: str, cost: float) -> None:
    """Charge `cost` to the payment method `method_id`. A negative `cost` is a refund."""
    if (method := _get_payment_methods(db, reservation).get(method_id)) is None:
        raise Refusal("Payment method not found")
    if method["source"] == "certificate":
        raise Refusal("Certificate cannot be used to update reservation")
    _charge_if_gift_card(method, cost)
    if cost:
        payment = Payment(payment_id=method_id, amount=cost)
        if db.has(OBJECTS_VALIDATED):
            payment = validate_fields(argument_models.PAYMENT, payment)
        reservation["payment_history"].append(payment)


def refund_all(db: Airline, reservation: Reservation) -> None:
    """Reverse every entry of the payment history. Consumed certificates are not restored."""
    history = reservation["payment_history"]
    if len(history) >= _MAX_HISTORY_LENGTH:
        raise Refusal("The payment history is too long to refund")
    refunds = [Payment(payment_id=entry["payment_id"], amount=-entry["amount"]) for entry in history]
    history.extend(refunds)
    if not db.has(editions.GIFT_CARD_NOT_REFUNDED):
        for method_id, method in _get_payment_methods(db, reservation).items():
            _charge_if_gift_card(
                method, sum(refund["amount"] for refund in refunds if refund["payment_id"] == method_id)
            )


def _get_payment_methods(db: Airline, reservation: Reservation) -> dict[str, PaymentMethod]:
    return db.users.require(reservation["user_id"], "User {id} not found")["payment_methods"]


def _charge_if_gift_card(method: PaymentMethod, amount: float) -> None:
    if method["source"] == "gift_card":
        if method["amount"] < amount:
            raise Refusal("Gift card balance is not enough")
        method["amount"] -= amount
