"""Fuzzing the parsers of model output: arithmetic, actions, reasoning and completions."""

import json
import math
import warnings

import orjson
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from taugrid.models.parsing import MAX_CALLS, MAX_TURN_BYTES, parse_completion
from taugrid.participants.agents import react
from taugrid.participants.agents.react import format_action, parse_action
from taugrid.participants.users import simulator
from taugrid.schema.messages import ToolCall, Turn, split_reasoning
from taugrid.util.errors import Outage
from taugrid_domains.kit import Refusal
from taugrid_domains.kit.common_tools import evaluate_expression

STOP = "###STOP###"
LABELS = [
    "Action:",
    "Action:{}",
    'Action:{"',
    "Thought:",
    "**Thought 2**:",
    "User Response:",
    "<think>",
    "</think>",
]
FRAGMENTS = [*LABELS, STOP, "{", "}", "[", '"', "\\", "\n", " ", "*", "#", "\0", "é", "1e999"]
FRAGMENTS += [
    '{"name": "respond", "arguments": {"content": "Hi"}}',
    '{"name": "a", "arguments": {}}',
    '{"name":',
]


def concatenations_of(fragments, **sizes):
    return st.lists(st.sampled_from(fragments), **sizes).map("".join)


REPLY_TEXTS = concatenations_of(FRAGMENTS, max_size=12)


def build_nested_value(depth, wrap=lambda inner: [inner]):
    value = "x"
    for _ in range(depth):
        value = wrap(value)
    return value


def build_completion(usage=None, **message):
    return {"choices": [{"message": message}], "usage": usage}


@settings(max_examples=300)
@given(
    concatenations_of([*"0179+-*/(). ", "//", "2.5", "(3)"], max_size=9).filter(lambda text: "**" not in text)
)
def test_arithmetic_matches_python_results_and_errors(expression):
    try:
        with warnings.catch_warnings(action="ignore"):
            expected = float(eval(expression))
    except (SyntaxError, TypeError, ZeroDivisionError):
        with pytest.raises(Refusal):
            evaluate_expression(expression)
    else:
        assert evaluate_expression(expression) == expected


@given(
    st.lists(st.sampled_from(["9", "-9", "(-1)", "0", ".5", "9" * 330, "(9**999)"]), min_size=2, max_size=5)
)
@example(["(-1)", "(" + "*".join(["9**999"] * 280) + ")"])
def test_chained_powers_are_evaluated_or_rejected(numbers):
    try:
        assert not math.isnan(evaluate_expression("**".join(numbers)))
    except Refusal as refusal:
        assert refusal.template in ("Result is too large", "Invalid expression", "division by zero")


@settings(max_examples=200)
@given(REPLY_TEXTS.filter(str.strip))
def test_act_reply_parses_to_serialisable_text_or_one_call(text):
    turn = parse_action(Turn(text))
    assert (turn.text is None) == (len(turn.calls) == 1)
    assert orjson.loads(orjson.dumps(turn))["raw"] == format_action(turn) == text


@given(REPLY_TEXTS, REPLY_TEXTS)
def test_action_is_found_despite_arbitrary_thoughts_and_quotes(thought, quoted):
    action = json.dumps({"name": "note", "arguments": {"text": quoted}})
    turn = parse_action(Turn(f"Thought: {thought}\nAction:\n{action}"))
    assert (turn.text, turn.calls) == (None, [ToolCall("note", {"text": quoted})])


@given(REPLY_TEXTS, REPLY_TEXTS, REPLY_TEXTS)
def test_reasoning_never_appears_in_visible_text(before, inside, after):
    inside = inside.replace("</think>", "")
    visible_text, thoughts = split_reasoning(f"{before}<think>{inside}secret</think>{after}")
    assert "secret" not in visible_text
    assert "secret" in "".join(thoughts)
    visible_text, thoughts = simulator._split_response(f"{before}\nThought: secret{after}", [STOP])
    assert "secret" not in visible_text
    assert "secret" in "".join(thoughts)


@pytest.mark.parametrize(
    "fragment", [*LABELS, "Action: ", "Thought 1", "Thought", "*", " ", "\n", "\n ", "[", '{"a":']
)
def test_repeated_fragment_is_parsed_in_linear_time(fragment, monkeypatch):
    """A quadratic parser would not finish on a megabyte of input."""
    parsed_lengths, parse = [], react._parse_json_object
    monkeypatch.setattr(
        react, "_parse_json_object", lambda text: parsed_lengths.append(len(text)) or parse(text)
    )
    text = f"é{fragment * (1_000_000 // len(fragment))}x"
    assert parse_action(Turn(text)).raw == text
    assert sum(parsed_lengths) < 50 * len(text)
    for visible_text, reasoning in (split_reasoning(text), simulator._split_response(text, [STOP])):
        assert "é" in visible_text + "".join(reasoning)


INVALID_VALUES = st.sampled_from(
    [
        *(None, True, -1, 2**70, 1e308, math.inf, "", "7", "\ud800", [], [None], {}, {"type": "text"}),
        *(
            build_nested_value(250),
            build_nested_value(900),
            build_nested_value(500, lambda inner: [{"type": "text", "text": inner}]),
        ),
    ]
)


def fuzzed_objects(**valid_strategies):
    return st.fixed_dictionaries(
        {}, optional={name: value | INVALID_VALUES for name, value in valid_strategies.items()}
    )


CALLS = fuzzed_objects(
    id=REPLY_TEXTS,
    extra_content=REPLY_TEXTS,
    function=fuzzed_objects(name=REPLY_TEXTS, arguments=REPLY_TEXTS),
)
MESSAGES = fuzzed_objects(
    content=REPLY_TEXTS,
    reasoning=REPLY_TEXTS,
    thinking_blocks=REPLY_TEXTS,
    tool_calls=st.lists(CALLS, max_size=2),
)


@settings(max_examples=200)
@given(MESSAGES, fuzzed_objects(prompt_tokens=st.integers(), completion_tokens=st.integers()))
def test_completion_parses_to_a_serialisable_turn_or_raises_outage(message, usage):
    try:
        turn = parse_completion(build_completion(usage, **message))
    except Outage as outage:
        assert "not a chat completion" in str(outage)
    else:
        assert orjson.dumps(build_nested_value(10, lambda inner: [inner, turn]))
        assert 0 <= turn.usage.prompt_tokens < 2**53


def test_oversized_reply_is_marked_cut_off():
    call = {"function": {"name": "a", "arguments": "{}"}}
    for message in ({"content": "x" * (MAX_TURN_BYTES - 1000)}, {"tool_calls": [call] * MAX_CALLS}):
        assert not parse_completion(build_completion(**message)).cut_off
    for name, value in [
        ("content", "x" * MAX_TURN_BYTES),
        ("reasoning", "x" * MAX_TURN_BYTES),
        ("tool_calls", [call] * (MAX_CALLS + 1)),
    ]:
        turn = parse_completion(build_completion({"completion_tokens": 7}, **{name: value}))
        assert (turn.cut_off, turn.calls, turn.usage.completion_tokens) == (True, [], 7)
        assert len(orjson.dumps(turn)) < 100_000
