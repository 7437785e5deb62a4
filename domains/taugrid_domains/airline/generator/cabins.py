"""Intents that change a reservation's cabin."""

from taugrid_domains.airline.generator import rules
from taugrid_domains.airline.generator.bags import add_bags_write, draw_bag_increase
from taugrid_domains.airline.generator.flight_changes import to_flight_arguments
from taugrid_domains.airline.generator.formatting import format_cabin
from taugrid_domains.airline.generator.journeys import get_fare
from taugrid_domains.airline.generator.payments import choose_change_payment, pick_card
from taugrid_domains.airline.generator.request import AirlineRequest
from taugrid_domains.airline.itineraries import compute_total_fare
from taugrid_domains.airline.records import Cabin, Reservation
from taugrid_domains.kit.synthesis.requests import check_precondition
from taugrid_domains.kit.synthesis.templates import WANT_CHOICES

_FARE_DIFFERENCE_QUESTION = (
    "the [net|overall] fare difference for all passengers together, if the cabin is changed"
)


def _describe_cabin_change(
    request: AirlineRequest, reservation: Reservation, reservation_phrase: str, cabin: Cabin
) -> int:
    """Add the wording and the reads of a change to `cabin`, and return the fare difference in dollars."""
    passenger_count, fares = len(reservation["passengers"]), []
    for leg in reservation["flights"]:
        request.add_read(
            "search_direct_flight", origin=leg["origin"], destination=leg["destination"], date=leg["date"]
        )
        fares.append(
            get_fare(
                request.airline.timetable.flights[leg["flight_number"]], leg["date"], cabin, passenger_count
            )
        )
    check_precondition(all(fares))
    request.add_sentence(
        f"They {WANT_CHOICES} to [move|switch|change] {reservation_phrase} to {format_cabin(cabin)}, "
        "[on the same flights|without changing any flight]."
    )
    return sum(fares) * passenger_count - compute_total_fare(reservation)


def _add_cabin_write(
    request: AirlineRequest, reservation: Reservation, cabin: Cabin, payment_id: str
) -> None:
    request.add_write(
        "update_reservation_flights",
        reservation_id=reservation["reservation_id"],
        cabin=cabin,
        flights=to_flight_arguments(reservation["flights"]),
        payment_id=payment_id,
    )
    request.categories.add("change-cabin")


def _add_cabin_change(
    request: AirlineRequest, reservation: Reservation, reservation_phrase: str, cabin: Cabin
) -> None:
    allowed = cabin in rules.ALLOWED_CABIN_CHANGES[reservation["cabin"]]
    cost = _describe_cabin_change(request, reservation, reservation_phrase, cabin)
    request.add_reservation_refusal_response(allowed=allowed)
    payment_id = choose_change_payment(request, cost, "[Any|The] fare difference[, either way,|]")
    if allowed:
        _add_cabin_write(request, reservation, cabin, payment_id)
    request.maybe_ask_amount(_FARE_DIFFERENCE_QUESTION, cost, checked=allowed)


def request_cabin_change(request: AirlineRequest) -> None:
    reservation, reservation_phrase = request.claim_upcoming_reservation()
    _add_cabin_change(
        request,
        reservation,
        reservation_phrase,
        request.pick_one(rules.ALLOWED_CABIN_CHANGES[reservation["cabin"]]),
    )


def request_basic_economy_downgrade(request: AirlineRequest) -> None:
    """Request a downgrade to basic economy. The tool allows it, but the policy does not."""
    _add_cabin_change(
        request,
        *request.claim_upcoming_reservation(lambda candidate: candidate["cabin"] != "basic_economy"),
        "basic_economy",
    )


def request_upgrade_within_budget(request: AirlineRequest) -> None:
    reservation, reservation_phrase = request.claim_upcoming_reservation(
        lambda candidate: candidate["cabin"] != "business"
    )
    cabin = request.pick_one(rules.ALLOWED_CABIN_CHANGES[reservation["cabin"]])
    cost = _describe_cabin_change(request, reservation, reservation_phrase, cabin)
    budget = (cost // 50 + request.pick_one([-2, -1, 0, 1, 2, 3])) * 50
    check_precondition(0 < budget != cost)
    total_bag_count, paid_bag_count, bags_phrase = draw_bag_increase(
        request, reservation, reservation["cabin"]
    )
    card_id, card_phrase = pick_card(request)
    request.add_sentence(
        f"They go ahead only if it costs [no more than|at most] ${budget} extra in all. If it costs more, "
        f"they keep their cabin and, only in that case, ask to {bags_phrase} on that reservation. Either way "
        f"they pay with {card_phrase}.",
        "condition",
    )
    if cost < budget:
        _add_cabin_write(request, reservation, cabin, card_id)
    else:
        add_bags_write(request, reservation, total_bag_count, paid_bag_count, card_id)


def request_upgrade_then_bags(request: AirlineRequest) -> None:
    """Request an upgrade and then extra bags, to which the new cabin's free allowance applies."""
    reservation, reservation_phrase = request.claim_upcoming_reservation(
        lambda candidate: candidate["cabin"] != "business" and not candidate["nonfree_baggages"]
    )
    cabin = request.pick_one(rules.ALLOWED_CABIN_CHANGES[reservation["cabin"]])
    _describe_cabin_change(request, reservation, reservation_phrase, cabin)
    total_bag_count, paid_bag_count, bags_phrase = draw_bag_increase(request, reservation, cabin)
    card_id, card_phrase = pick_card(request)
    request.add_sentence(
        f"Once that is done, they ask to {bags_phrase} on the same reservation. They pay for both with "
        f"{card_phrase}."
    )
    _add_cabin_write(request, reservation, cabin, card_id)
    add_bags_write(request, reservation, total_bag_count, paid_bag_count, card_id)
