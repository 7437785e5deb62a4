"""Parse the signed numbers in a text, in the format of any common locale."""

import re
from collections.abc import Iterator
from decimal import Decimal

_CURRENCY = r"[$¢-¥฿\u20a0-\u20c0]"
_CASED_LETTER = r"[A-Za-zÀ-ÖØ-öø-ɏͰ-ԯ]"
_MINUS = r"[-\N{EN DASH}\N{MINUS SIGN}]"
_GROUP_SEPARATOR = r"[ '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}]"

NUMBER_PATTERN = re.compile(
    rf"""
    \d{{4}}-\d\d-\d\d | \d{{1,2}}(?::\d\d)+  # A date or a time has no `digits` group.
    | (?:
        # A hyphen after a word, a number or a number's unit is a dash or a range.
        (?<!{_CASED_LETTER}|[\d%)\]]|{_MINUS}) (?<!\d[^\s(\[,;:=/|])(?<!\d\ {_CURRENCY})
        (?P<sign>{_MINUS} | (?<!\d\ )\N{{MINUS SIGN}}\ )
        (?P<currency>[A-Za-z]{{0,3}}{_CURRENCY}\ ?)?
    )?
    (?<!{_CASED_LETTER}|\d) (?<![A-Za-z\d]_) (?<!\d\.)  # Not the end of an id, such as HAT010.
    (?P<digits>(?>
        (?:[1-9]\d{{0,2}}(?:{_GROUP_SEPARATOR}\d{{3}}(?![A-Za-z]*\d))+ | \d+ | (?<![^\s$])\.\d+)
        (?:[.,]\d+(?![A-Za-z]*\d|-\d\d-\d|:\d\d))*
    ))
    (?![A-Za-z]*\d)  # A unit may follow (64GB), but not the rest of an id (4WQ150).
    """,
    re.VERBOSE,
)

_DECIMAL_POINT = re.compile(r"(?:[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3}|\d*)(?:\.\d+)?")
_DECIMAL_COMMA = re.compile(r"(?:[1-9]\d{0,2}(?:\.\d{3})+|\d+)(?:,\d+)?")
_AMBIGUOUS_COMMA = re.compile(r"[1-9]\d*,\d{4,}")
_AMBIGUOUS_SPACES = re.compile(r"\d+(?: [1-9]\d\d)+(?:\.\d+)?")
_EURO_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.\d{3}\s?(?:€|eur)", re.IGNORECASE)


def _parse_list(digits: str, separator: str) -> list[Decimal]:
    return [Decimal(item) for item in digits.split(separator) if item.count(".") < 2]


def _parse_unsigned(match: re.Match[str]) -> Iterator[list[Decimal]]:
    digits = match["digits"]
    compact = re.sub(_GROUP_SEPARATOR, "", digits)
    if _EURO_THOUSANDS.match(match.string, match.start("digits")):
        yield [Decimal(compact.replace(".", ""))]
    # The decimal point has precedence, so 1,234 is an integer and 1.234 is not.
    if _DECIMAL_POINT.fullmatch(compact):
        yield [Decimal(compact.replace(",", ""))]
    elif _DECIMAL_COMMA.fullmatch(compact):
        yield [Decimal(compact.replace(".", "").replace(",", "."))]
    else:
        yield _parse_list(compact, ",")
    if _AMBIGUOUS_COMMA.fullmatch(digits):
        yield _parse_list(digits, ",")
    if _AMBIGUOUS_SPACES.fullmatch(digits):
        yield _parse_list(digits, " ")


def parse_number_match(match: re.Match[str]) -> list[list[Decimal]]:
    """Return the interpretations of a `NUMBER_PATTERN` match, most likely first.

    For example, "2 100" is [2100] or [2, 100].
    """
    if match["digits"] is None:
        return []
    return [
        [values[0].copy_negate() if match["sign"] else values[0], *values[1:]]
        for values in _parse_unsigned(match)
        if values
    ]


def find_numbers(text: str) -> set[Decimal]:
    """Return every number in `text`, under all interpretations."""
    matches = NUMBER_PATTERN.finditer(text)
    return {value for match in matches for values in parse_number_match(match) for value in values}
