"""Generate an airline's database: a timetable, customers and reservations."""

import datetime
from random import Random
from string import ascii_uppercase

from taugrid_domains.airline.generator import rules
from taugrid_domains.airline.generator.timetable import (
    DAYS,
    FARE_RANGES,
    NOW,
    TODAY,
    Journey,
    Route,
    Timetable,
    day_to_date,
)
from taugrid_domains.airline.itineraries import compute_total_fare
from taugrid_domains.airline.records import Address, Cabin, Leg, Passenger, PaymentMethod, Reservation, User
from taugrid_domains.airline.tools import BAG_FEE, INSURANCE_FEE
from taugrid_domains.kit.synthesis import fake_data as people

NUM_USERS = 400

_NUM_COMPANION_NAMES = 1000
_DISRUPTED_STATUSES = ("cancelled", "delayed")


def to_passenger(user: User) -> Passenger:
    return Passenger(**user["name"], dob=user["dob"])


def compute_extra_fees(passenger_count: int, paid_bag_count: int, *, insured: bool) -> int:
    return BAG_FEE * paid_bag_count + INSURANCE_FEE * passenger_count * insured


class Airline:
    def __init__(self, rng: Random) -> None:
        self._rng = rng
        self._generate_number = people.UniqueNumberGenerator(rng)
        self.timetable = Timetable(rng)
        self.nonstop_routes = list(self.timetable.nonstop)
        self.connecting_routes = list(self.timetable.connecting)
        self._disrupted_departures = [
            (journey, day)
            for journeys in self.timetable.nonstop.values()
            for journey in journeys
            for day in DAYS[:-6]
            if journey[0]["dates"][day_to_date(day)]["status"] in _DISRUPTED_STATUSES
        ]
        # Companions and customers have distinct names, so no customer is on another's reservation.
        names = people.sample_distinct_names(rng, NUM_USERS + _NUM_COMPANION_NAMES)
        self._companion_names = names[NUM_USERS:]
        self.users = dict(self._generate_user(*name) for name in names[:NUM_USERS])
        self.reservations: dict[str, Reservation] = {}
        for user_id, user in self.users.items():
            for _ in range(rng.randint(2, 5)):
                self._add_reservation(user_id, user)

    def generate_companion(self, rng: Random, existing: list[Passenger]) -> Passenger:
        """Return a passenger whose first name differs from every first name in `existing`."""
        used_first_names = [passenger["first_name"] for passenger in existing]
        while (name := rng.choice(self._companion_names))[0] in used_first_names:
            pass
        return Passenger(first_name=name[0], last_name=name[1], dob=people.generate_birth_date(rng))

    def has_trip(self, user: User, route: Route) -> bool:
        """Return whether `user` has a trip on `route`, in either direction.

        A customer has at most one trip per airport pair, so the pair identifies the reservation.
        """
        reservations = (self.reservations[reservation_id] for reservation_id in user["reservations"])
        return any(
            {reservation["origin"], reservation["destination"]} == set(route) for reservation in reservations
        )

    def get_flight_statuses(self, reservation: Reservation) -> list[str]:
        flights = self.timetable.flights
        return [
            flights[leg["flight_number"]]["dates"][leg["date"]]["status"] for leg in reservation["flights"]
        ]

    def _generate_user(self, first_name: str, last_name: str) -> tuple[str, User]:
        rng = self._rng
        user_id = f"{first_name}_{last_name}_{self._generate_number(4)}".lower()
        user = User(
            user_id=user_id,
            name={"first_name": first_name, "last_name": last_name},
            address=Address(**people.generate_address(rng)),
            email=people.generate_email(rng, first_name, last_name),
            dob=people.generate_birth_date(rng),
            payment_methods={method["id"]: method for method in self._generate_payment_methods()},
            saved_passengers=[],
            membership=rng.choice(("regular", "regular", "silver", "gold")),
            reservations=[],
        )
        for _ in range(rng.randint(1, 3)):
            user["saved_passengers"].append(
                self.generate_companion(rng, [to_passenger(user), *user["saved_passengers"]])
            )
        return user_id, user

    def _generate_payment_methods(self) -> list[PaymentMethod]:
        """Return credit cards of distinct brands, at most one gift card, and distinct certificates."""
        rng, generate_number = self._rng, self._generate_number
        methods: list[PaymentMethod] = [
            {
                "source": "credit_card",
                "id": f"credit_card_{generate_number(7)}",
                "brand": brand,
                "last_four": generate_number(4),
            }
            for brand in rng.sample(people.CARD_BRANDS, rng.randint(1, 2))
        ]
        if rng.random() < 0.65:
            balance = rng.randint(20, rng.choice([150, 900]))
            methods.append(
                {"source": "gift_card", "id": f"gift_card_{generate_number(7)}", "amount": balance}
            )
        # Eight digits avoid collisions with the ids of newly issued certificates.
        for value in rng.sample(range(50, 325, 25), rng.randint(0, 2)):
            methods.append(
                {"source": "certificate", "id": f"certificate_{generate_number(8)}", "amount": value}
            )
        rng.shuffle(methods)
        return methods

    def _draw_undisrupted_journey(self, route: Route, day: int) -> Journey | None:
        """Draw one journey, and return None if any of its flights is cancelled or delayed on `day`."""
        journey = self._rng.choice(self.timetable.get_journeys(route))
        statuses = [flight["dates"][day_to_date(day)]["status"] for flight in journey]
        return None if any(status in _DISRUPTED_STATUSES for status in statuses) else journey

    def _draw_outbound_journey(self) -> tuple[Journey | None, int]:
        rng = self._rng
        kind = rng.choices(["disrupted", "begun", "connecting", "nonstop"], [15, 9, 16, 60])[0]
        if kind == "disrupted":
            return rng.choice(self._disrupted_departures)
        day = rng.randint(DAYS.start, TODAY) if kind == "begun" else rng.randint(TODAY + 2, DAYS.stop - 6)
        routes = self.connecting_routes if kind == "connecting" else self.nonstop_routes
        return self._draw_undisrupted_journey(rng.choice(routes), day), day

    def _generate_trip(self, user: User) -> tuple[Route, list[tuple[Journey, int]]]:
        """Return a route, and each journey with its day. At most one flight is disrupted."""
        while True:
            outbound, day = self._draw_outbound_journey()
            if not outbound or self.has_trip(
                user, route := (outbound[0]["origin"], outbound[-1]["destination"])
            ):
                continue
            if self._rng.random() < 0.45:
                return route, [(outbound, day)]
            return_day = max(day, TODAY) + self._rng.randint(2, 5)
            if inbound := self._draw_undisrupted_journey(route[::-1], return_day):
                return route, [(outbound, day), (inbound, return_day)]

    def _generate_legs(self, trip: list[tuple[Journey, int]], cabin: Cabin) -> list[Leg]:
        return [
            Leg(
                flight_number=flight["flight_number"],
                origin=flight["origin"],
                destination=flight["destination"],
                date=day_to_date(day),
                price=self._rng.randint(*FARE_RANGES[cabin]),
            )
            for journey, day in trip
            for flight in journey
        ]

    def _generate_booking_time(self, first_day: int) -> str:
        """Return a booking time at least 4 hours from the limit of the 48-hour free cancellation window."""
        hour_ranges = (
            [(2, 44), (52, 72), (120, 900), (120, 900), (120, 900)] if first_day > TODAY else [(120, 900)]
        )
        hour_range = self._rng.choice(hour_ranges)
        return (
            NOW - datetime.timedelta(seconds=self._rng.randint(hour_range[0] * 3600, hour_range[1] * 3600))
        ).isoformat()

    def _generate_reservation_id(self) -> str:
        """Return an unused id. It contains a digit, unlike the ids that `book_reservation` assigns."""
        while True:
            letters = "".join(self._rng.choices(ascii_uppercase, k=5))
            if (code := f"{letters[:2]}{self._rng.randint(2, 9)}{letters[2:]}") not in self.reservations:
                return code

    def _add_reservation(self, user_id: str, user: User) -> None:
        rng = self._rng
        route, trip = self._generate_trip(user)
        cabin: Cabin = rng.choices(list(FARE_RANGES), [3, 5, 2])[0]
        saved_passengers = user["saved_passengers"]
        passengers = [
            to_passenger(user),
            *rng.sample(saved_passengers, rng.randint(0, min(2, len(saved_passengers)))),
        ]
        bag_count = rng.randint(0, len(passengers) + 1)
        paid_bag_count = rules.count_paid_bags(user, cabin, len(passengers), bag_count)
        insured = rng.random() < 0.45
        reservation = Reservation(
            reservation_id=self._generate_reservation_id(),
            user_id=user_id,
            origin=route[0],
            destination=route[1],
            flight_type="one_way" if len(trip) == 1 else "round_trip",
            cabin=cabin,
            flights=self._generate_legs(trip, cabin),
            passengers=passengers,
            payment_history=[],
            created_at=self._generate_booking_time(trip[0][1]),
            total_baggages=bag_count,
            nonfree_baggages=paid_bag_count,
            insurance="yes" if insured else "no",
        )
        method = rng.choice(
            [
                candidate
                for candidate in user["payment_methods"].values()
                if candidate["source"] != "certificate"
            ]
        )
        price = compute_total_fare(reservation) + compute_extra_fees(
            len(passengers), paid_bag_count, insured=insured
        )
        reservation["payment_history"].append({"payment_id": method["id"], "amount": price})
        self.reservations[reservation["reservation_id"]] = reservation
        user["reservations"].append(reservation["reservation_id"])
