"""Parsing the text of act and react."""

import json

import orjson
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from support.todo_dataset import format_text_action, format_text_response
from taugrid import ToolCall, Turn
from taugrid.participants.agents.react import UNREADABLE, format_action, parse_action

FRAGMENTS = ["Action:", "Thought:", "\n", " ", "{", "}", '"', "```", "respond", "é", "\\", "\\ud800", "**"]
PROSE = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=4), max_size=8).map("".join)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-999, 999) | PROSE,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(PROSE, inner, max_size=2),
    max_leaves=4,
)


@given(PROSE, st.dictionaries(PROSE, VALUES, max_size=3))
def test_call_survives_any_thought_and_any_arguments(thought, arguments):
    written = f"Thought:\n{thought}\n{format_text_action('look', arguments)}"
    turn = parse_action(Turn(written))
    assert (turn.text, turn.calls, turn.raw) == (None, [ToolCall("look", arguments)], written)


@given(PROSE)
def test_message_round_trips(text):
    assert parse_action(Turn(format_action(Turn(text)))).text == text


@given(PROSE, st.sampled_from(["Thought:", "**Thought:**", "thought:", "Thought 2:"]), PROSE, PROSE)
@example("", "Thought:", " my next Action: ", "")
@example(format_text_response("Hi."), "Thought:", "", "")
def test_thought_is_never_sent_to_the_user(before, label, start, after):
    one_line = start.replace("\n", " ")
    turn = parse_action(Turn(f"{before}\n{label}{one_line}PRIVATE\n{after}"))
    assert "PRIVATE" not in (turn.text or "")
    assert "PRIVATE" in turn.reasoning


@given(PROSE.filter(str.strip))
def test_any_reply_becomes_a_message_or_one_storable_call(written):
    turn = parse_action(Turn(written))
    assert len(turn.calls) == (turn.text is None)
    assert orjson.loads(orjson.dumps(turn))["raw"] == written


@pytest.mark.parametrize(
    ("written", "spoken"),
    [
        ("Here is a thought: call us.", "Here is a thought: call us."),
        ("Thought: hm\nAction: Hello there", "Hello there"),
        ('Action:\n```json\n{"name": "look"}\n```', '```json\n{"name": "look"}\n```'),
        (json.dumps({"name": "respond", "arguments": {"content": "Action: none"}}), "Action: none"),
        ("42", "42"),
    ],
)
def test_message_text_is_extracted(written, spoken):
    assert parse_action(Turn(written)).text == spoken


@pytest.mark.parametrize(
    "written",
    [
        "Action:",
        'Action: {"name": "look"}',
        format_text_action("look", []),
        format_text_action("respond", {}),
        format_text_action("a", {"n": 1e99}),
    ],
)
def test_action_that_lacks_a_part_is_a_broken_call(written):
    assert [(call.name, call.arguments) for call in parse_action(Turn(written)).calls] == [(UNREADABLE, None)]
