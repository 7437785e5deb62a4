"""Run a domain's tools on a dataset's records. Every tool call goes through `ToolExecutor`."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import orjson

import taugrid_domains
from taugrid_domains.kit.dataset import Dataset, render_template
from taugrid_domains.kit.domain import list_built_in_domains
from taugrid_domains.kit.editions import (
    ARGUMENTS_UNCHECKED,
    RECORDS_KEPT_AS_GIVEN,
    REFUSALS_START_LOWER_CASE,
    Rules,
)
from taugrid_domains.kit.inputs import BadInput, Json, ToolError, describe_exception, wrap_validation_errors
from taugrid_domains.kit.registry import load_domain
from taugrid_domains.kit.state import Database, Records, SharedTable, Writes, to_json_text
from taugrid_domains.kit.toolkit import SIDES, Refusal, Side, Tool
from taugrid_domains.kit.unchecked import ARGUMENT_ERRORS, find_binding_error, get_qualified_name


@dataclass(frozen=True, slots=True)
class ToolOutput:
    """The reply and the writes of one tool call."""

    content: str
    error: bool = False
    writes: Writes = field(default_factory=dict)
    exception: str | None = None
    """The unexpected exception that the tool raised, with its file and line."""

    @property
    def applied(self) -> bool:
        """Whether the call took effect. With unchecked arguments, one can write and then fail."""
        return not self.error or bool(self.writes)


def _build_output(value: object, writes: Writes) -> ToolOutput:
    # The standard library's spacing and escapes are part of the wire format.
    return ToolOutput(value if isinstance(value, str) else json.dumps(value), writes=writes)


def _build_tool_error(error: Exception) -> ToolError:
    """Wrap an exception from a built-in domain. A custom domain's tools already raise `ToolError`."""
    source_files = set(Path(taugrid_domains.__file__).resolve().parent.rglob("*.py"))
    return ToolError(describe_exception(error, source_files), error)


def load_records(dataset: Dataset, databases: tuple[Json, Json] | None = None) -> Records:
    """Validate a database and serialize each record.

    Args:
        dataset: Supplies the domain and the edition.
        databases: The agent and user databases to load. Defaults to those of `dataset`.

    Raises:
        BadInput: A table or record is invalid.
    """
    domain = load_domain(dataset.domain)
    keep_raw = Rules(dataset.edition).has(RECORDS_KEPT_AS_GIVEN)
    tables = domain.tables(*(databases or dataset.load_databases()))
    records: Records = {}
    for name, record_type in domain.database.get_record_types().items():
        if not isinstance(table := tables.get(name, {}), dict):
            raise BadInput(f'{dataset.origin}: the table "{name}" must be an object of records by id.')
        records[name] = {}
        for record_id, record in table.items():
            with wrap_validation_errors(f"{dataset.origin}, {name} {record_id}"):
                normalized = record_type.validate_python(record)
            records[name][record_id] = to_json_text(record if keep_raw else normalized)
    return records


def get_executor_id(dataset: Dataset) -> str:
    """Return a key that is equal for datasets with identical tool replies.

    The key extends the fingerprint, which omits the unknown-tool reply.
    """
    reply_digest = hashlib.sha256(orjson.dumps(dataset.prompts["unknown_tool"])).hexdigest()
    return f"{dataset.fingerprint}-{reply_digest[:8]}"


class ToolExecutor:
    """Runs tools without holding episode state: a call takes the previous writes and returns new ones.

    Args:
        dataset: Supplies the domain, the edition and the tool schemas.
        records: The result of `load_records(dataset)`, if already available.

    Raises:
        BadInput: A record is invalid, or tools.json lists a tool that the domain does not define.
    """

    def __init__(self, dataset: Dataset, records: Records | None = None) -> None:
        self.dataset = dataset
        self.domain = load_domain(dataset.domain)
        self.rules = Rules(dataset.edition)
        # A custom domain's tools rely on their signatures, whichever edition its dataset names.
        self.checks_types = not (
            self.rules.has(ARGUMENTS_UNCHECKED) and dataset.domain in list_built_in_domains()
        )
        records = load_records(dataset) if records is None else records
        self.shared = {
            name: SharedTable(records.get(name, {})) for name in self.domain.database.get_record_types()
        }
        for side in SIDES:
            for schema in dataset.get_schemas(side):
                if (name := schema["function"]["name"]) not in self.domain.get_toolkit(side).tools:
                    raise BadInput(
                        f'{dataset.origin}/tools.json offers the {side} "{name}", which the '
                        f"{dataset.domain} domain does not have. Remove it."
                    )

    def open_database(self, writes: Writes, rules: Rules | None = None) -> Database:
        """Return a copy-on-write view of the shared records with `writes` applied."""
        return self.domain.database(self.shared, writes, rules or self.rules)

    def get_record(self, writes: Writes, table: str, record_id: str) -> str | None:
        """Return a record's JSON text after `writes`, or None if the record does not exist."""
        return writes.get(table, {}).get(record_id, self.shared[table].texts.get(record_id))

    def run_tool(
        self, tool: Tool, arguments: Json, writes: Writes, rules: Rules | None = None, *, sync: bool = True
    ) -> tuple[Any, Writes]:
        """Validate `arguments`, run `tool`, and return its return value and new writes.

        The parameters are those of `call_tool`.

        Raises:
            Refusal: The arguments are invalid, or the tool refused the call.
            ToolError: The tool raised any other exception.
        """
        tool.validate_arguments(arguments)
        try:
            return self._execute_tool(tool, arguments, self.open_database(writes, rules), sync=sync)
        except (Refusal, ToolError):
            raise
        except Exception as error:
            raise _build_tool_error(error) from None

    def _execute_tool(self, tool: Tool, arguments: Json, db: Database, *, sync: bool) -> tuple[Any, Writes]:
        if tool.kind != "write":
            return tool.function(db, **arguments), {}
        # Deep-copy the arguments, since a tool may store one in a record and then mutate it.
        value = tool.function(db, **orjson.loads(orjson.dumps(arguments)))
        if sync and self.domain.sync:
            self.domain.sync(db)
        try:
            return value, db.collect_writes(keep_invalid=not self.checks_types)
        except orjson.JSONEncodeError as error:  # A total has grown beyond 64 bits.
            raise Refusal("The change cannot be stored: {problem}", problem=error) from None

    def call_tool(
        self, tool: Tool, arguments: Json, writes: Writes, rules: Rules | None = None, *, sync: bool = True
    ) -> ToolOutput:
        """Run `tool` and format its reply. Any exception from the tool becomes an error output.

        Args:
            tool: The tool to run.
            arguments: The caller's arguments.
            writes: The previous writes, applied over the shared records.
            rules: Overrides the dataset's rules, for the verified score.
            sync: Whether to run `Domain.sync` after a write.
        """
        try:
            if not self.checks_types:
                return self._call_unchecked(tool, arguments, self.open_database(writes, rules), sync=sync)
            return _build_output(*self.run_tool(tool, arguments, writes, rules, sync=sync))
        except Refusal as refusal:
            return ToolOutput(f"Error: {self.format_refusal(refusal)}", error=True)
        except Exception as error:
            tool_error = error if isinstance(error, ToolError) else _build_tool_error(error)
            content = f"Error: {tool.name} failed, and nothing was changed. {tool_error.summary}"
            return ToolOutput(content, error=True, exception=str(tool_error))

    def _call_unchecked(self, tool: Tool, arguments: Json, db: Database, *, sync: bool) -> ToolOutput:
        """Match the reference implementations: quote an exception, and keep the writes made before it."""
        tool.check_limits(arguments)
        if binding_error := find_binding_error(tool, arguments):
            side: Side = "user" if tool.name in self.domain.user.tools else "agent"
            name = get_qualified_name(self.rules.edition, self.domain.name, side, tool.name)
            return ToolOutput(f"Error: {name}() {binding_error}", error=True)
        try:
            return _build_output(*self._execute_tool(tool, arguments, db, sync=sync))
        except ARGUMENT_ERRORS as error:
            writes = db.collect_writes(keep_invalid=True) if tool.kind == "write" else {}
            return ToolOutput(f"Error: {error}", error=True, writes=writes)

    def reject_unknown_tool(self, name: str) -> ToolOutput:
        return ToolOutput(render_template(self.dataset.prompts["unknown_tool"], name=name), error=True)

    def format_refusal(self, refusal: Refusal) -> str:
        """Render `refusal` in the wording of the dataset's edition."""
        template = self.domain.wording.get(self.rules.edition, {}).get(refusal.template, refusal.template)
        if self.rules.has(REFUSALS_START_LOWER_CASE):
            template = template[:1].lower() + template[1:]
        return render_template(template, **refusal.fields)
