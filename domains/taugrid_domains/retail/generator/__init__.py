"""The `fresh-retail` dataset: a shop's database and tasks, generated from a seed."""

from random import Random

from taugrid_domains.kit.dataset import Dataset, render_template
from taugrid_domains.kit.generation import Difficulty, check_options, pack, resource
from taugrid_domains.retail import DOMAIN
from taugrid_domains.retail.generator.compose import compose_tasks
from taugrid_domains.retail.generator.database import Shop

VERSION = 3
"""Increment when the output for any seed changes."""


def generate(seed: int = 0, num_tasks: int = 100, difficulty: Difficulty = "medium") -> Dataset:
    """Generate the dataset. A larger `num_tasks` keeps the database and the earlier tasks unchanged."""
    check_options(seed, num_tasks, difficulty)
    # String seeds, because Random(-1) and Random(1) produce the same sequence.
    shop = Shop(Random(f"shop {seed}"))
    tasks, splits = compose_tasks(Random(f"tasks {seed}"), shop, num_tasks, difficulty)
    return pack(
        DOMAIN,
        db={"products": shop.products, "users": shop.users, "orders": shop.orders},
        tasks=tasks,
        splits=splits,
        policy=render_template(
            resource(__package__, "policy.md"), final_sale=", ".join(shop.final_sale_names)
        ),
        seed=seed,
        difficulty=difficulty,
        generator_version=VERSION,
    )
