"""Generate an airline's flights: a hub-and-spoke network with daily departures around today."""

import datetime
from itertools import combinations
from random import Random

from taugrid_domains.airline import schedule
from taugrid_domains.airline.records import Cabin, Departure, Flight, OffSale, OnSale

NOW = datetime.datetime.fromisoformat(schedule.NOW)
TODAY = NOW.day
DAYS = range(TODAY - 3, TODAY + 14)
DAYS_ON_SALE = range(TODAY + 1, DAYS.stop)
FARE_RANGES: dict[Cabin, tuple[int, int]] = {
    "basic_economy": (59, 129),
    "economy": (139, 289),
    "business": (379, 899),
}

Route = tuple[str, str]
Journey = tuple[Flight, ...]
"""A nonstop flight or two connecting flights. No flight crosses midnight, so a journey has one date."""

_HUB_COUNT = 4
# Each route has one flight in each window. The unit is half hours since midnight.
_DEPARTURE_WINDOWS = ((12, 19), (22, 29), (32, 38))


def day_to_date(day: int) -> str:
    return f"{NOW.year}-{NOW.month:02}-{day:02}"


def date_to_day(date: str) -> int:
    return int(date[-2:])


def get_departure_time(journey: Journey) -> str:
    return journey[0]["scheduled_departure_time_est"][:5]


def get_arrival_time(journey: Journey) -> str:
    return journey[-1]["scheduled_arrival_time_est"][:5]


def _format_time(half_hours: int) -> str:
    return f"{half_hours // 2:02}:{half_hours % 2 * 30:02}:00"


class Timetable:
    def __init__(self, rng: Random) -> None:
        self._rng = rng
        airports = rng.sample(list(schedule.AIRPORTS), len(schedule.AIRPORTS))
        hubs, spokes = airports[:_HUB_COUNT], airports[_HUB_COUNT:]
        links = [*combinations(hubs, 2), *((spoke, hub) for spoke in spokes for hub in rng.sample(hubs, 2))]
        flight_numbers = iter(rng.sample(range(1, 1000), 2 * len(links) * len(_DEPARTURE_WINDOWS)))
        self.nonstop: dict[Route, list[Journey]] = {}
        for airport, other_airport in links:
            duration = rng.randint(3, 8)
            for route in ((airport, other_airport), (other_airport, airport)):
                self.nonstop[route] = [
                    (self._generate_flight(next(flight_numbers), route, rng.randint(*window), duration),)
                    for window in _DEPARTURE_WINDOWS
                ]
        flights = [flight for journeys in self.nonstop.values() for (flight,) in journeys]
        self.flights = {flight["flight_number"]: flight for flight in flights}
        self.connecting = self._find_connections(flights)

    def get_journeys(self, route: Route) -> list[Journey]:
        """Return the nonstop flights on `route`, or its connections if there is no nonstop flight."""
        return self.nonstop.get(route) or self.connecting[route]

    def _find_connections(self, flights: list[Flight]) -> dict[Route, list[Journey]]:
        connections: dict[Route, list[Journey]] = {}
        for first in flights:
            for second in flights:
                if first["destination"] == second["origin"] and get_arrival_time(
                    (first,)
                ) < get_departure_time((second,)):
                    route = first["origin"], second["destination"]
                    if route[0] != route[1] and route not in self.nonstop:
                        connections.setdefault(route, []).append((first, second))
        return {route: journeys for route, journeys in connections.items() if route[::-1] in connections}

    def _generate_flight(self, number: int, route: Route, start: int, duration: int) -> Flight:
        """Return a flight. `start` and `duration` are in half hours."""
        times = _format_time(start), _format_time(start + duration)
        return Flight(
            flight_number=f"HAT{number:03}",
            origin=route[0],
            destination=route[1],
            scheduled_departure_time_est=times[0],
            scheduled_arrival_time_est=times[1],
            dates={day_to_date(day): self._generate_departure(day, *times) for day in DAYS},
        )

    def _generate_departure(self, day: int, start: str, end: str) -> Departure:
        rng = self._rng
        if rng.random() < 0.02:
            return OffSale(status="cancelled")
        if day > TODAY:
            return OnSale(
                status="available",
                available_seats={cabin: rng.randint(0, 19) for cabin in FARE_RANGES},
                prices={cabin: rng.randint(*fare_range) for cabin, fare_range in FARE_RANGES.items()},
            )
        if f"{day_to_date(day)}T{end}" <= schedule.NOW:
            return OffSale(status="landed")
        if f"{day_to_date(day)}T{start}" <= schedule.NOW:
            return OffSale(status="flying")
        return OffSale(status="delayed" if rng.random() < 0.6 else "on time")
