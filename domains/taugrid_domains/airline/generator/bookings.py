"""Intents that book a new trip."""

from taugrid_domains.airline.generator import rules
from taugrid_domains.airline.generator.database import compute_extra_fees, to_passenger
from taugrid_domains.airline.generator.formatting import format_bags, format_cabin, format_date, format_route
from taugrid_domains.airline.generator.journeys import Offer, choose_journey, pick_route
from taugrid_domains.airline.generator.passengers import choose_companion
from taugrid_domains.airline.generator.payments import choose_booking_payments
from taugrid_domains.airline.generator.request import AirlineRequest
from taugrid_domains.airline.generator.timetable import DAYS_ON_SALE, FARE_RANGES, Route, day_to_date
from taugrid_domains.airline.records import Cabin, Passenger
from taugrid_domains.kit.synthesis.templates import WANT_CHOICES, join_phrases


def _choose_passengers(request: AirlineRequest) -> tuple[list[Passenger], str]:
    passengers, names = [to_passenger(request.user)], []
    for _ in range(request.pick_one([0, 0, 1, 1, 2])):
        person, phrase = choose_companion(request, passengers)
        passengers.append(person)
        names.append(phrase)
    return passengers, f"They [travel|are flying] {f'with {join_phrases(names)}' if names else 'alone'}."


def _choose_flights(
    request: AirlineRequest, route: Route, cabin: Cabin, passenger_count: int, *, is_round_trip: bool
) -> list[Offer]:
    day = request.pick_one(DAYS_ON_SALE[:-5])
    directions = [("[They leave|They fly out]", route, day)]
    if is_round_trip:
        directions.append(("[They come back|They return]", route[::-1], day + request.rng.randint(2, 5)))
    offers = []
    for prefix, journey_route, journey_day in directions:
        offer, phrase = choose_journey(
            request, journey_route, day_to_date(journey_day), cabin, passenger_count
        )
        request.add_sentence(f"{prefix} on {format_date(offer.date)}, [on|taking] {phrase}.")
        offers.append(offer)
    return offers


def _add_booking(request: AirlineRequest, *, split: bool) -> None:
    request.claim_key("booking")  # At most one: new reservation ids depend on the booking order.
    route, cabin, is_round_trip = pick_route(request), request.pick_one(FARE_RANGES), request.draw_bool(0.4)
    passengers, passengers_text = _choose_passengers(request)
    request.add_sentence(
        f"They {WANT_CHOICES} to [book|buy|reserve] a new "
        f"{'round trip' if is_round_trip else 'one-way trip'} {format_route(route)} in "
        f"{format_cabin(cabin)}. {passengers_text}",
        "book",
    )
    offers = _choose_flights(request, route, cabin, len(passengers), is_round_trip=is_round_trip)
    bag_count, insured = request.rng.randint(0, 2 * len(passengers) + 1), request.draw_bool(0.4)
    request.add_sentence(
        f"The booking [is to have|should include] {format_bags(bag_count)}{' in all' * bool(bag_count)}, and "
        f"they {'[want|take]' if insured else '[do not want|decline]'} insurance. They mention all of this, "
        "and how they pay, before they confirm."
    )
    paid_bag_count = rules.count_paid_bags(request.user, cabin, len(passengers), bag_count)
    price = sum(offer.fare for offer in offers) * len(passengers) + compute_extra_fees(
        len(passengers), paid_bag_count, insured=insured
    )
    request.add_write(
        "book_reservation",
        user_id=request.caller.user_id,
        origin=route[0],
        destination=route[1],
        flight_type="round_trip" if is_round_trip else "one_way",
        cabin=cabin,
        flights=[flight for offer in offers for flight in offer.flights],
        passengers=passengers,
        payment_methods=choose_booking_payments(request, price, split=split),
        total_baggages=bag_count,
        nonfree_baggages=paid_bag_count,
        insurance="yes" if insured else "no",
    )
    if request.draw_complication(0.3):
        request.ask_amount("[the total price of this booking|what this booking costs in all]", price)


def request_booking(request: AirlineRequest) -> None:
    _add_booking(request, split=False)


def request_split_payment_booking(request: AirlineRequest) -> None:
    _add_booking(request, split=True)
