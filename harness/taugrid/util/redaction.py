"""Recognising and redacting credentials. Every pattern for a secret is in this module."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise, takewhile
from operator import eq
from typing import Any
from urllib.parse import quote, quote_plus, unquote

import orjson

from taugrid_domains.kit.inputs import Json

REDACTED = "[hidden]"

# A shorter value would match ordinary text. It is still redacted where a pattern identifies it.
_MIN_SECRET_LENGTH = 8
_MIN_FRAGMENT_LENGTH = 16

# "token" must end the name, since max_tokens and stop_token_ids are settings.
_SECRET_NAME = re.compile(
    r"(^|[_-]|api)key(_id)?$|(?<!_per_)token$|secret|passw|credential|^auth|headers$|cookie", re.IGNORECASE
)
# A quantifier below is bounded, or stops where its pattern could start again, so matching takes linear time.
_URL_CREDENTIALS = re.compile(
    r"""(?:(?<=://)|(?<=:\\/\\/)) (?!USER:PASSWORD@) (?P<secret>
        [^\s/:"?\[]{0,256}+ : (?!\d+[/"',)]) (?:(?!://)[^\s"])* @  # The password may have a raw / or @.
      | (?:(?<=http://)|(?<=https://)) [^\s/"?]+ @  # A token as the user name.
      | [^\s/"?]{16,} @
    )""",
    re.VERBOSE,
)
_URL_QUERY = re.compile(r"(?<=\w)(?P<secret>\?[^\s=?]++=[^\s\"']*)")
_HTTP_URL_SECRETS = re.compile(r"(?<=://)[^/\s@]+@|\?\S*")
_CONNECTION_STRING = re.compile(r"[\w+.:-]++(?://|\s*=)")
_ASSIGNMENT = re.compile(
    r"""(?=[ptscak_-]) (?:  # The lookahead only skips other positions faster.
        (?P<password> passw(?:or)?d | passphrase | (?<![a-z])(?-i:[Pp]wd) )
      | (?<!per_)token | secret | credentials? | (?<![a-z])sig(?:nature)?(?==)
      | (?:api\ ?|access|account|secret|private|[_-])key(?:_id)? | (?<![a-z])key(?==)
    ) (?:\ provided)? \\{0,4}["']?
    (?: \ ?=\ ? | %3D | :\ ? (?= \\{0,4}["'] | (?(password) | (?!(?-i:[A-Z]?[a-z]+)\b(?!-))\S{8}) ) )
    (?:\\{0,4}(?P<quote>["']))?
    (?P<secret> (?(quote) (?:(?!\\{0,4}(?P=quote)).)+ | [^\s"'&;,]+ ) )""",
    re.VERBOSE | re.IGNORECASE,
)
_TOKEN_FORMAT = re.compile(
    r"(?<![\w-])(?P<secret>(?:sk-|xai-|gsk_)[\w*-]{8,}|hf_[A-Za-z0-9]{16,}|AIza[\w-]{20,})"
)
_PATTERNS = (
    _URL_CREDENTIALS,
    # The same, percent-encoded inside another URL.
    re.compile(r"%3A%2F%2F(?P<secret>(?:(?!%3A%2F%2F)[^\s/\"&])+%40)", re.IGNORECASE),
    # The same, truncated before its @.
    re.compile(r"://(?P<secret>[\w.%-]{0,256}+:(?!(?:\d+|PORT)\b)[^\s/@\"'…]+?)(?=…|\.\.\.|$)", re.MULTILINE),
    _URL_QUERY,
    re.compile(
        r"(?:authorization|cookie)\\{0,4}[\"']?(?:: ?|=|(?<=['\"]), )"
        r"b?\\{0,4}[\"']?(?P<secret>[^\r\n\"'\\]+)",
        re.IGNORECASE,
    ),
    re.compile(r"\b(?:[Bb]earer|Basic)(?: |%20)(?![A-Z]?[a-z]+\b(?!-))(?P<secret>[\w.~+/=%-]{8,})"),
    _ASSIGNMENT,
    _TOKEN_FORMAT,
)
# On a command line, any long word with a digit may be a positional credential.
_OPAQUE_WORD = re.compile(r"(?<![\w/.-])(?=[\w-]*\d)[\w-]{16,}+(?![\w/.-])")
_TRUNCATION = re.compile(r"\Z|\n|…|\.\.\.|\*")

_registered_secrets: set[str] = set()


def _redact_match(match: re.Match[str]) -> str:
    if match["secret"].startswith(REDACTED):
        return match[0]
    return match.string[match.start() : match.start("secret")] + REDACTED


def _redact_patterns(text: str, patterns: Iterable[re.Pattern[str]]) -> str:
    for pattern in patterns:
        text = pattern.sub(_redact_match, text)
    return text


def _parse_json_object(text: str) -> Json | None:
    with suppress(orjson.JSONDecodeError):
        return dict(orjson.loads(text)) if text.lstrip().startswith("{") else None
    return None


def remove_secrets(value: Any) -> Any:
    """Return model arguments without API keys, headers, or the credentials in URLs and DSNs.

    The result does not depend on the environment, so it can be fingerprinted.
    """
    if isinstance(value, dict):
        return {name: remove_secrets(item) for name, item in value.items() if not _SECRET_NAME.search(name)}
    if isinstance(value, list):
        return [remove_secrets(item) for item in value]
    if not isinstance(value, str):
        return value
    if value.startswith(("http:", "https:")):
        return _HTTP_URL_SECRETS.sub("", value)
    if (parsed := _parse_json_object(value)) and (sanitized := remove_secrets(parsed)) != parsed:
        return orjson.dumps(sanitized).decode()
    if _CONNECTION_STRING.match(value):
        return _redact_patterns(value, (_URL_CREDENTIALS, _ASSIGNMENT))
    return value


def _find_embedded_secrets(text: str) -> Iterator[str]:
    for match in _URL_CREDENTIALS.finditer(text):
        user, _, password = match["secret"].removesuffix("@").partition(":")
        yield password or user
    for match in _URL_QUERY.finditer(text):
        yield from (
            parameter.partition("=")[2] for parameter in match["secret"].split("&") if text.startswith("http")
        )
    for pattern in (_ASSIGNMENT, _TOKEN_FORMAT):
        yield from (match["secret"] for match in pattern.finditer(text))


def _find_secrets(value: Any, *, is_secret: bool = False) -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _find_secrets(item, is_secret=is_secret or bool(_SECRET_NAME.search(name)))
    elif isinstance(value, list):
        for item in value:
            yield from _find_secrets(item, is_secret=is_secret)
    elif isinstance(value, str):
        # The path of a credentials file is not a secret, and error messages need it.
        if is_secret and not (value.startswith("/") and os.path.exists(value)):  # noqa: PTH110 (Path may raise)
            yield from (value, *value.split())  # A header's value may be "Bearer KEY".
        for secret in _find_embedded_secrets(value):
            yield from (secret, unquote(secret))


def _find_encoded_secrets(arguments: Json) -> Iterator[str]:
    """Yield each secret in `arguments`: literal, percent-encoded, JSON-escaped and as Python's repr."""
    for secret in _find_secrets(arguments):
        if len(secret) >= _MIN_SECRET_LENGTH:
            encoded = secret.encode(errors="replace")
            escaped = json.dumps(secret)[1:-1]
            yield from (secret, quote(encoded), quote(encoded, safe=""), quote_plus(encoded))
            yield from (escaped, escaped.replace("/", r"\/"), repr(secret)[1:-1])
            yield json.dumps(secret, ensure_ascii=False)[1:-1]


@lru_cache(1)
def _find_environment_secrets(variables: tuple[tuple[str, str], ...]) -> frozenset[str]:
    return frozenset(_find_encoded_secrets(dict(variables)))


def register_secrets(arguments: Json) -> None:
    """Make every later `redact_secrets` call in this process redact the credentials in `arguments`."""
    _registered_secrets.update(list(_find_encoded_secrets(arguments)))


def find_command_secrets(words: Sequence[str]) -> Json:
    """Return the possible credentials on a command line, as `arguments` for `redact_secrets`."""
    options = [pair for pair in pairwise(words) if pair[0].startswith("-")]
    options += [word.partition("=")[::2] for word in words]
    positional = [candidate for word in words for candidate in _OPAQUE_WORD.findall(word)]
    positional += [
        match["secret"] for word in words for pattern in _PATTERNS for match in pattern.finditer(word)
    ]
    return {
        "options": [{name.lstrip("-"): value} for name, value in options],
        "words": list(words),
        "secrets": positional,
    }


def _find_prefix_spans(text: str, secret: str) -> Iterator[tuple[int, int]]:
    """Yield the spans of `text` that hold what remains of `secret` after its end was truncated."""
    end = 0
    while (start := text.find(secret[:_MIN_SECRET_LENGTH], end)) >= 0:
        end = start + sum(takewhile(bool, map(eq, text[start : start + len(secret)], secret)))
        if end - start >= _MIN_FRAGMENT_LENGTH or _TRUNCATION.match(text, end):
            yield start, end


def _find_spans(text: str, secret: str) -> Iterator[tuple[int, int]]:
    if secret in text:
        # A short word must match whole: "postgres" is also in "postgresql".
        is_word = secret.isalpha() and len(secret) < _MIN_FRAGMENT_LENGTH
        yield from (
            match.span() for match in re.finditer(rf"\b{secret}\b" if is_word else re.escape(secret), text)
        )
    if secret.startswith(("http", "Bearer", "Basic")):  # These prefixes are not secret.
        return
    yield from _find_prefix_spans(text, secret)
    if secret[-_MIN_SECRET_LENGTH:] in text:
        for start, end in _find_prefix_spans(text[::-1], secret[::-1]):
            yield len(text) - end, len(text) - start


def redact_known_secrets(text: str, arguments: Json | None = None) -> str:
    """Redact the credentials in `arguments`, in the environment, or passed to `register_secrets`."""
    known_secrets = _find_environment_secrets(tuple(os.environ.items())).union(
        _registered_secrets, _find_encoded_secrets(arguments or {})
    )
    parts: list[str] = []
    position = 0
    for start, end in sorted(span for secret in known_secrets for span in _find_spans(text, secret)):
        if start >= position:  # Overlapping spans are merged.
            parts += [text[position:start], REDACTED]
        position = max(position, end)
    return "".join([*parts, text[position:]])


def redact_secrets(text: str, arguments: Json | None = None) -> str:
    """Redact known credentials, and anything with the syntax of a credential, from diagnostic `text`."""
    return _redact_patterns(redact_known_secrets(text, arguments), _PATTERNS)


def redact_json(value: Any, name: str = "") -> Any:
    """Redact each string in a diagnostic JSON `value`: entirely, if its field `name` denotes a secret."""
    if isinstance(value, dict):
        return {key: redact_json(item, str(key)) for key, item in value.items()}
    if isinstance(value, list):
        return [redact_json(item, name) for item in value]
    if isinstance(value, str):
        return REDACTED if _SECRET_NAME.search(name) else redact_secrets(value)
    return value
