"""Expands a sweep's matrix into cells, and names the run of each cell.

A cell maps each axis of the matrix to one of its values.
"""

import math
import re
from collections import Counter
from itertools import product

from taugrid.participants.registry import find_agent, find_user
from taugrid.runner.config import PATH_SETTINGS
from taugrid.runner.settings import RunSettings
from taugrid.sweeps.config import SweepFile, slugify_name
from taugrid.util.hashing import compute_fingerprint
from taugrid.util.redaction import remove_secrets
from taugrid_domains.kit.inputs import BadInput, Json, suggest_name

_MAX_CELLS = 2000
_MAX_NAME_BYTES = 120
_FILE_EXTENSION = re.compile(r"\.(md|txt|jsonl?|ya?ml)$")
# Their values appear in a run name without the axis name as a prefix.
_UNPREFIXED_AXES = ("dataset", "agent", "agent_llm", "faults")


def expand_matrix(file: SweepFile) -> list[Json]:
    """Return the cells that no exclusion matches, in file order.

    Raises:
        BadInput: An exclusion is invalid, or there are too many cells or none.
    """
    _check_exclusions(file)
    if (cell_count := math.prod(map(len, file.matrix.values()))) > _MAX_CELLS:
        raise BadInput(
            f"the matrix has {cell_count:,} cells, and the limit is {_MAX_CELLS:,}. Split the sweep."
        )
    all_cells = (dict(zip(file.matrix, values, strict=True)) for values in product(*file.matrix.values()))
    cells = [cell for cell in all_cells if not any(_matches_exclusion(cell, rule) for rule in file.exclude)]
    if not cells:
        raise BadInput("exclude: the exclusions match every cell of the matrix. Remove one.")
    return cells


def _matches_exclusion(cell: Json, exclusion: Json) -> bool:
    return all(cell[axis] in values for axis, values in exclusion.items())


def _check_exclusions(file: SweepFile) -> None:
    """Reject an exclusion that matches nothing: a typo there would cause unintended, paid runs."""
    for exclusion in file.exclude:
        if not exclusion:
            raise BadInput("exclude: an exclusion is empty. Set the values to exclude, as in: {agent: act}")
        for axis, values in exclusion.items():
            if axis not in file.matrix:
                raise BadInput(f'exclude: "{axis}" is not in the matrix. {suggest_name(axis, file.matrix)}')
            for value in values:
                if value not in file.matrix[axis]:
                    redacted_value = str(remove_secrets(value))
                    hint = suggest_name(redacted_value, map(str, remove_secrets(file.matrix[axis])))
                    raise BadInput(f'exclude: the matrix has no {axis} "{redacted_value}". {hint}')


def find_unused_settings(settings: Json, file: SweepFile) -> set[str]:
    """Return the names of the settings that apply only to other cells.

    For example, `agent_llm` is unused in a cell whose agent calls no model.

    Args:
        settings: The file's settings merged with one cell.
        file: The sweep file.
    """
    unused: set[str] = set()
    if "agent" in file.matrix:
        agent = find_agent(str(settings["agent"] or RunSettings.model_fields["agent"].default))[1]
        if not agent.uses_model:
            unused |= {"agent_llm", "agent_llm_args"}
        if not agent.uses_context_budget:
            unused.add("context_budget")
        if not agent.uses_examples:
            unused.add("few_shot_displays_path")
        if agent.solo:
            unused |= {"user", "persona"}
    if "user" in file.matrix and settings["user"] and not find_user(str(settings["user"]))[1].uses_model:
        unused.add("persona")
    if "faults" in file.matrix and settings["faults"] in (None, "none"):
        unused |= {"fault_intensity", "time_scale"}
    return unused


def build_run_names(cells: list[Json]) -> list[str]:
    """Return a unique directory name for each cell.

    A name does not depend on the order of axes or values, so an extended sweep resumes its existing runs.
    """
    names = list(map(_build_cell_name, cells))
    name_counts = Counter(name.casefold() for name in names)
    return [
        name
        if name_counts[name.casefold()] == 1 and len(name.encode()) <= _MAX_NAME_BYTES
        else f"{name.encode()[:_MAX_NAME_BYTES].decode(errors='ignore')}-{_compute_short_hash(cell)}"
        for name, cell in zip(names, cells, strict=True)
    ]


def _build_cell_name(cell: Json) -> str:
    axes = (axis for axis in RunSettings.model_fields if cell.get(axis) is not None)
    return "_".join(_format_name_part(axis, cell[axis]) for axis in axes) or "default"


def _format_name_part(axis: str, value: object) -> str:
    if isinstance(value, dict | list):
        return f"{axis}-{_compute_short_hash(value)}"
    text = f"{value:g}" if isinstance(value, float) else str(remove_secrets(value))
    if axis in PATH_SETTINGS:
        text = _FILE_EXTENSION.sub("", text)
    return slugify_name(text if axis in _UNPREFIXED_AXES else f"{axis}-{text}")


def _compute_short_hash(value: object) -> str:
    return compute_fingerprint(remove_secrets(value))[:6]
