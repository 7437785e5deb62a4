"""The API for dataset generators, and the entry point that runs a domain's generator."""

import importlib
import importlib.util
import sys
from collections.abc import Iterable, Mapping
from contextlib import redirect_stdout
from importlib import resources
from typing import Literal, get_args

import orjson

from taugrid_domains.kit.dataset import Dataset, load_default_prompts
from taugrid_domains.kit.domain import Domain, list_built_in_domains
from taugrid_domains.kit.inputs import BadInput, Json, describe_exception, suggest_name
from taugrid_domains.kit.plugins.discovery import Plugin
from taugrid_domains.kit.plugins.loader import import_plugin
from taugrid_domains.kit.registry import find_custom_domains

Difficulty = Literal["easy", "medium", "hard"]
DIFFICULTIES: tuple[Difficulty, ...] = get_args(Difficulty)

MAX_TASKS = 50_000
MAX_SEED = 2**63 - 1


def check_options(seed: int, num_tasks: int, difficulty: Difficulty) -> None:
    """Validate a generator's options. Call this function first in every generator.

    Raises:
        BadInput: `num_tasks` is not between 1 and `MAX_TASKS`, the magnitude of `seed` exceeds `MAX_SEED`,
            or `difficulty` is not one of `DIFFICULTIES`.
    """
    if num_tasks < 1:
        raise BadInput(f"num_tasks must be at least 1, got {num_tasks}.")
    if num_tasks > MAX_TASKS:
        raise BadInput(
            f"num_tasks must be at most {MAX_TASKS:,}, got {num_tasks:,}. Use several seeds for more tasks."
        )
    if abs(seed) > MAX_SEED:
        raise BadInput(f"seed is too large to store. Use a value within ±{MAX_SEED}.")
    if difficulty not in DIFFICULTIES:
        raise BadInput(f'there is no difficulty "{difficulty}". {suggest_name(difficulty, DIFFICULTIES)}')


def resource(package: str, name: str) -> str:
    """Return the text of a UTF-8 file that ships in a package.

    Args:
        package: The package's import name, usually `__package__`.
        name: The file's path within the package, such as "data/policy.md".
    """
    return resources.files(package).joinpath(name).read_text(encoding="utf-8")


def pack(
    domain: Domain,
    *,
    db: Json,
    tasks: Iterable[Json],
    splits: Mapping[str, list[str]],
    policy: str,
    **manifest_fields: object,
) -> Dataset:
    """Build an in-memory dataset of the fresh edition, named `fresh-<domain>`.

    Args:
        domain: The domain. Its tools' signatures and docstrings become tools.json.
        db: The database, as table → id → record.
        tasks: The tasks, in τ²'s format.
        splits: The task ids of each split, as `split_tasks` returns them.
        policy: The agent's policy, as Markdown.
        **manifest_fields: Extra fields for dataset.json, such as `seed` and `difficulty`.
    """
    name = f"fresh-{domain.name}"
    contents = {
        "dataset.json": {"name": name, "domain": domain.name, "edition": "fresh", **manifest_fields},
        "db.json": db,
        "tasks.json": list(tasks),
        "split_tasks.json": splits,
        "tools.json": domain.describe_tools(),
        "prompts.json": load_default_prompts(),
    }
    files = {
        filename: orjson.dumps(content, option=orjson.OPT_INDENT_2) for filename, content in contents.items()
    }
    return Dataset(files | {"policy.md": policy.encode()}, name)


def list_generated_domains() -> list[str]:
    """Return the built-in and custom domains that have a generator, without running custom code."""
    built_in = [
        name
        for name in list_built_in_domains()
        if importlib.util.find_spec(f"taugrid_domains.{name}.generator")
    ]
    return [*built_in, *(name for name, plugin in find_custom_domains().items() if plugin.generator)]


def generate(domain: str, **options: int | Difficulty) -> Dataset:
    """Generate a `fresh` dataset. The same options always give the same dataset.

    Args:
        domain: The name of a built-in or custom domain.
        **options: `seed`, `num_tasks` and `difficulty`. The domain's generator supplies the defaults.

    Raises:
        BadInput: The domain has no generator, an option is invalid, or a custom generator fails.
    """
    if plugin := find_custom_domains().get(domain):
        return run_plugin_generator(plugin, **options)
    if domain not in (domain_names := list_generated_domains()):
        raise BadInput(f'there is no generator for "{domain}". {suggest_name(domain, domain_names)}')
    dataset: Dataset = importlib.import_module(f"taugrid_domains.{domain}.generator").generate(**options)
    return dataset


def run_plugin_generator(plugin: Plugin, **options: int | Difficulty) -> Dataset:
    """Run a custom domain's generator, and check that its output is deterministic and valid."""
    source_files = import_plugin(plugin).files
    if plugin.generator is None:
        raise BadInput(
            f'there is no generator for "{plugin.name}". Add a generator.py to its package, '
            "as docs/custom-domains.md shows."
        )
    error_prefix = f'the generator of "{plugin.name}" failed.'
    try:
        with redirect_stdout(sys.stderr):
            generate_dataset = importlib.import_module(plugin.generator).generate
            dataset, repeated_dataset = generate_dataset(**options), generate_dataset(**options)
    except BadInput:
        raise
    except (Exception, SystemExit) as error:
        raise BadInput(
            f"{error_prefix} {describe_exception(error, source_files)}. "
            "The module needs a function generate(seed, num_tasks, difficulty), with a default for each."
        ) from None
    if not (isinstance(dataset, Dataset) and dataset.domain == plugin.name):
        raise BadInput(
            f"{error_prefix} {plugin.generator}.generate must return the result of pack(DOMAIN, …)."
        )
    # A run, its tool server and its shards each generate the dataset independently.
    if differing_files := [
        name for name, data in dataset.files.items() if repeated_dataset.files.get(name) != data
    ]:
        raise BadInput(
            f"{error_prefix} The same options gave two versions of {differing_files[0]}. "
            "Use only Random(seed) for randomness, and do not read the clock."
        )
    # Loading validates, so that an invalid record or task is never written to disk.
    dataset.load_databases()
    list(dataset.tasks.values())
    return dataset
