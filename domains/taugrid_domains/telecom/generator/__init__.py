"""The `fresh-telecom` dataset: a mobile carrier's database and support tasks, generated from a seed."""

from random import Random

from taugrid_domains.kit.dataset import Dataset, render_template
from taugrid_domains.kit.generation import Difficulty, check_options, pack, resource
from taugrid_domains.kit.synthesis.templates import join_phrases
from taugrid_domains.kit.task_format import split_tasks
from taugrid_domains.telecom import DOMAIN
from taugrid_domains.telecom.billing import TODAY
from taugrid_domains.telecom.generator.compose import generate_calls
from taugrid_domains.telecom.generator.database import Carrier
from taugrid_domains.telecom.generator.task_format import convert_call_to_task

VERSION = 3
"""Increment when the output for any seed changes."""


def generate(seed: int = 0, num_tasks: int = 100, difficulty: Difficulty = "medium") -> Dataset:
    """Generate the dataset. A larger `num_tasks` keeps the database and the earlier tasks unchanged."""
    check_options(seed, num_tasks, difficulty)
    # String seeds, because Random(-1) and Random(1) produce the same sequence.
    carrier, rng = Carrier(Random(f"carrier {seed}")), Random(f"tasks {seed}")
    template = "\n".join(resource(__package__, file_name) for file_name in ("policy.md", "manual.md"))
    policy = render_template(
        template,
        today=TODAY,
        top_up_limit=carrier.top_up_limit_gb,
        home_only=join_phrases(carrier.domestic_plan_names),
    )
    tasks, splits = split_tasks(
        carrier.customers.values(),
        num_tasks,
        lambda customers: map(
            convert_call_to_task, generate_calls(rng, difficulty, carrier, customers, policy)
        ),
    )
    return pack(
        DOMAIN,
        db=carrier.to_json(),
        tasks=tasks,
        splits=splits,
        policy=policy,
        seed=seed,
        difficulty=difficulty,
        generator_version=VERSION,
    )
