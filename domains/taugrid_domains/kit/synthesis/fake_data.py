"""Synthetic customer data for generated databases: names, addresses and ids."""

import itertools
import tomllib
from functools import cache
from random import Random

from typing_extensions import TypedDict

from taugrid_domains.kit.generation import resource
from taugrid_domains.kit.inputs import Json

CARD_BRANDS = ("visa", "mastercard", "discover", "amex")


class Address(TypedDict):
    # Retail's tools print the fields in this order.
    address1: str
    address2: str
    city: str
    country: str
    state: str
    zip: str


class UniqueNumberGenerator:
    """Generates random numbers without repetition."""

    def __init__(self, rng: Random) -> None:
        self._rng = rng
        self._used_numbers: set[int] = set()

    def __call__(self, digit_count: int) -> str:
        """Return an unused number with `digit_count` digits, as a string."""
        while (number := self._rng.randrange(10 ** (digit_count - 1), 10**digit_count)) in self._used_numbers:
            pass
        self._used_numbers.add(number)
        return str(number)


@cache
def _load_people_data() -> Json:
    return tomllib.loads(resource(__package__, "people.toml"))


@cache
def _list_all_names() -> list[tuple[str, str]]:
    return list(itertools.product(_load_people_data()["first_names"], _load_people_data()["last_names"]))


def sample_distinct_names(rng: Random, count: int) -> list[tuple[str, str]]:
    """Return `count` distinct (first name, last name) pairs. `count` must be at most 1,764."""
    return rng.sample(_list_all_names(), count)


def generate_email(rng: Random, first_name: str, last_name: str) -> str:
    """Return an email address at an example domain. The local part always ends in a number."""
    mailbox = f"{first_name}{rng.choice('._')}{last_name}{rng.randint(1, 99)}".lower()
    return f"{mailbox}@example.{rng.choice(['com', 'net', 'org'])}"


def generate_birth_date(rng: Random) -> str:
    """Return a date from 1948 to 2004, as YYYY-MM-DD."""
    return f"{rng.randint(1948, 2004)}-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}"


def generate_address(rng: Random) -> Address:
    city, state, zip_prefix = rng.choice(_load_people_data()["cities"])
    return Address(
        address1=f"{rng.randint(10, 4999)} {rng.choice(_load_people_data()['streets'])}",
        address2=rng.choice(["", f"Unit {rng.randint(1, 48)}", f"Suite {rng.randint(100, 640)}"]),
        city=city,
        country="USA",
        state=state,
        zip=f"{zip_prefix}{rng.randint(1, 29):02}",
    )


def pick_foreign_location(rng: Random) -> str:
    """Return a city and country outside the USA, such as "Cork, Ireland"."""
    return str(rng.choice(_load_people_data()["abroad"]))
