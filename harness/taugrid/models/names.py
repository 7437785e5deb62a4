"""Whether two names or paths that a server reports denote the same model."""

import re

from taugrid_domains.kit.inputs import Json

_HUB_CACHE_PATH = re.compile(r".*/models--([^/]+?)--([^/]+)/snapshots/([0-9a-f]+)/?")
# Bedrock's region, vendor and API version, a file type, and OpenRouter's routing variants.
_DECORATION = re.compile(r"^([a-z]+\.){1,2}(?=[a-z]+\d*-)|(-v\d+:\d+|\.gguf|:(free|nitro|floor))$")
_SNAPSHOT = re.compile(r"(.+?)-(latest|20\d\d-?\d\d-?\d\d|00\d)|(gpt-.+)-(\d{4})")
# A parameter count or a release number, which "final" and "checkpoint-500" lack.
_MODEL_DIRECTORY = re.compile(r"(?<![a-z])\d+[bm](?![a-z])|[a-z]-?\d\.\d")
_TRAINING_OUTPUT = re.compile(r"checkpoint|ckpt|step|epoch")
_ROUTER_NAME = re.compile(r"(?<![a-z])(auto|router)(?![a-z])|@preset/|^openrouter/openrouter/")
_ROUTING_ARGUMENTS = {"models", "fallbacks", "context_window_fallback_dict"}


def is_router(name: str, arguments: Json) -> bool:
    """Return whether the request asks the provider to choose among several models."""
    argument_names = {*arguments, *(arguments.get("extra_body") or {})}
    return bool(_ROUTER_NAME.search(name.lower()) or argument_names & _ROUTING_ARGUMENTS)


def _split_snapshot(name: str) -> tuple[str, str | None]:
    """Return the normalised last component of `name`, and its snapshot suffix."""
    base_name = re.sub(r"[._:@ ]", "-", _DECORATION.sub("", name.lower().rstrip("/").rpartition("/")[2]))
    if match := _SNAPSHOT.fullmatch(base_name):
        return match[1] or match[3], (match[2] or match[4]).replace("-", "")
    return base_name, None


def is_same_name(first: str, second: str) -> bool:
    """Return whether two names denote one model. An alias matches its snapshots; two snapshots differ."""
    if first.startswith("/") and second.startswith("/"):
        return is_same_path(first, second)
    (first_stem, first_snapshot), (second_stem, second_snapshot) = map(_split_snapshot, (first, second))
    snapshots = {first_snapshot, second_snapshot}
    if first_stem == second_stem:
        return len(snapshots - {None, "latest"}) <= 1
    shorter, longer = sorted((first_stem, second_stem), key=len)
    return "latest" in snapshots and bool(re.fullmatch(r"-\d+", longer.removeprefix(shorter)))


def is_echo(reported_name: str, requested_name: str) -> bool:
    """Return whether a response repeats `requested_name`, with or without its provider prefix."""
    return reported_name in (requested_name, requested_name.partition("/")[2])


def _parse_path(path: str) -> tuple[list[str], str | None]:
    """Return the components of a hub id or a path, and the revision of a path in the hub's cache."""
    if match := _HUB_CACHE_PATH.fullmatch(path):
        return [match[1].lower(), match[2].lower()], match[3]
    return [part for part in path.lower().split("/") if part not in ("", ".")] or [path], None


def is_same_path(first: str, second: str) -> bool:
    """Compare two hub ids or paths of weights. A directory that is named after its model may move."""
    (first_parts, first_revision), (second_parts, second_revision) = map(_parse_path, (first, second))
    if first_revision and second_revision:
        return first_revision == second_revision
    if first_parts == second_parts:
        return True
    directory_name = first_parts[-1]
    is_local = (first.startswith(("/", ".")) and not first_revision) or (
        second.startswith(("/", ".")) and not second_revision
    )
    return (
        is_local
        and directory_name == second_parts[-1]
        and bool(_MODEL_DIRECTORY.search(directory_name))
        and not _TRAINING_OUTPUT.search(directory_name)
    )
