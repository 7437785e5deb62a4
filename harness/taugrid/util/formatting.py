"""Formatting values and tables for messages and terminal output."""

from collections.abc import Iterable, Sequence

from tabulate import tabulate

from taugrid_domains.kit.state import to_json_text

CUSTOMER_ID_FIELDS = ("user_id", "customer_id")

_DEFAULT_MAX_LENGTH = 100


def truncate_text(text: str, max_length: int = _DEFAULT_MAX_LENGTH) -> str:
    """Collapse whitespace, and replace anything after `max_length` characters with an ellipsis."""
    line = " ".join(text[: 4 * max_length].split())
    return line if len(line) <= max_length else f"{line[:max_length]}…"


def format_value(value: object) -> str:
    """Format `value` as truncated JSON, or as "nothing" if it is None."""
    return "nothing" if value is None else truncate_text(to_json_text(value))


def format_count(count: int, noun: str) -> str:
    """Format a count with a regular plural, such as "1 task" or "2 tasks"."""
    return f"{count} {noun}{'' if count == 1 else 's'}"


def format_table(rows: Iterable[Sequence[object]], headers: Sequence[str]) -> str:
    """Format a plain-text table with the first column left-aligned and the others right-aligned."""
    alignment = ["left", *["right"] * (len(headers) - 1)]
    return tabulate(list(rows), headers, disable_numparse=True, colalign=alignment)


def format_percentage(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"


def format_with_interval(value: float, interval: Sequence[float]) -> str:
    """Format a proportion and its confidence interval, such as "50.0% (40.0–60.0)"."""
    return f"{format_percentage(value)} ({interval[0] * 100:.1f}–{interval[1] * 100:.1f})"


def format_dollars(value: float) -> str:
    return f"${value:,.4f}" if 0 < value < 0.1 else f"${value:,.2f}"
