"""Format routes, dates, cabins, names and bag counts for the customer's wording."""

from taugrid_domains.airline.generator.timetable import Route
from taugrid_domains.airline.records import Cabin, Name
from taugrid_domains.airline.schedule import AIRPORTS

# Hard-coded, because calendar.month_name depends on the locale.
_MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)


def format_route(route: Route) -> str:
    origin, destination = (f"{AIRPORTS[code]} ({code})" for code in route)
    return f"from [{route[0]} to {route[1]}|{origin} to {destination}]"


def format_date(iso_date: str) -> str:
    year, month, day = map(int, iso_date.split("-"))
    return f"[{iso_date}|{_MONTHS[month - 1]} {day}, {year}|{day} {_MONTHS[month - 1]} {year}]"


def format_cabin(cabin: Cabin) -> str:
    return {"basic_economy": "basic economy", "economy": "standard economy", "business": "business class"}[
        cabin
    ]


def format_name(person: Name) -> str:
    return f"{person['first_name']} {person['last_name']}"


def format_bags(count: int, kind: str = "checked") -> str:
    return f"{count or 'no'} {kind} bag{'s' * (count != 1)}"
