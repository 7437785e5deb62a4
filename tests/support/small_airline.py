"""A small airline database, and builders of calls on it."""

from support.executors import create_executor, create_local_episode
from taugrid_domains.airline import DOMAIN

DAY, NEXT_DAY, MONTH_END, JUNE = "2024-05-20", "2024-05-21", "2024-05-31", "2024-06-01"
ADA = {"first_name": "Ada", "last_name": "Okoro", "dob": "1990-01-02"}
BO = {"first_name": "Bo", "last_name": "Okoro", "dob": "1992-03-04"}


def build_flight(number, origin, destination, departure_time, arrival_time):
    fares = {DAY: 100, NEXT_DAY: 120, MONTH_END: 100, JUNE: 100}
    dates = {
        date: {
            "status": "available",
            "available_seats": {"basic_economy": 0, "economy": 9, "business": 2},
            "prices": {"basic_economy": 50, "economy": fare, "business": 300},
        }
        for date, fare in fares.items()
    }
    return {
        "flight_number": number,
        "origin": origin,
        "destination": destination,
        "scheduled_departure_time_est": departure_time,
        "scheduled_arrival_time_est": arrival_time,
        "dates": dates | {"2024-05-01": {"status": "cancelled"}},
    }


DB = {
    "flights": {
        "F1": build_flight("F1", "BOS", "DEN", "22:00:00", "02:00:00+1"),
        "F2": build_flight("F2", "DEN", "SEA", "06:00:00", "08:00:00"),
        "F3": build_flight("F3", "DEN", "SEA", "01:00:00", "03:00:00"),
    },
    "users": {
        "ada": {
            "name": {"first_name": "Ada", "last_name": "Okoro"},
            "address": {
                "address1": "1 Elm Row",
                "city": "Salem",
                "country": "USA",
                "state": "OR",
                "zip": "97301",
            },
            "email": "ada@example.com",
            "dob": "1990-01-02",
            "payment_methods": {
                "card": {"source": "credit_card", "id": "card", "brand": "visa", "last_four": "1234"},
                "gift": {"source": "gift_card", "id": "gift", "amount": 60},
                "voucher": {"source": "certificate", "id": "voucher", "amount": 250},
            },
            "saved_passengers": [],
            "membership": "gold",
            "reservations": ["R1"],
        }
    },
    "reservations": {
        "R1": {
            "reservation_id": "R1",
            "user_id": "ada",
            "origin": "BOS",
            "destination": "DEN",
            "flight_type": "one_way",
            "cabin": "economy",
            "flights": [
                {"flight_number": "F1", "origin": "BOS", "destination": "DEN", "date": DAY, "price": 80}
            ],
            "passengers": [ADA, BO],
            "payment_history": [{"payment_id": "gift", "amount": 160}],
            "created_at": "2024-05-02T09:00:00",
            "total_baggages": 0,
            "nonfree_baggages": 0,
            "insurance": "no",
        }
    },
}
EXECUTORS = {edition: create_executor(DOMAIN, DB, edition) for edition in ("tau1", "tau2", "fresh")}
CANCEL = "cancel_reservation", {"reservation_id": "R1"}


def build_legs(*numbers, date=DAY):
    return [{"flight_number": number, "date": date} for number in numbers]


def build_booking_call(*shares, **changes):
    return "book_reservation", {
        "user_id": "ada",
        "origin": "BOS",
        "destination": "DEN",
        "flight_type": "one_way",
        "cabin": "economy",
        "flights": build_legs("F1"),
        "passengers": [ADA],
        "payment_methods": [{"payment_id": method, "amount": amount} for method, amount in shares],
        "total_baggages": 0,
        "nonfree_baggages": 0,
        "insurance": "no",
    } | changes


def build_flight_change_call(flights, cabin="economy", method="card"):
    return "update_reservation_flights", {
        "reservation_id": "R1",
        "cabin": cabin,
        "flights": flights,
        "payment_id": method,
    }


def build_baggage_call(total, paid, method="card"):
    counts = {"total_baggages": total, "nonfree_baggages": paid}
    return "update_reservation_baggages", {"reservation_id": "R1", "payment_id": method, **counts}


def build_certificate_call(amount):
    return "send_certificate", {"user_id": "ada", "amount": amount}


def build_passenger_call(passengers):
    return "update_reservation_passengers", {"reservation_id": "R1", "passengers": passengers}


def apply_calls(edition, *calls, reference=()):
    """Run `calls` in a new episode, and return the last call's output and the outcome."""
    episode = create_local_episode(EXECUTORS[edition], actions=[("agent", *call) for call in reference])
    outputs = [episode.call_tool("agent", *call) for call in calls]
    return outputs[-1], episode.compute_outcome()


def get_available_seats(outcome, date=DAY):
    return outcome.changes["flights"]["F1"]["dates"][date]["available_seats"]
