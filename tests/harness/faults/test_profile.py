import json

import pytest

from support.cli import run_cli
from support.todo_list import TODO_LIST
from taugrid.faults.profile import get_tool_kinds, load_presets, load_profile, parse_profile
from taugrid_domains.kit.inputs import BadInput

YAML = """\
rules:
  - {kind: latency, median_ms: 200, p99_ms: 2000}
  - kind: lost_reply
    tools: writes
    rate: 5e-1
"""
PROFILE_JSON = {
    "rules": [
        {"kind": "latency", "median_ms": 200, "p99_ms": 2000},
        {"kind": "lost_reply", "tools": "writes", "rate": 0.5},
    ]
}


def parse_and_validate(*rules):
    profile = parse_profile({"rules": list(rules)}, "custom.yaml")
    profile.validate_tools(get_tool_kinds(TODO_LIST), "custom.yaml", TODO_LIST.name)
    return profile


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.yaml", YAML.encode()),
        ("windows.yml", YAML.replace("\n", "\r\n").encode("utf-8-sig")),
        ("tabs.json", json.dumps(PROFILE_JSON, indent="\t").encode()),
        ("WINDOWS.JSON", json.dumps(PROFILE_JSON, indent="\t").replace("\n", "\r\n").encode("utf-8-sig")),
        ("no-suffix", json.dumps(PROFILE_JSON, indent=2).encode()),
    ],
)
def test_profile_file_loads_in_any_format_and_line_ending(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert load_profile(str(tmp_path / name)) == load_profile(PROFILE_JSON)


@pytest.mark.parametrize(
    ("name", "content", "expected_message"),
    [
        ("a.yaml", b"", 'a list under "rules"'),
        ("a.yaml", b"- {kind: timeout}", 'a list under "rules"'),
        ("a.yaml", b"rule: []", 'Did you mean "rules"?'),
        ("a.yaml", b"rules: [timeout]", 'rule 1: a rule must be a mapping with a "kind"'),
        ("a.yaml", b"rules:\n\t- kind: timeout", "line 2"),
        ("a.yaml", b"rules:\n- kind: timeout\n  rate: 0.1\n  rate: 0.2", 'line 4: "rate" is set twice'),
        ("a.yaml", b"rules: [{kind: timeout, rate: 0,2}]", "Write 0.5 and not 0,5"),
        ("a.yaml", b"rules: !!python/object:os.getcwd {}", "line 1"),
        ("a.yaml", b"rules: " + b"[" * 5000, "nested too deeply"),
        ("a.yaml", YAML.encode("utf-16"), "Save the file as UTF-8"),
        ("a.json", b'{"rules": [],}', "line 1"),
    ],
    ids=range(11),
)
def test_invalid_file_error_names_file_and_cause(tmp_path, name, content, expected_message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(BadInput, match=name) as raised:
        load_profile(str(tmp_path / name))
    assert expected_message in str(raised.value)


@pytest.mark.parametrize(
    ("rule", "expected_message"),
    [
        ({"kind": "lost-reply"}, 'Did you mean "lost_reply"?'),
        ({"kind": "meteor"}, "Choose from: latency"),
        ({"rate": 0.2}, '"kind" is required'),
        ({"kind": "timeout", "tools": ["create_tsak"]}, 'Did you mean "create_task"?'),
        ({"kind": "timeout", "tools": "write"}, 'Did you mean "writes"?'),
        ({"kind": "timeout", "tools": ["get_users", "writes"]}, "in a separate rule"),
        ({"kind": "timeout", "tools": ["dismiss_notification"]}, "Add side: user"),
        ({"kind": "timeout", "tools": []}, "applies to none"),
        ({"kind": "stale_read", "tools": "writes"}, "applies to none"),
        ({"kind": "duplicate", "tools": "reads"}, "applies to none"),
        ({"kind": "timeout", "hold": 5}, 'Did you mean "hold_ms"?'),
        ({"kind": "timeout", "rat": 0.1}, 'Did you mean "rate"?'),
        ({"kind": "timeout", "rate": 20}, "Did you mean 0.2?"),
        ({"kind": "timeout", "rate": "20%"}, "Write 20% as 0.2"),
        ({"kind": "timeout", "rate": "0,2"}, "plain number"),
        ({"kind": "timeout", "rate": -0.1}, "rate"),
        ({"kind": "timeout", "rate": float("nan")}, "rate"),
        ({"kind": "timeout", "side": "customer"}, "'agent' or 'user'"),
        ({"kind": "timeout", "limit": 1.5}, "limit"),
        ({"kind": "latency", "median_ms": 500, "p99_ms": 100}, "at most p99_ms"),
        ({"kind": "downtime", "calls": 2, "seconds": 2}, "not both"),
    ],
)
def test_invalid_rule_error_has_hint(rule, expected_message):
    with pytest.raises(BadInput, match=r"^custom\.yaml, rule 2") as raised:
        parse_and_validate({"kind": "latency"}, rule)
    assert expected_message in str(raised.value)


@pytest.mark.parametrize(
    ("shorthand", "expected"), [("get_users", ["get_users"]), (["writes"], "writes"), ("all", None)], ids=str
)
def test_tools_setting_accepts_shorthands(shorthand, expected):
    assert parse_and_validate({"kind": "timeout", "tools": shorthand}).rules[0].tools == expected


@pytest.mark.parametrize("value", ["flakey", "~nobody-here/faults.yaml", "x" * 5000], ids=range(3))
def test_unknown_preset_or_file_is_rejected(value):
    with pytest.raises(BadInput, match=r"no fault preset or file .*flaky"):
        load_profile(value)


@pytest.mark.parametrize("name", ["slow", "flaky", "lossy", "downtime", "chaos"])
def test_preset_has_no_duplicate_rule_and_round_trips_through_json(name):
    profile = parse_and_validate(*load_presets()[name]["rules"])
    assert profile.rules
    assert "duplicate" not in {rule.kind for rule in profile.rules}
    scaled = profile.apply_scale(50, 0.5)
    assert parse_profile(json.loads(json.dumps(scaled.to_json())), "stored").to_json() == scaled.to_json()


def test_profile_is_validated_without_a_dataset():
    profile = parse_profile({"rules": [{"kind": "duplicate"}]}, "faults")
    profile.validate_tools({"agent": {"book": "write"}}, "faults", "the proxy")
    with pytest.raises(BadInput, match="in the proxy, duplicate applies to none"):
        profile.validate_tools({"agent": {"list": "read"}}, "faults", "the proxy")


def test_lost_reply_inherits_hold_of_timeout_rule():
    profile = parse_and_validate({"kind": "lost_reply"}, {"kind": "timeout", "hold_ms": 70})
    assert [rule.hold_ms for rule in profile.rules] == [70, 70]


def test_run_with_unknown_tool_in_profile_does_not_start(tmp_path):
    (tmp_path / "custom.yaml").write_text("rules: [{kind: timeout, tools: [cancel_pending_ordr]}]")
    arguments = [
        "--dataset",
        "fresh-retail",
        "--agent",
        "oracle",
        "--faults",
        "custom.yaml",
        "--save-to",
        "run",
    ]
    assert 'Did you mean "cancel_pending_order"?' in run_cli("run", *arguments, status=2, cwd=tmp_path).stderr
    assert not (tmp_path / "run").exists()
