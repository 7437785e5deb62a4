"""Detect the format of a results file from its content, and call the matching reader."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import orjson

from taugrid.formats.csv import REQUIRED_COLUMNS, read_csv
from taugrid.formats.files import (
    RESULTS_FILE,
    RUN_FILE,
    SOURCE_HINT,
    check_nesting,
    find_json_files,
    find_main_file,
    get_simulation_directory,
    read_decompressed,
    read_json_file,
)
from taugrid.formats.nemo_gym import is_rollout, read_rollouts
from taugrid.formats.spreadsheet import find_header
from taugrid.formats.steps import read_steps
from taugrid.formats.tau1.reader import read_tau1
from taugrid.formats.tau2.reader import is_simulation, read_simulations, read_tau2
from taugrid.schema.results import Results
from taugrid.store.sweep_index import is_sweep
from taugrid_domains.kit.inputs import BadInput, parse_document

_FIRST_LINE = re.compile(r"\s*(\{[^\n]*)\n\s*\S")


def _is_record(value: object) -> bool:
    """Return whether `value` is one episode in a format of another harness."""
    return isinstance(value, dict) and (is_rollout(value) or is_simulation(value) or "traj" in value)


def _read_records(records: Iterator[tuple[str, Any]], path: Path) -> Results:
    """Read (location, record) pairs, in the format of the first record."""
    first_entry = next(records)
    all_records = chain([first_entry], records)
    if is_rollout(first_entry[1]):
        return read_rollouts(all_records, path)
    if is_simulation(first_entry[1]):
        return read_simulations(all_records, path)
    return read_tau1([record for _, record in all_records], path)


def _parse_lines(text: str, path: Path) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(text.split("\n"), start=1):
        if line.strip():
            location = f"{path}, line {number}"
            check_nesting(record := parse_document(line.encode(), location), location)
            yield location, record


def _parse_first_line(text: str) -> Any:
    """Return the first object of a multi-line JSON Lines text, or None."""
    with suppress(ValueError):
        return orjson.loads(match[1]) if (match := _FIRST_LINE.match(text)) else None
    return None


def _has_steps(value: object) -> bool:
    return isinstance(value, dict) and "steps" in value


def _read_file(path: Path) -> Results:
    text = read_decompressed(path)
    if header := find_header(text, REQUIRED_COLUMNS):
        return read_csv(text, header, str(path))
    first_record = _parse_first_line(text)
    if _has_steps(first_record):
        return read_steps(text, str(path))
    if _is_record(first_record):
        return _read_records(_parse_lines(text, path), path)
    has_jsonl_suffix = ".jsonl" in path.suffixes[-2:]
    try:
        content = orjson.loads(text)
    except ValueError as error:
        if "memory" in str(error):  # orjson reports it as a syntax error.
            raise MemoryError from None
        # A step file may contain values that orjson rejects, such as NaN, in the arguments of a call.
        if has_jsonl_suffix or re.match(r'\s*\{[^\n]*"steps"\s*:', text):
            return read_steps(text, str(path))
        problem = f"is not valid JSON, or is truncated: {error}" if text.strip() else "is empty"
        raise BadInput(f"{path} {problem}. {SOURCE_HINT}") from None
    if _has_steps(content) and "\n" not in text.strip():
        return read_steps(text, str(path))
    del text
    check_nesting(content, path)
    if isinstance(content, dict) and ("simulations" in content or {"info", "tasks"} <= content.keys()):
        return read_tau2(content, path)
    records = content if isinstance(content, list) else [content]
    if records and (_has_steps(records[0]) or (has_jsonl_suffix and not _is_record(records[0]))):
        return read_steps(b"\n".join(map(orjson.dumps, records)).decode(), str(path))
    if records and _is_record(records[0]):
        locations = (f"{path}, episode {number}" for number in range(1, len(records) + 1))
        return _read_records(zip(locations, records, strict=True), path)
    if isinstance(content, list):
        return read_tau1(content, path)
    raise BadInput(f"{path} is JSON, but contains no results. {SOURCE_HINT}")


def _read_directory(directory: Path, files: Iterable[Path]) -> Results:
    """Read `files`, each of which contains one τ² simulation."""

    def parse_files() -> Iterator[tuple[str, object]]:
        for file in files:
            record = read_json_file(file)
            if not (isinstance(record, dict) and is_simulation(record)):
                raise BadInput(
                    f"{directory} contains neither {RUN_FILE} nor {RESULTS_FILE}, and {file.name} in it is "
                    "not a τ² simulation. Specify a results file, or keep only simulations in the directory."
                )
            yield str(file), record

    return read_simulations(parse_files(), directory)


def import_results(path: Path) -> Results:
    """Read a results file, or a directory of τ² results.

    Raises `BadInput` if the format is not recognized.
    """
    if file := find_main_file(path):
        return _read_file(file)
    if is_sweep(path):
        raise BadInput(f"{path} contains a sweep. Specify one of the run directories in it.")
    if nested_files := sorted(path.glob(f"*/{RESULTS_FILE}")):
        raise BadInput(
            f"{path} contains results in subdirectories. Specify those, such as {nested_files[0].parent}."
        )
    if files := find_json_files(get_simulation_directory(path)):
        return _read_directory(path, files)
    raise BadInput(f"{path} contains neither {RUN_FILE} nor {RESULTS_FILE}. {SOURCE_HINT}")
