"""Choose a journey, and describe it with a phrase that matches no other journey."""

from collections.abc import Callable
from typing import NamedTuple

from taugrid_domains.airline.generator.request import AirlineRequest
from taugrid_domains.airline.generator.timetable import Journey, Route, get_arrival_time, get_departure_time
from taugrid_domains.airline.records import Cabin, Flight
from taugrid_domains.kit.inputs import Json
from taugrid_domains.kit.synthesis.requests import check_precondition

_ENOUGH_SEATS_PHRASE = (
    "[among those with enough seats in that cabin|counting only those with room in that cabin]"
)


class Offer(NamedTuple):
    journey: Journey
    date: str
    fare: int
    """The fare per passenger, in dollars."""

    @property
    def flights(self) -> list[Json]:
        return [{"flight_number": flight["flight_number"], "date": self.date} for flight in self.journey]


def get_fare(flight: Flight, date: str, cabin: Cabin, passenger_count: int) -> int:
    """Return the fare per passenger, or 0 if the flight is not on sale with enough seats."""
    departure = flight["dates"][date]
    return (
        departure["prices"][cabin]
        if departure["status"] == "available" and departure["available_seats"][cabin] >= passenger_count
        else 0
    )


def _select_unique_best(
    offers: list[Offer], select: Callable[..., int | str], key: Callable[[Offer], int | str]
) -> Offer:
    """Return the offer with the `select` (min or max) value of `key`. Require alternatives and no tie."""
    check_precondition(len(offers) > 1)
    best_value = select(map(key, offers))
    best_offer, *ties = [offer for offer in offers if key(offer) == best_value]
    check_precondition(not ties)
    return best_offer


def _choose_by_comparison(
    request: AirlineRequest, offers: list[Offer], *, nonstop: bool
) -> tuple[Offer, str]:
    kind = "nonstop flight" if nonstop else "one-stop connection"
    request.categories.add("compare-flights")
    criterion = request.pick_one(["fare", "fare", "fare after", "first", "last"])
    if criterion == "first":
        offer, phrase = (
            _select_unique_best(offers, min, lambda candidate: get_arrival_time(candidate.journey)),
            f"the {kind} that [lands|arrives] first",
        )
    elif criterion == "last":
        offer, phrase = (
            _select_unique_best(offers, max, lambda candidate: get_departure_time(candidate.journey)),
            f"the {kind} that [leaves|sets off] last",
        )
    else:
        phrase = f"the [cheapest|lowest-priced] {kind}"
        if criterion == "fare after":
            earliest = f"{request.rng.randint(7, 11):02}:15"
            offers = [candidate for candidate in offers if get_departure_time(candidate.journey) > earliest]
            phrase += f" that [leaves|sets off] after {earliest}"
        offer = _select_unique_best(offers, min, lambda candidate: candidate.fare)
    return offer, f"{phrase}, {_ENOUGH_SEATS_PHRASE}"


def _choose_by_identifier(
    request: AirlineRequest, journeys: list[Journey], offers: list[Offer]
) -> tuple[Offer, str]:
    def describe_journey(journey: Journey) -> str:
        flight_number, departure_time = journey[0]["flight_number"], get_departure_time(journey)
        return f"[flight {flight_number}|the nonstop flight that leaves at {departure_time}]"

    offer = request.pick_one(offers)
    if not request.draw_complication(0.4):
        return offer, describe_journey(offer.journey)
    # Either choice may be the correct one, so the wording does not reveal the outcome.
    unavailable_journeys = [
        journey for journey in journeys if all(journey is not other.journey for other in offers)
    ]
    alternative = request.pick_one(journey for journey in journeys if journey is not offer.journey)
    first, second = (
        (unavailable_journeys[0], offer.journey) if unavailable_journeys else (offer.journey, alternative)
    )
    request.categories.add("fallback")
    return (
        offer,
        f"{describe_journey(first)} or, only if that one is not on sale with enough seats, "
        f"{describe_journey(second)}",
    )


def choose_journey(
    request: AirlineRequest, route: Route, date: str, cabin: Cabin, passenger_count: int
) -> tuple[Offer, str]:
    """Return an offer on `route` and `date`, and a phrase that identifies the offer uniquely."""
    journeys = request.airline.timetable.get_journeys(route)
    nonstop = route in request.airline.timetable.nonstop
    request.claim_flights([(flight["flight_number"], date) for journey in journeys for flight in journey])
    search_tool = "search_direct_flight" if nonstop else "search_onestop_flight"
    request.add_read(search_tool, origin=route[0], destination=route[1], date=date)
    offers = [
        Offer(journey, date, sum(fares))
        for journey in journeys
        if all(fares := [get_fare(flight, date, cabin, passenger_count) for flight in journey])
    ]
    if nonstop and not request.draw_complication(0.55):
        return _choose_by_identifier(request, journeys, offers)
    check_precondition(request.difficulty != "easy")
    return _choose_by_comparison(request, offers, nonstop=nonstop)


def pick_route(request: AirlineRequest) -> Route:
    """Return a route on which the customer has no reservation, so that the route is unambiguous."""
    airline = request.airline
    route = request.rng.choice(
        airline.connecting_routes if request.draw_complication(0.25) else airline.nonstop_routes
    )
    check_precondition(not airline.has_trip(request.user, route))
    return route
