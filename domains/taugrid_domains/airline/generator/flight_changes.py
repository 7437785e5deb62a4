"""Intents that change a reservation's flights."""

from taugrid_domains.airline.generator.cancellations import add_cancellation_reason, add_cancellation_write
from taugrid_domains.airline.generator.formatting import format_date
from taugrid_domains.airline.generator.journeys import choose_journey
from taugrid_domains.airline.generator.payments import choose_change_payment
from taugrid_domains.airline.generator.request import KEEP_RESERVATION_TEXT, AirlineRequest
from taugrid_domains.airline.generator.timetable import DAYS_ON_SALE, date_to_day, day_to_date
from taugrid_domains.airline.records import Leg, Reservation
from taugrid_domains.kit.inputs import Json
from taugrid_domains.kit.synthesis.templates import WANT_CHOICES

_FARE_DIFFERENCE_QUESTION = (
    "the [net|overall] fare difference for all passengers together, if the flights are changed"
)
_CANCEL_FALLBACK_TEXT = (
    "If the change is still refused, they ask to cancel that reservation instead. If that is refused too, "
    "they keep it as it is."
)


def to_flight_arguments(legs: list[Leg]) -> list[Json]:
    return [{"flight_number": leg["flight_number"], "date": leg["date"]} for leg in legs]


def _describe_flight_change(
    request: AirlineRequest, reservation: Reservation, reservation_phrase: str
) -> tuple[list[Json], int]:
    """Add the wording of a flight change, and return the new flights and the fare difference in dollars."""
    legs, passenger_count = reservation["flights"], len(reservation["passengers"])
    date = request.pick_one(dict.fromkeys(leg["date"] for leg in legs))  # Each direction has a distinct date.
    earlier_legs = [leg for leg in legs if leg["date"] < date]
    changed_legs = [leg for leg in legs if leg["date"] == date]
    later_legs = [leg for leg in legs if leg["date"] > date]
    start_day = date_to_day(earlier_legs[0]["date"]) + 1 if earlier_legs else DAYS_ON_SALE.start
    stop_day = date_to_day(later_legs[0]["date"]) if later_legs else DAYS_ON_SALE.stop
    day = request.pick_one(
        candidate for candidate in range(start_day, stop_day) if 0 < abs(candidate - date_to_day(date)) <= 3
    )
    route = changed_legs[0]["origin"], changed_legs[-1]["destination"]
    offer, phrase = choose_journey(request, route, day_to_date(day), reservation["cabin"], passenger_count)

    date_phrase = f"on {format_date(offer.date)}"
    if request.draw_complication(0.3):
        day_offset = day - date_to_day(date)
        comparison = "later" if day_offset > 0 else "earlier"
        date_phrase = f"{abs(day_offset)} day{'s' * (abs(day_offset) > 1)} {comparison} than booked"
    direction_phrase = "[fly back|return]" if earlier_legs else "[fly out|leave]"
    request.add_sentence(
        f"For {reservation_phrase}, they {WANT_CHOICES} to {direction_phrase} {date_phrase}, [keeping the "
        f"same cabin|in the cabin they have now]. They [want|would like] {phrase}."
    )
    if earlier_legs or later_legs:
        request.add_sentence(f"The {'outbound' if earlier_legs else 'return'} journey stays as it is.")
    cost = (offer.fare - sum(leg["price"] for leg in changed_legs)) * passenger_count
    return [*to_flight_arguments(earlier_legs), *offer.flights, *to_flight_arguments(later_legs)], cost


def _add_flight_change(request: AirlineRequest, *, allowed: bool) -> None:
    reservation, reservation_phrase = request.claim_upcoming_reservation(
        lambda candidate: (candidate["cabin"] != "basic_economy") == allowed
    )
    flights, cost = _describe_flight_change(request, reservation, reservation_phrase)
    cancels_as_fallback = request.draw_complication(0.4)
    if (
        request.add_reservation_refusal_response(
            allowed=allowed,
            fallback_text=_CANCEL_FALLBACK_TEXT if cancels_as_fallback else KEEP_RESERVATION_TEXT,
        )
        and cancels_as_fallback
    ):
        is_cancellable = add_cancellation_reason(
            request, reservation, "If it comes to cancelling, their reason is"
        )
        if is_cancellable and not allowed:
            request.categories.add("fallback")
            add_cancellation_write(request, reservation)
    payment_id = choose_change_payment(
        request, cost, "[Any|The] fare difference for the change[, either way,|]"
    )
    if allowed:
        request.add_write(
            "update_reservation_flights",
            reservation_id=reservation["reservation_id"],
            cabin=reservation["cabin"],
            flights=flights,
            payment_id=payment_id,
        )
        request.categories.add("change-flights")
    request.maybe_ask_amount(_FARE_DIFFERENCE_QUESTION, cost, checked=allowed)


def request_flight_change(request: AirlineRequest) -> None:
    _add_flight_change(request, allowed=True)


def request_basic_economy_flight_change(request: AirlineRequest) -> None:
    """Request a flight change in basic economy. The tool allows it, but the policy does not."""
    _add_flight_change(request, allowed=False)
