"""The fields that the τ¹ and τ² formats lack.

Exports store them under one key, which upstream tools ignore.
"""

from dataclasses import fields, replace
from functools import cache
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, TypeAdapter

from taugrid.schema.episode import Episode
from taugrid.schema.results import RunInfo
from taugrid_domains.kit.inputs import Json
from taugrid_domains.kit.toolkit import exceeds_json_limits

KEY = "taugrid"

_METRIC_FIELDS = (
    "trial",
    "reward",
    "verified",
    "do_nothing",
    "immediate_transfer",
    "seconds",
    "usage",
    "retries",
)
_SUMMARY_FIELDS = ("resilience", "progress", "recall", "activity")

_get_type_adapter = cache(TypeAdapter)


def _validate_run_info(info: RunInfo) -> RunInfo:
    if not all(0 <= count < 2**31 for count in (info.trials, info.split_size or 0)):
        raise ValueError("trials or split_size is out of range: each must be from 0 to 2**31 - 1")
    if not isinstance(info.settings.get("fingerprints", {}), dict):
        raise ValueError("settings.fingerprints must be an object")
    return info


def _validate_numbers(packed: object) -> object:
    for name in (*_METRIC_FIELDS, *_SUMMARY_FIELDS):
        if isinstance(packed, dict) and exceeds_json_limits(packed.get(name)):
            raise ValueError(f"{name} contains a number that is too large")
    return packed


def _validate_ledger(episode: Episode) -> Episode:
    # A replay makes each call as many times as it was applied.
    if not all(0 <= entry.applied <= 2 for entry in episode.ledger):
        raise ValueError("a call in the ledger can be applied only 0, 1 or 2 times")
    return episode


_PackedRun = Annotated[RunInfo, AfterValidator(_validate_run_info)]
_PackedEpisode = Annotated[Episode, BeforeValidator(_validate_numbers), AfterValidator(_validate_ledger)]


def pack_run(info: RunInfo) -> RunInfo:
    """Return `info` without local directories and endpoints, since exports are meant to be shared."""
    return replace(info, origin=None, operation={})


def unpack_run(packed: object) -> RunInfo:
    info: RunInfo = _get_type_adapter(_PackedRun).validate_python(packed)
    return pack_run(info)


def pack_episode(episode: Episode, *, with_transcript: bool = False) -> Json:
    names = [field.name for field in fields(episode) if with_transcript or field.name != "transcript"]
    return {name: getattr(episode, name) for name in names}


def restore_episode(parsed: Episode, info: Json | None) -> Episode:
    """Return the episode that a taugrid export stored in `info`.

    Returns `parsed` if `info` has none, or if another tool has changed the reward since the export.
    """
    if not info or KEY not in info:
        return parsed
    exported: Episode = _get_type_adapter(_PackedEpisode).validate_python(info[KEY])
    if (exported.reward or 0) != (parsed.reward or 0):
        return parsed
    exported.transcript = exported.transcript or parsed.transcript
    return exported
