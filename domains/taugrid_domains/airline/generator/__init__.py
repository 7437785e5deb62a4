"""The `fresh-airline` dataset: an airline's database and tasks, generated from a seed."""

from random import Random

from taugrid_domains.airline import DOMAIN
from taugrid_domains.airline.generator.compose import compose_tasks
from taugrid_domains.airline.generator.database import Airline
from taugrid_domains.kit.dataset import Dataset
from taugrid_domains.kit.generation import Difficulty, check_options, pack, resource

VERSION = 3
"""Increment when the output for any seed changes."""


def generate(seed: int = 0, num_tasks: int = 100, difficulty: Difficulty = "medium") -> Dataset:
    """Generate the dataset. A larger `num_tasks` keeps the database and the earlier tasks unchanged."""
    check_options(seed, num_tasks, difficulty)
    airline = Airline(Random(f"carrier {seed}"))
    tasks, splits = compose_tasks(Random(f"tasks {seed}"), airline, num_tasks, difficulty)
    return pack(
        DOMAIN,
        db={
            "flights": airline.timetable.flights,
            "users": airline.users,
            "reservations": airline.reservations,
        },
        tasks=tasks,
        splits=splits,
        policy=resource(__package__, "policy.md"),
        seed=seed,
        difficulty=difficulty,
        generator_version=VERSION,
    )
