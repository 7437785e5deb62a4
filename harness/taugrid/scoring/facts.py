"""Check whether a message states a required fact."""

import re
import unicodedata
from decimal import Decimal

from taugrid.scoring.numbers import NUMBER_PATTERN, find_numbers, parse_number_match

_EQUIVALENT_CHARACTERS = str.maketrans(
    {
        "\N{RIGHT SINGLE QUOTATION MARK}": "'",
        "\N{HYPHEN}": "-",
        "\N{NON-BREAKING HYPHEN}": "-",
        "\N{FULLWIDTH COMMA}": ", ",
        "\N{ARABIC DECIMAL SEPARATOR}": ".",
        "\N{ARABIC THOUSANDS SEPARATOR}": ",",
        "\N{LATIN CAPITAL LETTER I WITH DOT ABOVE}": "i",
        "\N{LATIN SMALL LETTER DOTLESS I}": "i",
    }
)
_WIDTH_VARIANTS = re.compile(r"[\uff00-\uffef]+")
_NON_ASCII_DIGIT = re.compile(r"(?![0-9])\d")
_INVISIBLE = re.compile(r"[\u00ad\u061c\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufe00-\ufe0f\ufeff]")
_MARKDOWN_ESCAPE = re.compile(r"\\(?=[-$*_#.])")
# Between two alphanumeric characters these are not emphasis: gift_card, 2*50.
_MARKDOWN_EMPHASIS = re.compile(r"(?<![\w*`])[*_`]+|(?<![*_`])[*_`]++(?!\w)")
_LEADING_ZERO = re.compile(r"0\d")
# Prefixes of Unicode character names. Korean has spaces, but attaches particles to the word.
_UNSPACED_SCRIPTS = (
    "CJK",
    "IDEOGRAPHIC",
    "HIRAGANA",
    "KATAKANA",
    "HANGUL",
    "THAI",
    "LAO",
    "KHMER",
    "MYANMAR",
)


def contains_fact_substring(fact: str, message: str) -> bool:
    """Apply the substring match of τ¹ and τ², under which "9109" states the fact "10"."""
    return fact.lower() in message.lower().replace(",", "")


def _normalize_text(text: str) -> str:
    # Full NFKC would turn 50² into 502.
    text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).translate(_EQUIVALENT_CHARACTERS)
    text = _WIDTH_VARIANTS.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)
    text = _NON_ASCII_DIGIT.sub(lambda match: str(int(match[0])), text)
    text = _MARKDOWN_EMPHASIS.sub("", _MARKDOWN_ESCAPE.sub("", text))
    return unicodedata.normalize("NFC", text.casefold())


def _format_number(match: re.Match[str]) -> str:
    """Return the canonical form of a number. Digits with a leading zero are an id, and are unchanged."""
    interpretations = parse_number_match(match)
    if not interpretations or _LEADING_ZERO.match(match["digits"]):
        return match[0]
    numbers = (f"{value:f}" for value in interpretations[0])
    trimmed = (number.rstrip("0").rstrip(".") if "." in number else number for number in numbers)
    return (match["currency"] or "") + " ".join(trimmed)


def _is_word_character(character: str) -> bool:
    is_alphanumeric = character.isalpha() or character.isdecimal() or _is_combining_mark(character)
    return is_alphanumeric and not unicodedata.name(character, "").startswith(_UNSPACED_SCRIPTS)


def _is_combining_mark(character: str) -> bool:
    return unicodedata.category(character).startswith("M")


def _is_boundary(text: str, index: int) -> bool:
    if index in (0, len(text)):
        return True
    before, after = text[index - 1], text[index]
    return not (_is_combining_mark(after) or (_is_word_character(before) and _is_word_character(after)))


def _contains_words(fact: str, message: str) -> bool:
    words = r"\s+".join(map(re.escape, fact.replace(",", "").split()))
    return any(
        _is_boundary(text, match.start(1)) and _is_boundary(text, match.end(1))
        for text in (message.replace(",", ""), message.replace(",", " "))
        for match in re.finditer(f"(?=({words}))", text)  # The lookahead finds overlapping occurrences.
    )


def states_fact(fact: str, message: str) -> bool:
    """Return whether `message` contains `fact` as a complete number in any format, or as whole words."""
    if not _normalize_text(fact).strip():  # The fact is only markup, such as "***".
        return fact.strip() in message
    fact, message = _normalize_text(fact).strip(), _normalize_text(message)
    stated_numbers = find_numbers(message)
    for match in NUMBER_PATTERN.finditer(fact):
        interpretations = parse_number_match(match)
        if interpretations and not any(stated_numbers.issuperset(values) for values in interpretations):
            return False
    canonical_fact = NUMBER_PATTERN.sub(_format_number, fact)
    if re.fullmatch(r"\$?-?(?!0\d)\d+(?:\.\d+)?", canonical_fact):
        return Decimal(canonical_fact.removeprefix("$")) in stated_numbers
    canonical_message = NUMBER_PATTERN.sub(_format_number, message)
    return _contains_words(fact, message) or _contains_words(canonical_fact, canonical_message)
