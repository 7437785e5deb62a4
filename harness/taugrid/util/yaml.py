"""Reading YAML and JSON settings files, with strict validation and size limits."""

import json
import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any

import yaml

from taugrid_domains.kit.inputs import (
    CURLY_QUOTES,
    BadInput,
    decode_text,
    describe_confusable,
    parse_document,
    read_bytes,
)

_MAX_YAML_BYTES, _MAX_JSON_BYTES = 1 << 20, 64 << 20
_MAX_VALUES, _MAX_CHARACTERS, _MAX_DEPTH = 200_000, 16 << 20, 50

_TAG_PREFIX = "tag:yaml.org,2002:"
_ALLOWED_TAGS = {
    _TAG_PREFIX + name for name in ("map", "seq", "str", "int", "float", "bool", "null", "merge")
}
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
# PyYAML's default rules read 010 as 8, 1:30 as 90 and 2024-05-15 as a date, and leave 1e-3 as text.
_NUMBER_PATTERNS = {
    "int": r"[-+]?(0|[1-9](_?[0-9]){0,18})",
    "float": r"[-+]?(([0-9][0-9_]*\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)",
}
# A look-alike character in place of syntax: a quote, an indentation, or the space after a colon or dash.
_CONFUSABLE_SYNTAX = re.compile(rf"^[{CURLY_QUOTES}]|(^-?|:)[^!-~{CURLY_QUOTES}]|[^!-~{CURLY_QUOTES}]$")


class _SettingsLoader(yaml.SafeLoader):
    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        tag: str = super().resolve(kind, value, implicit)
        if kind is not yaml.ScalarNode or not implicit[0] or tag.endswith(("bool", "null", "merge")):
            return tag
        return _TAG_PREFIX + next(
            (name for name, pattern in _NUMBER_PATTERNS.items() if re.fullmatch(pattern, value)), "str"
        )


def _build_node_error(problem: str, node: yaml.Node) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


def _check_scalar(node: yaml.ScalarNode) -> None:
    for match in () if node.style else _CONFUSABLE_SYNTAX.finditer(node.value):
        if confusable := describe_confusable(match[0][-1]):
            raise _build_node_error(f"it has {confusable}", node)


def _check_keys(node: yaml.MappingNode) -> None:
    seen_keys = set()
    for key, value in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise _build_node_error("a name must be plain text. Put it in quotes", key)
        if key.value in seen_keys:  # PyYAML would keep the last, and so silently drop a setting.
            raise _build_node_error(f'"{key.value}" is set twice. Keep one', key)
        seen_keys.add(key.value)
        if node.flow_style and value.tag == _TAG_PREFIX + "null" and not value.value:
            problem = "a name in braces has no value. Write 0.5 and not 0,5, and a space after each colon"
            raise _build_node_error(problem, key)


def _validate_and_retag(root: yaml.Node, string_keys: Collection[str]) -> None:
    """Validate every node, with aliases expanded, and tag keys and the values of `string_keys` as strings."""
    pending = [(root, 0, False)]
    value_count = character_count = 0
    while pending:
        node, depth, is_string = pending.pop()
        if node.tag not in _ALLOWED_TAGS:
            raise _build_node_error(
                "a ! starts a tag, which taugrid does not read. Put the value in quotes", node
            )
        if isinstance(node, yaml.ScalarNode):
            _check_scalar(node)
            character_count += len(node.value)
            if is_string and not (node.tag.endswith("null") or _PLAIN_INTEGER.fullmatch(node.value)):
                node.tag = _TAG_PREFIX + "str"
        elif isinstance(node, yaml.MappingNode):
            _check_keys(node)
            for key, value in node.value:
                key.tag = key.tag if key.tag.endswith("merge") else _TAG_PREFIX + "str"
                pending += [
                    (key, depth + 1, False),
                    (value, depth + 1, key.value.replace("-", "_") in string_keys),
                ]
        else:
            pending += [(item, depth + 1, is_string) for item in node.value]
        value_count += 1
        if (
            value_count + len(pending) > _MAX_VALUES
            or character_count > _MAX_CHARACTERS
            or depth > _MAX_DEPTH
        ):
            raise _build_node_error(
                "the file is too large or too deep once each *alias is expanded. Shorten it", node
            )


def _get_syntax_hint(text: str, line_number: int) -> str:
    """Look for a confusable character. The parser may report the line after the mistake, so check both."""
    lines = dict(enumerate(text.split("\n"), start=1))
    for candidate_number in (line_number, line_number - 1):
        for confusable in filter(None, map(describe_confusable, lines.get(candidate_number, ""))):
            return f"Line {candidate_number} has {confusable}"
    return "Correct the YAML there"


def _parse_yaml(text: str, path: Path, string_keys: Collection[str]) -> Any:
    try:
        loader = _SettingsLoader(text)
        if (root := loader.get_single_node()) is None:
            return None
        _validate_and_retag(root, string_keys)
        return loader.construct_document(root)
    except yaml.reader.ReaderError as error:
        line_number, problem = (
            text.count("\n", 0, error.position) + 1,
            "it has a control character. Remove it",
        )
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        line_number, problem = mark.line + 1 if mark else 1, str(error.problem)
        if type(error) is not yaml.MarkedYAMLError:  # PyYAML's errors include no hint.
            problem += f". {_get_syntax_hint(text, line_number)}"
    except RecursionError:
        raise BadInput(f"{path} is nested too deeply. Check its brackets.") from None
    except (ValueError, LookupError):
        raise BadInput(f"{path} has a value that does not fit its !!tag. Leave out the tag.") from None
    raise BadInput(f"{path}, line {line_number}: {problem}.")


def _parse_json(data: bytes, path: Path) -> Any:
    def reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> None:
        for name, count in Counter(name for name, _ in pairs).items():
            if count > 1:
                raise BadInput(f'{path}: "{name}" is set twice. Keep one.')

    content = parse_document(data, str(path))
    try:
        json.loads(
            data, object_pairs_hook=reject_duplicate_keys
        )  # orjson keeps the last, and has no such hook.
    except RecursionError:
        raise BadInput(f"{path} is nested too deeply. Check its brackets.") from None
    return content


def read_settings(path: Path, string_keys: Collection[str] = ()) -> Any:
    """Parse a settings file: as JSON if its suffix is .json, and otherwise as YAML.

    Args:
        path: The file to read.
        string_keys: Keys whose YAML values stay strings even if they look like 1.10, 1e3 or no.

    Raises:
        BadInput: The file is unreadable, malformed or too large, or has a duplicate key.
    """
    if path.suffix.lower() == ".json":  # JSON is nearly YAML, but may be indented with tabs.
        return _parse_json(read_bytes(path, _MAX_JSON_BYTES), path)
    return _parse_yaml(decode_text(read_bytes(path, _MAX_YAML_BYTES), str(path)), path, string_keys)
