"""The airline's airports, and flight search."""

import datetime

from taugrid_domains.airline import editions
from taugrid_domains.airline.records import Airline, Departure, Flight
from taugrid_domains.kit import Refusal
from taugrid_domains.kit.editions import RECORDS_KEPT_AS_GIVEN
from taugrid_domains.kit.inputs import Json

NOW = "2024-05-15T15:00:00"
NEXT_DAY = "+1"

AIRPORTS = {
    "SFO": "San Francisco",
    "JFK": "New York",
    "LAX": "Los Angeles",
    "ORD": "Chicago",
    "DFW": "Dallas",
    "DEN": "Denver",
    "SEA": "Seattle",
    "ATL": "Atlanta",
    "MIA": "Miami",
    "BOS": "Boston",
    "PHX": "Phoenix",
    "IAH": "Houston",
    "LAS": "Las Vegas",
    "MCO": "Orlando",
    "EWR": "Newark",
    "CLT": "Charlotte",
    "MSP": "Minneapolis",
    "DTW": "Detroit",
    "PHL": "Philadelphia",
    "LGA": "LaGuardia",
}

_OFFER_FIELDS = (
    "flight_number",
    "origin",
    "destination",
    "status",
    "scheduled_departure_time_est",
    "scheduled_arrival_time_est",
    "date",
    "available_seats",
    "prices",
)


def get_departure(db: Airline, flight_number: str, date: str) -> Departure:
    dates = db.flights.require(flight_number, "Flight {id} not found")["dates"]
    if date not in dates:
        raise Refusal("Flight {id} not found on date {date}", id=flight_number, date=date)
    return dates[date]


def find_direct_flights(db: Airline, origin: str, destination: str, date: str) -> list[Json]:
    include_date = not db.has(editions.DIRECT_FLIGHTS_UNDATED)
    flights = _find_flights(db, _normalize_airport(db, origin), _normalize_airport(db, destination))
    return [
        _build_offer(db, flight, date, include_date=include_date)
        for flight in flights
        if _is_on_sale(flight, date)
    ]


def find_one_stop_flights(db: Airline, origin: str, destination: str, date: str) -> list[list[Json]]:
    inbound_flights = _find_flights(db, None, _normalize_airport(db, destination))
    pairs = [
        (first, second)
        for first in _find_flights(db, _normalize_airport(db, origin), None)
        if db.has(editions.ONESTOP_READS_ANY_DATE) or _is_on_sale(first, date)
        for second in inbound_flights
        if second["origin"] == first["destination"]
    ]
    journeys = []
    for first, second in pairs:
        onward_date = _get_next_date(db, date) if NEXT_DAY in first["scheduled_arrival_time_est"] else date
        if (
            _is_valid_connection(db, first, second)
            and _is_on_sale(first, date)
            and _is_on_sale(second, onward_date)
        ):
            fares_date = date if db.has(editions.ONESTOP_SHOWS_FIRST_DAY) else onward_date
            journeys.append(
                [_build_offer(db, first, date), _build_offer(db, second, fares_date) | {"date": onward_date}]
            )
    return journeys


def _normalize_airport(db: Airline, code: str | None) -> str | None:
    """Map a null `code` (an unchecked argument) to "", which matches no airport, except in τ²."""
    return "" if code is None and not db.has(editions.NULL_MATCHES_ANY_AIRPORT) else code


def _get_route_keys(flight: Flight) -> list[tuple[str | None, str | None]]:
    origin, destination = flight["origin"], flight["destination"]
    return [(origin, destination), (origin, None), (None, destination), (None, None)]


def _find_flights(db: Airline, origin: str | None, destination: str | None) -> list[Flight]:
    """Return the flights on a route. None matches any airport."""
    return [
        db.flights[flight_number] for flight_number in db.flights.find(_get_route_keys, (origin, destination))
    ]


def _is_on_sale(flight: Flight, date: str) -> bool:
    return date in flight["dates"] and flight["dates"][date]["status"] == "available"


def _get_next_date(db: Airline, date: str) -> str:
    try:
        if db.has(editions.ONESTOP_OVERNIGHT):
            return f"2024-05-{int(date[-2:]) + 1}"
        return str(datetime.date.fromisoformat(date) + datetime.timedelta(days=1))
    except ValueError:
        raise Refusal("Date {date} is not of the form YYYY-MM-DD", date=date) from None


def _is_valid_connection(db: Airline, first: Flight, second: Flight) -> bool:
    arrival_time, departure_time = first["scheduled_arrival_time_est"], second["scheduled_departure_time_est"]
    return (
        departure_time >= arrival_time
        if db.has(editions.ONESTOP_OVERNIGHT)
        else departure_time > arrival_time.removesuffix(NEXT_DAY)
    )


def _build_offer(db: Airline, flight: Flight, date: str, *, include_date: bool = True) -> Json:
    offer: Json = {
        **flight,
        **get_departure(db, flight["flight_number"], date),
        **({"date": date} if include_date else {}),
    }
    del offer["dates"]
    return offer if db.has(RECORDS_KEPT_AS_GIVEN) else {field: offer.get(field) for field in _OFFER_FIELDS}
