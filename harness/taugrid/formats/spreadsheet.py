"""Parse the CSV dialects and number formats in which spreadsheets and pandas save an export."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator
from decimal import Decimal
from typing import NamedTuple

from taugrid_domains.kit.inputs import BadInput

_DELIMITERS = ",;\t|"
_HEADER_SEARCH_CHARACTERS = 16_384
_BOOLEANS = {"true": "1", "false": "0"}
_GROUP_SPACES = " \xa0\u202f'’"
_NUMBER_FORMATS = {
    separator: re.compile(
        rf"[-+]?(?:\d+|[1-9]\d{{0,2}}(?:[{group}{_GROUP_SPACES}]\d{{3}})+|(?=[{separator}]\d))"
        rf"(?:[{separator}]\d*)?(?:[eE][-+]?\d{{1,3}})?"
    )
    for separator, group in (".,", ",.")
}


class Header(NamedTuple):
    line_index: int
    delimiter: str
    columns: list[str]


def _normalize_columns(cells: Iterable[str]) -> list[str]:
    return [cell.strip('\ufeff" \xa0').lower().replace(" ", "_") for cell in cells]


def find_header(text: str, required_columns: Collection[str]) -> Header | None:
    """Return the first line that has the `required_columns`. A title or a `sep=` line may precede it."""
    if re.match(r"\s*[\[{]", text):
        return None
    for line_index, line in enumerate(text[:_HEADER_SEARCH_CHARACTERS].split("\n")):
        for delimiter in _DELIMITERS:
            columns = _normalize_columns(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))
            if set(required_columns) <= set(columns):
                return Header(line_index, delimiter, columns)
    return None


def read_rows(text: str, header: Header, source: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield the location and the non-empty cells, by column, of each row that has any."""
    named_columns = list(filter(None, header.columns))
    if duplicate_columns := [name for name in named_columns if named_columns.count(name) > 1]:
        raise BadInput(f'{source} has two columns named "{duplicate_columns[0]}". Rename or delete one.')
    body = text.split("\n", header.line_index)[-1]
    reader = csv.reader(io.StringIO(body), delimiter=header.delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            location = f"{source}, line {header.line_index + reader.line_num}"
            if any(cells[len(header.columns) :]):
                raise BadInput(
                    f"{location} has {len(cells)} cells, and the header has {len(header.columns)}. "
                    f"Quote each cell that contains {header.delimiter!r}, or export the run again."
                )
            row = {
                name: cell for name, cell in zip(header.columns, cells, strict=False) if name and cell.strip()
            }
            # Concatenated files repeat the header.
            if row and _normalize_columns(cells) != header.columns:
                yield location, row
    except csv.Error as error:
        line_number = header.line_index + reader.line_num
        raise BadInput(f"{source}, line {line_number}: {error}. Export the run again.") from None


def _interpret_number(cell: str, *, is_integer: bool) -> dict[str, Decimal]:
    """Return the value of `cell` under each decimal separator with which it is valid."""
    values = {
        separator: Decimal(re.sub(rf"[^-+\deE{separator}]", "", cell).replace(",", "."))
        for separator, number_format in _NUMBER_FORMATS.items()
        if number_format.fullmatch(cell)
    }
    integers = {separator: value for separator, value in values.items() if value == int(value)}
    return integers if is_integer and integers else values


class NumberParser:
    """Parses the numeric cells of one file. Unambiguous cells determine the decimal separator."""

    def __init__(self, cells: Iterable[str], delimiter: str) -> None:
        separators: set[str] = set()
        for cell in set(cells):
            if len(values := _interpret_number(cell, is_integer=False)) == 1:
                separators.update(values)
        if not separators and delimiter == ",":
            separators = {"."}
        self._separator = separators.pop() if len(separators) == 1 else None

    def parse_cell(self, cell: str, location: str, *, is_integer: bool) -> int | float | str:
        """Parse `cell`, or return it unchanged if it is not a number, so that validation reports it.

        Raises:
            BadInput: The value depends on a decimal separator that the file does not determine.
        """
        values = _interpret_number(_BOOLEANS.get(cell.lower(), cell), is_integer=is_integer)
        if self._separator in values:
            value = values[self._separator]
        elif len(set(values.values())) == 1:
            value = values.popitem()[1]
        elif values:
            raise BadInput(
                f'{location}: "{cell}" is ambiguous: it is {values["."]} with a decimal point and '
                f"{values[',']} with a decimal comma, and the other cells do not determine which the file "
                "uses. Save it with commas as delimiters, decimal points and no thousands separators."
            )
        else:
            return cell
        return int(value) if is_integer and value == int(value) else float(value)
