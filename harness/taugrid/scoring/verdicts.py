"""Parse a judge's reply, which may include prose, drafts and quotations, into one verdict per assertion."""

import json
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from taugrid_domains.kit.inputs import Json, format_validation_error

_OBJECT_START = re.compile(r'\{\s*"')
_TRUNCATED_FIRST_KEY = re.compile(r'\{\s*(?:"\w*"?\s*)?\Z')

_NUMBERING = re.compile(
    r"\W*(?:(?:statement|assertion|expectation|(?:expected\s*)?outcome)\W*)?(\d{1,3})(?:[.):\]]\s+|\W*\Z)",
    re.IGNORECASE,
)
_NGRAM_LENGTH = 4
_MIN_SHARED_FRACTION = 0.25


def _find_objects(text: str) -> Iterator[tuple[Json, int, int]]:
    """Yield each valid JSON object, including nested ones, with its start and end index."""
    decoder = json.JSONDecoder(strict=False)  # Models write raw line breaks in strings.
    for match in _OBJECT_START.finditer(text):
        try:
            content, end = decoder.raw_decode(text, match.start())
        except (ValueError, RecursionError):
            continue
        yield content, match.start(), end


def extract_final_object(reply: str, keys: Collection[str], quotable_text: str = "") -> Json:
    """Return the last object in `reply` that has one of `keys` and does not occur in `quotable_text`.

    Raises:
        ValueError: There is no such object, or a malformed answer follows it, so that it is only a draft.
    """
    quotable_objects = [content for content, _, _ in _find_objects(quotable_text)]
    answer, remainder, index = None, "", 0
    for content, start, end in _find_objects(reply):
        if start < index:
            continue
        if content in quotable_objects:
            remainder, index = remainder + reply[index:start], end
        elif not content.keys().isdisjoint(keys):
            answer, remainder, index = content, "", end
    remainder += reply[index:]
    key_pattern = "|".join(map(re.escape, keys))
    has_unparsed_key = re.search(rf"""["'](?:{key_pattern})["']\s*:|\{{\s*(?:{key_pattern})\s*:""", remainder)
    if has_unparsed_key or _TRUNCATED_FIRST_KEY.search(remainder):
        raise ValueError("its final JSON object is malformed or truncated")
    if answer is None:
        raise ValueError("it has no JSON object of the requested form")
    return answer


class Verdict(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    statement: str | None = Field(None, alias="expectedOutcome")
    met: bool = Field(alias="metExpectation")
    reasoning: str | None = None


class _Verdicts(BaseModel):
    results: list[Verdict]


def _extract_ngrams(text: str) -> set[str]:
    words = [f" {word} " for word in re.findall(r"\w+", unicodedata.normalize("NFKC", text).casefold())]
    return {
        word[index : index + _NGRAM_LENGTH]
        for word in words
        for index in range(max(len(word) - _NGRAM_LENGTH, 0) + 1)
    }


def _find_paraphrased_statement(text: str, statements: Sequence[str]) -> str | None:
    """Return the statement most similar to `text` by distinctive n-grams, or None if none clearly is."""
    ngrams = {statement: _extract_ngrams(statement) for statement in statements}
    common_ngrams, text_ngrams = set.intersection(*ngrams.values()), _extract_ngrams(text)
    similarities: dict[str, float] = {}
    for statement, statement_ngrams in ngrams.items():
        distinctive = statement_ngrams - common_ngrams
        shared_count = len(distinctive & text_ngrams)
        if statement_ngrams == text_ngrams:
            similarities[statement] = math.inf
        elif distinctive and shared_count >= _MIN_SHARED_FRACTION * len(distinctive):
            similarities[statement] = shared_count / math.sqrt(len(distinctive))
    closest = [statement for statement, value in similarities.items() if value == max(similarities.values())]
    return closest[0] if len(closest) == 1 else None


def _identify_statement(text: str, statements: Sequence[str], first_number: int) -> str | None:
    if text not in statements and (numbering := _NUMBERING.match(text)):
        text = text[numbering.end() :]
        if not text:
            return dict(enumerate(statements, first_number)).get(int(numbering[1]))
    return text if text in statements else _find_paraphrased_statement(text, statements)


def _group_by_statement(verdicts: Sequence[Verdict], statements: Sequence[str]) -> dict[str, list[Verdict]]:
    texts = [verdict.statement or "" for verdict in verdicts]
    is_zero_based = any((match := _NUMBERING.match(text)) and int(match[1]) == 0 for text in texts)
    groups: defaultdict[str, list[Verdict]] = defaultdict(list)
    assigned: dict[str, str] = {}
    for index, (text, verdict) in enumerate(zip(texts, verdicts, strict=True)):
        statement = assigned.get(text) or _identify_statement(text, statements, 0 if is_zero_based else 1)
        if statement is None:
            if len(verdicts) != len(statements):
                raise ValueError(f"it has {len(verdicts)} verdicts for {len(statements)} assertions")
            statement = statements[index]
        if text.strip():  # A repeated text refers to the same statement, whatever its index.
            assigned[text] = statement
        groups[statement].append(verdict)
    return groups


def parse_verdicts(reply: str, statements: Sequence[str], transcript_text: str) -> list[Verdict]:
    """Return the final verdicts in `reply`, in the order of `statements`.

    JSON objects that the judge quotes from `transcript_text` are ignored.

    Raises:
        ValueError: A verdict is missing, malformed or contradictory. The message is sent to the judge.
    """
    answer = extract_final_object(reply, ("results", "metExpectation"), transcript_text)
    try:
        groups = _group_by_statement(_Verdicts.model_validate(answer).results, statements)
    except ValidationError as error:
        raise ValueError(format_validation_error(error)) from None
    verdicts = []
    for index, statement in enumerate(statements):
        if not (group := groups.get(statement)):
            raise ValueError(f"it has no verdict for assertion {index + 1}")
        if len(group) == statements.count(statement):
            verdicts.append(group[statements[:index].count(statement)])
        elif len({verdict.met for verdict in group}) == 1:
            verdicts.append(group[-1])
        else:
            raise ValueError(f"it has conflicting verdicts for assertion {index + 1}")
    return verdicts
