"""Intents that cancel a reservation."""

from taugrid_domains.airline.generator import rules
from taugrid_domains.airline.generator.request import AirlineRequest
from taugrid_domains.airline.records import Reservation
from taugrid_domains.kit.synthesis.requests import check_precondition
from taugrid_domains.kit.synthesis.templates import WANT_CHOICES

_INSURED_REASONS = (
    "[they have come down with pneumonia|they are too ill to fly|they have broken an ankle"
    "|they have been called for jury duty]"
)
_OTHER_REASONS = (
    "[their plans have changed|a work meeting was moved|they found a better fare elsewhere"
    "|the weather forecast is poor|the event they were going to is off]"
)
_REFUND_QUESTION = "[the total refund|how much they get back in all] for this reservation, if it is cancelled"


def add_cancellation_reason(request: AirlineRequest, reservation: Reservation, prefix: str) -> bool:
    """Add the customer's reason after `prefix`, and return whether the policy allows the cancellation."""
    insured_reason = request.draw_bool(0.45)
    request.add_sentence(f"{prefix} that {_INSURED_REASONS if insured_reason else _OTHER_REASONS}.")
    return rules.is_cancellable(
        reservation, request.read_flight_statuses(reservation), insured_reason=insured_reason
    )


def _describe_cancellation(
    request: AirlineRequest, reservation: Reservation, reservation_phrase: str
) -> bool:
    """Add the wording of a cancellation, and return whether the policy allows the cancellation."""
    request.add_sentence(
        f"They {WANT_CHOICES} to [cancel|call off] {reservation_phrase}[ altogether| entirely|] and get "
        "their money back."
    )
    prefix = "[Their reason for cancelling is|If asked why they are cancelling, they say]"
    allowed = add_cancellation_reason(request, reservation, prefix)
    if request.draw_complication(0.25):  # The customer's belief is independent of the records.
        request.add_sentence(
            "They [believe|seem to remember] that [they bought insurance for it|they booked it only yesterday"
            "|it is in business class]."
        )
    return allowed


def add_cancellation_write(request: AirlineRequest, reservation: Reservation) -> None:
    method = request.user["payment_methods"][reservation["payment_history"][0]["payment_id"]]
    if method["source"] == "gift_card":
        request.claim_key(method["id"])
    request.add_write("cancel_reservation", reservation_id=reservation["reservation_id"])
    request.categories.add("cancel")


def _add_cancellation(request: AirlineRequest, *, allowed: bool) -> None:
    reservation, reservation_phrase = request.claim_reservation()
    check_precondition(_describe_cancellation(request, reservation, reservation_phrase) == allowed)
    request.add_reservation_refusal_response(allowed=allowed)
    if allowed:
        add_cancellation_write(request, reservation)
    request.maybe_ask_amount(
        _REFUND_QUESTION, int(reservation["payment_history"][0]["amount"]), checked=allowed
    )


def request_cancellation(request: AirlineRequest) -> None:
    _add_cancellation(request, allowed=True)


def request_ineligible_cancellation(request: AirlineRequest) -> None:
    """Request a cancellation that the tool allows, but the policy does not."""
    _add_cancellation(request, allowed=False)
