"""Selects the options in a model's `vllm` section that can affect its scores."""

import re
from contextlib import suppress

import orjson

from taugrid.sweeps.config import DEFAULT_VLLM_IMAGE, VllmConfig
from taugrid.util.redaction import remove_secrets
from taugrid_domains.kit.inputs import Json

_OPTION_PREFIX = re.compile(r"--?[a-zA-Z]")
# These affect capacity, speed, logging or access. They change a reply no more than batch size does.
# Any other option, including an unknown one, counts as a change of model.
_OPERATIONAL_OPTION = re.compile(
    r"""(no-)?(
        (gpu|device)-memory-utilization | kv-cache-memory-bytes | num-gpu-blocks-override | block-size
        | swap-space | cpu-offload-gb | kv-offloading-(size|backend)
        | max-num-(seqs|active-seqs|batched-tokens|scheduled-tokens|queued-reqs|queued-tokens)
        | enable-(prefix-caching|chunked-prefill) | async-scheduling | scheduling-policy | stream-interval
        | (tensor|pipeline|data)-parallel-size | tp | pp | dp | distributed-executor-backend
        | disable-custom-all-reduce | api-server-count | enforce-eager | (max-)?cudagraph-capture-sizes?
        | max-(cpu-)?loras | max-lora-rank
        | download-dir | safetensors-load-strategy | max-parallel-loading-workers | use-tqdm-on-load
        | (enable|disable)-log-[a-z]+ | (uvicorn-)?log-level | disable-uvicorn-access-log | max-log-len
        | log-error-stack | otlp-traces-endpoint | enable-prompt-tokens-details | shutdown-timeout
        | host | port | api-key | hf-token | ssl-[a-z-]+ | allowed-(origins|methods|headers)
    )""",
    re.VERBOSE,
)


def _parse_value(text: str) -> object:
    with suppress(orjson.JSONDecodeError):
        return orjson.loads(text)
    return text


def get_scored_options(config: VllmConfig) -> Json:
    """Return one role's entry of `RunInfo.vllm`, independent of the order and spelling of the arguments."""
    options: dict[str, list[object]] = {}
    name = ""
    for argument in config.args:
        if _OPTION_PREFIX.match(argument):
            raw_name, separator, value = argument.partition("=")
            name = raw_name.replace("_", "-")
            options[name] = [_parse_value(value)] if separator else []
        else:
            options.setdefault(name, []).append(_parse_value(argument))
    return {"vllm.image": config.image or DEFAULT_VLLM_IMAGE} | {
        f"vllm.args {name}": remove_secrets(values[0] if len(values) == 1 else values or True)
        for name, values in options.items()
        if not _OPERATIONAL_OPTION.fullmatch(name.lstrip("-"))
    }
