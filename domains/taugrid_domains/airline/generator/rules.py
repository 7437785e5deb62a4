"""The policy's rules as code. Keep this module consistent with policy.md."""

import datetime

from taugrid_domains.airline.generator.timetable import NOW
from taugrid_domains.airline.records import Cabin, Reservation, User

ALLOWED_CABIN_CHANGES: dict[Cabin, tuple[Cabin, ...]] = {
    "basic_economy": ("economy", "business"),
    "economy": ("business",),
    "business": ("economy",),
}

_FREE_BAGS_BY_CABIN = {"basic_economy": 0, "economy": 1, "business": 2}
_FREE_BAGS_BY_MEMBERSHIP = {"regular": 0, "silver": 1, "gold": 3}
_FREE_CANCELLATION_WINDOW = datetime.timedelta(hours=48)
_MIN_CANCELLABLE_BUSINESS_DATE = "2024-05-20"
_CANCELLATION_DOLLARS, _DELAY_DOLLARS, _GOLD_BONUS_DOLLARS = 120, 70, 40


def count_free_bags(user: User, cabin: Cabin, passenger_count: int) -> int:
    return _FREE_BAGS_BY_CABIN[cabin] * passenger_count + _FREE_BAGS_BY_MEMBERSHIP[user["membership"]]


def count_paid_bags(user: User, cabin: Cabin, passenger_count: int, bag_count: int) -> int:
    return max(0, bag_count - count_free_bags(user, cabin, passenger_count))


def is_cancellable(reservation: Reservation, statuses: list[str], *, insured_reason: bool) -> bool:
    if "flying" in statuses or "landed" in statuses:
        return False
    return (
        NOW - datetime.datetime.fromisoformat(reservation["created_at"]) < _FREE_CANCELLATION_WINDOW
        or "cancelled" in statuses
        or (reservation["insurance"] == "yes" and insured_reason)
        or (
            reservation["cabin"] == "business"
            and reservation["flights"][0]["date"] >= _MIN_CANCELLABLE_BUSINESS_DATE
        )
    )


def compute_compensation(user: User, reservation: Reservation, statuses: list[str]) -> int:
    if "cancelled" in statuses:
        per_passenger = _CANCELLATION_DOLLARS
    elif "delayed" in statuses and reservation["cabin"] != "basic_economy":
        per_passenger = _DELAY_DOLLARS
    else:
        return 0
    return per_passenger * len(reservation["passengers"]) + _GOLD_BONUS_DOLLARS * (
        user["membership"] == "gold"
    )
