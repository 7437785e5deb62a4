"""Read and write a run as CSV, with one row per episode, escaped against spreadsheet formula injection."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import fields
from typing import Annotated, Any, get_args

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from taugrid.formats.inference import get_planned_tasks
from taugrid.formats.spreadsheet import Header, NumberParser, read_rows
from taugrid.formats.trials import REPEAT_LABEL, collect_trials
from taugrid.schema.episode import GRADED_ENDINGS, USAGE_COLUMNS, Check, Ending, Episode, Role
from taugrid.schema.messages import Usage
from taugrid.schema.results import Results, ResultStream, RunInfo, create_placeholder_task
from taugrid.util.terminal import escape_control_characters
from taugrid_domains.kit.editions import Edition
from taugrid_domains.kit.inputs import BadInput, Json, wrap_validation_errors
from taugrid_domains.kit.toolkit import MAX_NUMBER

_LIST_SEPARATOR = "; "
# A spreadsheet shows a cell that starts with this as text, and never runs it as a formula.
_ESCAPE_PREFIX = "'"
# Spreadsheets also accept the full-width forms.
_FORMULA_START = r"[-=+@＝＋－＠]"
_ESCAPE_PREFIXES = re.compile(rf'^{_ESCAPE_PREFIX}|(?<=[;\n]){_ESCAPE_PREFIX}(?=[ "]*{_FORMULA_START})')

_LEADING_FORMULA = re.compile(rf"\s*({_FORMULA_START}|{_ESCAPE_PREFIX})")
# A spreadsheet that splits at semicolons, as many in Europe do, honours no quote after a row's first cell.
_EMBEDDED_FORMULA = re.compile(rf'(?<=[;\n])(?=[ "]*{_FORMULA_START})')


class EpisodeCells(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    task_id: str
    trial: int = Field(ge=0, lt=2**31)
    reward: float | None = None
    verified: float | None = None
    ending: Ending
    problem: str | None = None
    failed_checks: str = ""
    unjudged_checks: str = ""
    do_nothing: float | None = None
    do_nothing_verified: float | None = None
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    started: str | None = None
    seconds: float = 0.0


class TransferCells(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    immediate_transfer: float | None = None
    immediate_transfer_verified: float | None = None


_USAGE_CELLS = TypeAdapter(dict[str, Annotated[float, Field(ge=0, le=MAX_NUMBER)]])


class RunCells(BaseModel):
    """Run-level columns, repeated in every row so that a filtered or joined table keeps its labels."""

    labels: str = ""
    dataset: str | None = None
    domain: str | None = None
    edition: Edition | None = None
    agent: str | None = None
    agent_llm: str | None = None
    user: str | None = None
    user_llm: str | None = None
    judge_llm: str | None = None
    tasks_planned: int = Field(default=0, le=100_000)
    trials: int = Field(default=1, ge=0, lt=2**31)
    split_size: int | None = Field(default=None, ge=1, le=100_000)


COLUMNS = [*EpisodeCells.model_fields, *RunCells.model_fields, *USAGE_COLUMNS, *TransferCells.model_fields]
REQUIRED_COLUMNS = ("task_id", "trial", "reward", "ending")

_COLUMN_TYPES = {
    name: get_args(annotation) or (annotation,)
    for name, annotation in [
        *(
            item
            for cells in (EpisodeCells, TransferCells, RunCells)
            for item in cells.__annotations__.items()
        ),
        *((column, Usage.__annotations__[name]) for column, (_, name) in USAGE_COLUMNS.items()),
    ]
}
_NUMERIC_COLUMNS = {name for name, types in _COLUMN_TYPES.items() if int in types or float in types}
# What pandas, R and spreadsheets write in place of an empty cell.
_MISSING_VALUES = {"NA", "<NA>", "N/A", "#N/A", "nan", "NaN", "NULL", "null"}
_ZERO_FRACTION = re.compile(r"(\d+)[.,]0+")


def _split_list(cell: str) -> list[str]:
    return cell.split(_LIST_SEPARATOR) if cell else []


def _parse_episode(row: Json, usage_type: TypeAdapter[dict[Role, Usage]]) -> Episode:
    cells = EpisodeCells.model_validate(row)
    usage: dict[str, Any] = {}
    usage_cells = {column: row[column] for column in USAGE_COLUMNS if column in row}
    for column, number in _USAGE_CELLS.validate_python(usage_cells).items():
        role, name = USAGE_COLUMNS[column]
        usage.setdefault(role, {"cost": None})[name] = number
    field_names = {field.name for field in fields(Episode)} - {"do_nothing"}
    episode = Episode(**cells.model_dump(include=field_names), usage=usage_type.validate_python(usage))
    episode.checks = [
        Check("NL_ASSERTION", subject, True, None, None) for subject in _split_list(cells.unjudged_checks)
    ]
    if cells.do_nothing is not None and cells.do_nothing_verified is not None:
        episode.do_nothing = cells.do_nothing, cells.do_nothing_verified
    transfer = TransferCells.model_validate(row)
    if transfer.immediate_transfer is not None and transfer.immediate_transfer_verified is not None:
        episode.immediate_transfer = transfer.immediate_transfer, transfer.immediate_transfer_verified
    return episode


def _clean_row(row: dict[str, str]) -> dict[str, str]:
    task_id = row.get("task_id", "")
    # The export writes `trial` as an integer, so a program that appended ".0" to it also changed the id.
    if _ZERO_FRACTION.fullmatch(row.get("trial", "")) and (match := _ZERO_FRACTION.fullmatch(task_id)):
        task_id = match[1]
    cells = {name: text for name, cell in row.items() if (text := cell.strip()) not in _MISSING_VALUES}
    return {
        name: _ESCAPE_PREFIXES.sub("", cell) for name, cell in (cells | {"task_id": task_id}).items() if cell
    }


def _parse_rows(text: str, header: Header, source: str) -> Iterator[tuple[str, Json]]:
    rows = [(location, _clean_row(row)) for location, row in read_rows(text, header, source)]
    numeric_cells = (row[name] for _, row in rows for name in _NUMERIC_COLUMNS & row.keys())
    parser = NumberParser(numeric_cells, header.delimiter)
    for location, row in rows:
        numbers = {
            name: parser.parse_cell(cell, f"{location}, column {name}", is_integer=int in _COLUMN_TYPES[name])
            for name, cell in row.items()
            if name in _NUMERIC_COLUMNS
        }
        yield location, row | numbers


def read_csv(text: str, header: Header, source: str) -> Results:
    """Parse an exported CSV file, which another program may have saved again.

    Args:
        text: The content of the file.
        header: The result of `find_header` for `text`.
        source: The path of the file, for error messages.

    Raises:
        BadInput: A cell is invalid or ambiguous, or the rows are from different runs.
    """
    usage_type = TypeAdapter(dict[Role, Usage])
    episodes: list[Episode] = []
    run_cells = RunCells()
    for location, row in _parse_rows(text, header, source):
        with wrap_validation_errors(location):
            episodes.append(_parse_episode(row, usage_type))
            previous_cells, run_cells = run_cells, RunCells.model_validate(row)
        if len(episodes) > 1 and run_cells != previous_cells:
            column = next(name for name, value in run_cells if value != getattr(previous_cells, name))
            raise BadInput(
                f"{location} is from another run: its {column} differs from the previous row's. "
                "Keep one run in a file."
            )
    labels = _split_list(run_cells.labels)
    tasks = dict(get_planned_tasks({}, episodes))
    # If the exported source had repeated trials, equal rows may represent different conversations.
    if REPEAT_LABEL not in run_cells.labels:
        trials = collect_trials(episodes)
        episodes, labels = trials.episodes, list(dict.fromkeys(labels + trials.labels))
        if len(tasks) < run_cells.tasks_planned and any(REPEAT_LABEL in label for label in labels):
            raise BadInput(
                f"{source} is ambiguous: rows repeat a task_id and trial while planned tasks are missing, as "
                "when a spreadsheet reads the ids 1.1 and 1.10 as one number. Import task_id as text, or "
                "export the run again."
            )
    missing_task_ids = (f"unplayed {number}" for number in range(run_cells.tasks_planned - len(tasks)))
    tasks |= {name: create_placeholder_task(name) for name in missing_task_ids}
    info = RunInfo(
        **run_cells.model_dump(exclude={"labels", "tasks_planned"}),
        labels=labels,
        operation={"format": "csv"},
    )
    return Results(source, info, tasks, episodes)


def _escape_leading_formula(text: str) -> str:
    return _ESCAPE_PREFIX + text if _LEADING_FORMULA.match(text) else text


def escape_cell(value: object) -> object:
    """Escape a string so that no spreadsheet evaluates it as a formula.

    Other values are returned unchanged.
    """
    return (
        _EMBEDDED_FORMULA.sub(_ESCAPE_PREFIX, _escape_leading_formula(escape_control_characters(value)))
        if isinstance(value, str)
        else value
    )


def _build_episode_cells(episode: Episode) -> Json:
    scoring_checks = [check for check in episode.checks if check.scoring and episode.ending in GRADED_ENDINGS]
    cells = {name: getattr(episode, name, None) for name in EpisodeCells.model_fields}
    cells["failed_checks"] = _LIST_SEPARATOR.join(
        f"{check.component} {check.subject}" for check in scoring_checks if check.met is False
    )
    cells["unjudged_checks"] = _LIST_SEPARATOR.join(
        check.subject for check in scoring_checks if check.met is None
    )
    cells["do_nothing"], cells["do_nothing_verified"] = episode.do_nothing or (None, None)
    transfer_scores = episode.immediate_transfer or (None, None)
    cells["immediate_transfer"], cells["immediate_transfer_verified"] = transfer_scores
    for column, (role, name) in USAGE_COLUMNS.items():
        cells[column] = getattr(episode.usage.get(role), name, None)
    return cells


def write_csv(results: ResultStream) -> bytes:
    run_cells = {name: getattr(results.info, name, None) for name in RunCells.model_fields}
    run_cells |= {"labels": _LIST_SEPARATOR.join(results.info.labels), "tasks_planned": len(results.tasks)}
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS, quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    for episode in results.episodes:
        cells = {
            name: escape_cell(value) for name, value in (_build_episode_cells(episode) | run_cells).items()
        }
        # A row's first cell is safe inside its quotes.
        writer.writerow(
            cells | {"task_id": _escape_leading_formula(escape_control_characters(episode.task_id))}
        )
    return text.getvalue().encode("utf-8-sig")  # Excel needs the byte order mark to detect UTF-8.
