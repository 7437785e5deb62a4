"""Validate a custom domain's database files and tools.json against its code."""

import re
from collections.abc import Mapping

from taugrid_domains.kit.domain import Domain
from taugrid_domains.kit.inputs import (
    BadInput,
    Json,
    suggest_name,
    wrap_validation_errors,
)
from taugrid_domains.kit.toolkit import SIDES


def _locate_key(file_texts: Mapping[str, str], *keys: str) -> str:
    """Return the file and line of the last of the nested `keys`, in JSON or TOML."""
    for source, text in file_texts.items():
        offset: int | None = 0
        for key in keys:
            pattern = re.compile(rf'(?<![\w-]){re.escape(key)}"?\s*[:=.\]]')
            offset = match.end() if offset is not None and (match := pattern.search(text, offset)) else None
        if offset is not None:
            line = text.count("\n", 0, offset) + 1
            return f"{source}, line {line}"
    return next(iter(file_texts))


def check_records(domain: Domain, databases: tuple[Json, Json], file_texts: Mapping[str, str]) -> None:
    """Validate the parsed agent and user `databases` against the record types of `domain`.

    Args:
        domain: The custom domain.
        databases: The parsed `db` and `user_db` files.
        file_texts: The text of those files by path, used to find line numbers.

    Raises:
        BadInput: A table or field is unknown, or a record is invalid.
    """
    record_types = domain.database.get_record_types()
    for name, table in domain.tables(*databases).items():
        if name not in record_types:
            raise BadInput(
                f"{_locate_key(file_texts, name)}: "
                f'there is no table "{name}". {suggest_name(name, record_types)}'
            )
        if not isinstance(table, dict):
            raise BadInput(
                f'{_locate_key(file_texts, name)}: the table "{name}" must be an object of records by id.'
            )
        for record_id, record in table.items():
            try:
                with wrap_validation_errors(f"{name} {record_id}"):
                    normalized = record_types[name].validate_python(record)
            except BadInput as error:
                raise BadInput(f"{_locate_key(file_texts, name, record_id)}: {error}") from None
            if extra_fields := [field for field in record if field not in normalized]:
                raise BadInput(
                    f"{_locate_key(file_texts, name, record_id, extra_fields[0])}: "
                    f'{name} {record_id} has the undeclared field "{extra_fields[0]}". '
                    "Add the field to the record type, or remove it."
                )


def check_tools(declared_tools: Json, derived_tools: Json, source: str) -> None:
    """Check that a tools.json differs from the code only in its descriptions.

    Args:
        declared_tools: The content of tools.json.
        derived_tools: The result of `Domain.describe_tools`.
        source: The path of tools.json, for the error message.

    Raises:
        BadInput: A tool's name, side, parameters or kind differs.
    """

    def collect_signatures(tools: Json) -> dict[tuple[str, str], object]:
        return {
            (side, function["name"]): (
                sorted(function["parameters"].get("properties", ())),
                sorted(function["parameters"].get("required", ())),
                tools["kinds"].get(function["name"], {}).get("kind"),
            )
            for side in SIDES
            for function in (schema["function"] for schema in tools.get(side, ()))
        }

    declared, derived = collect_signatures(declared_tools), collect_signatures(derived_tools)
    for side, name in declared | derived:
        if declared.get((side, name)) != derived.get((side, name)):
            raise BadInput(
                f'{source} and the code disagree about the {side}\'s tool "{name}". '
                "Correct the file, or delete it to derive the schemas from the code."
            )
