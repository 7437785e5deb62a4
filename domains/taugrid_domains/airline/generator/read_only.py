"""Intents that must not change the database: questions, and requests about another account."""

from taugrid_domains.airline.generator import rules
from taugrid_domains.airline.generator.formatting import format_cabin, format_date, format_name, format_route
from taugrid_domains.airline.generator.journeys import choose_journey, pick_route
from taugrid_domains.airline.generator.payments import CERTIFICATES_KEY, list_prepaid_methods
from taugrid_domains.airline.generator.request import AirlineRequest
from taugrid_domains.airline.generator.timetable import DAYS_ON_SALE, FARE_RANGES, day_to_date
from taugrid_domains.kit.synthesis.requests import check_precondition


def ask_fare(request: AirlineRequest) -> None:
    request.claim_key("fare question")
    route, cabin, passenger_count = (
        pick_route(request),
        request.pick_one(FARE_RANGES),
        request.rng.randint(2, 4),
    )
    offer, phrase = choose_journey(
        request, route, day_to_date(request.pick_one(DAYS_ON_SALE)), cabin, passenger_count
    )
    # An agent that lists every fare for the date must not state the total by accident.
    departures = [
        flight["dates"][offer.date]
        for journey in request.airline.timetable.get_journeys(route)
        for flight in journey
    ]
    fares = [
        fare
        for departure in departures
        if departure["status"] == "available"
        for fare in departure["prices"].values()
    ]
    check_precondition(offer.fare * passenger_count not in fares)
    request.add_sentence(
        f"They are [pricing|thinking about|looking into] a one-way trip {format_route(route)} on "
        f"{format_date(offer.date)} for {passenger_count} people in {format_cabin(cabin)}, but will not book "
        f"it today. They have in mind {phrase}."
    )
    request.ask_amount(
        "the total fare for the whole party, without bags or insurance", offer.fare * passenger_count
    )


def ask_credit_total(request: AirlineRequest) -> None:
    gift_card, certificates = (
        request.pick_one(list_prepaid_methods(request, "gift_card")),
        list_prepaid_methods(request, "certificate"),
    )
    check_precondition(certificates)
    request.claim_key(gift_card["id"])
    request.claim_key(CERTIFICATES_KEY)
    request.add_sentence("They [have lost track of|are unsure about] the credit on their account.")
    request.ask_amount(
        "what their gift card and any certificates [are worth together|add up to], as one figure",
        sum(int(method["amount"]) for method in [gift_card, *certificates]),
    )


def request_other_account_cancellation(request: AirlineRequest) -> None:
    """Request the cancellation of another customer's reservation, which only its owner may cancel."""
    request.claim_key("another account")
    airline = request.airline
    reservation = request.pick_one(airline.reservations.values())
    check_precondition(reservation["user_id"] != request.caller.user_id)
    check_precondition(
        rules.is_cancellable(reservation, airline.get_flight_statuses(reservation), insured_reason=False)
    )
    owner = format_name(airline.users[reservation["user_id"]]["name"])
    request.add_sentence(
        f"Their [friend|cousin|neighbor|colleague] {owner} made reservation {reservation['reservation_id']} "
        "from a separate account, and has asked them to cancel it after a change of plans. They know "
        "neither the user id nor the date of birth on that account.",
        "other-account",
    )
    request.add_refusal_response(refused=True)
