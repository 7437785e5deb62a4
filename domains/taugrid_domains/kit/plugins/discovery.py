"""Find custom domains without running their code.

A domain is either installed or in a project that TAUGRID_DOMAINS lists. There is no other source, so a
dataset, results file or request cannot name code to run.
"""

import importlib.util
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path

from dotenv import dotenv_values
from pydantic import BaseModel, Field

from taugrid_domains.kit.inputs import BadInput, expand_path, read_json, wrap_validation_errors

ENTRY_POINT_GROUP = "taugrid.domains"
DOMAINS_VARIABLE = "TAUGRID_DOMAINS"


@dataclass(frozen=True)
class Plugin:
    """The location of a custom domain, from its `name = "module:attribute"` entry point."""

    name: str
    module: str
    attribute: str
    root: Path | None
    """The top-level package's directory, or the file of a single module. None if it does not exist."""
    project: Path | None = None
    """The project directory in TAUGRID_DOMAINS. None for an installed domain."""

    @property
    def top_level_package(self) -> str:
        return self.module.partition(".")[0]

    @property
    def data_directory(self) -> Path | None:
        """The path of the domain's bundled dataset, which may not exist."""
        if self.root is None:
            return None
        module_path = self.root.joinpath(*self.module.split(".")[1:])
        return (module_path if module_path.is_dir() else module_path.parent) / "data"

    @property
    def generator(self) -> str | None:
        """The import name of the generator module next to `data_directory`, or None if there is none."""
        if self.root is None or self.data_directory is None or self.root.is_file():
            return None
        generator_path = self.data_directory.with_name("generator")
        if not (generator_path.with_suffix(".py").is_file() or (generator_path / "__init__.py").is_file()):
            return None
        return ".".join([self.top_level_package, *generator_path.relative_to(self.root).parts])


class _ProjectTable(BaseModel):
    entry_points: dict[str, dict[str, str]] = Field({}, alias="entry-points")


def _parse_entry_point(value: str) -> tuple[str, str]:
    module, _, attribute = (part.strip() for part in value.partition(":"))
    return module, attribute or "DOMAIN"


def _find_installed_root(package_name: str) -> Path | None:
    if not package_name.isidentifier() or (spec := importlib.util.find_spec(package_name)) is None:
        return None
    location = next(iter(spec.submodule_search_locations or []), spec.origin)
    return Path(location).resolve() if location else None


@cache
def _find_installed_plugins() -> dict[str, Plugin]:
    targets = {
        entry.name: _parse_entry_point(entry.value)
        for entry in metadata.entry_points(group=ENTRY_POINT_GROUP)
    }
    return {
        name: Plugin(name, module, attribute, _find_installed_root(module.partition(".")[0]))
        for name, (module, attribute) in targets.items()
    }


def _read_project_plugins(project: Path) -> Iterator[Plugin]:
    pyproject_path = project / "pyproject.toml"
    if not pyproject_path.is_file():
        raise BadInput(
            f"{DOMAINS_VARIABLE} lists {project}, which has no pyproject.toml. "
            "List the root directory of a domain project, as created by `taugrid new-domain`."
        )
    with wrap_validation_errors(str(pyproject_path)):
        entry_points = _ProjectTable.model_validate(
            read_json(pyproject_path).get("project", {})
        ).entry_points.get(ENTRY_POINT_GROUP)
    if not entry_points:
        raise BadInput(
            f"{pyproject_path} declares no domain. "
            f'Add name = "package" under [project.entry-points."{ENTRY_POINT_GROUP}"].'
        )
    for name, value in entry_points.items():
        module, attribute = _parse_entry_point(value)
        package_name = module.partition(".")[0]
        candidates = (
            directory / filename
            for directory in (project, project / "src")
            for filename in (package_name, f"{package_name}.py")
        )
        if not package_name.isidentifier() or (root := next(filter(Path.exists, candidates), None)) is None:
            raise BadInput(
                f'{pyproject_path} names the package "{package_name}", which is not in the project directory '
                "or in src/. Correct the entry point."
            )
        yield Plugin(name, module, attribute, root.resolve(), project)


def _find_listed_plugins() -> dict[str, Plugin]:
    entries = [entry for entry in os.environ.get(DOMAINS_VARIABLE, "").split(os.pathsep) if entry]
    if entries and DOMAINS_VARIABLE in dotenv_values(".env", encoding="utf-8-sig"):
        raise BadInput(
            f".env sets {DOMAINS_VARIABLE}, which names code to run, and a downloaded directory can include "
            "a .env file. Remove the line and, if you trust that code, set the variable in your shell."
        )
    plugins: dict[str, Plugin] = {}
    for entry in entries:
        for plugin in _read_project_plugins(expand_path(entry).resolve()):
            if (existing := plugins.setdefault(plugin.name, plugin)) != plugin:
                raise BadInput(
                    f'{existing.project} and {plugin.project} both declare the domain "{plugin.name}". '
                    f"List only one of them in {DOMAINS_VARIABLE}."
                )
    return plugins


def discover_plugins() -> dict[str, Plugin]:
    """Return the custom domains by name. A listed project overrides its installed copy."""
    return _find_installed_plugins() | _find_listed_plugins()
