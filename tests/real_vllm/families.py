"""The raw text that each family of models generates."""

import json
from collections.abc import Callable
from dataclasses import dataclass

# If it reached the user's message as text, the episode would end at once.
REASONING = "Private reasoning. ###STOP###"


def format_value(value):
    return value if isinstance(value, str) else json.dumps(value)


def format_hermes_call(name, arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def format_coder_call(name, arguments):
    parameters = (
        f"<parameter={key}>\n{format_value(value)}\n</parameter>\n" for key, value in arguments.items()
    )
    return f"<tool_call>\n<function={name}>\n{''.join(parameters)}</function>\n</tool_call>"


def format_glm_call(name, arguments):
    # The chat template has newlines between the tags, but vLLM's grammar does not let a model generate them.
    pairs = (
        f"<arg_key>{key}</arg_key><arg_value>{format_value(value)}</arg_value>"
        for key, value in arguments.items()
    )
    return f"<tool_call>{name}{''.join(pairs)}</tool_call>"


@dataclass(frozen=True)
class Family:
    template_name: str
    format_call: Callable
    reasoning_prefix: str = ""
    special_tokens: tuple[str, ...] = ()
    """Tokens that vLLM's parsers require and the installed tokenizer lacks."""

    def format_reply(self, text):
        return self.reasoning_prefix + text

    def format_calls(self, *calls):
        return self.format_reply("\n".join(self.format_call(*call) for call in calls))


QWEN3 = Family("qwen3", format_hermes_call, f"<think>\n{REASONING}\n</think>\n\n")
QWEN3_CODER = Family("qwen3_coder", format_coder_call)
GLM45 = Family(
    "glm4moe",
    format_glm_call,
    f"\n<think>{REASONING}</think>\n",
    ("<|system|>", "<|user|>", "<|assistant|>", "<|observation|>"),
)
